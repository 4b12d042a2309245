//! The transforms as methods of the builder, which trace a closure into a subgraph and transform that.

use tenlift_core::{Result, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Closure, Graph, Mode, Type, Value, Values};

use crate::Pullback;
use crate::tensors::zero_filled;

/// Transforms of a closure, which is called once, on stand-ins for `arguments`. It may also use any other value of the
/// builder, which is then neither differentiated nor mapped. The values that it makes cannot be used after it returns.
#[easy_ext::ext(Transforms)]
pub impl Builder {
    /// The gradient of `loss`, a float with no axes, for each argument.
    fn grad(&self, arguments: &[Value], loss: impl FnOnce(&[Value]) -> Result<Value>) -> Result<Values> {
        Ok(self.value_and_grad(arguments, |arguments| Ok([loss(arguments)?]))?.1)
    }

    /// The outputs of `function`, and the gradient of the first for each argument.
    fn value_and_grad<R: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        function: impl FnOnce(&[Value]) -> Result<R>,
    ) -> Result<(Values, Values)> {
        let (graph, inputs) = trace_on(self, arguments, function)?;
        crate::value_and_grad(self, &graph, &inputs, &Vec::from_iter(0..arguments.len()))
    }

    /// The outputs of `function`, and the map from their cotangents to those of the arguments.
    fn vjp<R: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        function: impl FnOnce(&[Value]) -> Result<R>,
    ) -> Result<(Values, Pullback)> {
        let (graph, inputs) = trace_on(self, arguments, function)?;
        crate::vjp(self, &graph, &inputs, &Vec::from_iter(0..arguments.len()))
    }

    /// The outputs of `function`, and their tangents given one for each argument.
    fn jvp<R: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        tangents: &[Value],
        function: impl FnOnce(&[Value]) -> Result<R>,
    ) -> Result<(Values, Values)> {
        let (wanted, given) = (arguments.len(), tangents.len());
        ensure!(wanted == given, Graph, "jvp: there are {wanted} arguments, but {given} tangents");
        let (graph, inputs) = trace_on(self, arguments, function)?;
        let tangents: Vec<_> = (0..inputs.len()).map(|position| tangents.get(position).copied()).collect();
        let (outputs, tangents) = crate::jvp(self, &graph, &inputs, &tangents)?;
        let tangents = zero_filled(self, &tangents, &outputs)?;
        Ok((outputs, tangents))
    }

    /// `function` mapped over the axis of each argument that `in_axes` gives, with the batch on the axis of each output
    /// that `out_axes` gives. `None` marks what the batch shares, and a single entry stands for all.
    fn vmap<R: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        in_axes: &[Option<i64>],
        out_axes: &[Option<i64>],
        function: impl FnOnce(&[Value]) -> Result<R>,
    ) -> Result<Values> {
        let mut in_axes = crate::axes_for(in_axes, arguments.len());
        let Closure { graph, captures } = trace(self, &crate::member_types(self, arguments, &in_axes)?, function)?;
        in_axes.resize(graph.inputs().len(), None);
        let out_axes = crate::axes_for(out_axes, graph.outputs().len());
        crate::vmap(self, &graph, &[arguments, &captures].concat(), &in_axes, &out_axes)
    }

    /// The outputs of `function`, whose derivative in both modes is `rule`. That is given the arguments, the outputs
    /// and the arguments' tangents, and returns the outputs' tangents, which must be linear in those.
    fn custom_jvp<R: AsRef<[Value]>, T: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        function: impl FnOnce(&[Value]) -> Result<R>,
        rule: impl FnOnce(&[Value], &[Value], &[Value]) -> Result<T>,
    ) -> Result<Values> {
        custom(self, Mode::Forward, arguments, function, rule)
    }

    /// The outputs of `function`, whose reverse derivative is `rule`, and which has no forward one. The rule is given
    /// the arguments, the outputs and the outputs' cotangents, and returns the arguments' cotangents.
    fn custom_vjp<R: AsRef<[Value]>, T: AsRef<[Value]>>(
        &self,
        arguments: &[Value],
        function: impl FnOnce(&[Value]) -> Result<R>,
        rule: impl FnOnce(&[Value], &[Value], &[Value]) -> Result<T>,
    ) -> Result<Values> {
        custom(self, Mode::Reverse, arguments, function, rule)
    }
}

fn trace<R: AsRef<[Value]>>(
    b: &Builder,
    types: &[Type],
    function: impl FnOnce(&[Value]) -> Result<R>,
) -> Result<Closure> {
    b.subgraph(types, |parameters| Ok(function(parameters)?.as_ref().into()))
}

/// `function` as a graph, and the values for its inputs.
fn trace_on<R: AsRef<[Value]>>(
    b: &Builder,
    arguments: &[Value],
    function: impl FnOnce(&[Value]) -> Result<R>,
) -> Result<(Graph, Vec<Value>)> {
    let Closure { mut graph, captures } = trace(b, &b.types_of(arguments)?, function)?;
    graph.prune();
    Ok((graph, [arguments, &captures].concat()))
}

fn custom<R: AsRef<[Value]>, T: AsRef<[Value]>>(
    b: &Builder,
    mode: Mode,
    arguments: &[Value],
    function: impl FnOnce(&[Value]) -> Result<R>,
    rule: impl FnOnce(&[Value], &[Value], &[Value]) -> Result<T>,
) -> Result<Values> {
    let inputs = b.types_of(arguments)?;
    let body = trace(b, &inputs, function)?;
    let outputs = body.graph.output_types();
    let types = [&inputs[..], &outputs, if mode == Mode::Forward { &inputs } else { &outputs }].concat();
    let rule = trace(b, &types, |parameters| {
        let (arguments, rest) = parameters.split_at(inputs.len());
        let (outputs, linear) = rest.split_at(outputs.len());
        rule(arguments, outputs, linear)
    })?;
    b.custom_node(arguments, body, rule, mode)
}
