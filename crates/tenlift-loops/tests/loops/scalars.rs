//! Casts, promotion, and what each operation gives at its edges.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::DType::*;
use tenlift_core::{DType, Priority, Scalar, bf16, f16, promote};
use tenlift_loops::{BinaryOp, UnaryOp};

use crate::seeds;

#[test]
fn casts_agree_with_rust() {
    macro_rules! check {
        ($bits:expr; $($from:ty),+; $targets:tt) => { $(check!(@one $bits as $from, $targets);)+ };
        (@one $value:expr, [$($to:ty),+]) => {
            $(assert_eq!(Scalar::from($value).cast(Scalar::from(0 as $to).dtype()), Scalar::from($value as $to));)+
        };
    }
    for seed in seeds(500) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let bits = rng.random::<i64>() >> rng.random_range(0..64);
        check!(bits; u8, u16, u32, u64, i8, i16, i32, i64; [u8, u16, u32, u64, i8, i16, i32, i64, f32, f64]);
        let real = bits as f64 * rng.random_range(-3.0..3.0);
        check!(real; f32, f64; [u32, u64, i32, i64, f32, f64]);
        assert_eq!(Scalar::from(real).to::<i8>(), real as i32 as i8);
        assert_eq!(Scalar::from(real).to::<u16>(), real as i32 as u16);
        assert_eq!(Scalar::from(real).cast(F16), f16::from_f32(real as f32).into());
        assert_eq!(Scalar::from(bits).cast(BF16), bf16::from_f32(bits as f32).into());
    }
    assert_eq!(Scalar::from(300.0).to::<u8>(), 44);
    assert_eq!(Scalar::from(f32::NAN).to::<i64>(), 0);
    assert!(Scalar::from(f32::NAN).to::<bool>() && Scalar::from(256).to::<bool>() && !Scalar::from(-0.0).to::<bool>());
    assert_eq!(
        [Scalar::lowest(I8), Scalar::highest(U16), Scalar::highest(Bool)],
        [i8::MIN.into(), u16::MAX.into(), true.into()]
    );
}

#[test]
fn every_half_survives_a_trip_through_f32() {
    for (dtype, bits) in [F16, BF16].into_iter().flat_map(|dtype| (0..1 << 16).map(move |bits| (dtype, bits))) {
        let half = Scalar::from_bits(dtype, bits);
        assert!(half.cast(F32).cast(dtype) == half || half.to::<f32>().is_nan());
    }
}

#[test]
fn promotion_follows_the_rules() {
    use Priority::{Scalar, Tensor, ZeroDim};
    for (a, b, expected) in [
        ((I64, Tensor), (F16, Tensor), Some(F16)),
        ((U8, Tensor), (I8, Tensor), Some(I16)),
        ((F16, Tensor), (BF16, Tensor), Some(F32)),
        ((U32, Tensor), (F16, Tensor), Some(F16)),
        ((U8, Tensor), (I64, ZeroDim), Some(U8)),
        ((I32, Tensor), (F64, ZeroDim), Some(F64)),
        ((I32, Tensor), (F64, Scalar), Some(F32)),
        ((Bool, Tensor), (I8, Scalar), Some(I64)),
        ((F16, ZeroDim), (F64, Scalar), Some(F16)),
        ((U16, Tensor), (I64, Scalar), Some(U16)),
        ((U16, Tensor), (I64, Tensor), None),
        ((U64, Tensor), (Bool, Tensor), None),
        ((U32, Tensor), (U8, Tensor), None),
    ] {
        assert_eq!((promote([a, b]).ok(), promote([b, a]).ok()), (expected, expected), "{a:?} with {b:?}");
    }
    let all = |dtypes: [DType; 3]| promote(dtypes.map(|dtype| (dtype, Tensor))).ok();
    for (a, b) in DType::REAL.into_iter().flat_map(|a| DType::REAL.map(|b| (a, b))) {
        for c in DType::REAL {
            assert_eq!(all([a, b, c]), all([c, a, b]), "the order of {a}, {b} and {c} matters");
        }
    }
}

#[test]
fn operations_meet_their_edges() {
    use BinaryOp::*;
    fn check<T: Into<Scalar>>(op: BinaryOp, a: T, b: T, expected: impl Into<Scalar>) {
        let (a, b) = (a.into(), b.into());
        assert_eq!(op.evaluate(a, b), expected.into(), "{op:?} of {a:?} and {b:?}");
    }
    check(Div, i8::MIN, -1, i8::MIN);
    check(Div, -7, 2, -3);
    check(Div, 7, 0, 0);
    check(Rem, -7, 2, -1);
    check(Mul, u64::MAX, u64::MAX, 1u64);
    check(Pow, 3i64, 41, 3i64.wrapping_pow(41));
    check(Pow, -1, -3, -1);
    check(Pow, 2, -1, 0);
    check(Pow, 0, 0, 1);
    check(Shl, 1u8, 8, 0u8);
    check(Shr, -8i16, -1, -1i16);
    check(Shr, u64::MAX, 64, 0u64);
    check(DotQuads, -1, 0x8080_8080_u32 as i32, -4 * 255 * 128);
    check(DotQuads, 0x04_03_02_ff, 0x01_ff_0a_02, 4 - 3 + 20 + 510);
    check(DotSmallQuads, 0x0f_00_0f_0f, 0x7f_7f_80_80, 15 * 127 - 30 * 128);
    check(Lt, 1u64, u64::MAX, true);
    check(Lt, false, true, true);
    check(Ne, f32::NAN, f32::NAN, true);
    check(Rem, -5.5f32, 2.0, -1.5f32);
    assert!(Max.evaluate(f32::NAN.into(), 1f32.into()).to::<f32>().is_nan());
    assert_eq!(UnaryOp::Abs.evaluate(i32::MIN.into()), i32::MIN.into());
    assert_eq!(UnaryOp::Not.evaluate(true.into()), false.into());
    assert_eq!(UnaryOp::Round.evaluate((-0.5f32).into()), (-0.0f32).into());
    assert_eq!(UnaryOp::Sigmoid.evaluate((-720.0).into()), (-720f64).exp().into());
}
