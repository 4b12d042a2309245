//! Runs a module's `init` launches, into a store that all programs in the process share.
//!
//! A stored buffer is known by how it is made: the code that writes it, and what that reads. So a program that packs
//! a weight the way a live one did finds it there, and the launch is skipped.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::abi::{ALIGNMENT, OK};
use tenlift_core::fork::Lock;
use tenlift_core::{Int, IntParts, Result, Tensor, error, files};
use tenlift_loops::{BufferId, Step};
use tenlift_schedule::{Home, Launch, Module, Plan, buffer_bytes};

use crate::executable::KernelCode;
use crate::memory::Region;
use crate::services::{Call, Environment};

/// Constants up to this size are known by their contents, because folding makes them afresh for each
/// specialisation. Larger ones are known by their address.
const HASHED_BYTES: usize = 4096;

type Recipe = (u64, u64);

/// What `init` launches have made, for as long as a specialisation uses it. It is not locked while they run.
static STORE: Lock<Option<Store>> = Lock::new(None);

#[derive(Default)]
struct Store {
    hasher: RandomState,
    entries: HashMap<Recipe, Weak<Stored>>,
}

/// One buffer in the store.
struct Stored {
    region: Arc<Region>,
    offset: usize,
    len: usize,
}

/// Another program may share one small buffer of a large region, and so keep the region.
impl Drop for Stored {
    fn drop(&mut self) {
        // SAFETY: no other buffer has these bytes, and nothing uses this one any more.
        unsafe { self.region.discard(self.offset, self.len) }
    }
}

impl Stored {
    fn address(&self) -> *mut u8 {
        self.region.start().wrapping_add(self.offset)
    }
}

type StoredBuffers = FxHashMap<BufferId, Arc<Stored>>;

/// The code of a module's kernel, given its position.
type Kernels<'a> = &'a dyn Fn(usize) -> &'a KernelCode;

/// The buffers of a module that calls read and that never change. It must not outlive the module's constants, or
/// another constant could take an address that a recipe names.
pub struct Constants(StoredBuffers);

fn fixed(bytes: &Int) -> Result<usize> {
    let value = bytes.as_constant().ok_or_else(|| error!(Internal, "`init` depends on the size {bytes}"))?;
    Tensor::byte_size(tenlift_core::DType::U8, &[value as usize]).map(|bytes| bytes.next_multiple_of(ALIGNMENT))
}

impl Store {
    fn recipe(&self, parts: impl Hash) -> Recipe {
        (self.hasher.hash_one((0, &parts)), self.hasher.hash_one((1, &parts)))
    }

    fn recipes(&self, module: &Module, kernels: Kernels<'_>, environment: &Environment) -> FxHashMap<BufferId, Recipe> {
        let mut recipes = FxHashMap::default();
        for (buffer, tensor) in &module.constants {
            let bytes = tensor.bytes();
            let large = bytes.len() > HASHED_BYTES;
            recipes
                .insert(*buffer, if large { self.recipe((bytes.as_ptr(), bytes.len())) } else { self.recipe(bytes) });
        }
        let mut codes = FxHashMap::default();
        for launch in &module.init {
            let code = *codes.entry(launch.kernel).or_insert_with(|| self.recipe(&kernels(launch.kernel).identity));
            let reads: Vec<_> = launch.reads().iter().map(|read| recipes.get(read).copied()).collect();
            for (position, &write) in launch.writes().iter().enumerate() {
                recipes.insert(write, self.recipe((code, &reads, position, environment.guard_pages)));
            }
        }
        recipes
    }
}

impl Constants {
    /// The contents of a constant of the module, or of a buffer that its `init` makes for its body.
    pub fn bytes<'a>(&'a self, module: &'a Module, plan: &Plan, buffer: BufferId) -> &'a [u8] {
        if let Home::Constant(position) = plan.homes[buffer] {
            return module.constants[position].1.bytes();
        }
        let stored = &self.0[&buffer];
        // SAFETY: these bytes lie in the region, and `init` has finished with them.
        unsafe { std::slice::from_raw_parts(stored.address(), stored.len) }
    }

    /// Runs the module's `init` launches, unless the store has their results.
    ///
    /// # Safety
    ///
    /// `kernels` must give the code of those launches for this processor, and the plan must be the module's own.
    pub unsafe fn new(module: &Module, plan: &Plan, kernels: Kernels<'_>, environment: &Environment) -> Result<Self> {
        let mut used: FxHashSet<BufferId> = FxHashSet::default();
        used.extend(Step::work(&module.body).flat_map(|launch| launch.reads()));
        used.extend(Step::walk(&module.body).filter_map(Step::operand));
        let mut lock = STORE.lock();
        let store = lock.get_or_insert_default();
        store.entries.retain(|_, stored| stored.strong_count() > 0);
        let recipes = store.recipes(module, kernels, environment);
        let found =
            used.iter().filter_map(|&buffer| Some((buffer, store.entries.get(recipes.get(&buffer)?)?.upgrade()?)));
        let mut buffers: StoredBuffers = found.collect();
        drop(lock);

        let launches = needed_launches(module, plan, &used, &buffers);
        let readers =
            launches.iter().enumerate().flat_map(|(at, launch)| launch.reads().iter().map(move |&read| (read, at)));
        let last_reader: FxHashMap<BufferId, usize> = readers.collect();

        // What is kept shares one region, so that it is on huge pages however small each buffer is.
        let bytes = |buffer: BufferId| fixed(&buffer_bytes(&module.buffers[buffer]));
        let (mut offsets, mut total) = (FxHashMap::default(), 0usize);
        for &write in launches.iter().flat_map(|launch| launch.writes()).filter(|write| used.contains(write)) {
            offsets.insert(write, total);
            total = total.saturating_add(bytes(write)?);
        }
        let kept = Arc::new(Region::new(total)?);
        let (mut shared, mut each) = (0, 0);
        for launch in &launches {
            shared = shared.max(fixed(&kernels(launch.kernel).needs.shared_scratch)?);
            each = each.max(fixed(&kernels(launch.kernel).needs.thread_scratch)?);
        }
        let scratch = Region::new(shared + each * environment.threads.count())?;
        let threads = (scratch.start().wrapping_add(shared), each);
        let call = Call::new(environment, &[], scratch.start(), threads);

        for (position, launch) in launches.iter().enumerate() {
            for &write in launch.writes() {
                let len = buffer_bytes(&module.buffers[write]).offset() as usize;
                let stored = match offsets.get(&write) {
                    _ if environment.guard_pages => Stored { region: Region::guarded(len)?.into(), offset: 0, len },
                    Some(&offset) => Stored { region: Arc::clone(&kept), offset, len },
                    None => Stored { region: Region::new(bytes(write)?)?.into(), offset: 0, len },
                };
                buffers.insert(write, Arc::new(stored));
            }
            let address = |buffer: &BufferId| match (plan.homes[*buffer], buffers.get(buffer)) {
                (Home::Constant(constant), _) => Ok(module.constants[constant].1.view().as_ptr() as u64),
                (_, Some(stored)) => Ok(stored.address() as u64),
                _ => Err(error!(Internal, "`init` reads `{}`, which is not constant", module.buffers[*buffer].name)),
            };
            let arguments = launch.buffers.iter().map(address).collect::<Result<Vec<u64>>>()?;
            // SAFETY: each buffer has its full size, those that are written are new, and `init` uses no symbols.
            let status = unsafe { call.launch(kernels(launch.kernel).entry, arguments.as_ptr()) };
            if status != OK {
                return Err(call.failure(module, launch, status));
            }
            for buffer in launch.buffers.iter().filter(|it| last_reader.get(it).is_none_or(|&last| last == position)) {
                match plan.homes[*buffer] {
                    // If the body reads it too, as it may a few rows of an embedding, those pages come back.
                    Home::Constant(constant) => files::release(module.constants[constant].1.bytes()),
                    _ if !used.contains(buffer) => drop(buffers.remove(buffer)),
                    _ => {}
                }
            }
        }
        // Reading one weight maps the pages around it too, and so brings back some that were released.
        module.constants.iter().for_each(|(_, tensor)| files::release(tensor.bytes()));
        let made = buffers.iter().map(|(buffer, stored)| (recipes[buffer], Arc::downgrade(stored)));
        STORE.lock().get_or_insert_default().entries.extend(made);
        Ok(Constants(buffers))
    }
}

/// The `init` launches that it takes to make what is `used` and not yet `found`, in the order in which to run them.
fn needed_launches<'a>(
    module: &'a Module,
    plan: &Plan,
    used: &FxHashSet<BufferId>,
    found: &StoredBuffers,
) -> Vec<&'a Launch> {
    let (mut wanted, mut launches) = (used.clone(), Vec::new());
    for launch in module.init.iter().rev() {
        if launch.writes().iter().any(|write| wanted.contains(write) && !found.contains_key(write)) {
            wanted.extend(launch.reads());
            launches.push(launch);
        }
    }
    launches.reverse();
    // A weight is held twice while it is packed, so the largest go first, while the store is still small.
    launches.sort_by_cached_key(|launch| {
        let sizes = launch.reads().iter().map(|&read| match plan.homes[read] {
            Home::Constant(constant) => Some(module.constants[constant].1.bytes().len()),
            _ => None,
        });
        let all_kept = launch.writes().iter().all(|write| used.contains(write));
        std::cmp::Reverse(sizes.sum::<Option<usize>>().filter(|_| all_kept))
    });
    launches
}
