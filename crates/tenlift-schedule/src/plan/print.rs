//! The text of a plan: every buffer with its home, then the steps.

use tenlift_loops::print::{Printer, identifier};
use tenlift_loops::{BufferId, OriginId, Step};

use super::{Home, Plan};
use crate::{Launch, Module};

impl Plan {
    /// The lines of the `plan` stage, each with the graph nodes that it computes. Offsets are at the likely sizes.
    pub fn lines<'a>(&self, module: &'a Module) -> Vec<(String, &'a [OriginId])> {
        let mut writer = Writer { module, printer: Printer::default(), lines: Vec::new() };
        let (total, spans) = self.likely_spans(module);
        let symbolic = self.blocks.iter().any(|block| block.bytes.as_constant().is_none());
        writer.line(0, format!("plan {} {{", identifier(&module.name)));
        writer.line(1, format!("arena: {total} bytes{}", if symbolic { " at the likely sizes" } else { "" }));
        for (id, buffer) in &module.buffers {
            let home = match self.homes[id] {
                Home::Unused => continue,
                Home::Input(position) => format!("input {position}"),
                Home::Output(position) => format!("output {position}"),
                Home::Constant(_) => "a constant".into(),
                Home::Stored => "the store".into(),
                Home::Arena(block) => match self.parts[self.part_of(&self.blocks[block].bytes)].arena {
                    0 => format!("the arena at {}..{}", spans[block].0, spans[block].1),
                    arena => format!("arena {arena} at {}..{}", spans[block].0, spans[block].1),
                },
            };
            let declaration = writer.printer.declaration(id, buffer);
            writer.line(1, format!("{declaration} in {home}"));
        }
        if !module.init.is_empty() {
            writer.line(1, "init {".into());
            module.init.iter().for_each(|launch| writer.launch(2, launch));
            writer.line(1, "}".into());
        }
        writer.steps(1, &module.body);
        writer.line(0, "}".into());
        writer.lines
    }
}

struct Writer<'a> {
    module: &'a Module,
    /// Only for its names.
    printer: Printer,
    lines: Vec<(String, &'a [OriginId])>,
}

impl<'a> Writer<'a> {
    fn line(&mut self, depth: usize, text: String) {
        self.lines.push(("  ".repeat(depth) + &text, &[]));
    }

    fn names(&mut self, buffers: &[BufferId]) -> String {
        self.printer.buffer_names(&self.module.buffers, buffers)
    }

    fn launch(&mut self, depth: usize, launch: &'a Launch) {
        let (writes, reads) = (self.names(launch.writes()), self.names(launch.reads()));
        let (indent, kernel) = ("  ".repeat(depth), identifier(&self.module.kernels[launch.kernel].kernel.name));
        self.lines.push((format!("{indent}{writes} = launch {kernel}({reads})"), &launch.origins));
    }

    fn steps(&mut self, depth: usize, steps: &'a [Step<Launch>]) {
        for step in steps {
            match step {
                Step::Run(launch) => self.launch(depth, launch),
                &Step::Copy { from, to } => {
                    let text = format!("{} = copy {}", self.names(&[to]), self.names(&[from]));
                    self.line(depth, text);
                }
                Step::If { condition, then, otherwise } => {
                    let head = format!("if {} {{", self.names(&[*condition]));
                    self.line(depth, head);
                    self.steps(depth + 1, then);
                    self.line(depth, "} else {".into());
                    self.steps(depth + 1, otherwise);
                    self.line(depth, "}".into());
                }
                Step::Bind(binding) => {
                    binding.lines(|from| self.names(&[from])).into_iter().for_each(|line| self.line(depth, line));
                }
                Step::While { condition, body } => {
                    let head = format!("while {} {{", self.names(&[*condition]));
                    self.line(depth, head);
                    self.steps(depth + 1, body);
                    self.line(depth, "}".into());
                }
            }
        }
    }
}
