//! Householder's reflections, which make a matrix triangular, tridiagonal or bidiagonal. Every local matrix here holds
//! columns as its rows, so that a reflection runs along memory.

use std::ops::Range;

use super::rotations::Band;
use crate::matrices::{Work, each_matrix, upto};
use crate::number::{Number, Numbers};
use crate::prelude::*;

/// A product of reflections `1 - weight * v v^H`. Row `k` of `vectors` holds the `v` of step `k`, from `k + gap` on.
struct Reflections<'a, 'b> {
    work: Work<'a, 'b>,
    vectors: Numbers<'b>,
    weights: Numbers<'b>,
    length: Int,
    gap: i64,
}

impl<'a, 'b> Reflections<'a, 'b> {
    fn new(work: Work<'a, 'b>, vectors: Numbers<'b>, length: &Int, gap: i64) -> Self {
        let weights = work.vector("weights", &vectors.real.shape()[0]);
        Reflections { work, vectors, weights, length: length.clone(), gap }
    }

    fn span(&self, step: &Int) -> Range<Int> {
        step + self.gap..self.length.clone()
    }

    /// Replaces the span of row `step` with the reflection whose adjoint takes it to a real number and then zeros.
    /// Gives that number.
    fn find(&self, step: &Int) -> Element<'b> {
        let (&Reflections { work, vectors, weights, .. }, Range { start, end }) = (self, self.span(step));
        let (loops, at, tail) = (work.loops, |j: &Int| vectors.at([step, j]), &start + 1..end);
        let head = at(&start).bound("head");
        let rest = work.greatest(head.parts()[1].abs(), tail.clone(), |j| at(j).size());
        let image = loops.variable_holding("image", head.real);
        weights.set([step], work.constant(0.0));
        loops.when(rest.ne(0), || {
            // Scaled so, the squares neither overflow nor all underflow.
            let scale = Number::from(rest.max(head.real.abs())).bound("scale");
            work.each(tail.clone(), |j| vectors.set([step, j], at(j) / scale));
            let head = (head / scale).bound("head");
            let norm = (work.dot(tail.clone(), |j| [at(j).conj(), at(j)]) + head.conj() * head).real.sqrt();
            let signed = Number::from(head.real.lt(0).select(norm, -norm)).bound("signed");
            let factor = (work.constant(1.0) / (head - signed)).bound("factor");
            work.each(tail, |j| vectors.set([step, j], at(j) * factor));
            weights.set([step], (signed - head) / signed);
            image.set(signed.real * scale.real);
        });
        vectors.set([step, &start], work.constant(1.0));
        image.get()
    }

    /// Applies the reflection of `step`, with this weight, to some rows of `x`.
    fn apply(&self, step: &Int, weight: Number<'b>, x: Numbers<'b>, rows: Range<Int>) {
        let (work, vector) = (self.work, |j: &Int| self.vectors.at([step, j]));
        work.each(rows, |i| {
            let share = (weight * work.dot(self.span(step), |j| [vector(j).conj(), x.at([i, j])])).bound("share");
            work.each(self.span(step), |j| x.set([i, j], x.at([i, j]) - share * vector(j)));
        });
    }

    /// Makes the row `step` of `vectors` a reflection, and applies its adjoint to the later ones, up to `count`.
    fn eliminate(&self, step: &Int, count: &Int) -> Element<'b> {
        let image = self.find(step);
        self.apply(step, self.weights.at([step]).conj(), self.vectors, step + 1..count.clone());
        image
    }

    /// The first `count` columns of the product of so many `steps`.
    fn basis(&self, steps: &Int, count: &Int) -> Numbers<'b> {
        let work = self.work;
        let identity = |i: &Int, j: &Int| work.constant(1.0).or(work.loops.equal(i, j), work.constant(0.0));
        let basis = work.filled("basis", count, &self.length, identity);
        work.steps(upto(steps), |done| {
            let step = &(steps - 1 - done);
            self.apply(step, self.weights.at([step]), basis, step + self.gap..count.clone());
        });
        basis
    }
}

/// The dtype, rows and columns of the operand, which has so many batch axes.
fn operand(a: Array<'_>, batch: usize) -> (DType, Int, Int) {
    let (shape, dtype) = (a.shape(), if a.rank() > batch + 2 { a.dtype().complex() } else { a.dtype() });
    (dtype, shape[batch].clone(), shape[batch + 1].clone())
}

pub(crate) fn qr<'b>(loops: &'b Loops, call: &Call<Array<'b>>, results: &[Type]) -> Vec<Array<'b>> {
    let (batch, [inner, _]) = results[results.len() - 1].shape.split_last_chunk().expect("`r` is a matrix");
    let (a, (dtype, rows, columns)) = (call.value("a"), operand(call.value("a"), batch.len()));
    each_matrix(loops, (dtype, &rows.maximum(&columns)), batch, results, |work, outputs| {
        let (x, steps) = (work.filled("columns", &columns, &rows, |j, i| work.load(a, i, j)), &rows.minimum(&columns));
        let (reflections, diagonal) = (Reflections::new(work, x, &rows, 0), work.vector("diagonal", steps));
        work.steps(upto(steps), |k| diagonal.set([k], reflections.eliminate(k, &columns).into()));
        if let [q, _] = *outputs {
            let basis = reflections.basis(steps, inner);
            work.each_of(upto(&rows), upto(inner), |i, j| work.store(q, [i, j], basis.at([j, i])));
        }
        work.steps(upto(steps), |k| x.set([k, k], diagonal.at([k])));
        work.each_of(upto(inner), upto(&columns), |i, j| {
            work.store(outputs[outputs.len() - 1], [i, j], x.at([j, i]).or(loops.at_most(i, j), work.constant(0.0)));
        });
    })
}

/// 1 or -1, whichever keeps the first element of a vector from being negative. Its sign would otherwise depend on the
/// number of sweeps, and so on rounding.
fn orientation<'b>(work: Work<'_, 'b>, basis: Numbers<'b>, vector: &Int) -> Number<'b> {
    work.constant(-1.0).or(basis.at([vector, &Int::ZERO]).real.lt(0), work.constant(1.0))
}

pub(crate) fn eigh<'b>(loops: &'b Loops, call: &Call<Array<'b>>, results: &[Type]) -> Vec<Array<'b>> {
    let (size, batch) = results[0].shape.split_last().expect("there is a value for each row");
    let (a, steps) = (call.value("a"), &(size - 1).maximum(0));
    each_matrix(loops, (operand(a, batch.len()).0, size), batch, results, |work, outputs| {
        let x = work.filled("columns", size, size, |j, i| {
            let (below, above) = (work.load(a, i, j), work.load(a, j, i).conj());
            below.or(loops.less(j, i), above.or(loops.less(i, j), below.real.into()))
        });
        let (reflections, band, other) =
            (Reflections::new(work, x, size, 1), Band::new(work, size), work.vector("other", size));
        // Reflecting both sides by `v` takes away `v w^H + w v^H`, where `w` is the `other` vector.
        work.steps(upto(steps), |k| {
            band.set_beside(&(k + 1), reflections.find(k));
            let (rest, v, weight) = (reflections.span(k), |j: &Int| x.at([k, j]), reflections.weights.at([k]));
            work.each(rest.clone(), |i| {
                other.set([i], weight * work.dot(rest.clone(), |j| [x.at([i, j]).conj(), v(j)]))
            });
            let share =
                (weight * work.dot(rest.clone(), |j| [other.at([j]).conj(), v(j)]) * work.constant(0.5)).bound("share");
            work.each(rest.clone(), |j| other.set([j], other.at([j]) - share * v(j)));
            work.each_of(rest.clone(), rest, |i, j| {
                x.set([i, j], x.at([i, j]) - (v(j) * other.at([i]).conj() + other.at([j]) * v(i).conj()));
            });
        });
        work.steps(upto(size), |k| band.set_diagonal(k, x.at([k, k]).real));
        let basis = call.flag("vectors").then(|| reflections.basis(steps, size));
        let is_done = band.find_eigenvalues(basis.map(|basis| (basis, size)));
        band.in_order(
            |value| value,
            |k, place, value| {
                work.store(outputs[0], [place], work.or_nan(is_done, value.into()));
                let Some(basis) = basis else { return };
                let sign = work.or_nan(is_done, orientation(work, basis, k)).bound("sign");
                work.steps(upto(size), |i| work.store(outputs[1], [i, place], basis.at([k, i]) * sign));
            },
        );
    })
}

/// A wide matrix is factored as its adjoint, whose left and right vectors are the other way round.
pub(crate) fn svd<'b>(loops: &'b Loops, call: &Call<Array<'b>>, results: &[Type]) -> Vec<Array<'b>> {
    let (short, batch) = results[0].shape.split_last().expect("there is a value for each vector");
    let (a, (dtype, rows, columns)) = (call.value("a"), operand(call.value("a"), batch.len()));
    let (long, is_tall, steps) = (&rows.maximum(&columns), loops.at_most(&columns, &rows), &(short - 1).maximum(0));
    each_matrix(loops, (dtype, long), batch, results, |work, outputs| {
        let x = work.matrix("columns", short, long);
        let fill = |element: &dyn Fn(&Int, &Int) -> Number<'b>| {
            work.each_of(upto(short), upto(long), |j, i| x.set([j, i], element(i, j)))
        };
        loops.either(is_tall, || fill(&|i, j| work.load(a, i, j)), || fill(&|i, j| work.load(a, j, i).conj()));
        let (left, right) =
            (Reflections::new(work, x, long, 0), Reflections::new(work, work.matrix("rows", short, short), short, 1));
        let (band, shares) = (Band::new(work, short), work.vector("shares", long));
        work.steps(upto(short), |k| {
            band.set_diagonal(k, left.eliminate(k, short));
            loops.when(loops.less(k, steps), || {
                let (later, below, v) = (right.span(k), k + 1..long.clone(), |j: &Int| right.vectors.at([k, j]));
                work.steps(later.clone(), |j| right.vectors.set([k, j], x.at([j, k]).conj()));
                band.set_beside(&(k + 1), right.find(k));
                work.each(below.clone(), |i| {
                    shares.set([i], right.weights.at([k]) * work.dot(later.clone(), |j| [v(j), x.at([j, i])]))
                });
                work.each_of(later, below, |j, i| x.set([j, i], x.at([j, i]) - shares.at([i]) * v(j).conj()));
            });
        });
        let count = if call.flag("full_matrices") { long } else { short };
        let bases =
            call.flag("vectors").then(|| [(left.basis(short, count), long), (right.basis(steps, short), short)]);
        let is_done = band.find_singular_values(bases);
        // Writes a vector as a column of `u`, or else conjugated as a row of `vh`.
        let emit = |(basis, length): (Numbers<'b>, &Int), is_column, k: &Int, place: &Int, sign: Number<'b>| {
            let sign = work.or_nan(is_done, sign).bound("sign");
            loops.either(
                is_column,
                || work.steps(upto(length), |i| work.store(outputs[1], [i, place], basis.at([k, i]) * sign)),
                || work.each(upto(length), |i| work.store(outputs[2], [place, i], basis.at([k, i]).conj() * sign)),
            );
        };
        band.in_order(
            |value| -value.abs(),
            |k, place, value| {
                work.store(outputs[0], [place], work.or_nan(is_done, value.abs().into()));
                let Some([left, right]) = bases else { return };
                let sign = orientation(work, right.0, k);
                emit(left, is_tall, k, place, (-sign).or(value.lt(0), sign));
                emit(right, !is_tall, k, place, sign);
            },
        );
        if let Some([left, _]) = bases {
            work.steps(short.clone()..count.clone(), |k| emit(left, is_tall, k, k, work.constant(1.0)));
        }
    })
}
