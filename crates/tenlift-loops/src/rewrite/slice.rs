//! Cutting a loop's range in two.

use tenlift_core::Int;

use super::{duplicate, substitute};
use crate::{Loop, Tables};

/// The iterations before `at`, and those from `at` on, which get a new variable. `at` is within the loop's bounds.
pub fn slice(tables: &mut Tables, each: Loop, at: &Int) -> [Loop; 2] {
    let var = tables.var(tables.var_name(each.var).to_owned());
    let mut body = duplicate(tables, &each.body);
    substitute(tables, &mut body, &[(each.var, at + var)]);
    let tail = Loop { var, begin: Int::ZERO, end: &each.end - at, kind: each.kind.clone(), body };
    [Loop { end: at.clone(), ..each }, tail]
}
