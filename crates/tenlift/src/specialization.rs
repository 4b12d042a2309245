//! One compiled form of a program, and the test of whether it serves a call.
//!
//! One specialisation serves all sizes. Another is needed only for other strides, for inputs that are updated in
//! place, for a size that is broadcast where it might have been equal, and for ONNX inputs whose shapes or values decide
//! the graph.

use std::sync::Arc;
use std::time::Duration;

use tenlift_codegen::Image;
use tenlift_core::{Result, Symbol, Tensor, View, error};
use tenlift_graph::Graph;
use tenlift_onnx::{Given, breaks_assumption};
use tenlift_runtime::tape::KernelNeeds;
use tenlift_runtime::{Compiled, Executable, Fit, KernelCode, Layout, Signature, Sizes};

use crate::Model;
use crate::in_place::InPlace;
use crate::pipeline::{self, Artifacts, Run};

pub(crate) struct Specialization {
    /// The position of an input, with the shape that it must have.
    shapes: Vec<(usize, Vec<usize>)>,
    values: Vec<(usize, Tensor)>,
    /// Symbols of the original graph with the values that they must have, and the signature that binds them.
    fixed: Option<(Signature, Vec<(Symbol, i64)>)>,
    layouts: Vec<Layout>,
    pub in_place: Box<InPlace>,
    pub executable: Arc<Executable>,
    pub times: Vec<(&'static str, Duration)>,
}

impl Specialization {
    /// Compiles `model` for calls like `inputs`, loads it and runs its `init` launches.
    pub fn new(model: &Model, inputs: Option<&[View<'_>]>, run: &mut Run<'_>) -> Result<Self> {
        run.settings.ensure_runs_here()?;
        match (Self::of_graph(model, model.graph_for(inputs)?, inputs, run), inputs) {
            (Err(error), Some(views)) if model.onnx.is_some() && breaks_assumption(&error) => {
                Self::of_graph(model, model.graph_for_shapes(views)?, inputs, run)
            }
            (outcome, _) => outcome,
        }
    }

    fn of_graph(
        model: &Model,
        (graph, given): (Arc<Graph>, Given),
        inputs: Option<&[View<'_>]>,
        run: &mut Run<'_>,
    ) -> Result<Self> {
        let settings = run.settings;
        let _span = tracing::info_span!("tenlift::compile", graph = graph.name()).entered();
        let original = Signature::new(&graph, &[]);
        if let Some(inputs) = inputs {
            original.read(inputs, &mut Sizes::default())?;
        }
        let artifacts = pipeline::compile(&graph, inputs, run);
        run.dump.write(settings, graph.name())?;
        let Artifacts { fixed, signature, host_functions, module, plan, kernels } = artifacts?;

        let functions = host_functions.iter().map(|name| match settings.functions.get(&**name) {
            Some(function) => Ok((name.to_string(), Arc::clone(function))),
            None => Err(error!(Host, "the graph calls the host function `{name}`, which is not registered")),
        });
        let functions = functions.collect::<Result<_>>()?;
        let executable = run.timed("init", || {
            let library = Image::load(&kernels)?;
            let kernels = kernels.into_iter().zip(&module.kernels).enumerate().map(|(position, (kernel, info))| {
                let (entry, identity) = (library.entry(position), kernel.identity());
                let (shared_scratch, thread_scratch) = (kernel.shared_scratch, kernel.thread_scratch);
                KernelCode {
                    entry,
                    identity,
                    needs: KernelNeeds { sizes: info.kernel.sizes(), shared_scratch, thread_scratch },
                }
            });
            let kernels = kernels.collect();
            let compiled = Compiled { signature, module, plan, kernels, library: Box::new(library), functions };
            // SAFETY: all of it came from one run of the pipeline for this processor, and `library` holds the code.
            unsafe { Executable::new(compiled, &settings.environment) }
        })?;

        let position = |name: &str| model.inputs().iter().position(|input| input.name() == name);
        Ok(Specialization {
            shapes: given.shapes.into_iter().filter_map(|(name, shape)| Some((position(&name)?, shape))).collect(),
            values: given.values.into_iter().filter_map(|(name, value)| Some((position(&name)?, value))).collect(),
            fixed: (!fixed.is_empty()).then_some((original, fixed)),
            layouts: inputs.unwrap_or_default().iter().map(Layout::of).collect(),
            in_place: run.in_place.into(),
            executable: executable.into(),
            times: std::mem::take(&mut run.times),
        })
    }

    /// Whether the inputs that decided the graph hold the same values.
    #[inline]
    pub fn has_values_of(&self, inputs: &[View<'_>]) -> bool {
        self.values.iter().all(|(position, value)| {
            inputs.get(*position).is_some_and(|input| {
                (input.dtype(), input.shape()) == (value.dtype(), value.shape())
                    && match input.as_bytes() {
                        Some(bytes) => bytes == value.bytes(),
                        None => input.to_tensor().is_ok_and(|copy| copy.bytes() == value.bytes()),
                    }
            })
        })
    }

    /// Whether the strides of `inputs` have the very pattern that this was compiled for, so that no other code
    /// would be faster.
    pub fn has_layouts_of(&self, inputs: &[View<'_>]) -> bool {
        let matches = |(position, input)| match self.layouts.get(position) {
            Some(layout) => *layout == Layout::of(input),
            None => input.is_row_major(),
        };
        inputs.iter().enumerate().all(matches)
    }

    /// Whether this gives the right results for `inputs`. An error is one that any specialisation would give.
    pub fn serves(&self, inputs: &[View<'_>], sizes: &mut Sizes) -> Result<bool> {
        let has_shape =
            |(position, shape): &(usize, Vec<_>)| inputs.get(*position).is_some_and(|it| it.shape() == shape);
        if !self.shapes.iter().all(has_shape) || !self.has_values_of(inputs) {
            return Ok(false);
        }
        if let Some((original, fixed)) = &self.fixed {
            original.read(inputs, sizes)?;
            if fixed.iter().any(|(symbol, value)| original.size(symbol, sizes) != Some(*value)) {
                return Ok(false);
            }
        }
        match self.executable.signature().fit(inputs, sizes) {
            Err(error) if breaks_assumption(&error) => Ok(false),
            fit => Ok(fit? == Fit::Serves),
        }
    }
}
