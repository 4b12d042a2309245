//! Instructions spelled out in simpler ones, for the back ends that lack them.
//! ```text
//! load [p] first n   ->  if n >= 4 { load [p] } else { four scalar loads, of which those past n read the stack }
//! ```

use super::{Address, BinaryOp, Builder, Conversion, Extent, Inst, Lane, Storage, Type, Value};

impl Builder {
    /// The product of integers and a constant, as a shift if it can be one.
    pub fn multiply_by_constant(&mut self, a: Value, factor: u64) -> Value {
        match factor.is_power_of_two() {
            true => self.binary_with(BinaryOp::Shl, a, factor.ilog2().into()),
            false => self.binary_with(BinaryOp::Mul, a, factor as i64),
        }
    }

    /// The quotient or the remainder of a scalar integer by a positive constant, with no division.
    pub fn divide_by_constant(&mut self, op: BinaryOp, a: Value, divisor: u64) -> Value {
        use BinaryOp::*;
        match op {
            _ if self.ty(a) == Type::I32 => {
                let extend = if matches!(op, Div | Rem) { Conversion::SignExtend } else { Conversion::ZeroExtend };
                let wide = self.convert(extend, Lane::I64, a);
                let result = self.divide_by_constant(op, wide, divisor);
                self.convert(Conversion::Wrap, Lane::I32, result)
            }
            RemUnsigned if divisor.is_power_of_two() => self.binary_with(And, a, divisor as i64 - 1),
            DivUnsigned if divisor.is_power_of_two() => self.binary_with(ShrUnsigned, a, divisor.ilog2().into()),
            DivUnsigned => {
                // Granlund and Montgomery: multiply by a 65-bit reciprocal, adding its top bit without overflow.
                let shift = divisor.ilog2();
                let excess = (2u128 << shift) - u128::from(divisor);
                let high = self.binary_with(MulHighUnsigned, a, ((excess << 64) / u128::from(divisor) + 1) as i64);
                let rest = self.sub(a, high);
                let half = self.binary_with(ShrUnsigned, rest, 1);
                let sum = self.add(half, high);
                self.binary_with(ShrUnsigned, sum, shift.into())
            }
            Div => {
                let sign = self.binary_with(Shr, a, 63);
                let with_sign = |b: &mut Builder, value| {
                    let flipped = b.xor(value, sign);
                    b.sub(flipped, sign)
                };
                let magnitude = with_sign(self, a);
                let quotient = self.divide_by_constant(DivUnsigned, magnitude, divisor);
                with_sign(self, quotient)
            }
            _ => {
                let quotient = self.divide_by_constant(if op == Rem { Div } else { DivUnsigned }, a, divisor);
                let product = self.multiply_by_constant(quotient, divisor);
                self.sub(a, product)
            }
        }
    }

    /// How many lanes `extent` has, if they are the first few and that is known now.
    pub fn known_count(&self, ty: Type, extent: Extent) -> Option<u8> {
        let function = self.function();
        match extent {
            Extent::First(count) => function.integer(count).map(|count| count.clamp(0, ty.lanes.into()) as u8),
            Extent::Masked(mask) => match &function[mask] {
                &Inst::Constant(bits) => Some(if bits == 0 { 0 } else { ty.lanes }),
                Inst::Lanes(lanes) => {
                    let count = lanes.iter().take_while(|&&bits| bits != 0).count();
                    lanes[count..].iter().all(|&bits| bits == 0).then_some(count as u8)
                }
                _ => None,
            },
            Extent::All | Extent::Broadcast => None,
        }
    }

    /// A gather, or a load or a store of some lanes, with a scalar access for each lane.
    pub fn access_by_lanes(&mut self, access: Inst, ty: Type) -> Value {
        let b = self;
        let (address, storage, extent, stored) = match access {
            Inst::Gather { address, mask } => return load_lanes(b, ty, address, Storage::Lane, mask),
            Inst::Load { address, storage, extent, .. } => (address, storage, extent, None),
            Inst::Store { address, storage, extent, value } => (address, storage, extent, Some(value)),
            _ => unreachable!("{access:?} is no access"),
        };
        let ty = stored.map_or(ty, |value| b.ty(value));
        // The extent covers every lane but at an edge, and one access then does.
        let (is_whole, count_or_mask) = match extent {
            Extent::First(count) => {
                let lanes = b.index(ty.lanes.into());
                (b.less_or_equal(lanes, count), count)
            }
            Extent::Masked(mask) => {
                let (set, all) = (b.any(mask), b.integer(Type::I32, (1 << ty.lanes) - 1));
                (b.equal(set, all), mask)
            }
            Extent::All | Extent::Broadcast => unreachable!("{extent:?} is not partial"),
        };
        let may_be_whole = b.function().constant(is_whole) != Some(0);
        if may_be_whole {
            b.begin_if(is_whole, false);
            stored.inspect(|&value| b.store(value, address, storage, Extent::All));
            let loaded = stored.is_none().then(|| b.load(ty, address, storage, Extent::All));
            b.begin_else(loaded.as_slice());
        }
        let mask = Some(if let Extent::First(count) = extent { b.first_lanes(ty, count) } else { count_or_mask });
        stored.inspect(|&value| store_lanes(b, value, address, storage, mask));
        let loaded = stored.is_none().then(|| load_lanes(b, ty, address, storage, mask));
        let loaded = if may_be_whole { b.end_if(loaded.as_slice()).first().copied() } else { loaded };
        // A store has no value, and nothing reads what stands for it.
        loaded.unwrap_or(is_whole)
    }
}

fn store_lanes(b: &mut Builder, value: Value, address: Address, storage: Storage, mask: Option<Value>) {
    let ty = b.ty(value);
    for lane in 0..ty.lanes {
        let (place, element) = (lane_address(b, ty, address, storage, mask, lane), b.extract(value, lane));
        b.store(element, place, storage, Extent::All);
    }
}

fn load_lanes(b: &mut Builder, ty: Type, address: Address, storage: Storage, mask: Option<Value>) -> Value {
    let load = |lane| {
        let place = lane_address(b, ty, address, storage, mask, lane);
        b.load(ty.element(), place, storage, Extent::All)
    };
    let elements: Vec<Value> = (0..ty.lanes).map(load).collect();
    let vector = b.assemble(&elements);
    let Some(mask) = mask else { return vector };
    let mask = b.bitcast(ty.lane, mask);
    b.and(vector, mask)
}

/// The address of one lane. One that is masked off is sent to the stack, which takes no branch.
fn lane_address(
    b: &mut Builder,
    ty: Type,
    address: Address,
    storage: Storage,
    mask: Option<Value>,
    lane: u8,
) -> Address {
    let place = match address.index {
        Some(indices) if b.ty(indices).is_vector() => {
            let index = b.extract(indices, lane);
            let index = if ty.lane.bytes() == 4 { b.convert(Conversion::SignExtend, Lane::I64, index) } else { index };
            Address { index: Some(index), ..address }
        }
        _ => Address { offset: address.offset + i32::from(lane) * storage.bytes(ty.lane) as i32, ..address },
    };
    let Some(mask) = mask else { return place };
    let (wanted, elsewhere, pointer) = (b.extract(mask, lane), b.transient_slot(), b.pointer(place));
    Address::at(b.select(wanted, pointer, elsewhere), 0)
}
