//! Building a graph op by op.

use std::ffi::c_char;

use dlpack_ffi::{DLDataType, DLTensor};
use tenlift::{Arg, Builder, Int, Result, Type, Value};
use tenlift_core::{bail, dlpack, ensure, error};

use crate::model::TenliftModel;
use crate::pointers::{create, destroy, exclusive, list, results, shared, text};
use crate::status::{TenliftStatus, status};

/// A graph under construction.
pub struct TenliftBuilder(Option<Builder>);

/// A tensor of a graph under construction. It has meaning only to its own builder.
pub type TenliftValue = u32;

/// The size of an axis: the symbolic size `name`, or `value` if that is null.
#[repr(C)]
pub struct TenliftSize {
    pub value: i64,
    pub name: *const c_char,
}

/// A dtype and a shape.
#[repr(C)]
pub struct TenliftType {
    pub dtype: DLDataType,
    pub ndim: usize,
    pub shape: *const TenliftSize,
}

/// The default, or an optional argument that is absent.
pub const TENLIFT_ARG_NONE: u32 = 0;
/// The tensor `value`.
pub const TENLIFT_ARG_VALUE: u32 = 1;
/// The integer `integer`.
pub const TENLIFT_ARG_INTEGER: u32 = 2;
/// The float `number`.
pub const TENLIFT_ARG_NUMBER: u32 = 3;
/// Whether `integer` is not zero.
pub const TENLIFT_ARG_BOOL: u32 = 4;
/// The string `text`.
pub const TENLIFT_ARG_STRING: u32 = 5;
/// The symbolic size named `text`.
pub const TENLIFT_ARG_SIZE: u32 = 6;
/// The dtype `dtype`.
pub const TENLIFT_ARG_DTYPE: u32 = 7;
/// The `count` arguments at `items`, none of them a list.
pub const TENLIFT_ARG_LIST: u32 = 8;

/// An operand or an attribute of an op. `kind` says which fields are read.
#[repr(C)]
pub struct TenliftArg {
    /// The parameter's name, or null to take the parameters in order.
    pub keyword: *const c_char,
    pub kind: u32,
    pub value: TenliftValue,
    pub integer: i64,
    pub number: f64,
    pub text: *const c_char,
    pub dtype: DLDataType,
    pub items: *const TenliftArg,
    pub count: usize,
}

fn finished() -> tenlift::Error {
    error!(Input, "the builder has finished")
}

unsafe fn open<'a>(builder: *mut TenliftBuilder) -> Result<&'a Builder> {
    // SAFETY: the crate's contract.
    unsafe { shared(builder, "builder")? }.0.as_ref().ok_or_else(finished)
}

fn value(builder: &Builder, handle: TenliftValue) -> Result<Value> {
    let value = Value::from_bits(handle);
    builder.check_usable(value).map(|()| value)
}

impl TenliftType {
    unsafe fn read(&self) -> Result<Type> {
        // SAFETY: the crate's contract.
        let sizes = unsafe {
            list(self.shape, self.ndim, "shape")?.iter().map(|size| match size.name.is_null() {
                true => Ok(Int::from(size.value)),
                false => text(size.name, "name").map(Int::symbol),
            })
        };
        Ok(Type::new(dlpack::dtype(self.dtype)?, sizes.collect::<Result<Vec<_>>>()?))
    }
}

impl TenliftArg {
    unsafe fn read(&self, builder: &Builder, in_list: bool) -> Result<Arg> {
        // SAFETY: the crate's contract.
        unsafe {
            Ok(match self.kind {
                TENLIFT_ARG_NONE => Arg::None,
                TENLIFT_ARG_VALUE => value(builder, self.value)?.into(),
                TENLIFT_ARG_INTEGER => self.integer.into(),
                TENLIFT_ARG_NUMBER => self.number.into(),
                TENLIFT_ARG_BOOL => (self.integer != 0).into(),
                TENLIFT_ARG_STRING => text(self.text, "text")?.into(),
                TENLIFT_ARG_SIZE => Int::symbol(text(self.text, "text")?).into(),
                TENLIFT_ARG_DTYPE => dlpack::dtype(self.dtype)?.into(),
                TENLIFT_ARG_LIST if !in_list => {
                    let items = list(self.items, self.count, "items")?.iter();
                    Arg::List(items.map(|item| item.read(builder, true)).collect::<Result<_>>()?)
                }
                kind => bail!(Input, "an argument cannot be of kind {kind} here"),
            })
        }
    }
}

/// Stores what `add` gives in `count` places, which hold no valid value if it fails.
unsafe fn give<List: IntoIterator<Item = Value>>(
    out: *mut TenliftValue,
    count: usize,
    add: impl FnOnce() -> Result<List>,
) -> Result<()> {
    // SAFETY: the crate's contract.
    let out = unsafe { results(out, count, TenliftValue::MAX, "out")? };
    let values: Vec<TenliftValue> = add()?.into_iter().map(Value::as_u32).collect();
    ensure!(values.len() == count, Input, "there are {} results, but room was given for {count}", values.len());
    out.copy_from_slice(&values);
    Ok(())
}

/// Starts a graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_new(name: *const c_char, out: *mut *mut TenliftBuilder) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { create(out, || Ok(TenliftBuilder(Some(tenlift::builder(text(name, "name")?))))) })
}

/// Adds an input. Its symbolic sizes are bound at each call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_input(
    builder: *mut TenliftBuilder,
    name: *const c_char,
    ty: *const TenliftType,
    out: *mut TenliftValue,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { give(out, 1, || Ok([open(builder)?.input(text(name, "name")?, shared(ty, "ty")?.read()?)?])) })
}

/// Adds a constant. Its elements are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_constant(
    builder: *mut TenliftBuilder,
    tensor: *const DLTensor,
    out: *mut TenliftValue,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        give(out, 1, || Ok([open(builder)?.constant(dlpack::view(shared(tensor, "tensor")?)?.to_tensor()?)]))
    })
}

/// Applies an op, which must have `out_count` results. `tenlift ops` lists the ops and their parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_op(
    builder: *mut TenliftBuilder,
    op: *const c_char,
    args: *const TenliftArg,
    arg_count: usize,
    out: *mut TenliftValue,
    out_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        // The arguments are read first, since `out` may be the value in one of them.
        let read = open(builder).and_then(|builder| {
            let (mut positional, mut keywords) = (Vec::new(), Vec::new());
            for arg in list(args, arg_count, "args")? {
                match arg.keyword.is_null() {
                    true => positional.push(arg.read(builder, false)?),
                    false => keywords.push((text(arg.keyword, "keyword")?, arg.read(builder, false)?)),
                }
            }
            Ok((builder, positional, keywords))
        });
        give(out, out_count, || {
            let (builder, positional, keywords) = read?;
            builder.apply_named(text(op, "op")?, positional, keywords)
        })
    })
}

/// Calls the host function of this name, which has `out_count` results of these types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_host_call(
    builder: *mut TenliftBuilder,
    function: *const c_char,
    operands: *const TenliftValue,
    operand_count: usize,
    types: *const TenliftType,
    out: *mut TenliftValue,
    out_count: usize,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        // The operands are read first, since `out` may be the same memory.
        let builder = open(builder)?;
        let operands = list(operands, operand_count, "operands")?.iter().map(|&operand| value(builder, operand));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        give(out, out_count, || {
            let types = list(types, out_count, "types")?.iter().map(|ty| ty.read()).collect::<Result<Vec<_>>>()?;
            builder.host_call(text(function, "function")?, &operands, &types)
        })
    })
}

/// Adds an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_output(
    builder: *mut TenliftBuilder,
    name: *const c_char,
    output: TenliftValue,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { open(builder).and_then(|builder| builder.output(text(name, "name")?, value(builder, output)?)) })
}

/// Ends the graph. The builder can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_finish(
    builder: *mut TenliftBuilder,
    out: *mut *mut TenliftModel,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(out, || {
            let builder = exclusive(builder, "builder")?.0.take().ok_or_else(finished)?;
            Ok(TenliftModel::new(builder.finish()?.into()))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_builder_free(builder: *mut TenliftBuilder) {
    // SAFETY: the crate's contract.
    unsafe { destroy(builder) }
}
