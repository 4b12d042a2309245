//! A random graph with its inputs, in a form that is easy to cut down.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tenlift::{Arg, Builder, DType, Graph, Int, Ops, Result, Symbol, Tensor, Type, Value, Values};
use tenlift_core::int::{Atom, IntParts};
use tenlift_graph::Substitution;
use tenlift_graph::internal::*;

/// An argument whose tensors are positions among the values of a case.
pub type Argument = Arg<usize>;

/// How an input reaches the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Dense,
    /// With axes permuted, reversed, spaced out, and repeated where the data allows, as this seed decides.
    Strided(u64),
    Constant,
}

/// The control flow around an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    None,
    /// The op if the value at this position is true, and else its first operand.
    If(usize),
    /// The op twice over on its first operand, in a `while`.
    Twice,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub op: String,
    pub arguments: Vec<(String, Argument)>,
    /// Which of the op's results this is, modulo their number.
    pub result: usize,
    pub control: Control,
}

#[derive(Clone, Debug)]
pub enum Source {
    Input(Supply),
    Step(Step),
}

/// A value of the graph, and what it holds.
#[derive(Clone, Debug)]
pub struct Slot {
    pub source: Source,
    pub ty: Type,
    pub tensor: Tensor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transform {
    #[default]
    None,
    Gradient,
    /// Over a batch of this size, of the inputs whose position is a set bit.
    Map(usize, u64),
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub slots: Vec<Slot>,
    pub outputs: Vec<usize>,
    pub transform: Transform,
    /// Whether symbolic sizes become constants.
    pub fixed: bool,
    /// A set bit for each symbolic size, in order, that is to be the count of a mask. The inputs with such a size are
    /// longer, and the graph compresses them.
    pub computed: u64,
    /// What to tell the scheduler that every symbolic size is likely to be.
    pub hint: Option<usize>,
}

/// A case, ready to run.
pub struct Built {
    pub graph: Graph,
    /// The same, with constants for the sizes that are computed.
    pub reference: Graph,
    pub inputs: Vec<(Tensor, Supply)>,
}

/// A symbol's name is a letter and the value that it has in the case. A broadcast is named after its members.
pub fn value_of(size: &Int) -> Option<i64> {
    size.evaluate(&mut |atom| {
        let Atom::Symbol(symbol) = atom else { return None };
        let members = symbol.name().split('|').map(|member| member.get(1..)?.parse().ok());
        members.reduce(|a, b| if a == Some(1) { b } else { b.and(a) })?
    })
}

/// The size as a constant, if its value is known.
pub fn fixed(size: &Int) -> Int {
    value_of(size).map_or_else(|| size.clone(), Int::from)
}

/// Whether an input may have this size.
pub fn is_plain(size: &Int) -> bool {
    size.as_constant().is_some() || size.as_symbol().is_some_and(|symbol| !symbol.name().contains('|'))
}

impl Step {
    /// The positions of the values that it reads.
    pub fn operands(&self) -> Vec<usize> {
        let arguments: Vec<Argument> = self.arguments.iter().map(|(_, argument)| argument.clone()).collect();
        let condition = if let Control::If(condition) = self.control { Some(condition) } else { None };
        Arg::operands(&arguments).into_iter().chain(condition).collect()
    }

    pub fn apply(&self, b: &Builder, value: &dyn Fn(usize) -> Value, size: &dyn Fn(&Int) -> Int) -> Result<Value> {
        let first = self.operands().first().copied();
        let once = |replacement: Option<Value>| -> Result<Values> {
            let mut operand =
                |&slot: &usize| replacement.filter(|_| Some(slot) == first).unwrap_or_else(|| value(slot));
            let keywords =
                self.arguments.iter().map(|(name, it)| (name.as_str(), it.map(&mut operand, &mut |it| size(it))));
            let results = b.apply_named(&self.op, Vec::new(), keywords.collect())?;
            Ok([results[self.result % results.len()]].into_iter().collect())
        };
        let results = match (self.control, first.map(value)) {
            (Control::If(condition), Some(x)) => {
                b.if_else(value(condition), || once(None), || Ok([x].into_iter().collect()))
            }
            (Control::Twice, Some(x)) => b.while_loop(
                &[x, b.scalar(0i64)],
                |carried| b.less(carried[1], 2),
                |carried| Ok([once(Some(carried[0]))?[0], b.add(carried[1], 1)?].into_iter().collect()),
            ),
            _ => once(None),
        };
        Ok(results?[0])
    }
}

impl Case {
    /// Whether each value reaches an output.
    pub fn live(&self) -> Vec<bool> {
        let mut live = vec![false; self.slots.len()];
        self.outputs.iter().for_each(|&output| live[output] = true);
        for (position, slot) in self.slots.iter().enumerate().rev() {
            if let (true, Source::Step(step)) = (live[position], &slot.source) {
                step.operands().into_iter().for_each(|operand| live[operand] = true);
            }
        }
        live
    }

    pub fn build(&self) -> Result<Built> {
        let (graph, inputs) = self.graph(true)?;
        Ok(Built { reference: if self.computed == 0 { graph.clone() } else { self.graph(false)?.0 }, graph, inputs })
    }

    /// Unless the graph `counts` what its masks keep, it is told.
    fn graph(&self, counts: bool) -> Result<(Graph, Vec<(Tensor, Supply)>)> {
        let b = tenlift::builder("random");
        let live: Vec<(usize, &Slot)> =
            self.slots.iter().enumerate().zip(self.live()).filter(|it| it.1).map(|it| it.0).collect();
        let given =
            live.iter().filter(|(_, slot)| matches!(slot.source, Source::Input(supply) if supply != Supply::Constant));
        let bound: BTreeSet<&Symbol> = given.flat_map(|(_, slot)| &slot.ty.shape).filter_map(Int::as_symbol).collect();
        let (mut values, mut inputs) = (vec![None; self.slots.len()], Vec::new());
        let (mut kept, mut computed) = (BTreeMap::new(), Substitution::default());
        for (_, &symbol) in (0..64).zip(&bound).filter(|(bit, _)| !self.fixed && self.computed >> bit & 1 == 1) {
            let count = value_of(&symbol.clone().into()).unwrap() as usize;
            let mask = Tensor::from_fn(DType::Bool, &[count + 2], |at| (1..=count).contains(&at).into())?;
            let given = b.input(&format!("mask{}", symbol.name()), Type::of(&mask))?;
            let positions = b.nonzero(given, (!counts).then_some(count))?[0];
            inputs.push((mask, Supply::Dense));
            kept.insert(symbol, positions);
            computed.insert(symbol.clone(), b.shape(positions).remove(0));
        }
        let size = |size: &Int| {
            let unbound = size.any(&mut |atom| matches!(atom, Atom::Symbol(symbol) if !bound.contains(&symbol)));
            if self.fixed || unbound { fixed(size) } else { computed.apply(size) }
        };
        for &(position, slot) in &live {
            values[position] = Some(match &slot.source {
                Source::Input(Supply::Constant) => b.constant(slot.tensor.clone()),
                Source::Input(supply) => {
                    let axes = slot.ty.shape.iter().enumerate();
                    let axes: Vec<_> =
                        axes.filter_map(|(axis, it)| Some((axis, *kept.get(it.as_symbol()?)?))).collect();
                    let (mut tensor, mut shape) = (slot.tensor.clone(), Vec::from_iter(slot.ty.shape.iter().map(size)));
                    for &(axis, _) in &axes {
                        tensor = with_margins(&tensor, axis)?;
                        shape[axis] = tensor.shape()[axis].into();
                    }
                    inputs.push((tensor, *supply));
                    let input = b.input(&format!("x{position}"), Type::new(slot.ty.dtype, shape))?;
                    axes.into_iter().try_fold(input, |x, (axis, positions)| b.gather(x, positions, axis, 0))?
                }
                Source::Step(step) => step.apply(&b, &|operand| values[operand].unwrap(), &size)?,
            });
        }
        for (position, &output) in self.outputs.iter().enumerate() {
            b.output(&format!("y{position}"), values[output].unwrap())?;
        }
        let graph = b.finish()?;
        let graph = match self.transform {
            Transform::None => graph,
            Transform::Map(..) if inputs.len() == kept.len() => graph,
            Transform::Gradient => gradient(&graph)?,
            Transform::Map(count, chosen) => {
                let is_mapped =
                    |position: usize| position.checked_sub(kept.len()).is_some_and(|it| chosen >> (it % 64) & 1 == 1);
                let axes: Vec<_> = (0..inputs.len()).map(|position| is_mapped(position).then_some(0)).collect();
                for ((tensor, _), _) in inputs.iter_mut().zip(&axes).filter(|(_, axis)| axis.is_some()) {
                    // Rotated copies keep indices in range.
                    let elements: Vec<_> = tensor.scalars().collect();
                    let element = |at: usize| {
                        elements[(at + at / elements.len() * usize::from(tensor.dtype().is_inexact())) % elements.len()]
                    };
                    *tensor = Tensor::from_fn(tensor.dtype(), &[&[count], tensor.shape()].concat(), element)?;
                }
                let batch = if self.fixed { count.into() } else { Int::symbol(&format!("B{count}")) };
                tenlift_transform::whole::vmap(&graph, &axes, &[Some(0)], &batch)?
            }
        };
        Ok((graph, inputs))
    }
}

/// `tensor` with a slice of other numbers before the first on `axis`, and one after the last.
fn with_margins(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let (mut shape, elements) = (tensor.shape().to_vec(), Vec::from_iter(tensor.scalars()));
    let (length, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    shape[axis] += 2;
    Tensor::from_fn(tensor.dtype(), &shape, |at| match (at / stride / (length + 2), at / stride % (length + 2)) {
        (outer, own) if (1..=length).contains(&own) => elements[(outer * length + own - 1) * stride + at % stride],
        _ => 77.into(),
    })
}

/// The gradient of half the sum of the squares of the float outputs.
fn gradient(graph: &Graph) -> Result<Graph> {
    let b = tenlift::builder("gradient");
    let inputs = graph.inputs().iter().map(|input| b.input(&input.name, graph.type_of(input.value).clone()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let floats: Vec<usize> = (0..inputs.len()).filter(|&position| b.dtype(inputs[position]).is_inexact()).collect();
    let (outputs, pullback) = tenlift_transform::vjp(&b, graph, &inputs, &floats)?;
    let cotangents: Vec<_> = outputs.iter().map(|&output| b.dtype(output).is_inexact().then_some(output)).collect();
    for (position, value) in pullback.apply_or_zeros(&b, &cotangents)?.into_iter().chain([outputs[0]]).enumerate() {
        b.output(&format!("y{position}"), value)?;
    }
    b.finish()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (Case { transform: Transform::None, ..self.clone() }).build() {
            Ok(Built { graph, inputs, .. }) => {
                writeln!(f, "{graph}\ntransform {:?}, hint {:?}", self.transform, self.hint)?;
                for (input, (tensor, supply)) in graph.inputs().iter().zip(inputs) {
                    let elements: Vec<String> = tensor.scalars().take(12).map(|element| element.to_string()).collect();
                    writeln!(f, "%{}: {supply:?} [{}]", input.name, elements.join(", "))?;
                }
                Ok(())
            }
            Err(_) => write!(f, "{:?}", self.slots.iter().map(|slot| (&slot.ty, &slot.source)).collect::<Vec<_>>()),
        }
    }
}
