//! Very long graphs and very large tensors.

use tenlift::{DType, ErrorKind, Model, Ops, Options, Tensor, Type, View};

use crate::support::{compile, model, tiers};

/// `TENLIFT_TEST_NODES=100000` makes it as long as the limit that is promised for this stack.
#[test]
fn a_long_chain_compiles_on_a_small_stack() {
    let nodes: usize = std::env::var("TENLIFT_TEST_NODES").map_or(4000, |nodes| nodes.parse().unwrap());
    let work = move || {
        let b = tenlift::builder("chain");
        let mut x = b.input("x", Type::new(DType::I32, [3])).unwrap();
        let mut expected = [1i32, 2, 3];
        for _ in 0..nodes / 2 {
            x = b.add(b.multiply(x, x).unwrap(), x).unwrap();
            expected = expected.map(|value| value.wrapping_mul(value).wrapping_add(value));
        }
        b.output("y", x).unwrap();
        let program = Model::from(b.finish().unwrap()).compile(&Options::new().threads(1)).unwrap();
        assert_eq!(program.call(&[View::new(&[3], &[1, 2, 3]).unwrap()]).unwrap()[0].to_vec::<i32>(), expected);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn elements_past_two_to_the_32_are_reached() {
    const ROWS: usize = (1 << 26) + 3;
    // The system backs only the pages that are touched.
    let mut elements = vec![0u8; ROWS * 64];
    elements[(ROWS - 1) * 64..].iter_mut().zip(1..).for_each(|(element, value)| *element = value);
    let text = "graph f(%x: u8[N, 64], %rows: i32[2], %flat: i64[17]) {
        %picked = gather(%x, %rows)
        %line = reshape(%x, [N * 64])
        %spread = gather(%line, %flat)
        return %picked, %spread
    }";
    let (rows, flat) = ([ROWS as i32 - 1, 2], std::array::from_fn::<_, 17, _>(|at| (ROWS * 64 - 1 - at) as i64));
    let inputs =
        [View::new(&[ROWS, 64], &elements), View::new(&[2], &rows), View::new(&[17], &flat)].map(Result::unwrap);
    for isa in tiers() {
        let outputs = model(text).compile(&Options::new().isa(isa)).unwrap().call(&inputs).unwrap();
        assert_eq!(outputs[0].to_vec::<u8>(), (1..=64).chain([0; 64]).collect::<Vec<_>>());
        assert_eq!(outputs[1].to_vec::<u8>(), (48..=64).rev().collect::<Vec<_>>());
    }
}

#[test]
fn a_loop_may_run_past_two_to_the_31() {
    let program = compile("graph f(%x: i32[N]) { %y = sum(%x) return %y }");
    let shape = [(1 << 31) + 5];
    let outputs = program.call(&[View::strided(&shape, &[0], &[3i32], 0).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_vec::<i64>(), [3 * shape[0] as i64]);
}

#[test]
fn outputs_and_scratch_past_the_limit_are_refused() {
    let size = Tensor::from_slice(&[], &[1i64 << 22]).unwrap();
    for tail in ["return %x", "%y = cumulative_sum(%x, axis=0) %z = flip(%y, axis=0) %m = max(%z) return %m"] {
        let program = compile(&format!("graph f(%n: i64[] = N) {{ %x = full([N, N, 3], 1.0) {tail} }}"));
        assert_eq!(program.call(&[size.view()]).unwrap_err().kind(), ErrorKind::Limit);
    }
}
