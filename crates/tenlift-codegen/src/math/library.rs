//! Calls to the C math library, for rare functions and rare arguments. `f32` goes through `f64`.
//!
//! Code names these functions and nothing else, so an object file needs only `libm`. In this process the names mean
//! Rust's `libm` crate, which the interpreter uses too, and which gives the same results on every system.

use std::hint::black_box;

use tenlift_core::float_mode::FloatMode;

use super::lanes::Lanes;
use crate::ir::{Address, Conversion, Extent, Global, Inst, Lane, Storage, Type, Values};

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

/// The function `name` of every lane. A call clobbers every vector register, so the lanes wait on the stack, where a
/// loop replaces those of the first argument by the results.
pub(super) fn call<'b>(name: &'static str, arguments: &[Lanes<'b>]) -> Lanes<'b> {
    let (x, ty) = (arguments[0], arguments[0].ty());
    let (mut b, bytes) = (x.builder(), (x.values().len() * ty.bytes()) as i32);
    let slot = b.transient_slot();
    let place = |at: usize| Address::at(slot, (at * ty.bytes()) as i32);
    for (at, &value) in arguments.iter().flat_map(Lanes::values).enumerate() {
        b.store(value, place(at), Storage::Lane, Extent::All);
    }
    let (begin, end) = (b.index(0), b.index(bytes.into()));
    let (offset, _) = b.begin_loop(begin, end, ty.lane.bytes() as i32, &[]);
    let lane = |argument: usize| Address::indexed(slot, offset, 1, argument as i32 * bytes);
    let load = |argument| {
        let value = b.load(ty.element(), lane(argument), Storage::Lane, Extent::All);
        if ty.lane == Lane::F32 { b.convert(Conversion::Promote, Lane::F64, value) } else { value }
    };
    let doubles: Values = (0..arguments.len()).map(load).collect();
    let word = b.push(Inst::GlobalAddress(Global::Import(name)), Type::I64);
    let function = b.load(Type::I64, Address::at(word, 0), Storage::Lane, Extent::All);
    let result = b.call(function, &doubles, Type::F64);
    let result = if ty.lane == Lane::F32 { b.convert(Conversion::Demote, Lane::F32, result) } else { result };
    b.store(result, lane(0), Storage::Lane, Extent::All);
    b.end_loop(&[]);
    drop(b);
    x.each(|b, at| b.load(ty, place(at), Storage::Lane, Extent::All))
}

/// [`call`] in the lanes where `rare` is set, and `usual` in the others. If no lane is rare, nothing is called.
pub(super) fn call_where<'b>(
    rare: Lanes<'b>,
    name: &'static str,
    arguments: &[Lanes<'b>],
    usual: Lanes<'b>,
) -> Lanes<'b> {
    let either = rare.values().iter().fold(rare.values()[0], |either, &mask| rare.builder().or(either, mask));
    usual.if_any(either, || rare.choose(call(name, arguments), usual), || usual)
}
