//! The text of a plan: every buffer with its home, then the steps.

use std::fmt::{self, Write};

use tenlift_core::Int;
use tenlift_loops::{BufferId, Step};

use super::{Home, Plan};
use crate::{Launch, Module};

impl Plan {
    /// The text of the `plan` stage. Offsets are those at the likely sizes.
    pub fn to_text(&self, module: &Module) -> String {
        let mut printer = Printer { module, text: String::new() };
        printer.plan(self).expect("writing to a string cannot fail");
        printer.text
    }
}

struct Printer<'a> {
    module: &'a Module,
    text: String,
}

impl Printer<'_> {
    fn plan(&mut self, plan: &Plan) -> fmt::Result {
        let module = self.module;
        let (total, spans) = plan.likely_spans(module);
        let symbolic = plan.blocks.iter().any(|block| block.bytes.as_constant().is_none());
        writeln!(self.text, "plan {} {{", module.name.escape_debug())?;
        writeln!(self.text, "  arena: {total} bytes{}", if symbolic { " at the likely sizes" } else { "" })?;
        for (id, buffer) in &module.buffers {
            let home = match plan.homes[id] {
                Home::Unused => continue,
                Home::Input(position) => format!("input {position}"),
                Home::Output(position) => format!("output {position}"),
                Home::Constant(_) => "constant".into(),
                Home::Stored => "store".into(),
                Home::Arena(block) => format!("arena {}..{}", spans[block].0, spans[block].1),
            };
            let shape: Vec<String> = buffer.shape.iter().map(Int::to_string).collect();
            writeln!(self.text, "  {}: {}[{}] in {home}", self.names(&[id]), buffer.dtype, shape.join(", "))?;
        }
        if !module.init.is_empty() {
            self.text += "  init {\n";
            module.init.iter().try_for_each(|launch| self.launch(launch, "    "))?;
            self.text += "  }\n";
        }
        self.steps(&module.body, "  ")?;
        writeln!(self.text, "}}")
    }

    fn names(&self, buffers: &[BufferId]) -> String {
        let names = buffers.iter().map(|&id| format!("%{}", self.module.buffers[id].name.escape_debug()));
        names.collect::<Vec<_>>().join(", ")
    }

    fn launch(&mut self, launch: &Launch, indent: &str) -> fmt::Result {
        let (writes, reads) = (self.names(launch.writes()), self.names(launch.reads()));
        writeln!(self.text, "{indent}{writes} = launch {}({reads})", self.module.kernels[launch.kernel].kernel.name)
    }

    fn steps(&mut self, steps: &[Step<Launch>], indent: &str) -> fmt::Result {
        let inner = format!("{indent}  ");
        for step in steps {
            match step {
                Step::Run(launch) => self.launch(launch, indent)?,
                &Step::Copy { from, to } => {
                    writeln!(self.text, "{indent}{} = copy {}", self.names(&[to]), self.names(&[from]))?;
                }
                Step::If { condition, then, otherwise } => {
                    writeln!(self.text, "{indent}if {} {{", self.names(&[*condition]))?;
                    self.steps(then, &inner)?;
                    writeln!(self.text, "{indent}}} else {{")?;
                    self.steps(otherwise, &inner)?;
                    writeln!(self.text, "{indent}}}")?;
                }
                Step::While { condition, body } => {
                    writeln!(self.text, "{indent}while {} {{", self.names(&[*condition]))?;
                    self.steps(body, &inner)?;
                    writeln!(self.text, "{indent}}}")?;
                }
            }
        }
        Ok(())
    }
}
