//! The numbers in a node's inputs: as constants, as symbolic sizes, or as sizes that the program computes.

use rustc_hash::FxHashSet;
use tenlift_core::int::Ranges;
use tenlift_core::{DType, Error, Int, Result, Tensor, ensure, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Check, Relation, Value};
use tenlift_ops::Ops;

use super::Node;
use super::known::{Known, MAX_ELEMENTS, Unknown, is_stand_in};
use crate::file::order;

/// The name of a size that the model computes.
const COMPUTED: &str = "computed";

/// Part of the reason of each check that only serves speed.
pub(crate) const ASSUMED: &str = "the graph is for calls at which";

/// Whether a call failed only because the graph was imported for its usual sizes. An import that is given the shapes of
/// all inputs assumes nothing.
pub fn breaks_assumption(error: &Error) -> bool {
    error.message().contains(ASSUMED)
}

impl Node<'_> {
    /// What is known of `value` as things stand.
    pub(super) fn peek(&self, value: Value) -> Result<Result<Known, Unknown>> {
        self.namespace.import.evaluator.evaluate(value)
    }

    /// The error that stops the import, to ask for what would make a value known or to refuse the model.
    pub(super) fn demand(&self, unknown: Unknown) -> Error {
        match unknown {
            Unknown::Needs(needs) => {
                *self.namespace.import.needs.borrow_mut() = needs.to_vec();
                error!(Unsupported, "a rank or an axis depends on an input that is not yet known")
            }
            Unknown::Data => {
                error!(Unsupported, "a rank, an axis or a setting depends on the data, which is not supported")
            }
        }
    }

    /// Whether the error on its way up asks for an input, and so must not be caught.
    pub(super) fn is_demanding(&self) -> bool {
        !self.namespace.import.needs.borrow().is_empty()
    }

    /// Checks `left <= right`, which spares the graph a case that hardly any call has: see [`breaks_assumption`].
    pub(super) fn assume_at_most(&self, left: Int, right: Int, what: std::fmt::Arguments) -> Result<()> {
        if Ranges::default().at_most(&left, &right) {
            return Ok(());
        }
        let reason = format!("{}: {ASSUMED} {what}", order::label(self.message)).into();
        self.require(&Check { relation: Relation::AtMost, left, right, reason })
    }

    fn elements(&self, value: Value) -> Result<Vec<Int>> {
        let count = self.fixed(&self.type_of(value).elements())? as usize;
        ensure!(count <= MAX_ELEMENTS, Limit, "{count} sizes pass the limit of {MAX_ELEMENTS}");
        self.namespace.import.evaluator.elements(value, count)
    }

    /// The integers in `value`, with `None` for each that only a call can tell.
    pub(super) fn known_in(&self, value: Value) -> Result<Vec<Option<Int>>> {
        Ok(self.elements(value)?.into_iter().map(|element| Some(element).filter(|it| !is_stand_in(it))).collect())
    }

    /// The elements of `value` at these row-major positions, as `i64`.
    pub(super) fn picked(&self, value: Value, positions: &[i64]) -> Result<Value> {
        let flat = self.reshape(self.convert(value, DType::I64)?, [self.type_of(value).elements()])?;
        self.gather(flat, self.constant(Tensor::from_slice(&[positions.len()], positions)?), 0, 0)
    }

    /// The integers in `value`, which may be symbolic. One that depends on data becomes a size that the program
    /// computes, and a call at which that is negative fails.
    pub fn sizes_of(&self, value: Value) -> Result<Vec<Int>> {
        let (import, elements) = (self.namespace.import, self.elements(value)?);
        let bound = &mut *import.bound.borrow_mut();
        // A size lasts as long as the value that it was read from: to the end of their subgraph.
        for element in &elements {
            if bound.get(element).is_some_and(|(source, _)| self.check_usable(*source).is_err()) {
                bound.remove(element);
            }
        }
        let mut seen = FxHashSet::default();
        let is_new = |&at: &usize| {
            is_stand_in(&elements[at]) && !bound.contains_key(&elements[at]) && seen.insert(&elements[at])
        };
        let new: Vec<i64> = (0..elements.len()).filter(is_new).map(|at| at as i64).collect();
        if !new.is_empty() {
            let source = self.picked(value, &new)?;
            for (at, size) in new.iter().zip(self.sizes_from(&vec![COMPUTED; new.len()], source)?) {
                let element = &elements[*at as usize];
                import.evaluator.explain(&size, &import.evaluator.without_shapes([element]));
                bound.insert(element.clone(), (source, size));
            }
        }
        Ok(elements.iter().map(|element| bound.get(element).map_or(element, |(_, size)| size).clone()).collect())
    }

    /// As [`Node::sizes_of`], where any integer may be negative.
    pub(super) fn signed_sizes_of(&self, value: Value) -> Result<Vec<Int>> {
        let mut sizes = self.known_in(value)?;
        let unknown: Vec<i64> = (0..).zip(&sizes).filter(|(_, size)| size.is_none()).map(|(at, _)| at).collect();
        if !unknown.is_empty() {
            // The least `i64` has no negation.
            let given = self.maximum(self.convert(self.picked(value, &unknown)?, DType::I64)?, -i64::MAX)?;
            let parts = self.sizes_of(self.maximum(self.stack([given, self.negative(given)?], 1)?, 0)?)?;
            unknown
                .iter()
                .zip(parts.chunks(2))
                .for_each(|(&at, parts)| sizes[at as usize] = Some(&parts[0] - &parts[1]));
        }
        Ok(sizes.into_iter().flatten().collect())
    }

    /// One symbol for `size`, which is not negative.
    pub(super) fn abbreviated(&self, size: &Int) -> Result<Int> {
        let symbol = self.size_from(COMPUTED, self.maximum(self.size_value(size), 0)?)?;
        let evaluator = &self.namespace.import.evaluator;
        evaluator.explain(&symbol, &evaluator.without_shapes([size]));
        Ok(symbol)
    }

    /// Notes that the new computed sizes of `result` would be constants if `cause` were known.
    pub(super) fn sized_by(&self, result: Value, cause: Value) -> Result<()> {
        let evaluator = &self.namespace.import.evaluator;
        let cause = self.peek(cause)?.map_or_else(|unknown| unknown, |known| evaluator.without_shapes(known.sizes()));
        self.shape(result).iter().for_each(|size| evaluator.explain(size, &cause));
        Ok(())
    }

    /// Whether `size` is evidently not negative, or is that of some tensor's axis.
    pub(super) fn is_extent(&self, size: &Int) -> bool {
        self.namespace.import.extents.borrow().contains(size) || Ranges::default().non_negative(size)
    }

    /// As [`Node::sizes_of`], for a value that holds one integer.
    pub fn size_of(&self, value: Value) -> Result<Int> {
        only(self.sizes_of(value)?)
    }

    /// The integers in `value`.
    pub fn ints_of(&self, value: Value) -> Result<Vec<i64>> {
        let known = self.peek(value)?.map_err(|unknown| self.demand(unknown))?;
        known.elements().iter().map(|size| self.fixed(size)).collect()
    }

    /// The one integer in `value`.
    pub fn int_of(&self, value: Value) -> Result<i64> {
        only(self.ints_of(value)?)
    }

    /// The elements of `value`.
    pub fn tensor_of(&self, value: Value) -> Result<Tensor> {
        let known = self.peek(value)?.map_err(|unknown| self.demand(unknown))?;
        match known.to_tensor(self.dtype(value))? {
            Some(tensor) => Ok(tensor),
            None => Err(self.demand(self.namespace.import.evaluator.without_shapes(known.sizes()))),
        }
    }

    /// The one number in `value`.
    pub fn float_of(&self, value: Value) -> Result<f64> {
        only(self.tensor_of(value)?.to_vec())
    }

    /// `size` as a number.
    pub(super) fn fixed(&self, size: &Int) -> Result<i64> {
        size.as_constant().ok_or_else(|| self.demand(self.namespace.import.evaluator.without_shapes([size])))
    }

    /// Integers that later opsets take as the input at `position`, which `read` is given, and earlier ones as the
    /// attribute `name`.
    pub(super) fn listed<T: From<Int>>(
        &self,
        position: usize,
        name: &str,
        read: fn(&Self, Value) -> Result<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        match self.optional(position)? {
            Some(value) => read(self, value).map(Some),
            None => Ok(self.ints(name)?.map(|ints| ints.iter().map(|&int| Int::from(int).into()).collect())),
        }
    }

    /// As [`Node::listed`], for integers that must be constants.
    pub(super) fn ints_from(&self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional(position)? {
            Some(value) => self.ints_of(value).map(Some),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }
}

fn only<T>(mut items: Vec<T>) -> Result<T> {
    ensure!(items.len() == 1, Graph, "an input that must hold one number holds {}", items.len());
    Ok(items.remove(0))
}
