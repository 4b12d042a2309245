//! Runs a graph one primitive at a time, with no optimisation or fusion, in any of the ways that the semantics allow.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rand::Rng;
use rand::rngs::SmallRng;
use tenlift::{DType, ErrorKind, Graph, Int, Model, Options, Result, Scalar, Tensor};
use tenlift_core::bail;
use tenlift_graph::internal::*;
use tenlift_graph::{Definition, Kind, Node};
use tenlift_loops::{BinaryOp, Definition as Work, Expr, Program, Step, Stmt, Tables, interpret};

use super::allowance::Allowance;
use super::backward;
use crate::support::views;

/// Where the result of each primitive comes from.
pub enum Way {
    Interpreted,
    /// The interpreter's, moved at random within its allowance.
    Noisy {
        random: SmallRng,
        overflow: Overflow,
    },
    /// From the primitive compiled alone, which must be within its allowance.
    Compiled(Options),
}

/// What a noisy run does with a result that may or may not overflow.
#[derive(Clone, Copy)]
pub enum Overflow {
    /// As the interpreter, since the NaNs that another order gives would hide the effect of rounding.
    Kept,
    /// Anything, element by element.
    Drawn,
    /// In half of the primitives it is finite at every element, as a product is that is contracted with a sum.
    Contracted,
}

/// Each primitive as a graph of its own and as loops, by the address of its node.
pub type Primitives = HashMap<usize, (Graph, Program)>;

pub struct Replay<'a> {
    pub primitives: &'a mut Primitives,
    pub way: Way,
    /// Which of two values stands in for an index out of range or a divisor of zero.
    pub stand_in: bool,
    /// Whether one was needed.
    pub faulted: bool,
}

/// A value, and whether a primitive on the way to it had any freedom to round.
type Held = (Tensor, bool);

impl Replay<'_> {
    pub fn run(&mut self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<Held> = inputs.iter().map(|input| (input.clone(), false)).collect();
        Ok(self.graph(graph, &inputs)?.into_iter().map(|(output, _)| output).collect())
    }

    fn graph(&mut self, graph: &Graph, inputs: &[Held]) -> Result<Vec<Held>> {
        let mut known: HashMap<_, _> =
            graph.inputs().iter().map(|input| input.value).zip(inputs.iter().cloned()).collect();
        let get = |known: &HashMap<_, Held>, value| match &graph.values()[value].definition {
            Definition::Scalar(scalar) => (Tensor::from_fn(scalar.dtype(), &[], |_| *scalar).unwrap(), false),
            Definition::Constant(tensor) => (tensor.clone(), false),
            _ => known[&value].clone(),
        };
        let holds = |held: &Held| held.0.to_vec::<bool>()[0];
        for node in graph.nodes() {
            let mut operands: Vec<Held> = node.operands().into_iter().map(|value| get(&known, value)).collect();
            let results = match &node.kind {
                Kind::If { then, otherwise, .. } => {
                    self.graph(if holds(&operands[0]) { then } else { otherwise }, &operands[1..])?
                }
                Kind::While { condition, body, .. } => {
                    while holds(&self.graph(condition, &operands)?[0]) {
                        let next = self.graph(body, &operands)?;
                        operands.splice(..next.len(), next);
                    }
                    operands
                }
                _ => self.primitive(graph, node, operands)?,
            };
            known.extend(node.results.iter().copied().zip(results));
        }
        Ok(graph.outputs().iter().map(|output| get(&known, output.value)).collect())
    }

    fn primitive(&mut self, graph: &Graph, node: &Node, operands: Vec<Held>) -> Result<Vec<Held>> {
        let (alone, program) = &*match self.primitives.entry(std::ptr::from_ref(node).addr()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(isolate(graph, node)?),
        };
        let mut disturbed = operands.iter().any(|(_, disturbed)| *disturbed);
        let operands: Vec<Tensor> = operands.into_iter().map(|(operand, _)| operand).collect();
        let (whole, operands) = (views(&operands), operands.iter().map(Tensor::as_pairs).collect::<Vec<_>>());
        // No index suits an empty axis, but only where the size is symbolic is an empty result worked on at all.
        self.faulted |= graph.op_name(node) == "scatter" && operands[0].is_empty() && !operands[2].is_empty();
        let (mut results, mended) = match interpret(program, &operands) {
            Err(error) if error.kind() == ErrorKind::Runtime => {
                let mended = without_faults(program, self.stand_in);
                self.faulted = true;
                (interpret(&mended, &operands)?, Some(mended))
            }
            results => (results?, None),
        };
        if !matches!(self.way, Way::Interpreted) {
            let (op, program) = (graph.op_name(node), mended.as_ref().unwrap_or(program));
            // A scatter that only chooses among its operands rounds nothing.
            let op = match graph.call(node).filter(|_| op == "scatter") {
                Some(call) if matches!(call.string("reduce"), "min" | "max" | "replace") => "minimum",
                _ => op,
            };
            let all = match backward::allowances(op, program, (&alone.input_types(), &operands), &results)? {
                Some(all) => all,
                None => vec![Allowance::of(op, program, &operands, &results[0], disturbed)?],
            };
            disturbed |= all.iter().flatten().any(|allowance| allowance.disturbs());
            let compiled = match &self.way {
                Way::Compiled(options) if mended.is_none() => {
                    Model::from(alone.clone()).compile(options)?.call(&whole)?
                }
                _ => Vec::new(),
            };
            for (position, (result, allowances)) in results.iter_mut().zip(all).enumerate() {
                let (values, dtype): (Vec<Scalar>, _) = (result.scalars().collect(), result.dtype());
                if let Way::Noisy { random, overflow } = &mut self.way {
                    let overflow = match *overflow {
                        // Pivots are indices, which have to stay in range.
                        _ if !dtype.is_float() => Overflow::Kept,
                        Overflow::Contracted if random.random() => Overflow::Kept,
                        overflow => overflow,
                    };
                    let draw = |at: usize| match (allowances[at], overflow) {
                        (Allowance::Any, Overflow::Kept) => values[at],
                        (Allowance::Any, Overflow::Contracted) => values[at].to::<f64>().signum().into(),
                        (allowance, _) => allowance.draw(values[at], random),
                    };
                    *result = Tensor::from_fn(dtype, result.shape(), draw)?;
                } else if let Some(compiled) = compiled.get(position) {
                    *result = compiled.as_pairs();
                    for (at, found) in result.scalars().enumerate() {
                        if !allowances[at].admits(values[at], found) {
                            bail!(Internal, "element {at} of `{op}` alone is {found}, not {}", values[at]);
                        }
                    }
                }
            }
        }
        Ok(results
            .into_iter()
            .zip(alone.output_types())
            .map(|(result, ty)| (result.paired_into(ty.dtype), disturbed))
            .collect())
    }
}

fn isolate(graph: &Graph, node: &Node) -> Result<(Graph, Program)> {
    let (b, mut count) = (tenlift::builder("primitive"), 0..);
    let mut input = |&value: &_| b.input(&format!("x{}", count.next().unwrap()), graph.type_of(value).clone()).unwrap();
    let arguments = node.args.iter().map(|argument| argument.map(&mut input, &mut Int::clone)).collect();
    let call = tenlift_graph::Call::new(graph.registry(), graph.call(node).unwrap().op(), arguments);
    for (position, result) in b.reapply(call)?.into_iter().enumerate() {
        b.output(&format!("y{position}"), result)?;
    }
    let alone = b.finish()?;
    let program = tenlift_transform::lower(&alone, &[])?;
    Ok((alone, program))
}

/// `program` with a valid value in place of each index or divisor that would raise an error.
fn without_faults(program: &Program, second_choice: bool) -> Program {
    let mut program = program.clone();
    let mut mend = |tables: &mut Tables, expr: &Expr| {
        let (value, bad, stand_in) = match *expr {
            // No index suits an empty axis, so that still raises the error.
            Expr::Checked(index, ref limit, _) if !limit.is(0) => {
                let last = tables.intern(Expr::Index(limit - 1));
                let [index_bits, last_bits] = [index, last].map(|it| tables.intern(Expr::Bitcast(DType::U64, it)));
                let beyond = tables.intern(Expr::Binary(BinaryOp::Lt, last_bits, index_bits));
                (index, beyond, if second_choice { last } else { tables.constant(0i64) })
            }
            Expr::NonZero(divisor, _) => {
                let dtype = tables.dtype(divisor);
                let [zero, stand_in] =
                    [0, if second_choice { 3 } else { 1 }].map(|it| tables.constant(Scalar::of(dtype, it)));
                (divisor, tables.intern(Expr::Binary(BinaryOp::Eq, divisor, zero)), stand_in)
            }
            _ => return None,
        };
        Some(tables.intern(Expr::Select(bad, stand_in, value)))
    };
    for step in &mut program.body {
        let Step::Run(stage) = step else { continue };
        match &mut stage.definition {
            Work::Compute { value, .. } | Work::Reduce { value, .. } => {
                *value = program.tables.rewrite(*value, &mut Int::clone, &mut mend);
            }
            Work::Opaque { body, .. } => Stmt::rewrite(body, &mut program.tables, &mut Int::clone, &mut mend),
        }
    }
    program
}
