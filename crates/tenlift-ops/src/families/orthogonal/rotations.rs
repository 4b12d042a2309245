//! The shifted QR iteration, which makes a real tridiagonal or bidiagonal matrix diagonal by plane rotations.
//!
//! Each sweep takes the last block whose elements beside the diagonal all still matter. It makes a bulge at the top of
//! that and chases it off the bottom, which shrinks the last of those elements. The band is in `f64` for every dtype.

use crate::matrices::{Work, upto};
use crate::number::{Number, Numbers};
use crate::prelude::*;

/// The rounds that each value is allowed, as in LAPACK. It takes about three.
const MOST_ROUNDS: i64 = 30;

/// Vectors, as the rows of a matrix, and their length.
type Basis<'a, 'b> = (Numbers<'b>, &'a Int);

/// A matrix with a diagonal and a line beside it.
pub(super) struct Band<'a, 'b> {
    work: Work<'a, 'b>,
    size: &'a Int,
    diagonal: Array<'b>,
    /// Element `k` couples `k - 1` and `k`. There is a zero at each end.
    beside: Array<'b>,
}

/// The rotation that takes `(x, y)` to `(length, 0)`.
#[derive(Clone, Copy)]
struct Rotation<'b> {
    cosine: Element<'b>,
    sine: Element<'b>,
    length: Element<'b>,
}

impl<'b> Rotation<'b> {
    fn new(x: Element<'b>, y: Element<'b>) -> Self {
        let loops = x.builder();
        // The band is scaled to about 1, so nothing overflows. A tiny pair is scaled up, so that its squares keep their digits.
        let size = x.abs().max(y.abs());
        let scale = loops.bind("scale", size.lt(2f64.powi(-400)).select(2f64.powi(600), x.like(1)));
        let (x, y) = (x * scale, y * scale);
        let length = loops.bind("length", (x * x + y * y).sqrt());
        let [cosine, sine] =
            [(x, 1), (y, 0)].map(|(side, plain)| loops.bind("side", length.eq(0).select(plain, side / length)));
        Rotation { cosine, sine, length: length / scale }
    }

    /// The rotated pair.
    fn of(self, x: Element<'b>, y: Element<'b>) -> [Element<'b>; 2] {
        [self.cosine * x + self.sine * y, self.cosine * y - self.sine * x]
            .map(|value| x.builder().bind("rotated", value))
    }

    /// Rotates two vectors of `basis`, if there is one.
    fn apply(self, work: Work<'_, 'b>, basis: Option<Basis<'_, 'b>>, first: &Int, second: &Int) {
        let Some((basis, length)) = basis else { return };
        let [cosine, sine] =
            [self.cosine, self.sine].map(|side| Number::from(side.cast(work.dtype.real())).bound("side"));
        work.each(upto(length), |j| {
            let (x, y) = (basis.at([first, j]).bound("x"), basis.at([second, j]).bound("y"));
            basis.set([first, j], cosine * x + sine * y);
            basis.set([second, j], cosine * y - sine * x);
        });
    }
}

/// The eigenvalue of `[[first, between], [between, last]]` that is nearer to `last` (Wilkinson's shift).
fn shift<'b>(first: Element<'b>, between: Element<'b>, last: Element<'b>) -> Element<'b> {
    let half = (first - last) * 0.5;
    let root = (half * half + between * between).sqrt();
    last - between * between / (half + half.lt(0).select(-root, root))
}

impl<'a, 'b> Band<'a, 'b> {
    /// Declares it. The caller sets the diagonal and what is beside it.
    pub fn new(work: Work<'a, 'b>, size: &'a Int) -> Self {
        let local = |name, length: Int| work.loops.local(name, DType::F64, &[length]);
        let band = Band { work, size, diagonal: local("diagonal", size.clone()), beside: local("beside", size + 1) };
        [&Int::ZERO, size].into_iter().for_each(|end| band.beside.store([end], 0));
        band
    }

    pub fn set_diagonal(&self, k: &Int, value: Element<'b>) {
        self.diagonal.store([k], value.cast(DType::F64));
    }

    pub fn set_beside(&self, k: &Int, value: Element<'b>) {
        self.beside.store([k], value.cast(DType::F64));
    }

    /// Half the distance from 1 to the next number of the result's dtype.
    fn roundoff(&self) -> f64 {
        0.5 * if self.work.dtype.real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// Has `sweep` work on one block after another, given by its first and last rows, until the band is diagonal.
    /// Gives whether it then is, and is finite.
    fn iterate(&self, sweep: impl FnOnce(&Int, &Int)) -> Element<'b> {
        let &Band { work, size, diagonal, beside } = self;
        let loops = work.loops;
        let norm = work.greatest(loops.constant(f64::MIN_POSITIVE), upto(size), |k| {
            diagonal.at([k]).abs().max(beside.at([k]).abs())
        });
        // The power of two below the norm, by which scaling is exact.
        let scale = loops.bind("scale", (norm.bitcast(DType::I64) & (0x7ffi64 << 52)).bitcast(DType::F64));
        let is_finite = norm.lt(f64::INFINITY);
        work.each(upto(size), |k| {
            [diagonal, beside].into_iter().for_each(|line| line.store([k], is_finite.select(line.at([k]) / scale, 0)))
        });
        let last = loops.variable_holding("last", loops.index(size - 1));
        work.steps(upto(&(size * MOST_ROUNDS)), |_| {
            loops.when(last.get().gt(0), || {
                let (first, end) =
                    (loops.variable_holding("first", loops.index(0)), loops.bind("end", last.get()).unchecked_index());
                work.steps(Int::ONE..&end + 1, |k| {
                    let neighbours = diagonal.at([k - 1]).abs() + diagonal.at([k]).abs();
                    loops.when(!beside.at([k]).abs().gt((neighbours + 1) * self.roundoff()), || {
                        beside.store([k], 0);
                        first.set(k);
                    });
                });
                loops.either(
                    first.get().eq(last.get()),
                    || last.set(last.get() - 1),
                    || sweep(&first.get().unchecked_index(), &end),
                );
            });
        });
        work.each(upto(size), |k| diagonal.store([k], diagonal.at([k]) * scale));
        loops.bind("is_done", is_finite & last.get().le(0))
    }

    /// For a symmetric band. The vectors of `basis` become the eigenvectors.
    pub fn find_eigenvalues(&self, basis: Option<Basis<'_, 'b>>) -> Element<'b> {
        let &Band { work, diagonal, beside, .. } = self;
        let loops = work.loops;
        self.iterate(|first, last| {
            let shift = shift(diagonal.at([last - 1]), beside.at([last]), diagonal.at([last]));
            let lead = loops.variable_holding("lead", diagonal.at([first]) - shift);
            let bulge = loops.variable_holding("bulge", beside.at([first + 1]));
            work.steps(first.clone()..last.clone(), |k| {
                let (next, rotation) = (&(k + 1), Rotation::new(lead.get(), bulge.get()));
                let Rotation { cosine, sine, length } = rotation;
                beside.store([k], length);
                let moved = loops
                    .bind("moved", sine * (diagonal.at([next]) - diagonal.at([k])) + cosine * beside.at([next]) * 2);
                diagonal.store([k], diagonal.at([k]) + sine * moved);
                diagonal.store([next], diagonal.at([next]) - sine * moved);
                lead.set(cosine * moved - beside.at([next]));
                bulge.set(sine * beside.at([k + 2]));
                beside.store([k + 2], cosine * beside.at([k + 2]));
                rotation.apply(work, basis, k, next);
            });
            beside.store([first], 0);
            beside.store([last], lead.get());
        })
    }

    /// For an upper bidiagonal band (Golub and Kahan). `bases` become the left and the right vectors, and the diagonal
    /// the singular values, but for their signs.
    pub fn find_singular_values(&self, bases: Option<[Basis<'_, 'b>; 2]>) -> Element<'b> {
        let &Band { work, diagonal, .. } = self;
        let (loops, [left, right]) = (work.loops, [0, 1].map(|side| bases.map(|bases| bases[side])));
        self.iterate(|first, last| {
            let zero = loops.variable_holding("zero", loops.index(-1));
            work.steps(first.clone()..last.clone(), |k| {
                zero.set(diagonal.at([k]).abs().le(self.roundoff()).select(k, zero.get()))
            });
            loops.either(
                zero.get().lt(0),
                || self.chase(first, last, left, right),
                || self.clear_row(&zero.get().unchecked_index(), last, left),
            );
        })
    }

    /// One sweep, with the shift of the band's transpose times itself.
    fn chase(&self, first: &Int, last: &Int, left: Option<Basis<'_, 'b>>, right: Option<Basis<'_, 'b>>) {
        let &Band { work, diagonal, beside, .. } = self;
        let square = |k: &Int| diagonal.at([k]) * diagonal.at([k]) + beside.at([k]) * beside.at([k]);
        let shift = shift(square(&(last - 1)), diagonal.at([last - 1]) * beside.at([last]), square(last));
        let lead = work.loops.variable_holding("lead", square(first) - shift);
        let bulge = work.loops.variable_holding("bulge", diagonal.at([first]) * beside.at([first + 1]));
        work.steps(first.clone()..last.clone(), |k| {
            let (next, columns) = (&(k + 1), Rotation::new(lead.get(), bulge.get()));
            beside.store([k], columns.length);
            let [own, above] = columns.of(diagonal.at([k]), beside.at([next]));
            let rows = Rotation::new(own, columns.sine * diagonal.at([next]));
            let [above, below] = rows.of(above, columns.cosine * diagonal.at([next]));
            diagonal.store([k], rows.length);
            diagonal.store([next], below);
            lead.set(above);
            bulge.set(rows.sine * beside.at([k + 2]));
            beside.store([k + 2], rows.cosine * beside.at([k + 2]));
            columns.apply(work, right, k, next);
            rows.apply(work, left, k, next);
        });
        beside.store([first], 0);
        beside.store([last], lead.get());
    }

    /// A zero on the diagonal would stop a sweep. The rest of its row is rotated into the rows below, which splits the block.
    fn clear_row(&self, row: &Int, last: &Int, left: Option<Basis<'_, 'b>>) {
        let &Band { work, diagonal, beside, .. } = self;
        let bulge = work.loops.variable_holding("bulge", beside.at([row + 1]));
        diagonal.store([row], 0);
        beside.store([row + 1], 0);
        work.steps(row + 1..last + 1, |k| {
            let rotation = Rotation::new(diagonal.at([k]), bulge.get());
            diagonal.store([k], rotation.length);
            bulge.set(-rotation.sine * beside.at([k + 1]));
            beside.store([k + 1], rotation.cosine * beside.at([k + 1]));
            rotation.apply(work, left, k, row);
        });
    }

    /// Gives `emit` each row, its place when the rows are sorted by the `key` of their values, and its value.
    pub fn in_order(&self, key: impl Fn(Element<'b>) -> Element<'b>, emit: impl FnOnce(&Int, &Int, Element<'b>)) {
        let &Band { work, size, diagonal, .. } = self;
        // Every place must be written, so a NaN needs one too.
        let key = |k: &Int| diagonal.at([k]).is_nan().select(0, key(diagonal.at([k])));
        work.steps(upto(size), |k| {
            let place = work.loops.variable_holding("place", work.loops.index(0));
            work.steps(upto(size), |j| {
                let precedes = key(j).lt(key(k)) | (key(j).eq(key(k)) & work.loops.less(j, k));
                place.set(place.get() + precedes.cast(DType::I64));
            });
            emit(k, &place.get().unchecked_index(), diagonal.at([k]).cast(work.dtype.real()));
        });
    }
}
