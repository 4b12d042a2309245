//! The compiler, from top to bottom.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenlift_codegen::{CompiledKernel, Listings};
use tenlift_core::fork::Lock;
use tenlift_core::int::Computed;
use tenlift_core::{Error, ErrorKind, Int, Result, Symbol, View, bail, ensure, error};
use tenlift_graph::Graph;
use tenlift_graph::internal::*;
use tenlift_loops::Care;
use tenlift_runtime::{Fit, Layout, Signature, Sizes, shielded};
use tenlift_schedule::{Module, Plan};

use crate::dump::{Dataflow, Dump, Listing};
use crate::in_place::InPlace;
use crate::loops::HandScheduled;
use crate::options::Settings;

/// A stage of the compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Typed nodes over tensors, with every promotion an explicit cast.
    Graph,
    /// The graph after decomposition, folding and the removal of repeated and unused nodes.
    Optimized,
    /// A naive loop nest for each op.
    Loops,
    /// The nests partitioned into kernels.
    Fused,
    /// Each distinct kernel tiled, vectorised and made parallel.
    Scheduled,
    /// Launches and control flow over one arena.
    Plan,
    /// The Cranelift IR of each kernel.
    Clif,
    /// The machine code of each kernel.
    Asm,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: &[Stage] = {
        use Stage::*;
        &[Graph, Optimized, Loops, Fused, Scheduled, Plan, Clif, Asm]
    };

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["graph", "optimized", "loops", "fused", "scheduled", "plan", "clif", "asm"][self as usize]
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Stage> {
        let names = || Stage::ALL.iter().map(|stage| stage.name()).collect::<Vec<_>>().join(", ");
        let found = Stage::ALL.iter().copied().find(|stage| stage.name() == name);
        found.ok_or_else(|| error!(Parse, "unknown stage `{name}`: expected one of {}", names()))
    }
}

/// What the pipeline makes.
pub(crate) struct Artifacts {
    /// The symbols that were fixed because the inputs broadcast.
    pub fixed: Vec<(Symbol, i64)>,
    pub signature: Signature,
    pub host_functions: Vec<Arc<str>>,
    pub module: Module,
    pub plan: Plan,
    pub kernels: Vec<CompiledKernel>,
}

/// Compiles `graph` for inputs laid out and broadcast as `inputs` are, or else for row-major ones.
pub(crate) fn compile(graph: &Graph, inputs: Option<&[View<'_>]>, run: &mut Run<'_>) -> Result<Artifacts> {
    let (settings, in_place) = (run.settings, run.in_place);
    let target = &settings.target;

    let labelled = run.dump.links.then(|| graph.with_sources());
    let graph = labelled.as_ref().unwrap_or(graph);
    run.stage(
        Stage::Graph,
        || graph.verify_symbols().map(|()| graph),
        |graph| graph.verify(),
        |graph| Listing::graph(graph),
    )?;
    let Optimized { graph, mut signature, fixed } = run.stage(
        Stage::Optimized,
        || optimize(graph, inputs, in_place),
        |it| it.graph.verify(),
        |it| Listing::graph(&it.graph),
    )?;
    let mut loops = run.stage(
        Stage::Loops,
        || tenlift_transform::lower_in_place(&graph, &signature.strides(), in_place),
        |loops| loops.verify(),
        Listing::loops,
    )?;
    signature.limit_shapes(&loops);
    if let Some(inputs) = inputs {
        let mut sizes = Sizes::default();
        signature.read(inputs, &mut sizes)?;
        // An empty tensor, such as a cache at its first step, says nothing of those to come.
        for (symbol, value) in signature.all_sizes(&sizes).filter(|&(_, value)| value > 0) {
            loops.hints.entry(symbol.clone()).or_insert(value);
        }
    }
    loops.hints.extend(settings.hints.clone());
    loops.hints.extend(settings.hints.iter().map(|(symbol, &value)| (Symbol::computed(symbol.name()), value)));
    if run.keeps_loops {
        run.loops = Some(loops.clone());
    }
    let dataflow = run.dump.draws.then(|| Dataflow::new(&loops));
    let list = |module: &Module| Listing::module(module, &[]);
    let by_hand = settings.hand_scheduled.as_deref();
    let host_functions = by_hand.map_or(&loops, HandScheduled::loops).functions.clone();
    let fuse = || match by_hand {
        Some(kernel) => Ok(kernel.module(loops)),
        None => Ok(tenlift_schedule::fuse(loops, target, settings.convolutions)),
    };
    let module = run.stage(Stage::Fused, fuse, verify, list)?;
    run.dump.drawing = dataflow.map(|dataflow| dataflow.draw(&module));
    let shows_steps = [Stage::Scheduled, Stage::Clif, Stage::Asm].into_iter().any(|stage| run.dump.wants(stage));
    let care = if settings.verifies() {
        Care::Proved
    } else if shows_steps {
        Care::Named
    } else {
        Care::Quick
    };
    let schedule = || if by_hand.is_some() { Ok(module) } else { schedule(module, settings, care) };
    let module = run.stage(Stage::Scheduled, schedule, verify, list)?;
    let plan = run.stage(
        Stage::Plan,
        || Ok(tenlift_schedule::plan(&module)),
        |plan| plan.verify(&module),
        |plan| Listing::plan(plan, &module),
    )?;
    let listings = Listings { clif: run.dump.wants(Stage::Clif), asm: run.dump.wants(Stage::Asm) };
    let generate = |position: usize| tenlift_codegen::compile(&module.kernels[position].kernel, target, listings);
    let kernels = run.stage(
        Stage::Asm,
        || settings.environment.threads.map(module.kernels.len(), generate),
        |_| Ok(()),
        |kernels| Listing::code(&module, kernels, |kernel| &kernel.asm),
    )?;
    run.dump.record(Stage::Clif, || Listing::code(&module, &kernels, |kernel| &kernel.clif));
    // Only now is it known which tier each loop got.
    run.dump.record(Stage::Scheduled, || Listing::module(&module, &kernels));

    Ok(Artifacts { fixed, signature, host_functions, module, plan, kernels })
}

struct Optimized {
    graph: Graph,
    signature: Signature,
    fixed: Vec<(Symbol, i64)>,
}

/// Optimisation takes sizes that are broadcast together to be equal. Where the inputs say otherwise, those sizes
/// are fixed and it starts again. If the graph itself contradicts that, so are all the sizes that are 1.
fn optimize(original: &Graph, inputs: Option<&[View<'_>]>, in_place: &InPlace) -> Result<Optimized> {
    let layouts: Vec<Layout> = inputs.unwrap_or_default().iter().map(Layout::of).collect();
    let mut fixed: Vec<(Symbol, i64)> = Vec::new();
    let mut specialized = None;
    loop {
        let current = specialized.as_ref().unwrap_or(original);
        let more = match tenlift_transform::optimize_in_place(current, original.registry(), in_place) {
            Ok(graph) => {
                let signature = Signature::new(&graph, &layouts);
                let fit = inputs.map(|inputs| signature.fit(inputs, &mut Sizes::default())).transpose()?;
                let Some(Fit::Broadcasts(more)) = fit else { return Ok(Optimized { graph, signature, fixed }) };
                let is_new = more.iter().any(|size| !fixed.contains(size));
                ensure!(is_new, Internal, "fixing {more:?} did not settle a broadcast");
                more
            }
            Err(error) => {
                let Some(inputs) = inputs.filter(|_| may_need_inputs(current, &error)) else { return Err(error) };
                let (signature, mut sizes) = (Signature::new(original, &[]), Sizes::default());
                signature.read(inputs, &mut sizes)?;
                let ones = signature.all_sizes(&sizes).map(|(symbol, value)| (symbol.clone(), value));
                let more: Vec<_> = ones.filter(|size| size.1 == 1 && !fixed.contains(size)).collect();
                if more.is_empty() {
                    return Err(error);
                }
                more
            }
        };
        fixed.extend(more);
        let values: Vec<_> = fixed.iter().map(|(symbol, value)| (symbol.clone(), Int::from(*value))).collect();
        let graph = tenlift_transform::specialize(original, &values);
        specialized = Some(graph.map_err(|cause| Error::new(ErrorKind::Input, cause))?);
    }
}

/// Whether compiling may have failed only for not knowing which of the sizes that are broadcast together is 1.
pub(crate) fn may_need_inputs(graph: &Graph, error: &Error) -> bool {
    error.kind() == ErrorKind::Graph && graph.broadcasts_inputs()
}

fn schedule(mut module: Module, settings: &Settings, care: Care) -> Result<Module> {
    let names: Vec<&str> = module.kernels.iter().map(|info| &*info.kernel.name).collect();
    if let Some(unknown) = settings.schedules.keys().find(|name| !names.contains(&name.as_str())) {
        bail!(Schedule, "there is no kernel `{unknown}` to schedule; the kernels are {}", names.join(", "));
    }
    let unscheduled: Vec<_> = std::mem::take(&mut module.kernels).into_iter().map(Lock::new).collect();
    module.kernels = settings.environment.threads.map(unscheduled.len(), |position| {
        let mut info = std::mem::take(&mut *unscheduled[position].lock());
        match settings.schedules.get(&info.kernel.name) {
            Some(steps) => info.schedule_with(Care::Proved, |schedule| crate::loops::apply(schedule, steps))?,
            None => info.schedule(care, &module.hints, &settings.target)?,
        }
        Ok(info)
    })?;
    Ok(module)
}

fn verify(module: &Module) -> Result<()> {
    module.kernels.iter().try_for_each(|info| info.kernel.verify().map_err(|error| error.context(&info.kernel.name)))
}

/// One run of the pipeline, and what is recorded of it.
pub(crate) struct Run<'a> {
    pub settings: &'a Settings,
    pub dump: Dump,
    /// The inputs that are the memory of outputs.
    pub in_place: &'a InPlace,
    /// The stage after which to stop, with an error that says so.
    pub last: Stage,
    pub times: Vec<(&'static str, Duration)>,
    pub keeps_loops: bool,
    pub loops: Option<tenlift_loops::Program>,
}

impl<'a> Run<'a> {
    pub fn new(settings: &'a Settings, dump: Dump) -> Run<'a> {
        Run { settings, dump, in_place: &[], last: Stage::Asm, times: Vec::new(), keeps_loops: false, loops: None }
    }

    /// Times `work` under this name. A panic in it is a fault of ours, and must not take the host down.
    pub fn timed<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _span = tracing::debug_span!("tenlift::stage", name).entered();
        let started = Instant::now();
        let result = shielded(work);
        self.times.push((name, started.elapsed()));
        result.map_err(|error| internal(name, error))
    }

    fn stage<T>(
        &mut self,
        stage: Stage,
        make: impl FnOnce() -> Result<T>,
        verify: impl FnOnce(&T) -> Result<()>,
        list: impl FnOnce(&T) -> Listing,
    ) -> Result<T> {
        ensure!(stage <= self.last, Cancelled, "stopped before the `{stage}` stage");
        let made = self.timed(stage.name(), make)?;
        self.dump.record(stage, || list(&made));
        if self.settings.verifies() {
            shielded(|| verify(&made)).map_err(|error| internal(stage.name(), error))?;
        }
        Ok(made)
    }
}

fn internal(stage: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Internal { error.context(format_args!("internal error in `{stage}`")) } else { error }
}
