//! Chooses arguments that an op is likely to accept. What no rule here names is drawn by the kind of its parameter, so
//! most new ops need nothing added.

use rand::Rng;
use rand::seq::SliceRandom;
use tenlift::{Arg, DType, Int, Param, ParamKind, Scalar};
use tenlift_graph::internal::*;

use super::backward::FACTORISATIONS;
use super::case::{Argument, value_of};
use super::generate::Generator;

type Named = Vec<(&'static str, Argument)>;

fn int(value: impl Into<Int>) -> Argument {
    Arg::Int(value.into())
}

fn ints(values: impl IntoIterator<Item = impl Into<Int>>) -> Argument {
    Arg::List(values.into_iter().map(int).collect())
}

fn length(size: &Int) -> usize {
    value_of(size).unwrap() as usize
}

/// The first operand of an op.
struct First {
    slot: usize,
    dtype: DType,
    shape: Vec<Int>,
}

impl Generator {
    pub fn arguments(&mut self, op: &str, slot: usize) -> Option<Vec<(String, Argument)>> {
        let ty = self.case.slots[slot].ty.clone();
        let x = First { slot, dtype: ty.dtype, shape: ty.shape };
        let mut named = self.products(op, &x)?;
        named.extend(self.windows(op, &x)?);
        named.extend(self.indexing(op, &x)?);
        named.extend(self.views(op, &x)?);
        let registry = tenlift::registry();
        let (mut arguments, mut placed) = (Vec::new(), false);
        for param in &registry[registry.lookup(op).unwrap()].params {
            let argument = match named.iter().find(|(name, _)| *name == param.name) {
                Some((_, argument)) => argument.clone(),
                None if param.kind == ParamKind::Tensor
                    && param.name != "condition"
                    && !std::mem::replace(&mut placed, true) =>
                {
                    Arg::Value(slot)
                }
                // A case knows all its sizes. Those that are to depend on data are chosen when it is built.
                None if param.name == "size" && param.default.is_some() => int(self.any_size(40)),
                None if param.default.is_some() && self.chance(0.3) => continue,
                None => match self.by_kind(param, &x) {
                    Some(argument) => argument,
                    None if param.default.is_some() => continue,
                    None => return None,
                },
            };
            arguments.push((param.name.clone(), argument));
        }
        Some(arguments)
    }

    fn by_kind(&mut self, param: &Param, x: &First) -> Option<Argument> {
        let rank = x.shape.len();
        Some(match param.kind {
            ParamKind::Tensor if param.name == "condition" => self.broadcastable(DType::Bool, &x.shape),
            ParamKind::Tensor if self.chance(0.15) => match x.dtype.is_float() {
                true => Arg::Scalar(self.pick(&[0.0, 0.5, 1.0, -1.0, 2.0, 3.0, 0.1]).into()),
                false => int(self.pick(&[1, 2, 3, 7, -1, -3, 16])),
            },
            ParamKind::Tensor => {
                let dtype = if self.chance(0.85) { x.dtype } else { self.pick(&DType::ALL) };
                self.broadcastable(dtype, &x.shape)
            }
            ParamKind::Axis | ParamKind::Int if param.name.contains("axis") => {
                int(self.below(2 * rank) as i64 - rank as i64)
            }
            ParamKind::Axes | ParamKind::Ints if param.name == "axis" => ints((0..rank).filter(|_| self.chance(0.5))),
            ParamKind::Int | ParamKind::Size if param.default.is_none() => int(1 + self.below(5)),
            ParamKind::Size if param.name == "k" => int(self.below(5) as i64 - 2),
            ParamKind::Bool => Arg::Scalar(self.chance(0.5).into()),
            ParamKind::Choice(choices) => Arg::Str(self.pick(choices).into()),
            ParamKind::DType => Arg::DType(self.pick(&DType::ALL)),
            ParamKind::Float if self.chance(0.3) => Arg::Scalar(self.pick(&[0.5, 1.0, 2.0]).into()),
            _ => return None,
        })
    }

    /// An old value of this type if there is one, or else a new input.
    fn tensor(&mut self, dtype: DType, shape: &[Int]) -> Argument {
        let slots = self.case.slots.iter().enumerate();
        let old: Vec<usize> =
            slots.filter(|(_, it)| it.ty.dtype == dtype && it.ty.shape == shape).map(|it| it.0).collect();
        Arg::Value(if !old.is_empty() && self.chance(0.5) { self.pick(&old) } else { self.input(dtype, shape) })
    }

    fn optional(&mut self, dtype: DType, shape: &[Int]) -> Argument {
        if self.chance(0.3) { Arg::None } else { self.tensor(dtype, shape) }
    }

    /// `shape` with some leading axes dropped and some sizes made 1.
    fn reduced(&mut self, shape: &[Int]) -> Vec<Int> {
        let first = if self.chance(0.5) { 0 } else { self.below(shape.len() + 1) };
        shape[first..].iter().map(|size| if self.chance(0.2) { self.size(1) } else { size.clone() }).collect()
    }

    fn broadcastable(&mut self, dtype: DType, shape: &[Int]) -> Argument {
        let fits =
            |other: &[Int]| other.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || a.is(1) || b.is(1));
        let slots = self.case.slots.iter().enumerate();
        let old: Vec<usize> =
            slots.filter(|(_, it)| it.ty.dtype == dtype && fits(&it.ty.shape)).map(|it| it.0).collect();
        if !old.is_empty() && self.chance(0.5) {
            return Arg::Value(self.pick(&old));
        }
        let grown: Vec<Int> = shape
            .iter()
            .map(|size| if size.is(1) && self.chance(0.3) { self.any_size(17) } else { size.clone() })
            .collect();
        let shape = self.reduced(&grown);
        self.tensor(dtype, &shape)
    }

    /// A size for a new axis of a product with `x`, which keeps both the work and the result modest.
    fn width(&mut self, x: &First, inner: usize) -> Int {
        let elements = x.shape.iter().map(length).product::<usize>().max(1);
        let (products, most) = if self.large { (5_000_000, 1100) } else { (1_500_000, 300) };
        self.any_size((4 * self.budget * inner / elements).min(products / elements).min(most))
    }

    /// The bounds of a band, each absent, a number, a size or data.
    fn band(&mut self, batch: &[Int], rows: &Int, columns: &Int) -> Named {
        let (above, below) = (length(columns) as i64 + 2, length(rows) as i64 + 2);
        let bound = |(name, range): (&'static str, std::ops::Range<i64>)| {
            let argument = match self.below(6) {
                0..3 => Arg::None,
                3 => int(self.random.random_range(range)),
                4 if name != "first" => int(columns - rows),
                _ => {
                    let (shape, dtype) = (self.reduced(batch), self.pick(&[DType::I64, DType::I32]));
                    Arg::Value(self.input_of(dtype, &shape, |random| match random.random_range(0..20) {
                        0 => Scalar::lowest(dtype),
                        1 => Scalar::highest(dtype),
                        _ => random.random_range(range.clone()).into(),
                    }))
                }
            };
            (name, argument)
        };
        [("first", -below..3), ("last", -3..above), ("count", 0..above)].map(bound).into()
    }

    /// Contractions, norms and attention.
    fn products(&mut self, op: &str, x: &First) -> Option<Named> {
        let (dtype, shape, rank) = (x.dtype, &x.shape[..], x.shape.len());
        // Bytes times wider integers are what a quantised model multiplies.
        let dtype = if self.large && dtype == DType::I8 { DType::I32 } else { dtype };
        Some(match op {
            "matmul" => {
                let (flip_a, flip_b) = (self.chance(0.3), self.chance(0.4));
                let inner = shape.get(rank.checked_sub(if flip_a && rank > 1 { 2 } else { 1 })?)?.clone();
                let mut other = self.reduced(&shape[..rank.saturating_sub(2)]);
                let width = self.width(x, length(&inner));
                other.extend(if flip_b { [width, inner.clone()] } else { [inner.clone(), width] });
                let other = if self.chance(0.1) { vec![inner] } else { other };
                vec![
                    ("b", self.tensor(dtype, &other)),
                    ("transpose_a", Arg::Scalar(flip_a.into())),
                    ("transpose_b", Arg::Scalar(flip_b.into())),
                ]
            }
            "linear" => {
                let weight = [self.width(x, length(shape.last()?)), shape.last()?.clone()];
                vec![("weight", self.tensor(dtype, &weight)), ("bias", self.optional(dtype, &weight[..1]))]
            }
            "contract" | "einsum" => {
                let sizes = [shape, &[self.width(x, 1)]].concat();
                let mut right: Vec<usize> = (0..=rank).filter(|_| self.chance(0.6)).collect();
                let mut kept: Vec<usize> = (0..=rank)
                    .filter(|label| right.contains(label) != (*label < rank) || *label < rank && self.chance(0.3))
                    .collect();
                right.shuffle(&mut self.random);
                kept.shuffle(&mut self.random);
                let other = self.tensor(dtype, &right.iter().map(|&label| sizes[label].clone()).collect::<Vec<_>>());
                let left: Vec<usize> = (0..rank).collect();
                let [a, b, c] = [&left, &right, &kept]
                    .map(|labels| labels.iter().map(|&label| (b'a' + label as u8) as char).collect::<String>());
                vec![
                    ("operands", Arg::List(vec![Arg::Value(x.slot), other.clone()])),
                    ("equation", Arg::Str(format!("{a},{b}->{c}").into())),
                    ("b", other),
                    ("a_labels", ints(left)),
                    ("b_labels", ints(right)),
                    ("labels", ints(kept)),
                ]
            }
            // Its unused elements depend on whether the call is in place, and the oracle does not know that.
            "zero_unused" => vec![("used", Arg::Scalar(true.into()))],
            "masked_matmul" => {
                let ([batch @ .., rows, inner], masks_terms) = (shape, self.chance(0.5)) else { return None };
                let width = self.width(x, length(inner));
                let (other, columns) = if masks_terms { ([inner, &width], inner) } else { ([&width, inner], &width) };
                let (own, hidden) = (self.reduced(batch), self.reduced(batch));
                vec![
                    ("b", self.tensor(dtype, &[own, other.map(Int::clone).into()].concat())),
                    ("mask", self.tensor(DType::Bool, &[hidden, vec![rows.clone(), columns.clone()]].concat())),
                    ("masks", Arg::Str(if masks_terms { "terms" } else { "result" }.into())),
                ]
            }
            "band_mask" => {
                let (batch, rows, columns) = (&shape[..rank.min(1)], self.any_size(20), self.any_size(20));
                [self.band(batch, &rows, &columns), vec![("rows", int(rows)), ("columns", int(columns))]].concat()
            }
            _ if op.contains("attention") => {
                let (batch, keys) = (&shape[..rank.checked_sub(2)?], self.width(x, 4));
                let (key, value) = (
                    [batch, &[keys.clone(), shape[rank - 1].clone()]].concat(),
                    self.any_size(length(&shape[rank - 1]) + 2),
                );
                let (mask, mask_dtype) = (
                    self.reduced(&[&shape[..rank - 1], std::slice::from_ref(&keys)].concat()),
                    self.pick(&[dtype, DType::Bool]),
                );
                let output = [&shape[..rank - 1], std::slice::from_ref(&value)].concat();
                let mut named = vec![
                    ("query", Arg::Value(x.slot)),
                    ("key", self.tensor(dtype, &key)),
                    ("value", self.tensor(dtype, &[batch, &[keys.clone(), value]].concat())),
                    ("mask", if self.chance(0.5) { Arg::None } else { self.tensor(mask_dtype, &mask) }),
                ];
                if op == "attention_gradient" {
                    named.extend(
                        [("gradient", &output[..]), ("output", &output), ("logsumexp", &shape[..rank - 1])]
                            .map(|(name, shape)| (name, self.tensor(dtype, shape))),
                    );
                }
                [named, self.band(batch, &shape[rank - 2], &keys)].concat()
            }
            "layer_norm" | "rms_norm" => {
                let axis = if self.chance(0.7) { rank.checked_sub(1)? } else { self.below(rank) };
                vec![
                    ("axis", int(axis)),
                    ("weight", self.optional(dtype, &shape[axis..])),
                    ("bias", self.optional(dtype, &shape[axis..])),
                ]
            }
            "group_norm" | "instance_norm" | "batch_norm" => {
                let channels = shape.get(1..2)?;
                let variance =
                    Arg::Value(self.input_of(dtype, channels, |random| random.random_range(0.5..2.0).into()));
                let mut named = vec![
                    ("groups", int(self.divisor(length(&channels[0])))),
                    ("mean", self.tensor(dtype, channels)),
                    ("variance", variance),
                ];
                named.extend(["weight", "bias"].map(|name| (name, self.optional(dtype, channels))));
                named
            }
            "random_uniform" | "random_normal" => vec![("shape", ints([self.any_size(3)]))],
            "compress" => vec![("condition", self.tensor(DType::Bool, shape.get(..1)?)), ("axis", int(0))],
            // The interpreter factors each matrix many times over.
            _ if FACTORISATIONS.contains(&op) || ["det", "inv", "slogdet", "cholesky", "solve"].contains(&op) => {
                let [batch @ .., rows, _] = shape else { return None };
                (shape.iter().map(|size| length(size).max(1)).product::<usize>() <= 400).then_some(())?;
                let sides = [self.reduced(batch), vec![rows.clone(), self.any_size(9)]].concat();
                if op.starts_with("solve") { vec![("b", self.tensor(dtype, &sides))] } else { Vec::new() }
            }
            // A symbolic length takes another algorithm than the constant that the interpreter is given.
            "dft" => vec![("length", int(self.pick(&[1, 2, 3, 4, 6, 8, 15, 16, 17, 22, 32, 64, 100])))],
            "dft_parts" => vec![("imag", self.tensor(dtype, shape))],
            "linear_recurrence" => vec![("b", self.tensor(dtype, shape))],
            "trunc_divide" | "floor_divide" | "fmod" | "remainder" if !dtype.is_float() => {
                let (shape, divisors) = (self.reduced(shape), [1i64, -1, 2, 3, -7, 16, 101, i64::MAX]);
                vec![(
                    "x2",
                    Arg::Value(self.input_of(dtype, &shape, |random| divisors[random.random_range(0..8)].into())),
                )]
            }
            _ => Vec::new(),
        })
    }

    fn divisor(&mut self, of: usize) -> usize {
        self.pick(&(1..=of.max(1)).filter(|&divisor| of.is_multiple_of(divisor)).collect::<Vec<_>>())
    }

    fn small(&mut self, count: usize, choices: &[i64]) -> Vec<i64> {
        let same = self.chance(0.6).then(|| self.pick(choices));
        (0..count).map(|_| same.unwrap_or_else(|| self.pick(choices))).collect()
    }

    /// Convolutions, pools and their kin.
    fn windows(&mut self, op: &str, x: &First) -> Option<Named> {
        if !["conv", "correlate", "pool", "sliding_windows", "overlap_add", "resize", "grid_sample"]
            .iter()
            .any(|part| op.contains(part))
        {
            return Some(Vec::new());
        }
        let (dtype, shape) = (x.dtype, &x.shape[..]);
        let count = shape.len().checked_sub(2).filter(|count| (1..4).contains(count))?;
        let is_usual = self.large && self.chance(0.6);
        let (window, stride, dilation) = (
            self.small(count, if is_usual { &[3] } else { &[1, 2, 3, 3, 3, 5] }),
            self.small(count, if is_usual { &[1] } else { &[1, 1, 1, 2, 3] }),
            self.small(count, if is_usual { &[1, 1, 1, 2] } else { &[1, 1, 1, 1, 2] }),
        );
        let padding: Vec<i64> = window
            .iter()
            .zip(self.small(count, &[0, 1, 1, 2]))
            .map(|(window, padding)| padding.min(window / 2))
            .collect();
        let mut named = vec![
            ("window", ints(window.clone())),
            ("stride", ints(stride.clone())),
            ("dilation", ints(dilation.clone())),
            ("padding", ints(padding.clone())),
        ];
        let channels = length(&shape[1]);
        let groups = if is_usual || self.chance(0.6) { 1 } else { self.divisor(channels) };
        let filters = if channels >= 16 && groups == 1 {
            self.pick(if is_usual { &[32, 33] } else { &[8, 16, 32, 32, 33] })
        } else {
            (length(&self.width(x, channels)) / groups).clamp(1, 40)
        };
        let reach = |axis: usize| (window[axis] - 1) * dilation[axis] + 1;
        match op {
            "correlate" | "convolution" | "conv_transpose" => {
                let leading =
                    if op == "conv_transpose" { [channels, filters] } else { [filters * groups, channels / groups] };
                let weight: Vec<Int> =
                    leading.map(Int::from).into_iter().chain(window.iter().map(|&size| size.into())).collect();
                let work =
                    shape.iter().map(length).product::<usize>() * filters * window.iter().product::<i64>() as usize;
                (work < if self.large { 7_000_000 } else { 3_000_000 }).then_some(())?;
                named.extend([
                    ("weight", self.tensor(dtype, &weight)),
                    ("bias", self.optional(dtype, &[(filters * groups).into()])),
                ]);
            }
            "conv_weight_gradient" => {
                let sizes = (0..count).map(|axis| {
                    ((length(&shape[2 + axis]) as i64 + 2 * padding[axis] - reach(axis)) / stride[axis] + 1)
                        .max(0)
                        .into()
                });
                let cotangent: Vec<Int> =
                    [shape[0].clone(), (filters.min(5) * groups).into()].into_iter().chain(sizes).collect();
                named.push(("cotangent", self.tensor(dtype, &cotangent)));
            }
            "grid_sample" => {
                let sizes = window.iter().map(|&size| Int::from(2 * size + 1));
                let grid: Vec<Int> = [shape[0].clone()].into_iter().chain(sizes).chain([count.into()]).collect();
                named = vec![("grid", self.tensor(dtype, &grid))];
            }
            "overlap_add" => {
                let [positions, window] = [shape.len() - 2, shape.len() - 1].map(|axis| length(&shape[axis]) as i64);
                named = vec![("shape", ints([(positions - 1) * stride[0] + window])), ("stride", ints([stride[0]]))];
            }
            _ => named.push(("shape", ints(shape[2..].iter().map(|size| 1 + self.below(2 * length(size)))))),
        }
        named.push(("groups", int(groups)));
        Some(named)
    }

    fn indices(&mut self, shape: &[Int], limit: usize) -> Argument {
        let dtype = self.pick(&[DType::I64, DType::I64, DType::I32, DType::U8]);
        Arg::Value(self.input_of(dtype, shape, |random| (random.random_range(0..limit.max(1)) as i64).into()))
    }

    /// Gathers and scatters.
    fn indexing(&mut self, op: &str, x: &First) -> Option<Named> {
        let (shape, axis) = (&x.shape[..], self.below(x.shape.len()));
        let (indices, limit, updates, batch_dims) = match op {
            "gather" | "scatter" | "take" => {
                let batch_dims = if op == "take" || self.chance(0.6) { 0 } else { self.below(axis + 1) };
                let own: Vec<Int> = (0..self.below(3)).map(|_| self.any_size(17)).collect();
                let updates = [&shape[..axis], &own, shape.get(axis + 1..)?].concat();
                ([&shape[..batch_dims], &own].concat(), length(&shape[axis]), updates, batch_dims)
            }
            "take_along_axis" | "scatter_along_axis" => {
                let mut indices = shape.to_vec();
                *indices.get_mut(axis)? = self.any_size(17);
                (indices.clone(), length(&shape[axis]), indices, 0)
            }
            "gather_nd" | "scatter_nd" => {
                let (count, limit) = (self.any_size(17), shape.get(..=axis)?.iter().map(length).min()?);
                (vec![count.clone(), (axis + 1).into()], limit, [&[count], &shape[axis + 1..]].concat(), 0)
            }
            "one_hot" => return Some(vec![("indices", self.indices(shape, 6))]),
            _ => return Some(Vec::new()),
        };
        (updates.iter().map(length).product::<usize>() <= 4 * self.budget).then_some(())?;
        let mut named =
            vec![("indices", self.indices(&indices, limit)), ("axis", int(axis)), ("batch_dims", int(batch_dims))];
        if op.contains("scatter") {
            named.push(("updates", self.tensor(x.dtype, &updates)));
        }
        Some(named)
    }

    /// Views, slices, joins and new tensors.
    fn views(&mut self, op: &str, x: &First) -> Option<Named> {
        let (dtype, mut shape, rank) = (x.dtype, x.shape.clone(), x.shape.len());
        let axis = self.below(rank);
        let extent = shape.get(axis).map_or(0, length);
        let mut named = match op {
            "reshape" => {
                if rank > 1 && self.chance(0.6) {
                    let merged = shape.remove(axis.max(1));
                    shape[axis.max(1) - 1] = &shape[axis.max(1) - 1] * &merged;
                }
                let axis = self.below(shape.len());
                if let Some(size) = shape.get(axis).map(length).filter(|_| shape.len() == rank || self.chance(0.5)) {
                    let inner = self.divisor(size);
                    shape.splice(axis..=axis, [(size / inner).into(), inner.into()]);
                }
                return Some(vec![("shape", ints(shape))]);
            }
            "permute_dims" => {
                let mut axes: Vec<usize> = (0..rank).collect();
                axes.shuffle(&mut self.random);
                vec![("axes", ints(axes))]
            }
            "broadcast_to" => {
                let leading: Vec<Int> = (0..self.below(2)).map(|_| Int::from(1 + self.below(4))).collect();
                vec![(
                    "shape",
                    ints(
                        leading.into_iter().chain(
                            shape
                                .iter()
                                .map(|size| if size.is(1) { self.pick(&[1, 5, 8, 19]).into() } else { size.clone() }),
                        ),
                    ),
                )]
            }
            "moveaxis" => vec![("source", int(axis)), ("destination", int(self.below(rank)))],
            "tile" => vec![("repetitions", ints(self.small(axis + 1, &[1, 1, 2, 3])))],
            "roll" => return Some(vec![("shift", ints([self.below(9) as i64 - 4])), ("axis", ints([axis]))]),
            "select" => vec![("index", int(self.below(2 * extent) as i64 - extent as i64))],
            "top_k" => vec![("k", int(self.below(extent + 1)))],
            "split" => {
                let first = self.below(extent + 1);
                vec![("sizes", ints([first.into(), shape.get(axis)? - &Int::from(first)]))]
            }
            "slice" | "slice_scatter" => {
                let [start, stop] = [0, 1].map(|_| {
                    if self.chance(0.4) {
                        Arg::None
                    } else {
                        int(self.below(2 * extent + 3) as i64 - extent as i64 - 1)
                    }
                });
                *shape.get_mut(axis)? = 1.into();
                vec![
                    ("start", start),
                    ("stop", stop),
                    ("step", int(self.pick(&[1, 1, 1, 2, 3, -1, -2]))),
                    ("update", self.tensor(dtype, &shape)),
                ]
            }
            "strided_slice" | "update_slice" => {
                let steps = self.small(rank, &[1, 1, 2, -1]);
                let starts: Vec<usize> = shape.iter().map(|size| self.below(length(size))).collect();
                let room = |axis: usize| {
                    if steps[axis] < 0 {
                        starts[axis] + 1
                    } else {
                        (length(&shape[axis]) - starts[axis]).div_ceil(steps[axis] as usize)
                    }
                };
                let sizes: Vec<Int> = (0..rank).map(|axis| room(axis).into()).collect();
                vec![
                    ("update", self.tensor(dtype, &sizes)),
                    ("starts", ints(starts)),
                    ("shape", ints(sizes)),
                    ("steps", ints(steps)),
                ]
            }
            "concat" | "stack" => {
                let mut tensors = vec![Arg::Value(x.slot)];
                for _ in 0..=self.below(3) {
                    if op == "concat" && self.chance(0.6) {
                        *shape.get_mut(axis)? = self.any_size(extent + 2);
                    }
                    tensors.push(self.tensor(dtype, &shape));
                }
                tensors.shuffle(&mut self.random);
                vec![("tensors", Arg::List(tensors))]
            }
            "pad" => {
                let [before, after] = [0, 1].map(|_| ints(self.small(rank.min(axis + 1), &[0, 1, 1, 2, 3, -1])));
                vec![("before", before), ("after", after), ("value", self.optional(dtype, &[]))]
            }
            "full" => vec![("fill_value", Arg::Scalar(2.5.into())), ("shape", ints(shape))],
            "sum_to" => vec![("shape", ints(self.reduced(&shape)))],
            "iota" | "arange" | "eye" => {
                let size = int(shape.get(axis)?.clone());
                vec![
                    ("start", self.tensor(dtype, &[])),
                    ("step", self.tensor(dtype, &[])),
                    ("size", size.clone()),
                    ("n_rows", size),
                ]
            }
            "bitcast" => {
                let alike: Vec<DType> = DType::ALL.into_iter().filter(|other| other.size() == dtype.size()).collect();
                vec![("dtype", Arg::DType(self.pick(&alike)))]
            }
            _ => return Some(Vec::new()),
        };
        named.push(("axis", int(axis)));
        Some(named)
    }
}
