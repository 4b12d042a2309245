//! Writes the op reference, `docs/ops.md`.

use crate::spec::{Family, Op, Param, Promotion, Takes};

const INTRODUCTION: &str = "\
# Ops

Generated from `crates/tenlift-ops/spec`. An op has the same name and arguments in a `.tl` file, in Rust (where `where`
is `where_`) and in Python, where [NumPy's arguments](numpy.md) win if NumPy has the name. Operands come first, and a
number may stand for one. `*name` is a list of operands.
Pointwise operands broadcast. A size, a shape or a padding may be symbolic, and a negative axis counts from the end.

Names in bold are primitives; the rest are composed of those. The dtype column says how operands are
[promoted](semantics.md#promotion), and what the promoted dtype may be.
";

pub fn page(families: &[Family]) -> String {
    let mut page = String::from(INTRODUCTION);
    for family in families {
        page += &format!("\n## {}\n\n| Op | Dtype | Result |\n|---|---|---|\n", family.title);
        page.extend(family.ops.iter().map(|(name, op)| row(name, op)));
    }
    page
}

fn row(name: &str, op: &Op) -> String {
    let params: Vec<String> = op.params().map(|param| parameter(&param)).collect();
    let results = if op.results.is_empty() { String::new() } else { format!(" -> {}", op.results.join(", ")) };
    let bold = if op.decompose.is_some() { "" } else { "**" };
    let promotion = match op.promotion {
        Promotion::None => "",
        Promotion::Common | Promotion::Multiply => "common",
        Promotion::Float | Promotion::Divide => "float",
        Promotion::Sum => "sum",
    };
    let takes = op.takes.map_or("", |takes| match takes {
        Takes::Numbers => ", not bool",
        Takes::Floats => ", floats",
        Takes::Integers => ", integers",
        Takes::Bits => ", not floats",
    });
    let mut dtypes = format!("{promotion}{takes}");
    if op.complex.is_some() {
        dtypes += if dtypes.is_empty() { "complex too" } else { ", complex too" };
    }
    let mut doc = op.doc.clone();
    for param in op.params().filter(Param::is_choice) {
        doc += &format!(" `{}` is one of `{}`.", param.name, param.kind.replace('|', "`, `"));
    }
    let former: Vec<&str> = op.former.iter().chain(op.former_attributes.keys()).map(String::as_str).collect();
    if !former.is_empty() {
        doc += &format!(" Also parsed: `{}`.", former.join("`, `"));
    }
    format!("| {bold}`{name}`{bold}`({}){results}` | {dtypes} | {doc} |\n", params.join(", ")).replace("``(", "(")
}

fn parameter(param: &Param) -> String {
    match param.default {
        Some(choice) if param.is_choice() => format!("{}={choice:?}", param.name),
        Some(default) => format!("{}={default}", param.name),
        None if param.optional => format!("{}=none", param.name),
        None if param.kind == "tensors" => format!("*{}", param.name),
        None => param.name.into(),
    }
}
