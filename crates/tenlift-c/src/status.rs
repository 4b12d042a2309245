//! Errors as a status and a message.

use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlift::{Error, ErrorKind, Result};

const MESSAGE_BYTES: usize = 2048;

thread_local! {
    // An array, so that no destructor runs when a thread ends, perhaps after the plug-in that holds us has gone.
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// What a function returns. Later versions may add kinds of failure.
#[repr(C)]
pub enum TenliftStatus {
    /// All went well.
    Ok = 0,
    /// A file or a text is malformed.
    Parse = 1,
    /// Shapes, dtypes or attributes do not fit an op.
    Graph = 2,
    /// The request is valid, but tenlift does not implement it.
    Unsupported = 3,
    /// The arguments do not fit the function or the program.
    Input = 4,
    /// An index was out of range, or an integer was divided by zero.
    Runtime = 5,
    /// A host function failed.
    Host = 6,
    /// The call was cancelled.
    Cancelled = 7,
    /// A limit was passed, or memory ran out.
    Limit = 8,
    /// The operating system refused something.
    Io = 9,
    /// A fault in tenlift itself.
    Internal = 10,
}

/// Runs the body of an exported function.
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> TenliftStatus {
    let result = catch_unwind(AssertUnwindSafe(body));
    let Err(error) = result.unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "internal error: a panic"))) else {
        return TenliftStatus::Ok;
    };
    let (text, mut message) = (error.message().replace('\0', " "), [0; MESSAGE_BYTES]);
    let length = text.floor_char_boundary(MESSAGE_BYTES - 1);
    message[..length].copy_from_slice(&text.as_bytes()[..length]);
    MESSAGE.set(message);
    match error.kind() {
        ErrorKind::Parse => TenliftStatus::Parse,
        ErrorKind::Graph | ErrorKind::Schedule => TenliftStatus::Graph,
        ErrorKind::Unsupported => TenliftStatus::Unsupported,
        ErrorKind::Input => TenliftStatus::Input,
        ErrorKind::Runtime => TenliftStatus::Runtime,
        ErrorKind::Host => TenliftStatus::Host,
        ErrorKind::Cancelled => TenliftStatus::Cancelled,
        ErrorKind::Limit => TenliftStatus::Limit,
        ErrorKind::Io => TenliftStatus::Io,
        _ => TenliftStatus::Internal,
    }
}

/// The message of this thread's last failure, in UTF-8. The next failure overwrites it.
#[unsafe(no_mangle)]
pub extern "C" fn tenlift_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tenlift_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
