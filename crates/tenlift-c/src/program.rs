//! Compiling and calling.

use std::ffi::{CString, c_char};

use dlpack_ffi::{DLManagedTensor, DLTensor};
use tenlift::{Context, Format, Input, Options, Program, Stage};
use tenlift_core::buffers::untangle;
use tenlift_core::{bail, ensure};

use crate::dlpack::{export, views};
use crate::model::TenliftModel;
use crate::options::TenliftOptions;
use crate::pointers::{create, destroy, exclusive, results, shared, text};
use crate::status::{TenliftStatus, status};

/// A model as native code.
pub struct TenliftProgram(Program);

/// One caller's scratch memory, for calls that never compile, allocate or lock.
pub struct TenliftContext(Context);

/// Compiles a model. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_compile(
    model: *const TenliftModel,
    options: *const TenliftOptions,
    out: *mut *mut TenliftProgram,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let options = options.as_ref().map_or_else(Options::new, |options| options.0.clone());
        create(out, || shared(model, "model")?.model.compile(&options).map(TenliftProgram))
    })
}

/// Runs a program on inputs of any strides and alignment. Each output comes with its shape, which may depend on the data.
/// Free each output with `output->deleter(output)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_program_call(
    program: *const TenliftProgram,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *mut *mut DLManagedTensor,
    output_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let outputs = results(outputs, output_count, std::ptr::null_mut(), "outputs")?;
        let program = &shared(program, "program")?.0;
        let count = program.outputs().len();
        ensure!(count == output_count, Input, "there are {count} outputs, but room was given for {output_count}");
        let tensors = program.call(&views(inputs, input_count, "inputs")?)?;
        outputs.iter_mut().zip(tensors).for_each(|(output, tensor)| *output = export(tensor));
        Ok(())
    })
}

/// Runs a program into the caller's buffers. They must be writable and row-major. One may be the very tensor of an
/// input, which is then updated in place, and must otherwise overlap nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_program_call_into(
    program: *const TenliftProgram,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (program, inputs) = (shared(program, "program")?, views(inputs, input_count, "inputs")?);
        let (inputs, mut outputs) = untangle(&inputs, &views(outputs, output_count, "outputs")?)?;
        program.0.call_in_place(&inputs, &mut outputs)
    })
}

/// Gives the text of a stage, named as `tenlift dump` names it. Free it with `tenlift_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_program_dump(
    program: *const TenliftProgram,
    stage: *const c_char,
    out: *mut *mut c_char,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let out = results(out, 1, std::ptr::null_mut(), "out")?;
        let stages = match text(stage, "stage")? {
            "all" => Stage::ALL,
            name => &[name.parse()?],
        };
        let dump = shared(program, "program")?.0.dump(stages, Format::Text, None)?;
        out[0] = CString::new(dump.replace('\0', " ")).unwrap_or_default().into_raw();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: the crate's contract.
        drop(unsafe { CString::from_raw(string) });
    }
}

/// When the last program and context are freed, no thread of tenlift's is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_program_free(program: *mut TenliftProgram) {
    // SAFETY: the crate's contract.
    unsafe { destroy(program) }
}

/// Makes a context for calling `program`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_new(
    program: *const TenliftProgram,
    out: *mut *mut TenliftContext,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { create(out, || Ok(TenliftContext(shared(program, "program")?.0.context()))) })
}

/// Compiles and allocates whatever calls need whose inputs are laid out like `largest`, and are no larger. The first
/// `state_count` of them stand for the state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_prepare(
    context: *mut TenliftContext,
    state_count: usize,
    largest: *const DLTensor,
    input_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        exclusive(context, "context")?.0.prepare_update(state_count, &views(largest, input_count, "largest")?)
    })
}

/// As `tenlift_context_prepare`, for calls in which the same outputs as here are also inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_prepare_in_place(
    context: *mut TenliftContext,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (inputs, outputs) = (views(inputs, input_count, "inputs")?, views(outputs, output_count, "outputs")?);
        let (inputs, outputs) = untangle(&inputs, &outputs)?;
        exclusive(context, "context")?.0.prepare_in_place(&inputs, &outputs)
    })
}

/// As `tenlift_program_call_into`. The first `state_count` outputs are state, which an error leaves as it was: they are
/// also the program's first inputs, and `inputs` holds only the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_call_into(
    context: *mut TenliftContext,
    state_count: usize,
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (context, inputs) = (exclusive(context, "context")?, views(inputs, input_count, "inputs")?);
        let (given, mut outputs) = untangle(&inputs, &views(outputs, output_count, "outputs")?)?;
        if state_count == 0 {
            return context.0.call_in_place(&given, &mut outputs);
        }
        let are_apart = given.iter().all(|input| matches!(input, Input::View(_)));
        ensure!(are_apart, Input, "with a `state_count`, no output may also be one of `inputs`");
        let Some((state, outputs)) = outputs.split_at_mut_checked(state_count) else {
            bail!(Input, "`state_count` is more than `output_count`");
        };
        context.0.update(state, &inputs, outputs)
    })
}

/// The bytes of scratch memory that a context holds, or 0 for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_scratch_bytes(context: *const TenliftContext) -> usize {
    // SAFETY: the crate's contract.
    unsafe { context.as_ref() }.map_or(0, |context| context.0.scratch_bytes())
}

/// Makes a call that needs more scratch memory than `bytes` fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_set_scratch_limit(
    context: *mut TenliftContext,
    bytes: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { exclusive(context, "context").map(|context| context.0.set_scratch_limit(Some(bytes))) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_context_free(context: *mut TenliftContext) {
    // SAFETY: the crate's contract.
    unsafe { destroy(context) }
}
