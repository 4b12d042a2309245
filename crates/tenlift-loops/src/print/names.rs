//! Names for dumps: plain identifiers, each used for one thing, as close as can be to the names that were given.

use rustc_hash::FxHashMap;
use tenlift_core::Var;

use crate::BufferId;

/// Hands out names in the order in which they are asked for, so the same text always has the same names.
#[derive(Clone, Debug, Default)]
pub struct Names {
    buffers: FxHashMap<BufferId, String>,
    vars: FxHashMap<Var, String>,
    /// Each name in use, with the last suffix that was tried on it.
    lasting: FxHashMap<String, usize>,
    /// The same for variables and temporaries, which [`Names::forget_variables`] frees.
    passing: FxHashMap<String, usize>,
}

impl Names {
    /// Keeps `name` from being handed out.
    pub fn reserve(&mut self, name: &str) {
        self.lasting.entry(name.into()).or_insert(1);
    }

    /// The name of a buffer that was called `given`.
    pub fn buffer(&mut self, buffer: BufferId, given: &str) -> String {
        let new = || unique(given, &mut self.lasting, &self.passing);
        self.buffers.entry(buffer).or_insert_with(new).clone()
    }

    /// The name of a loop variable that was called `given`.
    pub fn var(&mut self, var: Var, given: &str) -> String {
        let new = || unique(given, &mut self.passing, &self.lasting);
        self.vars.entry(var).or_insert_with(new).clone()
    }

    /// A new name, which is freed with those of the variables.
    pub fn temporary(&mut self, given: &str) -> String {
        unique(given, &mut self.passing, &self.lasting)
    }

    /// Frees the names of variables and temporaries, for the next nest to use.
    pub fn forget_variables(&mut self) {
        (self.vars, self.passing) = Default::default();
    }
}

/// `given` with only letters, digits, `_` and `.`, and starting with a letter.
pub fn identifier(given: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let name = given.split(|c| !plain(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("v{name}") }
}

fn unique(given: &str, own: &mut FxHashMap<String, usize>, other: &FxHashMap<String, usize>) -> String {
    let stem = identifier(given);
    let mut suffix = own.get(&stem).copied().unwrap_or(1);
    let mut name = stem.clone();
    while own.contains_key(&name) || other.contains_key(&name) {
        suffix += 1;
        name = format!("{stem}_{suffix}");
    }
    own.insert(name.clone(), 1);
    own.insert(stem, suffix);
    name
}
