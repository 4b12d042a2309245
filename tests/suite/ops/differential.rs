//! Every op in every dtype, compiled for every tier, against the interpreter. The compiled code has symbolic sizes and
//! the interpreter is given fixed ones, so the rules are held to agree on both too.
//!
//! By default each op takes `f32` and every fourth other dtype, a different quarter from its neighbour's.
//! `TENLIFT_ALL_DTYPES=1` runs them all, as does `TENLIFT_OP=name` for one op.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{DType, ErrorKind, Format, Graph, Model, Options, Program, Result, Scalar, Stage, Tensor};

use super::Case;
use crate::support::{tiers, views};

/// The values of `N`, each with whether extreme numbers are mixed in. The odd ones leave a tail at every lane count.
const RUNS: [(usize, bool); 4] = [(19, false), (37, true), (1, false), (0, false)];

fn inputs(graph: &Graph, size: usize, extremes: bool) -> Vec<Tensor> {
    let mut generator = SmallRng::seed_from_u64(size as u64);
    let mut real = |dtype: DType, shape: &[usize]| {
        let (lowest, highest) = (Scalar::lowest(dtype), Scalar::highest(dtype));
        let element = |_| match generator.random_range(0..if extremes { 24 } else { 1 }) {
            1 => lowest,
            2 => highest,
            3 if dtype.is_float() => f64::NAN.into(),
            4 if dtype.is_float() => (-0.0).into(),
            5 => (-1).into(),
            _ if dtype.is_float() => generator.random_range(-2.0..2.0).into(),
            _ if dtype == DType::Bool => generator.random::<bool>().into(),
            // No zeros, which would end every division in an error.
            _ => [-7, -2, 1, 2, 3, 4, 9, 100][generator.random_range(0..8)].into(),
        };
        Tensor::from_fn(dtype, shape, element).unwrap()
    };
    let extent = |extent: &tenlift::Int| extent.as_constant().map_or(size, |extent| extent as usize);
    let tensor = |ty: &tenlift::Type| {
        real(ty.dtype.real(), &ty.as_pairs().shape.iter().map(extent).collect::<Vec<_>>()).paired_into(ty.dtype)
    };
    graph.input_types().iter().map(tensor).collect()
}

/// What another order of summation, fused multiply-adds and 4 ULP in a math function may cost, for an element of 1 or
/// less. Halves are rounded once, and so differ by one step at most.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        DType::F32 => 1e-5,
        DType::F64 => 1e-13,
        _ => 0.0,
    }
}

fn difference(expected: &Result<Vec<Tensor>>, found: &Result<Vec<Tensor>>) -> Option<String> {
    let (expected, found) = match (expected, found) {
        (Ok(expected), Ok(found)) => (expected, found),
        (Err(_), Err(error)) if error.kind() != ErrorKind::Internal => return None,
        _ => return Some(format!("{found:?}, but the interpreter gives {expected:?}")),
    };
    expected.iter().zip(found).find_map(|(expected, found)| {
        if (expected.dtype(), expected.shape()) != (found.dtype(), found.shape()) {
            return Some(format!("{found:?}, but the interpreter gives {expected:?}"));
        }
        let (expected, found) = (expected.as_pairs(), found.as_pairs());
        expected.scalars().zip(found.scalars()).enumerate().find_map(|(position, (expected, found))| {
            let (a, b, dtype) = (expected.to::<f64>(), found.to::<f64>(), expected.dtype());
            let near = dtype.is_float() && a.is_finite() && (a - b).abs() <= tolerance(dtype) * a.abs().max(1.0);
            let same = expected == found || (a.is_nan() && b.is_nan()) || near;
            (!same).then(|| format!("element {position} is {found}, but the interpreter gives {expected}"))
        })
    })
}

fn compare(dtypes: &[DType]) {
    let mut failures = Vec::new();
    let every = ["TENLIFT_ALL_DTYPES", "TENLIFT_OP"].iter().any(|name| std::env::var_os(name).is_some());
    for (position, case) in Case::all().into_iter().enumerate() {
        let chosen = |&&dtype: &&DType| every || dtype == DType::F32 || (position + dtype as usize).is_multiple_of(4);
        for (dtype, graph) in
            dtypes.iter().filter(chosen).filter_map(|&dtype| Some((dtype, case.graph_of(dtype).ok()?)))
        {
            let runs = RUNS.map(|(size, extremes)| {
                let inputs = inputs(&graph, size, extremes);
                (size, tenlift_transform::evaluate(&graph, &inputs), inputs)
            });
            // Some ops turn complex numbers down only for some of their attributes, as they are split.
            if dtype.is_complex() && runs[0].1.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                continue;
            }
            assert!(runs[0].1.is_ok(), "{} on {dtype}: {:?}", case.op, runs[0].1);
            let model = Model::from(graph);
            for isa in tiers() {
                let program = model.compile(&Options::new().threads(1).isa(isa).guard_pages(true));
                failures.extend(runs.iter().find_map(|(size, expected, inputs)| {
                    let found = program.as_ref().map_err(Clone::clone).and_then(|program| program.call(&views(inputs)));
                    Some(format!("{} on {dtype}, N = {size}, {isa:?}: {}", case.op, difference(expected, &found)?))
                }));
            }
            for isa in crate::support::foreign_tiers() {
                let elsewhere = Program::new(&model, &Options::new().threads(1).isa(isa))
                    .and_then(|program| program.dump(&[Stage::Asm], Format::Text, None));
                failures.extend(elsewhere.err().map(|error| format!("{} on {dtype}, for {isa:?}: {error}", case.op)));
            }
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn floats() {
    compare(&[DType::F32, DType::F64]);
}

#[test]
fn complex_numbers() {
    compare(&[DType::C64, DType::C128]);
}

#[test]
fn halves() {
    compare(&[DType::F16, DType::BF16]);
}

#[test]
fn signed_integers() {
    compare(&[DType::I8, DType::I16, DType::I32, DType::I64]);
}

#[test]
fn unsigned_integers_and_bool() {
    compare(&[DType::Bool, DType::U8, DType::U16, DType::U32, DType::U64]);
}
