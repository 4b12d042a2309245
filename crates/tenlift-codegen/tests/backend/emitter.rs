//! The shape of the emitter's code with AVX2.

use tenlift_codegen::ir::{Address, BinaryOp, Builder, Extent, Global, Lane, Storage, Type, Value};
use tenlift_codegen::{Listings, compile_functions};
use tenlift_core::{Architecture, Target, Tier};

use crate::harness::build;

/// The lines of assembly for `body`.
fn assembly(body: impl FnOnce(&mut Builder)) -> Vec<String> {
    let target = Target::generic(Architecture::X86_64, Tier::Avx2);
    let kernel = compile_functions(vec![build(&target, body)], Listings { clif: false, asm: true }).unwrap();
    assert_eq!(kernel.functions[0].tier, Tier::Avx2);
    kernel.asm.lines().map(|line| line.trim().to_string()).collect()
}

/// The instructions of the first loop to end.
fn inner_loop(lines: &[String]) -> Vec<&str> {
    let start_of = |end: usize| {
        let label = format!("{}:", lines[end].strip_prefix('j')?.split_once(' ')?.1);
        Some(lines[..end].iter().position(|line| *line == label)? + 1..end + 1)
    };
    let range = (0..lines.len()).find_map(start_of).expect("there is a loop");
    lines[range].iter().map(String::as_str).filter(|line| !line.ends_with(':')).collect()
}

fn count(lines: &[&str], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}

fn load(b: &mut Builder, address: Address, extent: Extent) -> Value {
    b.load(b.vector_type(Lane::F32), address, Storage::Lane, extent)
}

/// Tiles of 6 by 16 in a loop that has values of its own to keep, with `steps` products to an iteration.
fn tiles(b: &mut Builder, steps: i32, accumulate: impl Fn(&mut Builder, Value, Value, Value) -> Value) {
    let (zero, size, nought) = (b.index(0), b.parameter(3), b.constant(b.vector_type(Lane::F32), 0));
    let biases: Vec<Value> = (0..6).map(|row| load(b, Address::at(b.parameter(2), 32 * row), Extent::All)).collect();
    let (tile, _) = b.begin_loop(zero, size, 1, &[]);
    let (k, sums) = b.begin_loop(zero, size, steps, &[nought; 12]);
    let (mut sums, panel) = (sums.to_vec(), b.binary_with(BinaryOp::Mul, k, 64));
    for step in 0..steps {
        let columns =
            [0, 32].map(|at| load(b, Address::indexed(b.parameter(1), panel, 1, 64 * step + at), Extent::All));
        for row in 0..6 {
            let first = b.binary_with(BinaryOp::Add, tile, row as i64);
            let distance = b.mul(first, size);
            let base = b.add(b.parameter(0), distance);
            let factor = load(b, Address::indexed(base, k, 4, 4 * step), Extent::Broadcast);
            for (column, sum) in columns.into_iter().zip(&mut sums[2 * row..]) {
                *sum = accumulate(b, factor, column, *sum);
            }
        }
    }
    for (at, sum) in b.end_loop(&sums).into_iter().enumerate() {
        let biased = b.add(sum, biases[at / 2]);
        b.store(biased, Address::indexed(b.parameter(2), tile, 8, 32 * at as i32), Storage::Lane, Extent::All);
    }
    b.end_loop(&[]);
}

#[test]
fn a_matmul_tile_accumulates_in_place() {
    for steps in [1, 4] {
        let lines = assembly(|b| tiles(b, steps, Builder::mul_add));
        let (inner, steps) = (inner_loop(&lines), steps as usize);
        let counts = ["vfmadd231ps", "vbroadcastss", "vmovups", "rsp"].map(|text| count(&inner, text));
        assert_eq!(counts, [12 * steps, 6 * steps, 2 * steps, 0], "{inner:#?}");
        assert!(inner.len() <= 20 * steps + 5, "{inner:#?}");
    }
}

#[test]
fn a_tile_that_needs_every_register_has_no_moves() {
    let lines = assembly(|b| {
        tiles(b, 2, |b, factor, column, sum| {
            let [factor, column, sum] = [factor, column, sum].map(|value| b.bitcast(Lane::I32, value));
            let product = b.binary(BinaryOp::DotPairs, factor, column);
            let sum = b.add(sum, product);
            b.bitcast(Lane::F32, sum)
        })
    });
    let inner = inner_loop(&lines);
    assert_eq!(["vpmaddwd", "vpaddd", "vmovaps", "rsp"].map(|text| count(&inner, text)), [24, 24, 0, 0], "{inner:#?}");
}

#[test]
fn constants_that_do_not_fit_are_loaded_once_and_never_spilled() {
    let lines = assembly(|b| {
        let (zero, ty) = (b.index(0), b.vector_type(Lane::F32));
        let (at, _) = b.begin_loop(zero, b.parameter(3), 32, &[]);
        let place = |b: &Builder, which, part: i32| Address::indexed(b.parameter(which), at, 4, 32 * part);
        let inputs = [0, 1, 2, 3].map(|part| load(b, place(b, 0, part), Extent::All));
        let mut sums = inputs.map(|x| b.mul(x, x));
        for term in 1..=20 {
            let coefficient = b.float(ty, term.into());
            sums = [0, 1, 2, 3].map(|part| b.mul_add(sums[part], inputs[part], coefficient));
        }
        (0..).zip(sums).for_each(|(part, sum)| b.store(sum, place(b, 1, part), Storage::Lane, Extent::All));
        b.end_loop(&[]);
    });
    let inner = inner_loop(&lines);
    assert_eq!(["vfmadd", "rsp"].map(|text| count(&inner, text)), [80, 0], "{inner:#?}");
    // Seven coefficients have registers of their own, and the others are read once for all four vectors.
    assert!(count(&inner, "constant") <= 13 && count(&inner, "vmovaps") <= 13, "{inner:#?}");
}

#[test]
fn a_rare_call_costs_the_loop_nothing() {
    let lines = assembly(|b| {
        let (zero, ty) = (b.index(0), b.vector_type(Lane::F32));
        let nought = b.constant(ty, 0);
        let (at, sum) = b.begin_loop(zero, b.parameter(3), 8, &[nought]);
        let x = load(b, Address::indexed(b.parameter(0), at, 4, 0), Extent::All);
        let negative = b.less(x, nought);
        let any = b.any(negative);
        b.begin_if(any, true);
        let word = b.global(Global::Import("rare"));
        let rare = b.load(Type::I64, Address::at(word, 0), Storage::Lane, Extent::All);
        b.call(rare, &[], Type::VOID);
        b.end_if(&[]);
        let next = b.add(sum[0], x);
        let total = b.end_loop(&[next])[0];
        b.store(total, Address::at(b.parameter(1), 0), Storage::Lane, Extent::All);
    });
    let inner = inner_loop(&lines);
    assert_eq!(["rsp", "call", "vmovaps"].map(|text| count(&inner, text)), [0, 0, 0], "{inner:#?}");
    let position = |text: &str| lines.iter().position(|line| line.contains(text)).unwrap();
    assert!(position("ret") < position("[rare]") && lines[position("call") - 1] == "vzeroupper", "{lines:#?}");
}
