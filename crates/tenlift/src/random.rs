//! All that a program keeps for its random ops: a seed, and a count of their draws.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tenlift_core::{View, ViewMut, ensure};
use tenlift_runtime::HostFunction;

/// A new function for [`tenlift_onnx::DRAW`], whose count starts at 0.
pub(crate) fn draws(seed: Option<u64>) -> HostFunction {
    let (count, entropy) = (AtomicU64::new(0), RandomState::new().hash_one(0));
    Arc::new(move |operands: &[View<'_>], results: &mut [ViewMut<'_>]| {
        ensure!(results.len() == 1, Host, "it gives one result, not {}", results.len());
        let own = operands.first().and_then(|own| own.as_bytes()?.try_into().ok()).map(u64::from_ne_bytes);
        let seed = match (seed, own) {
            // The children of a fork must not repeat each other.
            (None, None) => entropy ^ u64::from(std::process::id()),
            _ => seed.unwrap_or(0) ^ own.unwrap_or(0),
        };
        results[0].copy_from(View::new(&[2], &[seed, count.fetch_add(1, Relaxed)])?)
    })
}
