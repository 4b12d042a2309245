//! Helpers that the topics share.
