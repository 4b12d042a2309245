//! Opaque nests, and the statements that they are written in.

use tenlift_core::{DType, Int, IntParts, error};

use super::{Array, Builder, Value};
use crate::{Definition, Freedom, Loop, Stmt};

impl Builder {
    /// Appends a nest whose statements `body` writes, for each index in `axes`. Those iterations must be independent,
    /// and between them write every element of `outputs`, which come from [`Builder::buffer`].
    pub fn opaque(&self, outputs: &[Array<'_>], axes: &[Int], body: impl FnOnce(&[Int])) {
        let (axes, indices) = self.axes("i", axes);
        let body = self.block(|| body(&indices));
        self.nest(axes, Definition::Opaque { outputs: outputs.iter().map(|output| output.id).collect(), body });
    }

    /// A new buffer that holds `x` as `dtype`, but for what `body` stores to it at each index in `axes`. Those
    /// iterations must be independent. If nothing reads `x` later, only those elements are touched.
    pub fn update<'b>(
        &'b self,
        name: &str,
        (x, dtype): (Array<'b>, DType),
        axes: &[Int],
        body: impl FnOnce(Array<'b>, &[Int]),
    ) -> Array<'b> {
        let base = self.compute(&x.name(), &x.shape(), |index| x.at(index).cast(dtype));
        let (output, (axes, indices)) = (self.buffer(name, dtype, &x.shape()), self.axes("i", axes));
        let body = self.block(|| body(output, &indices));
        self.nest_over(Some(base.id), axes, Definition::Opaque { outputs: vec![output.id], body });
        output.replaceable()
    }

    /// A reduction with a reducer of the caller's own, over several accumulators at once. For each index in `shape`
    /// they start as `initial`, and become `step(accumulators, index, position)` at each position in `over`, in
    /// row-major order. The result has a buffer for each accumulator.
    pub fn fold<'b>(
        &'b self,
        name: &str,
        shape: &[Int],
        over: &[Int],
        initial: &[Value<'b>],
        step: impl FnOnce(&[Value<'b>], &[Int], &[Int]) -> Vec<Value<'b>>,
    ) -> Vec<Array<'b>> {
        let outputs: Vec<_> = initial.iter().map(|value| self.buffer(name, value.dtype(), shape)).collect();
        self.opaque(&outputs, shape, |index| {
            let totals: Vec<_> = initial.iter().map(|value| self.variable_holding("total", value.widen())).collect();
            let values: Vec<_> = totals.iter().map(|total| total.get()).collect();
            self.for_each("k", over, |position| {
                let mut next = step(&values, index, position);
                if next.len() != totals.len() {
                    let (given, needed) = (next.len(), totals.len());
                    self.fail(error!(Graph, "the reducer of `{name}` gives {given} values for {needed} accumulators"));
                }
                if next.len() > 1 {
                    next.iter_mut().for_each(|value| *value = self.bind("next", *value));
                }
                totals.iter().zip(next).for_each(|(total, value)| total.set(value));
            });
            outputs.iter().zip(values).for_each(|(output, value)| output.store(index, value));
        });
        outputs
    }

    /// The statement `for name in begin..end`.
    pub fn for_range(&self, name: &str, begin: impl Into<Int>, end: impl Into<Int>, body: impl FnOnce(&Int)) {
        let (begin, end) = (self.simplify(&begin.into()), self.simplify(&end.into()));
        // A bound that is read from data may change while the loop runs, and so proves nothing.
        let var = if !begin.reads_data() && !end.reads_data() {
            self.variable(name.into(), &begin, &end)
        } else {
            self.with_program(|program| program.tables.var(name))
        };
        let body = self.block(|| body(&var.into()));
        self.statement(Stmt::For(Loop { begin, ..Loop::serial(var, end, body) }));
    }

    /// The statement `for name in range`, whose bounds read no data. The caller vouches that its iterations have this
    /// `freedom`, which lets the schedule vectorise a loop that it could prove nothing of.
    pub fn for_free(&self, name: &str, freedom: Freedom, range: &std::ops::Range<Int>, body: impl FnOnce(&Int)) {
        let count = self.simplify(&(&range.end - &range.start));
        let var = self.variable(name.into(), &Int::ZERO, &count);
        let body = self.block(|| body(&(&range.start + var)));
        self.statement(Stmt::For(Loop { freedom, ..Loop::serial(var, count, body) }));
    }

    /// A nest of loops over every index in `shape`, in row-major order.
    pub fn for_each(&self, name: &str, shape: &[Int], body: impl FnOnce(&[Int])) {
        let (axes, indices) = self.axes(name, shape);
        let body = self.block(|| body(&indices));
        let nest = axes.into_iter().rev().fold(body, |body, axis| vec![Stmt::serial(axis.var, axis.extent, body)]);
        nest.into_iter().for_each(|stmt| self.statement(stmt));
    }

    /// The statement `if condition`.
    pub fn when<'b>(&'b self, condition: Value<'b>, then: impl FnOnce()) {
        self.either(condition, then, || {});
    }

    /// The statement `if condition`, with an `else`.
    pub fn either<'b>(&'b self, condition: Value<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let condition = self.own(condition).condition().id;
        let (then, otherwise) = (self.block(then), self.block(otherwise));
        self.statement(Stmt::If { condition, then, otherwise });
    }

    /// Declares a buffer that lasts to the end of the enclosing block, and holds nothing yet.
    pub fn local(&self, name: &str, dtype: DType, shape: &[Int]) -> Array<'_> {
        let local = self.buffer(name, dtype, shape);
        self.statement(Stmt::Declare(local.id));
        local
    }

    /// Declares a local with no axes, and stores `value` in it.
    pub fn variable_holding<'b>(&'b self, name: &str, value: Value<'b>) -> Array<'b> {
        let local = self.local(name, value.dtype(), &[]);
        local.set(value);
        local
    }

    /// `value` as it is at this statement, whatever is stored later.
    pub fn bind<'b>(&'b self, name: &str, value: Value<'b>) -> Value<'b> {
        self.variable_holding(name, value).get()
    }

    /// The statement that calls the program's host function number `function`, which writes all of `outputs`.
    pub fn call(&self, function: u32, inputs: &[Array<'_>], outputs: &[Array<'_>]) {
        let ids = |arrays: &[Array<'_>]| arrays.iter().map(|array| array.id).collect();
        self.statement(Stmt::Call { function, inputs: ids(inputs), outputs: ids(outputs) });
    }

    /// Appends `stmt` to the innermost open block.
    pub fn statement(&self, stmt: Stmt) {
        let pushed = self.state.borrow_mut().blocks.last_mut().map(|block| block.push(stmt));
        if pushed.is_none() {
            self.fail(error!(Graph, "a statement stands outside any opaque nest"));
        }
    }

    /// The statements that `write` makes.
    pub fn block(&self, write: impl FnOnce()) -> Vec<Stmt> {
        self.state.borrow_mut().blocks.push(Vec::new());
        write();
        self.state.borrow_mut().blocks.pop().unwrap_or_default()
    }
}
