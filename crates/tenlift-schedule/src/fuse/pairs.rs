//! Sums of products of small integers, two terms at a time. Where both factors of an `i32` sum provably fit 16 bits,
//! as those of a quantised model do, neighbours along a summed axis are packed into one `i32`. One instruction then
//! multiplies and adds both, where a product of whole `i32`s takes longer for one.

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, Scalar};
use tenlift_loops::{
    Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Indices, OriginId, ReduceOp, Stage, Tables,
};

use super::network::{INIT, Network};

/// The least and the greatest value that something can have.
type Range = (i64, i64);

/// One factor of a product: a load, perhaps cast.
struct Factor {
    buffer: BufferId,
    indices: Indices,
}

/// `stages` with each such sum taken over pairs, after the stages that pack them.
pub(super) fn rewrite(network: &mut Network, stages: Vec<(usize, Stage)>) -> Vec<(usize, Stage)> {
    if !stages.iter().any(|(_, stage)| factors(network.tables(), stage).is_some()) {
        return stages;
    }
    let mut ranges: FxHashMap<BufferId, Range> = FxHashMap::default();
    for (buffer, tensor) in network.program.constants.iter().filter(|(_, tensor)| tensor.dtype() == DType::I32) {
        ranges.extend(tensor.scalars().map(|value| (value.to(), value.to())).reduce(union).map(|all| (*buffer, all)));
    }
    let mut packer = Packer { network, ranges, packed: FxHashMap::default(), stages: Vec::with_capacity(stages.len()) };
    for (run, mut stage) in stages {
        match stage.definition {
            Definition::Compute { output, value } => packer.note_range(output, value),
            Definition::Reduce { .. } => packer.pair_terms(run, &mut stage).unwrap_or(()),
            Definition::Opaque { .. } => {}
        }
        packer.stages.push((run, stage));
    }
    packer.stages
}

/// The factors of a stage that is an `i32` sum of products.
fn factors(tables: &Tables, stage: &Stage) -> Option<[Factor; 2]> {
    let Definition::Reduce { op: ReduceOp::Add, value, .. } = stage.definition else { return None };
    let (&Expr::Binary(BinaryOp::Mul, a, b), DType::I32) = (&tables[value], tables.dtype(value)) else { return None };
    let factor = |value: ExprId| {
        let load = if let Expr::Cast(_, source) = tables[value] { source } else { value };
        let Expr::Load(buffer, indices) = &tables[load] else { return None };
        tables[load].operands().is_empty().then(|| Factor { buffer: *buffer, indices: indices.clone() })
    };
    Some([factor(a)?, factor(b)?])
}

fn union(a: Range, b: Range) -> Range {
    (a.0.min(b.0), a.1.max(b.1))
}

fn contains(outer: Range, inner: Range) -> bool {
    union(outer, inner) == outer
}

/// Every value of `dtype`, if it is an integer of at most 32 bits or `bool`.
fn whole_range(dtype: DType) -> Option<Range> {
    (!dtype.is_float() && dtype.size() <= 4).then(|| (Scalar::lowest(dtype).to(), Scalar::highest(dtype).to()))
}

struct Packer<'a> {
    network: &'a mut Network,
    ranges: FxHashMap<BufferId, Range>,
    /// The copy of a buffer in pairs along one of its axes, by the run that makes it.
    packed: FxHashMap<(BufferId, usize, usize), BufferId>,
    stages: Vec<(usize, Stage)>,
}

impl Packer<'_> {
    fn range(&self, buffer: BufferId) -> Option<Range> {
        self.ranges.get(&buffer).copied().or_else(|| whole_range(self.network.tables()[buffer].dtype))
    }

    /// Follows ranges through what lies between quantised data and its product: casts, zero points and padding.
    fn note_range(&mut self, output: BufferId, value: ExprId) {
        let tables = self.network.tables();
        let mut known: FxHashMap<ExprId, Range> = FxHashMap::default();
        for id in tables.reachable(whole_range(tables.dtype(value)).map(|_| value)) {
            let Some(whole) = whole_range(tables.dtype(id)) else { continue };
            let both = |a, b| known.get(&a).copied().zip(known.get(&b).copied());
            let range = match tables[id] {
                Expr::Constant(value) => Some((value.to(), value.to())),
                Expr::Load(buffer, _) => self.range(buffer),
                Expr::Cast(_, source) => known.get(&source).copied(),
                Expr::Binary(BinaryOp::Add, a, b) => both(a, b).map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
                Expr::Binary(BinaryOp::Sub, a, b) => both(a, b).map(|(a, b)| (a.0 - b.1, a.1 - b.0)),
                Expr::Select(_, a, b) | Expr::Branch(_, a, b) => both(a, b).map(|(a, b)| union(a, b)),
                _ => None,
            };
            known.insert(id, range.filter(|&range| contains(whole, range)).unwrap_or(whole));
        }
        self.ranges.extend(known.get(&value).map(|&range| (output, range)));
    }

    fn pair_terms(&mut self, run: usize, stage: &mut Stage) -> Option<()> {
        let factors = factors(self.network.tables(), stage)?;
        let Definition::Reduce { over, value, .. } = &mut stage.definition else { return None };
        // Packing is worth its pass over a factor if that is done once, or if each element is used several times.
        let pays = |factor: &Factor| {
            let unused = |axis: &Axis| !axis.extent.is(1) && !factor.indices.iter().any(|index| index.uses(axis.var));
            self.network.constant.contains(&factor.buffer) || stage.axes.iter().any(unused)
        };
        let fits = |factor: &Factor| self.range(factor.buffer).zip(whole_range(DType::I16));
        if !factors.iter().all(|factor| pays(factor) && fits(factor).is_some_and(|(own, most)| contains(most, own))) {
            return None;
        }
        let choices = over.iter_mut().filter_map(|axis| {
            let positions = [self.runs_along(&factors[0], axis)?, self.runs_along(&factors[1], axis)?];
            (self.network.likely(&axis.extent) > 1).then_some((axis, positions))
        });
        let (axis, positions) = choices.max_by_key(|(axis, _)| self.network.likely(&axis.extent))?;
        let pair = self.network.axis(axis.var, axis.extent.ceil_div(2));
        let [a, b] = [0, 1].map(|side| {
            let (Factor { buffer, indices }, position) = (&factors[side], positions[side]);
            let (packed, mut indices) = (self.pack(*buffer, position, run, stage.origin), indices.clone());
            indices[position] = (&indices[position] - axis.var) / 2 + pair.var;
            self.network.program.tables.load(packed, indices)
        });
        (*axis, *value) = (pair, self.network.program.tables.intern(Expr::Binary(BinaryOp::DotPairs, a, b)));
        Some(())
    }

    /// The axis of a factor's buffer that `axis` steps along, if it covers whole pairs of that.
    fn runs_along(&self, factor: &Factor, axis: &Axis) -> Option<usize> {
        let mut using = factor.indices.iter().enumerate().filter(|(_, index)| index.uses(axis.var));
        let ((position, index), None) = (using.next()?, using.next()) else { return None };
        let (step, start) = index.linear_in(axis.var)?;
        let whole = start.is(0) && axis.extent == self.network.tables()[factor.buffer].shape[position];
        (step.is(1) && (whole || (&start % 2).is(0) && (&axis.extent % 2).is(0))).then_some(position)
    }

    /// A copy of `source` with two neighbours along one axis in each element. An odd one out is paired with zero.
    fn pack(&mut self, source: BufferId, position: usize, run: usize, origin: OriginId) -> BufferId {
        let run = if self.network.constant.contains(&source) { INIT } else { run };
        if let Some(&packed) = self.packed.get(&(source, position, run)) {
            return packed;
        }
        let Buffer { name, mut shape, .. } = self.network.tables()[source].clone();
        let length = shape[position].clone();
        shape[position] = length.ceil_div(2);
        let like = self.network.program.tables.var("i");
        let axes: Vec<Axis> = shape.iter().map(|extent| self.network.axis(like, extent.clone())).collect();
        let tables = &mut self.network.program.tables;
        let first = Int::from(axes[position].var) * 2;
        let [low, mut high] = [0, 1].map(|half| {
            let mut indices: Indices = axes.iter().map(|axis| axis.var.into()).collect();
            indices[position] = &first + half;
            let element = tables.load(source, indices);
            tables.intern(Expr::Cast(DType::I32, element))
        });
        let [zero, width, mask] = [0, 16, 0xffff].map(|number: i32| tables.constant(number));
        if !(&length % 2).is(0) {
            let exists = tables.intern(Expr::NonNegative(length - first - 2));
            high = tables.intern(Expr::Branch(exists, high, zero));
        }
        let low = tables.intern(Expr::Binary(BinaryOp::And, low, mask));
        let high = tables.intern(Expr::Binary(BinaryOp::Shl, high, width));
        let value = tables.intern(Expr::Binary(BinaryOp::Or, low, high));
        let output = tables.buffers.push(Buffer::new(format!("{name}_pairs"), DType::I32, shape));
        self.network.constant.extend((run == INIT).then_some(output));
        self.stages.push((run, Stage { origin, axes, definition: Definition::Compute { output, value } }));
        self.packed.insert((source, position, run), output);
        output
    }
}
