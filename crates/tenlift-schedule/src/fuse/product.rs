//! What a contraction is: a sum of the products of two operands. It is recognised here alone, and Winograd's method,
//! integer pairs and layout all read the result.
//!
//! In `y[b, i, j] = sum over k of p[b, i, k] * q[b, k, j]` the operands are `p[b, i, k]` and `q[b, k, j]`, and `k` is the
//! term axis. Both operands use `b`, so it is a batch axis. Each has one axis of its own, `i` or `j`, along which every
//! element of the other is used again.

use tenlift_core::DType;
use tenlift_loops::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, Indices, Nest, ReduceOp, Tables};

use super::network::Node;

/// A sum of products. No axis in it has only one element.
pub(super) struct Product {
    /// `Mul`, or a dot product once several terms share a word.
    pub multiply: BinaryOp,
    /// The type of the total.
    pub dtype: DType,
    pub operands: [Operand; 2],
    /// The axes of the result.
    pub axes: Vec<Axis>,
    pub terms: Vec<Axis>,
}

/// One side of a product: any expression that reads memory.
#[derive(Clone)]
pub(super) struct Operand {
    pub value: ExprId,
    /// The value before it is widened to the product's type, which is the smallest form to store it in.
    pub narrow: ExprId,
    /// Of its loads, the one that moves with the most axes. Its strides stand for the operand's.
    pub buffer: BufferId,
    pub indices: Indices,
    /// Whether it is that load and nothing more, but for a cast.
    pub is_plain: bool,
    /// The axes, of the result and of the terms, that it depends on.
    axes: Vec<Axis>,
}

impl Product {
    pub fn of_nest(tables: &Tables, nest: &Nest) -> Option<Product> {
        let Definition::Reduce { op, ref over, value, .. } = nest.definition else { return None };
        Product::new(tables, &nest.axes, over, op, value)
    }

    pub fn of_node(tables: &Tables, node: &Node) -> Option<Product> {
        let (_, op, value) = node.store();
        Product::new(tables, &node.axes, &node.over, op?, value)
    }

    /// If each term of `node` scales a short sum that `quads` wrote out: the first product of that, which stands for all.
    pub fn of_blocks(tables: &Tables, node: &Node) -> Option<Product> {
        let value = node.store().2;
        matches!(tables[value], Expr::Binary(BinaryOp::Mul, ..)).then_some(())?;
        let first = tables
            .reachable([value])
            .into_iter()
            .find(|&id| matches!(tables[id], Expr::Binary(op, ..) if is_quad(op)))?;
        Product::new(tables, &node.axes, &node.over, node.store().1?, first)
    }

    fn new(tables: &Tables, axes: &[Axis], over: &[Axis], op: ReduceOp, value: ExprId) -> Option<Product> {
        let (ReduceOp::Add, &Expr::Binary(multiply, a, b)) = (op, &tables[value]) else { return None };
        multiply.is_product().then_some(())?;
        let [axes, terms] =
            [axes, over].map(|all| all.iter().filter(|axis| !axis.extent.is(1)).cloned().collect::<Vec<_>>());
        let operand = |value| Operand::new(tables, value, axes.iter().chain(&terms));
        Some(Product { multiply, dtype: tables.dtype(value), operands: [operand(a)?, operand(b)?], axes, terms })
    }

    /// The axes of the result that the operand on this side uses, and the other does not.
    pub fn own_axes(&self, side: usize) -> impl DoubleEndedIterator<Item = &Axis> {
        self.axes.iter().filter(move |axis| self.operands[side].uses(axis) && !self.operands[1 - side].uses(axis))
    }
}

/// Whether `op` multiplies unsigned bytes by signed ones, so that its operands cannot change places.
pub(super) fn is_quad(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::DotQuads | BinaryOp::DotSmallQuads)
}

impl Operand {
    fn new<'a>(tables: &Tables, value: ExprId, all: impl Iterator<Item = &'a Axis>) -> Option<Operand> {
        let axes: Vec<Axis> = all.filter(|axis| tables.uses(value, axis.var)).cloned().collect();
        let loads = tables.reachable([value]).into_iter().filter(|&id| matches!(tables[id], Expr::Load(..)));
        let load = loads.max_by_key(|&id| axes.iter().filter(|axis| tables.uses(id, axis.var)).count())?;
        let Expr::Load(buffer, indices) = tables[load].clone() else { return None };
        let narrow = match tables[value] {
            Expr::Cast(dtype, source) if tables.dtype(source).size() <= dtype.size() => source,
            _ => value,
        };
        let is_plain = narrow == load && tables[load].operands().is_empty();
        Some(Operand { value, narrow, buffer, indices, is_plain, axes })
    }

    pub fn uses(&self, axis: &Axis) -> bool {
        self.axes.contains(axis)
    }
}
