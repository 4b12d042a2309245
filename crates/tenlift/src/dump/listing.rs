//! The text of one stage, in which each line knows which of the user's ops it came from.

use std::fmt;
use std::sync::Arc;

use tenlift_codegen::CompiledKernel;
use tenlift_graph::Graph;
use tenlift_loops::print::Printer;
use tenlift_loops::{OriginId, Program, Step};
use tenlift_schedule::{Launch, Module, Plan};

/// Where ops were written: the one thing about them that every stage keeps.
pub(crate) type Sources = Arc<[String]>;

#[derive(Default)]
pub(crate) struct Listing {
    pub lines: Vec<(String, Sources)>,
}

fn launches(module: &Module) -> impl Iterator<Item = &Launch> {
    module.init.iter().chain(Step::work(&module.body))
}

fn sources(module: &Module, origins: impl IntoIterator<Item = OriginId>) -> Sources {
    origins.into_iter().map(|origin| module.origins[origin].source.clone()).collect()
}

/// The sources of all the launches of each kernel.
fn kernel_sources(module: &Module) -> Vec<Sources> {
    let mut origins = vec![Vec::new(); module.kernels.len()];
    launches(module).for_each(|launch| origins[launch.kernel].extend(&launch.origins));
    origins.into_iter().map(|origins| sources(module, origins)).collect()
}

impl Listing {
    pub fn graph(graph: &Graph) -> Listing {
        let lines = tenlift_graph::text::lines(graph).into_iter();
        Listing {
            lines: lines.map(|(text, source)| (text, source.iter().map(|it| it.to_string()).collect())).collect(),
        }
    }

    pub fn loops(program: &Program) -> Listing {
        let mut printer = Printer::default();
        printer.program(program);
        let source = |origin: &OriginId| program.origins[*origin].source.clone();
        let lines = printer.lines.iter().map(|line| (line.to_string(), line.origin.iter().map(source).collect()));
        Listing { lines: lines.collect() }
    }

    /// A module. Given its code, each loop says which tier it got.
    pub fn module(module: &Module, code: &[CompiledKernel]) -> Listing {
        let tiers = |code: &CompiledKernel| code.loops.iter().map(|(var, tier)| (*var, tier.to_string())).collect();
        let mut printer = Printer::default();
        module.print(&mut printer, &code.iter().map(tiers).collect::<Vec<_>>());
        // A line names one op of its kernel, and stands for them all.
        let (of_kernel, mut kernel_of) = (kernel_sources(module), vec![None; module.origins.len()]);
        for launch in launches(module) {
            launch.origins.iter().for_each(|origin| _ = kernel_of[origin.as_u32() as usize].insert(launch.kernel));
        }
        let lines = printer.lines.iter().map(|line| {
            let kernel = line.origin.and_then(|origin| kernel_of[origin.as_u32() as usize]);
            (line.to_string(), kernel.map(|kernel| Arc::clone(&of_kernel[kernel])).unwrap_or_default())
        });
        Listing { lines: lines.collect() }
    }

    pub fn plan(plan: &Plan, module: &Module) -> Listing {
        let lines = plan.lines(module).into_iter();
        Listing { lines: lines.map(|(text, origins)| (text, sources(module, origins.iter().copied()))).collect() }
    }

    pub fn code(module: &Module, code: &[CompiledKernel], text: impl Fn(&CompiledKernel) -> &str) -> Listing {
        let mut lines = Vec::new();
        for (kernel, sources) in code.iter().zip(kernel_sources(module)) {
            lines.push((format!("; kernel {}", kernel.name), Arc::clone(&sources)));
            lines.extend(text(kernel).lines().map(|line| (line.to_owned(), Arc::clone(&sources))));
            lines.push(Default::default());
        }
        lines.pop();
        Listing { lines }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(text, _)| writeln!(f, "{text}"))
    }
}
