//! Derivatives. Forward mode applies each op's rule; reverse mode is forward mode with its linear part transposed.
//!
//! A tangent or cotangent that is absent is zero, and drops the terms that it would be a factor of.

mod forward;
mod scan;
mod transpose;

use tenlift_core::{Result, Scalar, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Graph, Tangents, Type, Value, Values};

use crate::expand::Nesting;
use crate::tensors::zero_filled;
use forward::Forward;
use transpose::Tape;

pub(crate) const REVERSE_ONLY: &str = "a function with a reverse-mode rule has no forward derivative";

/// The outputs of `graph` at `primals`, and their tangents along `tangents`.
pub fn jvp(b: &Builder, graph: &Graph, primals: &[Value], tangents: &[Option<Value>]) -> Result<(Values, Tangents)> {
    let (wanted, given) = (primals.len(), tangents.len());
    ensure!(wanted == given, Graph, "jvp: there are {wanted} arguments, but {given} tangents");
    for (position, (ty, tangent)) in b.types_of(primals)?.iter().zip(tangents).enumerate() {
        if let Some(tangent) = *tangent {
            differentiable(graph, position, ty)?;
            same_type(b, tangent, ty).map_err(|error| error.context(format_args!("jvp: tangent {position}")))?;
        }
    }
    Forward { b, separate: false, nesting: Nesting::default() }.graph(graph, primals, tangents)
}

/// The outputs of `graph` at `primals`, and the way back from them to the arguments at the positions `with_respect_to`.
pub fn vjp(b: &Builder, graph: &Graph, primals: &[Value], with_respect_to: &[usize]) -> Result<(Values, Pullback)> {
    let (all, mut types) = (b.types_of(primals)?, Vec::new());
    let mut tangents: Tangents = vec![None; primals.len()];
    for &position in with_respect_to {
        ensure!(
            position < all.len(),
            Graph,
            "there is no argument {position} to differentiate: there are {}",
            all.len()
        );
        differentiable(graph, position, &all[position])?;
        types.push(all[position].clone());
    }
    let mut present = Vec::new();
    let mut linearized = b.subgraph(&types, |parameters| {
        for (&position, &parameter) in with_respect_to.iter().zip(parameters) {
            ensure!(
                tangents[position].replace(parameter).is_none(),
                Graph,
                "argument {position} is differentiated twice"
            );
        }
        let forward = Forward { b, separate: true, nesting: Nesting::default() };
        let (outputs, tangents) = forward.graph(graph, primals, &tangents)?;
        present = tangents.iter().map(Option::is_some).collect();
        Ok(outputs.into_iter().chain(tangents.into_iter().flatten()).collect())
    })?;
    linearized.graph.prune();
    let mut tape = Tape::default();
    let inputs: Vec<Value> = types.into_iter().map(|ty| tape.variable(b, ty)).collect();
    let mut outputs =
        tape.record(b, Nesting::default(), &linearized.graph, &[&inputs[..], &linearized.captures].concat())?;
    let tangents = spread(&present, outputs.drain(present.len()..));
    let types = b.types_of(&outputs)?;
    Ok((outputs, Pullback { tape, inputs, outputs: tangents, types }))
}

/// The outputs of `graph`, and the gradient of the first for each argument in `with_respect_to`.
pub fn value_and_grad(
    b: &Builder,
    graph: &Graph,
    primals: &[Value],
    with_respect_to: &[usize],
) -> Result<(Values, Values)> {
    ensure!(!graph.outputs().is_empty(), Graph, "grad: the function has no output");
    let loss = graph.type_of(graph.outputs()[0].value);
    ensure!(
        loss.rank() == 0 && loss.dtype.is_float(),
        Graph,
        "grad: the loss must be a float with no axes, but it is {loss}"
    );
    let (outputs, pullback) = vjp(b, graph, primals, with_respect_to)?;
    let mut cotangents = vec![None; outputs.len()];
    cotangents[0] = Some(b.scalar(Scalar::of(loss.dtype, 1)));
    Ok((outputs, pullback.apply_or_zeros(b, &cotangents)?))
}

/// The linear map from cotangents of a function's outputs to cotangents of its arguments. It may be applied any number
/// of times, in the builder that made it.
#[derive(Clone)]
pub struct Pullback {
    tape: Tape,
    inputs: Vec<Value>,
    outputs: Tangents,
    types: Vec<Type>,
}

impl Pullback {
    /// The cotangent of each argument that is differentiated, given one for each output.
    pub fn apply(&self, b: &Builder, cotangents: &[Option<Value>]) -> Result<Tangents> {
        let (wanted, given) = (self.types.len(), cotangents.len());
        ensure!(wanted == given, Graph, "vjp: there are {wanted} outputs, but {given} cotangents");
        let mut seeds = Vec::new();
        for (position, cotangent) in cotangents.iter().enumerate() {
            if let Some(cotangent) = *cotangent {
                let checked = same_type(b, cotangent, &self.types[position]);
                checked.map_err(|error| error.context(format_args!("vjp: cotangent {position}")))?;
                seeds.extend(self.outputs[position].map(|output| (output, cotangent)));
            }
        }
        self.tape.backward(b, seeds, &self.inputs)
    }

    /// As [`Pullback::apply`], with zeros for an argument that no cotangent reaches.
    pub fn apply_or_zeros(&self, b: &Builder, cotangents: &[Option<Value>]) -> Result<Values> {
        zero_filled(b, &self.apply(b, cotangents)?, &self.inputs)
    }
}

fn differentiable(graph: &Graph, position: usize, ty: &Type) -> Result<()> {
    let name = graph.inputs().get(position).map(|input| &input.name).filter(|name| !name.is_empty());
    let argument = name.map_or_else(|| position.to_string(), |name| format!("`{name}`"));
    ensure!(ty.dtype.is_inexact(), Graph, "argument {argument} is {ty}, but only floats can be differentiated");
    Ok(())
}

fn same_type(b: &Builder, value: Value, wanted: &Type) -> Result<()> {
    b.check_usable(value)?;
    let found = b.type_of(value);
    let same = found.dtype == wanted.dtype && b.require_same_shape(&found.shape, &wanted.shape).is_ok();
    ensure!(same, Graph, "it must be {wanted}, not {found}");
    Ok(())
}

/// `values`, one in each place that is present.
fn spread<T>(present: &[bool], values: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    let mut values = values.into_iter();
    present.iter().map(|&present| if present { values.next() } else { None }).collect()
}

/// The items in the places that are present.
fn chosen<T: Clone>(present: &[bool], items: &[T]) -> Vec<T> {
    items.iter().zip(present).filter(|(_, present)| **present).map(|(item, _)| item.clone()).collect()
}

fn inverted(flags: &[bool]) -> Vec<bool> {
    flags.iter().map(|flag| !flag).collect()
}
