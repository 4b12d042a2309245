//! A tensor-expression JIT compiler.
