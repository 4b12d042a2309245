//! The registry of built-in ops, and the adapters that let a rule with one result be written as such.

use std::sync::{Arc, LazyLock};

use tenlift_core::Category;
use tenlift_graph::{
    Batching, Decomposition, Derivative, Lowering, OnComplex, OpDef, Param, ParamKind, Promotion, Registry, ShapeRule,
};
use tenlift_loops::{BinaryOp, UnaryOp};

use crate::prelude::*;

include!(concat!(env!("OUT_DIR"), "/definitions.rs"));

/// The built-in ops. To add to them, or to override a lowering, change a clone of it.
pub fn registry() -> Arc<Registry> {
    static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(|| {
        let mut registry = Registry::empty();
        for define in DEFINITIONS {
            // SAFETY: the spec pairs each lowering with the shape rule that it was written for.
            unsafe { registry.register_unchecked(define()) }.expect("the spec declares each name once");
        }
        Arc::new(registry)
    });
    REGISTRY.clone()
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn parameter(name: &str, kind: ParamKind, default: Option<Arg>, promoted: bool, former: &[&str]) -> Param {
    Param { default, promoted, former_names: names(former), ..Param::new(name, kind) }
}

/// What a decomposition may return.
trait Results: 'static {
    fn values(self) -> Values;
}

impl Results for Value {
    fn values(self) -> Values {
        [self].values()
    }
}

impl<const N: usize> Results for [Value; N] {
    fn values(self) -> Values {
        Values::from_slice(&self)
    }
}

impl Results for Values {
    fn values(self) -> Values {
        self
    }
}

fn decomposition<R: Results>(rule: fn(&Builder, &Call) -> Result<R>) -> Decomposition {
    Arc::new(move |b, call| rule(b, call).map(R::values))
}

pub(crate) fn shape(rule: fn(&Builder, &mut Call) -> Result<Type>) -> ShapeRule {
    Arc::new(move |b, call| Ok(vec![rule(b, call)?]))
}

fn shapes(rule: fn(&Builder, &mut Call) -> Result<Vec<Type>>) -> ShapeRule {
    Arc::new(rule)
}

pub(crate) fn lowering(
    rule: impl for<'b> Fn(&'b Loops, &Call<Array<'b>>, &Type) -> Array<'b> + Send + Sync + 'static,
) -> Lowering {
    lowerings(move |loops, call, types| vec![rule(loops, call, &types[0])])
}

fn lowerings(
    rule: impl for<'b> Fn(&'b Loops, &Call<Array<'b>>, &[Type]) -> Vec<Array<'b>> + Send + Sync + 'static,
) -> Lowering {
    Lowering::trusting(Arc::new(move |loops, call, types| {
        // An empty result reads nothing, which spares every rule the index arithmetic of an axis of size zero.
        let empty = |ty: Type| loops.compute(call.name(), &ty.shape, |_| loops.literal(ty.dtype, 0));
        Ok(match types.iter().all(|ty| ty.shape.iter().any(|size| size.is(0))) {
            true => types.iter().map(Type::as_pairs).map(empty).collect(),
            false => rule(loops, call, types),
        })
    }))
}
