//! Loops whose rounds are so little work that launching kernels for them would take longer. Each becomes one nest that
//! keeps its state in scalars.
//!
//! A `while` runs for a bounded number of rounds at a launch, so that a call can still be interrupted. Under `vmap` the
//! batch is the axes of that nest, and so each vector of members stops once its own are done:
//!
//! ```text
//! while any of more
//!   for i in batch
//!     x = state[i], going = true
//!     for 16 times: if going: for 16 times: if going: for 4 times
//!       going = condition(x)
//!       if going: x = body(x)
//!     state[i] = x, more[i] = going
//! ```

use tenlift_core::{DType, Int, Result, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Kind, Scan, Type, Value};
use tenlift_loops::{Array, Builder, Program, ReduceOp, Step, Unrolled};

use super::Lowerer;

/// The most scalar operations in a round. More take long to compile, and spill most of their values.
const MOST_OPERATIONS: usize = 1500;
/// The most nodes in a round, which bounds how deep its expressions are.
const MOST_NODES: usize = 600;
/// The most elements that such a loop carries.
const MOST_CARRIED: i64 = 64;
/// The scalar operations that take as long as the launches of a round do.
const LAUNCH_OPERATIONS: usize = 120;
/// How many scalar operations take as long as one on vectors does, with its loads and stores.
const VECTOR_OPERATION: usize = 6;
/// The lengths of the nested loops that make the rounds of a launch. Each is entered only while some lane goes on.
const ROUNDS: [i64; 3] = [16, 16, 4];

/// Whether a loop that carries values of these types may be small.
pub(crate) fn carries_little(types: &[Type]) -> bool {
    types.iter().map(Type::elements).sum::<Int>().as_constant().is_some_and(|count| count <= MOST_CARRIED)
}

/// Whether a node of this kind is a small loop, or a map of one. Its subgraphs are optimised already.
pub(crate) fn is_small_loop(kind: &Kind, operands: &[Type]) -> bool {
    let builder = Builder::new(Program::default());
    let operands: Vec<_> =
        operands.iter().map(Type::as_pairs).map(|ty| builder.input("", ty.dtype, &ty.shape)).collect();
    let lowerer = &mut Lowerer::new(&builder, Vec::new());
    let mut trial = SmallLoop { lowerer, round: Unrolled::new(&builder, MOST_OPERATIONS) };
    // The members of a batch fill the vectors, whatever each of them does.
    trial.write(kind, &operands, &Int::ONE).is_some()
        && (matches!(kind, Kind::Map { .. })
            || trial.round.operations <= LAUNCH_OPERATIONS + VECTOR_OPERATION * trial.round.distinct)
}

/// An operand, with the axes of the batch that its first axes are.
type Member<'b> = (Array<'b>, Vec<usize>);

/// A scalar for each element of a carried value, with its index.
type Variables<'b> = Vec<(Vec<Int>, Array<'b>)>;

impl<'b> Lowerer<'b> {
    /// The results of a node that [`is_small_loop`]. `length` is that of a scan.
    pub(super) fn small_loop(&mut self, kind: &Kind, operands: &[Array<'b>], length: &Int) -> Result<Vec<Array<'b>>> {
        let round = Unrolled::new(self.builder, usize::MAX);
        let results = SmallLoop { lowerer: self, round }.write(kind, operands, length);
        results.ok_or_else(|| error!(Internal, "the node was not decomposed"))
    }
}

/// A loop that is being written as one nest. Its methods give `None` if the loop turns out not to be small.
struct SmallLoop<'a, 'b> {
    lowerer: &'a mut Lowerer<'b>,
    round: Unrolled<'b>,
}

impl<'b> SmallLoop<'_, 'b> {
    fn write(&mut self, mut kind: &Kind, operands: &[Array<'b>], length: &Int) -> Option<Vec<Array<'b>>> {
        if let Kind::Scan(scan) = kind {
            return self.scan(scan, &operands[1..], length);
        }
        let mut members: Vec<Member<'b>> = operands.iter().map(|&operand| (operand, Vec::new())).collect();
        let (mut batch, mut order) = (Vec::new(), Vec::from_iter(0..kind.subgraphs().last()?.outputs().len()));
        while let Kind::Map { body, batched } = kind {
            let ([node], []) = (body.nodes(), &body.sizes().local_checks[..]) else { return None };
            let first = &members[batched.iter().position(|&flag| flag)?];
            batch.push(first.0.shape().swap_remove(first.1.len()));
            members.iter_mut().zip(batched).filter(|it| *it.1).for_each(|(it, _)| it.1.push(batch.len() - 1));
            let member = |value: Value| Some(members[body.inputs().iter().position(|it| it.value == value)?].clone());
            members = node.operands().into_iter().map(member).collect::<Option<_>>()?;
            let result = |output: usize| node.results.iter().position(|&it| it == body.outputs()[output].value);
            (order, kind) = (order.into_iter().map(result).collect::<Option<_>>()?, &node.kind);
        }
        let Kind::While { condition, body, varying } = kind else { return None };
        let results =
            self.repeat([condition, body].map(|it| &**it), &members, &batch).filter(|_| varying.is_empty())?;
        Some(order.into_iter().map(|position| results[position]).collect())
    }

    /// Hands the nests of `graphs`, which take the same inputs, to `round`. Gives those inputs and each one's outputs.
    fn unroll(&mut self, graphs: &[&Graph], carried: usize) -> Option<(Vec<Array<'b>>, Vec<Vec<Array<'b>>>)> {
        let (builder, types) = (self.lowerer.builder, graphs[0].input_types());
        let nodes = || graphs.iter().flat_map(|graph| graph.walk()).flat_map(|graph| graph.nodes());
        let is_plain = nodes().all(|node| matches!(node.kind, Kind::Op(_) | Kind::If { .. }));
        (is_plain && nodes().count() <= MOST_NODES && carries_little(&types[..carried])).then_some(())?;
        let inputs: Vec<_> =
            types.iter().map(Type::as_pairs).map(|ty| builder.buffer("", ty.dtype, &ty.shape)).collect();
        let origin = builder.origin();
        let lower = || graphs.iter().map(|graph| self.lowerer.graph(graph, &inputs).ok()).collect::<Option<Vec<_>>>();
        let (steps, outputs) = builder.capture(lower);
        builder.set_origin(origin);
        self.round.add(steps, &outputs.as_ref()?.concat())?;
        Some((inputs, outputs?))
    }

    /// Declares the variables that hold each of `parameters`, from the part of `sources` whose index starts with `at`.
    fn variables(&mut self, parameters: &[Array<'b>], sources: &[Array<'b>], at: &[Int]) -> Option<Vec<Variables<'b>>> {
        let declare = |(&parameter, source): (&Array<'b>, &Array<'b>)| {
            let variable = |index: Vec<Int>| {
                let first = source.at(at.iter().chain(&index));
                (index, self.lowerer.builder.variable_holding("state", first))
            };
            let variables: Variables<'b> = self.round.indices(&parameter.shape())?.into_iter().map(variable).collect();
            self.round.set_elements(parameter, variables.iter().map(|it| it.1.get()));
            Some(variables)
        };
        parameters.iter().zip(sources).map(declare).collect()
    }

    /// The statements that give the variables the elements of `next`, all at once.
    fn advance(&mut self, state: &[Variables<'b>], next: &[Array<'b>]) -> Option<()> {
        let mut changes = Vec::new();
        for (variables, &next) in state.iter().zip(next) {
            for (index, variable) in variables {
                changes.push((variable, self.lowerer.builder.bind("next", self.round.at(next, index)?)));
            }
        }
        changes.into_iter().for_each(|(variable, value)| variable.set(value));
        Some(())
    }

    fn scan(&mut self, scan: &Scan, operands: &[Array<'b>], length: &Int) -> Option<Vec<Array<'b>>> {
        let (builder, (initial, xs, captures)) = (self.lowerer.builder, scan.split(operands));
        let (parameters, outputs) = self.unroll(&[&scan.body], scan.carried)?;
        let ((carried, slices, captured), (next, stacked)) =
            (scan.split(&parameters), outputs[0].split_at(scan.carried));
        let like = |leading: &[Int], it: &Array<'b>| builder.buffer("", it.dtype(), &[leading, &it.shape()].concat());
        let [first, last] = [(); 2].map(|()| carried.iter().map(|it| like(&[], it)).collect::<Vec<_>>());
        let stacks: Vec<_> = stacked.iter().map(|it| like(std::slice::from_ref(length), it)).collect();
        // These copies keep what makes `xs` out of the loop, where it would lose its vectors and threads.
        self.lowerer.assign(initial, &first);
        let (results, mut outcome) = ([&last[..], &stacks].concat(), None);
        builder.opaque(&results, &[], |_| {
            let Some(state) = self.variables(carried, &first, &[]) else { return };
            builder.for_range("round", 0, length, |step| {
                let position = [if scan.reverse { length - 1 - step } else { step.clone() }];
                slices.iter().zip(xs).for_each(|(&slice, &x)| self.round.set_part(slice, x, &position));
                captured.iter().zip(captures).for_each(|(&parameter, &it)| self.round.set_part(parameter, it, &[]));
                let stored = stacks.iter().zip(stacked).try_for_each(|(stack, &slice)| {
                    self.round.indices(&slice.shape())?.iter().try_for_each(|index| {
                        self.round.at(slice, index).map(|value| stack.store(position.iter().chain(index), value))
                    })
                });
                outcome = stored.and_then(|()| self.advance(&state, next));
            });
            store(&state, &last, &[]);
        });
        outcome.map(|()| results)
    }

    fn repeat(&mut self, graphs: [&Graph; 2], members: &[Member<'b>], batch: &[Int]) -> Option<Vec<Array<'b>>> {
        let (builder, count) = (self.lowerer.builder, graphs[1].outputs().len());
        let (parameters, outputs) = self.unroll(&graphs, count)?;
        let leading = |axes: &[usize], index: &[Int]| axes.iter().map(|&axis| index[axis].clone()).collect::<Vec<_>>();
        let like = |it: &Array<'b>| builder.buffer("", it.dtype(), &[batch, &it.shape()].concat());
        let [first, carried, next] = [(); 3].map(|()| parameters[..count].iter().map(like).collect::<Vec<_>>());
        for (whole, (operand, axes)) in first.iter().zip(members) {
            whole.define(|index| operand.at(leading(axes, index).iter().chain(&index[batch.len()..])));
        }
        let (any, more) = (builder.buffer("going", DType::Bool, &[]), builder.buffer("more", DType::Bool, batch));
        let renew = |values: &[Array<'b>], goes_on: Array<'b>| {
            let pairs = values.iter().zip(&carried).chain([(&goes_on, &any)]);
            pairs.for_each(|(from, to)| builder.push(Step::Copy { from: from.id(), to: to.id() }));
        };
        renew(&first, builder.compute("going", &[], |_| builder.constant(true)));
        let mut outcome = None;
        let (body, ()) = builder.capture(|| {
            builder.opaque(&[&next[..], &[more]].concat(), batch, |index| {
                for (&parameter, (operand, axes)) in parameters.iter().zip(members).skip(count) {
                    self.round.set_part(parameter, *operand, &leading(axes, index));
                }
                let Some(state) = self.variables(&parameters[..count], &carried, index) else { return };
                let Some(holds) = self.round.at(outputs[0][0], &[]) else { return };
                let going = builder.variable_holding("going", builder.constant(true));
                rounds(going, &ROUNDS, &mut || {
                    going.set(holds);
                    builder.when(going.get(), || outcome = self.advance(&state, &outputs[1]));
                });
                store(&state, &next, index);
                more.store(index, going.get());
            });
            renew(&next, builder.reduce("going", &[], ReduceOp::Or, batch, |_, index| more.at(index)));
        });
        builder.push(Step::While { condition: any.id(), body });
        outcome.map(|()| carried)
    }
}

/// Nested loops of these lengths around `body`, none of which is entered once `going` fails.
fn rounds(going: Array<'_>, lengths: &[i64], body: &mut dyn FnMut()) {
    let (builder, [length, inner @ ..]) = (going.builder(), lengths) else { return body() };
    builder.when(going.get(), || builder.for_range("round", 0, *length, |_| rounds(going, inner, body)));
}

/// Stores the variables to the part of `targets` at `leading`.
fn store<'b>(state: &[Variables<'b>], targets: &[Array<'b>], leading: &[Int]) {
    for (variables, target) in state.iter().zip(targets) {
        variables.iter().for_each(|(index, variable)| target.store(leading.iter().chain(index), variable.get()));
    }
}
