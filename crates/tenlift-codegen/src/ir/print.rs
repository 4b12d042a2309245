//! The text form, for dumps and error messages. Constants are written where they are used.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Address, Block, Extent, Function, Global, Inst, Lane, Storage, Type, Value};

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "function {}({}) {{", self.name, self.list(&self[Function::BODY].parameters))?;
        for (slot, bytes) in &self.slots {
            writeln!(f, "  {slot}: {bytes} bytes")?;
        }
        self.write_block(f, Function::BODY, 1)?;
        writeln!(f, "}}")
    }
}

impl Display for Global {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Global::Function(position) => write!(f, "function{position}"),
            Global::Import(name) => f.write_str(name),
            Global::LaneLoop(name, lane) => write!(f, "{name}_of_each_{}", Type::scalar(*lane)),
        }
    }
}

impl Function {
    fn write_block(&self, f: &mut Formatter<'_>, block: Block, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for &value in &self[block].body {
            writeln!(f, "{indent}{}", self.describe(value))?;
            for (position, inner) in self[value].blocks().enumerate() {
                if position == 1 && self[inner].body.len() + self[inner].yields.len() > 0 {
                    writeln!(f, "{indent}}} else {{")?;
                }
                self.write_block(f, inner, depth + 1)?;
            }
            if self[value].blocks().next().is_some() {
                writeln!(f, "{indent}}}")?;
            }
        }
        if !self[block].yields.is_empty() {
            writeln!(f, "{indent}yield {}", self.list(&self[block].yields))?;
        }
        Ok(())
    }

    /// The line that defines `value`.
    pub fn describe(&self, value: Value) -> String {
        let one = |value: &Value| self.operand(*value);
        let text = match &self[value] {
            Inst::Parameter | Inst::Constant(_) | Inst::Lanes(_) | Inst::SlotAddress(_) | Inst::GlobalAddress(_) => {
                one(&value)
            }
            Inst::Unary(op, a) => format!("{} {}", name(op), one(a)),
            Inst::Binary(op, a, b) => format!("{} {}", name(op), self.list(&[*a, *b])),
            Inst::MulAdd(a, b, c) => format!("mul_add {}", self.list(&[*a, *b, *c])),
            Inst::Compare(condition, a, b) => format!("{} {}", name(condition), self.list(&[*a, *b])),
            Inst::Select(a, b, c) => format!("select {}", self.list(&[*a, *b, *c])),
            Inst::Convert(conversion, a) => format!("{} {}", name(conversion), one(a)),
            Inst::Widen { conversion, value, high } => {
                format!("{}.{} {}", name(conversion), if *high { "high" } else { "low" }, one(value))
            }
            Inst::Narrow(conversion, a, b) => format!("{} {}", name(conversion), self.list(&[*a, *b])),
            Inst::Splat(a) => format!("splat {}", one(a)),
            Inst::Extract(a, lane) => format!("extract {}[{lane}]", one(a)),
            Inst::Insert(a, b, lane) => format!("insert {}[{lane}], {}", one(a), one(b)),
            Inst::Shuffle(a, b, sources) => format!("shuffle {}, {sources:?}", self.list(&[*a, *b])),
            Inst::Reduce(op, a) => format!("reduce.{} {}", name(op), one(a)),
            Inst::MaskBits(a) => format!("mask_bits {}", one(a)),
            Inst::Load { address, storage, extent, .. } => format!("load{}", self.access(address, *storage, *extent)),
            Inst::Store { address, storage, extent, value } => {
                format!("store{} = {}", self.access(address, *storage, *extent), one(value))
            }
            Inst::Gather { address, mask } => {
                format!("gather{}", self.access(address, Storage::Lane, mask.map_or(Extent::All, Extent::Masked)))
            }
            Inst::Prefetch(address) => format!("prefetch{}", self.access(address, Storage::Lane, Extent::All)),
            Inst::Call(function, arguments) => format!("call {}({})", one(function), self.list(arguments)),
            Inst::Loop { begin, end, step, initial, body, .. } => {
                let parameters = &self[*body].parameters;
                let carried =
                    parameters[1..].iter().zip(initial).map(|(each, first)| format!(", {each} = {}", one(first)));
                let (index, carried) = (parameters[0], carried.collect::<String>());
                format!("for {index} in {}..{} step {step}{carried} {{", one(begin), one(end))
            }
            Inst::If { condition, unlikely, .. } => {
                format!("if {}{} {{", if *unlikely { "unlikely " } else { "" }, one(condition))
            }
            Inst::Return(status) => format!("return {}", one(status)),
        };
        match &self[value] {
            Inst::Loop { results, .. } | Inst::If { results, .. } if !results.is_empty() => {
                format!("{} = {text}", self.list(results))
            }
            _ if self.ty(value) == Type::VOID => text,
            _ => format!("{value}: {} = {text}", self.ty(value)),
        }
    }

    fn operand(&self, value: Value) -> String {
        let number = |&bits: &u64| match self.ty(value).lane {
            Lane::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Lane::F64 => format!("{:?}", f64::from_bits(bits)),
            lane => lane.signed(bits).to_string(),
        };
        match &self[value] {
            Inst::Constant(bits) => number(bits),
            Inst::Lanes(lanes) => format!("<{}>", lanes.iter().map(number).collect::<Vec<_>>().join(", ")),
            Inst::SlotAddress(slot) => slot.to_string(),
            Inst::GlobalAddress(global) => global.to_string(),
            _ => value.to_string(),
        }
    }

    fn list(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.operand(value)).collect::<Vec<_>>().join(", ")
    }

    fn access(&self, address: &Address, storage: Storage, extent: Extent) -> String {
        let storage = if storage == Storage::Lane { String::new() } else { format!(".{}", name(&storage)) };
        let index =
            address.index.map_or(String::new(), |index| format!(" + {}*{}", self.operand(index), address.scale));
        let offset = if address.offset == 0 { String::new() } else { format!(" + {}", address.offset) };
        let extent = match extent {
            Extent::All => String::new(),
            Extent::First(count) => format!(" first {}", self.operand(count)),
            Extent::Masked(mask) => format!(" where {}", self.operand(mask)),
            Extent::Broadcast => " broadcast".to_string(),
        };
        format!("{storage} [{}{index}{offset}]{extent}", self.operand(address.base))
    }
}

/// The name of a variant in snake case.
fn name(variant: &impl Debug) -> String {
    let mut text = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !text.is_empty() {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text
}
