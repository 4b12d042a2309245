//! The one error type. Its message is written for the user; its kind is for programs.

use std::fmt::Display;

/// The result of anything in tenlift that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or a text is malformed.
    Parse,
    /// A graph cannot be built as asked: shapes, dtypes or attributes do not fit the op.
    Graph,
    /// The request is valid, but tenlift does not implement it.
    Unsupported,
    /// A scheduling primitive was refused.
    Schedule,
    /// The arguments of a call do not fit the program.
    Input,
    /// The program failed while running: an index out of range, an integer division by zero.
    Runtime,
    /// A function that the host registered failed.
    Host,
    /// The call was cancelled.
    Cancelled,
    /// A stated limit was passed, or memory ran out.
    Limit,
    /// The operating system refused something.
    Io,
    /// A fault in tenlift itself.
    Internal,
}

/// An error, with a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

impl Error {
    /// An error of `kind`. Messages start in lower case and have no full stop.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The same error, with `place: ` in front of its message.
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }
}

/// An [`Error`] of the named kind with a formatted message: `error!(Graph, "axis {axis} is out of range")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+).into()) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
