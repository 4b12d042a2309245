//! The right answer, from the interpreter run on one primitive at a time, and how far from it compiled code may be.
//!
//! No fixed tolerance suits a random graph: a cancellation or a `floor` can make one rounding arbitrarily large. So
//! where results differ, the graph is run again in other ways that the semantics allow. An element may lie among the
//! values that those runs give it, and one that they all agree on must be exact.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tenlift::{Error, ErrorKind, Graph, Int, Options, Result, Scalar, Symbol, Tensor, Type};
use tenlift_graph::Node;
use tenlift_graph::internal::*;

use super::allowance::{MARGIN, epsilon, same};
use super::replay::{Overflow, Primitives, Replay, Way};

const NOISY_RUNS: usize = 64;
/// A run that noise has taken past the edge of a domain gives NaN and shows no spread, so it is not one of those.
const MOST_RUNS: usize = 16 * NOISY_RUNS;
/// Noise seldom lands on a pole or a tie that real rounding has hit. So after this many noisy runs comes one whose
/// primitives are compiled, each alone and each checked against the interpreter.
const RUNS_BEFORE_COMPILED: usize = 6;
/// An integer that takes this many values is a noisy quantity, and not a choice among a few.
const MANY_VALUES: usize = 6;

/// What a run gave, and whether it met an index out of range or a divisor of zero.
#[derive(Clone)]
struct Outcome {
    outputs: Vec<Tensor>,
    faulted: bool,
}

pub struct Oracle {
    graph: Graph,
    inputs: Vec<Tensor>,
    primitives: Primitives,
    expected: Outcome,
    /// Whether a fault reaches an output, so that the call has to end in an error.
    must_raise: bool,
    noisy: Vec<Outcome>,
}

impl Oracle {
    pub fn new(graph: &Graph, inputs: Vec<Tensor>) -> Result<Oracle> {
        let types = graph.input_types();
        let sizes = types.iter().zip(&inputs).flat_map(|(ty, tensor)| ty.shape.iter().zip(tensor.shape()));
        let sizes: Vec<(Symbol, Int)> =
            sizes.filter_map(|(size, &value)| Some((size.as_symbol()?.clone(), value.into()))).collect();
        let is_primitive =
            |graph: &Graph, node: &Node| graph.call(node).is_some_and(|call| call.definition().lowering.is_some());
        let graph = tenlift_transform::decompose(&tenlift_transform::specialize(graph, &sizes)?, &is_primitive)?;
        let (primitives, noisy, expected) =
            (Primitives::new(), Vec::new(), Outcome { outputs: Vec::new(), faulted: false });
        let mut oracle = Oracle { graph, inputs, primitives, expected, must_raise: false, noisy };
        oracle.expected = oracle.replay(Way::Interpreted, false)?;
        if oracle.expected.faulted {
            oracle.must_raise = !all_same(&oracle.replay(Way::Interpreted, true)?.outputs, oracle.expected());
        }
        Ok(oracle)
    }

    pub fn expected(&self) -> &[Tensor] {
        &self.expected.outputs
    }

    fn replay(&mut self, way: Way, stand_in: bool) -> Result<Outcome> {
        let mut replay = Replay { primitives: &mut self.primitives, way, stand_in, faulted: false };
        Ok(Outcome { outputs: replay.run(&self.graph, &self.inputs)?, faulted: replay.faulted })
    }

    /// The run of this number, among those that the semantics allow.
    fn other_run(&mut self, number: usize, options: &Options) -> Result<Outcome> {
        if number == RUNS_BEFORE_COMPILED {
            return self.replay(Way::Compiled(options.clone()), false);
        }
        let number = number - usize::from(number > RUNS_BEFORE_COMPILED);
        if self.noisy.len() == number {
            let overflow = match number % 2 {
                1 => Overflow::Drawn,
                _ if number >= NOISY_RUNS && number.is_multiple_of(4) => Overflow::Contracted,
                _ => Overflow::Kept,
            };
            let outcome =
                self.replay(Way::Noisy { random: SmallRng::seed_from_u64(number as u64), overflow }, false)?;
            self.noisy.push(outcome);
        }
        Ok(self.noisy[number].clone())
    }

    /// Says what is wrong with the `result` of a call compiled with `options`, if anything is.
    pub fn judge(&mut self, result: &Result<Vec<Tensor>>, options: &Options) -> Result<(), String> {
        match result {
            Ok(_) if self.must_raise => Err("a bad index or divisor reaches an output, but there is no error".into()),
            Ok(outputs) => self.judge_outputs(outputs, options),
            Err(error) => self.judge_error(error, options),
        }
    }

    fn judge_error(&mut self, error: &Error, options: &Options) -> Result<(), String> {
        let mut faults = |number| self.expected.faulted || self.other_run(number, options).is_ok_and(|run| run.faulted);
        if error.kind() == ErrorKind::Runtime && (0..NOISY_RUNS).any(&mut faults) {
            Ok(())
        } else {
            Err(error.to_string())
        }
    }

    fn judge_outputs(&mut self, outputs: &[Tensor], options: &Options) -> Result<(), String> {
        let mut suspects = Vec::new();
        for (output, (expected, found)) in self.expected().iter().zip(outputs).enumerate() {
            if Type::of(expected) != Type::of(found) {
                return Err(format!("output {output} is {}, not {}", Type::of(found), Type::of(expected)));
            }
            let (expected, found) = (expected.as_pairs(), found.as_pairs());
            let differing = expected.scalars().zip(found.scalars()).enumerate().filter(|&(_, (a, b))| !same(a, b));
            suspects.extend(differing.map(|(at, (expected, found))| (output, at, found, vec![expected])));
        }
        let mut telling_runs = 0;
        for number in 0..MOST_RUNS {
            if suspects.is_empty() || telling_runs == NOISY_RUNS {
                break;
            }
            let run = self.other_run(number, options).map_err(|error| error.to_string())?;
            // What follows from a stand-in excuses nothing.
            if run.faulted && !self.expected.faulted {
                continue;
            }
            let values: Vec<Vec<Scalar>> =
                run.outputs.iter().map(|output| output.as_pairs().scalars().collect()).collect();
            telling_runs += usize::from(suspects.iter().any(|it| !values[it.0][it.1].to::<f64>().is_nan()));
            suspects.retain_mut(|(output, at, found, seen)| {
                seen.extend(Some(values[*output][*at]).filter(|value| !seen.contains(value)));
                !lies_among(*found, seen)
            });
        }
        let Some((output, at, found, seen)) = suspects.first() else { return Ok(()) };
        let others: Vec<String> = seen[1..].iter().take(8).map(Scalar::to_string).collect();
        Err(format!(
            "element {at} of output {output} is {found}, not {} or near {others:?}; {} are wrong",
            seen[0],
            suspects.len()
        ))
    }
}

pub fn all_same(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.as_pairs().scalars().zip(b.as_pairs().scalars()).all(|(a, b)| same(a, b)))
}

/// Whether `found` could come from the same source as the distinct values that have been `seen`.
fn lies_among(found: Scalar, seen: &[Scalar]) -> bool {
    if seen.iter().any(|&value| same(value, found)) {
        return true;
    }
    let range = |keep: fn(f64) -> bool| {
        let numbers = seen.iter().map(|value| value.to::<f64>()).filter(|&number| keep(number));
        numbers.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), number| (low.min(number), high.max(number)))
    };
    let ((low, high), (finite_low, finite_high)) = (range(|number| !number.is_nan()), range(f64::is_finite));
    let width = (finite_high - finite_low).max(0.0);
    let reach = match found.dtype().is_float() {
        // Most runs may give NaN, and then the few numbers show no spread.
        true => MARGIN * width.max(epsilon(found.dtype()) * finite_high.max(-finite_low)),
        false if seen.len() >= MANY_VALUES => width,
        false => return false,
    };
    // An end that passes the dtype's range rounds to an infinity.
    let rounded = |end: f64| if found.dtype().is_float() { Scalar::from(end).cast(found.dtype()).to() } else { end };
    seen.len() > 1 && (rounded(low - reach)..=rounded(high + reach)).contains(&found.to::<f64>())
}

mod tests {
    use super::*;

    /// Whether the oracle takes `found` for the output of `body`, where `%x` is 0.1, 0.2, 0.3 and `%i` is 1, 5.
    fn accepts<T: tenlift::Element>(body: &str, found: Result<&[T]>) -> bool {
        let model = crate::support::model(&format!("graph(%x: f32[3], %i: i64[2]) {{ {body} return %y }}"));
        let inputs = [Tensor::from_slice(&[3], &[0.1f32, 0.2, 0.3]), Tensor::from_slice(&[2], &[1i64, 5])];
        let mut oracle = Oracle::new(&model.graph().unwrap(), inputs.map(Result::unwrap).into()).unwrap();
        let shape = oracle.expected()[0].shape().to_vec();
        let found = found.map(|elements| vec![Tensor::from_slice(&shape, elements).unwrap()]);
        oracle.judge(&found, &Options::new().threads(1)).is_ok()
    }

    #[test]
    fn a_float_may_differ_by_rounding_alone() {
        let sum = |found: f32| accepts("%y = sum(%x)", Ok(&[found]));
        assert!(sum(0.6) && sum(0.6f32.next_up()));
        assert!(!sum(0.6001) && !sum(f32::NAN) && !sum(f32::INFINITY));
        assert!(!accepts("%f = astype(%i, f32) %y = sum(%f)", Ok(&[6f32.next_up()])));
    }

    #[test]
    fn a_scatter_that_chooses_is_exact() {
        for (reduce, kept) in [("min", 0.1f32), ("max", 0.2), ("replace", 0.1)] {
            let body = format!(
                "%at = slice(%i, axis=0, stop=1) %new = slice(%x, axis=0, stop=1)
                %y = scatter(%x, %at, %new, axis=0, reduce=\"{reduce}\")"
            );
            assert!(accepts(&body, Ok(&[0.1, kept, 0.3])) && !accepts(&body, Ok(&[0.1, kept.next_up(), 0.3])));
        }
    }

    #[test]
    fn only_a_singular_matrix_may_have_any_inverse() {
        let graph = crate::support::model("graph(%a: f32[2, 2, 2]) { %y = inv(%a) return %y }").graph().unwrap();
        let matrices = Tensor::from_slice(&[2, 2, 2], &[3f32, 6.0, 1.0, 2.0, 2.0, 1.0, 1.0, 1.0]).unwrap();
        let mut oracle = Oracle::new(&graph, vec![matrices]).unwrap();
        let mut accepts = |singular: f32, corner: f32| {
            let found = Tensor::from_slice(&[2, 2, 2], &[[singular; 4], [1.0, -1.0, -1.0, corner]].concat());
            oracle.judge(&Ok(vec![found.unwrap()]), &Options::new().threads(1)).is_ok()
        };
        assert!(accepts(f32::NAN, 2.0) && accepts(1e7, 2.0));
        assert!(!accepts(f32::NAN, 2.001) && !accepts(f32::NAN, f32::NAN));
    }

    #[test]
    fn an_integer_that_rounding_decides_is_one_of_the_choices() {
        let body = "%s = sum(%x) %over = greater(%s, 0.6) %y = where(%over, 10, 20)";
        assert_eq!([10i64, 20, 15, 21].map(|found| accepts(body, Ok(&[found]))), [true, true, false, false]);
    }

    #[test]
    fn a_fault_is_an_error_if_it_reaches_an_output() {
        let fault = || Err::<&[f32], _>(Error::new(ErrorKind::Runtime, "out of range"));
        let (both, first) =
            ("%y = gather(%x, %i, axis=0)", "%g = gather(%x, %i, axis=0) %y = select(%g, axis=0, index=0)");
        assert!(accepts(both, fault()) && !accepts(both, Ok(&[0.2f32, 0.1])));
        assert!(accepts(first, fault()) && accepts(first, Ok(&[0.2f32])) && !accepts(first, Ok(&[0.3f32])));
        assert!(!accepts("%y = sum(%x)", fault()));
    }
}
