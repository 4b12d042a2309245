//! The C interface of tenlift.
