//! The graph IR of tenlift and its text format.
