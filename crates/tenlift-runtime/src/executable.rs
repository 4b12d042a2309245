//! A compiled module that is loaded in this process.

use std::any::Any;

use tenlift_core::Result;
use tenlift_core::abi::Entry;
use tenlift_schedule::{Module, Plan};

use crate::services::{Environment, HostFunction};
use crate::signature::Signature;
use crate::store::Constants;
use crate::tape::{KernelNeeds, Tape};

/// A kernel that is loaded and can be called.
pub struct KernelCode {
    pub entry: Entry,
    /// Bytes that are equal only for kernels that do the same, by which the store knows the kernel.
    pub identity: Vec<u8>,
    pub needs: KernelNeeds,
}

/// What the compiler hands to the runtime.
pub struct Compiled {
    pub signature: Signature,
    pub module: Module,
    pub plan: Plan,
    /// The code of each of the module's kernels.
    pub kernels: Vec<KernelCode>,
    /// Whatever keeps that code loaded.
    pub library: Box<dyn Any + Send + Sync>,
    /// The name and body of each host function, by its number.
    pub functions: Vec<(String, HostFunction)>,
}

/// A module, ready to run. It is immutable: whatever a call changes is in a context.
pub struct Executable {
    /// Dropped before the module: the store knows these by a constant's address, which another may then take.
    _constants: Constants,
    /// The address of each of the tape's constants.
    pub(crate) addresses: Vec<u64>,
    pub(crate) compiled: Compiled,
    pub(crate) environment: Environment,
    pub(crate) tape: Tape,
}

impl Executable {
    /// Runs the module's `init` launches, unless the store has their results.
    ///
    /// # Safety
    ///
    /// The kernels must be the module's own, compiled for this processor, and must stay within their buffers
    /// wherever the signature holds. The plan and the signature must be the module's own too.
    pub unsafe fn new(compiled: Compiled, environment: &Environment) -> Result<Executable> {
        let Compiled { module, plan, signature, kernels, .. } = &compiled;
        // SAFETY: the caller vouches for the kernels.
        let constants = unsafe { Constants::new(module, plan, &|kernel| &kernels[kernel], environment) }?;
        let tape = Tape::new(module, plan, signature, &kernels.iter().map(|kernel| &kernel.needs).collect::<Vec<_>>());
        let addresses = tape.constants.iter().map(|&it| constants.bytes(module, plan, it).as_ptr() as u64).collect();
        Ok(Executable { _constants: constants, addresses, compiled, environment: environment.clone(), tape })
    }

    /// What the inputs must be.
    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    /// The name of each host function, by its number.
    pub fn host_functions(&self) -> impl Iterator<Item = &str> {
        self.compiled.functions.iter().map(|(name, _)| name.as_str())
    }

    /// The kernels and their launches.
    pub fn module(&self) -> &Module {
        &self.compiled.module
    }
}
