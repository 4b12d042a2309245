//! The ops that leave as ONNX nodes. A translation turns down the calls that its node cannot express.

use tenlift_core::{DType, Int, Result, Scalar, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Arg, Call, OpId, Param, Type};
use tenlift_ops::op;

use super::{Wire, Writer};

type Write = fn(&Writer, &Call<Wire>, &Type) -> Result<Wire>;

#[derive(Clone, Copy)]
enum Form {
    /// A node of this type on all the operands, with no attributes.
    Plain(&'static str),
    Written(Write),
}

/// What is done about dtypes that ONNX, or the runtimes that read it, cannot compute in.
#[derive(Clone, Copy, PartialEq)]
enum Dtypes {
    Kept,
    /// The operands are widened, and the result is narrowed again.
    Widened,
    /// The operands are widened, and the result has a dtype of its own.
    OperandsWidened,
}

#[derive(Clone, Copy)]
pub struct Entry(Dtypes, Form);

pub fn find(op: OpId) -> Option<Entry> {
    use {Dtypes::*, Form::*};
    let plain = |op_type| Entry(Widened, Plain(op_type));
    let written = |write| Entry(Widened, Written(write));
    let moving = |write| Entry(Kept, Written(write));
    Some(match op {
        op::ABS => plain("Abs"),
        op::ACOS => plain("Acos"),
        op::ACOSH => plain("Acosh"),
        op::ADD => plain("Add"),
        op::ASIN => plain("Asin"),
        op::ASINH => plain("Asinh"),
        op::ATAN => plain("Atan"),
        op::ATANH => plain("Atanh"),
        op::COS => plain("Cos"),
        op::COSH => plain("Cosh"),
        op::DIVIDE => plain("Div"),
        op::ERF => plain("Erf"),
        op::EXP => plain("Exp"),
        op::GENERAL_POW => plain("Pow"),
        op::LOG => plain("Log"),
        op::MAXIMUM => plain("Max"),
        op::MINIMUM => plain("Min"),
        op::MULTIPLY => plain("Mul"),
        op::SIGMOID => plain("Sigmoid"),
        op::SIN => plain("Sin"),
        op::SINH => plain("Sinh"),
        op::SQRT => plain("Sqrt"),
        op::SUBTRACT => plain("Sub"),
        op::TAN => written(|w, call, ty| only_if(ty.dtype != DType::F64, || w.op("Tan", call.operands()))),
        op::TANH => plain("Tanh"),
        op::WHERE => written(choice),
        op::NEGATIVE => written(|w, call, ty| only_if(ty.dtype != DType::U64, || w.op("Neg", call.operands()))),
        op::FLOOR => written(|w, call, ty| Ok(rounded(w, "Floor", call, ty))),
        op::CEIL => written(|w, call, ty| Ok(rounded(w, "Ceil", call, ty))),
        op::ROUND => written(|w, call, ty| Ok(rounded(w, "Round", call, ty))),
        op::TRUNC_DIVIDE => written(|w, call, ty| only_if(ty.dtype.is_integer(), || w.op("Div", call.operands()))),
        op::FMOD => written(fmod),
        op::EQUAL => Entry(OperandsWidened, Plain("Equal")),
        op::LESS => Entry(OperandsWidened, Plain("Less")),
        op::LESS_EQUAL => Entry(OperandsWidened, Plain("LessOrEqual")),
        op::NOT_EQUAL => {
            Entry(OperandsWidened, Written(|w, call, _| Ok(w.op("Not", [w.op("Equal", call.operands())]))))
        }
        op::BITWISE_AND => moving(|w, call, ty| Ok(bitwise(w, "And", call, ty))),
        op::BITWISE_OR => moving(|w, call, ty| Ok(bitwise(w, "Or", call, ty))),
        op::BITWISE_XOR => moving(|w, call, ty| Ok(bitwise(w, "Xor", call, ty))),
        op::BITWISE_INVERT => moving(|w, call, ty| Ok(bitwise(w, "Not", call, ty))),
        op::ASTYPE => moving(astype),
        op::BITCAST => moving(|w, call, ty| {
            Ok(w.node("BitCast", call.operands()).domain("", 26).attribute("to", ty.dtype).output())
        }),
        op::STOP_GRADIENT => moving(|_, call, _| Ok(call.operand(0))),
        op::IOTA => moving(|w, _, ty| Ok(w.op("Range", [w.scalar(0i64), w.size(&ty.shape[0])?, w.scalar(1i64)]))),
        op::RESHAPE => moving(reshape),
        op::BROADCAST_TO => written(|w, call, ty| Ok(w.op("Expand", [call.operand(0), w.sizes(&ty.shape)?]))),
        op::PERMUTE_DIMS => moving(|w, call, _| Ok(transposed(w, call.operand(0), call.ints("axes")))),
        op::CONCAT => {
            moving(|w, call, _| Ok(w.node("Concat", call.operands()).attribute("axis", call.int("axis")).output()))
        }
        op::STRIDED_SLICE => moving(strided_slice),
        op::PAD => written(pad),
        op::GATHER => moving(gather),
        op::SCATTER_ALONG_AXIS => written(scatter_along_axis),
        op::SUM => written(|w, call, _| Ok(reduced(w, "ReduceSum", call, call.operand(0)))),
        op::PROD => written(|w, call, _| Ok(reduced(w, "ReduceProd", call, call.operand(0)))),
        op::MAX => moving(|w, call, ty| Ok(extreme(w, "Max", call, ty))),
        op::MIN => moving(|w, call, ty| Ok(extreme(w, "Min", call, ty))),
        op::CUMULATIVE_SUM => written(cumulative_sum),
        op::ARGSORT => Entry(OperandsWidened, Written(argsort)),
        op::MATMUL => written(matmul),
        op::CONTRACT => written(contract),
        op::DET => written(|w, call, _| Ok(w.op("Det", call.operands()))),
        op::DFT_PARTS => written(fourier_transform),
        op::CORRELATE | op::CONVOLUTION => written(convolution),
        op::MAX_POOL => written(max_pool),
        op::AVG_POOL => written(|w, call, ty| pool(w, "AveragePool", call, ty, call.operand(0))),
        op::RELU => written(|w, call, ty| only_if(ty.dtype.is_float(), || w.op("Relu", call.operands()))),
        op::GELU => written(|w, call, _| {
            Ok(w.node("Gelu", call.operands()).attribute("approximate", call.string("approximate")).output())
        }),
        op::SOFTMAX => written(|w, call, ty| along_axis(w, "Softmax", call, ty)),
        op::LOG_SOFTMAX => written(|w, call, ty| along_axis(w, "LogSoftmax", call, ty)),
        op::LAYER_NORM => written(layer_norm),
        _ => return None,
    })
}

/// The dtype that stands in for `dtype` in arithmetic. Narrowing the result again wraps or rounds as our op does.
fn wide(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::U8 | DType::U16 | DType::I8 | DType::I16 => DType::I32,
        DType::U32 => DType::I64,
        _ => dtype.computed_as(),
    }
}

impl Entry {
    pub fn write(self, w: &Writer, call: &Call<Wire>, types: &[Type]) -> Result<Vec<Wire>> {
        let (Entry(dtypes, form), mut ty) = (self, types[0].clone());
        let widened = |(param, arg): (&Param, &Arg<Wire>)| match param.promoted && dtypes != Dtypes::Kept {
            true => arg.map(&mut |&operand| converted(w, operand, wide(w.type_of(operand).dtype)), &mut Int::clone),
            false => arg.clone(),
        };
        let args = call.definition().params.iter().zip(call.args()).map(widened);
        let call = Call::new(&w.registry, call.op(), args.collect());
        if dtypes == Dtypes::Widened {
            ty.dtype = wide(ty.dtype);
        }
        let result = match form {
            Form::Plain(op_type) => w.op(op_type, call.operands()),
            Form::Written(write) => write(w, &call, &ty)?,
        };
        Ok(vec![w.cast(result, ty.dtype, types[0].dtype)])
    }
}

/// `DFT` has the parts of its numbers on the last axis.
fn fourier_transform(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let parts = call.operands().into_iter().map(|part| w.op("Unsqueeze", [part, w.ints(&[-1])]));
    let (pairs, rank) = (w.node("Concat", parts).attribute("axis", -1i64).output(), ty.rank() as i64);
    Ok(transposed(w, w.op("DFT", [pairs]), (0..rank - 2).chain([rank - 1, rank - 2]).collect()))
}

/// ONNX Runtime cannot choose between `u64`s, and a cast keeps their bits.
fn choice(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let dtype = if ty.dtype == DType::U64 { DType::I64 } else { ty.dtype };
    let [a, b] = [1, 2].map(|position| w.cast(call.operand(position), ty.dtype, dtype));
    Ok(w.cast(w.op("Where", [call.operand(0), a, b]), dtype, ty.dtype))
}

fn converted(w: &Writer, operand: Wire, dtype: DType) -> Wire {
    let ty = w.type_of(operand);
    w.typed(w.cast(operand, ty.dtype, dtype), &Type { dtype, ..ty })
}

const NO_FORM: &str = "ONNX has no node for these arguments";

fn only_if(expressible: bool, write: impl FnOnce() -> Wire) -> Result<Wire> {
    ensure!(expressible, Unsupported, "{NO_FORM}");
    Ok(write())
}

/// The list `name`, which must not be symbolic, with a single entry repeated to make `count`.
fn numbers(call: &Call<Wire>, name: &str, count: usize) -> Result<Vec<i64>> {
    match call.sizes(name).iter().map(Int::as_constant).collect::<Option<Vec<_>>>() {
        Some(numbers) if !numbers.is_empty() && numbers.iter().all(|&number| number >= 0) => {
            Ok(numbers.repeat(count / numbers.len()))
        }
        _ => bail!(Unsupported, "{NO_FORM}"),
    }
}

fn rounded(w: &Writer, op_type: &str, call: &Call<Wire>, ty: &Type) -> Wire {
    if ty.dtype.is_float() { w.op(op_type, call.operands()) } else { call.operand(0) }
}

/// Runtimes take an integer `fmod` through `f64`, which loses the low bits of large numbers.
fn fmod(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let (a, b) = (call.operand(0), call.operand(1));
    if ty.dtype.is_float() {
        return Ok(w.node("Mod", [a, b]).attribute("fmod", true).output());
    }
    Ok(w.op("Sub", [a, w.op("Mul", [w.op("Div", [a, b]), b])]))
}

fn bitwise(w: &Writer, logical: &str, call: &Call<Wire>, ty: &Type) -> Wire {
    w.op(&format!("{}{logical}", if ty.dtype == DType::Bool { "" } else { "Bitwise" }), call.operands())
}

/// ONNX leaves a float that no integer holds undefined, so the saturation is written out.
fn astype(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let (x, from) = (call.operand(0), w.type_of(call.operand(0)).dtype);
    if !from.is_float() || !ty.dtype.is_integer() {
        return Ok(w.cast(x, from, ty.dtype));
    }
    let (float, integer) = (from.computed_as(), if ty.dtype.bits() < 32 { DType::I32 } else { ty.dtype });
    let (x, number) = (converted(w, x, float), |value: f64| w.scalar(Scalar::of(float, value)));
    // The greatest integer may be no float. `last` is the greatest float that fits, and `beyond` is the next integer.
    let (greatest, least) = (Scalar::highest(integer).to::<u64>(), Scalar::lowest(integer).to::<f64>());
    let beyond = (u128::from(greatest) + 1) as f64;
    let last = if float == DType::F32 { (beyond as f32).next_down().into() } else { beyond.next_down().floor() };
    let known = w.op("Where", [w.op("IsNaN", [x]), number(0.0), x]);
    let limited = w.cast(w.op("Min", [w.op("Max", [known, number(least)]), number(last)]), float, integer);
    let overflows = w.cast(w.op("GreaterOrEqual", [x, number(beyond)]), DType::Bool, integer);
    let rest = w.op("Mul", [overflows, w.scalar(Scalar::of(integer, greatest - last as u64))]);
    Ok(w.cast(w.op("Add", [limited, rest]), integer, ty.dtype))
}

fn reshape(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    Ok(w.node("Reshape", [call.operand(0), w.sizes(&ty.shape)?]).attribute("allowzero", true).output())
}

fn transposed(w: &Writer, x: Wire, order: Vec<i64>) -> Wire {
    if order.is_sorted() { x } else { w.node("Transpose", [x]).attribute("perm", order).output() }
}

/// An axis that is read backwards is reversed first, since an end before its start cannot be written as a number.
fn strided_slice(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let mut x = call.operand(0);
    let (whole, mut axes, mut starts, mut ends, mut steps) = (w.type_of(x).shape, vec![], vec![], vec![], vec![]);
    for (axis, (mut start, step)) in call.sizes("starts").into_iter().zip(call.ints("steps")).enumerate() {
        if step < 0 {
            x = w.op("Slice", [x].into_iter().chain([-1, i64::MIN, axis as i64, -1].map(|number| w.ints(&[number]))));
            start = &whole[axis] - 1 - start;
        }
        if !start.is(0) || ty.shape[axis] != whole[axis] {
            axes.push(axis as i64);
            ends.push(&start + &ty.shape[axis] * step.abs());
            starts.push(start);
            steps.push(step.abs().max(1));
            ensure!(step != 0 || ty.shape[axis].is(0), Unsupported, "{NO_FORM}");
        }
    }
    Ok(if axes.is_empty() {
        x
    } else {
        w.op("Slice", [x, w.sizes(&starts)?, w.sizes(&ends)?, w.ints(&axes), w.ints(&steps)])
    })
}

fn pad(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let count = call.sizes("before").len();
    ensure!(call.string("mode") == "constant", Unsupported, "{NO_FORM}");
    let side = |name| Ok::<_, tenlift_core::Error>([vec![0; ty.rank() - count], numbers(call, name, count)?].concat());
    let pads = w.ints(&[side("before")?, side("after")?].concat());
    Ok(w.op("Pad", [call.operand(0), pads].into_iter().chain(call.optional("value"))))
}

fn gather(w: &Writer, call: &Call<Wire>, _: &Type) -> Result<Wire> {
    only_if(call.int("batch_dims") == 0, || {
        let indices = converted(w, call.operand(1), DType::I64);
        w.node("Gather", [call.operand(0), indices]).attribute("axis", call.int("axis")).output()
    })
}

fn scatter_along_axis(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let (indices, updates) = (call.value("indices"), call.value("updates"));
    let reduction = match call.string("reduce") {
        "replace" => "none",
        "multiply" => "mul",
        same => same,
    };
    let plain = reduction != "mean" && call.flag("include_self") && ty.rank() > 0;
    only_if(plain && w.type_of(indices).shape == w.type_of(updates).shape, || {
        let node = w.node("ScatterElements", [call.value("x"), converted(w, indices, DType::I64), updates]);
        node.attribute("axis", call.int("axis")).attribute("reduction", reduction).output()
    })
}

/// `x` reduced over the call's axes.
fn reduced(w: &Writer, op_type: &str, call: &Call<Wire>, x: Wire) -> Wire {
    match &call.ints("axis")[..] {
        [] => x,
        axes => w.node(op_type, [x, w.ints(axes)]).attribute("keepdims", call.flag("keepdims")).output(),
    }
}

/// 1 where the float `x` is NaN and else 0, as an `f32`, which every kernel takes.
fn nan_flags(w: &Writer, x: Wire) -> Wire {
    w.cast(w.op("IsNaN", [x]), DType::Bool, DType::F32)
}

/// `x`, with `special` wherever `flags` is above zero.
fn overridden(w: &Writer, x: Wire, flags: Wire, special: Scalar) -> Wire {
    w.op("Where", [w.op("Greater", [flags, w.scalar(0f32)]), w.scalar(special), x])
}

/// The greatest or least element. ONNX does not say what a NaN does to it, and ONNX Runtime skips most.
fn extreme(w: &Writer, which: &str, call: &Call<Wire>, ty: &Type) -> Wire {
    let dtype = wide(ty.dtype);
    let x = converted(w, call.operand(0), dtype);
    let mut result = reduced(w, &format!("Reduce{which}"), call, x);
    if dtype.is_float() {
        result = overridden(w, result, reduced(w, "ReduceMax", call, nan_flags(w, x)), Scalar::of(dtype, f64::NAN));
    } else if dtype != ty.dtype && call.flag("allow_empty") {
        // An empty axis gives the end of the wider dtype's range, which would wrap.
        let end = if which == "Max" { Scalar::lowest(ty.dtype) } else { Scalar::highest(ty.dtype) };
        result = w.op(which, [result, w.scalar(Scalar::of(dtype, end.to::<i64>()))]);
    }
    w.cast(result, dtype, ty.dtype)
}

fn cumulative_sum(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    only_if(ty.rank() > 0, || {
        let node = w.node("CumSum", [call.operand(0), w.scalar(call.int("axis"))]);
        node.attribute("exclusive", call.flag("exclusive")).attribute("reverse", call.flag("reverse")).output()
    })
}

/// `TopK` is stable, but has no place for NaN, which ours puts above infinity.
fn argsort(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let (x, axis) = (call.operand(0), call.axis("axis"));
    let Some(count) = ty.shape.get(axis) else { return Ok(w.scalar(0i64)) };
    let order = |keys, count: &Int| {
        let node = w.node("TopK", [keys, w.sizes(std::slice::from_ref(count))?]);
        Ok(node.attribute("axis", axis).attribute("largest", call.flag("descending")).outputs(2)[1])
    };
    let nan_as_infinity = |keys| w.op("Where", [w.op("IsNaN", [x]), w.scalar(f64::INFINITY), keys]);
    let Type { dtype, shape } = w.type_of(x);
    match dtype {
        // In `f64` there is room for infinity to move down.
        DType::F32 => order(nan_as_infinity(w.op("Min", [converted(w, x, DType::F64), w.scalar(f64::MAX)])), count),
        // A second sort parts the NaNs from the infinities.
        DType::F64 => {
            let pick = |from, positions| w.node("GatherElements", [from, positions]).attribute("axis", axis).output();
            let first = order(nan_as_infinity(x), &shape[axis])?;
            Ok(pick(first, order(pick(nan_flags(w, x), first), count)?))
        }
        _ => order(x, count),
    }
}

fn matmul(w: &Writer, call: &Call<Wire>, _: &Type) -> Result<Wire> {
    let operand = |name, flag| {
        let rank = w.type_of(call.value(name)).rank();
        let mut order: Vec<i64> = (0..rank as i64).collect();
        if call.flag(flag) && rank > 1 {
            order.swap(rank - 2, rank - 1);
        }
        transposed(w, call.value(name), order)
    };
    Ok(w.op("MatMul", [operand("a", "transpose_a"), operand("b", "transpose_b")]))
}

fn contract(w: &Writer, call: &Call<Wire>, _: &Type) -> Result<Wire> {
    let mut labels = [call.ints("a_labels"), call.ints("b_labels")].concat();
    labels.sort_unstable();
    labels.dedup();
    let letters: Vec<char> = ('a'..='z').chain('A'..='Z').collect();
    let term = |name| {
        call.ints(name).iter().filter_map(|label| letters.get(labels.binary_search(label).ok()?)).collect::<String>()
    };
    let equation = format!("{},{}->{}", term("a_labels"), term("b_labels"), term("labels"));
    only_if(labels.len() <= letters.len(), || {
        w.node("Einsum", call.operands()).attribute("equation", &*equation).output()
    })
}

/// Runtimes convolve and pool only `f32`, over at most three axes.
fn spatial_axes(ty: &Type) -> Result<usize> {
    ensure!(ty.dtype == DType::F32 && (3..=5).contains(&ty.rank()), Unsupported, "{NO_FORM}");
    Ok(ty.rank() - 2)
}

fn convolution(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let count = spatial_axes(ty)?;
    let pads = if call.op() == op::CONVOLUTION { numbers(call, "padding", 2 * count)? } else { vec![0; 2 * count] };
    let node =
        w.node("Conv", call.operands()).attribute("group", numbers(call, "groups", 1)?[0]).attribute("pads", pads);
    let node = node.attribute("strides", numbers(call, "stride", count)?);
    Ok(node.attribute("dilations", numbers(call, "dilation", count)?).output())
}

/// Runtimes pass over a NaN, and give the least finite number for a window of minus infinities.
fn max_pool(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let (x, pooled) = (call.operand(0), |x| pool(w, "MaxPool", call, ty, x));
    let (greatest, bottom) = (pooled(x)?, w.scalar(f32::NEG_INFINITY));
    // 1 for a NaN, -1 for minus infinity and 0 for the rest.
    let kinds = pooled(w.op("Sub", [nan_flags(w, x), w.cast(w.op("Equal", [x, bottom]), DType::Bool, DType::F32)]))?;
    let greatest = w.op("Where", [w.op("Less", [kinds, w.scalar(0f32)]), bottom, greatest]);
    Ok(overridden(w, greatest, kinds, f32::NAN.into()))
}

fn pool(w: &Writer, op_type: &str, call: &Call<Wire>, ty: &Type, x: Wire) -> Result<Wire> {
    let (count, averages) = (spatial_axes(ty)?, op_type == "AveragePool");
    let (window, pads) = (numbers(call, "window", count)?, numbers(call, "padding", 2 * count)?);
    let inside = pads.iter().zip(window.iter().cycle()).all(|(pad, size)| pad < size);
    let plain = call.sizes("window").len() == count && inside && !call.flag("ceil_mode");
    ensure!(plain && !(averages && call.has("divisor")), Unsupported, "{NO_FORM}");
    let strides =
        if matches!(call.arg("stride"), Arg::None) { window.clone() } else { numbers(call, "stride", count)? };
    let node = w.node(op_type, [x]).attribute("kernel_shape", window).attribute("strides", strides);
    let node = node.attribute("pads", pads).attribute("dilations", numbers(call, "dilation", count)?);
    Ok(if averages { node.attribute("count_include_pad", call.flag("count_include_pad")) } else { node }.output())
}

fn along_axis(w: &Writer, op_type: &str, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    only_if(ty.rank() > 0, || w.node(op_type, call.operands()).attribute("axis", call.int("axis")).output())
}

fn layer_norm(w: &Writer, call: &Call<Wire>, ty: &Type) -> Result<Wire> {
    let axis = call.int("axis").rem_euclid(ty.rank().max(1) as i64) as usize;
    let fits = |name| call.optional(name).is_none_or(|wire| w.type_of(wire).shape == ty.shape[axis..]);
    ensure!(ty.dtype == DType::F32 && ty.rank() > 0 && fits("weight") && fits("bias"), Unsupported, "{NO_FORM}");
    let own = |name| call.optional(name).map(|wire| converted(w, wire, ty.dtype));
    let weight = match own("weight") {
        Some(weight) => weight,
        None => w.op("Expand", [w.scalar(1f32), w.sizes(&ty.shape[axis..])?]),
    };
    let node = w.node("LayerNormalization", [call.value("x"), weight].into_iter().chain(own("bias")));
    Ok(node.attribute("axis", axis).attribute("epsilon", call.float("epsilon")).output())
}
