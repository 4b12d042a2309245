//! The allowance of a factorisation or a Fourier transform, which is only backward stable: it gives the exact result for
//! operands that are a rounding error away. So the interpreter is run on such operands, to see how far that moves it.
//!
//! Where they change a pivot, a sign, or whether a matrix is singular, rounding decides, and anything is allowed for that
//! matrix. The other matrices of its batch, and every other op, are held as tightly as ever.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{Result, Scalar, Tensor, Type};
use tenlift_loops::{Program, interpret};

use super::allowance::{Allowance, epsilon};

/// The primitives whose operands end in matrices.
pub const FACTORISATIONS: [&str; 6] = ["cholesky_rows", "lu", "solve_triangular", "qr", "eigh", "svd"];
/// Enough runs that one of them takes the other side of a tie.
const RUNS: usize = 16;
/// A result that a rounding error moves by this share of its size has no digit to rely on.
const LOST: f64 = 0.01;

/// The allowance of each element of each of the `results`, if `op` is one of these. The operands have these `types`.
pub fn allowances(
    op: &str,
    program: &Program,
    (types, operands): (&[Type], &[Tensor]),
    results: &[Tensor],
) -> Result<Option<Vec<Vec<Allowance>>>> {
    let own_axes = match op {
        "dft_parts" => 1,
        _ if FACTORISATIONS.contains(&op) => 2,
        _ => return Ok(None),
    };
    let batches = || types.iter().map(|ty| &ty.shape[..ty.rank() - own_axes]);
    let batch_rank = batches().map(<[_]>::len).max().unwrap_or(0);
    let members = results[0].shape()[..batch_rank].iter().product::<usize>().max(1);
    let mut random = SmallRng::seed_from_u64(0);
    let mut nearby = |(operand, batch): (&Tensor, &[_])| {
        let (elements, error) = (operand.to_vec::<f64>(), 2.0 * epsilon(operand.dtype()));
        let each = operand.shape()[batch.len()..].iter().product::<usize>().max(1);
        let sizes: Vec<f64> = elements.chunks(each).map(largest).collect();
        // Substitution is stable element by element, and reads only half of its matrix.
        let size = |at: usize| if op == "solve_triangular" { elements[at].abs() } else { sizes[at / each] };
        Tensor::from_fn(operand.dtype(), operand.shape(), |at| {
            (elements[at] + error * size(at).min(f64::MAX) * random.random_range(-1.0..1.0)).into()
        })
    };
    let exact: Vec<Vec<f64>> = results.iter().map(Tensor::to_vec).collect();
    // For each result, how far each member's elements move at most.
    let mut moves = vec![vec![0f64; members]; results.len()];
    for _ in 0..RUNS {
        let operands = operands.iter().zip(batches()).map(&mut nearby).collect::<Result<Vec<_>>>()?;
        for ((moved, exact), moves) in interpret(program, &operands)?.iter().zip(&exact).zip(&mut moves) {
            let each = (exact.len() / members).max(1);
            for (at, (moved, &exact)) in moved.scalars().map(Scalar::to::<f64>).zip(exact).enumerate() {
                let distance = if moved.is_nan() && exact.is_nan() { 0.0 } else { (moved - exact).abs() };
                moves[at / each] = moves[at / each].max(if distance.is_nan() { f64::INFINITY } else { distance });
            }
        }
    }
    let size = |result: usize, member: usize| {
        let each = exact[result].len() / members;
        largest(&exact[result][member * each..][..each])
    };
    let is_lost = |member: usize| {
        (0..results.len()).any(|at| {
            let share = if results[at].dtype().is_float() { LOST.max(8.0 * epsilon(results[at].dtype())) } else { 0.0 };
            moves[at][member] > share * size(at, member)
        })
    };
    let of_result = |(at, result): (usize, &Tensor)| {
        let (dtype, each) = (result.dtype(), result.len() / members);
        let allowance = |member: usize| match size(at, member) {
            _ if is_lost(member) => Allowance::Any,
            _ if !dtype.is_float() => Allowance::Exact,
            size => {
                Allowance::Radius(moves[at][member] + epsilon(dtype) * size + Scalar::from_bits(dtype, 1).to::<f64>())
            }
        };
        (0..members).flat_map(|member| std::iter::repeat_n(allowance(member), each)).collect()
    };
    Ok(Some(results.iter().enumerate().map(of_result).collect()))
}

/// The greatest magnitude of those numbers that are finite.
fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().map(|number| number.abs()).filter(|size| size.is_finite()).fold(0.0, f64::max)
}
