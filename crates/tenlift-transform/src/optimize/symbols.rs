//! Replacing symbols: with values that a caller gives, or with sizes that checks make them equal to.

use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Check, Graph, Relation, Replay, Sizes, Substitution};

/// The graph with these sizes in place of these symbols, in its inputs too.
pub fn specialize(graph: &Graph, values: &[(Symbol, Int)]) -> Result<Graph> {
    let b = Builder::new(graph.name(), graph.registry().clone());
    let mut substitution = Substitution::default();
    values.iter().for_each(|(symbol, value)| substitution.insert(symbol.clone(), value.clone()));
    b.adopt(graph.sizes(), &mut substitution)?;
    let mut inputs = Vec::new();
    for input in graph.inputs() {
        let ty = substitution.apply_to_type(graph.type_of(input.value));
        inputs.push(b.bound_input(&input.name, ty, input.binds.clone())?);
        // No shape is left to hold this input to the value.
        if let Some((symbol, value)) = input.binds.as_ref().and_then(|symbol| Some((symbol, substitution.get(symbol)?)))
        {
            let reason = format!("input `{}`", input.name).into();
            b.require(&Check { relation: Relation::Equal, left: symbol.clone().into(), right: value.clone(), reason })?;
        }
    }
    let outputs = Replay::new(&b, graph, &inputs)?.substituting(&substitution).run(Replay::copy)?;
    super::finish(b, graph, &outputs)
}

/// The names that optimisation has given to the sizes of inputs, if these are the `sizes` of an optimised graph.
pub(crate) fn unified(sizes: &Sizes) -> Substitution {
    if sizes.optimistic { unify(sizes, sizes, &Substitution::default()) } else { Substitution::default() }
}

/// Gives one name to sizes that the checks of `built` make equal, so that their loops can be fused. `resolved` has
/// the sizes for the broadcast symbols of `original`.
pub(super) fn unify(built: &Sizes, original: &Sizes, resolved: &Substitution) -> Substitution {
    let mut parents = Substitution::default();
    let root = |parents: &Substitution, size: &Int| {
        let mut size = size.clone();
        while let Some(parent) = size.as_symbol().and_then(|symbol| parents.get(symbol)) {
            size = parent.clone();
        }
        size
    };
    let mut merged = Vec::new();
    for check in built.checks.iter().filter(|check| check.relation != Relation::AtMost) {
        let (left, right) = (root(&parents, &check.left), root(&parents, &check.right));
        let (kept, gone) = if right.as_symbol().is_some() { (left, right) } else { (right, left) };
        // A size that is broadcast against a constant may be 1 instead, and against another constant must be.
        let simple = kept.as_symbol().is_some() || (kept.as_constant().is_some() && check.relation == Relation::Equal);
        if let Some(symbol) = gone.as_symbol().filter(|_| simple && kept != gone) {
            parents.insert(symbol.clone(), kept);
            merged.push(symbol.clone());
        }
    }
    let mut unified = Substitution::default();
    for symbol in merged.into_iter().chain(original.broadcasts.iter().map(|(symbol, _)| symbol.clone())) {
        let size = resolved.apply(&symbol.clone().into());
        let mut replace = |atom: &Atom| Some(root(&parents, &atom.clone().into()));
        unified.insert(symbol, size.substitute(&mut replace));
    }
    unified
}
