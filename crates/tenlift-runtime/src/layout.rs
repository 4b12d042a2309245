//! What code is specialised on when an input is not row-major: how its strides relate, and not their values.

use smallvec::SmallVec;
use tenlift_core::{Int, Symbol, View};

/// The pattern of an input's strides. The default is row-major.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout(SmallVec<[Stride; 16]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stride {
    /// The axis is broadcast (0), contiguous (1) or contiguous backwards (-1).
    Fixed(i8),
    /// One step passes over the whole of this other axis.
    Around(u8),
    /// Any stride of this sign. Its magnitude is a symbol.
    Free(i8),
}

impl Layout {
    /// The pattern of `view`.
    pub fn of(view: &View<'_>) -> Layout {
        let shape = view.shape();
        let strides = view.strides().filter(|_| !view.is_row_major()).unwrap_or_default();
        let pattern = strides.iter().zip(shape).map(|(&stride, &size)| match stride {
            _ if size == 1 => Stride::Free(1),
            -1..=1 => Stride::Fixed(stride as i8),
            _ => (0..shape.len())
                .find(|&inner| shape[inner] > 1 && strides[inner].checked_mul(shape[inner] as isize) == Some(stride))
                .map_or(Stride::Free(stride.signum() as i8), |inner| Stride::Around(inner as u8)),
        });
        Layout(pattern.collect())
    }

    /// The strides of the input of this name and shape, unless it is row-major.
    pub(crate) fn strides(&self, name: &str, shape: &[Int]) -> Option<Vec<Int>> {
        let stride = |mut axis: usize| {
            let mut product = Int::from(i64::from(!shape[axis].is(1)));
            loop {
                match self.0[axis] {
                    Stride::Fixed(stride) => return product * Int::from(i64::from(stride)),
                    Stride::Free(sign) => return product * Int::from(i64::from(sign)) * Int::from(symbol(name, axis)),
                    Stride::Around(inner) => {
                        axis = inner.into();
                        product = product * &shape[axis];
                    }
                }
            }
        };
        (!self.0.is_empty() && self.0.len() == shape.len()).then(|| (0..shape.len()).map(stride).collect())
    }

    /// The symbols among the strides of the input of this name, each with its axis.
    pub(crate) fn symbols(&self, name: &str) -> impl Iterator<Item = (Symbol, usize)> {
        (0..self.0.len()).filter(|&axis| matches!(self.0[axis], Stride::Free(_))).map(|axis| (symbol(name, axis), axis))
    }
}

fn symbol(input: &str, axis: usize) -> Symbol {
    Symbol::new(&format!("{input}_stride{axis}_"))
}
