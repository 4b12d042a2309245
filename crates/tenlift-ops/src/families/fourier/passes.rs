//! The transform of one line, as Stockham's passes between two local arrays.
//!
//! Before each pass the line is `count` shorter transforms that are yet to be done, each of `length` points. A pass of
//! radix `r` makes `r` times as many, each `r` times shorter. At first each transform's points are neighbours, and
//! vectors run along them. Once there are more transforms than points, the line is transposed and vectors run across.

use std::f64::consts::FRAC_PI_2;

use tenlift_core::Tensor;
use tenlift_loops::Freedom;

use crate::number::{Number, Numbers};
use crate::prelude::*;

/// The longest line. Its two arrays and its roots about fill a second-level cache.
pub(super) const LONGEST: i64 = 1 << 16;
/// The code of a pass of odd radix grows with the square of that.
const RADICES: [i64; 8] = [8, 4, 2, 3, 5, 7, 11, 13];

/// The radix of each pass, unless `length` has another factor.
pub(super) fn radices(mut length: i64) -> Option<Vec<i64>> {
    let mut radices = Vec::new();
    while length > 1 {
        // Two passes of 4 fill vectors better than one of 8 and one of 2.
        let radix = RADICES.into_iter().find(|radix| length % radix == 0 && (*radix != 8 || length % 32 != 16))?;
        radices.push(radix);
        length /= radix;
    }
    Some(if radices.is_empty() { vec![1] } else { radices })
}

/// The parts of `exp(-2 pi i * turns / count)`, with the angle folded into a quarter turn first.
fn root(turns: i64, count: i64) -> [f64; 2] {
    let quarters = 4 * (turns % count);
    let sine = quarters.min(2 * count - quarters).max(quarters - 4 * count);
    [(quarters - 2 * count).abs() - count, -sine].map(|folded| (folded as f64 / count as f64 * FRAC_PI_2).sin())
}

/// `-i * z`.
fn quarter_turned(z: Number<'_>) -> Number<'_> {
    Number { real: z.parts()[1], imaginary: Some(-z.real) }
}

/// The transform of a few numbers, written out.
fn butterfly<'b>(points: &[Number<'b>]) -> Vec<Number<'b>> {
    let (count, half) = (points.len(), points.len() / 2);
    let constant = |turns: usize| root(turns as i64, count as i64).map(|part| points[0].real.like(part));
    if count % 2 == 0 {
        let every_other = |first| butterfly(&points.iter().copied().skip(first).step_by(2).collect::<Vec<_>>());
        let turned = |(k, odd): (usize, Number<'b>)| match constant(k) {
            _ if k == 0 => odd,
            _ if 4 * k == count => quarter_turned(odd),
            [real, imaginary] => odd * Number { real, imaginary: Some(imaginary) },
        };
        let (even, odd) = (every_other(0), every_other(1).into_iter().enumerate().map(turned).collect::<Vec<_>>());
        return (0..count).map(|k| if k < half { even[k] + odd[k] } else { even[k - half] - odd[k - half] }).collect();
    }
    // A point and its mirror image meet the same cosine, and opposite sines.
    let output = |k: usize| {
        let nearer = k.min(count - k);
        let cosines = (1..=half).map(|j| (points[j] + points[count - j]) * constant(j * nearer)[0].into());
        let sines = (1..=half).map(|j| (points[j] - points[count - j]) * constant(j * nearer)[1].into());
        let even = cosines.fold(points[0], |sum, term| sum + term);
        match sines.reduce(|sum, term| sum + term).filter(|_| k > 0).map(quarter_turned) {
            Some(odd) if k == nearer => even - odd,
            Some(odd) => even + odd,
            None => even,
        }
    };
    (0..count).map(output).collect()
}

pub(crate) fn lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (shape, dtype) = (call.value("real").shape(), result.dtype.computed_as());
    // One operand may have a symbol for the length, which the other has fixed.
    let whole = result.shape[shape.len()].as_constant().expect("the shape rule takes only a constant length");
    let lines = &shape[..shape.len() - 1];
    let (output, radices) = (loops.buffer(call.name(), dtype, &result.shape), radices(whole).unwrap_or_default());
    let each = |name, count: i64, body: &dyn Fn(&Int)| {
        loops.for_free(name, Freedom::Independent, &(Int::ZERO..count.into()), body);
    };
    loops.opaque(&[output], lines, |line| {
        let local = |name| Numbers::local(loops, name, dtype.complex(), &[whole.into()]);
        let mut arrays = (radices.len() > 1).then(|| [local("front"), local("back")]);
        let (mut count, mut length, mut is_across) = (1, whole, false);
        for &radix in &radices {
            let rest = length / radix;
            if let Some(arrays) = arrays.as_mut().filter(|_| !is_across && rest <= count) {
                let [from, to] = *arrays;
                let copy = |q: &Int, p: &Int| {
                    let (source, target) = (from.at([&(q * length + p)]), [p * count + q]);
                    to.real.store(&target, source.real);
                    to.imaginary.into_iter().for_each(|part| part.store(&target, source.parts()[1]));
                };
                each("point", length, &|p| each("transform", count, &|q| copy(q, p)));
                (*arrays, is_across) = ([to, from], true);
            }
            let place = |q: &Int, p: &Int, count: i64| if is_across { p * count + q } else { q * (whole / count) + p };
            let load = |at: Int| match arrays.filter(|_| count > 1) {
                Some([from, _]) => from.at([&at]),
                None => {
                    let [real, imaginary] =
                        ["real", "imag"].map(|name| call.value(name).at(line.iter().chain([&at])).widen());
                    Number { real, imaginary: Some(imaginary) }
                }
            };
            let store = |at: Int, value: Number<'b>| match arrays.filter(|_| rest > 1) {
                Some([_, to]) => to.set([&at], value),
                None => {
                    (0..2).for_each(|part| output.store(line.iter().chain([&part.into(), &at]), value.parts()[part]))
                }
            };
            let table = (rest > 1).then(|| roots(loops, dtype, radix, rest));
            let pass = |q: &Int, p: &Int| {
                let points: Vec<_> =
                    (0..radix).map(|k| load(place(q, &(p + k * rest), count)).bound("point")).collect();
                for (j, point) in (0..).zip(butterfly(&points)) {
                    let turn = table.filter(|_| j > 0).map(|table| {
                        let [real, imaginary] = [0, 1].map(|part| table.at([(j - 1).into(), part.into(), p.clone()]));
                        Number { real, imaginary: Some(imaginary) }
                    });
                    store(place(&(q + j * count), p, count * radix), turn.map_or(point, |turn| point * turn));
                }
            };
            match is_across {
                true => each("point", rest, &|p| each("transform", count, &|q| pass(q, p))),
                false => each("transform", count, &|q| each("point", rest, &|p| pass(q, p))),
            }
            arrays.iter_mut().for_each(|arrays| arrays.reverse());
            (count, length) = (count * radix, rest);
        }
    });
    output
}

/// The root that turns output `j` of the butterfly at point `p`, at `[j - 1, part, p]`.
fn roots(loops: &Loops, dtype: DType, radix: i64, rest: i64) -> Array<'_> {
    let shape = [radix as usize - 1, 2, rest as usize];
    let element =
        |at: usize| root(((at / shape[2] / 2 + 1) * (at % shape[2])) as i64, radix * rest)[at / shape[2] % 2].into();
    match Tensor::from_fn(dtype, &shape, element) {
        Ok(table) => loops.tensor("roots", table),
        Err(error) => {
            loops.fail(error);
            loops.buffer("roots", dtype, &shape.map(Int::from))
        }
    }
}
