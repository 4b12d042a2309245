//! `tenlift ops`.

use tenlift::{Arg, OpDef, Param, ParamKind, Result};

use crate::terminal::{print, table};

pub fn ops(name: Option<&str>) -> Result<()> {
    let registry = tenlift::registry();
    if let Some(name) = name {
        return print(describe(registry.get(name)?));
    }
    let mut rows: Vec<_> = registry.ops().map(|op| vec![op.name.clone(), op.doc.clone()]).collect();
    rows.sort();
    print(table(&rows, 0..0))
}

fn describe(op: &OpDef) -> String {
    let signature = op.params.iter().map(|param| match &param.default {
        Some(default) => format!("{}={}", param.name, literal(default)),
        None => param.name.clone(),
    });
    let mut text = format!("{}({})\n\n{}\n\n", op.name, signature.collect::<Vec<_>>().join(", "), op.doc);
    text += &table(&op.params.iter().map(|it| vec![format!("  {}", it.name), kind(it)]).collect::<Vec<_>>(), 0..0);
    text += if op.lowering.is_some() { "\nIt is a primitive.\n" } else { "\nIt decomposes into other ops.\n" };
    if !op.former_names.is_empty() {
        text += &format!("Former names: {}.\n", op.former_names.join(", "));
    }
    text
}

fn kind(param: &Param) -> String {
    let kind = match param.kind {
        ParamKind::Choice(choices) => format!("one of {}", choices.join(", ")),
        kind => format!("{kind:?}").to_lowercase(),
    };
    if param.former_names.is_empty() { kind } else { format!("{kind} (formerly {})", param.former_names.join(", ")) }
}

fn literal(arg: &Arg) -> String {
    match arg {
        Arg::None => "none".into(),
        Arg::Int(value) => value.to_string(),
        Arg::Scalar(value) => value.to_string(),
        Arg::Str(text) => format!("{text:?}"),
        Arg::DType(dtype) => dtype.to_string(),
        Arg::List(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        other => format!("{other:?}"),
    }
}
