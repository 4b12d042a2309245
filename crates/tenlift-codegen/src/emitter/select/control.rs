//! Loops and branches.

use super::Selector;
use crate::emitter::steps::{Content, Flags, MachineStep, ParallelCopy};
use crate::ir::{BinaryOp, Condition, Inst, Value};

impl Selector<'_> {
    /// A loop is tested once before it starts and then at its end. If the body ignores the index, the loop counts what
    /// is left down to zero, which needs no comparison and no register for the end.
    pub(super) fn counted_loop(&mut self, value: Value) {
        let (function, here) = (self.function, self.current);
        let Inst::Loop { begin, end, step, ref initial, body, ref results } = function[value] else { return };
        let (index, carried) = (function[body].parameters[0], &function[body].parameters[1..]);
        let counts_down = self.facts[index].uses == 0;
        let counter = self.register(index);

        self.group(|this| {
            let advanced = this.new_general();
            (this.set.advance)(this, advanced, counter, step, (!counts_down).then_some(end));
            let mut next = vec![(counter, advanced)];
            next.extend(this.copies(carried, &function[body].yields));
            let mut finals = vec![this.new_general()];
            finals.extend(results.iter().map(|&result| this.register(result)));
            let again = if counts_down { Flags::GREATER } else { Flags::LESS };
            this.steps.push(MachineStep::Repeat { next, again, results: finals });
        });
        self.block(body);
        self.current = here;
        self.group(|this| {
            let known = function.integer(begin).zip(function.integer(end)).filter(|(begin, end)| begin < end);
            let start = match known {
                _ if !counts_down => this.register(begin),
                Some((begin, end)) => this.constant(Content::Integer(end.wrapping_sub(begin))),
                None if function.integer(begin) == Some(0) => this.register(end),
                None => {
                    let count = this.new_general();
                    (this.set.binary)(this, count, BinaryOp::Sub, end, begin);
                    count
                }
            };
            let skip = known.is_none().then(|| (this.set.compare)(this, Condition::Le, end, begin));
            let mut first = vec![(counter, start)];
            first.extend(this.copies(carried, initial));
            this.steps.push(MachineStep::Loop { first, skip });
        });
    }

    /// The likelier side goes first, because the allocator puts the moves that reconcile the two on the second.
    pub(super) fn branch(&mut self, value: Value) {
        let (function, here) = (self.function, self.current);
        let Inst::If { condition, unlikely, then, otherwise, ref results } = function[value] else { return };
        let cold =
            unlikely || function[then].body.last().is_some_and(|&last| matches!(function[last], Inst::Return(_)));
        let (first, second) = if cold { (otherwise, then) } else { (then, otherwise) };

        let copies = self.copies(results, &function[second].yields);
        self.steps.push(MachineStep::EndIf(copies));
        self.block(second);
        let copies = self.copies(results, &function[first].yields);
        self.steps.push(MachineStep::Else(copies));
        self.block(first);
        self.current = here;
        self.group(|this| {
            let holds = (this.set.test)(this, condition);
            this.steps.push(MachineStep::If { second: if cold { holds } else { !holds }, cold });
        });
    }

    fn copies(&mut self, destinations: &[Value], sources: &[Value]) -> ParallelCopy {
        destinations.iter().zip(sources).map(|(&to, &from)| (self.register(to), self.register(from))).collect()
    }
}
