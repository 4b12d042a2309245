//! Compiles a plan, with its kernels and weights, to an object file that needs no runtime.
//!
//! What `tenlift-runtime` does with a [`Tape`] at each call is here written out as code. `sizes` works out all that
//! follows from the sizes of a call, `run` launches the kernels, and `services` are what those call back. The caller
//! brings all memory before the call, so `bounds` finds how large a size that depends on data can be.

mod bounds;
mod code;
mod header;
mod processor;
mod run;
mod services;
mod sizes;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use cranelift_object::ObjectProduct;
use cranelift_object::object::write::StreamingBuffer;
use rustc_hash::FxHashMap;
use tenlift_codegen::ir::Global;
use tenlift_codegen::{CompiledKernel, Image, Listings};
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::{Allocation, Result, Target, ensure};
use tenlift_loops::Program;
use tenlift_runtime::tape::{KernelNeeds, Tape};
use tenlift_runtime::{Constants, Environment, KernelCode, Signature};
use tenlift_schedule::{Launch, Module, Plan};

use code::Unit;
use processor::Mode;
use sizes::Layout;

/// A C program reaches its data by 32-bit distances. This leaves some of that range for the rest of the program.
const MAX_WEIGHT_BYTES: usize = 2_000_000_000;

/// What one run of the pipeline made for row-major inputs, and how it is to run.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The C identifier that starts every name.
    pub name: &'a str,
    pub target: &'a Target,
    /// The floating-point mode of calls, and the threads that pack the weights now.
    pub environment: &'a Environment,
    /// The host function that random ops call, which the object defines itself, and their seed.
    pub draws: (&'a str, Option<u64>),
    pub loops: &'a Program,
    pub signature: &'a Signature,
    pub host_functions: &'a [Arc<str>],
    pub module: &'a Module,
    pub plan: &'a Plan,
    pub kernels: &'a [CompiledKernel],
}

/// An object file, and the C header that describes it.
pub struct Object {
    pub header: String,
    product: ObjectProduct,
}

impl Object {
    /// Packs the weights, and compiles the plan.
    pub fn new(source: &Source<'_>) -> Result<Object> {
        let Source { module, plan, signature, kernels, .. } = *source;
        let needs: Vec<KernelNeeds> =
            kernels.iter().enumerate().map(|(at, kernel)| needs(module, at, kernel)).collect();
        let tape = Tape::new(module, plan, signature, &needs.iter().collect::<Vec<_>>());
        let unit = Unit::new(source.name, source.target.architecture)?;
        let layout = Layout::new(source, &tape, &unit)?;
        let hosts = services::host_functions(source, &tape)?;

        let launched = kernels_of(&tape.launches);
        let code: Vec<CompiledKernel> = launched.iter().map(|&position| kernels[position].clone()).collect();
        let flushes = source.environment.flush_subnormals;
        let (mode, mut stand_ins) = (Mode::define(&unit, source.target.architecture, flushes)?, FxHashMap::default());
        for relocation in code.iter().flat_map(|kernel| &kernel.functions).flat_map(|code| &code.relocations) {
            if let Global::Import(name) = relocation.global
                && flushes
                && !stand_ins.contains_key(name)
            {
                stand_ins.insert(name, mode.define_flushing(&unit, name)?);
            }
        }
        let defined = tenlift_codegen::define(&mut *unit.module.borrow_mut(), &code, &stand_ins)?;
        let kernels =
            launched.into_iter().zip(defined).map(|(at, ids)| (at, (ids[0], needs[at].sizes.len()))).collect();
        let (weights, offsets) = pack_weights(source, &tape)?;
        let linked = run::Linked { kernels, weights: unit.constant("weights", weights), offsets };

        run::define(&unit, source, &tape, &layout, &hosts, &linked, mode)?;
        layout.define(&unit)?;
        Ok(Object { header: header::write(source, &layout, &hosts), product: unit.finish()? })
    }

    /// Writes the object file.
    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        let mut buffer = StreamingBuffer::new(file);
        self.product.object.emit(&mut buffer).map_err(io::Error::other)?;
        buffer.result()
    }
}

/// What `code`, which was compiled from the module's kernel at `position`, takes beside its parameters.
fn needs(module: &Module, position: usize, code: &CompiledKernel) -> KernelNeeds {
    let (shared_scratch, thread_scratch) = (code.shared_scratch.clone(), code.thread_scratch.clone());
    KernelNeeds { sizes: module.kernels[position].kernel.sizes(), shared_scratch, thread_scratch }
}

fn kernels_of(launches: &[Launch]) -> BTreeSet<usize> {
    launches.iter().map(|launch| launch.kernel).collect()
}

/// The tape's constants end to end, and where each starts.
///
/// The loops of `init` already say how the target wants its weights laid out. So they are only compiled once more, for
/// this processor, and run here.
fn pack_weights(source: &Source<'_>, tape: &Tape) -> Result<(Vec<u8>, Vec<usize>)> {
    let Source { module, plan, environment, .. } = *source;
    let (host, positions) = (Target::host(source.target.tier), Vec::from_iter(kernels_of(&module.init)));
    let compile =
        |at: usize| tenlift_codegen::compile(&module.kernels[positions[at]].kernel, &host, Listings::default());
    let compiled = environment.threads.map(positions.len(), compile)?;
    let image = Image::load(&compiled)?;
    let loaded = positions.iter().zip(&compiled).enumerate().map(|(at, (&position, code))| {
        (
            position,
            KernelCode { entry: image.entry(at), identity: code.identity(), needs: needs(module, position, code) },
        )
    });
    let loaded: BTreeMap<usize, KernelCode> = loaded.collect();
    // SAFETY: these are the module's own kernels, and `image` holds their code for this processor.
    let constants = unsafe { Constants::new(module, plan, &|position| &loaded[&position], environment) }?;

    let (mut pieces, mut length, mut starts, mut offsets) = (Vec::new(), 0usize, FxHashMap::default(), Vec::new());
    for &buffer in &tape.constants {
        let (bytes, start) = (constants.bytes(module, plan, buffer), length.next_multiple_of(ALIGNMENT));
        // Several buffers may be views of one tensor.
        if let Entry::Vacant(new) = starts.entry((bytes.as_ptr(), bytes.len())) {
            length = start + bytes.len();
            let fits = length <= MAX_WEIGHT_BYTES;
            ensure!(fits, Limit, "the weights of one object file pass the limit of {MAX_WEIGHT_BYTES} bytes");
            pieces.push((*new.insert(start), bytes));
        }
        offsets.push(starts[&(bytes.as_ptr(), bytes.len())]);
    }
    // `cranelift-object` copies these into a section that may double, and would end the process for want of memory.
    drop(Allocation::zeroed(3 * length)?);
    let mut all = vec![0; length];
    pieces.into_iter().for_each(|(start, bytes)| all[start..][..bytes.len()].copy_from_slice(bytes));
    Ok((all, offsets))
}
