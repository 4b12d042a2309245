//! Conversions between dtypes, as [`Scalar::cast`] defines them, in steps that the vector IR has. So `f16` to `u8`
//! becomes `half_to_float`, then `float_to_int`, then `& 255`.

use tenlift_core::{Category, DType, Scalar};

use super::Lowerer;
use super::arithmetic::wrap;
use super::pack::{Pack, lane_for};
use crate::ir::{BinaryOp, Builder, Conversion, Lane, UnaryOp, Value};

impl Lowerer<'_> {
    pub(super) fn cast(&mut self, from: DType, to: DType, pack: Pack) -> Pack {
        use Category::*;
        let lane = lane_for(to);
        match (from.category(), to.category()) {
            _ if from == to => pack,
            (Complex, _) | (_, Complex) => unreachable!("loops hold no complex numbers"),
            _ if from.is_half() => {
                let float = self.map(pack, |builder, bits| match from {
                    DType::F16 => builder.convert(Conversion::HalfToFloat, Lane::F32, bits),
                    _ => builder.bfloat_to_float(bits),
                });
                self.cast(DType::F32, to, float)
            }
            (Bool, _) => {
                let (mask, one) = (self.resize(pack, lane), self.constant(Scalar::of(to, 1)));
                self.zip([mask, one], |builder, [mask, one]| {
                    let mask = builder.bitcast(lane, mask);
                    builder.and(mask, one)
                })
            }
            _ if to.is_half() => {
                let float = self.cast(from, DType::F32, pack);
                self.map(float, |builder, float| match to {
                    DType::F16 => builder.convert(Conversion::FloatToHalf, Lane::I32, float),
                    _ => builder.float_to_bfloat(float),
                })
            }
            (_, Bool) => self.map(pack, |builder, value| {
                let zero = builder.constant(builder.ty(value), 0);
                builder.not_equal(value, zero)
            }),
            (Integer, Integer) if from == DType::U32 && to.size() == 8 => {
                self.widen(Conversion::ZeroExtend, lane, pack)
            }
            (Integer, Integer) => {
                let resized = self.resize(pack, lane);
                let fits = from.size() < to.size() && (to.is_signed() || !from.is_signed());
                if fits { resized } else { self.map(resized, |builder, value| wrap(builder, to, value)) }
            }
            (Float, Float) if to == DType::F64 => self.widen(Conversion::Promote, lane, pack),
            (Float, Float) => self.narrow(Conversion::Demote, lane, pack),
            (Integer, Float) => self.integer_to_float(from, lane, pack),
            (Float, Integer) => {
                let integer = self.float_to_integer(to, pack);
                self.map(integer, |builder, value| wrap(builder, to, value))
            }
        }
    }

    /// The same bits as another dtype of the same size.
    pub(super) fn bitcast(&mut self, from: DType, to: DType, pack: Pack) -> Pack {
        let extended_as = if to.is_half() { DType::U16 } else { to };
        self.map(pack, |builder, value| {
            let bits = builder.bitcast(lane_for(to), value);
            if from.is_signed() == to.is_signed() { bits } else { wrap(builder, extended_as, bits) }
        })
    }

    fn integer_to_float(&mut self, from: DType, lane: Lane, pack: Pack) -> Pack {
        let unsigned = matches!(from, DType::U32 | DType::U64);
        let conversion = if unsigned { Conversion::UnsignedToFloat } else { Conversion::IntToFloat };
        if !self.is_vector(pack) || self.lane(pack).bytes() == lane.bytes() {
            return self.map(pack, |builder, value| builder.convert(conversion, lane, value));
        }
        match from {
            DType::U32 => {
                let wide = self.widen(Conversion::ZeroExtend, Lane::I64, pack);
                self.integer_to_float(DType::U64, lane, wide)
            }
            // By way of `f64` these would be rounded twice. But nearly all of them are small.
            DType::I64 | DType::U64 => {
                let narrow = self.narrow(Conversion::Wrap, Lane::I32, pack);
                let (extension, bits) =
                    if unsigned { (Conversion::ZeroExtend, i32::MAX) } else { (Conversion::SignExtend, -1) };
                let narrow = self.map(narrow, |builder, value| builder.binary_with(BinaryOp::And, value, bits.into()));
                let restored = self.widen(extension, Lane::I64, narrow);
                let lost = self.zip([pack, restored], |builder, [a, b]| builder.not_equal(a, b));
                let (any_lost, quick) =
                    (self.any(lost), self.builder.convert(Conversion::IntToFloat, lane, narrow.low));
                self.builder.begin_if(any_lost, true);
                let exact = self.by_lanes(lane, self.lanes, |this, position| {
                    let integer = this.extract(pack, position);
                    this.builder.convert(conversion, lane, integer)
                });
                self.builder.begin_else(&[exact.low]);
                self.builder.end_if(&[quick])[0].into()
            }
            _ => self.widen(conversion, lane, pack),
        }
    }

    /// Saturates at the range of `to`, or of `i32` if `to` is narrower.
    fn float_to_integer(&mut self, to: DType, pack: Pack) -> Pack {
        let (lane, unsigned) = (lane_for(to), matches!(to, DType::U32 | DType::U64));
        let conversion = if unsigned { Conversion::FloatToUnsigned } else { Conversion::FloatToInt };
        if !self.is_vector(pack) || self.lane(pack).bytes() == lane.bytes() {
            return self.map(pack, |builder, value| builder.convert(conversion, lane, value));
        }
        if lane == Lane::I64 {
            let wide = self.widen(Conversion::Promote, Lane::F64, pack);
            return self.float_to_integer(to, wide);
        }
        let range = if unsigned { [0.0, u32::MAX.into()] } else { [i32::MIN.into(), i32::MAX.into()] };
        let wide = self.map(pack, |builder, value| {
            let ty = builder.ty(value);
            let [least, greatest] = range.map(|limit| builder.float(ty, limit));
            let clamped = builder.max(value, least);
            let clamped = builder.min(clamped, greatest);
            let (bits, is_number) = (low_bits_of_truncated(builder, clamped), builder.equal(value, value));
            builder.and(bits, is_number)
        });
        self.narrow(Conversion::Wrap, lane, wide)
    }
}

/// An `i64` whose low 32 bits are those of the whole part of an `f64` below 2^51 in magnitude.
pub(super) fn low_bits_of_truncated(builder: &mut Builder, value: Value) -> Value {
    let (whole, anchor) = (builder.unary(UnaryOp::Trunc, value), builder.float(builder.ty(value), (3u64 << 51) as f64));
    let aligned = builder.add(whole, anchor);
    builder.bitcast(Lane::I64, aligned)
}
