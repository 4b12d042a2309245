//! `RNN`, `GRU` and `LSTM`. The inputs of all steps are projected in one product, and only the rest is in the loop.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::activation::Named;
use super::quantization::{centered, dynamically_quantized};
use super::{along, cast_like, narrow, plus, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

/// Before opset 7, this said whether the first output is present.
const OUTPUT_HINT: &[&str] = &["output_sequence"];

pub const OPS: &[Entry] = &[
    Entry::new("GRU", Many(|n| layer(n, 3, 1, &["Sigmoid", "Tanh"], gru, floats))).ignoring(OUTPUT_HINT),
    Entry::new("LSTM", Many(|n| lstm_layer(n, floats))).ignoring(OUTPUT_HINT),
    Entry::new("RNN", Many(|n| layer(n, 1, 1, &["Tanh"], rnn, floats))).ignoring(OUTPUT_HINT),
];

/// The weights of one direction, with a row for each output.
#[derive(Clone, Copy)]
pub struct Weights {
    pub matrix: Value,
    /// If the matrix holds integers: their scale, for all rows or for each.
    pub scale: Option<Value>,
}

impl Weights {
    /// With integer weights, `x` is quantised too.
    fn times(self, n: &Node, x: Value) -> Result<Value> {
        let Some(scale) = self.scale else { return n.matmul(x, self.matrix, false, true) };
        let [steps, own, zero] = dynamically_quantized(n, x)?;
        let sums = n.matmul(centered(n, steps, Some(zero))?, self.matrix, false, true)?;
        n.multiply(n.convert(sums, DType::F32)?, n.multiply(own, scale)?)
    }
}

/// Gives the weights in the input at a position, for a direction.
type Read = fn(&Node, usize, usize) -> Result<Weights>;

fn floats(n: &Node, position: usize, direction: usize) -> Result<Weights> {
    Ok(Weights { matrix: widen(n, n.select(n.ranked::<3>(position)?.0, 0, direction)?)?, scale: None })
}

pub fn lstm_layer(n: &Node, read: Read) -> Result<Values> {
    layer(n, 4, 2, &["Sigmoid", "Tanh", "Tanh"], lstm, read)
}

/// One direction of a layer.
struct Cell<'a> {
    n: &'a Node<'a>,
    hidden: &'a Int,
    recurrence: Weights,
    recurrence_bias: Option<Value>,
    peepholes: Option<Value>,
    activations: &'a [Named],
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
        let weights = Weights { matrix: self.gates(self.recurrence.matrix, 0, first, count)?, ..self.recurrence };
        plus(self.n, weights.times(self.n, state)?, bias)
    }

    fn clipped(&self, x: Value) -> Result<Value> {
        let n = self.n;
        if n.has("clip") { n.clip(x, -n.float("clip", None)?, n.float("clip", None)?) } else { Ok(x) }
    }

    fn activate(&self, which: usize, x: Value) -> Result<Value> {
        self.activations[which].apply(self.n, x)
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
fn activations(n: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Named>> {
    let names = n.strings("activations")?.unwrap_or_else(|| defaults.repeat(directions));
    let needed = defaults.len() * directions;
    ensure!(names.len() >= needed, Graph, "`activations` needs {needed} names, not {}", names.len());
    let (mut alphas, mut betas) = (
        n.floats("activation_alpha")?.unwrap_or_default().iter(),
        n.floats("activation_beta")?.unwrap_or_default().iter(),
    );
    let mut next = |which| if which == 0 { alphas.next() } else { betas.next() }.map(|&number| f64::from(number));
    Ok(names.into_iter().map(|name| Named::new(name, &mut next)).collect())
}

fn layer(n: &Node, gate_count: usize, state_count: usize, defaults: &[&str], step: Step, read: Read) -> Result<Values> {
    let (input, batch_first) = (n.ranked::<3>(0)?.0, n.switch("layout", false)?);
    let swapped = |x| if batch_first { n.permute_dims(x, [1, 0, 2]) } else { Ok(x) };
    let x = widen(n, swapped(input)?)?;
    let (shape, hidden) = (n.shape(x), n.shape(read(n, 2, 0)?.matrix).swap_remove(1));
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
        let weights = |position| read(n, position, direction);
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
        let projected = plus(n, weights(1)?.times(n, x)?, bias(0)?)?;
        let state_shape = [shape[1].clone(), hidden.clone()];
        let initial =
            (5..5 + state_count).map(|position| match own(n.optional(position)?.map(swapped).transpose()?)? {
                Some(state) => n.reshape(state, &state_shape[..]),
                None => n.full(&state_shape[..], 0, n.dtype(x)),
            });
        let (initial, scanned) = (initial.collect::<Result<Values>>()?, [n.iota(&shape[0])?, projected]);
        let (last, stacks) = n.scan(&shape[0], &initial, &scanned, backwards, |states, slices| {
            let (time, mut next) = (slices[0], step(&cell, slices[1], states)?);
            let mut output = next[0];
            if let Some(lengths) = lengths {
                let running = n.less(time, lengths)?;
                output = n.where_(running, output, 0)?;
                for (next, state) in next.iter_mut().zip(states) {
                    *next = n.where_(running, *next, state)?;
                }
            }
            let next = next.into_iter().map(|state| n.reshape(state, &state_shape[..]));
            Ok((next.collect::<Result<Values>>()?, [output]))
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
