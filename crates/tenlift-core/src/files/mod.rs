//! Reading a file so that nothing depends on it afterwards, and writing one whole or not at all.

mod contents;
mod draft;

pub use contents::{Contents, release};
pub use draft::{Draft, behind_links};
