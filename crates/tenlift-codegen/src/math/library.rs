//! Calls to the C math library, for rare functions and rare arguments. `f32` goes through `f64`.
//!
//! Code names these functions and nothing else, so an object file needs only `libm`. In this process the names mean
//! Rust's `libm` crate, which the interpreter uses too, and which gives the same results on every system.

use std::hint::black_box;

use tenlift_core::Target;
use tenlift_core::float_mode::FloatMode;

use super::lanes::Lanes;
use crate::ir::{Address, Builder, Conversion, Extent, Function, Global, Lane, Storage, Type};

type Name = &'static str;

/// The address of the function that `name` means in this process.
pub(crate) fn address(name: &str) -> Option<*const u8> {
    macro_rules! functions {
        ($($name:ident($($argument:ident),+))+) => {
            $(extern "C" fn $name($($argument: f64),+) -> f64 {
                in_standard_mode([$($argument),+], |[$($argument),+]| libm::$name($($argument),+))
            })+
            [$((stringify!($name), $name as *const u8)),+].into_iter().find(|it| it.0 == name).map(|it| it.1)
        };
    }
    functions! { acosh(x) asinh(x) cos(x) cosh(x) fmod(x, y) lgamma(x) pow(x, y) sin(x) sinh(x) tan(x) }
}

/// Rust may not compute while subnormals are flushed. So that is suspended, and arguments and result are flushed here.
fn in_standard_mode<const N: usize>(arguments: [f64; N], function: impl Fn([f64; N]) -> f64) -> f64 {
    let mode = FloatMode::enter(false);
    let flushed = |x: f64| if mode.suspends_flushing() && x.is_subnormal() { 0f64.copysign(x) } else { x };
    // The black boxes keep the arithmetic between the two changes of mode.
    black_box(flushed(function(black_box(arguments).map(flushed))))
}

/// The function `name` of every lane. A call clobbers every vector register, so the lanes go through the stack to one
/// call of a [`lane_loop`]. Written here, that loop would cost the usual path its registers under Cranelift.
pub(super) fn call<'b>(name: Name, x: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
    let (ty, mut b) = (x.ty(), x.builder());
    let slot = b.transient_slot();
    let place = |at: usize| Address::at(slot, (at * ty.bytes()) as i32);
    for (at, &value) in x.values().iter().chain(y.values()).enumerate() {
        b.store(value, place(at), Storage::Lane, Extent::All);
    }
    let bytes = b.index((x.values().len() * ty.bytes()) as i64);
    let each = b.global(Global::LaneLoop(name, ty.lane));
    b.call(each, &[slot, bytes], Type::VOID);
    drop(b);
    x.each(|b, at| b.load(ty, place(at), Storage::Lane, Extent::All))
}

/// A function that takes two arrays of `lane` that lie end to end, and the bytes in each. It replaces each `x` of the
/// first by `name(x, y)`. A library function of one argument never sees the second.
pub(crate) fn lane_loop(name: Name, lane: Lane, target: &Target) -> Function {
    let (mut b, ty) = (Builder::new(Global::LaneLoop(name, lane).to_string(), 2, target), Type::scalar(lane));
    let (first, bytes, word, zero) = (b.parameter(0), b.parameter(1), b.global(Global::Import(name)), b.index(0));
    let (second, function) = (b.add(first, bytes), b.load(Type::I64, Address::at(word, 0), Storage::Lane, Extent::All));
    let (offset, _) = b.begin_loop(zero, bytes, lane.bytes() as i32, &[]);
    let places = [first, second].map(|array| Address::indexed(array, offset, 1, 0));
    let arguments = places.map(|place| {
        let value = b.load(ty, place, Storage::Lane, Extent::All);
        if lane == Lane::F32 { b.convert(Conversion::Promote, Lane::F64, value) } else { value }
    });
    let result = b.call(function, &arguments, Type::F64);
    let result = if lane == Lane::F32 { b.convert(Conversion::Demote, lane, result) } else { result };
    b.store(result, places[0], Storage::Lane, Extent::All);
    b.end_loop(&[]);
    b.finish()
}

/// [`call`] in the lanes where `rare` is set, and `usual` in the others. If no lane is rare, nothing is called.
pub(super) fn call_where<'b>(rare: Lanes<'b>, name: Name, [x, y]: [Lanes<'b>; 2], usual: Lanes<'b>) -> Lanes<'b> {
    let either = rare.values().iter().fold(rare.values()[0], |either, &mask| rare.builder().or(either, mask));
    usual.if_any(either, || rare.choose(call(name, x, y), usual), || usual)
}
