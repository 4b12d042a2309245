//! Grows a case one op at a time. Each op is tried on real data as it is added, and dropped if it is refused.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenlift::{Arg, Builder, DType, ErrorKind, Int, Result, Scalar, Tensor, Type, Value};

use super::backward::FACTORISATIONS;
use super::case::{Case, Control, Slot, Source, Step, Supply, Transform, fixed, is_plain, value_of};

/// The most elements of a complex tensor. An op on one splits into as many as hundreds, which the oracle replays often.
const MOST_COMPLEX: usize = 300;

/// The ops that decide how kernels are fused and scheduled, which are drawn more often than the rest.
const COMMON: &str = "add add multiply multiply subtract maximum where astype astype exp tanh relu less sum sum sum max \
    argmax mean var softmax layer_norm matmul matmul matmul linear contract convolution convolution attention reshape \
    reshape permute_dims permute_dims broadcast_to slice concat pad flip gather max_pool cumulative_sum";

/// Ops on rows, which merge into long kernels.
const ROWS: &str = "matmul matmul linear linear attention banded_attention softmax log_softmax layer_norm rms_norm add add multiply gelu \
    where sum max mean argmax logsumexp reshape matrix_transpose permute_dims slice astype";
/// Ops that are exact on small whole numbers, so that one wrong term among thousands shows.
const WHOLE: &str = "matmul matmul matmul matmul linear linear linear contract sum sum max argmax add subtract multiply \
    relu where reshape matrix_transpose permute_dims slice concat pad flip gather cumulative_sum";
/// Ops on images, whose layout the compiler chooses.
const IMAGES: &str = "convolution convolution convolution convolution conv_transpose relu relu add multiply max_pool \
    avg_pool batch_norm group_norm concat pad mean resize";

pub struct Generator {
    pub random: SmallRng,
    pub case: Case,
    /// Gives each value its symbolic type.
    typer: Builder,
    values: Vec<Value>,
    /// The dtype of most inputs.
    pub dtype: DType,
    /// The most elements in an input.
    pub budget: usize,
    /// Whether sizes are drawn large enough to set off packing, blocking, Winograd's method and threads.
    pub large: bool,
    /// Whether every ordinary element is a small whole number.
    whole: bool,
    /// The chance that a size is symbolic.
    symbolic: f64,
    /// The chance that an input is a constant.
    constant: f64,
    /// The chance that an element is an edge case.
    extreme: f64,
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        let mut random = SmallRng::seed_from_u64(seed);
        Generator {
            case: Case::default(),
            typer: tenlift::builder("types"),
            values: Vec::new(),
            dtype: if random.random_bool(0.55) { DType::F32 } else { *DType::ALL.choose(&mut random).unwrap() },
            large: false,
            whole: false,
            budget: *[60, 60, 400, 400, 400, 3000, 3000, 3000, 3000, 70_000].choose(&mut random).unwrap(),
            symbolic: *[0.0, 0.0, 0.3, 1.0].choose(&mut random).unwrap(),
            constant: 0.2,
            extreme: *[0.0, 0.0, 0.002, 0.05, 0.4].choose(&mut random).unwrap(),
            random,
        }
    }

    /// A generator of a few ops on large tensors.
    pub fn large(seed: u64) -> Generator {
        let mut it = Generator::new(!seed);
        it.dtype = it
            .pick(&[DType::F32, DType::F32, DType::F32, DType::F32, DType::F32, DType::I8, DType::F64, it.dtype])
            .real();
        (it.budget, it.extreme) = (it.pick(&[12_000, 40_000, 150_000]), it.pick(&[0.0, 0.0, 0.0002]));
        Generator { large: true, whole: it.chance(0.6), constant: 0.4, ..it }
    }

    /// A whole case. An error is a fault in tenlift.
    pub fn graph(mut self) -> Result<Case> {
        if self.dtype.is_complex() {
            self.budget = self.budget.min(MOST_COMPLEX / 2);
        }
        let registry = tenlift::registry();
        let all: Vec<&str> = registry.ops().map(|op| op.name.as_str()).collect();
        let theme = match self.large {
            true if self.whole => self.pick(&[WHOLE, WHOLE, WHOLE, WHOLE, IMAGES]),
            true => self.pick(&[COMMON, ROWS, ROWS, IMAGES]),
            false => self.pick(&[COMMON, COMMON, COMMON, COMMON, ROWS, ROWS, ROWS, IMAGES]),
        };
        let common: Vec<&str> = theme.split_whitespace().collect();
        if theme == IMAGES {
            (self.budget, self.constant, self.dtype) = (12_000, 0.7, self.pick(&[self.dtype.real(), DType::F32]));
        }
        let (wanted, mut steps) = (self.random.random_range(1..=if self.large { 4 } else { 8 }), Vec::<usize>::new());
        for _ in 0..5 * wanted {
            let ops = if theme != COMMON || self.chance(0.6) { &common } else { &all };
            let op = self.pick(ops);
            let x = match steps.last() {
                Some(&last) if self.chance(0.7) => last,
                Some(_) if self.chance(0.8) => self.below(self.case.slots.len()),
                _ if theme == IMAGES => self.image(),
                _ => self.operand_for(op),
            };
            steps.extend(self.try_op(op, x)?);
            if steps.len() == wanted {
                break;
            }
        }
        for &step in steps.iter().rev() {
            if !self.case.live()[step] || self.chance(0.1) {
                self.case.outputs.push(step);
            }
        }
        self.case.hint = self.pick(&[None, None, Some(1), Some(8), Some(64), Some(1000)]);
        self.case.transform = match self.below(10) {
            0 | 1 if self.dtype.is_inexact() => Transform::Gradient,
            2 if self.budget < 10_000 => {
                let count = self.pick(&[1, 2, 3, 9, 16]).min(9000 / self.budget);
                Transform::Map(count, self.random.random::<u64>() | 1)
            }
            _ => Transform::None,
        };
        if self.chance(0.3) {
            self.spoil();
        }
        self.case.computed = if self.chance(0.4) { self.random.random() } else { 0 };
        Ok(self.case)
    }

    /// Spoils one element of an index or an integer divisor, if the case has one, so that the call may have to fail.
    fn spoil(&mut self) {
        let mut candidates = Vec::new();
        for slot in &self.case.slots {
            let Source::Step(step) = &slot.source else { continue };
            let divides = ["divide", "fmod", "remainder"].iter().any(|name| step.op.contains(name));
            for (name, argument) in &step.arguments {
                match argument {
                    Arg::Value(at) if name == "indices" => candidates.push((*at, -100)),
                    Arg::Value(at) if name == "x2" && divides => candidates.push((*at, 0)),
                    _ => {}
                }
            }
        }
        let Some(&(slot, bad)) = candidates.choose(&mut self.random) else { return };
        let tensor = self.case.slots[slot].tensor.clone();
        let (elements, spoilt) = (tensor.scalars().collect::<Vec<_>>(), self.below(tensor.len()));
        let element = |at: usize| if at == spoilt { Scalar::from(bad) } else { elements[at] };
        self.case.slots[slot].tensor = Tensor::from_fn(tensor.dtype(), tensor.shape(), element).unwrap();
    }

    /// Adds `op` on `x`, if arguments can be found that it accepts.
    pub fn try_op(&mut self, op: &str, x: usize) -> Result<Option<usize>> {
        let Some(arguments) = self.arguments(op, x) else { return Ok(None) };
        let mut step = Step { op: op.into(), arguments, result: self.below(6), control: Control::None };
        // With no axes named, `squeeze` refuses at the call a symbolic size that is 1.
        let is_one = |size: &Int| size.as_constant().is_none() && fixed(size).is(1);
        if op == "squeeze" && step.arguments.len() == 1 && self.case.slots[x].ty.shape.iter().any(is_one) {
            return Ok(None);
        }
        // No index suits an empty axis, which goes unnoticed for as long as the result is empty too.
        let lengths = step.operands().into_iter().map(|slot| self.case.slots[slot].tensor.len()).collect::<Vec<_>>();
        if op.starts_with("scatter") && matches!(lengths[..], [0, count, ..] if count > 0) {
            return Ok(None);
        }
        let Ok(value) = step.apply(&self.typer, &|slot| self.values[slot], &Int::clone) else { return Ok(None) };
        let ty = self.typer.type_of(value);
        let elements = value_of(&ty.elements()).filter(|&count| count <= 4 * self.budget as i64 + 100);
        if elements.is_none() || ty.rank() > 6 || ty.shape.iter().any(|size| value_of(size).is_none()) {
            return Ok(None);
        }
        let is_complex = |&slot: &usize| self.case.slots[slot].ty.dtype.is_complex();
        let longest = lengths.iter().copied().fold(elements.unwrap_or(0) as usize, usize::max);
        if longest > MOST_COMPLEX && (ty.dtype.is_complex() || step.operands().iter().any(is_complex)) {
            return Ok(None);
        }
        let keeps_type = step.operands().first().is_some_and(|&first| self.case.slots[first].ty == ty);
        if keeps_type && self.chance(0.04) {
            step.control = if self.chance(0.5) { Control::Twice } else { Control::If(self.input(DType::Bool, &[])) };
        }
        let tensor = match self.evaluate(&step) {
            Ok(tensor) => tensor,
            Err(error) if error.kind() == ErrorKind::Internal => return Err(error.context(format_args!("{step:?}"))),
            Err(_) => return Ok(None),
        };
        let shape: Vec<Int> = ty.shape.iter().map(fixed).collect();
        tenlift_core::ensure!(
            Type::of(&tensor) == Type::new(ty.dtype, shape),
            Internal,
            "{step:?} is {ty}, but gives {tensor:?}"
        );
        Ok(Some(self.push(Slot { source: Source::Step(step), ty, tensor }, value)))
    }

    fn evaluate(&self, step: &Step) -> Result<Tensor> {
        let (b, operands) = (tenlift::builder("step"), step.operands());
        let tensors: Vec<Tensor> = operands.iter().map(|&slot| self.case.slots[slot].tensor.clone()).collect();
        let inputs =
            tensors.iter().enumerate().map(|(position, tensor)| b.input(&format!("x{position}"), Type::of(tensor)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        b.output("y", step.apply(&b, &|slot| inputs[operands.iter().position(|&it| it == slot).unwrap()], &fixed)?)?;
        Ok(tenlift_transform::evaluate(&b.finish()?, &tensors)?.remove(0))
    }

    fn push(&mut self, slot: Slot, value: Value) -> usize {
        self.case.slots.push(slot);
        self.values.push(value);
        self.values.len() - 1
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    /// A number below `limit`, or 0.
    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit.max(1))
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.random).unwrap().clone()
    }

    /// A size of this value, which may be symbolic, and then sometimes under a second name.
    pub fn size(&mut self, value: usize) -> Int {
        let letter = if self.chance(0.1) { 'T' } else { 'S' };
        if self.chance(self.symbolic) { Int::symbol(&format!("{letter}{value}")) } else { value.into() }
    }

    /// A size of at most `limit`, often on or beside a multiple of a vector's length.
    pub fn any_size(&mut self, limit: usize) -> Int {
        let usual = [
            1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 67, 96, 128, 130, 256, 300, 1024, 2051,
            9001, 40_000,
        ];
        let fitting = &usual[..usual.partition_point(|&size| size <= limit).max(1)];
        let value = match self.below(60) {
            0..25 if self.large => limit.div_ceil(2).max(1) + self.below(limit / 2),
            25..55 if self.large => self.pick(&fitting[fitting.len().saturating_sub(3)..]),
            0 => 0,
            1..8 => 1 + self.below(limit),
            8..30 => self.pick(&fitting[fitting.len() / 2..]),
            _ => self.pick(fitting),
        };
        self.size(value)
    }

    /// A new input of a rank that `op` is likely to accept.
    pub fn operand_for(&mut self, op: &str) -> usize {
        let spatial = ["conv", "correlate", "pool", "attention", "group", "instance", "batch", "local", "overlap"];
        let ranks: &[usize] = if spatial.iter().any(|part| op.contains(part)) {
            &[3, 4, 4, 4, 5]
        } else if self.large {
            &[1, 2, 2, 2, 2, 2, 3, 3, 4]
        } else {
            &[0, 1, 1, 2, 2, 2, 3, 3, 4, 5]
        };
        let (rank, mut room, mut shape) = (self.pick(ranks), self.budget, Vec::new());
        for left in (1..=rank).rev() {
            let limit = (room as f64).powf(if self.chance(0.7) { 1.4 / (left as f64 + 0.4) } else { 1.0 });
            let size = self.any_size(limit as usize);
            room /= value_of(&size).unwrap().max(1) as usize;
            let position = self.below(shape.len() + 1);
            shape.insert(position, size);
        }
        if matches!(op, "matrix_exp" | "det" | "inv" | "slogdet" | "cholesky" | "solve") || FACTORISATIONS.contains(&op)
        {
            let size = self.any_size(5);
            shape = vec![self.any_size(10), size.clone(), size];
        }
        self.input(self.dtype, &shape)
    }

    fn image(&mut self) -> usize {
        let (batch, channels) = (self.pick(&[1, 1, 2, 3]), self.pick(&[1, 3, 8, 16, 20, 32, 32, 40]));
        let (height, width) = (3 + self.below(14 / batch), 3 + self.below(14));
        let (batch, channels, height, width) = match self.large {
            true => (
                batch.min(2),
                self.pick(&[3, 32, 32, 33, 40]),
                (12 + self.below(14)) / batch.min(2),
                12 + self.below(14),
            ),
            false => (batch, channels, height, width),
        };
        let shape = [self.size(batch), channels.into(), self.size(height), self.size(width)];
        let constant = std::mem::take(&mut self.constant);
        let image = self.input(self.dtype, &shape);
        self.constant = constant;
        image
    }

    /// A new input of ordinary numbers and edge cases.
    pub fn input(&mut self, dtype: DType, shape: &[Int]) -> usize {
        let (extreme, style) = (self.extreme, if self.whole { 0 } else { self.below(4) });
        let (whole_dtype, dtype) = (dtype, dtype.real());
        self.input_of(whole_dtype, shape, |random| {
            let ordinary = match style {
                _ if dtype == DType::Bool => f64::from(random.random_range(0..2)),
                0 => f64::from(random.random_range(-4..5)),
                1 => random.random_range(0.1..3.0) * if dtype.is_float() { 1.0 } else { 10.0 },
                _ => random.random_range(-2.0..2.0) * if dtype.is_float() { 1.0 } else { 100.0 },
            };
            if !random.random_bool(extreme) {
                return if dtype.is_float() { ordinary.into() } else { (ordinary as i64).into() };
            }
            let floats =
                [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-40, 1e-7, 100.0, -100.0, 300.0, 65504.0, 3e9, -1e30, f64::NAN];
            match random.random_range(0..8) {
                0 => Scalar::lowest(dtype),
                1 => Scalar::highest(dtype),
                _ if dtype.is_float() => (*floats.choose(random).unwrap()).into(),
                2..5 => random.random::<i64>().into(),
                _ => (*[0i64, 1, -1, 8, 31, 32, 64].choose(random).unwrap()).into(),
            }
        })
    }

    /// A new input whose elements `element` draws. Along some axes they may repeat, as those of a broadcast view do.
    pub fn input_of(&mut self, dtype: DType, shape: &[Int], mut element: impl FnMut(&mut SmallRng) -> Scalar) -> usize {
        let supply = match self.below(4) {
            _ if self.chance(self.constant) => Supply::Constant,
            0 => Supply::Strided(self.random.random()),
            _ => Supply::Dense,
        };
        let shape: Vec<Int> = shape
            .iter()
            .map(|size| if is_plain(size) && supply != Supply::Constant { size.clone() } else { fixed(size) })
            .collect();
        let sizes: Vec<usize> = shape.iter().map(|size| value_of(size).unwrap() as usize).collect();
        let mut part = || element(&mut self.random);
        let draw = |_| if dtype.is_complex() { Scalar::complex(dtype, part(), part()) } else { part().cast(dtype) };
        let mut elements: Vec<Scalar> = (0..sizes.iter().product()).map(draw).collect();
        if matches!(supply, Supply::Strided(_)) && !sizes.is_empty() && self.chance(0.3) {
            let axis = self.below(sizes.len());
            let stride: usize = sizes[axis + 1..].iter().product();
            (0..elements.len()).for_each(|at| elements[at] = elements[at - at / stride % sizes[axis] * stride]);
        }
        let (tensor, ty) = (Tensor::from_fn(dtype, &sizes, |at| elements[at]).unwrap(), Type::new(dtype, shape));
        let value = self.typer.input(&format!("x{}", self.values.len()), ty.clone()).unwrap();
        self.push(Slot { source: Source::Input(supply), ty, tensor }, value)
    }
}
