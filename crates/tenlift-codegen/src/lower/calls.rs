//! What a kernel asks of the runtime: host calls, and parallel loops, each of which becomes a function of its own.
//! ```text
//! parallel i in 0..n:   ->  kernel:            parallel_for(task, captures, n)
//!   body(i)                 task(begin, end):  for i in begin..end { body(i) }
//! ```

use std::mem::offset_of;

use tenlift_core::abi::{HostBuffer, Services};
use tenlift_core::{Result, Var};
use tenlift_loops::{BufferId, Loop, LoopKind};

use super::index::Polynomial;
use super::locals::BufferHome;
use super::{Instance, LoopValue, Lowerer};
use crate::ir::{Address, Extent, Global, Storage, Type, Value};

impl<'k> Lowerer<'k> {
    /// Hands `begin..end` to the runtime. The task finds the arguments, the shared scratch, the first iteration and
    /// the variables of the loops around it in its captures.
    pub(super) fn parallel(&mut self, each: &'k Loop, begin: &Polynomial, end: &Polynomial) -> Result<()> {
        let mut outer: Vec<(Var, Polynomial)> =
            self.bindings.iter().map(|(&var, binding)| (var, binding.start.clone())).collect();
        outer.sort_by_key(|&(var, _)| var);
        outer.push((each.var, begin.clone()));
        let mut words = vec![self.arguments, self.shared_scratch];
        words.extend(outer.iter().map(|(_, value)| self.write_out(value)));
        let captures = self.builder.slot(8 * words.len() as u32);
        words.iter().enumerate().for_each(|(position, &word)| self.put(word, captures, 8 * position));

        let task = self.task(each, &outer)?;
        let task = self.builder.global(Global::Function(task as u32));
        let (count, zero) = (self.write_out(&end.clone().plus(begin, -1)), self.builder.index(0));
        let grain = match &each.kind {
            LoopKind::Parallel { grain } => self.scalar_index(&grain.maximum(1), Instance::default()),
            _ => count,
        };
        let (runs, writes) = (self.builder.less(zero, count), &self.survey.plans[&each.var].writes);
        writes.iter().for_each(|&buffer| self.memo.invalidate(buffer));
        self.when(runs, writes, |this| {
            this.call_service(offset_of!(Services, parallel_for), &[task, captures, count, grain]);
            Ok(())
        })
    }

    /// Lowers the task for a parallel loop, and returns its position. `outer` ends with the loop's own beginning.
    fn task(&mut self, each: &'k Loop, outer: &[(Var, Polynomial)]) -> Result<usize> {
        let position = self.shared.tasks.len() + 1;
        let name = format!("{}.{}", self.survey.kernel.name, self.tables.var_name(each.var));
        let mut task = Lowerer::new(self.survey, self.shared, name, 4);
        task.position = position;
        let [captures, scratch, first, last] = [0, 1, 2, 3].map(|position| task.builder.parameter(position));
        let (arguments, shared_scratch) = (task.word(captures, 0), task.word(captures, 8));
        task.bind_arguments(arguments, shared_scratch, scratch);
        let mut locals: Vec<_> = self.scratch.offsets.iter().filter(|((_, copies), _)| *copies == 1).collect();
        locals.sort_unstable();
        for (&(buffer, _), offset) in locals {
            if matches!(self.homes.get(&buffer), Some(BufferHome::Memory(_))) {
                let base = task.polynomial(offset, Instance::default(), 0).plus(&shared_scratch.into(), 1);
                task.homes.insert(buffer, BufferHome::at(base));
            }
        }
        for (position, (var, value)) in (2..).zip(outer) {
            let start = value.as_constant().map_or_else(|| task.word(captures, 8 * position).into(), Polynomial::from);
            task.bindings.insert(*var, LoopValue { start, lockstep: None });
        }
        let [begin, end] = [first, last].map(|bound| task.bindings[&each.var].start.clone().plus(&bound.into(), 1));
        task.run_loop(each, &begin, &end, false)?;
        let (function, scratch) = task.finish();
        self.shared.tasks.push(function);
        self.shared.thread_scratch = self.shared.thread_scratch.maximum(scratch);
        Ok(position)
    }

    pub(super) fn call_host(&mut self, function: u32, inputs: &[BufferId], outputs: &[BufferId]) {
        let (tables, count) = (self.tables, inputs.len() + outputs.len());
        let records = self.builder.slot((count.max(1) * size_of::<HostBuffer>()) as u32);
        for (position, &id) in inputs.iter().chain(outputs).enumerate() {
            let (Some(memory), buffer) = (self.memory(id), &tables[id]) else { continue };
            let layout = self.builder.slot(16 * buffer.shape.len().max(1) as u32);
            for (axis, size) in buffer.shape.iter().chain(&buffer.strides).enumerate() {
                let size = self.scalar_index(size, Instance::default());
                self.put(size, layout, 8 * axis);
            }
            let fields = [
                (offset_of!(HostBuffer, data), self.write_out(&memory.base)),
                (offset_of!(HostBuffer, dtype), self.builder.integer(Type::I32, buffer.dtype as i64)),
                (offset_of!(HostBuffer, written), self.builder.integer(Type::I32, (position >= inputs.len()).into())),
                (offset_of!(HostBuffer, rank), self.builder.index(buffer.shape.len() as i64)),
                (offset_of!(HostBuffer, layout), layout),
            ];
            for (offset, value) in fields {
                self.put(value, records, position * size_of::<HostBuffer>() + offset);
            }
        }
        let (function, count) = (self.builder.index(function.into()), self.builder.index(count as i64));
        self.call_service(offset_of!(Services, call_host), &[function, records, count]);
        outputs.iter().for_each(|&buffer| self.memo.invalidate(buffer));
    }

    fn put(&mut self, value: Value, base: Value, offset: usize) {
        self.builder.store(value, Address::at(base, offset as i32), Storage::Lane, Extent::All);
    }

    /// Calls the function at `offset` in the services, and passes on its failure.
    fn call_service(&mut self, offset: usize, arguments: &[Value]) {
        let services = self.builder.parameter(0);
        let service = self.word(services, offset);
        let status = self.builder.call(service, &[&[services], arguments].concat(), Type::I32);
        self.builder.return_if(status, status);
    }
}
