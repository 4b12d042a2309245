//! The text of the `fused` and `scheduled` stages: each kernel with what it holds, then the launches.

use std::fmt;

use rustc_hash::FxHashMap;
use tenlift_core::Var;
use tenlift_loops::Step;
use tenlift_loops::print::{Printer, identifier};

use crate::{Launch, Module};

impl Module {
    /// Writes the module. `notes` may hold, for each kernel, a comment on some of its loops.
    pub fn print(&self, printer: &mut Printer, notes: &[FxHashMap<Var, String>]) {
        let mut launches: Vec<Vec<&Launch>> = vec![Vec::new(); self.kernels.len()];
        self.init.iter().chain(Step::work(&self.body)).for_each(|launch| launches[launch.kernel].push(launch));
        for (number, (info, launches)) in self.kernels.iter().zip(launches).enumerate() {
            let origins = launches.first().map_or(&[][..], |launch| &launch.origins);
            printer.origin = origins.last().copied();
            let mut ops: Vec<&str> = origins.iter().filter_map(|&id| Some(&*self.origins.get(id)?.op)).collect();
            ops.dedup();
            printer.comment(&format!("ops: {}", ops.join(", ")));
            if launches.len() > 1 {
                printer.comment(&format!("launched from {} places", launches.len()));
            }
            if !info.primitives.is_empty() {
                printer.comment(&format!("schedule: {}", info.primitives.join(", ")));
            }
            printer.notes = notes.get(number).cloned().unwrap_or_default();
            printer.kernel(&info.kernel);
            printer.origin = None;
            printer.line("");
        }

        printer.names = Default::default();
        let inputs: Vec<_> = self.inputs.iter().map(|&id| printer.declaration(id, &self.buffers[id])).collect();
        let outputs = printer.buffer_names(&self.buffers, &self.outputs);
        let name = identifier(if self.name.is_empty() { "main" } else { &self.name });
        printer.braces(&format!("module {name}({})", inputs.join(", ")), |printer| {
            if !self.init.is_empty() {
                printer.braces("init", |printer| self.init.iter().for_each(|each| self.print_launch(printer, each)));
            }
            printer.steps(&self.buffers, &self.body, &mut |printer, launch| self.print_launch(printer, launch));
            printer.line(format!("return {outputs}").trim_end());
        });
    }

    fn print_launch(&self, printer: &mut Printer, launch: &Launch) {
        printer.origin = launch.origins.last().copied();
        for &id in launch.writes() {
            let declaration = printer.declaration(id, &self.buffers[id]);
            printer.line(format!("buffer {declaration}  # {}", self.reasons[id]));
        }
        let arguments = printer.buffer_names(&self.buffers, &launch.buffers);
        printer.line(format!("{}({arguments})", self.kernels[launch.kernel].kernel.name));
        printer.origin = None;
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::default();
        self.print(&mut printer, &[]);
        write!(f, "{printer}")
    }
}
