//! What both targets hold true.

use tenlift::{ErrorKind, Model, Options, Result};

/// Compiles a model if it loaded. Either step may refuse it, but not with an internal error.
pub fn compile(loaded: Result<Model>) {
    if let Err(error) = loaded.and_then(|model| model.compile(&Options::new().threads(1))) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
}
