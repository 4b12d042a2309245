//! Running a graph on the interpreter, with no machine code.

use tenlift_core::{Int, Result, Symbol, Tensor, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Type};
use tenlift_loops::interpret;

use crate::{lower, optimize, specialize};

/// The outputs of `graph`. Each of its symbols must be the size of an axis of an input, or the value of one.
pub fn evaluate(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (wanted, given) = (graph.inputs().len(), inputs.len());
    ensure!(wanted == given, Input, "the graph takes {wanted} inputs, but {given} were given");
    let mut values: Vec<(Symbol, Int)> = Vec::new();
    for (input, tensor) in graph.inputs().iter().zip(inputs) {
        let sizes = graph.type_of(input.value).shape.iter().zip(tensor.shape());
        values.extend(sizes.filter_map(|(size, &value)| Some((size.as_symbol()?.clone(), value.into()))));
        values.extend(input.binds.clone().zip(tensor.scalars().next().map(|value| value.to::<i64>().into())));
    }
    let graph = specialize(graph, &values)?;
    for (input, tensor) in graph.inputs().iter().zip(inputs) {
        let ty = graph.type_of(input.value);
        ensure!(*ty == Type::of(tensor), Input, "input `{}` must be {ty}, not {tensor:?}", input.name);
    }
    let inputs: Vec<Tensor> = inputs.iter().map(Tensor::as_pairs).collect();
    let outputs = interpret(&lower(&optimize(&graph, graph.registry())?, &[])?, &inputs)?;
    Ok(outputs.into_iter().zip(graph.output_types()).map(|(output, ty)| output.paired_into(ty.dtype)).collect())
}
