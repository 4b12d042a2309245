//! Divisions that compile to something quicker must still give the same bits.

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

#[test]
fn long_integers_on_both_sides_of_what_a_float_holds() {
    let near = |bits: u32| (-2..=2).flat_map(move |step| [(1i64 << bits) + step, step - (1i64 << bits)]);
    let model = model("graph g(%a: i64[N], %b: i64[N]) { %q = trunc_divide(%a, %b) %r = fmod(%a, %b) return %q, %r }");
    // Each pair fills whole registers, so that no large neighbour decides how it is divided.
    let values: Vec<i64> = [2, 25, 49, 50, 51, 53, 62].into_iter().flat_map(near).chain([1, -1]).collect();
    let pairs = values.iter().flat_map(|&a| values.iter().flat_map(move |&b| [(a, b); 8]));
    let (a, b): (Vec<i64>, Vec<i64>) = pairs.unzip();
    let inputs = [&a, &b].map(|values| Tensor::from_slice(&[values.len()], values).unwrap());
    for isa in tiers() {
        let results = model.compile(&Options::new().isa(isa)).unwrap().call(&crate::support::views(&inputs)).unwrap();
        assert!(results[0].to_vec::<i64>().into_iter().eq(a.iter().zip(&b).map(|(a, b)| a / b)));
        assert!(results[1].to_vec::<i64>().into_iter().eq(a.iter().zip(&b).map(|(a, b)| a % b)));
    }
}
