//! Keeps one copy of each large constant. Python traces a model again for each new kind of call, and every trace copies
//! the weights. With their elements at one address, the programs share what they pack from them too.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use rustc_hash::FxBuildHasher;
use tenlift::{Result, Tensor};
use tenlift_core::fork::Lock;

/// A smaller constant is not worth looking up.
const LEAST_SHARED_BYTES: usize = 4096;

/// The constants that some graph still holds, by a hash of their contents.
static LIVE: Lock<BTreeMap<u64, Weak<Tensor>>> = Lock::new(BTreeMap::new());

/// The storage of a tensor that is in [`LIVE`]. The last one to be dropped takes it out.
struct Elements {
    hash: u64,
    tensor: Arc<Tensor>,
}

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        self.tensor.bytes()
    }
}

impl Drop for Elements {
    fn drop(&mut self) {
        let mut live = LIVE.lock();
        if live.get(&self.hash).is_some_and(|entry| entry.strong_count() <= 1) {
            live.remove(&self.hash);
        }
    }
}

/// A tensor equal to `tensor`, over the memory of an earlier one if that is still in use.
pub(super) fn shared(tensor: Tensor) -> Result<Tensor> {
    if tensor.bytes().len() < LEAST_SHARED_BYTES {
        return Ok(tensor);
    }
    let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let hash = FxBuildHasher.hash_one((dtype, &shape, tensor.bytes()));
    let earlier = LIVE.lock().get(&hash).and_then(Weak::upgrade);
    let tensor = earlier.filter(|earlier| earlier.bytes() == tensor.bytes()).unwrap_or_else(|| tensor.into());
    LIVE.lock().insert(hash, Arc::downgrade(&tensor));
    Tensor::from_storage(dtype, &shape, Elements { hash, tensor })
}
