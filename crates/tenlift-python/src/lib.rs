//! The Python extension of tenlift.
