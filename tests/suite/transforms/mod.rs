//! The graph layer and its transforms, mostly on the interpreter.

mod compiled;
mod control;
mod derivatives;
mod matrix_exp;
mod optimize;
mod rules;
mod scan;
mod text;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::{DType, Int, Result, Scalar, Tensor, bail};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Graph, Type};
use tenlift_transform::{evaluate, whole};

fn try_parse(text: &str) -> Result<Graph> {
    tenlift_graph::text::parse(text, &tenlift_ops::registry(), &mut |file, _| bail!(Io, "there is no file {file:?}"))
}

#[track_caller]
fn parse(text: &str) -> Graph {
    try_parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The graph of one op.
#[track_caller]
fn single(inputs: &str, op: &str) -> Graph {
    parse(&format!("graph one({inputs}) {{ %y = {op} return %y }}"))
}

fn builder() -> Builder {
    Builder::new("test", tenlift_ops::registry())
}

fn floats(shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::from_slice(shape, elements).unwrap()
}

/// Runs a graph, which must verify and survive printing.
#[track_caller]
fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    assert_sound(graph);
    numbers(graph, inputs)
}

#[track_caller]
fn numbers(graph: &Graph, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    evaluate(graph, inputs).unwrap_or_else(|error| panic!("{error}\n{graph}")).iter().map(reals).collect()
}

/// The elements, with a complex one as its two parts.
fn reals(tensor: &Tensor) -> Vec<f64> {
    tensor.as_pairs().to_vec()
}

#[track_caller]
fn assert_sound(graph: &Graph) {
    graph.verify().unwrap_or_else(|error| panic!("{error}\n{graph}"));
    let (text, constants) = tenlift_graph::text::print(graph, "constants", |name, _| name.into());
    let mut load = |_: &str, key: &str| Ok(constants.iter().find(|(name, _)| name == key).unwrap().1.clone());
    let read = tenlift_graph::text::parse(&text, graph.registry(), &mut load)
        .unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(tenlift_graph::text::print(&read, "constants", |name, _| name.into()).0, text);
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, what: impl std::fmt::Display) {
    let close =
        |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?} is not {expected:?}: {what}"
    );
}

#[track_caller]
fn message<T>(result: Result<T>) -> String {
    result.err().expect("this is an error").to_string()
}

/// The names of the ops in a graph, in order.
fn op_names(graph: &Graph) -> Vec<&str> {
    graph.walk().flat_map(|graph| graph.nodes().iter().map(|node| graph.op_name(node))).collect()
}

/// Seeded inputs. Integers are 0 or 1, and so index any axis of two or more.
struct Inputs {
    random: SmallRng,
    range: std::ops::Range<f64>,
}

impl Inputs {
    /// Inputs from the first of a few ranges on which the outputs of `graph` are finite.
    fn within_domain(graph: &Graph) -> (Inputs, Vec<Tensor>) {
        for range in [-2.0..2.0, 0.1..0.9, 1.1..2.5] {
            let mut source = Inputs { random: SmallRng::seed_from_u64(5), range };
            let inputs = source.all(&graph.input_types());
            if numbers(graph, &inputs).concat().iter().all(|number| number.is_finite()) {
                return (source, inputs);
            }
        }
        panic!("no range of inputs gives finite outputs:\n{graph}")
    }

    fn all(&mut self, types: &[Type]) -> Vec<Tensor> {
        let tensor = |ty: &Type| {
            let element = |_| match ty.dtype.is_inexact() {
                true => Scalar::from(self.random.random_range(self.range.clone())),
                false => Scalar::from(self.random.random_range(0..2)),
            };
            Tensor::from_fn(ty.dtype.real(), &ty.as_pairs().static_shape().unwrap(), element)
                .unwrap()
                .paired_into(ty.dtype)
        };
        types.iter().map(tensor).collect()
    }
}

fn is_float(ty: &Type) -> bool {
    ty.dtype.is_inexact()
}

/// Holds forward mode to central differences, and reverse mode to forward mode; then does the same to the reverse
/// derivative, up to `order`.
#[track_caller]
fn check_derivatives(graph: &Graph, order: usize) {
    let (mut source, mut inputs) = Inputs::within_domain(graph);
    let mut graph = graph.clone();
    for order in 1..=order {
        let what = format!("order {order} of\n{graph}");
        let (directions, slopes) = check_forward(&graph, &mut source, &inputs, &what);
        let reverse = whole::vjp(&graph, &[], &[]).unwrap_or_else(|error| panic!("{error}: {what}"));
        let cotangents = source.all(&reverse.input_types()[inputs.len()..]);
        inputs.extend(cotangents.iter().cloned());
        let dot = |a: &[Vec<f64>], b: &[Tensor]| {
            // The real part of the product, in which the imaginary parts count against the sum.
            let conjugates = b.iter().flat_map(Tensor::scalars).flat_map(|number| {
                let [real, imaginary] = number.parts().map(Scalar::to::<f64>);
                [real].into_iter().chain(number.dtype().is_complex().then_some(-imaginary))
            });
            a.concat().iter().zip(conjugates).map(|(a, b)| a * b).sum::<f64>()
        };
        assert_close(&[dot(&run(&reverse, &inputs), &directions)], &[dot(&slopes, &cotangents)], 1e-10, &what);
        graph = reverse;
    }
}

/// Returns the directions that it tried, and the slopes of the float outputs along them.
#[track_caller]
fn check_forward(graph: &Graph, source: &mut Inputs, inputs: &[Tensor], what: &str) -> (Vec<Tensor>, Vec<Vec<f64>>) {
    const STEP: f64 = 1e-6;
    let forward = whole::jvp(graph, &[]).unwrap_or_else(|error| panic!("{error}: {what}"));
    let directions = source.all(&forward.input_types()[inputs.len()..]);
    let slopes = run(&forward, &[inputs, &directions].concat()).split_off(graph.outputs().len());
    let at = |step: f64| {
        let mut directions = directions.iter();
        let moved = |input: &Tensor| {
            if !input.dtype().is_inexact() {
                return input.clone();
            }
            let (start, direction) = (reals(input), reals(directions.next().unwrap()));
            Tensor::from_fn(DType::F64, input.as_pairs().shape(), |at| (start[at] + step * direction[at]).into())
                .unwrap()
                .paired_into(input.dtype())
        };
        let outputs =
            numbers(graph, &inputs.iter().map(moved).collect::<Vec<_>>()).into_iter().zip(graph.output_types());
        outputs.filter(|(_, ty)| is_float(ty)).flat_map(|(numbers, _)| numbers).collect::<Vec<_>>()
    };
    let differences: Vec<f64> =
        at(STEP).iter().zip(at(-STEP)).map(|(ahead, behind)| (ahead - behind) / (2.0 * STEP)).collect();
    assert_close(&slopes.concat(), &differences, 1e-6, what);
    (directions, slopes)
}

/// `members`, which have one type, along a new last axis.
fn stacked(members: &[&Tensor]) -> Tensor {
    let (count, elements) =
        (members.len(), members.iter().map(|member| member.scalars().collect()).collect::<Vec<Vec<_>>>());
    Tensor::from_fn(members[0].dtype(), &[members[0].shape(), &[count]].concat(), |at| elements[at % count][at / count])
        .unwrap()
}

/// Holds `vmap`, over a last axis of symbolic size, to a loop over the batch, for each subset of the inputs.
#[track_caller]
fn check_vmap(graph: &Graph) {
    let (mut source, shared) = Inputs::within_domain(graph);
    let members = [shared.clone(), source.all(&graph.input_types()), source.all(&graph.input_types())];
    for subset in 1..1usize << shared.len() {
        let axes: Vec<_> = (0..shared.len()).map(|input| (subset >> input & 1 == 1).then_some(-1)).collect();
        let what = format!("in_axes {axes:?} of\n{graph}");
        let mapped = whole::vmap(graph, &axes, &[Some(0)], Int::symbol("batch"))
            .unwrap_or_else(|error| panic!("{error}: {what}"));
        let each = |batched: &dyn Fn(usize) -> Tensor| -> Vec<Tensor> {
            (0..shared.len())
                .map(|input| if axes[input].is_some() { batched(input) } else { shared[input].clone() })
                .collect()
        };
        let found = run(&mapped, &each(&|input| stacked(&members.each_ref().map(|member| &member[input]))));
        let looped = members.each_ref().map(|member| numbers(graph, &each(&|input| member[input].clone())));
        for (output, found) in found.iter().enumerate() {
            assert_close(
                found,
                &looped.iter().flat_map(|outputs| outputs[output].clone()).collect::<Vec<_>>(),
                1e-12,
                &what,
            );
        }
    }
}
