//! Sizes that a graph computes from data: symbols that a node binds, where others are bound by the inputs.

use tenlift_core::int::{Computed, Ranges};
use tenlift_core::{Int, IntParts, Result, Symbol, ensure};

use super::Builder;
use crate::internal::*;
use crate::{Definition, Kind, Value};

impl Builder {
    /// The integer in `value`, which has one element, as a size. It can be used until the end of the present subgraph.
    /// A call at which it is negative fails.
    ///
    /// The size is a new symbol with a name like `name`, unless the integer is already known.
    pub fn size_from(&self, name: &str, value: Value) -> Result<Int> {
        Ok(self.sizes_from(&[name], value)?.remove(0))
    }

    /// As [`Builder::size_from`], for a value with an element for each name.
    pub fn sizes_from(&self, names: &[&str], value: Value) -> Result<Vec<Int>> {
        self.check_sizes(names.len(), value).map_err(|error| self.locate(error))?;
        let constant = match self.definition(value) {
            Definition::Scalar(scalar) => Some(vec![scalar.to::<i64>().into()]),
            Definition::Size(size) => Some(vec![size]),
            Definition::Constant(tensor) => Some(tensor.scalars().map(|scalar| scalar.to::<i64>().into()).collect()),
            _ => None,
        };
        // One that may be negative is left to the call, where it counts only if its branch is taken.
        let constant = constant.filter(|sizes| sizes.iter().all(|size| Ranges::default().non_negative(size)));
        let earlier = || self.state.borrow().known.iter().find_map(|known| known.sizes.get(&value).cloned());
        if let Some(sizes) = constant.or_else(earlier).or(names.is_empty().then(Vec::new)) {
            return Ok(sizes);
        }
        let symbols: Vec<Symbol> = names.iter().map(|name| self.new_symbol(name)).collect();
        let sizes: Vec<Int> = symbols.iter().cloned().map(Int::from).collect();
        self.push(Kind::Bind { symbols }, vec![value.into()], Vec::new())?;
        self.state.borrow_mut().innermost().sizes.insert(value, sizes.clone());
        Ok(sizes)
    }

    fn check_sizes(&self, count: usize, value: Value) -> Result<()> {
        self.check_usable(value)?;
        let ty = self.type_of(value);
        ensure!(
            ty.dtype.is_integer() && ty.elements().is(count as i64),
            Graph,
            "{count} size(s) cannot be read from {ty}"
        );
        Ok(())
    }

    /// Given that `zero` is 0, which of the symbols `bound` follows from other computed sizes, and how. Only an
    /// optimistic builder looks, since the others keep types as they were written.
    pub(crate) fn solution(&self, zero: &Int, bound: &[Int]) -> Option<(usize, Int)> {
        let is_bound = |symbol: &Symbol| bound.iter().any(|size| size.as_symbol() == Some(symbol));
        let solve = |(at, size): (usize, &Int)| {
            size.as_symbol()?;
            let (scale, rest) = zero.split_multiples(size);
            let found = (Int::ZERO - rest).exact_div(&scale.as_constant()?.into())?;
            let is_simple = found.is_computed() && Ranges::default().non_negative(&found);
            (is_simple && !found.symbols().iter().any(is_bound)).then_some((at, found))
        };
        bound.iter().enumerate().filter(|_| self.state.borrow().graph.sizes.optimistic).find_map(solve)
    }

    /// Keeps computed symbols from taking the name of one that an input binds.
    pub(super) fn reserve(&self, symbol: &Symbol) -> Result<()> {
        // Only a computed symbol has a suffix to try.
        let suffix = *self.state.borrow_mut().symbol_names.entry(symbol.name().into()).or_default();
        ensure!(suffix == 0, Graph, "an input cannot have the size {symbol}, which the graph computes");
        Ok(())
    }
}

/// Making the symbols of nodes that bind some.
#[easy_ext::ext(ComputedSizes)]
impl Builder {
    /// A computed symbol that is new to this graph. It is named `name`, or if that is taken, with another suffix.
    pub fn new_symbol(&self, name: &str) -> Symbol {
        let names = &mut self.state.borrow_mut().symbol_names;
        let stem = name.rsplit_once('_').filter(|(_, suffix)| suffix.parse::<u32>().is_ok()).map_or(name, |it| it.0);
        let mut name = name.to_owned();
        let mut suffix = names.get(stem).copied().unwrap_or(0).max(1);
        while names.contains_key(&name) {
            (name, suffix) = (format!("{stem}_{suffix}"), suffix + 1);
        }
        if let Some(next) = names.get_mut(stem).filter(|next| **next > 0) {
            *next = suffix;
        }
        names.insert(name.clone(), 1);
        Symbol::computed(&name)
    }
}

/// The size that `members` broadcast to, in a form that is right whichever of them are 1. It is the greatest, unless
/// one is 0, and it reduces to the one size if they turn out to be the same.
pub(super) fn stretched_size(members: &[Int]) -> Int {
    let extreme = |of_two: fn(&Int, &Int) -> Int| members[1..].iter().fold(members[0].clone(), |a, b| of_two(&a, b));
    let (least, greatest) = (extreme(|a, b| a.minimum(b)), extreme(|a, b| a.maximum(b)));
    &greatest - greatest.minimum(1) + least.minimum(1)
}
