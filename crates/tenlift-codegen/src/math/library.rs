//! Calls to scalar `libm`, for rare functions and rare arguments. `f32` goes through `f64`.

use tenlift_core::float_mode::FloatMode;
use tenlift_core::{DType, Element, Scalar};

use super::lanes::Lanes;
use crate::ir::{Address, Callee, Extent, Helper, Storage, Type};

/// A function of two arguments, or of the first alone.
pub(super) struct Routine {
    name: &'static str,
    function: Function,
}

type Function = fn(f64, f64) -> f64;

pub(super) const ACOSH: Routine = Routine { name: "acosh", function: |x, _| libm::acosh(x) };
pub(super) const ASINH: Routine = Routine { name: "asinh", function: |x, _| libm::asinh(x) };
pub(super) const COS: Routine = Routine { name: "cos", function: |x, _| libm::cos(x) };
pub(super) const COSH: Routine = Routine { name: "cosh", function: |x, _| libm::cosh(x) };
pub(super) const FMOD: Routine = Routine { name: "fmod", function: libm::fmod };
pub(super) const LGAMMA: Routine = Routine { name: "lgamma", function: |x, _| libm::lgamma(x) };
pub(super) const POW: Routine = Routine { name: "pow", function: libm::pow };
pub(super) const SIN: Routine = Routine { name: "sin", function: |x, _| libm::sin(x) };
pub(super) const SINH: Routine = Routine { name: "sinh", function: |x, _| libm::sinh(x) };
pub(super) const TAN: Routine = Routine { name: "tan", function: |x, _| libm::tan(x) };

/// Replaces each of the first `count` values by `function` of it and the value `count` places on.
///
/// # Safety
/// `values` points to `2 * count` values, and `function` is the address of a [`Function`].
unsafe extern "C" fn each_lane<T: Element + Into<f64>>(values: *mut T, count: usize, function: *const ()) {
    // SAFETY: the caller's promise.
    let (values, function) = unsafe {
        (std::slice::from_raw_parts_mut(values, 2 * count), std::mem::transmute::<*const (), Function>(function))
    };
    let (first, second) = values.split_at_mut(count);
    let mode = FloatMode::enter(false);
    let least_normal = if T::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let flushed = |x: f64| if mode.suspends_flushing() && x.abs() < least_normal { 0f64.copysign(x) } else { x };
    for (x, &y) in first.iter_mut().zip(&*second) {
        *x = Scalar::from(flushed(function(flushed((*x).into()), flushed(y.into())))).to();
    }
}

impl Routine {
    /// The function of every lane. One call serves them all, because a call clobbers every vector register.
    pub fn call<'b>(&self, x: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
        let ty = x.ty();
        let address = x.pick(each_lane::<f32> as *const (), each_lane::<f64> as *const ()).addr();
        let slot = x.builder().transient_slot();
        let place = |at: usize| Address::at(slot, (at * ty.bytes()) as i32);
        {
            let mut b = x.builder();
            for (at, &value) in x.values().iter().chain(y.values()).enumerate() {
                b.store(value, place(at), Storage::Lane, Extent::All);
            }
            let count = b.index((x.values().len() * usize::from(ty.lanes)) as i64);
            let function = b.index((self.function as *const ()).expose_provenance() as i64);
            b.call(Callee::Helper(Helper { name: self.name, address }), &[slot, count, function], Type::VOID);
        }
        x.each(|b, at| b.load(ty, place(at), Storage::Lane, Extent::All))
    }

    /// The function in the lanes where `rare` is set, and `usual` in the others. The call is skipped if none is.
    pub fn call_where<'b>(&self, rare: Lanes<'b>, x: Lanes<'b>, y: Lanes<'b>, usual: Lanes<'b>) -> Lanes<'b> {
        {
            let mut b = x.builder();
            let either = rare.values().iter().fold(rare.values()[0], |either, &mask| b.or(either, mask));
            let any = b.any(either);
            b.begin_if(any, true);
        }
        let mended = rare.choose(self.call(x, y), usual);
        x.builder().begin_else(mended.values());
        let results = x.builder().end_if(usual.values());
        usual.with(&results)
    }
}
