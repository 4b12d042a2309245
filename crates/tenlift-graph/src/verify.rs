//! The verifier. A graph is well formed if the builder, given the same nodes, adds no cast and finds the same types.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol, bail, ensure};

use crate::internal::*;
use crate::{Arg, Builder, Definition, Graph, Kind, Replay, Substitution, Value};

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

    /// Checks that every symbol occurs in the shape of an input, or is the value of one.
    pub fn verify_symbols(&self) -> Result<()> {
        let mut bound: FxHashSet<Symbol> = self.inputs.iter().filter_map(|input| input.binds.clone()).collect();
        for size in self.inputs.iter().flat_map(|input| &self.type_of(input.value).shape) {
            bound.extend(symbols(size));
        }
        bound.extend(self.sizes.broadcasts.iter().map(|(symbol, _)| symbol.clone()));
        let check = |size: &Int| match symbols(size).into_iter().find(|symbol| !bound.contains(symbol)) {
            Some(symbol) => bail!(Graph, "no input gives the size {symbol} a value"),
            None => Ok(()),
        };
        self.sizes.checks.iter().flat_map(|check| [&check.left, &check.right]).try_for_each(check)?;
        for graph in self.walk() {
            for data in graph.values.values() {
                match &data.definition {
                    Definition::Size(size) => check(size)?,
                    _ => data.ty.shape.iter().try_for_each(check)?,
                }
            }
            for item in graph.nodes.iter().flat_map(|node| &node.args).flat_map(Arg::items) {
                if let Arg::Int(size) = item {
                    check(size)?;
                }
            }
        }
        Ok(())
    }
}

/// The symbols that occur in `size`.
pub(crate) fn symbols(size: &Int) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    size.visit(|atom| {
        if let Atom::Symbol(symbol) = atom {
            symbols.push(symbol.clone());
        }
    });
    symbols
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
                let (stated, found) = (graph.type_of(old), builder.type_of(new));
                ensure!(*stated == found, Internal, "`{name}` gives {found}, but {old} is {stated}");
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
