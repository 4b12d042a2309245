//! Rewrites the instructions that Cranelift lacks, or would make into calls, in terms of those that it has.
//! ```text
//! c = reduce add a   ->  b = add a, (shuffle a, [1, 0]);  c = extract b, 0
//! ```

use std::borrow::Cow;

use cranelift_codegen::isa::TargetIsa;
use tenlift_core::Architecture;

use crate::ir::{BinaryOp, Builder, Condition, Conversion, Extent, Function, Inst, Lane, Type, UnaryOp, Value};

/// `function` with legal instructions only.
pub(super) fn legalize<'a>(function: &'a Function, isa: &dyn TargetIsa) -> Cow<'a, Function> {
    if !function.any(|value| !is_legal(function, &function[value], function.ty(value), isa)) {
        return Cow::Borrowed(function);
    }
    Cow::Owned(function.rewrite(|b, inst, ty| {
        if is_legal(b.function(), &inst, ty, isa) { b.push(inst, ty) } else { expand(b, inst, ty) }
    }))
}

/// Whether every lane of `value` is known to be the same.
fn is_uniform(function: &Function, value: Value) -> bool {
    !function.ty(value).is_vector() || matches!(function[value], Inst::Constant(_) | Inst::Splat(_))
}

fn is_legal(function: &Function, inst: &Inst, ty: Type, isa: &dyn TargetIsa) -> bool {
    use {BinaryOp::*, Conversion::*, UnaryOp::*};
    match *inst {
        Inst::Unary(Floor | Ceil | Trunc | Nearest, _) => isa.has_round(),
        Inst::Binary(Shl | Shr | ShrUnsigned, _, count) => is_uniform(function, count),
        // Cranelift's optimiser would see to these, but it does not run on every function.
        Inst::Binary(Mul, _, factor) => ty.is_float() || !function.constant(factor).is_some_and(u64::is_power_of_two),
        Inst::Binary(Div | Rem | DivUnsigned | RemUnsigned, _, divisor) => {
            ty.is_float() || function.integer(divisor).is_none_or(|divisor| divisor <= 0)
        }
        Inst::Convert(HalfToFloat | FloatToHalf, _) | Inst::Reduce(..) | Inst::Gather { .. } => false,
        Inst::Convert(FloatToInt | FloatToUnsigned | FloatToIntInRange, _) => {
            !(function.target.architecture == Architecture::X86_64 && ty.is_vector() && ty.lane == Lane::I64)
        }
        Inst::Load { extent, .. } | Inst::Store { extent, .. } => matches!(extent, Extent::All | Extent::Broadcast),
        _ => true,
    }
}

fn expand(b: &mut Builder, inst: Inst, ty: Type) -> Value {
    match inst {
        Inst::Unary(op, a) => round(b, op, a),
        Inst::Binary(op, x, y) if let Some(constant) = b.function().constant(y) => match op {
            BinaryOp::Mul => b.multiply_by_constant(x, constant),
            _ => b.divide_by_constant(op, x, constant),
        },
        Inst::Binary(op, x, y) => b.map_lanes(ty, &[x, y], |b, lanes| b.binary(op, lanes[0], lanes[1])),
        Inst::Convert(Conversion::HalfToFloat, a) => half_to_float(b, a),
        Inst::Convert(Conversion::FloatToHalf, a) => float_to_half(b, a),
        Inst::Convert(conversion, a) => b.map_lanes(ty, &[a], |b, lanes| b.convert(conversion, ty.lane, lanes[0])),
        Inst::Reduce(op, vector) => b.reduce_by_shuffles(vector, |b, x, y| b.binary(op, x, y)),
        _ => b.access_by_lanes(inst, ty),
    }
}

/// Rounds by adding a number so large that no fraction is left.
fn round(b: &mut Builder, op: UnaryOp, a: Value) -> Value {
    let ty = b.ty(a);
    let large = b.float(ty, if ty.lane == Lane::F32 { 1.0 / f64::from(f32::EPSILON) } else { 1.0 / f64::EPSILON });
    let (one, magnitude) = (b.float(ty, 1.0), b.unary(UnaryOp::Abs, a));
    let sign = b.xor(a, magnitude);
    let shifted = b.add(magnitude, large);
    let nearest = b.sub(shifted, large);
    let signed = b.or(nearest, sign);
    let rounded = match op {
        UnaryOp::Nearest => nearest,
        UnaryOp::Ceil => {
            let (short, next) = (b.less(signed, a), b.add(signed, one));
            b.select(short, next, signed)
        }
        _ => {
            let (exact, guess) = if op == UnaryOp::Floor { (a, signed) } else { (magnitude, nearest) };
            let (past, previous) = (b.less(exact, guess), b.sub(guess, one));
            b.select(past, previous, guess)
        }
    };
    let (has_fraction, rounded) = (b.less(magnitude, large), b.or(rounded, sign));
    b.select(has_fraction, rounded, a)
}

/// The difference between the exponent biases of `f32` and `f16`, in the exponent field of an `f32`.
const REBIAS: i64 = (127 - 15) << 23;

fn half_to_float(b: &mut Builder, half: Value) -> Value {
    let (ty, float) = (b.ty(half), b.ty(half).float());
    let magnitude = b.binary_with(BinaryOp::And, half, 0x7fff);
    let moved = b.binary_with(BinaryOp::Shl, magnitude, 13);
    let normal = b.binary_with(BinaryOp::Add, moved, REBIAS);

    // A subnormal half counts units of 2^-24. Converting the count avoids arithmetic on subnormals, which is slow.
    let (count, unit) = (b.convert(Conversion::IntToFloat, Lane::F32, magnitude), b.float(float, 2f64.powi(-24)));
    let subnormal = b.mul(count, unit);
    let subnormal = b.bitcast(Lane::I32, subnormal);
    let (least_normal, greatest) = (b.integer(ty, 0x400), b.integer(ty, 0x7bff));
    let is_subnormal = b.less(magnitude, least_normal);
    let finite = b.select(is_subnormal, subnormal, normal);

    let is_special = b.less(greatest, magnitude);
    let exponent = b.binary_with(BinaryOp::And, is_special, 0x7f80_0000);
    let sign = b.xor(half, magnitude);
    let sign = b.binary_with(BinaryOp::Shl, sign, 16);
    let bits = b.or(finite, exponent);
    let bits = b.or(bits, sign);
    b.bitcast(Lane::F32, bits)
}

fn float_to_half(b: &mut Builder, a: Value) -> Value {
    let ty = b.ty(a);
    let (magnitude, past_greatest) = (b.unary(UnaryOp::Abs, a), b.float(ty, 65536.0));
    let bounded = b.min(magnitude, past_greatest);
    let bits = b.bitcast(Lane::I32, bounded);

    let odd = b.binary_with(BinaryOp::ShrUnsigned, bits, 13);
    let odd = b.binary_with(BinaryOp::And, odd, 1);
    let biased = b.binary_with(BinaryOp::Add, bits, 0xfff - REBIAS);
    let biased = b.add(biased, odd);
    let normal = b.binary_with(BinaryOp::ShrUnsigned, biased, 13);

    // The last place of 0.5 is worth 2^-24, so the addition rounds to a subnormal half.
    let (one_half, least_normal) = (b.float(ty, 0.5), b.float(ty, 2f64.powi(-14)));
    let sum = b.add(bounded, one_half);
    let sum = b.bitcast(Lane::I32, sum);
    let subnormal = b.binary_with(BinaryOp::Sub, sum, 0.5f32.to_bits().into());
    let is_subnormal = b.less(bounded, least_normal);
    let half = b.select(is_subnormal, subnormal, normal);

    // NaN was bounded like infinity, and lacks only its quiet bit.
    let is_nan = b.compare(Condition::Unordered, a, a);
    let quiet = b.binary_with(BinaryOp::And, is_nan, 0x200);
    let sign = b.bitcast(Lane::I32, a);
    let sign = b.binary_with(BinaryOp::ShrUnsigned, sign, 16);
    let sign = b.binary_with(BinaryOp::And, sign, 0x8000);
    let half = b.or(half, quiet);
    b.or(half, sign)
}
