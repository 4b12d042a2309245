//! Numbers in loops that may be real or complex, so that one lowering serves both.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::prelude::*;

/// An element. A real one has no imaginary part, and costs what a plain element does.
#[derive(Clone, Copy)]
pub(crate) struct Number<'b> {
    pub real: Element<'b>,
    pub imaginary: Option<Element<'b>>,
}

impl<'b> From<Element<'b>> for Number<'b> {
    fn from(real: Element<'b>) -> Self {
        Number { real, imaginary: None }
    }
}

impl<'b> Number<'b> {
    /// The element of `x` at `index`. If `x` has one more axis, that holds the parts of a complex number.
    pub fn load(x: Array<'b>, index: &[Int]) -> Self {
        let part = |part: i64| x.at(index.iter().cloned().chain([part.into()]));
        if x.rank() > index.len() {
            Number { real: part(0), imaginary: Some(part(1)) }
        } else {
            x.at(index).widen().into()
        }
    }

    /// Stores this where [`Number::load`] would find it. It must not be computed from that same element.
    pub fn store(self, x: Array<'b>, index: &[Int]) {
        if x.rank() == index.len() {
            return x.store(index, self.real.cast(x.dtype()));
        }
        for (position, part) in self.parts().into_iter().enumerate() {
            x.store(index.iter().cloned().chain([position.into()]), part.cast(x.dtype()));
        }
    }

    /// The real and the imaginary part.
    pub fn parts(self) -> [Element<'b>; 2] {
        [self.real, self.imaginary.unwrap_or_else(|| self.real.like(0))]
    }

    /// The complex conjugate.
    pub fn conj(self) -> Self {
        Number { imaginary: self.imaginary.map(Neg::neg), ..self }
    }

    /// The greater of the absolute values of the parts, which is zero only for zero.
    pub fn size(self) -> Element<'b> {
        self.imaginary.map_or(self.real.abs(), |part| part.abs().max(self.real.abs()))
    }

    /// `change` of each part.
    pub fn map(self, change: impl Fn(Element<'b>) -> Element<'b>) -> Self {
        Number { real: change(self.real), imaginary: self.imaginary.map(change) }
    }

    /// This as it is now, whatever is stored later.
    pub fn bound(self, name: &str) -> Self {
        self.map(|part| part.builder().bind(name, part))
    }

    /// This where `condition` holds, and `other` elsewhere.
    pub fn or(self, condition: Element<'b>, other: Self) -> Self {
        let imaginary = self.imaginary.or(other.imaginary).map(|_| condition.select(self.parts()[1], other.parts()[1]));
        Number { real: condition.select(self.real, other.real), imaginary }
    }
}

impl Neg for Number<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl Add for Number<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let imaginary = [self.imaginary, other.imaginary].into_iter().flatten().reduce(|a, b| a + b);
        Number { real: self.real + other.real, imaginary }
    }
}

impl Sub for Number<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Number {
            real: self.real - other.real,
            imaginary: other.imaginary.map(|part| self.parts()[1] - part).or(self.imaginary),
        }
    }
}

impl Mul for Number<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        match (self.imaginary, other.imaginary) {
            (_, None) => self.map(|part| part * other.real),
            (None, _) => other.map(|part| self.real * part),
            (Some(y), Some(d)) => Number {
                real: self.real.mul_add(other.real, -(y * d)),
                imaginary: Some(self.real.mul_add(d, y * other.real)),
            },
        }
    }
}

impl Div for Number<'_> {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let Some(imaginary) = other.imaginary else { return self.map(|part| part / other.real) };
        // The divisor is scaled first, so that its square neither overflows nor underflows.
        let scale = other.size();
        let (x, y) = (other.real / scale, imaginary / scale);
        let inverse = Number { real: x, imaginary: Some(-y) }.map(|part| part / (x * x + y * y));
        (self * inverse).map(|part| part / scale)
    }
}

/// A local array of numbers. Its real and imaginary parts lie apart, so that loops over it read whole registers.
#[derive(Clone, Copy)]
pub(crate) struct Numbers<'b> {
    pub real: Array<'b>,
    pub imaginary: Option<Array<'b>>,
}

impl<'b> Numbers<'b> {
    /// Declares it. `dtype` may be complex.
    pub fn local(loops: &'b Loops, name: &str, dtype: DType, shape: &[Int]) -> Self {
        let part = |name: &str| loops.local(name, dtype.real(), shape);
        Numbers { real: part(name), imaginary: dtype.is_complex().then(|| part(&format!("{name}_imaginary"))) }
    }

    /// The element at `index`.
    pub fn at<const RANK: usize>(self, index: [&Int; RANK]) -> Number<'b> {
        Number { real: self.real.at(index), imaginary: self.imaginary.map(|part| part.at(index)) }
    }

    /// Stores `value`, which may be computed from the element that it replaces.
    pub fn set<const RANK: usize>(self, index: [&Int; RANK], value: Number<'b>) {
        let value = if self.imaginary.is_some() { value.bound("value") } else { value };
        self.real.store(index, value.real);
        self.imaginary.into_iter().for_each(|part| part.store(index, value.parts()[1]));
    }
}
