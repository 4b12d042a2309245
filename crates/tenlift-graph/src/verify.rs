//! The verifier. A graph is well formed if the builder, given the same nodes, adds no cast and finds the same types.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;
use tenlift_core::{Int, IntParts, Result, Symbol, bail, ensure};

use crate::internal::*;
use crate::{Builder, Definition, Graph, Kind, Replay, Substitution, Value};

/// Checking a graph.
#[easy_ext::ext(Verify)]
impl Graph {
    /// Checks that values are defined once and before their uses, that every node is typed as its op says, and that
    /// every symbol can be bound at a call.
    pub fn verify(&self) -> Result<()> {
        self.walk().try_for_each(verify_order)?;
        self.verify_symbols()?;
        let builder = Builder::new(&self.name, self.registry.clone());
        builder.adopt(&self.sizes, &mut Substitution::default())?;
        self.walk().try_for_each(|graph| verify_types(&builder, graph))
    }

    /// Checks that every symbol occurs in the shape of an input, is the value of one, or is bound by an earlier node.
    pub fn verify_symbols(&self) -> Result<()> {
        let mut bound: FxHashSet<Symbol> = self.inputs.iter().filter_map(|input| input.binds.clone()).collect();
        bound.extend(self.inputs.iter().flat_map(|input| &self.type_of(input.value).shape).flat_map(Int::symbols));
        bound.extend(self.sizes.broadcasts.iter().map(|(symbol, _)| symbol.clone()));
        bound.retain(|symbol| !symbol.is_computed());
        verify_bound(&bound, self.sizes.checks.iter().flat_map(|check| [&check.left, &check.right]))?;
        verify_scopes(self, &mut bound)
    }
}

fn verify_bound<'a>(bound: &FxHashSet<Symbol>, sizes: impl IntoIterator<Item = &'a Int>) -> Result<()> {
    match sizes.into_iter().flat_map(Int::symbols).find(|symbol| !bound.contains(symbol)) {
        Some(symbol) if symbol.is_computed() => {
            bail!(Graph, "the size {symbol} is used outside the graph or subgraph that computes it")
        }
        Some(symbol) => bail!(Graph, "no input gives the size {symbol} a value"),
        None => Ok(()),
    }
}

fn verify_scopes(graph: &Graph, bound: &mut FxHashSet<Symbol>) -> Result<()> {
    verify_bound(bound, graph.inputs.iter().flat_map(|input| graph.values[input.value].sizes()))?;
    for node in &graph.nodes {
        verify_bound(bound, node.operands().into_iter().flat_map(|operand| graph.values[operand].sizes()))?;
        // A loop's own sizes are known inside it, and those of an `if` only after it.
        let (before, after) = match node.kind {
            Kind::While { .. } => (node.kind.binds(), &[][..]),
            _ => (&[][..], node.kind.binds()),
        };
        let bind = |bound: &mut FxHashSet<Symbol>, symbol: &Symbol| {
            ensure!(bound.insert(symbol.clone()), Graph, "the size {symbol} is computed twice");
            Ok(())
        };
        before.iter().try_for_each(|symbol| bind(bound, symbol))?;
        node.kind.subgraphs().into_iter().try_for_each(|inner| verify_scopes(inner, bound))?;
        after.iter().try_for_each(|symbol| bind(bound, symbol))?;
        verify_bound(bound, graph.sizes_in(node))?;
    }
    verify_bound(
        bound,
        graph.outputs.iter().flat_map(|it| graph.values[it.value].sizes()).chain(graph.checked_sizes()),
    )?;
    graph.nodes.iter().flat_map(|node| node.kind.binds()).for_each(|symbol| _ = bound.remove(symbol));
    Ok(())
}

fn verify_order(graph: &Graph) -> Result<()> {
    let definition = |value: Value| graph.values.get(value).map(|data| &data.definition);
    let mut defined = EntitySet::with_capacity(graph.values.len());
    let available = |defined: &EntitySet<Value>, value| {
        let available = defined.contains(value) || definition(value).is_some_and(Definition::is_constant);
        ensure!(available, Internal, "{value} is used before it is defined");
        Ok(())
    };
    for input in &graph.inputs {
        let sound = matches!(definition(input.value), Some(Definition::Input)) && defined.insert(input.value);
        ensure!(sound, Internal, "{} is not defined as one input", input.value);
    }
    for (position, node) in graph.nodes.iter().enumerate() {
        node.operands().into_iter().try_for_each(|operand| available(&defined, operand))?;
        for &result in &node.results {
            let own = matches!(definition(result), Some(Definition::Result(id)) if id.as_u32() as usize == position);
            ensure!(own && defined.insert(result), Internal, "{result} is not defined as one result of its node");
        }
    }
    graph.outputs.iter().try_for_each(|output| available(&defined, output.value))
}

fn verify_types(builder: &Builder, graph: &Graph) -> Result<()> {
    let count = || builder.inspect(|built| built.nodes.len());
    let rebuilt = builder.subgraph(&graph.input_types(), |inputs| {
        Replay::new(builder, graph, inputs)?.run(|replay, node| {
            let (before, name) = (count(), graph.op_name(node));
            let results = replay.copy(node)?;
            let promoted = !matches!(node.kind, Kind::Op(_)) || count() == before + 1;
            ensure!(promoted, Internal, "the operands of `{name}` were not promoted");
            for (&old, &new) in node.results.iter().zip(&results) {
                let (stated, found) = (replay.type_of(old), builder.type_of(new));
                // New names for computed sizes may change which of two equal spellings a rule picks.
                let agree = |(a, b): (&Int, &Int)| a == b || a.is_computed() || b.is_computed();
                let same = (stated.dtype, stated.rank()) == (found.dtype, found.rank())
                    && stated.shape.iter().zip(&found.shape).all(agree);
                ensure!(same, Internal, "`{name}` gives {found}, but {old} is {stated}");
            }
            Ok(results)
        })
    });
    rebuilt.map(drop)
}

/// Only this crate can break a graph, so the test is here.
#[test]
fn the_verifier_finds_what_the_builder_would_not_make() -> Result<()> {
    use crate::{OpDef, Param, ParamKind, Promotion, Registry, Type, args};
    use tenlift_core::DType::{F32, F64};

    let mut registry = Registry::empty();
    let mut mix = OpDef::new("mix", ["a", "b"].map(|name| Param::new(name, ParamKind::Tensor)));
    mix.shape = Some(std::sync::Arc::new(|b, call| Ok(vec![b.type_of(call.operand(0))])));
    let params = vec![mix.params[0].clone(), Param::new("dtype", ParamKind::DType)];
    registry.register(OpDef { name: "astype".into(), params, ..mix.clone() })?;
    registry.register(OpDef { promotion: Promotion::Common, ..mix })?;
    let b = Builder::new("g", registry.into());
    let [x, _] = [("x", F32), ("wide", F64)].map(|(name, dtype)| b.input(name, Type::new(dtype, [2])).unwrap());
    b.output("y", b.op("mix", args![b.op("mix", args![x, x])?, x])?)?;
    let graph = b.finish()?;
    let finds = |mistake: &str, change: fn(&mut Graph)| {
        let mut graph = graph.clone();
        change(&mut graph);
        assert!(graph.verify().unwrap_err().message().contains(mistake), "{mistake}");
    };
    finds("used before it is defined", |g| g.nodes.swap(0, 1));
    finds("were not promoted", |g| g.nodes[0].args[1] = g.inputs[1].value.into());
    finds("`mix` gives f32[2]", |g| g.values[g.outputs[0].value].ty.dtype = F64);
    finds("no input gives the size M", |g| g.values[g.outputs[0].value].ty.shape[0] = Int::symbol("M"));
    graph.verify()
}
