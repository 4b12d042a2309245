//! Selected code as text, decoded from the bytes that run. Jump targets become labels and constants their values, so
//! the text holds no address and is the same on every run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use iced_x86::{
    Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind, SymbolResolver, SymbolResult,
};

use super::assemble::Assembled;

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

/// The instructions in Intel's syntax, one to a line, and then the constants.
pub fn disassemble(function: &Assembled, vector_bytes: usize) -> String {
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

    let (mut constants, start) = (String::new(), function.end.next_multiple_of(vector_bytes));
    for (number, bits) in function.bytes[start..].chunks(vector_bytes).enumerate() {
        let _ = writeln!(constants, "constant{number}: {}", describe(bits));
        names.insert((start + number * vector_bytes) as u64, format!("constant{number}"));
    }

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
    text + &constants
}

/// The 32-bit lanes in hexadecimal, as far as it takes for them to repeat, and a lone lane as a float too.
fn describe(bits: &[u8]) -> String {
    let lanes: Vec<u32> = bits.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let period = [1, 2].into_iter().find(|&period| lanes[period..] == lanes[..lanes.len() - period]);
    match period {
        Some(1) => format!("{:#010x} ({:e})", lanes[0], f32::from_bits(lanes[0])),
        Some(_) => {
            let whole = u64::from(lanes[1]) << 32 | u64::from(lanes[0]);
            format!("{whole:#018x} ({:e})", f64::from_bits(whole))
        }
        None => lanes.iter().map(|lane| format!("{lane:#x}")).collect::<Vec<_>>().join(", "),
    }
}
