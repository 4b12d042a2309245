//! How long compiling takes, and how that grows: `cargo bench -p tenlift-benches --bench compile_time`.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tenlift::{DType, Int, Model, Ops, Options, Result, Type};

const NODES_PER_LAYER: usize = 5;

/// Residual layers, each a contraction and a normalisation.
fn layers(nodes: usize) -> Result<Model> {
    let b = tenlift::builder("layers");
    let mut x = b.input("x", Type::new(DType::F32, [Int::symbol("N"), 64.into()]))?;
    let w = b.input("w", Type::new(DType::F32, [64, 64]))?;
    for _ in 0..nodes / NODES_PER_LAYER {
        let hidden = b.tanh(b.multiply(b.matmul(x, w, false, false)?, 0.5)?)?;
        x = b.softmax(b.add(hidden, x)?, -1)?;
    }
    b.output("y", x)?;
    Ok(b.finish()?.into())
}

fn compiling(criterion: &mut Criterion) {
    let options = Options::new();
    let small = Model::parse("graph f(%x: f32[N]) { %t = mul(%x, 2.0) %y = tanh(%t) return %y }").unwrap();
    let attention = Model::parse(include_str!("../docs/examples/attention.tl")).unwrap();
    for (name, model) in [("pointwise", small), ("attention", attention)] {
        criterion.bench_function(name, |bencher| bencher.iter(|| model.compile(&options).unwrap()));
    }

    let mut group = criterion.benchmark_group("nodes");
    for nodes in [100, 1000, 10_000] {
        let model = layers(nodes).unwrap();
        group.sample_size(10).throughput(Throughput::Elements(nodes as u64));
        group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
            bencher.iter(|| model.compile(&options).unwrap());
        });
    }
    group.finish();
}

criterion_group!(benches, compiling);
criterion_main!(benches);
