//! x86-64 code as text. Jump targets and constants are given names, so the text is the same on every run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use iced_x86::{
    Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind, SymbolResolver, SymbolResult,
};

use crate::emitter::assemble::Assembled;

/// The names of addresses.
struct AddressNames(BTreeMap<u64, String>);

impl SymbolResolver for AddressNames {
    fn symbol(
        &mut self,
        instruction: &Instruction,
        _: u32,
        _: Option<u32>,
        address: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let named = instruction.op0_kind() == OpKind::NearBranch64
            || instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() == address;
        self.0.get(&address).filter(|_| named).map(|name| SymbolResult::with_str(address, name))
    }
}

/// The instructions in Intel's syntax.
pub fn disassemble(function: &Assembled) -> String {
    // Until the code is loaded, its relocations point nowhere. Here each is given an address of its own.
    let mut code = function.bytes[..function.end].to_vec();
    let mut names = BTreeMap::new();
    for (address, relocation) in (function.bytes.len() as u32 + 1..).zip(&function.relocations) {
        code[relocation.offset as usize..][..4].copy_from_slice(&(address - relocation.offset - 4).to_le_bytes());
        names.insert(address.into(), relocation.global.to_string());
    }
    let instructions: Vec<Instruction> = Decoder::new(64, &code, DecoderOptions::NONE).into_iter().collect();
    let jumps = instructions.iter().filter(|each| each.op0_kind() == OpKind::NearBranch64);
    let targets: BTreeSet<u64> = jumps.map(Instruction::near_branch64).collect();
    names.extend(targets.iter().enumerate().map(|(number, &target)| (target, format!("label{number}"))));

    let constants = function.constants.iter().enumerate();
    names.extend(constants.map(|(number, range)| (range.start as u64, format!("constant{number}"))));

    let mut formatter = IntelFormatter::with_options(Some(Box::new(AddressNames(names.clone()))), None);
    let options = formatter.options_mut();
    options.set_number_base(iced_x86::NumberBase::Decimal);
    options.set_space_after_operand_separator(true);
    options.set_show_branch_size(false);
    let mut text = String::new();
    for instruction in &instructions {
        if targets.contains(&instruction.ip()) {
            let _ = writeln!(text, "{}:", names[&instruction.ip()]);
        }
        if instruction.mnemonic() != Mnemonic::Nop {
            // A byte that is not extended is a pattern of bits.
            let signed = instruction.op_kinds().all(|kind| kind != OpKind::Immediate8);
            formatter.options_mut().set_signed_immediate_operands(signed);
            text.push_str("  ");
            formatter.format(instruction, &mut text);
            text.push('\n');
        }
    }
    text
}
