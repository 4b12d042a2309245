//! Nests over a few elements, written out as one scalar expression for each element that is asked for. That is how the
//! body of a small loop becomes the statements of a single nest.
//!
//! ```text
//! for i in 0..2: y[i] = x[i] * 2       ->     s = 0 + x[0] * 2 + x[1] * 2
//! for i in 0..2: s += y[i]
//! ```

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::{Atom, row_major_strides};
use tenlift_core::{Int, IntParts, Var};

use super::{Array, Builder, Value};
use crate::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, Nest, Program, Step, Stmt};

/// What a math function counts for among operations.
const MATH_OPERATIONS: usize = 10;

/// Where the elements of a buffer come from.
#[derive(Clone)]
enum Source<'b> {
    Nest(Rc<Nest>),
    /// The part of an array that has these leading indices.
    Part(Array<'b>, Vec<Int>),
    /// These values, in row-major order.
    Elements(Rc<[Value<'b>]>),
    /// One of two buffers, by a condition.
    Choice(BufferId, [BufferId; 2]),
}

/// The values of some loop variables.
type Point = Vec<(Var, Int)>;

/// Writes out the elements of the buffers that some steps define. A method gives `None` for what cannot be written out:
/// a loop, a host call, a size that is not constant, or more operations than are allowed.
pub struct Unrolled<'b> {
    builder: &'b Builder,
    sources: FxHashMap<BufferId, Source<'b>>,
    known: FxHashMap<(BufferId, Vec<Int>), Value<'b>>,
    /// The expressions of nests that have been written out.
    seen: FxHashSet<ExprId>,
    /// The first buffer that each expression was an element of.
    owners: FxHashMap<ExprId, BufferId>,
    /// How many uses each buffer has.
    uses: FxHashMap<BufferId, usize>,
    most_operations: usize,
    /// The scalar operations so far.
    pub operations: usize,
    /// As `operations`, with each operation of a nest counted once however often it was written out.
    pub distinct: usize,
}

impl<'b> Unrolled<'b> {
    /// With no steps yet.
    pub fn new(builder: &'b Builder, most_operations: usize) -> Unrolled<'b> {
        let (sources, known, seen, owners, uses) = Default::default();
        Unrolled { builder, sources, known, seen, owners, uses, most_operations, operations: 0, distinct: 0 }
    }

    /// Takes note of what `steps` define. `results` are the buffers that will be asked for.
    pub fn add(&mut self, steps: Vec<Step<Nest>>, results: &[Array<'b>]) -> Option<()> {
        let mut used: Vec<BufferId> = results.iter().map(|result| result.id).collect();
        used.extend(Step::walk(&steps).filter_map(Step::operand));
        self.builder.with_program(|Program { tables, .. }| {
            for nest in Step::work(&steps) {
                let operands = tables.reachable(nest.exprs()).into_iter().flat_map(|id| tables[id].operands());
                used.extend(operands.chain(nest.exprs()).filter_map(|id| tables[id].loaded()));
            }
        });
        used.into_iter().for_each(|buffer| *self.uses.entry(buffer).or_default() += 1);
        let copies = self.add_but_copies(steps)?;
        copies.is_empty().then_some(())
    }

    /// Gives the target and the source of each copy, which is how a branch hands over its results.
    fn add_but_copies(&mut self, steps: Vec<Step<Nest>>) -> Option<FxHashMap<BufferId, BufferId>> {
        let mut copies = FxHashMap::default();
        for step in steps {
            match step {
                Step::Run(nest) => {
                    let nest = Rc::new(nest);
                    self.sources.extend(nest.outputs().iter().map(|&output| (output, Source::Nest(nest.clone()))));
                }
                Step::Copy { from, to } => _ = copies.insert(to, from),
                Step::If { condition, then, otherwise } => {
                    let (then, otherwise) = (self.add_but_copies(then)?, self.add_but_copies(otherwise)?);
                    for (result, first) in then {
                        self.sources.insert(result, Source::Choice(condition, [first, *otherwise.get(&result)?]));
                    }
                }
                Step::While { .. } | Step::Bind(_) => return None,
            }
        }
        Some(copies)
    }

    /// Says that `buffer` is the part of `whole` that has the indices `leading`.
    pub fn set_part(&mut self, buffer: Array<'b>, whole: Array<'b>, leading: &[Int]) {
        self.sources.insert(buffer.id, Source::Part(whole, leading.to_vec()));
    }

    /// Says that `buffer` holds `elements`, in row-major order.
    pub fn set_elements(&mut self, buffer: Array<'b>, elements: impl IntoIterator<Item = Value<'b>>) {
        self.sources.insert(buffer.id, Source::Elements(elements.into_iter().collect()));
    }

    /// Every index of `shape`, in row-major order.
    pub fn indices(&mut self, shape: &[Int]) -> Option<Vec<Vec<Int>>> {
        let count = shape.iter().product::<Int>().as_constant()?;
        self.spend(count.try_into().ok()?)?;
        let strides = row_major_strides(shape);
        let index = |at: i64| strides.iter().zip(shape).map(|(stride, size)| Int::from(at) / stride % size).collect();
        Some((0..count).map(index).collect())
    }

    /// The element of `array` at `index`.
    pub fn at(&mut self, array: Array<'b>, index: &[Int]) -> Option<Value<'b>> {
        let Some(source) = self.sources.get(&array.id).cloned() else { return Some(array.at(index)) };
        let key = (array.id, index.to_vec());
        if let Some(&known) = self.known.get(&key) {
            return Some(known);
        }
        let builder = self.builder;
        let value = match source {
            Source::Nest(nest) => self.of_nest(&nest, index)?,
            Source::Part(whole, leading) => whole.at(leading.iter().chain(index)),
            Source::Elements(elements) => {
                let offset: Int = index.iter().zip(row_major_strides(&array.shape())).map(|(at, by)| at * by).sum();
                self.spend(if offset.as_constant().is_some() { 0 } else { 2 * elements.len() })?;
                let choose =
                    |others, (at, element): (usize, &Value<'b>)| builder.equal(&offset, at).select(*element, others);
                elements.iter().enumerate().fold(builder.literal(array.dtype(), 0), choose)
            }
            Source::Choice(condition, [then, otherwise]) => {
                let condition = self.at(builder.array(condition), &[])?;
                let sides = [self.at(builder.array(then), index)?, self.at(builder.array(otherwise), index)?];
                let may_fail = builder.with_program(|program| {
                    let used = program.tables.reachable(sides.map(Value::id));
                    used.into_iter().any(|id| matches!(program.tables[id], Expr::Checked(..) | Expr::NonZero(..)))
                });
                if may_fail { condition.branch(sides[0], sides[1]) } else { condition.select(sides[0], sides[1]) }
            }
        };
        let value = builder.value(builder.with_program(|program| program.tables.with_checks(value.id, index)));
        self.known.insert(key, value);
        self.owners.entry(value.id).or_insert(array.id);
        Some(value)
    }

    fn spend(&mut self, operations: usize) -> Option<()> {
        self.operations = self.operations.saturating_add(operations);
        (self.operations <= self.most_operations).then_some(())
    }

    /// `outer` with each point of `axes`.
    fn points(&mut self, outer: &Point, axes: &[Axis]) -> Option<Vec<Point>> {
        let indices = self.indices(&axes.iter().map(|axis| axis.extent.clone()).collect::<Vec<_>>())?;
        let point = |index| outer.iter().cloned().chain(axes.iter().map(|axis| axis.var).zip(index)).collect();
        Some(indices.into_iter().map(point).collect())
    }

    fn of_nest(&mut self, nest: &Nest, index: &[Int]) -> Option<Value<'b>> {
        let point: Point = nest.axes.iter().map(|axis| axis.var).zip(index.iter().cloned()).collect();
        match &nest.definition {
            Definition::Compute { value, .. } => self.expr(*value, &point),
            Definition::Reduce { op, over, value, .. } => {
                let identity = self.builder.constant(op.identity(self.builder.value(*value).dtype()));
                let points = self.points(&point, over)?;
                points.iter().try_fold(identity, |total, at| Some(total.binary(op.binary(), self.expr(*value, at)?)))
            }
            // An update: each of its stores changes the element if it goes to this index.
            Definition::Opaque { body, .. } => {
                let (mut axes, mut body) = (nest.axes.clone(), &body[..]);
                while let [Stmt::For(each)] = body
                    && each.begin.is(0)
                {
                    axes.push(Axis { var: each.var, extent: each.end.clone() });
                    body = &each.body;
                }
                let [Stmt::Store { indices, reduce, value, buffer }] = body else { return None };
                let reads_itself = self.builder.with_program(|program| {
                    let tables = &program.tables;
                    tables.reachable(nest.exprs()).into_iter().any(|id| tables[id].loaded() == Some(*buffer))
                });
                let mut element = self.at(self.builder.array(nest.base.filter(|_| !reads_itself)?), index)?;
                for point in self.points(&Point::new(), &axes)? {
                    let mut hits = self.builder.constant(true);
                    for (stored, wanted) in indices.iter().zip(index) {
                        hits = hits & self.builder.equal(self.int(stored, &point)?, wanted);
                    }
                    if hits.as_constant().is_none_or(|hits| hits.to()) {
                        let new = self.expr(*value, &point)?;
                        element = hits.select(reduce.map_or(new, |op| element.binary(op.binary(), new)), element);
                    }
                }
                Some(element)
            }
        }
    }

    fn expr(&mut self, id: ExprId, point: &Point) -> Option<Value<'b>> {
        self.instance(id, point, &mut FxHashMap::default()).map(|id| self.builder.value(id))
    }

    fn int(&mut self, int: &Int, point: &Point) -> Option<Int> {
        let mut done = FxHashMap::default();
        ExprId::all_in(int).into_iter().try_for_each(|id| self.instance(id, point, &mut done).map(drop))?;
        Some(self.placed(int, point, &done))
    }

    /// `int` at `point`, where `done` has the data that it reads.
    fn placed(&self, int: &Int, point: &Point, done: &FxHashMap<ExprId, ExprId>) -> Int {
        let int = self.builder.with_program(|program| program.tables.with_data(int, |id| done[&id]));
        let mut value = |atom: &Atom| point.iter().find(|(var, _)| *atom == Atom::Var(*var)).map(|it| it.1.clone());
        int.substitute(&mut value)
    }

    /// The expression `id` of a nest, at `point`.
    fn instance(&mut self, id: ExprId, point: &Point, done: &mut FxHashMap<ExprId, ExprId>) -> Option<ExprId> {
        if let Some(&known) = done.get(&id) {
            return Some(known);
        }
        let builder = self.builder;
        let expr = builder.with_program(|program| program.tables[id].clone());
        // The side that is not taken may lie outside its buffer.
        if let Expr::Branch(condition, then, otherwise) = expr
            && let Some(holds) = builder.value(self.instance(condition, point, done)?).as_constant()
        {
            return self.instance(if holds.to() { then } else { otherwise }, point, done);
        }
        expr.operands().into_iter().try_for_each(|operand| self.instance(operand, point, done).map(drop))?;
        let cost = match expr {
            Expr::Unary(op, _) if op.is_transcendental() => MATH_OPERATIONS,
            Expr::Constant(_) | Expr::Index(_) | Expr::NonNegative(_) | Expr::Load(..) => 0,
            _ => 1,
        };
        self.spend(cost)?;
        self.distinct += if self.seen.insert(id) { cost } else { 0 };
        let is_within = |index: ExprId, limit: &Int| {
            let index = builder.value(index).as_constant().map(|index| index.to::<i64>());
            index.zip(limit.as_constant()).is_some_and(|(index, limit)| (0..limit).contains(&index))
        };
        let new = match expr.map(|operand| done[&operand], |int| self.placed(int, point, done)) {
            Expr::Load(buffer, index) => self.at(builder.array(buffer), &index)?.id,
            Expr::Checked(index, limit, _) if is_within(index, &limit) => index,
            new => self.contracted(&expr, done).unwrap_or_else(|| builder.intern(new)).id,
        };
        done.insert(id, new);
        Some(new)
    }

    /// The multiply-add for `expr`, if it adds or subtracts a float product that has no other use, as fusion makes it.
    fn contracted(&self, expr: &Expr, done: &FxHashMap<ExprId, ExprId>) -> Option<Value<'b>> {
        let (builder, &Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right)) = (self.builder, expr) else {
            return None;
        };
        let read = |id: ExprId| builder.with_program(|program| program.tables[id].clone());
        let factors = |operand: ExprId| {
            // A loop's condition may have computed the same product already.
            let is_lone =
                |buffer: &BufferId| self.uses[buffer] == 1 && self.owners.get(&done[&operand]) == Some(buffer);
            let buffer = read(operand).loaded().filter(is_lone)?;
            let Source::Nest(nest) = self.sources.get(&buffer)? else { return None };
            let Definition::Compute { value, .. } = nest.definition else { return None };
            match (read(value), read(done[&operand])) {
                (Expr::Binary(BinaryOp::Mul, ..), Expr::Binary(BinaryOp::Mul, a, b)) => {
                    Some([a, b].map(|it| builder.value(it)))
                }
                _ => None,
            }
        };
        let [first, second] = [left, right].map(|side| builder.value(done[&side]));
        let signed = |value: Value<'b>| if op == BinaryOp::Sub { -value } else { value };
        match (factors(left), factors(right)) {
            _ if !first.dtype().is_float() => None,
            (_, Some([a, b])) => Some(a.mul_add(signed(b), first)),
            (on_left, None) => on_left.map(|[a, b]| a.mul_add(b, signed(second))),
        }
    }
}
