//! The least and the greatest value of each integer, followed through casts, masks, shifts, zero points and padding.
//! That shows which products fit 16 bits, and which lookups in a table need no check:
//!
//! ```text
//! code[i] = w[i] & 15
//! y[i] = table[checked(code[i], 16)]     ->     y[i] = table[code[i]]
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Scalar, Tensor};
use tenlift_loops::{BinaryOp, BufferId, Definition, Expr, ExprId, Nest, Tables};

use super::network::Network;
use crate::tuning::{MAX_SURVEYED_INDICES, MAX_TABLE_ENTRIES, MIN_CODED_ELEMENTS};

/// The least and the greatest value that something can have.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span(pub i128, pub i128);

impl Span {
    fn only(value: Scalar) -> Span {
        let value = if value.dtype().is_signed() { value.to::<i64>().into() } else { value.to::<u64>().into() };
        Span(value, value)
    }

    /// Every value of `dtype`, unless it is a float.
    fn whole(dtype: DType) -> Option<Span> {
        (!dtype.is_float()).then(|| Span::only(Scalar::lowest(dtype)).union(Span::only(Scalar::highest(dtype))))
    }

    fn union(self, other: Span) -> Span {
        Span(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn fits(self, dtype: DType) -> bool {
        Span::whole(dtype).is_some_and(|whole| whole.union(self) == whole)
    }
}

/// Values that are within a span, less a number that is known only at run time, as a computed zero point is.
type Difference = (Span, ExprId);

#[derive(Default)]
pub(super) struct Bounds {
    buffers: FxHashMap<BufferId, Span>,
    /// The buffers whose elements are all less the same number, by the run that computes them.
    differences: FxHashMap<(BufferId, usize), Difference>,
    /// How many nests `buffers` covers, once something has called for them.
    surveyed: Option<usize>,
}

impl Bounds {
    /// Finds the bounds of the `i32` constants and of zero points, and of what `nests` compute. Later calls may add nests
    /// to the list.
    pub fn survey(&mut self, network: &Network, nests: &[(usize, Nest)]) {
        if self.surveyed.is_none() {
            let is_short = |tensor: &Tensor| tensor.dtype().is_integer() && tensor.len() < MIN_CODED_ELEMENTS as usize;
            let constants = network.program.constants.iter();
            self.note_constants(constants.filter(|it| it.1.dtype() == DType::I32 || is_short(&it.1)));
        }
        for (run, nest) in &nests[self.surveyed.replace(nests.len()).unwrap_or(0)..] {
            self.note(network.tables(), nest);
            if let Definition::Compute { output, value } = nest.definition {
                self.differences.extend(self.difference(network.tables(), value, *run).map(|it| ((output, *run), it)));
            }
        }
    }

    /// A span of at most 256 values that holds each element of `buffer`, maybe once a number is added that `run` can read.
    pub fn as_bytes(&self, tables: &Tables, buffer: BufferId, run: usize) -> Option<(Span, Option<ExprId>)> {
        let moved = self.differences.get(&(buffer, run)).map(|&(span, less)| (span, Some(less)));
        self.of(tables, buffer)
            .map(|span| (span, None))
            .into_iter()
            .chain(moved)
            .find(|(span, _)| span.1 - span.0 < 256)
    }

    fn difference(&self, tables: &Tables, value: ExprId, run: usize) -> Option<Difference> {
        let (span, dtype) = (|id| self.of_value(tables, id), tables.dtype(value));
        match tables[value] {
            Expr::Load(buffer, _) => self.differences.get(&(buffer, run)).copied(),
            Expr::Cast(_, source) => {
                self.difference(tables, source, run).filter(|_| span(source).is_some_and(|it| it.fits(dtype)))
            }
            Expr::Binary(BinaryOp::Sub, a, less) => {
                let Expr::Load(buffer, indices) = &tables[less] else { return None };
                let is_one_number = tables[*buffer].elements().is(1) && indices.iter().all(|index| index.is(0));
                let (a, b) = (span(a)?, span(less)?);
                (is_one_number && Span(a.0 - b.1, a.1 - b.0).fits(dtype)).then_some((a, less))
            }
            // A padding of zeros is the number less itself.
            Expr::Branch(_, element, fill) if span(fill) == Some(Span(0, 0)) => {
                let (own, less) = self.difference(tables, element, run)?;
                Some((own.union(span(less)?), less))
            }
            _ => None,
        }
    }

    pub fn of(&self, tables: &Tables, buffer: BufferId) -> Option<Span> {
        self.buffers.get(&buffer).copied().or_else(|| Span::whole(tables[buffer].dtype))
    }

    fn note_constants<'a>(&mut self, constants: impl Iterator<Item = &'a (BufferId, Tensor)>) {
        for (buffer, tensor) in constants {
            self.buffers.extend(tensor.scalars().map(Span::only).reduce(Span::union).map(|all| (*buffer, all)));
        }
    }

    fn note(&mut self, tables: &Tables, nest: &Nest) {
        if let Definition::Compute { output, value } = nest.definition {
            self.buffers.extend(self.of_value(tables, value).map(|span| (output, span)));
        }
    }

    fn of_value(&self, tables: &Tables, value: ExprId) -> Option<Span> {
        let mut known: FxHashMap<ExprId, Span> = FxHashMap::default();
        for id in tables.reachable(Span::whole(tables.dtype(value)).map(|_| value)) {
            let Some(whole) = Span::whole(tables.dtype(id)) else { continue };
            let both = |a, b| known.get(&a).copied().zip(known.get(&b).copied());
            let span = match tables[id] {
                Expr::Constant(value) => Some(Span::only(value)),
                Expr::Load(buffer, _) => self.of(tables, buffer),
                Expr::Cast(_, source) => known.get(&source).copied(),
                Expr::Select(_, a, b) | Expr::Branch(_, a, b) => both(a, b).map(|(a, b)| a.union(b)),
                Expr::Binary(op, a, b) => both(a, b).and_then(|(a, b)| match op {
                    BinaryOp::Add => Some(Span(a.0 + b.0, a.1 + b.1)),
                    BinaryOp::Sub => Some(Span(a.0 - b.1, a.1 - b.0)),
                    BinaryOp::And => [a, b].iter().filter(|it| it.0 >= 0).map(|it| it.1).min().map(|it| Span(0, it)),
                    BinaryOp::Shr if a.0 >= 0 => Some(Span(0, a.1 >> b.0.clamp(0, 64))),
                    BinaryOp::Lt if a.0 >= b.1 => Some(Span(0, 0)),
                    _ => None,
                }),
                _ => None,
            };
            known.insert(id, span.filter(|span| span.fits(tables.dtype(id))).unwrap_or(whole));
        }
        known.get(&value).copied()
    }
}

/// Drops the checks of indices into small tables that cannot fail, and the wrapping of those that cannot be negative.
/// A lookup on constants is then constant itself.
pub(super) fn drop_needless_checks(network: &mut Network, nests: &mut [(usize, Nest)]) {
    let tables = &mut network.program.tables;
    let entries = |expr: &Expr| match expr {
        Expr::Checked(index, limit, _) => Some((*index, limit.as_constant().filter(|&it| it <= MAX_TABLE_ENTRIES)?)),
        _ => None,
    };
    let values = nests.iter().flat_map(|(_, nest)| nest.exprs());
    if !tables.reachable(values).into_iter().any(|id| entries(&tables[id]).is_some()) {
        return;
    }
    let mut bounds = Bounds::default();
    let is_short = |tensor: &Tensor| !tensor.dtype().is_float() && tensor.len() <= MAX_SURVEYED_INDICES;
    bounds.note_constants(network.program.constants.iter().filter(|it| is_short(&it.1)));
    for (_, nest) in nests {
        let Definition::Compute { value, .. } = &mut nest.definition else { continue };
        *value = tables.rewrite(*value, &mut Clone::clone, &mut |tables, expr| match *expr {
            Expr::Select(condition, _, otherwise) => {
                let can_fail = |id| matches!(tables[id], Expr::Checked(..) | Expr::NonZero(..));
                let never = bounds.of_value(tables, condition) == Some(Span(0, 0));
                (never && !tables.reachable([condition]).into_iter().any(can_fail)).then_some(otherwise)
            }
            _ => entries(expr).and_then(|(index, limit)| {
                bounds.of_value(tables, index).filter(|span| span.0 >= 0 && span.1 < limit.into()).map(|_| index)
            }),
        });
        bounds.note(tables, nest);
    }
}
