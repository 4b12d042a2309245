//! Translates the pure instructions, in the forms that Cranelift matches to single machine instructions.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, types};

use super::translate::{Translator, clif_type};
use crate::ir::{BinaryOp, Condition, Conversion, Inst, Lane, Type, UnaryOp, Value};

impl Translator<'_> {
    pub fn compute(&mut self, inst: &Inst, ty: Type) -> clif::Value {
        match *inst {
            Inst::Unary(op, a) => self.unary(op, a, ty),
            Inst::Binary(op @ (BinaryOp::Shl | BinaryOp::Shr | BinaryOp::ShrUnsigned), a, count) => {
                self.shift(op, a, count)
            }
            Inst::Binary(op, a, b) => {
                let (a, b) = (self.value(a), self.value(b));
                if ty.is_float() { self.float_binary(op, a, b, ty) } else { self.integer_binary(op, a, b) }
            }
            Inst::MulAdd(a, b, c) => {
                let (a, b, c) = (self.value(a), self.value(b), self.value(c));
                if self.source.target.fma && self.isa.has_native_fma() {
                    return self.builder.ins().fma(a, b, c);
                }
                let product = self.builder.ins().fmul(a, b);
                self.builder.ins().fadd(product, c)
            }
            Inst::Compare(condition, a, b) => {
                let holds = self.compare(condition, a, b);
                if ty.is_vector() { holds } else { self.builder.ins().bmask(clif_type(ty), holds) }
            }
            Inst::Select(mask, a, b) => {
                let mask = if ty.is_vector() { self.value(mask) } else { self.truth(mask) };
                let (a, b) = (self.value(a), self.value(b));
                self.select(mask, a, b, ty)
            }
            Inst::Convert(conversion, a) => self.convert(conversion, a, ty),
            Inst::Widen { conversion, value, high } => self.widen(conversion, value, high),
            Inst::Narrow(conversion, low, high) => {
                let (low, high) = (self.value(low), self.value(high));
                let narrowed = if conversion == Conversion::Demote {
                    let (low, high) = (self.builder.ins().fvdemote(low), self.builder.ins().fvdemote(high));
                    self.shuffle(low, high, [0, 1, 4, 5])
                } else {
                    self.shuffle(low, high, [0, 2, 4, 6])
                };
                self.cast(clif_type(ty), narrowed)
            }
            Inst::Splat(a) => {
                let a = self.value(a);
                self.builder.ins().splat(clif_type(ty), a)
            }
            Inst::Extract(vector, lane) => {
                let vector = self.value(vector);
                self.builder.ins().extractlane(vector, lane)
            }
            Inst::Insert(vector, scalar, lane) => {
                let (vector, scalar) = (self.value(vector), self.value(scalar));
                self.builder.ins().insertlane(vector, scalar, lane)
            }
            Inst::Shuffle(a, b, ref sources) => {
                let (a, b, words) = (self.value(a), self.value(b), ty.lane.bytes() / 4);
                let word = |at: usize| sources[at / words] * words as u8 + (at % words) as u8;
                let shuffled = self.shuffle(a, b, std::array::from_fn(word));
                self.cast(clif_type(ty), shuffled)
            }
            Inst::MaskBits(mask) => {
                let mask = self.value(mask);
                self.builder.ins().vhigh_bits(types::I32, mask)
            }
            _ => unreachable!("{inst:?} is not legal, or not pure"),
        }
    }

    /// A mask for vectors, and 0 or 1 for scalars.
    pub fn compare(&mut self, condition: Condition, a: Value, b: Value) -> clif::Value {
        let is_float = self.source.ty(a).is_float();
        let (a, b) = (self.value(a), self.value(b));
        let ins = self.builder.ins();
        match (condition, is_float) {
            (Condition::Eq, true) => ins.fcmp(FloatCC::Equal, a, b),
            (Condition::Ne, true) => ins.fcmp(FloatCC::NotEqual, a, b),
            (Condition::Lt, true) => ins.fcmp(FloatCC::LessThan, a, b),
            (Condition::Le, true) => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            (Condition::Unordered, _) => ins.fcmp(FloatCC::Unordered, a, b),
            (Condition::Eq, false) => ins.icmp(IntCC::Equal, a, b),
            (Condition::Ne, false) => ins.icmp(IntCC::NotEqual, a, b),
            (Condition::Lt, false) => ins.icmp(IntCC::SignedLessThan, a, b),
            (Condition::Le, false) => ins.icmp(IntCC::SignedLessThanOrEqual, a, b),
            (Condition::LtUnsigned, _) => ins.icmp(IntCC::UnsignedLessThan, a, b),
            (Condition::LeUnsigned, _) => ins.icmp(IntCC::UnsignedLessThanOrEqual, a, b),
        }
    }

    fn select(&mut self, mask: clif::Value, a: clif::Value, b: clif::Value, ty: Type) -> clif::Value {
        if !ty.is_vector() {
            return self.builder.ins().select(mask, a, b);
        }
        let mask = self.cast(clif_type(ty), mask);
        self.builder.ins().bitselect(mask, a, b)
    }

    fn unary(&mut self, op: UnaryOp, a: Value, ty: Type) -> clif::Value {
        let a = self.value(a);
        let ins = self.builder.ins();
        match op {
            UnaryOp::Neg if ty.is_float() => ins.fneg(a),
            UnaryOp::Abs if ty.is_float() => ins.fabs(a),
            UnaryOp::Neg => ins.ineg(a),
            UnaryOp::Abs => ins.iabs(a),
            UnaryOp::Not => {
                let bits = self.cast(clif_type(ty.integer()), a);
                let complement = self.builder.ins().bnot(bits);
                self.cast(clif_type(ty), complement)
            }
            UnaryOp::Sqrt => ins.sqrt(a),
            UnaryOp::Floor => ins.floor(a),
            UnaryOp::Ceil => ins.ceil(a),
            UnaryOp::Trunc => ins.trunc(a),
            UnaryOp::Nearest => ins.nearest(a),
        }
    }

    fn float_binary(&mut self, op: BinaryOp, a: clif::Value, b: clif::Value, ty: Type) -> clif::Value {
        match op {
            BinaryOp::Add => self.builder.ins().fadd(a, b),
            BinaryOp::Sub => self.builder.ins().fsub(a, b),
            BinaryOp::Mul => self.builder.ins().fmul(a, b),
            BinaryOp::Div => self.builder.ins().fdiv(a, b),
            BinaryOp::MinOrNan => self.builder.ins().fmin(a, b),
            BinaryOp::MaxOrNan => self.builder.ins().fmax(a, b),
            BinaryOp::Min | BinaryOp::Max => {
                let (low, high) = if op == BinaryOp::Min { (a, b) } else { (b, a) };
                let ordered = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
                self.select(ordered, a, b, ty)
            }
            // Not every target has the bit operations for floats.
            _ => {
                let (a, b) = (self.cast(clif_type(ty.integer()), a), self.cast(clif_type(ty.integer()), b));
                let bits = self.integer_binary(op, a, b);
                self.cast(clif_type(ty), bits)
            }
        }
    }

    fn integer_binary(&mut self, op: BinaryOp, a: clif::Value, b: clif::Value) -> clif::Value {
        let ins = self.builder.ins();
        match op {
            BinaryOp::Add => ins.iadd(a, b),
            BinaryOp::Sub => ins.isub(a, b),
            BinaryOp::Mul => ins.imul(a, b),
            BinaryOp::Div => ins.sdiv(a, b),
            BinaryOp::DivUnsigned => ins.udiv(a, b),
            BinaryOp::Rem => ins.srem(a, b),
            BinaryOp::RemUnsigned => ins.urem(a, b),
            BinaryOp::MulHighUnsigned => ins.umulhi(a, b),
            BinaryOp::Min => ins.smin(a, b),
            BinaryOp::Max => ins.smax(a, b),
            BinaryOp::MinUnsigned => ins.umin(a, b),
            BinaryOp::MaxUnsigned => ins.umax(a, b),
            BinaryOp::And => ins.band(a, b),
            BinaryOp::Or => ins.bor(a, b),
            BinaryOp::Xor => ins.bxor(a, b),
            BinaryOp::AndNot => ins.band_not(a, b),
            BinaryOp::Shl => ins.ishl(a, b),
            BinaryOp::Shr => ins.sshr(a, b),
            BinaryOp::ShrUnsigned => ins.ushr(a, b),
            BinaryOp::MinOrNan | BinaryOp::MaxOrNan => unreachable!("{op:?} is for floats"),
            BinaryOp::Lookup
            | BinaryOp::DotQuads
            | BinaryOp::DotSmallQuads
            | BinaryOp::DotSignedQuads
            | BinaryOp::DotHalves => {
                unreachable!("no portable target has {op:?}")
            }
            BinaryOp::DotPairs => {
                let halves = [a, b].map(|value| self.cast(types::I16X8, value));
                let low = halves.map(|value| self.builder.ins().swiden_low(value));
                let high = halves.map(|value| self.builder.ins().swiden_high(value));
                let [low, high] = [low, high].map(|[a, b]| self.builder.ins().imul(a, b));
                self.builder.ins().iadd_pairwise(low, high)
            }
        }
    }

    /// Cranelift shifts every lane by one scalar.
    fn shift(&mut self, op: BinaryOp, a: Value, count: Value) -> clif::Value {
        let count = match self.source[count] {
            Inst::Constant(bits) => self.builder.ins().iconst(types::I32, (bits % 64) as i64),
            Inst::Splat(scalar) => self.value(scalar),
            _ => self.value(count),
        };
        let a = self.value(a);
        self.integer_binary(op, a, count)
    }

    fn convert(&mut self, conversion: Conversion, a: Value, ty: Type) -> clif::Value {
        let (a, to) = (self.value(a), clif_type(ty));
        let truncates_cheaply = self.is_x86() && ty.is_vector() && ty.lane == Lane::I32;
        let ins = self.builder.ins();
        match conversion {
            Conversion::Bitcast => self.cast(to, a),
            Conversion::IntToFloat => ins.fcvt_from_sint(to, a),
            Conversion::UnsignedToFloat => ins.fcvt_from_uint(to, a),
            Conversion::FloatToIntInRange if truncates_cheaply => ins.x86_cvtt2dq(to, a),
            // The forms that do not saturate trap.
            Conversion::FloatToInt | Conversion::FloatToIntInRange => ins.fcvt_to_sint_sat(to, a),
            Conversion::FloatToUnsigned => ins.fcvt_to_uint_sat(to, a),
            Conversion::SignExtend => ins.sextend(to, a),
            Conversion::ZeroExtend => ins.uextend(to, a),
            Conversion::Wrap => ins.ireduce(to, a),
            Conversion::Promote => ins.fpromote(to, a),
            Conversion::Demote => ins.fdemote(to, a),
            Conversion::HalfToFloat | Conversion::FloatToHalf => unreachable!("{conversion:?} is not legal"),
        }
    }

    fn widen(&mut self, conversion: Conversion, value: Value, high: bool) -> clif::Value {
        let (ty, mut value) = (clif_type(self.source.ty(value)), self.value(value));
        if high {
            let moved = self.shuffle(value, value, [2, 3, 2, 3]);
            value = self.cast(ty, moved);
        }
        match conversion {
            Conversion::ZeroExtend => self.builder.ins().uwiden_low(value),
            Conversion::Promote => self.builder.ins().fvpromote_low(value),
            Conversion::SignExtend => self.builder.ins().swiden_low(value),
            _ => {
                let wide = self.builder.ins().swiden_low(value);
                self.builder.ins().fcvt_from_sint(types::F64X2, wide)
            }
        }
    }

    /// The 32-bit words of `a` and then `b` at `sources`, as bytes.
    fn shuffle(&mut self, a: clif::Value, b: clif::Value, sources: [u8; 4]) -> clif::Value {
        let [first, second, third, fourth] = sources;
        let halves_are_unmixed = first / 4 == second / 4 && third / 4 == fourth / 4;
        // These are single instructions on any x86-64, and three of them make any other shuffle.
        if self.is_x86() && !halves_are_unmixed && !matches!(sources, [0, 4, 1, 5] | [2, 6, 3, 7]) {
            let low = self.shuffle(a, b, [first, first, second, second]);
            let high = self.shuffle(a, b, [third, third, fourth, fourth]);
            return self.shuffle(low, high, [0, 2, 4, 6]);
        }
        self.shuffle_bytes(a, b, std::array::from_fn(|at| sources[at / 4] * 4 + at as u8 % 4))
    }
}
