//! The arguments of an op. Operands and attributes share one type, so that every front end has one way to apply an op.

use std::sync::Arc;

use smallvec::SmallVec;
use tenlift_core::{DType, Int, Scalar};

use crate::Value;

/// An argument of an op. `V` stands for a tensor: a value in a graph, or what a lowering reads.
///
/// A number may be given where a tensor is wanted. The builder then makes it a constant of the promoted dtype, so
/// rules only ever see tensors there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arg<V = Value> {
    /// An optional argument that is absent.
    None,
    /// A tensor.
    Value(V),
    /// An integer, which may be symbolic.
    Int(Int),
    /// A float, a complex number, a `bool`, or an integer that an `i64` cannot hold.
    Scalar(Scalar),
    /// A string.
    Str(Arc<str>),
    /// A dtype.
    DType(DType),
    /// A list.
    List(Vec<Arg<V>>),
}

/// A list of [`Arg`]s from anything that converts: `args![x, 0.5, [1, 0]]`.
#[macro_export]
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$(<$crate::Arg>::from($arg)),*] };
}

impl<V> Arg<V> {
    /// The items of a list; nothing for `None`; and otherwise this argument alone.
    pub fn items(&self) -> &[Arg<V>] {
        match self {
            Arg::List(items) => items,
            Arg::None => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn items_mut(&mut self) -> &mut [Arg<V>] {
        match self {
            Arg::List(items) => items,
            Arg::None => &mut [],
            _ => std::slice::from_mut(self),
        }
    }
}

/// Walking over arguments.
#[easy_ext::ext(ArgParts)]
impl<V: Clone> Arg<V> {
    /// The tensors in `args`, in order, with lists flattened.
    pub fn operands(args: &[Arg<V>]) -> SmallVec<[V; 4]> {
        let items = args.iter().flat_map(Arg::items);
        items.filter_map(|item| if let Arg::Value(value) = item { Some(value.clone()) } else { None }).collect()
    }

    /// The same argument with other tensors and integers.
    pub fn map<W>(&self, value: &mut impl FnMut(&V) -> W, int: &mut impl FnMut(&Int) -> Int) -> Arg<W> {
        match self {
            Arg::None => Arg::None,
            Arg::Value(old) => Arg::Value(value(old)),
            Arg::Int(old) => Arg::Int(int(old)),
            Arg::Scalar(scalar) => Arg::Scalar(*scalar),
            Arg::Str(text) => Arg::Str(text.clone()),
            Arg::DType(dtype) => Arg::DType(*dtype),
            Arg::List(items) => Arg::List(items.iter().map(|item| item.map(value, int)).collect()),
        }
    }
}

macro_rules! conversions {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl From<$from> for Arg {
            fn from(value: $from) -> Arg {
                Arg::$variant(value.into())
            }
        }
    )+)+};
}

conversions! {
    Value: Value;
    Int: Int, i64, i32, usize;
    Scalar: Scalar, f64, f32, bool;
    Str: &str, String;
    DType: DType;
}

impl<T: Into<Arg> + Clone> From<&T> for Arg {
    fn from(value: &T) -> Arg {
        value.clone().into()
    }
}

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Arg {
        value.map_or(Arg::None, Into::into)
    }
}

impl<T: Into<Arg>> FromIterator<T> for Arg {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Arg {
        Arg::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Arg {
        items.into_iter().collect()
    }
}

impl From<crate::Values> for Arg {
    fn from(items: crate::Values) -> Arg {
        items.into_iter().collect()
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Arg {
        items.into_iter().collect()
    }
}

impl<T: Into<Arg> + Clone> From<&[T]> for Arg {
    fn from(items: &[T]) -> Arg {
        items.iter().cloned().collect()
    }
}
