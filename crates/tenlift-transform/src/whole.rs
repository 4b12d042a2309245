//! `grad`, `vmap` and their kin on finished graphs. Inputs and outputs are chosen by name, and new ones are named after
//! those that they belong to.

use rustc_hash::FxHashSet;
use tenlift_core::{Int, IntParts, Result, Symbol, bail, ensure, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Graph, Input, Substitution, Value};

use crate::batch::{axes_for, wrap};
use crate::tensors::or_zeros;

/// A builder that assumes what `graph` does.
fn builder(graph: &Graph, name: &str) -> Result<Builder> {
    let b = Builder::new(name, graph.registry().clone());
    b.adopt(graph.sizes(), &mut Substitution::default())?;
    Ok(b)
}

/// A builder with the inputs of `graph`.
pub(crate) fn start(graph: &Graph, name: &str) -> Result<(Builder, Vec<Value>)> {
    let b = builder(graph, name)?;
    let add = |input: &Input| b.bound_input(&input.name, graph.type_of(input.value).clone(), input.binds.clone());
    let inputs = graph.inputs().iter().map(add).collect::<Result<_>>()?;
    Ok((b, inputs))
}

pub(crate) fn finish(b: Builder) -> Result<Graph> {
    let mut graph = b.finish()?;
    graph.prune();
    Ok(graph)
}

/// The positions of `wanted` among `all`; or, if none is wanted, of all those that are floats.
fn choose<'a>(
    graph: &Graph,
    what: &str,
    all: impl Iterator<Item = (&'a String, Value)>,
    wanted: &[&str],
) -> Result<Vec<usize>> {
    let (names, values): (Vec<&str>, Vec<Value>) = all.map(|(name, value)| (name.as_str(), value)).unzip();
    if wanted.is_empty() {
        let floats: Vec<usize> =
            (0..names.len()).filter(|&position| graph.type_of(values[position]).dtype.is_inexact()).collect();
        ensure!(!floats.is_empty(), Graph, "no {what} is a float, so there is nothing to differentiate");
        return Ok(floats);
    }
    let missing = |name| error!(Graph, "there is no {what} `{name}`; there are: {}", names.join(", "));
    wanted.iter().map(|name| names.iter().position(|other| other == name).ok_or_else(|| missing(name))).collect()
}

fn choose_inputs(graph: &Graph, wanted: &[&str]) -> Result<Vec<usize>> {
    choose(graph, "input", graph.inputs().iter().map(|input| (&input.name, input.value)), wanted)
}

/// The names in use among the inputs or the outputs of a new graph.
struct Names(FxHashSet<String>);

impl Names {
    fn of_inputs(graph: &Graph) -> Names {
        Names(graph.inputs().iter().map(|input| input.name.clone()).collect())
    }

    /// Gives the outputs of `graph` these values.
    fn of_outputs(b: &Builder, graph: &Graph, values: &[Value]) -> Result<Names> {
        graph.outputs().iter().zip(values).try_for_each(|(output, &value)| b.output(&output.name, value))?;
        Ok(Names(graph.outputs().iter().take(values.len()).map(|output| output.name.clone()).collect()))
    }

    /// `name` with `prefix` before it, as many times as make it new.
    fn derive(&mut self, prefix: &str, name: &str) -> String {
        let mut name = format!("{prefix}_{name}");
        while !self.0.insert(name.clone()) {
            name = format!("{prefix}_{name}");
        }
        name
    }
}

/// The gradient of the first output, as `grad_x` for each input `x` in `with_respect_to`; or, if that is empty, for
/// each that is a float. With `keep_outputs`, the outputs of `graph` come first.
pub fn grad(graph: &Graph, with_respect_to: &[&str], keep_outputs: bool) -> Result<Graph> {
    let ((b, inputs), chosen) =
        (start(graph, &format!("grad_{}", graph.name()))?, choose_inputs(graph, with_respect_to)?);
    let (outputs, gradients) = crate::value_and_grad(&b, graph, &inputs, &chosen)?;
    let mut names = Names::of_outputs(&b, graph, if keep_outputs { &outputs } else { &[] })?;
    for (position, gradient) in chosen.into_iter().zip(gradients) {
        b.output(&names.derive("grad", &graph.inputs()[position].name), gradient)?;
    }
    finish(b)
}

/// The gradient for outputs of any shape, as `grad_x` for each input `x` in `with_respect_to` (if that is empty, each
/// float). After the inputs of `graph` it takes `cotangent_y` for each output `y` that is named in `of`; if none is,
/// for each that is a float. The terms of the other outputs are never built.
pub fn vjp(graph: &Graph, with_respect_to: &[&str], of: &[&str]) -> Result<Graph> {
    let ((b, inputs), chosen) =
        (start(graph, &format!("vjp_{}", graph.name()))?, choose_inputs(graph, with_respect_to)?);
    let (mut names, mut cotangents) = (Names::of_inputs(graph), vec![None; graph.outputs().len()]);
    let (outputs, pullback) = crate::vjp(&b, graph, &inputs, &chosen)?;
    let own = |symbol: &Symbol| Int::symbol(&format!("{} in {}", symbol.name(), graph.name()));
    let mut shapes = Substitution::default();
    for (symbol, _) in &graph.sizes().broadcasts {
        shapes.insert(symbol.clone(), own(symbol));
    }
    for position in choose(graph, "output", graph.outputs().iter().map(|output| (&output.name, output.value)), of)? {
        let (name, ty) = (&graph.outputs()[position].name, graph.type_of(graph.outputs()[position].value));
        ensure!(ty.dtype.is_inexact(), Graph, "output `{name}` is {ty}, but only floats can be differentiated");
        ensure!(cotangents[position].is_none(), Graph, "output `{name}` is named twice");
        // An input cannot have a broadcast or computed symbol in its type, so it gets one of its own that must be equal.
        for symbol in ty.shape.iter().flat_map(Int::symbols).filter(Symbol::is_computed) {
            shapes.insert(symbol.clone(), own(&symbol));
        }
        let cotangent = b.input(&names.derive("cotangent", name), shapes.apply_to_type(ty))?;
        let shape = b.shape(outputs[position]);
        b.require_same_shape(&shape, &b.shape(cotangent))?;
        cotangents[position] = Some(tenlift_ops::expanded(&b, cotangent, &shape)?);
    }
    let mut names = Names::of_outputs(&b, graph, &[])?;
    for (position, gradient) in chosen.into_iter().zip(pullback.apply_or_zeros(&b, &cotangents)?) {
        b.output(&names.derive("grad", &graph.inputs()[position].name), gradient)?;
    }
    finish(b)
}

/// Forward mode. After the inputs of `graph` it takes `tangent_x` for each input `x` in `with_respect_to` (if that is
/// empty, each float), and after its outputs it gives `tangent_y` for each float output `y`.
pub fn jvp(graph: &Graph, with_respect_to: &[&str]) -> Result<Graph> {
    let (b, inputs) = start(graph, &format!("jvp_{}", graph.name()))?;
    let (mut names, mut tangents) = (Names::of_inputs(graph), vec![None; inputs.len()]);
    for position in choose_inputs(graph, with_respect_to)? {
        let name = &graph.inputs()[position].name;
        ensure!(tangents[position].is_none(), Graph, "input `{name}` is named twice");
        tangents[position] = Some(b.input(&names.derive("tangent", name), b.type_of(inputs[position]))?);
    }
    let (outputs, tangents) = crate::jvp(&b, graph, &inputs, &tangents)?;
    let mut names = Names::of_outputs(&b, graph, &outputs)?;
    for ((output, ty), tangent) in graph.outputs().iter().zip(b.types_of(&outputs)?).zip(tangents) {
        if ty.dtype.is_inexact() {
            b.output(&names.derive("tangent", &output.name), or_zeros(&b, tangent, &ty)?)?;
        }
    }
    finish(b)
}

/// `graph` for a whole batch of `size`, which may be a symbol. Each input and output gains an axis at the position
/// that `in_axes` or `out_axes` gives, or with `None` is shared by the batch. A single entry stands for all.
pub fn vmap(graph: &Graph, in_axes: &[Option<i64>], out_axes: &[Option<i64>], size: impl Into<Int>) -> Result<Graph> {
    let (in_axes, out_axes) = (axes_for(in_axes, graph.inputs().len()), axes_for(out_axes, graph.outputs().len()));
    let (count, given, size) = (graph.inputs().len(), in_axes.len(), size.into());
    ensure!(count == given, Graph, "vmap: there are {count} inputs, but {given} in_axes");
    let (b, mut inputs) = (builder(graph, &format!("vmap_{}", graph.name()))?, Vec::new());
    for (input, axis) in graph.inputs().iter().zip(&in_axes) {
        let (name, mut ty) = (&input.name, graph.type_of(input.value).clone());
        if let Some(axis) = *axis {
            ensure!(input.binds.is_none(), Graph, "vmap: input `{name}` is a size, which the whole batch must share");
            let Some(axis) = wrap(axis, ty.rank() + 1) else {
                bail!(Graph, "vmap: axis {axis} is out of range for a batch of input `{name}`, which is {ty}");
            };
            ty.shape.insert(axis, size.clone());
        }
        inputs.push(b.bound_input(name, ty, input.binds.clone())?);
    }
    Names::of_outputs(&b, graph, &crate::vmap(&b, graph, &inputs, &in_axes, &out_axes)?)?;
    finish(b)
}
