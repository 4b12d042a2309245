//! Divisions by a constant that compile to multiplications must still be correctly rounded.

use tenlift::{Element, Options, Stage, Tensor};

use crate::support::{model, stage, tiers};

/// Checks the bits of `x / divisor` on every tier, and returns whether the code still divides.
fn divides<T: Element>(values: &[T], divisor: f32, as_float: impl Fn(T) -> f32) -> bool {
    let model = model(&format!(
        "graph g(%x: {}[{}]) {{ %float = astype(%x, f32) %y = divide(%float, f32({:#010x})) return %y }}",
        T::DTYPE,
        values.len(),
        divisor.to_bits()
    ));
    let input = Tensor::from_slice(&[values.len()], values).unwrap();
    for isa in tiers() {
        let quotients: Vec<f32> =
            model.compile(&Options::new().isa(isa)).unwrap().call(&[input.view()]).unwrap()[0].to_vec();
        for (&value, got) in values.iter().zip(quotients) {
            let (x, wanted) = (as_float(value), as_float(value) / divisor);
            assert!(
                got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan(),
                "{x:e} / {divisor:e} gave {got:e}"
            );
        }
    }
    stage(&model, Stage::Asm).contains("divps")
}

#[test]
fn bytes_over_a_constant() {
    let unsigned: Vec<u8> = (0..=u8::MAX).collect();
    let signed: Vec<i8> = (i8::MIN..=i8::MAX).collect();
    assert!(!divides(&unsigned, 255.0, f32::from));
    assert!(divides(&unsigned, 0.0, f32::from));
    for divisor in [127.5, -255.0, 3.0, -7.0, 0.229, 1e-38, 1e-42, 3e38, f32::INFINITY, f32::NAN] {
        divides(&unsigned, divisor, f32::from);
        divides(&signed, divisor, f32::from);
    }
}

#[test]
fn floats_over_a_power_of_two() {
    let magnitudes = [0.0, 1.4e-45, 4.2e-45, 1.7e-38, 0.1, 7.0, f32::MAX, f32::INFINITY, f32::NAN];
    let values: Vec<f32> = magnitudes.iter().flat_map(|&x| [x, -x]).collect();
    for divisor in [8.0, -0.25, 2f32.powi(90)] {
        assert!(!divides(&values, divisor, |x| x));
    }
    // The reciprocals of these are not exact, or not finite.
    for divisor in [6.0, f32::from_bits(1)] {
        assert!(divides(&values, divisor, |x| x));
    }
    divides(&values, 2f32.powi(127), |x| x);
}
