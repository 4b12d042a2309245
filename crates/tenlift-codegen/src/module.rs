//! Hands the code of both back ends to a Cranelift [`Module`], which is either the JIT or an object file.
//!
//! The code holds no address, so the same bytes serve both. It reaches another function, or the word in which the
//! module keeps the address of a C library function, by a distance that the module fills in.

use cranelift_codegen::binemit::Reloc;
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, ModuleError, ModuleReloc};
use rustc_hash::FxHashMap;
use tenlift_core::{Error, Result, Tier, error};

use crate::CompiledKernel;
use crate::ir::Global;

/// Each function starts at a multiple of this, for the sake of its constants and its loops.
pub(crate) const CODE_ALIGNMENT: usize = 64;

/// One compiled function.
#[derive(Clone, Debug)]
pub struct MachineCode {
    pub name: String,
    /// The tier that compiled it.
    pub tier: Tier,
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

/// A place in a function's bytes that is to hold the distance to `global`, plus `addend`.
#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    pub offset: u32,
    pub kind: Reloc,
    pub global: Global,
    pub addend: i64,
}

impl CompiledKernel {
    /// Bytes that two kernels share exactly if they have the same code and call the same things. Names do not count.
    pub fn identity(&self) -> Vec<u8> {
        let parts = self
            .functions
            .iter()
            .map(|code| [format!("{} {:?}", code.bytes.len(), code.relocations).as_bytes(), &code.bytes].concat());
        parts.collect::<Vec<_>>().concat()
    }
}

/// Defines the functions of each kernel in `module` as local symbols, and returns them. What they call is imported,
/// unless `stand_ins` has a function of the module for its name.
pub fn define(
    module: &mut dyn Module,
    kernels: &[CompiledKernel],
    stand_ins: &FxHashMap<&str, FuncId>,
) -> Result<Vec<Vec<FuncId>>> {
    // The code is compiled already, so the signatures that are declared here are never looked at.
    let (signature, mut imports) = (module.make_signature(), FxHashMap::default());
    let define_kernel = |kernel: &CompiledKernel| {
        let mut ids = Vec::new();
        for code in &kernel.functions {
            let mut name = format!("tenlift:{}", code.name.escape_debug());
            while module.get_name(&name).is_some() {
                name += &format!("#{}", module.declarations().get_functions().count());
            }
            ids.push(module.declare_function(&name, Linkage::Local, &signature).map_err(failure)?);
        }
        for (code, &id) in kernel.functions.iter().zip(&ids) {
            let mut relocations = Vec::new();
            for &Relocation { offset, kind, global, addend } in &code.relocations {
                let name = match global {
                    Global::Function(position) => ids[position as usize].into(),
                    Global::Import(name) if let Some(&word) = imports.get(name) => DataId::into(word),
                    Global::Import(name) => (*imports.entry(name).or_insert(import(module, name, stand_ins)?)).into(),
                    Global::LaneLoop(..) => unreachable!("it is one of the kernel's functions by now"),
                };
                relocations.push(ModuleReloc { offset, kind, name, addend });
            }
            module.define_function_bytes(id, CODE_ALIGNMENT as u64, &code.bytes, &relocations).map_err(failure)?;
        }
        Ok(ids)
    };
    kernels.iter().map(define_kernel).collect()
}

/// A word that holds the address of the function `name`, which may lie further away than any distance reaches.
fn import(module: &mut dyn Module, name: &str, stand_ins: &FxHashMap<&str, FuncId>) -> Result<DataId> {
    let function = match stand_ins.get(name) {
        Some(&function) => function,
        None => module.declare_function(name, Linkage::Import, &module.make_signature()).map_err(failure)?,
    };
    let (id, mut word) = (module.declare_anonymous_data(false, false).map_err(failure)?, DataDescription::new());
    word.define(Box::new([0; 8]));
    word.set_align(8);
    let function = module.declare_func_in_data(function, &mut word);
    word.write_function_addr(0, function);
    module.define_data(id, &word).map_err(failure)?;
    Ok(id)
}

fn failure(cause: ModuleError) -> Error {
    error!(Internal, "cannot define compiled code: {cause}")
}
