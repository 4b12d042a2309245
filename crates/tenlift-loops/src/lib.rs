//! The loop-nest IR of tenlift, its scheduling primitives and its interpreter.
