//! Dtype promotion. Values never decide a dtype.

use smallvec::SmallVec;

use crate::{Category, DType, Result, bail};

/// How much say an operand has in promotion, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    /// A literal. Only its category counts: it stands for `bool`, `i64`, `f32` or `c64`.
    Scalar,
    /// A tensor with no axes.
    ZeroDim,
    /// A tensor with at least one axis.
    Tensor,
}

/// The dtype in which `operands` are combined. An operand of lower priority counts only if its category is higher.
pub fn promote(operands: impl IntoIterator<Item = (DType, Priority)>) -> Result<DType> {
    let standing_for = |(dtype, priority): (DType, Priority)| match (priority, dtype.category()) {
        (Priority::Scalar, Category::Integer) => (DType::I64, priority),
        (Priority::Scalar, Category::Float) => (DType::F32, priority),
        (Priority::Scalar, Category::Complex) => (DType::C64, priority),
        _ => (dtype, priority),
    };
    let mut operands: SmallVec<[(DType, Priority); 4]> = operands.into_iter().map(standing_for).collect();
    // Floats come first, so that integers with no common dtype are refused, or not, whatever their order.
    operands.sort_by_key(|(dtype, _)| !dtype.is_inexact());
    let mut groups = [None; 3];
    for (dtype, priority) in operands {
        let group = &mut groups[priority as usize];
        *group = Some(group.map_or(Ok(dtype), |other| promote_equals(other, dtype))?);
    }
    let winner = |lower: DType, higher: DType| {
        if lower.is_complex() && higher.is_float() {
            // The floats keep their say in the precision.
            Ok(higher.complex())
        } else if lower.category() > higher.category() {
            promote_equals(lower, higher)
        } else {
            Ok(higher)
        }
    };
    let mut present = groups.into_iter().flatten();
    match present.next() {
        Some(lowest) => present.try_fold(lowest, winner),
        None => bail!(Graph, "there are no operands to take a dtype from"),
    }
}

fn promote_equals(a: DType, b: DType) -> Result<DType> {
    use DType::*;
    let (low, high) = (a.min(b), a.max(b));
    Ok(match (low, high) {
        _ if low == high => low,
        (F16, BF16) => F32,
        (F64, C64) => C128,
        (_, F16 | BF16 | F32 | F64 | C64 | C128) => high,
        (U16 | U32 | U64, _) | (_, U16 | U32 | U64) => {
            bail!(Graph, "{a} and {b} have no common dtype: cast one of them first")
        }
        (U8, I8) => I16,
        _ => high,
    })
}
