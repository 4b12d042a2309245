//! Statements. A loop is known by its variable, which no other loop of the same kernel has.

use tenlift_core::{Category, DType, Int, Scalar, Var};

use crate::{BinaryOp, BufferId, Expr, ExprId, Indices, Tables};

/// A statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    For(Loop),
    If {
        condition: ExprId,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Brings a local buffer into being until the end of the enclosing block, holding nothing yet. Each iteration
    /// of the loops around it has its own.
    Declare(BufferId),
    /// `buffer[indices] = value`, or with `reduce`, `buffer[indices] = reduce(buffer[indices], value)`. Reducing
    /// stores to one element may be combined in any order, and a sum may be contracted with a product.
    Store {
        buffer: BufferId,
        indices: Indices,
        reduce: Option<ReduceOp>,
        value: ExprId,
    },
    /// A hint to bring an element's cache line near (to the second level) ahead of need. It may be out of bounds.
    /// Of iterations in lockstep, only the first gives it.
    Prefetch(BufferId, Indices),
    /// Calls a host function on whole buffers. It stands in serial and unrolled loops alone.
    Call {
        function: u32,
        inputs: Vec<BufferId>,
        outputs: Vec<BufferId>,
    },
}

/// `for var in begin..end`. The bounds are evaluated once, on entry, and `end` may be less than `begin`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub var: Var,
    pub begin: Int,
    pub end: Int,
    pub kind: LoopKind,
    pub freedom: Freedom,
    pub body: Vec<Stmt>,
}

/// What is known of how two iterations of a loop, within one iteration of the loops around it, bear on each other.
///
/// The axes of a lowering are free by definition, and fusion hands that on. Each primitive keeps it true, which spares
/// proofs about the divided and flattened indices of a scheduled nest, where they often could not be found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Freedom {
    /// Nothing, so a primitive has to prove what it needs.
    #[default]
    Unknown,
    /// They share an element that is written only by reducing into it in one way.
    Commuting,
    /// They share no element that is written.
    Independent,
}

/// How a loop's iterations are run. Every kind gives the results of `Serial`, up to the order within a reduction.
///
/// `Vector` and `Interleaved` run several iterations in lockstep, statement by statement, through inner loops too.
/// So one marked loop of each kind around a plain dot product is a register-tiled matrix multiplication.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopKind {
    Serial,
    /// In order, with the body written out this many times.
    Unrolled(u32),
    /// On several threads, each taking at least `grain` iterations at a time. The iterations are independent. It is
    /// never inside a loop of a kind other than `Serial` or `Unrolled`.
    Parallel {
        grain: Int,
    },
    /// This many iterations at a time, one in each lane of as many registers as that takes. The iterations are
    /// independent, but for reducing stores to an element that is the same for all of them. The bounds of inner
    /// loops are the same in every lane, and none of those is a `Vector` loop.
    Vector(u32),
    /// This many independent iterations at a time, sharing inner loops and whatever values they have in common
    /// (unroll and jam). The bounds of inner loops are the same for all of them.
    Interleaved(u32),
}

/// An associative and commutative way to combine values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    Add,
    Mul,
    Min,
    Max,
    And,
    Or,
}

impl ReduceOp {
    /// The operation that combines two values.
    pub fn binary(self) -> BinaryOp {
        match self {
            ReduceOp::Add => BinaryOp::Add,
            ReduceOp::Mul => BinaryOp::Mul,
            ReduceOp::Min => BinaryOp::Min,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::And => BinaryOp::And,
            ReduceOp::Or => BinaryOp::Or,
        }
    }

    /// The result of combining no values.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            ReduceOp::Add | ReduceOp::Or => Scalar::of(dtype, 0),
            ReduceOp::And if dtype.category() == Category::Integer => Scalar::of(dtype, -1),
            ReduceOp::Mul | ReduceOp::And => Scalar::of(dtype, 1),
            ReduceOp::Min => Scalar::highest(dtype),
            ReduceOp::Max => Scalar::lowest(dtype),
        }
    }
}

impl LoopKind {
    /// Whether each iteration ends before the next begins.
    pub fn is_in_order(&self) -> bool {
        matches!(self, LoopKind::Serial | LoopKind::Unrolled(_))
    }
}

impl Loop {
    /// A serial loop over `0..end`, of which nothing is known.
    pub fn serial(var: Var, end: Int, body: Vec<Stmt>) -> Loop {
        Loop { var, begin: Int::ZERO, end, kind: LoopKind::Serial, freedom: Freedom::Unknown, body }
    }

    /// This loop with no body.
    #[must_use]
    pub fn header(&self) -> Loop {
        Loop { begin: self.begin.clone(), end: self.end.clone(), kind: self.kind.clone(), body: Vec::new(), ..*self }
    }

    /// Whether a bound can depend on `var`, directly or through data.
    pub fn is_bounded_by(&self, tables: &Tables, var: Var) -> bool {
        tables.index_uses(&self.begin, var) || tables.index_uses(&self.end, var)
    }

    /// The number of iterations, if that is not negative.
    pub fn extent(&self) -> Int {
        &self.end - &self.begin
    }
}

impl Stmt {
    /// A serial loop over `0..end`.
    pub fn serial(var: Var, end: Int, body: Vec<Stmt>) -> Stmt {
        Stmt::For(Loop::serial(var, end, body))
    }

    /// A plain store.
    pub fn store(buffer: BufferId, indices: impl IntoIterator<Item = Int>, value: ExprId) -> Stmt {
        Stmt::Store { buffer, indices: indices.into_iter().collect(), reduce: None, value }
    }

    /// The buffers that this passes to a host function to be read.
    pub fn passed(&self) -> &[BufferId] {
        if let Stmt::Call { inputs, .. } = self { inputs } else { &[] }
    }

    /// The statements directly inside this one.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = &Stmt> {
        let (first, second): (&[Stmt], &[Stmt]) = match self {
            Stmt::For(each) => (&each.body, &[]),
            Stmt::If { then, otherwise, .. } => (then, otherwise),
            _ => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// The blocks directly inside this statement.
    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Stmt>> {
        let blocks = match self {
            Stmt::For(each) => [Some(&mut each.body), None],
            Stmt::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        blocks.into_iter().flatten()
    }

    /// Every statement of `block` at any depth, in the order in which they are written.
    pub fn walk(block: &[Stmt]) -> impl Iterator<Item = &Stmt> {
        let mut stack: Vec<&Stmt> = block.iter().rev().collect();
        std::iter::from_fn(move || stack.pop().inspect(|stmt| stack.extend(stmt.children().rev())))
    }

    /// Calls `visit` on every statement of `block` at any depth, outer ones first.
    pub fn walk_mut(block: &mut [Stmt], visit: &mut impl FnMut(&mut Stmt)) {
        for stmt in block {
            visit(stmt);
            stmt.blocks_mut().for_each(|inner| Stmt::walk_mut(inner, visit));
        }
    }

    /// The symbolic integers that stand directly in this statement.
    pub fn ints(&self) -> Vec<&Int> {
        match self {
            Stmt::For(Loop { begin, end, kind: LoopKind::Parallel { grain }, .. }) => vec![begin, end, grain],
            Stmt::For(Loop { begin, end, .. }) => vec![begin, end],
            Stmt::Store { indices, .. } | Stmt::Prefetch(_, indices) => indices.iter().collect(),
            Stmt::If { .. } | Stmt::Declare(_) | Stmt::Call { .. } => Vec::new(),
        }
    }

    /// The expressions that this statement itself evaluates, with those inside its indices and bounds.
    pub fn exprs(&self) -> Vec<ExprId> {
        let mut exprs: Vec<ExprId> = self.ints().into_iter().flat_map(ExprId::all_in).collect();
        if let Stmt::If { condition: value, .. } | Stmt::Store { value, .. } = self {
            exprs.push(*value);
        }
        exprs
    }

    /// Applies [`Tables::rewrite`] to every expression and index in `block`.
    pub fn rewrite(
        block: &mut [Stmt],
        tables: &mut Tables,
        int: &mut dyn FnMut(&Int) -> Int,
        replace: &mut dyn FnMut(&mut Tables, &Expr) -> Option<ExprId>,
    ) {
        Stmt::walk_mut(block, &mut |stmt| stmt.rewrite_own(tables, int, replace));
    }

    /// Applies [`Tables::rewrite`] to this statement, but not to those inside it.
    pub fn rewrite_own(
        &mut self,
        tables: &mut Tables,
        int: &mut dyn FnMut(&Int) -> Int,
        replace: &mut dyn FnMut(&mut Tables, &Expr) -> Option<ExprId>,
    ) {
        for index in self.ints_mut() {
            *index = tables.rewrite_index(index, int, replace);
        }
        if let Stmt::If { condition: value, .. } | Stmt::Store { value, .. } = self {
            *value = tables.rewrite(*value, int, replace);
        }
    }

    /// Replaces the expression and the integers that stand directly in this statement, as [`Expr::map`] does.
    pub fn map_own(&mut self, operand: impl Fn(ExprId) -> ExprId, mut int: impl FnMut(&Int) -> Int) {
        for index in self.ints_mut() {
            *index = int(index);
        }
        if let Stmt::If { condition: value, .. } | Stmt::Store { value, .. } = self {
            *value = operand(*value);
        }
    }

    fn ints_mut(&mut self) -> Vec<&mut Int> {
        match self {
            Stmt::For(Loop { begin, end, kind: LoopKind::Parallel { grain }, .. }) => vec![begin, end, grain],
            Stmt::For(Loop { begin, end, .. }) => vec![begin, end],
            Stmt::Store { indices, .. } | Stmt::Prefetch(_, indices) => indices.iter_mut().collect(),
            Stmt::If { .. } | Stmt::Declare(_) | Stmt::Call { .. } => Vec::new(),
        }
    }
}
