//! What the lowerings of factorisations are written with: a nest over a batch, local matrices, and loops that say how
//! free their iterations are. Each algorithm works along rows, so that its inner loops run along the vector lanes.

use std::ops::Range;

use tenlift_loops::Freedom;

use crate::number::{Number, Numbers};
use crate::prelude::*;

/// The longest loop that is left in scalars. Its length changes at each step, and a masked tail would cost more.
const MOST_SCALAR: i64 = 12;

/// Writes the work on one matrix.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a, 'b> {
    pub loops: &'b Loops,
    /// The dtype to compute in, which may be complex.
    pub dtype: DType,
    /// Which member of the batch it is.
    pub member: &'a [Int],
    /// Whether it is too small for vectors.
    pub is_small: bool,
}

/// The nest in which `body` writes the `results` for each index in `axes`. `size` is the longest side of a matrix.
pub(crate) fn each_matrix<'b>(
    loops: &'b Loops,
    (dtype, size): (DType, &Int),
    axes: &[Int],
    results: &[Type],
    body: impl FnOnce(Work<'_, 'b>, &[Array<'b>]),
) -> Vec<Array<'b>> {
    let buffer = |ty: Type| loops.buffer("result", ty.dtype.computed_as(), &ty.shape);
    let outputs: Vec<_> = results.iter().map(Type::as_pairs).map(buffer).collect();
    let is_small = size.as_constant().is_some_and(|size| size <= MOST_SCALAR);
    loops.opaque(&outputs, axes, |member| body(Work { loops, dtype: dtype.computed_as(), member, is_small }, &outputs));
    outputs
}

/// The range from 0 to `end`.
pub(crate) fn upto(end: &Int) -> Range<Int> {
    Int::ZERO..end.clone()
}

impl<'b> Work<'_, 'b> {
    /// The element of this member of the operand `x`.
    pub fn load(self, x: Array<'b>, row: &Int, column: &Int) -> Number<'b> {
        Number::load(x, &[self.member, &[row.clone(), column.clone()]].concat())
    }

    /// Stores an element of this member of the result `x`.
    pub fn store<const RANK: usize>(self, x: Array<'b>, index: [&Int; RANK], value: Number<'b>) {
        value.store(x, &self.member.iter().chain(index).cloned().collect::<Vec<_>>());
    }

    /// A real number.
    pub fn constant(self, value: f64) -> Number<'b> {
        self.loops.literal(self.dtype.real(), value).into()
    }

    /// `value` where `condition` holds, and elsewhere NaN in each part.
    pub fn or_nan(self, condition: Element<'b>, value: Number<'b>) -> Number<'b> {
        value.map(|part| condition.select(part, f64::NAN))
    }

    /// Declares a vector.
    pub fn vector(self, name: &str, length: &Int) -> Numbers<'b> {
        Numbers::local(self.loops, name, self.dtype, std::slice::from_ref(length))
    }

    /// Declares a matrix. Long rows are padded to an odd number of 16 elements, so that a column is spread over the cache.
    pub fn matrix(self, name: &str, rows: &Int, columns: &Int) -> Numbers<'b> {
        let padding = (columns / 65).minimum(1) * (columns.ceil_div(32) * 32 + 16 - columns);
        Numbers::local(self.loops, name, self.dtype, &[rows.clone(), columns + padding])
    }

    /// Declares a matrix, and fills it.
    pub fn filled(
        self,
        name: &str,
        rows: &Int,
        columns: &Int,
        element: impl FnOnce(&Int, &Int) -> Number<'b>,
    ) -> Numbers<'b> {
        let matrix = self.matrix(name, rows, columns);
        self.each_of(upto(rows), upto(columns), |i, j| matrix.set([i, j], element(i, j)));
        matrix
    }

    fn for_free(self, name: &str, freedom: Freedom, range: Range<Int>, body: impl FnOnce(&Int)) {
        let is_fixed = (&range.end - &range.start).as_constant().is_some();
        let freedom = if self.is_small && !is_fixed { Freedom::Unknown } else { freedom };
        self.loops.for_free(name, freedom, &range, body);
    }

    /// A loop whose iterations run in order.
    pub fn steps(self, range: Range<Int>, body: impl FnOnce(&Int)) {
        self.loops.for_range("step", range.start, range.end, body);
    }

    /// A loop in which no iteration touches what another writes.
    pub fn each(self, range: Range<Int>, body: impl FnOnce(&Int)) {
        self.for_free("j", Freedom::Independent, range, body);
    }

    /// Two such loops.
    pub fn each_of(self, rows: Range<Int>, columns: Range<Int>, body: impl FnOnce(&Int, &Int)) {
        self.for_free("i", Freedom::Independent, rows, |i| self.each(columns, |j| body(i, j)));
    }

    /// The sum of the products of the two `factors`.
    pub fn dot(self, range: Range<Int>, factors: impl FnOnce(&Int) -> [Number<'b>; 2]) -> Number<'b> {
        let total = || self.loops.variable_holding("total", self.constant(0.0).real);
        let (real, imaginary) = (total(), self.dtype.is_complex().then(total));
        self.for_free("k", Freedom::Commuting, range, |k| {
            let [x, y] = factors(k);
            let add = |total: Array<'b>, term| total.accumulate(ReduceOp::Add, [0; 0], term);
            add(real, x.real * y.real);
            if let Some(imaginary) = imaginary {
                add(real, -x.parts()[1] * y.parts()[1]);
                add(imaginary, x.real * y.parts()[1]);
                add(imaginary, x.parts()[1] * y.real);
            }
        });
        Number { real: real.get(), imaginary: imaginary.map(Array::get) }
    }

    /// The greatest of `least` and each `term`, or NaN if one is.
    pub fn greatest(
        self,
        least: Element<'b>,
        range: Range<Int>,
        term: impl FnOnce(&Int) -> Element<'b>,
    ) -> Element<'b> {
        let greatest = self.loops.variable_holding("greatest", least);
        self.for_free("k", Freedom::Commuting, range, |k| greatest.accumulate(ReduceOp::Max, [0; 0], term(k)));
        greatest.get()
    }
}
