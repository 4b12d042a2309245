//! What the builder, the verifier and the removal of dead code do to the vector IR.

use tenlift_codegen::ir::{Address, BinaryOp, Builder, Extent, Function, Lane, Storage, Type, Value};
use tenlift_core::{Architecture, Target, Tier};

fn function(body: impl FnOnce(&mut Builder, Value, Value)) -> Function {
    let mut builder = Builder::new("f", 2, &Target::generic(Architecture::X86_64, Tier::Avx2));
    let (pointer, count) = (builder.parameter(0), builder.parameter(1));
    body(&mut builder, pointer, count);
    builder.finish()
}

fn store(b: &mut Builder, value: Value, pointer: Value) {
    b.store(value, Address::at(pointer, 0), Storage::Lane, Extent::All);
}

/// The text of a valid function, without its first and last lines.
fn lines(mut function: Function) -> Vec<String> {
    function.remove_dead_code();
    function.verify().unwrap();
    let mut lines: Vec<String> = function.to_string().lines().skip(1).map(|line| line[1..].into()).collect();
    lines.pop();
    lines
}

#[test]
fn pure_values_are_shared_and_leave_loops_but_loads_stay() {
    let function = function(|b, pointer, count| {
        let zero = b.index(0);
        let (index, _) = b.begin_loop(zero, count, 1, &[]);
        let square = b.mul(count, count);
        assert_eq!(b.mul(count, count), square);
        let loaded = b.load_readonly(Type::I64, Address::at(pointer, 0), Storage::Lane, Extent::All);
        let (sum, next) = (b.add(square, loaded), b.binary_with(BinaryOp::Add, index, 2));
        b.store(sum, Address::indexed(pointer, next, 8, 0), Storage::Lane, Extent::All);
        b.end_loop(&[]);
    });
    let expected = [
        " v4: i64 = mul v1, v1",
        " for v3 in 0..v1 step 1 {",
        "   v5: i64 = load [v0]",
        "   v6: i64 = add v4, v5",
        "   store [v0 + v3*8 + 16] = v6",
        " }",
    ];
    assert_eq!(lines(function), expected);
}

#[test]
fn a_value_from_one_side_of_a_branch_is_not_shared_with_the_other() {
    let function = function(|b, pointer, count| {
        b.begin_if(count, false);
        let first = b.mul(count, count);
        b.begin_else(&[first]);
        let second = b.mul(count, count);
        assert_ne!(first, second);
        let result = b.end_if(&[second])[0];
        store(b, result, pointer);
    });
    function.verify().unwrap();
}

#[test]
fn a_loop_carries_only_what_changes_and_is_used() {
    let function = function(|b, pointer, count| {
        let zero = b.index(0);
        let (index, carried) = b.begin_loop(zero, count, 1, &[zero, zero, pointer]);
        let (used, unused) = (b.add(carried[0], index), b.mul(carried[1], index));
        let results = b.end_loop(&[used, unused, carried[2]]);
        store(b, results[0], results[2]);
    });
    let expected =
        [" v9 = for v3 in 0..v1 step 1, v4 = 0 {", "   v7: i64 = add v4, v3", "   yield v7", " }", " store [v0] = v9"];
    assert_eq!(lines(function), expected);
}

#[test]
fn the_verifier_quotes_the_instruction_at_fault() {
    let mixed = function(|b, _, count| {
        let one = b.float(b.vector_type(Lane::F32), 1.0);
        b.add(one, count);
    });
    assert_eq!(mixed.verify().unwrap_err().message(), "function f: the types do not fit in `v3: f32x8 = add v1, 1.0`");

    let escaped = function(|b, pointer, count| {
        let (index, _) = b.begin_loop(pointer, count, 1, &[]);
        b.end_loop(&[]);
        store(b, index, pointer);
    });
    assert_eq!(escaped.verify().unwrap_err().message(), "function f: an operand is out of scope in `store [v0] = v2`");
}
