//! Random programs that pass a few arrays of one type through updates, loops and branches, so that any of them could be
//! given the memory of any other. They are in integers, and must give the interpreter's results exactly.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenlift::{Builder, DType, Input, Int, Model, Ops, Options, Program, Result, Tensor, Type, Value, Values, ViewMut};

use crate::support::random;

struct Writer<'a> {
    b: &'a Builder,
    random: std::cell::RefCell<SmallRng>,
    side: Int,
}

impl Writer<'_> {
    fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().random_range(0..limit)
    }

    /// One of `values`, and mostly of the last few.
    fn pick(&self, values: &[Value]) -> Value {
        let from = if self.below(3) == 0 { 0 } else { values.len().saturating_sub(3) };
        *values[from..].choose(&mut *self.random.borrow_mut()).unwrap()
    }

    /// A row's number that depends on the data.
    fn row(&self, values: &[Value]) -> Result<Value> {
        let corner = self.b.select(self.b.select(self.pick(values), 0, 0)?, 0, 1)?;
        self.b.remainder(self.b.convert(corner, DType::I64)?, &self.side)
    }

    /// `count` results of a few steps from `values`.
    fn block(&self, values: &[Value], count: usize, depth: usize) -> Result<Values> {
        let mut values = values.to_vec();
        for _ in 0..self.below(5) + usize::from(depth == 0) {
            let made = self.step(&values, depth)?;
            values.extend(made);
        }
        Ok((0..count).map(|_| self.pick(&values)).collect())
    }

    fn step(&self, values: &[Value], depth: usize) -> Result<Values> {
        let (b, x, y, count) = (self.b, self.pick(values), self.pick(values), 1 + self.below(3));
        let (axis, side) = (self.below(2), &self.side);
        let result = match self.below(if depth < 2 { 15 } else { 11 }) {
            0 | 1 => b.add(b.multiply(x, 3)?, y),
            2 => b.matrix_transpose(x),
            3 => b.flip(x, axis),
            4 => b.subtract(x, b.max(y, axis, true, false)?),
            5 => b.add(x, b.matmul(y, self.pick(values), false, false)?),
            6 | 7 => {
                let row = b.add(b.gather(y, self.row(values)?, axis, 0)?, 1)?;
                b.scatter(x, self.row(values)?, row, axis, 0, ["replace", "add"][self.below(2)])
            }
            8 => b.update_slice(x, b.strided_slice(y, [0, 0], [&Int::ONE, side], [1, 1])?, [1, 0], [1, 1]),
            9 => b.update_slice(x, b.strided_slice(y, [0, 0], [side - 1, side.clone()], [1, 1])?, [1, 0], [1, 1]),
            10 => b.reshape(
                b.add(b.reshape(x, [side * side])?, b.iota(side * side).and_then(|it| b.convert(it, DType::I32))?)?,
                [side, side],
            ),
            11 | 12 => {
                let branch = || self.block(values, count, depth + 1);
                return b.if_else(b.less(self.row(values)?, 2)?, branch, branch);
            }
            _ => {
                let start: Vec<Value> = (0..count).map(|_| self.pick(values)).chain([b.scalar(0i64)]).collect();
                let rounds = self.below(4) as i64;
                let body = |state: &[Value]| {
                    let next = self.block(&[values, &state[..count]].concat(), count, depth + 1)?;
                    Ok(next.into_iter().chain([b.add(state[count], 1)?]).collect())
                };
                return Ok(b.while_loop(&start, |state| b.less(state[count], rounds), body)?[..count].into());
            }
        };
        Ok([result?].into_iter().collect())
    }
}

fn check(seed: u64) -> Result<()> {
    let (b, mut generator) = (tenlift::builder("updates"), SmallRng::seed_from_u64(seed));
    let length = *[3usize, 5, 11, 19].choose(&mut generator).unwrap();
    let side = if generator.random_bool(0.3) { Int::symbol("N") } else { length.into() };
    let inputs = ["a", "b", "c"].map(|name| b.input(name, Type::new(DType::I32, [&side, &side])).unwrap());
    let writer = Writer { b: &b, random: generator.into(), side };
    for (name, value) in ["x", "y"].into_iter().zip(writer.block(&inputs, 2, 0)?) {
        b.output(name, value)?;
    }
    // Each input is an array of its own, or either output. Two may be the same output, and then hold the same.
    let places = [0; 3].map(|_| writer.below(4));
    let tensors: Vec<Tensor> = (0..3)
        .map(|at| random(DType::I32, &[length; 2], if places[at] < 2 { places[at] } else { 2 + at } as u64))
        .collect();
    let graph = b.finish()?;
    let expected: Vec<Vec<i32>> = tenlift_transform::evaluate(&graph, &tensors)?.iter().map(Tensor::to_vec).collect();

    let (text, shape) = (graph.to_string(), [length; 2]);
    let program = Program::new(&Model::from(graph), &Options::new().threads(1))?;
    let apart: Vec<Vec<i32>> = program.call(&crate::support::views(&tensors))?.iter().map(Tensor::to_vec).collect();
    assert!(apart == expected, "seed {seed}:\n{text}");
    let mut buffers = [0, 1].map(|output| random(DType::I32, &shape, output).to_vec::<i32>());
    let given = [0, 1, 2].map(|at| if places[at] < 2 { Input::Output(places[at]) } else { tensors[at].view().into() });
    program.call_in_place(&given, &mut buffers.each_mut().map(|buffer| ViewMut::new(&shape, buffer).unwrap()))?;
    assert!(buffers[..] == expected, "seed {seed}, with the inputs at {places:?}:\n{text}");
    Ok(())
}

#[test]
fn updates_in_place_agree_with_the_interpreter() {
    for seed in super::seeds(0..300) {
        check(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}
