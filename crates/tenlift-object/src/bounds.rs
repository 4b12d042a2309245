//! How large a size that depends on data can be, in terms of the sizes that the caller gives.
//!
//! This follows the integer that is bound back through the loops that compute it, with a range for each value:
//!
//! ```text
//! for i in 0..N: flag[i] = x[i] > 0          flag is in 0..=1
//! for i in 0..N: count += i64(flag[i])       count is in 0..=N
//! size K = count                             so K is at most N
//! ```

use std::cell::Cell;

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::{DType, Int, IntParts, Result, Scalar, Symbol, Tensor, Var, error};
use tenlift_loops::{
    BinaryOp, Binding, BufferId, Definition, Expr, ExprId, Nest, Program, ReduceOp, Relation, Step, Stmt,
};

/// The expressions that are looked at for one size. This also limits the depth of the search.
const FUEL: u32 = 400;
/// A bound that still grows after so many passes over the program belongs to a loop that makes it grow without end.
const PASSES: usize = 3;

/// The least and the most that a value can be, where they are known.
#[derive(Clone, Default)]
struct Range {
    least: Option<Int>,
    most: Option<Int>,
}

fn both(a: &Option<Int>, b: &Option<Int>, combine: fn(&Int, &Int) -> Int) -> Option<Int> {
    Some(combine(a.as_ref()?, b.as_ref()?))
}

fn is_non_negative(end: &Option<Int>) -> bool {
    end.as_ref().is_some_and(|end| Ranges::default().non_negative(end))
}

impl Range {
    fn of(least: impl Into<Int>, most: impl Into<Int>) -> Range {
        Range { least: Some(least.into()), most: Some(most.into()) }
    }

    fn up_to(most: Option<Int>) -> Range {
        Range { least: Some(Int::ZERO), most }
    }

    fn constant(&self) -> Option<i64> {
        self.least.as_ref().filter(|_| self.least == self.most)?.as_constant()
    }

    fn each_end(&self, other: &Range, combine: fn(&Int, &Int) -> Int) -> Range {
        Range { least: both(&self.least, &other.least, combine), most: both(&self.most, &other.most, combine) }
    }

    fn plus(&self, other: &Range) -> Range {
        self.each_end(other, |a, b| a + b)
    }

    fn scaled(&self, factor: i64) -> Range {
        let [least, most] = [&self.least, &self.most].map(|end| end.as_ref().map(|end| end * factor));
        if factor < 0 { Range { least: most, most: least } } else { Range { least, most } }
    }

    fn times(&self, other: &Range) -> Range {
        match (self.constant(), other.constant()) {
            (Some(factor), _) => other.scaled(factor),
            (_, Some(factor)) => self.scaled(factor),
            _ if is_non_negative(&self.least) && is_non_negative(&other.least) => self.each_end(other, |a, b| a * b),
            _ => {
                let corners =
                    [&self.least, &self.most].map(|a| [&other.least, &other.most].map(|b| both(a, b, |a, b| a * b)));
                let corners = corners.into_iter().flatten().map(|end| Range { least: end.clone(), most: end });
                corners.reduce(|a, b| a.either(&b)).unwrap_or_default()
            }
        }
    }

    fn minimum(&self, other: &Range) -> Range {
        let Range { least, most } = self.each_end(other, |a, b| a.minimum(b));
        Range { least, most: most.or(self.most.clone()).or(other.most.clone()) }
    }

    fn maximum(&self, other: &Range) -> Range {
        let Range { least, most } = self.each_end(other, |a, b| a.maximum(b));
        Range { least: least.or(self.least.clone()).or(other.least.clone()), most }
    }

    fn either(&self, other: &Range) -> Range {
        Range {
            least: both(&self.least, &other.least, |a, b| a.minimum(b)),
            most: both(&self.most, &other.most, |a, b| a.maximum(b)),
        }
    }

    /// The quotient by a divisor that is not negative. It is rounded down, and is 0 by zero.
    fn over(&self, divisor: &Range) -> Range {
        if divisor.least.is_some() && divisor.least == divisor.most {
            self.each_end(divisor, |a, b| a / b)
        } else {
            self.either(&Range::of(0, 0))
        }
    }

    /// Whether the value is at least 0, as a `bool`.
    fn sign(&self) -> Range {
        let never = is_non_negative(&self.most.as_ref().map(|most| -most - 1));
        Range::of(i64::from(is_non_negative(&self.least)), i64::from(!never))
    }
}

/// The range of each loop variable.
type Scope = FxHashMap<Var, Range>;

/// The most that each computed symbol of a program can be.
pub(crate) struct Bounds<'a> {
    program: &'a Program,
    nests: FxHashMap<BufferId, &'a Nest>,
    constants: FxHashMap<BufferId, &'a Tensor>,
    /// `None` for a symbol that has no bound.
    symbols: FxHashMap<Symbol, Option<Int>>,
    fuel: Cell<u32>,
}

impl<'a> Bounds<'a> {
    pub fn new(program: &'a Program) -> Bounds<'a> {
        let nests =
            Step::work(&program.body).flat_map(|nest| nest.outputs().iter().map(move |&it| (it, nest))).collect();
        let constants = program.constants.iter().map(|(buffer, tensor)| (*buffer, tensor)).collect();
        let mut bounds = Bounds { program, nests, constants, symbols: FxHashMap::default(), fuel: Cell::new(0) };
        // A symbol may be bound in both branches, or before a loop and in it. Its bound has to cover them all.
        for pass in 0.. {
            let mut has_grown = false;
            for binding in Step::bindings(&program.body) {
                for (element, symbol) in binding.symbols.iter().enumerate() {
                    let new = bounds.given_by(binding, element);
                    let wider = match bounds.symbols.get(symbol) {
                        None => new,
                        Some(old) if old.is_none() || is_non_negative(&both(old, &new, |old, new| old - new)) => {
                            continue;
                        }
                        Some(old) => both(old, &new, |old, new| old.maximum(new))
                            .filter(|it| pass < PASSES || Some(it) == old.as_ref()),
                    };
                    has_grown |= bounds.symbols.insert(symbol.clone(), wider.clone()) != Some(wider);
                }
            }
            if !has_grown {
                break;
            }
        }
        bounds
    }

    /// The most that `size` can be. The error names the node whose size has no bound.
    pub fn most(&self, size: &Int) -> Result<Int> {
        self.int(size, &Scope::default()).most.ok_or_else(|| {
            let symbols = size.symbols();
            let is_cause = |it: &Symbol| symbols.contains(it) && matches!(self.symbols.get(it), Some(None));
            let error = error!(
                Unsupported,
                "the size {size} depends on data and has no known bound, so it cannot be compiled ahead of time"
            );
            match Step::bindings(&self.program.body).find(|binding| binding.symbols.iter().any(is_cause)) {
                Some(binding) => self.program.origins[binding.origin].locate(error),
                None => error,
            }
        })
    }

    /// The most that `binding` can give its symbol at `element`, and still pass its checks.
    fn given_by(&self, binding: &Binding, element: usize) -> Option<Int> {
        self.fuel.set(FUEL);
        let mut range = self.element(binding.from?, &[Range::of(element, element)]);
        // While a check is solved for one symbol, nothing is known of the others but that they are not negative.
        let var = |at: usize| Var(at as u32);
        let scope: Scope = (0..binding.symbols.len()).map(|at| (var(at), Range::up_to(None))).collect();
        for check in binding.checks.iter().filter(|check| check.relation != Relation::Broadcast) {
            let margin = (&check.right - &check.left).substitute(&mut |atom| {
                let Atom::Symbol(symbol) = atom else { return None };
                binding.symbols.iter().position(|it| it == symbol).map(|at| var(at).into())
            });
            for margin in [Some(margin.clone()), (check.relation == Relation::Equal).then(|| -margin)].iter().flatten()
            {
                if let Some((slope, rest)) = margin.linear_in(var(element))
                    && let Some(slope @ ..0) = slope.as_constant()
                {
                    range = range.minimum(&self.int(&(rest / slope.saturating_neg()), &scope));
                }
            }
        }
        Some(range.most?.maximum(0))
    }

    fn int(&self, int: &Int, scope: &Scope) -> Range {
        if int.is_size() && !int.is_computed() {
            return Range::of(int, int);
        }
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) if symbol.is_computed() => Range::up_to(self.symbols.get(symbol).cloned().flatten()),
            Atom::Symbol(_) => Range::of(atom.clone(), atom.clone()),
            Atom::Var(var) => scope.get(var).cloned().unwrap_or_default(),
            &Atom::Data(number) => self.value(ExprId::from_u32(number), scope),
            Atom::Apply(operation, a, b) => match (operation, self.int(a, scope), self.int(b, scope)) {
                (Operation::Min, a, b) => a.minimum(&b),
                (Operation::Max, a, b) => a.maximum(&b),
                (Operation::Div, a, b) => a.over(&b),
                (Operation::Mod, a, b) => match a.constant().zip(b.constant()).map(|(a, b)| operation.evaluate(a, b)) {
                    Some(remainder) => Range::of(remainder, remainder),
                    None => Range::up_to(b.most.map(|most| (most - 1).maximum(0))),
                },
            },
        };
        int.terms().iter().fold(Range::of(int.offset(), int.offset()), |sum, term| {
            let product = term.factors.iter().map(atom).fold(Range::of(1, 1), |product, it| product.times(&it));
            sum.plus(&product.scaled(term.coefficient))
        })
    }

    fn value(&self, expr: ExprId, scope: &Scope) -> Range {
        let (tables, value) = (&self.program.tables, |expr| self.value(expr, scope));
        let dtype = tables.dtype(expr);
        if dtype.is_float() || self.fuel.replace(self.fuel.get().saturating_sub(1)) == 0 {
            return Range::default();
        }
        // Arithmetic on narrower or unsigned integers wraps around too easily to follow.
        let is_wide = matches!(dtype, DType::I32 | DType::I64);
        match tables[expr] {
            Expr::Constant(scalar) => of_scalars([scalar].into_iter()),
            Expr::Index(ref int) => self.int(int, scope),
            Expr::NonNegative(ref int) => self.int(int, scope).sign(),
            Expr::Binary(BinaryOp::Lt, a, b) => value(b).plus(&value(a).scaled(-1)).plus(&Range::of(-1, -1)).sign(),
            _ if dtype == DType::Bool => Range::of(0, 1),
            Expr::Load(buffer, ref indices) => {
                self.element(buffer, &indices.iter().map(|index| self.int(index, scope)).collect::<Vec<_>>())
            }
            Expr::Cast(_, a) if is_wide || tables.dtype(a) == DType::Bool => value(a),
            Expr::Checked(a, ..) | Expr::NonZero(a, _) => value(a),
            Expr::Select(condition, a, b) | Expr::Branch(condition, a, b) => match value(condition).constant() {
                Some(truth) => value(if truth == 0 { b } else { a }),
                None => match self.compared(condition) {
                    Some([x, y]) if self.are_same([x, y], [a, b]) => value(a).minimum(&value(b)),
                    Some([x, y]) if self.are_same([x, y], [b, a]) => value(a).maximum(&value(b)),
                    _ => value(a).either(&value(b)),
                },
            },
            Expr::Binary(BinaryOp::Min, a, b) => value(a).minimum(&value(b)),
            Expr::Binary(BinaryOp::Max, a, b) => value(a).maximum(&value(b)),
            Expr::Binary(BinaryOp::Add, a, b) if is_wide => value(a).plus(&value(b)),
            Expr::Binary(BinaryOp::Sub, a, b) if is_wide => value(a).plus(&value(b).scaled(-1)),
            Expr::Binary(BinaryOp::Mul, a, b) if is_wide => value(a).times(&value(b)),
            _ => Range::default(),
        }
    }

    /// The buffer that `expr` reads, if it does so at its own nest's axes in order, as a pointwise op does.
    fn operand(&self, expr: ExprId) -> Option<BufferId> {
        let Expr::Load(buffer, indices) = &self.program.tables[expr] else { return None };
        let vars: Vec<Var> = indices.iter().filter(|index| !index.is(0)).map(Int::as_var).collect::<Option<_>>()?;
        vars.is_sorted().then_some(*buffer)
    }

    /// The two sides of `condition`, if it is `x < y`. Clipping chooses between those.
    fn compared(&self, mut condition: ExprId) -> Option<[ExprId; 2]> {
        while let Some(buffer) = self.operand(condition) {
            let Definition::Compute { value, .. } = self.nests.get(&buffer)?.definition else { return None };
            condition = value;
        }
        if let Expr::Binary(BinaryOp::Lt, x, y) = self.program.tables[condition] { Some([x, y]) } else { None }
    }

    fn are_same(&self, a: [ExprId; 2], b: [ExprId; 2]) -> bool {
        a.into_iter().zip(b).all(|(a, b)| a == b || self.operand(a).is_some_and(|it| self.operand(b) == Some(it)))
    }

    /// The range of the elements of `buffer` at these indices.
    fn element(&self, buffer: BufferId, indices: &[Range]) -> Range {
        let place: Option<Vec<i64>> = indices.iter().map(Range::constant).collect();
        if let Some(tensor) = self.constants.get(&buffer) {
            return match place.as_deref() {
                Some(&[position]) => of_scalars(tensor.scalars().nth(position as usize).into_iter()),
                _ => of_scalars(tensor.scalars()),
            };
        }
        // Any other buffer with no nest is an input, or leaves a branch or a loop.
        let Some(nest) = self.nests.get(&buffer) else { return Range::default() };
        let mut scope: Scope = nest.axes.iter().map(|axis| axis.var).zip(indices.iter().cloned()).collect();
        match &nest.definition {
            Definition::Compute { value, .. } => self.value(*value, &scope),
            Definition::Reduce { op, over, value, .. } => {
                let mut count = Range::of(1, 1);
                for axis in over {
                    let extent = self.int(&axis.extent, &scope).most.map(|most| most.maximum(0));
                    scope.insert(axis.var, Range::up_to(extent.as_ref().map(|extent| extent - 1)));
                    count = count.times(&Range::up_to(extent));
                }
                match op {
                    ReduceOp::Add => self.value(*value, &scope).times(&count),
                    ReduceOp::Min | ReduceOp::Max => self.value(*value, &scope),
                    _ => Range::default(),
                }
            }
            // The sizes that leave a branch or a loop are stored one by one.
            Definition::Opaque { body, .. } => {
                let stores = body.iter().map(|stmt| match stmt {
                    Stmt::Store { buffer: to, indices, reduce: None, value } if *to == buffer => {
                        Some((indices.iter().map(Int::as_constant).collect::<Option<Vec<i64>>>()?, *value))
                    }
                    _ => None,
                });
                let mut stores = stores.collect::<Option<Vec<_>>>().into_iter().flatten();
                let last = stores.rfind(|(at, _)| Some(at) == place.as_ref());
                last.map(|(_, value)| self.value(value, &Scope::default())).unwrap_or_default()
            }
        }
    }
}

fn of_scalars(scalars: impl Iterator<Item = Scalar>) -> Range {
    let number = |it: Scalar| if it.dtype() == DType::U64 { it.bits().try_into().unwrap_or(i64::MAX) } else { it.to() };
    let ends = scalars.map(|it| (number(it), number(it))).reduce(|a: (i64, i64), b| (a.0.min(b.0), a.1.max(b.1)));
    // A number near the end of its type stands for "no limit".
    let known = |end: i64| (end.unsigned_abs() <= tenlift_core::limits::MAX_TENSOR_BYTES).then(|| end.into());
    ends.map(|(least, most)| Range { least: known(least), most: known(most) }).unwrap_or_default()
}
