//! The right answer, from the interpreter run on one primitive at a time, and how far from it compiled code may be.
//!
//! No fixed tolerance suits a random graph: a cancellation or a `floor` can make one rounding arbitrarily large. So
//! where results differ, the graph is run again with as much noise in each primitive as the semantics allow it. An
//! element may be off by about as much as that moves it, and one that it does not move must be exact.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{DType, Graph, Int, Result, Scalar, Symbol, Tensor, Type};
use tenlift_graph::{Definition, Kind, Node};
use tenlift_loops::{Program, interpret};

const NOISY_RUNS: u64 = 48;
/// Noise is random and real errors need not be, so they may add up to this many times more.
const MARGIN: f64 = 16.0;

/// How a primitive's float results may differ between two correct implementations.
#[derive(Clone, Copy, PartialEq)]
enum Freedom {
    None,
    /// Either zero, where both are present.
    Zeros,
    /// It may not be rounded, or overflow, before it is added to something.
    Contraction,
    /// One unit in the last place.
    Tipping,
    /// A few units in the last place.
    Rounding,
    /// Its terms may be added in any order.
    Sum,
    /// Its factors may be multiplied in any order.
    Product,
}

/// `disturbed` is whether an earlier primitive had any freedom to round.
fn freedom(op: &str, disturbed: bool) -> Freedom {
    match op {
        // The least change in an operand can tip the rounding, which noise would seldom show.
        "add" | "subtract" | "divide" | "sqrt" | "astype" if disturbed => Freedom::Tipping,
        "min" | "max" | "minimum" | "maximum" => Freedom::Zeros,
        "multiply" => Freedom::Contraction,
        "sum" | "matmul" | "contract" | "correlate" | "overlap_add" | "scatter" | "cumulative_sum"
        | "linear_recurrence" => Freedom::Sum,
        "prod" | "cumulative_prod" => Freedom::Product,
        "general_pow" | "atan2" => Freedom::Rounding,
        _ if tenlift_loops::UnaryOp::ALL.iter().any(|each| each.is_transcendental() && each.name() == op) => {
            Freedom::Rounding
        }
        _ => Freedom::None,
    }
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

pub struct Oracle {
    graph: Graph,
    inputs: Vec<Tensor>,
    /// Each primitive's loops, by the address of its node.
    programs: HashMap<usize, Program>,
    winograd: bool,
    expected: Vec<Tensor>,
    noisy: Vec<Option<Vec<Vec<Scalar>>>>,
}

impl Oracle {
    pub fn new(graph: &Graph, inputs: Vec<Tensor>, winograd: bool) -> Result<Oracle> {
        let types = graph.input_types();
        let sizes = types.iter().zip(&inputs).flat_map(|(ty, tensor)| ty.shape.iter().zip(tensor.shape()));
        let sizes: Vec<(Symbol, Int)> =
            sizes.filter_map(|(size, &value)| Some((size.as_symbol()?.clone(), value.into()))).collect();
        let is_primitive =
            |graph: &Graph, node: &Node| graph.call(node).is_some_and(|call| call.definition.lowering.is_some());
        let graph = tenlift_transform::decompose(&tenlift_transform::specialize(graph, &sizes)?, &is_primitive)?;
        let mut programs = HashMap::new();
        let expected =
            Run { programs: &mut programs, noise: None, disturbed: false, winograd }.graph(&graph, &inputs)?;
        Ok(Oracle { graph, inputs, programs, winograd, expected, noisy: Vec::new() })
    }

    pub fn expected(&self) -> &[Tensor] {
        &self.expected
    }

    /// Says which element of `outputs` is wrong, if any is.
    pub fn judge(&mut self, outputs: &[Tensor]) -> Result<(), String> {
        let mut suspects = Vec::new();
        for (output, (expected, found)) in self.expected.iter().zip(outputs).enumerate() {
            if Type::of(expected) != Type::of(found) {
                return Err(format!("output {output} is {}, not {}", Type::of(found), Type::of(expected)));
            }
            let pairs = expected.scalars().zip(found.scalars()).enumerate();
            suspects
                .extend(pairs.filter(|&(_, (a, b))| !same(a, b)).map(|(position, (a, b))| (output, position, a, b)));
        }
        for seed in 0..NOISY_RUNS {
            if suspects.is_empty() {
                break;
            }
            if self.noisy.len() <= seed as usize {
                let mut run = Run {
                    programs: &mut self.programs,
                    noise: Some(SmallRng::seed_from_u64(seed)),
                    disturbed: false,
                    winograd: self.winograd,
                };
                let outputs = run.graph(&self.graph, &self.inputs).ok();
                self.noisy.push(outputs.map(|all| all.iter().map(|output| output.scalars().collect()).collect()));
            }
            // If noise can make the graph fail, by way of an index or a divisor, anything goes.
            let Some(noisy) = &self.noisy[seed as usize] else { return Ok(()) };
            suspects.retain(|&(output, position, expected, found)| !excuses(noisy[output][position], expected, found));
        }
        let Some((output, position, expected, found)) = suspects.first() else { return Ok(()) };
        Err(format!("element {position} of output {output} is {found}, not {expected}; {} are wrong", suspects.len()))
    }
}

pub fn same(a: Scalar, b: Scalar) -> bool {
    a == b || a.dtype().is_float() && a.to::<f64>().is_nan() && b.to::<f64>().is_nan()
}

fn excuses(noisy: Scalar, expected: Scalar, found: Scalar) -> bool {
    let [moved, error] = [noisy, found].map(|value| (value.to::<f64>() - expected.to::<f64>()).abs());
    !same(noisy, expected) && (!expected.dtype().is_float() || !moved.is_finite() || error <= MARGIN * moved)
}

struct Run<'a> {
    programs: &'a mut HashMap<usize, Program>,
    noise: Option<SmallRng>,
    disturbed: bool,
    winograd: bool,
}

impl Run<'_> {
    fn graph(&mut self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut known: HashMap<_, _> =
            graph.inputs.iter().map(|input| input.value).zip(inputs.iter().cloned()).collect();
        let get = |known: &HashMap<_, Tensor>, value| match &graph.values[value].definition {
            Definition::Scalar(scalar) => Tensor::from_fn(scalar.dtype(), &[], |_| *scalar).unwrap(),
            Definition::Constant(tensor) => tensor.clone(),
            _ => known[&value].clone(),
        };
        let holds = |tensor: &Tensor| tensor.to_vec::<bool>()[0];
        for node in &graph.nodes {
            let mut operands: Vec<Tensor> = node.operands().into_iter().map(|value| get(&known, value)).collect();
            let results = match &node.kind {
                Kind::If { then, otherwise } => {
                    self.graph(if holds(&operands[0]) { then } else { otherwise }, &operands[1..])?
                }
                Kind::While { condition, body } => {
                    while holds(&self.graph(condition, &operands)?[0]) {
                        let next = self.graph(body, &operands)?;
                        operands.splice(..next.len(), next);
                    }
                    operands
                }
                _ => self.primitive(graph, node, &operands)?,
            };
            known.extend(node.results.iter().copied().zip(results));
        }
        Ok(graph.outputs.iter().map(|output| get(&known, output.value)).collect())
    }

    fn primitive(&mut self, graph: &Graph, node: &Node, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let key = std::ptr::from_ref(node).addr();
        if let Entry::Vacant(entry) = self.programs.entry(key) {
            let (b, mut count) = (tenlift::builder("primitive"), 0..);
            let mut input =
                |&value: &_| b.input(&format!("x{}", count.next().unwrap()), graph.type_of(value).clone()).unwrap();
            let arguments = node.args.iter().map(|argument| argument.map(&mut input, &mut Int::clone)).collect();
            let call =
                tenlift_graph::Call { args: arguments, results: Default::default(), ..graph.call(node).unwrap() };
            for (position, result) in b.reapply(call)?.into_iter().enumerate() {
                b.output(&format!("y{position}"), result)?;
            }
            entry.insert(tenlift_transform::lower(&b.finish()?, &[])?);
        }
        let program = &self.programs[&key];
        let mut results = interpret(program, operands)?;
        let (dtype, freedom) = (results[0].dtype(), freedom(graph.op_name(node), self.disturbed));
        let Some(random) = self.noise.as_mut().filter(|_| dtype.is_float()) else { return Ok(results) };

        let was_disturbed = self.disturbed;
        self.disturbed |= !matches!(freedom, Freedom::None | Freedom::Zeros);

        // The same op on the magnitudes of the finite operands bounds every partial result.
        let on = |map: fn(f64) -> f64| -> Result<Vec<f64>> {
            let mapped = operands.iter().map(|operand| {
                let elements: Vec<Scalar> = operand.scalars().collect();
                let element = |at: usize| match elements[at].to::<f64>().abs() {
                    _ if !operand.dtype().is_float() => elements[at],
                    magnitude => {
                        Scalar::from(map(if magnitude.is_finite() { magnitude } else { 1.0 })).cast(operand.dtype())
                    }
                };
                Tensor::from_fn(operand.dtype(), operand.shape(), element)
            });
            Ok(interpret(program, &mapped.collect::<Result<Vec<_>>>()?)?[0].scalars().map(Scalar::to).collect())
        };
        let (largest, smallest) = match freedom {
            // The error is then in proportion to the neighbours too.
            Freedom::Sum if self.winograd && graph.op_name(node) == "correlate" => {
                (vec![on(|x| x)?.into_iter().fold(0.0, f64::max); results[0].len()], Vec::new())
            }
            Freedom::Sum | Freedom::Contraction => (on(|x| x)?, Vec::new()),
            Freedom::Product => (on(|x| x.max(1.0))?, on(|x| if x == 0.0 { 1.0 } else { x.min(1.0) })?),
            _ => Default::default(),
        };
        let (values, fine) = (results[0].scalars().collect::<Vec<_>>(), epsilon(dtype.computed_as()));
        let factors = operands.first().map_or(1.0, |operand| operand.len() as f64).sqrt();
        results[0] = Tensor::from_fn(dtype, results[0].shape(), |at| {
            let value: f64 = values[at].to();
            let shake = random.random_range(0.6..1.0) * if random.random() { 1.0 } else { -1.0 };
            let unbounded = largest.get(at).is_some_and(|bound| bound.is_infinite())
                || smallest.get(at).is_some_and(|&bound| bound < 1e-36);
            let least = Scalar::from_bits(dtype, 1).to::<f64>();
            let last_place = (value.abs() * epsilon(dtype)).max(least);
            let noisy = match freedom {
                Freedom::Contraction if dtype.is_half() && !was_disturbed => value,
                _ if unbounded => shake * [1.0, f64::INFINITY, f64::NAN][random.random_range(0..3)],
                // Only the sign and the payload of a NaN are open.
                _ if value.is_nan() => {
                    return Scalar::from_bits(
                        dtype,
                        values[at].bits() ^ random.random_range(0..2) << (dtype.bits() - 1) ^ random.random_range(0..2),
                    );
                }
                Freedom::None => value,
                _ if value.is_infinite() => value,
                // What cancels to within the noise may cancel exactly.
                Freedom::Sum if value != 0.0 && value.abs() < 8.0 * fine * largest[at] && random.random() => 0.0,
                Freedom::Sum if largest[at] > 0.0 => value + shake * (last_place + 2.0 * fine * largest[at]),
                _ if value == 0.0 => 0f64.copysign(shake),
                Freedom::Zeros => value,
                Freedom::Product => value + shake * (last_place + fine * factors * value),
                Freedom::Rounding if !dtype.is_half() => value + shake * last_place * random.random_range(1.0..4.0),
                _ => value + shake * last_place,
            };
            Scalar::from(noisy).cast(dtype)
        })?;
        Ok(results)
    }
}
