//! The built-in ops of tenlift.
