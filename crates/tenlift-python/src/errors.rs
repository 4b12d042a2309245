//! Errors, in both directions. An exception that a callback raises crosses the compiler as a message, and is set aside
//! meanwhile, so that it can be the cause of the error that comes out.

use std::cell::RefCell;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tenlift::{Error, ErrorKind};

thread_local! {
    static SET_ASIDE: RefCell<Option<(String, PyErr)>> = const { RefCell::new(None) };
}

/// `error` as a `tenlift.Error`.
pub(crate) fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let cause = SET_ASIDE.take().filter(|(text, _)| error.message().contains(text)).map(|(_, cause)| cause);
        let cause = match cause {
            Some(interrupt) if error.kind() == ErrorKind::Cancelled || !interrupt.is_instance_of::<PyException>(py) => {
                return interrupt;
            }
            cause => cause,
        };
        let kind = format!("{:?}", error.kind()).to_lowercase();
        let made =
            py.import("tenlift._errors").and_then(|module| module.call_method1("Error", (error.message(), kind)));
        let raised = made.map_or_else(|failure| failure, PyErr::from_value);
        raised.set_cause(py, cause);
        raised
    })
}

/// An exception of a callback, as an error of `kind`.
pub(crate) fn set_aside(py: Python<'_>, exception: PyErr, kind: ErrorKind) -> Error {
    let name = exception.get_type(py).name().map(|name| name.to_string()).unwrap_or_default();
    let text = if name == "Error" { exception.value(py).to_string() } else { exception.to_string() };
    SET_ASIDE.set(Some((text.clone(), exception)));
    Error::new(kind, text)
}

/// Keeps an exception that cancels a call, to be raised in place of the error that says so.
pub(crate) fn cancel_with(exception: PyErr) {
    SET_ASIDE.set(Some((String::new(), exception)));
}

/// Returns a `tenlift.Error` of the named kind.
macro_rules! throw {
    ($($error:tt)+) => { return Err($crate::errors::raise(tenlift_core::error!($($error)+))) };
}
pub(crate) use throw;

#[easy_ext::ext(OrRaise)]
pub(crate) impl<T> Result<T, Error> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(raise)
    }
}
