//! Cholesky's factor, LU and substitution. Each finishes a block of rows one at a time, and then takes that block out of
//! all the later rows at once. So nearly all the work on a large matrix is a product, which the schedule tiles.

use std::ops::Range;

use crate::matrices::{Work, each_matrix, upto};
use crate::number::{Number, Numbers};
use crate::prelude::*;

/// The rows of a block: enough terms to pay for loading and storing a tile, and a small share of a large matrix.
const BLOCK: i64 = 32;
/// The rows that share their first column where only a triangle is updated.
const STRIP: i64 = 24;
/// The right-hand sides that are solved together. A block of them stays in the first-level cache.
const SIDES: i64 = 64;

fn is_one_block(size: &Int) -> bool {
    size.as_constant().is_some_and(|size| size <= BLOCK)
}

fn each_block(work: Work<'_, '_>, size: &Int, body: impl FnOnce(Range<Int>)) {
    match is_one_block(size) {
        true => body(upto(size)),
        false => work.steps(upto(&size.ceil_div(BLOCK)), |block| {
            body(block * BLOCK..block * BLOCK + (size - block * BLOCK).minimum(BLOCK));
        }),
    }
}

/// `x[i, j] -= factor(i, k) * x[k, j]` for each of the rows `k` in `terms`, which are not among `rows`.
fn subtract_rows<'b>(
    work: Work<'_, 'b>,
    x: Numbers<'b>,
    [rows, columns, terms]: [Range<Int>; 3],
    factor: &dyn Fn(&Int, &Int) -> Number<'b>,
) {
    work.each_of(rows, columns, |i, j| x.set([i, j], x.at([i, j]) - work.dot(terms, |k| [factor(i, k), x.at([k, j])])));
}

pub(crate) fn cholesky<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (batch, size) = (&result.shape[..result.rank() - 2], &result.shape[result.rank() - 1]);
    each_matrix(loops, (result.dtype, size), batch, std::slice::from_ref(result), |work, outputs| {
        let x = work.filled("factor", size, size, |i, j| work.load(call.value("a"), i, j));
        let above = |i: &Int, k: &Int| x.at([k, i]).conj();
        each_block(work, size, |block| {
            work.steps(block.clone(), |i| {
                subtract_rows(
                    work,
                    x,
                    [i.clone()..i + 1, i.clone()..size.clone(), block.start.clone()..i.clone()],
                    &above,
                );
                let square = x.at([i, i]).real;
                let pivot = work.or_nan(square.gt(0), square.sqrt().into()).bound("pivot");
                work.each(i + 1..size.clone(), |j| x.set([i, j], x.at([i, j]) / pivot));
                x.set([i, i], pivot);
            });
            if !is_one_block(size) {
                work.each(upto(&(size - &block.end).ceil_div(STRIP)), |strip| {
                    let first = &block.end + strip * STRIP;
                    let rows = first.clone()..&first + (size - &first).minimum(STRIP);
                    subtract_rows(work, x, [rows, first..size.clone(), block.clone()], &above);
                });
            }
        });
        work.each_of(upto(size), upto(size), |i, j| {
            work.store(outputs[0], [i, j], x.at([i, j]).or(loops.at_most(i, j), work.constant(0.0)));
        });
    })[0]
}

fn swap(x: Numbers<'_>, first: [&Int; 2], second: [&Int; 2]) {
    let held = x.at(first).bound("held");
    x.set(first, x.at(second));
    x.set(second, held);
}

/// A block of columns is copied out as the rows of a panel, where it is searched and eliminated along the lanes.
pub(crate) fn lu<'b>(loops: &'b Loops, call: &Call<Array<'b>>, results: &[Type]) -> Vec<Array<'b>> {
    let (size, batch) = results[1].shape.split_last().expect("there is a pivot for each row");
    each_matrix(loops, (results[0].dtype, size), batch, results, |work, outputs| {
        let given = |i: &Int, j: &Int| work.load(call.value("a"), i, j);
        let whole = (!is_one_block(size)).then(|| work.filled("factors", size, size, given));
        let panel = work.matrix("panel", &size.minimum(BLOCK), size);
        let (order, at) = (outputs[2], |i: &Int| [work.member, std::slice::from_ref(i)].concat());
        work.each(upto(size), |i| order.store(at(i), i));
        each_block(work, size, |block| {
            let (width, below) = (&block.end - &block.start, block.start.clone()..size.clone());
            work.each_of(upto(&width), below.clone(), |c, i| {
                panel.set([c, i], whole.map_or_else(|| given(i, c), |x| x.at([i, &(&block.start + c)])));
            });
            work.steps(upto(&width), |c| {
                let k = &(&block.start + c);
                let best = loops.variable_holding("best", panel.at([c, k]).size());
                let place = loops.variable_holding("place", loops.index(k));
                work.steps(k + 1..size.clone(), |i| {
                    let size = panel.at([c, i]).size();
                    place.set(size.gt(best.get()).select(i, place.get()));
                    best.set(size.gt(best.get()).select(size, best.get()));
                });
                let (chosen, held) = (&place.get().unchecked_index(), loops.bind("held", order.at(at(k))));
                outputs[1].store(at(k), place.get().cast(order.dtype()));
                order.store(at(k), order.at(at(chosen)));
                order.store(at(chosen), held);
                work.steps(upto(&width), |c| swap(panel, [c, k], [c, chosen]));
                whole.into_iter().for_each(|x| work.each(upto(size), |j| swap(x, [k, j], [chosen, j])));
                // Under a pivot of zero there are only zeros.
                let pivot = panel.at([c, k]).or(best.get().ne(0), work.constant(1.0)).bound("pivot");
                work.each(k + 1..size.clone(), |i| panel.set([c, i], panel.at([c, i]) / pivot));
                work.steps(c + 1..width.clone(), |later| {
                    let factor = panel.at([later, k]).bound("factor");
                    work.each(k + 1..size.clone(), |i| {
                        panel.set([later, i], panel.at([later, i]) - factor * panel.at([c, i]))
                    });
                });
            });
            let Some(x) = whole else { return };
            work.each_of(below, upto(&width), |i, c| x.set([i, &(&block.start + c)], panel.at([c, i])));
            let (rest, left) = (block.end.clone()..size.clone(), |i: &Int, k: &Int| x.at([i, k]));
            work.steps(block.clone(), |i| {
                subtract_rows(work, x, [i.clone()..i + 1, rest.clone(), block.start.clone()..i.clone()], &left);
            });
            subtract_rows(work, x, [rest.clone(), rest, block], &left);
        });
        work.each_of(upto(size), upto(size), |i, j| {
            work.store(outputs[0], [i, j], whole.map_or_else(|| panel.at([j, i]), |x| x.at([i, j])));
        });
    })
}

/// An upper triangle is a lower one with its rows and columns reversed.
pub(crate) fn substitute<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (batch, [size, sides]) = result.shape.split_last_chunk().expect("the result holds matrices");
    let axes = [batch, &[sides.ceil_div(SIDES)]].concat();
    let row = |i: &Int| if call.flag("lower") { i.clone() } else { size - 1 - i };
    let longest = if sides.as_constant().is_some() { size.clone() } else { size.maximum(sides) };
    each_matrix(loops, (result.dtype, &longest), &axes, std::slice::from_ref(result), |work, outputs| {
        let (group, member) = work.member.split_last().expect("the last axis counts groups of sides");
        let (work, first) = (Work { member, ..work }, loops.simplify(&(group * SIDES)));
        let count = loops.simplify(&(sides - &first).minimum(SIDES));
        let load = |name, i: &Int, j: &Int| {
            let x = call.value(name);
            let own = &x.shape()[..x.rank() - 2 - usize::from(result.dtype.is_complex())];
            Work { member: &broadcast_index(own, batch, member), ..work }.load(x, i, j)
        };
        let factor = |i: &Int, k: &Int| load("a", &row(i), &row(k));
        let x = work.matrix("sides", size, &sides.minimum(SIDES));
        work.each_of(upto(size), upto(&count), |i, j| x.set([i, j], load("b", &row(i), &(&first + j))));
        let is_regular = loops.variable_holding("is_regular", loops.constant(true));
        each_block(work, size, |block| {
            work.steps(block.clone(), |i| {
                subtract_rows(work, x, [i.clone()..i + 1, upto(&count), block.start.clone()..i.clone()], &factor);
                if !call.flag("unit_diagonal") {
                    let pivot = factor(i, i).bound("pivot");
                    is_regular.set(is_regular.get() & pivot.size().ne(0));
                    work.each(upto(&count), |j| x.set([i, j], x.at([i, j]) / pivot));
                }
            });
            if !is_one_block(size) {
                subtract_rows(work, x, [block.end.clone()..size.clone(), upto(&count), block], &factor);
            }
        });
        work.each_of(upto(size), upto(&count), |i, j| {
            work.store(outputs[0], [&row(i), &(&first + j)], work.or_nan(is_regular.get(), x.at([i, j])));
        });
    })[0]
}
