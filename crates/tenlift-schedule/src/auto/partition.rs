//! Cutting and splitting loops so that each part has plain addresses and no branch.

use tenlift_core::Int;
use tenlift_core::int::{Atom, Operation};
use tenlift_loops::rewrite::{Band, duplicate, substitute};
use tenlift_loops::{Expr, Loop, Stmt};

use super::Scheduler;
use super::cost::trips;
use crate::tuning::MIN_SLICED_ITERATIONS;

impl Scheduler<'_> {
    /// Simpler nests that do the work of `band`, or `band` itself if there are none.
    pub(super) fn partition(&mut self, mut band: Band) -> Result<Vec<Stmt>, Band> {
        if self.roles.opaque || self.slices_left == 0 {
            return Err(band);
        }
        let iterations = self.hints.likely(&band.loops.iter().map(trips).product());
        if let Some((position, cuts)) = self.cuts(&band).filter(|_| iterations >= MIN_SLICED_ITERATIONS) {
            self.slices_left = self.slices_left.saturating_sub(cuts.len());
            self.note("slice", &band.loops[position], None);
            let Loop { begin, end, .. } = band.loops[position].clone();
            let edges: Vec<Int> = std::iter::once(begin).chain(cuts).chain([end]).collect();
            let mut parts = Vec::new();
            for edge in edges.windows(2) {
                let mut part = band.clone();
                let each = &mut part.loops[position];
                each.end = &edge[1] - &edge[0];
                substitute(self.tables, &mut part.body, &[(each.var, &edge[0] + each.var)]);
                let part = duplicate(self.tables, &part.wrap());
                parts.extend(self.simplified(part));
            }
            return Ok(parts);
        }
        let Some((position, divisor)) = self.divisor(&band) else { return Err(band) };
        self.slices_left -= 1;
        let inner = Band { loops: band.loops.split_off(position + 1), body: band.body }.wrap();
        let each = Loop { body: inner, ..band.loops.remove(position) };
        let (outer, inner) = self.split(each, divisor);
        band.loops.push(outer);
        Ok(self.simplified(Band { loops: band.loops, body: vec![Stmt::For(inner)] }.wrap()))
    }

    /// The outermost loop at whose iterations conditions change, and those iterations in order.
    fn cuts(&self, band: &Band) -> Option<(usize, Vec<Int>)> {
        let exprs = self.tables.reachable(Stmt::walk(&band.body).flat_map(Stmt::exprs));
        let conditions =
            exprs.iter().filter_map(|&id| if let Expr::NonNegative(c) = &self.tables[id] { Some(c) } else { None });
        let conditions: Vec<&Int> = conditions.collect();
        let mut loops =
            band.loops.iter().enumerate().filter(|(position, each)| each.begin.is(0) && band.can_sink(*position));
        loops.find_map(|(position, each)| {
            let mut cuts: Vec<Int> = Vec::new();
            for (slope, rest) in conditions.iter().filter_map(|condition| condition.linear_in(each.var)) {
                let cut = match slope.as_constant() {
                    Some(1) => -rest,
                    Some(-1) => rest + 1,
                    _ => continue,
                };
                let at_most = |a: &Int, b: &Int| self.ranges.at_most(a, b);
                let usable = !cut.any(&mut |atom| matches!(atom, Atom::Var(_) | Atom::Data(_)))
                    && [&each.begin, &each.end].into_iter().chain(&cuts).all(|other| *other != cut)
                    && at_most(&each.begin, &cut)
                    && at_most(&cut, &each.end);
                let place = cuts.iter().take_while(|other| at_most(other, &cut)).count();
                if usable && cuts.len() < self.slices_left && cuts.get(place).is_none_or(|next| at_most(&cut, next)) {
                    cuts.insert(place, cut);
                }
            }
            (!cuts.is_empty()).then_some((position, cuts))
        })
    }

    /// A loop whose variable an address divides, and the divisor.
    fn divisor(&self, band: &Band) -> Option<(usize, Int)> {
        let mut found = None;
        for address in self.addresses(&band.body) {
            address.visit(|atom| {
                if let Atom::Apply(Operation::Div | Operation::Mod, dividend, divisor) = atom
                    && let Some(position) = band.loops.iter().position(|each| dividend.as_var() == Some(each.var))
                    && (divisor.as_constant().is_some() || band.loops[position].end.exact_div(divisor).is_some())
                    && band.loops[position].begin.is(0)
                    && band.can_sink(position)
                {
                    found = Some((position, divisor.clone()));
                }
            });
        }
        found
    }
}
