//! Sizes that become known while a program runs, and the checks on sizes that wait until then.

use std::fmt;
use std::sync::Arc;

use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Error, ErrorKind, Int, Result, Symbol, ensure, error};

use crate::{BufferId, OriginId};

/// How two sizes must compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// They are equal.
    Equal,
    /// The first is at most the second.
    AtMost,
    /// They are equal, or one is 1.
    Broadcast,
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Relation::Equal => "==",
            Relation::AtMost => "<=",
            Relation::Broadcast => "~",
        })
    }
}

/// Something that could not be proved of sizes when the program was built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub relation: Relation,
    pub left: Int,
    pub right: Int,
    /// Who needs it, for the error message.
    pub reason: Arc<str>,
}

impl Check {
    /// Whether it needs a size that the program computes.
    pub fn is_computed(&self) -> bool {
        self.left.is_computed() || self.right.is_computed()
    }

    /// Gives an error unless compiled code is right for these values of the symbols.
    ///
    /// Code broadcasts a computed size that turns out to be 1. For any other such size it is compiled again.
    pub fn test(&self, value_of: impl Fn(&Symbol) -> Option<i64>) -> Result<()> {
        let Check { relation, left, right, reason } = self;
        let kind = || if self.is_computed() { ErrorKind::Runtime } else { ErrorKind::Input };
        let (Some(a), Some(b)) = (left.evaluate_sizes(&value_of), right.evaluate_sizes(&value_of)) else {
            return Err(Error::new(kind(), format_args!("{reason}: cannot evaluate {left} {relation} {right}")));
        };
        let need = match relation {
            _ if a == b => return Ok(()),
            Relation::AtMost if a < b => return Ok(()),
            Relation::Broadcast if (a == 1 || b == 1) && self.is_computed() => return Ok(()),
            Relation::Equal => "must equal",
            Relation::AtMost => "must be at most",
            Relation::Broadcast => "does not broadcast with",
        };
        let show = |size: &Int, value| if size.is(value) { size.to_string() } else { format!("{size} = {value}") };
        Err(Error::new(kind(), format_args!("{reason}: the size {} {need} {}", show(left, a), show(right, b))))
    }
}

/// Gives symbols the values in a buffer, and then tests sizes. With no symbols it only tests, as a branch does of what
/// it alone needs.
///
/// A symbol may be bound in several places: in both branches, or before a loop and in it. Those then list the same
/// symbols, and no buffer whose shape uses one is read again before it is written.
#[derive(Clone, Debug)]
pub struct Binding {
    pub symbols: Vec<Symbol>,
    /// A row-major `i64` vector with an element for each symbol, if there are any.
    pub from: Option<BufferId>,
    pub checks: Vec<Check>,
    pub origin: OriginId,
}

impl Binding {
    /// Refuses a value that no size can have.
    pub fn admit(value: i64) -> Result<()> {
        ensure!(value >= 0, Runtime, "the data gives a size of {value}, which is negative");
        let error = || error!(Limit, "the data gives a size of {value}, which passes the limit of {MAX_TENSOR_BYTES}");
        if value as u64 <= MAX_TENSOR_BYTES { Ok(()) } else { Err(error()) }
    }

    /// Its text, given the name of its buffer.
    pub fn lines(&self, name: impl FnOnce(BufferId) -> String) -> Vec<String> {
        let symbols = self.symbols.iter().map(Symbol::to_string).collect::<Vec<_>>().join(", ");
        let checks = self.checks.iter().map(|check| format!("check {} {} {}", check.left, check.relation, check.right));
        self.from.map(|from| format!("size {symbols} = {}", name(from))).into_iter().chain(checks).collect()
    }
}
