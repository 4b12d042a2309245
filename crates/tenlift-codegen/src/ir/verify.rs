//! Checks that every operand is in scope and of the right type, so that a back end may take both for granted.

use cranelift_entity::EntitySet;
use tenlift_core::{Result, ensure};

use super::{
    Address, BinaryOp, Block, Condition, Conversion, Extent, Function, Inst, Lane, Storage, Type, UnaryOp, Value,
};

impl Function {
    /// An internal error that quotes the first instruction that breaks a rule.
    pub fn verify(&self) -> Result<()> {
        self.verify_block(Function::BODY, &mut EntitySet::with_capacity(self.nodes.len()))
            .map_err(|error| error.context(format_args!("function {}", self.name)))
    }

    fn verify_block(&self, block: Block, scope: &mut EntitySet<Value>) -> Result<()> {
        let mut defined = self[block].parameters.to_vec();
        scope.extend(defined.iter().copied());
        for &value in &self[block].body {
            let mut visible = true;
            self[value].for_each_operand(|operand| visible &= self[operand].is_constant() || scope.contains(operand));
            ensure!(visible, Internal, "an operand is out of scope in `{}`", self.describe(value));
            ensure!(self.is_well_typed(value), Internal, "the types do not fit in `{}`", self.describe(value));
            for inner in self[value].blocks() {
                self.verify_block(inner, scope)?;
            }
            let values = match &self[value] {
                Inst::Loop { results, .. } | Inst::If { results, .. } => results.as_slice(),
                _ => std::slice::from_ref(&value),
            };
            scope.extend(values.iter().copied());
            defined.extend(values);
        }
        for &value in &self[block].yields {
            ensure!(
                self[value].is_constant() || scope.contains(value),
                Internal,
                "{value} is yielded out of its scope"
            );
        }
        for value in defined {
            scope.remove(value);
        }
        Ok(())
    }

    fn is_well_typed(&self, value: Value) -> bool {
        let ty = self.ty(value);
        let is = |value: &Value, ty: Type| self.ty(*value) == ty;
        let scalar_integer = |value: &Value| is(value, Type::I32) || is(value, Type::I64);
        let alike = |a: &[Value], b: &[Value]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is(a, self.ty(*b)));
        if ty.is_vector() && ty.bytes() != self.target.vector_bytes {
            return false;
        }
        match &self[value] {
            Inst::Parameter | Inst::Constant(_) | Inst::Lanes(_) | Inst::SlotAddress(_) | Inst::GlobalAddress(_) => {
                false
            }
            Inst::Unary(op, a) => {
                is(a, ty) && (ty.is_float() || matches!(op, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not))
            }
            Inst::Binary(op, a, b) => is(a, ty) && is(b, ty) && op.takes(ty),
            Inst::MulAdd(a, b, c) => ty.is_float() && is(a, ty) && is(b, ty) && is(c, ty),
            Inst::Compare(condition, a, b) => {
                let of = self.ty(*a);
                let fits = match condition {
                    Condition::LtUnsigned | Condition::LeUnsigned => !of.is_float(),
                    Condition::Unordered => of.is_float(),
                    _ => true,
                };
                fits && is(b, of) && ty == of.integer()
            }
            Inst::Select(mask, a, b) => {
                is(a, ty) && is(b, ty) && if ty.is_vector() { is(mask, ty.integer()) } else { scalar_integer(mask) }
            }
            Inst::Convert(Conversion::Bitcast, a) => self.ty(*a).bytes() == ty.bytes(),
            Inst::Convert(conversion, a) => {
                self.ty(*a).lanes == ty.lanes && conversion.takes(self.ty(*a).lane, ty.lane)
            }
            Inst::Widen { conversion, value, .. } => {
                use Conversion::*;
                let from = self.ty(*value);
                matches!(conversion, SignExtend | ZeroExtend | Promote | IntToFloat)
                    && from.lanes == 2 * ty.lanes
                    && conversion.takes(from.lane, ty.lane)
            }
            Inst::Narrow(conversion, a, b) => {
                let from = self.ty(*a);
                matches!(conversion, Conversion::Wrap | Conversion::Demote)
                    && is(b, from)
                    && from.is_vector()
                    && conversion.takes(from.lane, ty.lane)
            }
            Inst::Splat(a) => ty.is_vector() && is(a, ty.element()),
            Inst::Extract(a, lane) => self.ty(*a).is_vector() && *lane < self.ty(*a).lanes,
            Inst::Insert(a, b, lane) => ty.is_vector() && is(a, ty) && is(b, ty.element()) && *lane < ty.lanes,
            Inst::Shuffle(a, b, sources) => {
                let fits = sources.len() == ty.lanes.into() && sources.iter().all(|&source| source < 2 * ty.lanes);
                fits && ty.is_vector() && is(a, ty) && is(b, ty)
            }
            Inst::Reduce(op, a) => {
                use BinaryOp::*;
                matches!(op, Add | Mul | Min | Max | MinUnsigned | MaxUnsigned | And | Or | Xor)
                    && self.ty(*a).is_vector()
                    && op.takes(ty)
            }
            Inst::MaskBits(mask) => self.ty(*mask).is_vector() && !self.ty(*mask).is_float(),
            Inst::Load { address, storage, extent, .. } => self.can_access(ty, address, Type::I64, *storage, *extent),
            Inst::Store { address, storage, extent, value } => {
                *extent != Extent::Broadcast && self.can_access(self.ty(*value), address, Type::I64, *storage, *extent)
            }
            Inst::Gather { address, mask } => {
                let extent = mask.map_or(Extent::All, Extent::Masked);
                ty.is_vector()
                    && address.index.is_some()
                    && self.can_access(ty, address, ty.integer(), Storage::Lane, extent)
            }
            Inst::Prefetch(address) => self.can_access(Type::I32, address, Type::I64, Storage::Lane, Extent::All),
            Inst::Call(function, arguments) => {
                let scalars = arguments.iter().all(|&argument| self.ty(argument).lanes == 1);
                is(function, Type::I64) && scalars && arguments.len() <= 6 && !ty.is_vector()
            }
            Inst::Loop { begin, end, step, initial, body, results } => {
                let carried = [&self[*body].parameters[1..], &self[*body].yields, results];
                is(begin, Type::I64)
                    && is(end, Type::I64)
                    && *step > 0
                    && carried.iter().all(|each| alike(each, initial))
            }
            Inst::If { condition, then, otherwise, results, .. } => {
                scalar_integer(condition) && [then, otherwise].iter().all(|&&side| alike(&self[side].yields, results))
            }
            Inst::Return(status) => is(status, Type::I32),
        }
    }

    fn can_access(&self, ty: Type, address: &Address, index: Type, storage: Storage, extent: Extent) -> bool {
        let lanes = match extent {
            Extent::All => ty != Type::VOID,
            Extent::First(count) => ty.is_vector() && self.ty(count) == Type::I64,
            Extent::Masked(mask) => ty.is_vector() && self.ty(mask) == ty.integer(),
            Extent::Broadcast => ty.is_vector() && storage == Storage::Lane,
        };
        lanes
            && (storage == Storage::Lane || ty.lane == Lane::I32)
            && self.ty(address.base) == Type::I64
            && address.index.is_none_or(|value| self.ty(value) == index)
            && matches!(address.scale, 1 | 2 | 4 | 8)
    }
}

impl BinaryOp {
    /// Whether the operation is defined on `ty`.
    pub fn takes(self, ty: Type) -> bool {
        use BinaryOp::*;
        match self {
            Add | Sub | Mul | Min | Max | And | Or | Xor | AndNot => true,
            Div => ty.is_float() || !ty.is_vector(),
            DivUnsigned | Rem | RemUnsigned => !ty.is_float() && !ty.is_vector(),
            MulHighUnsigned => ty == Type::I64,
            MinUnsigned | MaxUnsigned | Shl | Shr | ShrUnsigned => !ty.is_float(),
            MinOrNan | MaxOrNan => ty.is_float(),
            DotHalves => ty.is_vector() && ty.lane == Lane::F32,
            Lookup | DotPairs | DotQuads | DotSmallQuads | DotSignedQuads => ty.is_vector() && ty.lane == Lane::I32,
        }
    }
}

impl Conversion {
    /// Whether the conversion is defined between these lanes.
    pub fn takes(self, from: Lane, to: Lane) -> bool {
        use Conversion::*;
        match self {
            Bitcast => from.bytes() == to.bytes(),
            IntToFloat | UnsignedToFloat => !from.is_float() && to.is_float(),
            FloatToInt | FloatToUnsigned | FloatToIntInRange => from.is_float() && !to.is_float(),
            SignExtend | ZeroExtend => (from, to) == (Lane::I32, Lane::I64),
            Wrap => (from, to) == (Lane::I64, Lane::I32),
            Promote => (from, to) == (Lane::F32, Lane::F64),
            Demote => (from, to) == (Lane::F64, Lane::F32),
            HalfToFloat => (from, to) == (Lane::I32, Lane::F32),
            FloatToHalf => (from, to) == (Lane::F32, Lane::I32),
        }
    }
}
