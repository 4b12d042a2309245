//! The stated limits. Each is far above real use, and exists so that absurd input is refused quickly.

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;
/// The most nodes in a graph, with its subgraphs, after decomposition.
pub const MAX_NODES: usize = 2_000_000;
/// The deepest nesting of subgraphs, and of brackets in a text.
pub const MAX_NESTING: usize = 32;
/// The most bytes in one tensor. Sums of a few such sizes cannot overflow an `i64`.
pub const MAX_TENSOR_BYTES: u64 = 1 << 46;
