//! The builder's method for each [`Inst`], which says what it means, and a few common compositions.

use super::{
    Address, BinaryOp, Builder, Condition, Conversion, Extent, Global, Inst, Lane, Storage, Type, UnaryOp, Value,
};

macro_rules! shorthands {
    ($method:ident $kind:ident: $($name:ident $variant:ident),+) => {
        $(
            #[doc = concat!("[`", stringify!($kind), "::", stringify!($variant), "`].")]
            pub fn $name(&mut self, a: Value, b: Value) -> Value {
                self.$method($kind::$variant, a, b)
            }
        )+
    };
}

impl Builder {
    shorthands!(binary BinaryOp: add Add, sub Sub, mul Mul, min Min, max Max, and And, or Or, xor Xor, and_not AndNot);
    shorthands!(compare Condition: equal Eq, not_equal Ne, less Lt, less_or_equal Le);

    /// The low bits of `bits` in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.push(Inst::Constant(bits & ty.lane.ones()), ty)
    }

    /// An integer in every lane.
    pub fn integer(&mut self, ty: Type, value: i64) -> Value {
        self.constant(ty, value as u64)
    }

    /// A scalar `i64`.
    pub fn index(&mut self, value: i64) -> Value {
        self.integer(Type::I64, value)
    }

    /// The float nearest to `value` in every lane.
    pub fn float(&mut self, ty: Type, value: f64) -> Value {
        self.constant(ty, if ty.lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    /// A vector whose lane `n` holds the low bits of `bits(n)`.
    pub fn lanes(&mut self, ty: Type, mut bits: impl FnMut(usize) -> u64) -> Value {
        self.push(Inst::Lanes((0..ty.lanes.into()).map(|lane| bits(lane) & ty.lane.ones()).collect()), ty)
    }

    /// The address of `bytes` of new stack memory.
    pub fn slot(&mut self, bytes: u32) -> Value {
        let slot = self.function.slots.push(bytes);
        self.push(Inst::SlotAddress(slot), Type::I64)
    }

    /// The address of room for eight vectors that the whole function shares, so nothing may be left in it.
    pub fn transient_slot(&mut self) -> Value {
        let bytes = 8 * self.target().vector_bytes as u32;
        let slot = *self.transient.get_or_insert_with(|| self.function.slots.push(bytes));
        self.push(Inst::SlotAddress(slot), Type::I64)
    }

    pub fn global(&mut self, global: Global) -> Value {
        self.push(Inst::GlobalAddress(global), Type::I64)
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.push(Inst::Unary(op, a), self.ty(a))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.push(Inst::Binary(op, a, b), self.ty(a))
    }

    /// An operation on `a` and an integer constant, such as a shift.
    pub fn binary_with(&mut self, op: BinaryOp, a: Value, constant: i64) -> Value {
        let b = self.integer(self.ty(a), constant);
        self.binary(op, a, b)
    }

    /// `Div`, `Rem` or their unsigned forms on any integers: a zero divisor gives 0, and the least value by -1 wraps.
    pub fn divide(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        if ty.is_vector() {
            return self.map_lanes(ty, &[a, b], |this, lanes| this.divide(op, lanes[0], lanes[1]));
        }
        let (zero, one) = (self.integer(ty, 0), self.integer(ty, 1));
        let special = if matches!(op, BinaryOp::Div | BinaryOp::Rem) {
            let next = self.add(b, one);
            self.compare(Condition::LeUnsigned, next, one)
        } else {
            self.equal(b, zero)
        };
        let divisor = self.select(special, one, b);
        let result = self.binary(op, a, divisor);
        if matches!(op, BinaryOp::Rem | BinaryOp::RemUnsigned) {
            return result;
        }
        // Dividing by 0 or by -1 is multiplying by it.
        let product = self.mul(a, b);
        self.select(special, product, result)
    }

    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.push(Inst::MulAdd(a, b, c), self.ty(a))
    }

    pub fn compare(&mut self, condition: Condition, a: Value, b: Value) -> Value {
        self.push(Inst::Compare(condition, a, b), self.ty(a).integer())
    }

    pub fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        self.push(Inst::Select(mask, a, b), self.ty(a))
    }

    /// [`Inst::Convert`], to a scalar or a vector of `lane` as `a` is one or the other.
    pub fn convert(&mut self, conversion: Conversion, lane: Lane, a: Value) -> Value {
        self.push(Inst::Convert(conversion, a), self.ty(a).with_lane(lane))
    }

    /// The bits of `a` as lanes of `lane`.
    pub fn bitcast(&mut self, lane: Lane, a: Value) -> Value {
        self.convert(Conversion::Bitcast, lane, a)
    }

    pub fn widen(&mut self, conversion: Conversion, value: Value, high: bool) -> Value {
        let float = matches!(conversion, Conversion::Promote | Conversion::IntToFloat);
        self.push(Inst::Widen { conversion, value, high }, self.vector_type(if float { Lane::F64 } else { Lane::I64 }))
    }

    pub fn narrow(&mut self, conversion: Conversion, low: Value, high: Value) -> Value {
        let lane = if conversion == Conversion::Demote { Lane::F32 } else { Lane::I32 };
        self.push(Inst::Narrow(conversion, low, high), self.vector_type(lane))
    }

    /// The `bf16` in the low bits of an `i32`, as `f32`.
    pub fn bfloat_to_float(&mut self, bits: Value) -> Value {
        let shifted = self.binary_with(BinaryOp::Shl, bits, 16);
        self.bitcast(Lane::F32, shifted)
    }

    /// The `bf16` nearest to an `f32`, zero-extended to `i32`.
    pub fn float_to_bfloat(&mut self, a: Value) -> Value {
        let bits = self.bitcast(Lane::I32, a);
        let high = self.binary_with(BinaryOp::ShrUnsigned, bits, 16);
        let odd = self.binary_with(BinaryOp::And, high, 1);
        let biased = self.binary_with(BinaryOp::Add, bits, 0x7fff);
        let biased = self.add(biased, odd);
        let rounded = self.binary_with(BinaryOp::ShrUnsigned, biased, 16);
        let quiet = self.binary_with(BinaryOp::Or, high, 0x40);
        let nan = self.compare(Condition::Unordered, a, a);
        self.select(nan, quiet, rounded)
    }

    pub fn splat(&mut self, a: Value) -> Value {
        self.push(Inst::Splat(a), self.vector_type(self.ty(a).lane))
    }

    pub fn extract(&mut self, vector: Value, lane: u8) -> Value {
        self.push(Inst::Extract(vector, lane), self.ty(vector).element())
    }

    pub fn insert(&mut self, vector: Value, scalar: Value, lane: u8) -> Value {
        self.push(Inst::Insert(vector, scalar, lane), self.ty(vector))
    }

    /// The vector of these scalars, with copies of the first in any lanes that are left.
    pub fn assemble(&mut self, scalars: &[Value]) -> Value {
        let first = self.splat(scalars[0]);
        (1..).zip(&scalars[1..]).fold(first, |vector, (lane, &scalar)| self.insert(vector, scalar, lane))
    }

    /// The vector of `ty` that holds `scalar` of each lane of `vectors`.
    pub fn map_lanes(
        &mut self,
        ty: Type,
        vectors: &[Value],
        mut scalar: impl FnMut(&mut Builder, &[Value]) -> Value,
    ) -> Value {
        let scalars: Vec<Value> = (0..ty.lanes)
            .map(|lane| {
                let operands: Vec<Value> = vectors.iter().map(|&vector| self.extract(vector, lane)).collect();
                scalar(self, &operands)
            })
            .collect();
        self.assemble(&scalars)
    }

    pub fn shuffle(&mut self, a: Value, b: Value, sources: &[u8]) -> Value {
        self.push(Inst::Shuffle(a, b, sources.into()), self.ty(a))
    }

    pub fn reduce(&mut self, op: BinaryOp, vector: Value) -> Value {
        self.push(Inst::Reduce(op, vector), self.ty(vector).element())
    }

    /// [`Inst::Reduce`] spelled out: `combine` merges the vector with its halves swapped, then its quarters, and so on.
    pub fn reduce_by_shuffles(
        &mut self,
        vector: Value,
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Value {
        let lanes = self.ty(vector).lanes;
        let combined = (0..lanes.ilog2()).rev().fold(vector, |vector, level| {
            let other = self.shuffle(vector, vector, &(0..lanes).map(|lane| lane ^ 1 << level).collect::<Vec<_>>());
            combine(self, vector, other)
        });
        self.extract(combined, 0)
    }

    /// `address` as one value.
    pub fn pointer(&mut self, address: Address) -> Value {
        let scaled = address.index.map(|index| self.binary_with(BinaryOp::Shl, index, address.scale.ilog2().into()));
        let sum = scaled.map_or(address.base, |scaled| self.add(address.base, scaled));
        self.binary_with(BinaryOp::Add, sum, address.offset.into())
    }

    /// A scalar integer that is zero unless some lane of `mask` is set. It is a condition for an `if`, and no mask.
    pub fn any(&mut self, mask: Value) -> Value {
        if self.ty(mask).is_vector() { self.push(Inst::MaskBits(mask), Type::I32) } else { mask }
    }

    /// The mask for vectors of `ty` in which the lanes below the scalar `count` are set.
    pub fn first_lanes(&mut self, ty: Type, count: Value) -> Value {
        let ty = ty.integer();
        if let Some(count) = self.function.integer(count) {
            return self.lanes(ty, |lane| if (lane as i64) < count { u64::MAX } else { 0 });
        }
        let mut count = count;
        if ty.lane == Lane::I32 {
            count = self.binary_with(BinaryOp::Min, count, ty.lanes.into());
            count = self.binary_with(BinaryOp::Max, count, 0);
            count = self.convert(Conversion::Wrap, Lane::I32, count);
        }
        let (positions, limit) = (self.lanes(ty, |lane| lane as u64), self.splat(count));
        self.less(positions, limit)
    }

    /// A load from memory that may be written.
    pub fn load(&mut self, ty: Type, address: Address, storage: Storage, extent: Extent) -> Value {
        self.push(Inst::Load { address, storage, extent, readonly: false }, ty)
    }

    /// A load from memory that nothing writes while the function runs.
    pub fn load_readonly(&mut self, ty: Type, address: Address, storage: Storage, extent: Extent) -> Value {
        self.push(Inst::Load { address, storage, extent, readonly: true }, ty)
    }

    pub fn store(&mut self, value: Value, address: Address, storage: Storage, extent: Extent) {
        self.push(Inst::Store { address, storage, extent, value }, Type::VOID);
    }

    pub fn gather(&mut self, ty: Type, address: Address, mask: Option<Value>) -> Value {
        self.push(Inst::Gather { address, mask }, ty)
    }

    /// [`Inst::Prefetch`], unless one in scope names what is likely to be the same line.
    pub fn prefetch(&mut self, address: Address) {
        const LINE: i32 = 64;
        self.push(Inst::Prefetch(Address { offset: address.offset & -LINE, ..address }), Type::VOID);
    }

    /// [`Inst::Call`]. `result` may be [`Type::VOID`].
    pub fn call(&mut self, function: Value, arguments: &[Value], result: Type) -> Value {
        self.push(Inst::Call(function, arguments.into()), result)
    }

    /// Ends the function with `status` if `condition` is not zero, which is unlikely.
    pub fn return_if(&mut self, condition: Value, status: Value) {
        if self.function.constant(condition) != Some(0) {
            self.begin_if(condition, true);
            self.push(Inst::Return(status), Type::VOID);
            self.end_if(&[]);
        }
    }
}
