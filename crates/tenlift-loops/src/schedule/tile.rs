//! `tile`: two splits and a reordering, kept or refused together.

use tenlift_core::{Result, Var, ensure};

use super::{Schedule, Tail};

impl Schedule {
    /// Tiles two nested loops. Gives the two loops over tiles, and then the two within a tile.
    pub fn tile(&mut self, vars: [Var; 2], factors: [i64; 2]) -> Result<[Var; 4]> {
        self.attempt("tile", &[vars[0].into(), vars[1].into(), factors[0].into(), factors[1].into()], |draft| {
            ensure!(vars[0] != vars[1], Schedule, "`{}` is named twice", draft.name(vars[0]));
            let [first_outer, first_inner] = draft.split_loop(vars[0], &factors[0].into(), Tail::Short)?;
            let [second_outer, second_inner] = draft.split_loop(vars[1], &factors[1].into(), Tail::Short)?;
            let order = [first_outer, second_outer, first_inner, second_inner];
            draft.reorder_loops(&order).map(|()| order)
        })
    }
}
