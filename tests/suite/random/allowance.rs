//! How far the float results of one primitive may lie from the interpreter's, by the liberties in `docs/semantics.md`.

use rand::Rng;
use rand::rngs::SmallRng;
use tenlift::{DType, Result, Scalar, Tensor};
use tenlift_loops::{Program, UnaryOp, interpret};

/// A radius is a typical error. Real errors need not be random, so they may add up to this many times more.
pub const MARGIN: f64 = 16.0;

/// How a primitive's float results may differ between two correct implementations.
#[derive(Clone, Copy, PartialEq)]
enum Freedom {
    None,
    /// Either zero, where both are present.
    Zeros,
    /// It may not be rounded, or overflow, before it is added to something.
    Contraction,
    /// One unit in the last place.
    Tipping,
    /// A few units in the last place.
    Rounding,
    /// Its terms may be added in any order.
    Sum,
    /// As `Sum`, and the rounding errors of neighbouring inputs reach it too.
    Winograd,
    /// Its factors may be multiplied in any order.
    Product,
}

fn freedom(op: &str, operands: &[Tensor], disturbed: bool) -> Freedom {
    match op {
        // The least change in an operand can tip the rounding, which noise would seldom show.
        "add" | "subtract" | "divide" | "sqrt" | "astype" if disturbed => Freedom::Tipping,
        "min" | "max" | "minimum" | "maximum" => Freedom::Zeros,
        "multiply" => Freedom::Contraction,
        "correlate" if suits_winograd(&operands[1]) => Freedom::Winograd,
        "sum" | "matmul" | "masked_matmul" | "contract" | "correlate" | "overlap_add" | "scatter"
        | "cumulative_sum" | "linear_recurrence" => Freedom::Sum,
        "prod" | "cumulative_prod" => Freedom::Product,
        "general_pow" | "atan2" => Freedom::Rounding,
        _ if UnaryOp::ALL.iter().any(|each| each.is_transcendental() && each.name() == op) => Freedom::Rounding,
        _ => Freedom::None,
    }
}

fn suits_winograd(weight: &Tensor) -> bool {
    let sizes: Vec<usize> = weight.shape().iter().copied().filter(|&size| size != 1).collect();
    weight.dtype().computed_as() == DType::F32 && matches!(sizes[..], [(32..), (32..), 3, 3])
}

pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// What one element of a result may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowance {
    /// The interpreter's value. The sign and the payload of a NaN are open.
    Exact,
    /// That, or for a zero, the other zero.
    EitherZero,
    /// About this far from the interpreter's value.
    Radius(f64),
    /// Anything: whether a partial result overflows or underflows depends on the order.
    Any,
}

impl Allowance {
    /// The allowance for each element of `result`, which `program` gave for `operands`. They are `disturbed` if the
    /// primitives before this one had any freedom to round.
    pub fn of(op: &str, program: &Program, operands: &[Tensor], result: &Tensor, disturbed: bool) -> Result<Vec<Self>> {
        let (dtype, freedom) = (result.dtype(), freedom(op, operands, disturbed));
        if !dtype.is_float() {
            return Ok(vec![Allowance::Exact; result.len()]);
        }
        // The same op on the magnitudes of the finite operands bounds every partial result.
        let on = |map: &dyn Fn(usize, f64) -> f64| -> Result<Vec<f64>> {
            let mapped = operands.iter().enumerate().map(|(position, operand)| {
                let mapped: Vec<f64> = magnitudes(operand).map(|magnitude| map(position, magnitude)).collect();
                match operand.dtype().is_float() {
                    true => Tensor::from_fn(operand.dtype(), operand.shape(), |at| mapped[at].into()),
                    false => Ok(operand.clone()),
                }
            });
            Ok(interpret(program, &mapped.collect::<Result<Vec<_>>>()?)?[0].to_vec())
        };
        let (largest, smallest) = match freedom {
            Freedom::Winograd => {
                let weight = magnitudes(&operands[1]).fold(0.0, f64::max);
                (on(&|position, x| if position == 1 { weight } else { x })?, Vec::new())
            }
            Freedom::Sum | Freedom::Contraction => (on(&|_, x| x)?, Vec::new()),
            Freedom::Product => (on(&|_, x| x.max(1.0))?, on(&|_, x| if x == 0.0 { 1.0 } else { x.min(1.0) })?),
            _ => Default::default(),
        };
        let fine = epsilon(dtype.computed_as());
        let whole = !disturbed && operands.iter().flat_map(magnitudes).all(|magnitude| magnitude.fract() == 0.0);
        let factors = operands.first().map_or(1.0, |operand| operand.len() as f64).sqrt();
        let allowance = |(at, value): (usize, Scalar)| {
            let value: f64 = value.to();
            let last_place = (value.abs() * epsilon(dtype)).max(Scalar::from_bits(dtype, 1).to());
            let unbounded = largest.get(at).is_some_and(|bound| bound.is_infinite())
                || smallest.get(at).is_some_and(|&bound| bound < 1e-36);
            match freedom {
                Freedom::None => Allowance::Exact,
                Freedom::Contraction if dtype.is_half() && !disturbed => Allowance::Exact,
                _ if unbounded => Allowance::Any,
                _ if !value.is_finite() => Allowance::Exact,
                // Small whole numbers add and multiply exactly, in any order.
                Freedom::Sum | Freedom::Contraction if whole && largest[at] * fine < 1.0 => Allowance::EitherZero,
                Freedom::Sum | Freedom::Winograd if largest[at] > 0.0 => {
                    Allowance::Radius(last_place + 2.0 * fine * largest[at])
                }
                _ if value == 0.0 => Allowance::EitherZero,
                Freedom::Zeros => Allowance::Exact,
                Freedom::Product => Allowance::Radius(last_place + fine * factors * value.abs()),
                Freedom::Rounding if !dtype.is_half() => Allowance::Radius(4.0 * last_place),
                _ => Allowance::Radius(last_place),
            }
        };
        Ok(result.scalars().enumerate().map(allowance).collect())
    }

    /// Whether results may differ by more than the sign of a zero or of a NaN.
    pub fn disturbs(self) -> bool {
        matches!(self, Allowance::Radius(_) | Allowance::Any)
    }

    pub fn admits(self, value: Scalar, found: Scalar) -> bool {
        let distance = (value.to::<f64>() - found.to::<f64>()).abs();
        same(value, found)
            || match self {
                Allowance::Exact => false,
                Allowance::EitherZero => distance == 0.0,
                Allowance::Radius(radius) => distance <= MARGIN * radius,
                Allowance::Any => true,
            }
    }

    /// One of the values that it admits in place of `value`.
    pub fn draw(self, value: Scalar, random: &mut SmallRng) -> Scalar {
        let (dtype, number) = (value.dtype(), value.to::<f64>());
        let sign = if random.random() { 1.0 } else { -1.0 };
        let round = (number * 2.0).round() / 2.0;
        let drawn =
            match self {
                Allowance::Any => sign * [1.0, f64::INFINITY, f64::NAN][random.random_range(0..3)],
                _ if number.is_nan() => {
                    let flips = random.random_range(0..2) << (dtype.bits() - 1) ^ random.random_range(0..2);
                    return Scalar::from_bits(dtype, value.bits() ^ flips);
                }
                Allowance::EitherZero if number == 0.0 => 0f64.copysign(sign),
                Allowance::Exact | Allowance::EitherZero => return value,
                // What is within the noise of zero, a whole number or a tie may land on it, where much changes at once.
                Allowance::Radius(radius) if (number - round).abs() < 4.0 * radius && random.random() => {
                    if round == 0.0 { 0f64.copysign(sign) } else { round }
                }
                Allowance::Radius(radius) => number + sign * radius * random.random_range(0.1..1.0),
            };
        Scalar::from(drawn).cast(dtype)
    }
}

/// The magnitude of each element, or 1 for one that is not finite.
fn magnitudes(tensor: &Tensor) -> impl Iterator<Item = f64> {
    tensor
        .scalars()
        .map(|value| value.to::<f64>().abs())
        .map(|magnitude| if magnitude.is_finite() { magnitude } else { 1.0 })
}

pub fn same(a: Scalar, b: Scalar) -> bool {
    a == b || a.dtype().is_float() && a.to::<f64>().is_nan() && b.to::<f64>().is_nan()
}
