//! `RNN`, `GRU` and `LSTM`. The inputs of all steps are projected in one product, and only the rest is in the loop.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{along, cast_like, narrow, plus, widen, zeros};
use crate::import::Node;
use crate::import::node::unknown_value;
use crate::import::registry::{Entry, Rule::*};
use crate::scan::scan;

/// Before opset 7, this said whether the first output is present.
const OUTPUT_HINT: &[&str] = &["output_sequence"];

pub const OPS: &[Entry] = &[
    Entry::new("GRU", Many(|n| layer(n, 3, 1, &["Sigmoid", "Tanh"], gru))).ignoring(OUTPUT_HINT),
    Entry::new("LSTM", Many(|n| layer(n, 4, 2, &["Sigmoid", "Tanh", "Tanh"], lstm))).ignoring(OUTPUT_HINT),
    Entry::new("RNN", Many(|n| layer(n, 1, 1, &["Tanh"], rnn))).ignoring(OUTPUT_HINT),
];

struct Activation {
    name: String,
    alpha: f64,
    beta: f64,
}

/// One direction of a layer.
struct Cell<'a> {
    n: &'a Node<'a>,
    hidden: &'a Int,
    recurrence: Value,
    recurrence_bias: Option<Value>,
    peepholes: Option<Value>,
    activations: &'a [Activation],
}

/// The next states, from the projected input of a step and the present ones. The first is the output.
type Step = fn(&Cell, Value, &[Value]) -> Result<Vec<Value>>;

impl Cell<'_> {
    /// The part of `axis` that belongs to the `count` gates from `first` on.
    fn gates(&self, x: Value, axis: usize, first: usize, count: usize) -> Result<Value> {
        narrow(self.n, x, axis, self.hidden * first, self.hidden * count)
    }

    /// What `state` adds to those gates.
    fn feedback(&self, state: Value, first: usize, count: usize) -> Result<Value> {
        let bias = self.recurrence_bias.map(|bias| self.gates(bias, 0, first, count)).transpose()?;
        plus(self.n, self.n.matmul(state, self.gates(self.recurrence, 0, first, count)?, false, true)?, bias)
    }

    fn clipped(&self, x: Value) -> Result<Value> {
        let n = self.n;
        if n.has("clip") { n.clip(x, -n.float("clip", None)?, n.float("clip", None)?) } else { Ok(x) }
    }

    fn activate(&self, which: usize, x: Value) -> Result<Value> {
        let (n, &Activation { ref name, alpha, beta }) = (self.n, &self.activations[which]);
        match name.as_str() {
            "sigmoid" => n.sigmoid(x),
            "tanh" => n.tanh(x),
            "relu" => n.relu(x),
            "affine" => n.add(n.multiply(x, alpha)?, beta),
            "leakyrelu" => n.leaky_relu(x, alpha),
            "thresholdedrelu" => n.where_(n.less(x, alpha)?, 0, x),
            "scaledtanh" => n.multiply(n.tanh(n.multiply(x, beta)?)?, alpha),
            "hardsigmoid" => n.hardsigmoid(x, alpha, beta),
            "elu" => n.elu(x, alpha, 1.0, 1.0),
            "softsign" => n.softsign(x),
            "softplus" => n.logaddexp(x, 0.0),
            _ => Err(unknown_value("activations", name)),
        }
    }
}

fn rnn(cell: &Cell, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    Ok(vec![cell.activate(0, cell.clipped(cell.n.add(input, cell.feedback(states[0], 0, 1)?)?)?)?])
}

fn gru(cell: &Cell, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    let (n, state) = (cell.n, states[0]);
    let gates = cell.activate(0, cell.clipped(n.add(cell.gates(input, 1, 0, 2)?, cell.feedback(state, 0, 2)?)?)?)?;
    let (update, reset) = (cell.gates(gates, 1, 0, 1)?, cell.gates(gates, 1, 1, 1)?);
    let feedback = match n.flag("linear_before_reset", false)? {
        true => n.multiply(reset, cell.feedback(state, 2, 1)?)?,
        false => cell.feedback(n.multiply(reset, state)?, 2, 1)?,
    };
    let candidate = cell.activate(1, cell.clipped(n.add(cell.gates(input, 1, 2, 1)?, feedback)?)?)?;
    Ok(vec![n.add(n.multiply(n.subtract(1, update)?, candidate)?, n.multiply(update, state)?)?])
}

/// The gates are in the order input, output, forget, cell.
fn lstm(cell: &Cell, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    let (n, memory) = (cell.n, states[1]);
    let gates = n.add(input, cell.feedback(states[0], 0, 4)?)?;
    let gate = |position, memory| {
        let peephole = cell.peepholes.map(|all| n.multiply(cell.gates(all, 0, position, 1)?, memory)).transpose()?;
        cell.activate(0, cell.clipped(plus(n, cell.gates(gates, 1, position, 1)?, peephole)?)?)
    };
    let admit = gate(0, memory)?;
    let keep = if n.switch("input_forget", false)? { n.subtract(1, admit)? } else { gate(2, memory)? };
    let candidate = cell.activate(1, cell.clipped(cell.gates(gates, 1, 3, 1)?)?)?;
    let memory = n.add(n.multiply(keep, memory)?, n.multiply(admit, candidate)?)?;
    Ok(vec![n.multiply(gate(1, memory)?, cell.activate(2, memory)?)?, memory])
}

/// The activations of all directions. Each takes the next alpha and beta only if it has a use for them.
fn activations(n: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names = n.strings("activations")?.unwrap_or_else(|| defaults.repeat(directions));
    let needed = defaults.len() * directions;
    ensure!(names.len() >= needed, Graph, "`activations` needs {needed} names, not {}", names.len());
    let (mut alphas, mut betas) = (
        n.floats("activation_alpha")?.unwrap_or_default().iter(),
        n.floats("activation_beta")?.unwrap_or_default().iter(),
    );
    let activation = |name: &str| {
        let name = name.to_lowercase();
        let (alpha, beta) = match name.as_str() {
            "affine" => (Some(1.0), Some(0.0)),
            "scaledtanh" => (Some(1.0), Some(1.0)),
            "hardsigmoid" => (Some(0.2), Some(0.5)),
            "leakyrelu" => (Some(0.01), None),
            "thresholdedrelu" | "elu" => (Some(1.0), None),
            _ => (None, None),
        };
        let next = |given: &mut std::slice::Iter<f32>, default: Option<f64>| {
            default.map_or(0.0, |default| given.next().map_or(default, |&value| value.into()))
        };
        Activation { name, alpha: next(&mut alphas, alpha), beta: next(&mut betas, beta) }
    };
    Ok(names.into_iter().map(activation).collect())
}

fn layer(n: &Node, gate_count: usize, state_count: usize, defaults: &[&str], step: Step) -> Result<Values> {
    let (input, batch_first) = (n.ranked::<3>(0)?.0, n.switch("layout", false)?);
    let swapped = |x| if batch_first { n.permute_dims(x, [1, 0, 2]) } else { Ok(x) };
    let x = widen(n, swapped(input)?)?;
    let (shape, (_, [_, _, hidden])) = (n.shape(x), n.ranked(2)?);
    if n.has("hidden_size") {
        n.require_equal(&hidden, &n.int("hidden_size", None)?.into())?;
    }
    // Only an `LSTM` has these.
    let peepholes = if state_count == 2 { n.optional(7)? } else { None };
    let directions: &[bool] = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let activations = activations(n, defaults, directions.len())?;
    let lengths = n.optional(4)?.map(|lengths| along(n, n.convert(lengths, DType::I64)?, 0, 2)).transpose()?;
    // The output, and then each state, for each direction.
    let mut results = vec![Vec::new(); 1 + state_count];
    for (direction, &backwards) in directions.iter().enumerate() {
        let own = |x: Option<Value>| x.map(|x| widen(n, n.select(x, 0, direction)?)).transpose();
        let weights = |position| widen(n, n.select(n.ranked::<3>(position)?.0, 0, direction)?);
        let (biases, width) = (own(n.optional(3)?)?, &hidden * gate_count);
        let bias = |half: usize| biases.map(|both| narrow(n, both, 0, &width * half, &width)).transpose();
        let cell = Cell {
            n,
            hidden: &hidden,
            recurrence: weights(2)?,
            recurrence_bias: bias(1)?,
            peepholes: own(peepholes)?,
            activations: &activations[direction * defaults.len()..],
        };
        let projected = plus(n, n.matmul(x, weights(1)?, false, true)?, bias(0)?)?;
        let state_shape = [shape[1].clone(), hidden.clone()];
        let initial =
            (5..5 + state_count).map(|position| match own(n.optional(position)?.map(swapped).transpose()?)? {
                Some(state) => n.reshape(state, &state_shape[..]),
                None => zeros(n, &state_shape, n.dtype(x)),
            });
        let (last, stacks) = scan(n, &shape[0], &initial.collect::<Result<Vec<_>>>()?, backwards, |time, states| {
            let mut next = step(&cell, n.gather(projected, time, 0, 0)?, states)?;
            let mut output = next[0];
            if let Some(lengths) = lengths {
                let running = n.less(time, lengths)?;
                output = n.where_(running, output, 0)?;
                for (next, state) in next.iter_mut().zip(states) {
                    *next = n.where_(running, *next, state)?;
                }
            }
            let next = next.into_iter().map(|state| n.reshape(state, &state_shape[..]));
            Ok((next.collect::<Result<_>>()?, vec![output]))
        })?;
        // As in ONNX Runtime, an item with no steps ends with zeros, whatever it started with.
        let ended = |state| lengths.map_or(Ok(state), |lengths| n.where_(n.less(0, lengths)?, state, 0));
        let last: Vec<Value> = last.into_iter().map(ended).collect::<Result<_>>()?;
        results.iter_mut().zip(stacks.into_iter().chain(last)).for_each(|(all, own)| all.push(own));
    }
    let output = n.stack(results.remove(0), 1)?;
    let output = if batch_first { n.permute_dims(output, [2, 0, 1, 3]) } else { Ok(output) };
    let states = results.into_iter().map(|states| swapped(n.stack(states, 0)?));
    [output].into_iter().chain(states).map(|result| cast_like(n, result?, input)).collect()
}
