//! `flatten`: a perfect nest becomes one loop. The order of iterations is kept.

use tenlift_core::{Int, Result, Var, ensure};

use super::Schedule;
use super::step::each_of;
use crate::indices::substitute;
use crate::{Loop, LoopKind, Stmt};

impl Schedule {
    /// Makes one loop of `vars`, each of which is all that the one before it holds.
    pub fn flatten(&mut self, vars: &[Var]) -> Result<Var> {
        self.attempt("flatten", &each_of(vars), |draft| {
            let loops = draft.perfect_nest(vars)?;
            let nest: Vec<Var> = loops.iter().map(|each| each.var).collect();
            ensure!(nest == vars, Schedule, "the loops are nested as {}", draft.names(&nest));
            for each in &loops {
                let name = draft.name(each.var);
                ensure!(each.kind == LoopKind::Serial, Schedule, "`{name}` is no longer a plain loop");
                let is_used = loops.iter().any(|inner| inner.is_bounded_by(&draft.kernel.tables, each.var));
                ensure!(!is_used, Schedule, "the bounds of an inner loop depend on `{name}`");
            }
            // Two negative lengths would multiply to a positive one, so only the first that may be is left as it is.
            let (ranges, mut doubtful) = (draft.surroundings(vars[0])?.ranges(), 0);
            let length = |each: &Loop| {
                let is_safe = ranges.non_negative(&each.extent()) || draft.is_never_negative(&each.extent());
                doubtful += usize::from(!is_safe);
                if is_safe || doubtful == 1 { each.extent() } else { each.extent().maximum(0) }
            };
            let lengths: Vec<Int> = loops.iter().map(length).collect();

            let name = draft.names(vars).replace(", ", "_");
            let (var, mut count, mut values) = (draft.kernel.tables.var(name), Int::ONE, Vec::new());
            for (position, (each, length)) in loops.iter().zip(lengths).enumerate().rev() {
                let rounds = Int::from(var) / &count;
                values.push((each.var, &each.begin + if position == 0 { rounds } else { rounds % &length }));
                count = count * length;
            }
            let mut body = draft.take(vars[vars.len() - 1])?.body;
            substitute(&mut draft.kernel.tables, &mut body, &values);
            let freedom = loops.iter().map(|each| each.freedom).min().unwrap_or_default();
            draft.replace(vars[0], [Stmt::For(Loop { freedom, ..Loop::serial(var, count, body) })]);
            Ok(var)
        })
    }
}
