//! The exact simplifications that the builder makes as each instruction is added. Float arithmetic is left alone.

use super::{Address, BinaryOp, Builder, Condition, Conversion, Extent, Inst, Lane, Storage, Type, UnaryOp, Value};

impl Builder {
    /// An existing or simpler value that equals `inst`. Otherwise `inst` is left in its normal form, in which a
    /// constant is the second operand of whatever commutes.
    pub(super) fn fold(&mut self, inst: &mut Inst, ty: Type) -> Option<Value> {
        let function = &self.function;
        match inst {
            Inst::Lanes(lanes) if lanes.iter().all(|&bits| bits == lanes[0]) => Some(self.constant(ty, lanes[0])),
            Inst::Binary(op, a, b) => {
                if op.commutes(ty.lane) && function[*a].is_constant() && function.constant(*b).is_none() {
                    std::mem::swap(a, b);
                }
                if ty.is_float() { None } else { self.fold_integers(*op, *a, *b, ty) }
            }
            &mut Inst::Unary(op, a) => match (op, &function[a]) {
                (UnaryOp::Not, &Inst::Constant(bits)) => Some(self.constant(ty, !bits)),
                (UnaryOp::Neg, &Inst::Constant(bits)) if !ty.is_float() => Some(self.constant(ty, bits.wrapping_neg())),
                (UnaryOp::Neg, &Inst::Constant(bits)) => Some(self.constant(ty, bits ^ 1 << (ty.lane.bits() - 1))),
                (UnaryOp::Not | UnaryOp::Neg, &Inst::Unary(inner, value)) if inner == op => Some(value),
                _ => None,
            },
            &mut Inst::Compare(condition, a, b) if !function.ty(a).is_float() => {
                let (a, b) = (function.integer(a)?, function.integer(b)?);
                let holds = match condition {
                    Condition::Eq => a == b,
                    Condition::Ne => a != b,
                    Condition::Lt => a < b,
                    Condition::Le => a <= b,
                    Condition::LtUnsigned => (a as u64) < b as u64,
                    Condition::LeUnsigned => a as u64 <= b as u64,
                    Condition::Unordered => return None,
                };
                Some(self.integer(ty, -i64::from(holds)))
            }
            &mut Inst::Select(mask, a, b) => match function[mask] {
                _ if a == b => Some(a),
                Inst::Constant(bits) => Some(if bits == 0 { b } else { a }),
                Inst::Unary(UnaryOp::Not, inverse) => Some(self.select(inverse, b, a)),
                _ => None,
            },
            &mut Inst::Convert(conversion, a) => self.fold_conversion(conversion, a, ty),
            &mut Inst::Narrow(Conversion::Wrap, low, high) => match (&function[low], &function[high]) {
                (
                    &Inst::Widen { conversion: Conversion::SignExtend, value, high: false },
                    &Inst::Widen { conversion: Conversion::SignExtend, value: same, high: true },
                ) if value == same => Some(value),
                _ => None,
            },
            &mut Inst::Splat(a) => function.constant(a).map(|bits| self.constant(ty, bits)),
            &mut Inst::Extract(vector, lane) => match function[vector] {
                Inst::Constant(bits) => Some(self.constant(ty, bits)),
                Inst::Lanes(ref lanes) => Some(self.constant(ty, lanes[usize::from(lane)])),
                Inst::Splat(scalar) => Some(scalar),
                Inst::Insert(_, scalar, position) if position == lane => Some(scalar),
                _ => None,
            },
            Inst::Shuffle(a, b, sources) => [(*a, 0), (*b, ty.lanes)]
                .into_iter()
                .find(|&(_, first)| sources.iter().copied().eq(first..first + ty.lanes))
                .map(|(whole, _)| whole),
            Inst::Load { address, extent, .. } | Inst::Store { address, extent, .. } => {
                self.fold_address(address);
                let whole = match *extent {
                    Extent::First(count) => {
                        function.integer(count).is_some_and(|count| count >= lanes_moved(self, inst, ty))
                    }
                    Extent::Masked(mask) => function.integer(mask) == Some(-1),
                    Extent::All | Extent::Broadcast => false,
                };
                if let (true, Inst::Load { extent, .. } | Inst::Store { extent, .. }) = (whole, inst) {
                    *extent = Extent::All;
                }
                None
            }
            Inst::Prefetch(address) => {
                self.fold_address(address);
                None
            }
            _ => None,
        }
    }

    fn fold_integers(&mut self, op: BinaryOp, a: Value, b: Value, ty: Type) -> Option<Value> {
        use BinaryOp::*;
        let Some(y) = self.function.integer(b) else {
            return (a == b && matches!(op, And | Or | Min | Max | MinUnsigned | MaxUnsigned)).then_some(a);
        };
        if let Some(x) = self.function.integer(a) {
            return evaluate(op, ty.lane, x, y).map(|result| self.integer(ty, result));
        }
        match (op, y, &self.function[a]) {
            (Add | Sub | Or | Xor | AndNot | Shl | Shr | ShrUnsigned, 0, _) => Some(a),
            (Mul | Div | DivUnsigned, 1, _) | (And, -1, _) => Some(a),
            (Mul | And, 0, _) | (Or, -1, _) => Some(b),
            (And, ..) if self.possible_bits(a) & ty.lane.ones() & !(y as u64) == 0 => Some(a),
            (Sub, ..) => Some(self.binary_with(Add, a, y.wrapping_neg())),
            (Add | Mul, _, &Inst::Binary(inner, value, constant)) if inner == op => {
                let both = evaluate(op, ty.lane, self.function.integer(constant)?, y)?;
                Some(self.binary_with(op, value, both))
            }
            _ => None,
        }
    }

    /// The bits that may be set in an integer, as far as the instructions that made it plainly show.
    fn possible_bits(&self, value: Value) -> u64 {
        let lane = self.ty(value).lane;
        match self.function[value] {
            Inst::Load { storage: Storage::U8, .. } => 0xff,
            Inst::Binary(BinaryOp::And, _, mask) if let Some(mask) = self.function.constant(mask) => mask,
            Inst::Binary(BinaryOp::ShrUnsigned, a, count) if let Some(count) = self.function.constant(count) => {
                (self.possible_bits(a) & lane.ones()) >> (count % u64::from(lane.bits()))
            }
            _ => u64::MAX,
        }
    }

    fn fold_conversion(&mut self, conversion: Conversion, a: Value, ty: Type) -> Option<Value> {
        use Conversion::*;
        let from = self.ty(a);
        match (conversion, &self.function[a]) {
            (Bitcast, _) if from == ty => Some(a),
            (Bitcast, &Inst::Convert(Bitcast, inner)) => Some(self.bitcast(ty.lane, inner)),
            (Bitcast | Wrap | ZeroExtend, &Inst::Constant(bits)) if from.lanes == ty.lanes => {
                Some(self.constant(ty, bits))
            }
            (SignExtend, &Inst::Constant(bits)) => Some(self.integer(ty, from.lane.signed(bits))),
            (Wrap, &Inst::Convert(SignExtend | ZeroExtend, inner)) => Some(inner),
            _ => None,
        }
    }

    /// Moves constant terms into the offset.
    fn fold_address(&self, address: &mut Address) {
        let function = &self.function;
        let split = |value| match function[value] {
            Inst::Binary(BinaryOp::Add, rest, constant) => function.integer(constant).map(|term| (Some(rest), term)),
            _ => function.integer(value).map(|term| (None, term)),
        };
        // Half the range is kept free, so that a back end can add the position of a lane or a slot.
        let moved = |offset: i32, term: i64, scale: u8| {
            let offset = term.checked_mul(scale.into())?.checked_add(offset.into())?;
            (offset.unsigned_abs() < 1 << 30).then_some(offset as i32)
        };
        if let Some((Some(base), term)) = split(address.base)
            && let Some(offset) = moved(address.offset, term, 1)
        {
            *address = Address { base, offset, ..*address };
        }
        if let Some((index, term)) = address.index.and_then(split)
            && let Some(offset) = moved(address.offset, term, address.scale)
        {
            *address = Address { index, offset, scale: if index.is_some() { address.scale } else { 1 }, ..*address };
        }
    }
}

/// The number of lanes that a load or a store of all of them would move.
fn lanes_moved(builder: &Builder, access: &Inst, ty: Type) -> i64 {
    if let &Inst::Store { value, .. } = access { builder.ty(value).lanes.into() } else { ty.lanes.into() }
}

fn evaluate(op: BinaryOp, lane: Lane, x: i64, y: i64) -> Option<i64> {
    use BinaryOp::*;
    let (left, right, count) = (x as u64 & lane.ones(), y as u64 & lane.ones(), y as u32 % lane.bits());
    Some(match op {
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        Div => x.checked_div(y)?,
        Rem => x.checked_rem(y)?,
        DivUnsigned => left.checked_div(right)? as i64,
        RemUnsigned => left.checked_rem(right)? as i64,
        MulHighUnsigned => ((u128::from(left) * u128::from(right)) >> lane.bits()) as i64,
        Min => x.min(y),
        Max => x.max(y),
        MinUnsigned => left.min(right) as i64,
        MaxUnsigned => left.max(right) as i64,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        AndNot => x & !y,
        Shl => x << count,
        Shr => x >> count,
        ShrUnsigned => (left >> count) as i64,
        MinOrNan | MaxOrNan | Lookup | DotPairs | DotQuads | DotSmallQuads | DotSignedQuads | DotHalves => return None,
    })
}
