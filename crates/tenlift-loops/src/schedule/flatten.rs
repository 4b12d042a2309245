//! `flatten`: a perfect nest becomes one loop. The order of iterations is kept.

use tenlift_core::{Result, Var, ensure};

use super::Schedule;
use crate::analysis::Sites;
use crate::{Stmt, rewrite};

impl Schedule {
    /// Makes one loop of `vars`, each of which is all that the one before it holds.
    pub fn flatten(&mut self, vars: &[Var]) -> Result<Var> {
        self.attempt(format!("flatten({})", self.names(vars)), |draft| {
            let sites = Sites::of(&draft.kernel);
            let mut band = draft.band(&sites, vars)?;
            let nest: Vec<Var> = band.loops.iter().map(|each| each.var).collect();
            ensure!(nest == vars, Schedule, "the loops are nested as {}", draft.names(&nest));
            let mut outside = sites.scopes[&vars[0]].clone();
            outside.loops.pop();
            for (position, &var) in vars.iter().enumerate() {
                draft.get_serial(var)?;
                ensure!(
                    band.can_sink(position),
                    Schedule,
                    "the bounds of an inner loop depend on `{}`",
                    draft.name(var)
                );
                // Two negative extents would multiply to a positive one.
                let each = &mut band.loops[position];
                if !outside.proves(&each.extent()) {
                    each.end = &each.begin + each.extent().maximum(0);
                }
            }
            let name = draft.names(vars).replace(", ", "_");
            let flat = rewrite::flatten(&mut draft.kernel.tables, band);
            let var = flat.var;
            draft.kernel.tables.rename(var, name);
            draft.replace(vars[0], [Stmt::For(flat)]);
            Ok(var)
        })
    }
}
