//! Counted loops that walk along some tensors and stack what each round gives.

use std::sync::Arc;

use tenlift_core::{Int, Result, ensure};

use super::{Builder, Closure};
use crate::internal::*;
use crate::{Kind, Scan, Type, Value, Values};

impl Builder {
    /// Runs `body` for each position on the first axis of `xs`, which has the size `length`, or in `reverse` from the
    /// last. It is given the carried values, at first `initial`, and a slice of each of `xs`, and gives the next
    /// carried values and slices of its own. The results are the last carried values, and those slices stacked by
    /// position. Unlike a `while`, it has a reverse derivative.
    pub fn scan<C: AsRef<[Value]>, Y: AsRef<[Value]>>(
        &self,
        length: impl Into<Int>,
        initial: &[Value],
        xs: &[Value],
        reverse: bool,
        body: impl FnOnce(&[Value], &[Value]) -> Result<(C, Y)>,
    ) -> Result<(Values, Values)> {
        let count = initial.len();
        let body = self.subgraph(&self.round_types(initial, xs)?, |given| {
            let (next, slices) = body(&given[..count], &given[count..])?;
            let found = next.as_ref().len();
            ensure!(found == count, Graph, "scan: {count} values are carried, but the body gives {found}");
            Ok(next.as_ref().iter().chain(slices.as_ref()).copied().collect())
        })?;
        let results = self.scan_node(self.size_value(length), initial, xs, body, reverse)?;
        Ok((results[..count].into(), results[count..].into()))
    }
}

/// Building a scan from a finished subgraph, as a tracer or a transform must.
#[easy_ext::ext(Scans)]
impl Builder {
    /// The types of the parameters of a scan's body.
    pub fn round_types(&self, initial: &[Value], xs: &[Value]) -> Result<Vec<Type>> {
        let mut types = self.types_of(initial)?;
        for ty in self.types_of(xs)? {
            ensure!(ty.rank() > 0, Graph, "scan: {ty} has no axis to scan along");
            types.push(Type::new(ty.dtype, &ty.shape[1..]));
        }
        Ok(types)
    }

    /// As [`Builder::scan`], with the carried values and the stacks in one list. See [`Scan`] for `count`.
    pub fn scan_node(
        &self,
        count: Value,
        initial: &[Value],
        xs: &[Value],
        body: Closure,
        reverse: bool,
    ) -> Result<Values> {
        let scan = Scan { body: Arc::new(body.graph), carried: initial.len(), scanned: xs.len(), reverse };
        self.node(Kind::Scan(scan), &[&[count], initial, xs, &body.captures].concat(), &[])
    }
}
