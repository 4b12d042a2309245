//! A kernel that was scheduled by hand, in the place of fusion and the automatic schedule.

use tenlift_loops::{Fault, Origin, Program, Step};
use tenlift_schedule::{KernelInfo, Launch, Module};

use super::Schedule;

/// A schedule that is compiled as it stands, as the one kernel of its function.
pub(crate) struct HandScheduled(pub Schedule);

impl HandScheduled {
    /// The loops that the kernel was made from, whose numbers for host functions it keeps.
    pub fn loops(&self) -> &Program {
        &self.0.function.program
    }

    /// One launch of the kernel, on the inputs and outputs of `loops`, which is the function's model as it is lowered.
    pub fn module(&self, loops: Program) -> Module {
        let (own, mut kernel) = (self.loops(), self.0.checked.kernel().clone());
        let hints = tenlift_schedule::Hints::new(&loops);
        let Program { name, tables, inputs, outputs, mut origins, .. } = loops;
        let mut module = Module { name, buffers: tables.buffers, inputs, outputs, hints, ..Module::default() };
        for (&parameter, &input) in own.inputs.iter().zip(&module.inputs) {
            kernel.tables.buffers[parameter].strides = module.buffers[input].strides.clone();
        }
        for (id, tensor) in &own.constants {
            module.constants.push((module.buffers.push(own.tables[*id].clone()), tensor.clone()));
        }
        module.outputs.iter().for_each(|&output| module.reasons[output] = "it is an output");
        let origin = origins.push(Origin { op: own.name.clone(), ..Origin::default() });
        let faults = own.faults.values().map(|fault| module.faults.push(Fault { origin, ..fault.clone() })).collect();
        let mut buffers: Vec<_> = module.inputs.iter().copied().chain(module.constants.iter().map(|it| it.0)).collect();
        let read_count = buffers.len();
        buffers.extend(&module.outputs);
        let mut info = KernelInfo::default();
        (info.kernel, info.primitives, info.operations) = (kernel, self.0.steps().to_vec(), self.0.operations.clone());
        Module {
            kernels: vec![info],
            body: vec![Step::Run(Launch { kernel: 0, buffers, read_count, faults, origins: vec![origin] })],
            origins,
            ..module
        }
    }
}
