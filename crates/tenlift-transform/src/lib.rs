//! Graph-to-graph transforms for tenlift.
