//! The text format, which `docs/text-format.md` describes. A graph prints to a text that parses back to it.
//!
//! Large constants stand in the text as references. Reading and writing the file that holds them is the caller's job.

mod lex;
mod literal;
mod parse;
mod print;

use std::fmt;

pub use parse::{parse, parse_calls};
pub use print::{lines, print};

use crate::Graph;

/// The version that is written, and the newest that is read.
pub const VERSION: u64 = 1;

/// The text of the graph, with no version line, and with large constants left out as [`print`] leaves them.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&print::print_graph(self, &format!("{}.safetensors", self.name), |name, _| name.into()).text)
    }
}
