//! Matrix products and the determinant.

use tenlift_core::{DType, Result};
use tenlift_graph::Value;
use tenlift_ops::{Ops, op};

use super::{cast_like, plus, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Det", Unary(op::DET)),
    Entry::new("Einsum", One(|n| n.einsum(n.inputs()?, &n.string("equation", None)?.replace(' ', "")))),
    Entry::new("Gemm", One(gemm)).ignoring(&["broadcast"]),
    Entry::new("GroupedMatMul", One(grouped_mat_mul)),
    Entry::new("MatMul", One(|n| n.matmul(n.input(0)?, n.input(1)?, false, false))),
];

pub fn gemm(n: &Node) -> Result<Value> {
    let (a, b, alpha, beta) = (n.input(0)?, n.ranked::<2>(1)?.0, n.float("alpha", 1.0)?, n.float("beta", 1.0)?);
    let scaled = |x: Value, factor: f64| match factor {
        1.0 => Ok(x),
        _ if n.dtype(x).is_float() || factor.fract() == 0.0 => n.multiply(x, cast_like(n, n.scalar(factor), x)?),
        _ => n.multiply(n.convert(x, DType::F64)?, factor),
    };
    let product = n.matmul(widen(n, a)?, widen(n, b)?, n.flag("transA", false)?, n.flag("transB", false)?)?;
    let addend = n.optional(2)?.filter(|_| beta != 0.0).map(|c| {
        n.require_broadcast_to(&n.shape(c), &n.shape(product))?;
        scaled(widen(n, c)?, beta)
    });
    cast_like(n, plus(n, scaled(product, alpha)?, addend.transpose()?)?, a)
}

fn grouped_mat_mul(n: &Node) -> Result<Value> {
    let (x, weights, groups) = (n.ranked::<2>(0)?.0, n.ranked::<3>(1)?.0, n.ranked::<2>(2)?.0);
    let chosen = |x| widen(n, n.gather(x, groups, 0, 0)?);
    let equation = if n.flag("transB", false)? { "mk,msnk->msn" } else { "mk,mskn->msn" };
    let product = n.einsum([widen(n, x)?, chosen(weights)?], equation)?;
    cast_like(n, plus(n, product, n.optional(3)?.map(chosen).transpose()?)?, x)
}
