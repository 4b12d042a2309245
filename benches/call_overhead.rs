//! What a call costs when there is next to nothing to compute: `cargo bench -p tenlift-benches --bench call_overhead`.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tenlift::{Model, Options, View, ViewMut};

const GRAPH: &str = "graph f(%x: f32[N], %y: f32[N]) { %t = mul(%x, %y) %u = add(%t, 1.0) %z = relu(%u) return %z }";

fn calls(criterion: &mut Criterion) {
    let program = Model::parse(GRAPH).unwrap().compile(&Options::new()).unwrap();
    let mut context = program.context();
    let (x, y, mut z) = ([0.5f32; 16], [2.0f32; 16], [0.0f32; 16]);
    // Views are made afresh for each call, as a host would make them.
    let inputs = |shape: &'static [usize; 1]| {
        [&x, &y].map(|elements| View::new(black_box(shape), black_box(&elements[..shape[0]])).unwrap())
    };
    context.prepare(&inputs(&[16])).unwrap();

    let mut group = criterion.benchmark_group("16 elements");
    group.bench_function("prepared context", |bencher| {
        bencher.iter(|| context.call_into(&inputs(&[16]), &mut [ViewMut::new(&[16], &mut z).unwrap()]).unwrap());
    });
    group.bench_function("prepared context, a new size each call", |bencher| {
        let mut shapes = [&[16], &[15]].into_iter().cycle();
        bencher.iter(|| {
            let shape = shapes.next().unwrap();
            context.call_into(&inputs(shape), &mut [ViewMut::new(shape, &mut z[..shape[0]]).unwrap()]).unwrap();
        });
    });
    group.bench_function("shared program", |bencher| {
        bencher.iter(|| program.call_into(&inputs(&[16]), &mut [ViewMut::new(&[16], &mut z).unwrap()]).unwrap());
    });
    group.bench_function("shared program, new outputs", |bencher| {
        bencher.iter(|| program.call(&inputs(&[16])).unwrap());
    });
    group.finish();
}

criterion_group!(benches, calls);
criterion_main!(benches);
