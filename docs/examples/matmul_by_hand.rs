//! Schedules a matrix product by hand, and times it beside the automatic schedule.
//!
//! `cargo run --release --example matmul_by_hand`

use std::time::{Duration, Instant};

use tenlift::loops::{Function, Reducer, Schedule, Scope, Tail};
use tenlift::{DType, Options, Result, Tensor, ViewMut};

/// `c = a @ b` for square matrices, as three plain loops.
pub fn matmul(size: usize) -> Result<Function> {
    let scope = Scope::new("matmul");
    let a = scope.placeholder("a", DType::F32, [size, size]);
    let b = scope.placeholder("b", DType::F32, [size, size]);
    let c = scope.reduce("c", [size, size], Reducer::Sum, [size], |i, k| a.at([i[0], k[0]]) * b.at([k[0], i[1]]));
    scope.finish(&[c])
}

/// The schedule, for AVX2's sixteen registers of eight floats.
pub fn by_hand(matmul: &Function) -> Result<Schedule> {
    let mut s = matmul.schedule()?;
    let (b, c) = (s.find_buffer("b")?, s.find_buffer("c")?);
    let (i, j, k) = (s.find_loop("i")?, s.find_loop("j")?, s.find_loop("k")?);

    // Each sum is kept in a local, which becomes a register.
    s.cache_write(c, j)?;

    // Threads share out panels of 16 columns, and go down the rows of each.
    let [panel, column] = s.split(j, 16, Tail::Short)?;
    s.reorder(&[panel, i, column])?;
    s.parallelize(panel)?;

    // A panel of `b` is packed, so that it is read in order and stays in cache.
    let packed = s.cache_read(b, panel)?;
    s.vectorize(s.loops(packed)?[2], 16)?;

    // 6 rows by 16 columns go through `k` together: 12 registers of sums.
    s.interleave(i, 6)?;
    s.vectorize(column, 16)?;
    s.unroll(k, 4)?;
    Ok(s)
}

fn main() -> Result<()> {
    const SIZE: usize = 1024;
    let function = matmul(SIZE)?;
    let schedule = by_hand(&function)?;
    println!("{schedule}");

    let matrix = |period: usize| Tensor::from_fn(DType::F32, &[SIZE, SIZE], |at| ((at % period) as f32).into());
    let (a, b) = (matrix(7)?, matrix(11)?);
    let programs = [function.compile(&Options::new())?, schedule.compile(&Options::new())?];
    let (mut products, mut best) = ([vec![0.0f32; SIZE * SIZE], vec![0.0; SIZE * SIZE]], [Duration::MAX; 2]);
    for which in (0..40).map(|turn| turn % 2) {
        let started = Instant::now();
        programs[which].call_into(&[a.view(), b.view()], &mut [ViewMut::new(&[SIZE, SIZE], &mut products[which])?])?;
        best[which] = best[which].min(started.elapsed());
    }
    assert!(products[0] == products[1], "these sums of whole numbers are exact in any order");
    for (name, time) in ["automatic", "by hand"].into_iter().zip(best) {
        println!("{name}: {time:.2?}, {:.0} GFLOP/s", 2.0 * (SIZE as f64).powi(3) / time.as_secs_f64() / 1e9);
    }
    Ok(())
}
