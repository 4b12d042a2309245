//! The operations of the loop IR on every dtype, in the vector IR's 32-bit and 64-bit lanes. So `a + b` on `u8`
//! becomes `(a + b) & 255` on `i32`, and `a * b` on `bool` becomes `a & b` on masks.

use tenlift_core::{Architecture, Category, DType, DotProduct, Scalar};
use tenlift_loops::{BinaryOp, Expr, ExprId, ReduceOp, UnaryOp};

use super::Lowerer;
use super::pack::Pack;
use crate::ir::{self, Builder, Condition, Conversion, Lane, Value, Values};
use crate::math;

impl Lowerer<'_> {
    /// `op` on each of `operands`. A math function's steps on them are interleaved.
    pub(super) fn unary(&mut self, op: UnaryOp, dtype: DType, operands: &[Pack]) -> Vec<Pack> {
        let simple = match op {
            UnaryOp::Abs if !dtype.is_signed() && !dtype.is_float() => return operands.to_vec(),
            UnaryOp::Neg => ir::UnaryOp::Neg,
            UnaryOp::Abs => ir::UnaryOp::Abs,
            UnaryOp::Not => ir::UnaryOp::Not,
            UnaryOp::Floor => ir::UnaryOp::Floor,
            UnaryOp::Ceil => ir::UnaryOp::Ceil,
            UnaryOp::Trunc => ir::UnaryOp::Trunc,
            UnaryOp::Round => ir::UnaryOp::Nearest,
            UnaryOp::Sqrt => ir::UnaryOp::Sqrt,
            _ => return self.together([operands], |builder, [x]| math::unary(builder, op, x).to_vec()),
        };
        let apply = |builder: &mut Builder, value| {
            let result = builder.unary(simple, value);
            wrap(builder, dtype, result)
        };
        operands.iter().map(|&operand| self.map(operand, apply)).collect()
    }

    /// `op` on each pair of `a` and `b`, which are of `dtype`.
    pub(super) fn binary(&mut self, op: BinaryOp, dtype: DType, a: &[Pack], b: &[Pack]) -> Vec<Pack> {
        if matches!(op, BinaryOp::Pow | BinaryOp::Atan2) || op == BinaryOp::Rem && dtype.is_float() {
            return self.together([a, b], |builder, [a, b]| {
                let results = if dtype.is_integer() {
                    a.iter().zip(b).map(|(&a, &b)| math::integer_power(builder, a, b, dtype.is_signed())).collect()
                } else {
                    math::binary(builder, op, a, b).to_vec()
                };
                results.into_iter().map(|result| wrap(builder, dtype, result)).collect()
            });
        }
        a.iter().zip(b).map(|(&a, &b)| self.combine(op, dtype, a, b)).collect()
    }

    /// If `a` is an 8-bit integer as `f32` and `b` a constant: the two parts of the reciprocal of `b`, provided that
    /// [`Lowerer::times_parts`] then gives the correctly rounded quotient for all 256 values.
    pub(super) fn exact_reciprocal(&self, a: ExprId, b: ExprId) -> Option<[f32; 2]> {
        let (&Expr::Cast(DType::F32, byte), &Expr::Constant(divisor)) = (&self.tables[a], &self.tables[b]) else {
            return None;
        };
        let (dtype, divisor) = (self.tables.dtype(byte), divisor.to::<f32>());
        let high = divisor.recip();
        let low = (f64::from(divisor).recip() - f64::from(high)) as f32;
        let exact = |x: f32| x.mul_add(high, x * low).to_bits() == (x / divisor).to_bits();
        let mut values = (0..256).map(|bits| Scalar::from_bits(dtype, bits).to::<f32>());
        (self.survey.target.fma && dtype.size() == 1 && low != 0.0 && values.all(exact)).then_some([high, low])
    }

    /// `x * high + x * low`, which takes a third of the time of a division.
    pub(super) fn times_parts(&mut self, x: Pack, parts: [f32; 2]) -> Pack {
        self.map(x, |builder, x| {
            let [high, low] = parts.map(|part| builder.float(builder.ty(x), part.into()));
            let rest = builder.mul(x, low);
            builder.mul_add(x, high, rest)
        })
    }

    /// Applies a function of several registers at once to all the registers of `operands`.
    fn together<const N: usize>(
        &mut self,
        operands: [&[Pack]; N],
        function: impl FnOnce(&mut Builder, [&[Value]; N]) -> Vec<Value>,
    ) -> Vec<Pack> {
        let vector = operands.iter().copied().flatten().any(|&pack| self.is_vector(pack));
        let operands: [Vec<Pack>; N] =
            operands.map(|packs| packs.iter().map(|&pack| if vector { self.spread(pack) } else { pack }).collect());
        let registers: [Values; N] = operands.each_ref().map(|all| all.iter().flat_map(|pack| pack.parts()).collect());
        let mut results = function(&mut self.builder, registers.each_ref().map(|values| &values[..])).into_iter();
        operands[0].iter().map(|pack| pack.refill(&mut results)).collect()
    }

    /// Any operation on two values but a math function.
    pub(super) fn combine(&mut self, op: BinaryOp, dtype: DType, a: Pack, b: Pack) -> Pack {
        match dtype.category() {
            Category::Bool => {
                let masks = self.alike(a, b);
                self.zip(masks, |builder, [a, b]| logical(builder, op, a, b))
            }
            Category::Integer => self.zip([a, b], |builder, [a, b]| integer(builder, op, dtype, a, b)),
            Category::Float | Category::Complex => self.zip([a, b], |builder, [a, b]| float(builder, op, a, b)),
        }
    }

    /// The lanes of a vector combined into a scalar.
    pub(super) fn reduce_lanes(&mut self, op: ReduceOp, dtype: DType, pack: Pack) -> Pack {
        let whole = pack.high.map_or(pack, |high| self.combine(op.binary(), dtype, pack.low.into(), high.into())).low;
        let builder = &mut self.builder;
        let unsigned = dtype.is_integer() && !dtype.is_signed();
        let operation = match op {
            ReduceOp::Mul | ReduceOp::Min if dtype == DType::Bool => ir::BinaryOp::And,
            ReduceOp::Add | ReduceOp::Max if dtype == DType::Bool => ir::BinaryOp::Or,
            ReduceOp::Add => ir::BinaryOp::Add,
            ReduceOp::Mul => ir::BinaryOp::Mul,
            ReduceOp::Min if unsigned => ir::BinaryOp::MinUnsigned,
            ReduceOp::Max if unsigned => ir::BinaryOp::MaxUnsigned,
            ReduceOp::Min => ir::BinaryOp::Min,
            ReduceOp::Max => ir::BinaryOp::Max,
            ReduceOp::And => ir::BinaryOp::And,
            ReduceOp::Or => ir::BinaryOp::Or,
        };
        let result = builder.reduce(operation, whole);
        if dtype.is_float() && matches!(op, ReduceOp::Min | ReduceOp::Max) {
            let nans = builder.compare(Condition::Unordered, whole, whole);
            let nans = builder.bitcast(builder.ty(whole).lane, nans);
            let nan = builder.reduce(ir::BinaryOp::Or, nans);
            return builder.or(result, nan).into();
        }
        wrap(builder, dtype, result).into()
    }
}

/// Cuts a lane to the width of `dtype`, if that is a narrow integer, and extends it again.
pub(super) fn wrap(builder: &mut Builder, dtype: DType, value: Value) -> Value {
    if !dtype.is_integer() || dtype.size() >= 4 {
        return value;
    }
    if !dtype.is_signed() {
        return builder.binary_with(ir::BinaryOp::And, value, (1 << dtype.bits()) - 1);
    }
    let spare = i64::from(32 - dtype.bits());
    let high = builder.binary_with(ir::BinaryOp::Shl, value, spare);
    builder.binary_with(ir::BinaryOp::Shr, high, spare)
}

fn logical(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    match op {
        BinaryOp::And | BinaryOp::Mul | BinaryOp::Min => builder.and(a, b),
        BinaryOp::Or | BinaryOp::Add | BinaryOp::Max => builder.or(a, b),
        BinaryOp::Eq => builder.equal(a, b),
        BinaryOp::Lt => builder.and_not(b, a),
        BinaryOp::Le => {
            let greater = builder.and_not(a, b);
            builder.unary(ir::UnaryOp::Not, greater)
        }
        _ => builder.xor(a, b),
    }
}

fn float(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    match op {
        BinaryOp::Add => builder.add(a, b),
        BinaryOp::Sub => builder.sub(a, b),
        BinaryOp::Mul => builder.mul(a, b),
        BinaryOp::Div => builder.binary(ir::BinaryOp::Div, a, b),
        BinaryOp::Min => extreme(builder, ir::BinaryOp::Min, a, b),
        BinaryOp::Max => extreme(builder, ir::BinaryOp::Max, a, b),
        BinaryOp::Eq => builder.equal(a, b),
        BinaryOp::Ne => builder.not_equal(a, b),
        BinaryOp::Lt => builder.less(a, b),
        BinaryOp::Le => builder.less_or_equal(a, b),
        _ => unreachable!("`{}` is no simple operation on floats", op.name()),
    }
}

/// The minimum or maximum that is NaN if either operand is. x86's instruction sees to that only for its second one.
fn extreme(builder: &mut Builder, op: ir::BinaryOp, a: Value, b: Value) -> Value {
    if builder.target().architecture == Architecture::AArch64 {
        let op = if op == ir::BinaryOp::Min { ir::BinaryOp::MinOrNan } else { ir::BinaryOp::MaxOrNan };
        return builder.binary(op, a, b);
    }
    let lane = builder.ty(a).lane;
    let is_number = |value| match builder.function().constant(value) {
        Some(bits) if lane == Lane::F32 => !f32::from_bits(bits as u32).is_nan(),
        Some(bits) => !f64::from_bits(bits).is_nan(),
        None => false,
    };
    if is_number(a) {
        return builder.binary(op, a, b);
    }
    if is_number(b) {
        return builder.binary(op, b, a);
    }
    // So the first is tested, and its mask is or-ed in: all ones is a NaN. The one tested is `b`, which keeps the test
    // off the chain of a reduction into `a`, unless `a` comes from outside the loop and can be tested there.
    let (a, b) = if builder.depth_of(a) < builder.depth_of(b) { (b, a) } else { (a, b) };
    let (result, nan) = (builder.binary(op, b, a), builder.compare(Condition::Unordered, b, b));
    let nan = builder.bitcast(lane, nan);
    builder.or(result, nan)
}

fn integer(builder: &mut Builder, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
    use ir::BinaryOp as Op;
    // A narrow unsigned integer is never negative in its lane, so the cheaper signed instructions serve.
    let unsigned = matches!(dtype, DType::U32 | DType::U64);
    let result = match op {
        BinaryOp::Add => builder.add(a, b),
        BinaryOp::Sub => builder.sub(a, b),
        BinaryOp::Mul => builder.mul(a, b),
        BinaryOp::Div | BinaryOp::Rem => divide(builder, op, dtype, a, b),
        BinaryOp::DotPairs => dot_pairs(builder, a, b),
        BinaryOp::DotQuads => dot_quads(builder, DotProduct::Quads, a, b),
        BinaryOp::DotSmallQuads => dot_quads(builder, DotProduct::SmallQuads, a, b),
        BinaryOp::DotHalves | BinaryOp::DotNormalHalves => return dot_halves(builder, op, a, b),
        BinaryOp::Shl => shift(builder, Op::Shl, dtype, a, b),
        BinaryOp::Shr => return shift(builder, if dtype.is_signed() { Op::Shr } else { Op::ShrUnsigned }, dtype, a, b),
        BinaryOp::Min => return builder.binary(if unsigned { Op::MinUnsigned } else { Op::Min }, a, b),
        BinaryOp::Max => return builder.binary(if unsigned { Op::MaxUnsigned } else { Op::Max }, a, b),
        BinaryOp::And => return builder.and(a, b),
        BinaryOp::Or => return builder.or(a, b),
        BinaryOp::Xor => return builder.xor(a, b),
        BinaryOp::Eq => return builder.equal(a, b),
        BinaryOp::Ne => return builder.not_equal(a, b),
        BinaryOp::Lt => return builder.compare(if unsigned { Condition::LtUnsigned } else { Condition::Lt }, a, b),
        BinaryOp::Le => return builder.compare(if unsigned { Condition::LeUnsigned } else { Condition::Le }, a, b),
        BinaryOp::Pow | BinaryOp::Atan2 => unreachable!("`{}` is no simple operation on integers", op.name()),
    };
    wrap(builder, dtype, result)
}

fn dot_pairs(builder: &mut Builder, a: Value, b: Value) -> Value {
    if builder.ty(a).is_vector() {
        return builder.binary(ir::BinaryOp::DotPairs, a, b);
    }
    let lows = [a, b].map(|pair| wrap(builder, DType::I16, pair));
    let highs = [a, b].map(|pair| builder.binary_with(ir::BinaryOp::Shr, pair, 16));
    let [low, high] = [lows, highs].map(|[a, b]| builder.mul(a, b));
    builder.add(low, high)
}

fn dot_halves(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    use ir::BinaryOp::*;
    if op == BinaryOp::DotNormalHalves && builder.ty(a).is_vector() && builder.target().dots_halves {
        let [a, b] = [a, b].map(|pair| builder.bitcast(Lane::F32, pair));
        return builder.binary(DotHalves, a, b);
    }
    // A `bf16` is the high half of an `f32`.
    let [[a_low, a_high], [b_low, b_high]] = [a, b].map(|pair| {
        let halves = [builder.binary_with(Shl, pair, 16), builder.binary_with(And, pair, 0xffff_0000)];
        halves.map(|half| builder.bitcast(Lane::F32, half))
    });
    let high = builder.mul(a_high, b_high);
    builder.mul_add(a_low, b_low, high)
}

fn dot_quads(builder: &mut Builder, kind: DotProduct, a: Value, b: Value) -> Value {
    use ir::BinaryOp::*;
    let best = builder.target().dot_product;
    if builder.ty(a).is_vector() && best >= kind {
        return builder.binary(if best == DotProduct::Quads { DotQuads } else { DotSmallQuads }, a, b);
    }
    // The even bytes make one pair of `i16`s, and the odd bytes another. A signed byte keeps its sign in the high half
    // of an `i16`, which makes the sum 256 times too large.
    let (odd_of_a, even_of_b) = (builder.binary_with(ShrUnsigned, a, 8), builder.binary_with(Shl, b, 8));
    let [even, odd] = [(a, even_of_b), (odd_of_a, b)].map(|(a, b)| {
        let (a, b) = (builder.binary_with(And, a, 0x00ff_00ff), builder.binary_with(And, b, 0xff00_ff00));
        dot_pairs(builder, a, b)
    });
    let sum = builder.add(even, odd);
    builder.binary_with(Shr, sum, 8)
}

fn shift(builder: &mut Builder, op: ir::BinaryOp, dtype: DType, a: Value, count: Value) -> Value {
    let ty = builder.ty(a);
    let most = builder.integer(ty, i64::from(dtype.bits()) - 1);
    let limited = builder.binary(ir::BinaryOp::MinUnsigned, count, most);
    let shifted = builder.binary(op, a, limited);
    if op == ir::BinaryOp::Shr {
        return shifted;
    }
    let in_range = builder.equal(limited, count);
    builder.and(shifted, in_range)
}

/// No processor divides vectors of integers, but a float with enough digits gives the exact quotient.
fn divide(builder: &mut Builder, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
    use ir::BinaryOp as Op;
    let ty = builder.ty(a);
    let (quotient, remainder) = if dtype.is_signed() { (Op::Div, Op::Rem) } else { (Op::DivUnsigned, Op::RemUnsigned) };
    let by_lanes = |builder: &mut Builder| builder.divide(if op == BinaryOp::Div { quotient } else { remainder }, a, b);
    if !ty.is_vector() || dtype == DType::U32 {
        return by_lanes(builder);
    }
    let zero = builder.integer(ty, 0);
    let undefined = builder.equal(b, zero);
    if dtype.size() == 8 {
        // Nearly all 64-bit numbers have few enough digits too.
        let [high_a, high_b] = [a, b].map(|value| {
            let moved = builder.binary_with(Op::Add, value, if dtype.is_signed() { 1 << 50 } else { 0 });
            builder.binary_with(Op::ShrUnsigned, moved, 51)
        });
        let high = builder.or(high_a, high_b);
        let is_large = builder.not_equal(high, zero);
        let any_large = builder.any(is_large);
        builder.begin_if(any_large, true);
        let exact = by_lanes(builder);
        builder.begin_else(&[exact]);
        let quick = divide_as_floats(builder, op, a, b);
        let quick = builder.and_not(quick, undefined);
        return builder.end_if(&[quick])[0];
    }
    let quotient = if dtype.size() < 4 {
        let [a, b] = [a, b].map(|value| builder.convert(Conversion::IntToFloat, Lane::F32, value));
        let quotient = builder.binary(Op::Div, a, b);
        builder.convert(Conversion::FloatToIntInRange, Lane::I32, quotient)
    } else {
        let [low, high] = [false, true].map(|high| {
            let [a, b] = [a, b].map(|value| builder.widen(Conversion::IntToFloat, value, high));
            let quotient = builder.binary(Op::Div, a, b);
            super::cast::low_bits_of_truncated(builder, quotient)
        });
        builder.narrow(Conversion::Wrap, low, high)
    };
    let product = builder.mul(quotient, b);
    let result = if op == BinaryOp::Div { quotient } else { builder.sub(a, product) };
    builder.and_not(result, undefined)
}

/// For `i64`s below 2^51 in magnitude. The last bits of a float near 1.5 * 2^52 are its distance from that number.
fn divide_as_floats(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    let anchor = builder.float(builder.vector_type(Lane::F64), (3u64 << 51) as f64);
    let anchor_bits = builder.bitcast(Lane::I64, anchor);
    let [a, b] = [a, b].map(|value| {
        let bits = builder.add(value, anchor_bits);
        let moved = builder.bitcast(Lane::F64, bits);
        builder.sub(moved, anchor)
    });
    let quotient = builder.binary(ir::BinaryOp::Div, a, b);
    let mut result = builder.unary(ir::UnaryOp::Trunc, quotient);
    if op == BinaryOp::Rem {
        let product = builder.mul(result, b);
        result = builder.sub(a, product);
    }
    let bits = super::cast::low_bits_of_truncated(builder, result);
    builder.sub(bits, anchor_bits)
}
