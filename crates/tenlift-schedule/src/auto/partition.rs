//! Cuts and splits loops so that each part has plain addresses and no branch.
//!
//! ```text
//! for i in 0..100                                 ->     for i in 0..2: y[i] = 0
//!   y[i] = if i >= 2 { x[i - 2] } else { 0 }             for i in 0..98: y[i + 2] = x[i]
//!
//! for i in 0..100: y[i] = x[i // 4]               ->     for i in 0..25, j in 0..4: y[i * 4 + j] = x[i]
//! ```

use tenlift_core::int::{Atom, Operation};
use tenlift_core::{Int, IntParts, Result, Var};
use tenlift_loops::{Expr, Stmt};

use super::Scheduler;
use crate::tuning::{MIN_PIECES, MIN_SLICED_ITERATIONS};

impl Scheduler<'_> {
    /// Replaces `band` by simpler nests if it can, and gives their outermost loops.
    pub(super) fn partition(&mut self, band: &[Var]) -> Result<Option<Vec<Var>>> {
        if self.findings.opaque || self.slices_left == 0 {
            return Ok(None);
        }
        let around =
            Stmt::path_to(&self.schedule.kernel().body, &|it| it.as_loop().is_some_and(|it| it.var == band[0]));
        let loops =
            around.iter().flatten().filter_map(|stmt| Some(stmt.as_loop()?.var)).chain(band[1..].iter().copied());
        let iterations = self.iterations(&loops.collect::<Vec<_>>()).as_constant();
        let is_large = iterations.is_none_or(|count| count >= MIN_SLICED_ITERATIONS);
        let parts = if let Some((position, cuts)) = is_large.then(|| self.cuts(band)).flatten() {
            self.slices_left -= cuts.len();
            let parts = self.step().slice(band[position], &cuts)?;
            // With enough outer iterations to share among threads, each goes through all its parts in turn.
            if position > 0 && self.hints.least(&self.iterations(&band[..position])) >= MIN_PIECES {
                vec![band[0]]
            } else {
                band[..position].iter().rev().try_fold(parts, |_, &outer| self.step().distribute(outer, &[]))?
            }
        } else if let Some((position, divisor)) = self.divisor(band) {
            self.slices_left -= 1;
            let [outer, _] = self.split(band[position], divisor)?;
            vec![if position == 0 { outer } else { band[0] }]
        } else {
            return Ok(None);
        };
        let simplified = parts.into_iter().map(|part| self.step().simplify(part)).collect::<Result<Vec<_>>>()?;
        Ok(Some(simplified.concat()))
    }

    fn can_cut(&self, band: &[Var], position: usize) -> bool {
        self.get(band[position]).begin.is(0) && self.can_sink(&band[position..])
    }

    /// The outermost loop at whose iterations conditions change, and those iterations in order.
    fn cuts(&self, band: &[Var]) -> Option<(usize, Vec<Int>)> {
        let exprs = self.tables().reachable(Stmt::walk(self.body(band)).flat_map(Stmt::exprs)).into_iter();
        let conditions: Vec<&Int> = exprs
            .filter_map(|id| if let Expr::NonNegative(it) = &self.tables()[id] { Some(it) } else { None })
            .collect();
        (0..band.len()).filter(|&position| !conditions.is_empty() && self.can_cut(band, position)).find_map(
            |position| {
                let (each, mut cuts) = (self.get(band[position]), Vec::<Int>::new());
                for (slope, rest) in conditions.iter().filter_map(|condition| condition.linear_in(each.var)) {
                    let cut = match slope.as_constant() {
                        Some(slope @ 1..) => (-rest).ceil_div(slope),
                        Some(slope @ ..=-1) => rest / slope.saturating_neg() + 1,
                        _ => continue,
                    };
                    let at_most = |a: &Int, b: &Int| self.ranges().at_most(a, b);
                    let usable = cut.is_size()
                        && [&each.begin, &each.end].into_iter().chain(&cuts).all(|other| *other != cut)
                        && at_most(&each.begin, &cut)
                        && at_most(&cut, &each.end);
                    let place = cuts.iter().take_while(|other| at_most(other, &cut)).count();
                    if usable && cuts.len() < self.slices_left && cuts.get(place).is_none_or(|next| at_most(&cut, next))
                    {
                        cuts.insert(place, cut);
                    }
                }
                (!cuts.is_empty()).then_some((position, cuts))
            },
        )
    }

    /// A loop whose variable an address divides, and the divisor.
    fn divisor(&self, band: &[Var]) -> Option<(usize, Int)> {
        let mut found = None;
        for address in self.addresses(self.body(band)) {
            address.visit(|atom| {
                if let Atom::Apply(Operation::Div | Operation::Mod, dividend, divisor) = atom
                    && let Some(position) = band.iter().position(|&var| dividend.as_var() == Some(var))
                    && tenlift_loops::Schedule::can_split(self.get(band[position]), divisor)
                    && self.can_cut(band, position)
                {
                    found = Some((position, divisor.clone()));
                }
            });
        }
        found
    }
}
