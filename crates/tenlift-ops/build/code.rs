//! Writes the Rust that the spec stands for. Ops are numbered in the order in which they are listed here.

use crate::spec::{Family, Op, Param, Takes};

fn ops(families: &[Family]) -> impl Iterator<Item = (&Family, &String, &Op)> {
    families.iter().flat_map(|family| family.ops.iter().map(move |(name, op)| (family, name, op)))
}

/// A function for each op that gives its definition, and the list of them.
pub fn definitions(families: &[Family]) -> String {
    let functions: String = ops(families).map(|(family, name, op)| definition(&family.module, name, op)).collect();
    let names: Vec<String> = ops(families).map(|(_, name, _)| format!("define_{name}")).collect();
    format!("{functions}const DEFINITIONS: &[fn() -> OpDef] = &[{}];\n", names.join(", "))
}

fn definition(module: &str, name: &str, op: &Op) -> String {
    let path = |rule: &String| match rule.contains("::") {
        true => format!("crate::{rule}"),
        false => format!("crate::families::{module}::{rule}"),
    };
    let mut fields = vec![
        format!("doc: {:?}.into()", op.doc),
        format!("former_names: names(&{:?})", op.former),
        format!("promotion: Promotion::{:?}", op.promotion),
        format!("widen: {}", op.widen),
    ];
    fields.extend(op.takes.map(|takes| {
        let refused = match takes {
            Takes::Numbers => "Category::Bool",
            Takes::Floats => "Category::Bool, Category::Integer",
            Takes::Integers => "Category::Bool, Category::Float",
            Takes::Bits => "Category::Float",
        };
        format!("refuses: &[{refused}]")
    }));
    let derivative = |rule: &String| match rule.as_str() {
        "zero" | "linear" | "multilinear" => format!("Derivative::{}", capitalized(rule)),
        _ => format!("Derivative::Rule(Arc::new({}))", path(rule)),
    };
    let batching = |rule: &String| match rule.as_str() {
        "pointwise" => "Batching::Pointwise".into(),
        _ => format!("Batching::Rule(Arc::new({}))", path(rule)),
    };
    fields.extend(op.complex.as_ref().map(|rule| match rule.as_str() {
        "same" => "complex: OnComplex::Same".into(),
        _ => format!("complex: OnComplex::Split(decomposition(crate::families::complex::{rule}))"),
    }));
    let plural = if op.results.is_empty() { "" } else { "s" };
    let rules = [
        ("decomposition", op.decompose.as_ref().map(|rule| format!("decomposition({})", path(rule)))),
        ("shape", op.shape.as_ref().map(|rule| format!("shape{plural}({})", path(rule)))),
        ("lowering", op.lower.as_ref().map(|rule| format!("lowering{plural}({})", path(rule)))),
        ("derivative", op.partial.as_ref().map(|rule| format!("pointwise::derivative({})", path(rule)))),
        ("derivative", op.derivative.as_ref().map(derivative)),
        ("transpose", op.transpose.as_ref().map(|rule| format!("Arc::new({})", path(rule)))),
        ("batching", op.batch.as_ref().map(batching)),
    ];
    fields.extend(rules.into_iter().filter_map(|(field, rule)| Some(format!("{field}: Some({})", rule?))));
    let params: Vec<String> = op.params().map(|param| parameter(op, &param)).collect();
    let mut base = format!("OpDef::new({name:?}, [{}])", params.join(", "));
    if let Some(operation) = &op.unary {
        base = format!("pointwise::unary(UnaryOp::{operation}, {base})");
    } else if let Some(operation) = &op.binary {
        base = format!("pointwise::binary(BinaryOp::{operation}, {base})");
    }
    format!("fn define_{name}() -> OpDef {{\n    OpDef {{ {}, ..{base} }}\n}}\n\n", fields.join(", "))
}

fn parameter(op: &Op, param: &Param) -> String {
    let kind = match param.kind {
        "string" => "Str".into(),
        "dtype" => "DType".into(),
        _ if param.is_choice() => format!("Choice(&{:?})", param.kind.split('|').collect::<Vec<_>>()),
        kind => capitalized(kind),
    };
    let default = match param.default {
        Some(choice) if param.is_choice() => format!("Some({choice:?}.into())"),
        Some(dtype) if param.kind == "dtype" => format!("Some(DType::{}.into())", dtype.to_uppercase()),
        Some(value) => format!("Some(Arg::from({value}))"),
        None if param.optional => "Some(Arg::None)".into(),
        None => "None".into(),
    };
    let former = op.former_attributes.iter().filter(|(_, present)| *present == param.name);
    let former: Vec<&String> = former.map(|(former, _)| former).collect();
    format!("parameter({:?}, ParamKind::{kind}, {default}, {}, &{former:?})", param.name, param.promoted)
}

/// A constant for the id of each op, and the trait with a method for each.
pub fn methods(families: &[Family]) -> String {
    let id = |(id, (_, name, _)): (usize, (_, &String, _))| {
        format!("    pub const {}: OpId = OpId::at({id});\n", name.to_uppercase())
    };
    let ids: String = ops(families).enumerate().map(id).collect();
    let methods: String = ops(families).map(|(_, name, op)| method(name, op)).collect();
    format!(
        "/// The id of each built-in op, which is the same in every registry.\n\
         pub mod op {{\n    use super::OpId;\n\n{ids}}}\n\n\
         /// A method for each built-in op. `Arg::None` leaves an optional argument out, or takes a list's default.\n\
         #[easy_ext::ext(Ops)]\n\
         #[allow(clippy::too_many_arguments)]\n\
         pub impl Builder {{{methods}}}\n"
    )
}

fn method(name: &str, op: &Op) -> String {
    let declared = |param: Param| {
        let ty = match param.kind {
            _ if param.optional => "impl Into<Arg>",
            "bool" => "bool",
            "float" => "f64",
            "dtype" => "DType",
            "int" | "size" | "axis" => "impl Into<Int>",
            kind if kind == "string" || param.is_choice() => "&str",
            _ => "impl Into<Arg>",
        };
        let argument = if ty == "impl Into<Int>" { format!("{}.into()", param.name) } else { param.name.into() };
        (format!("{}: {ty}", param.name), format!("{argument}.into()"))
    };
    let (params, args): (Vec<String>, Vec<String>) = op.params().map(declared).unzip();
    let (result, apply) = match &op.results[..] {
        [] => ("Value".into(), "apply_one"),
        [many] if many.ends_with('*') => ("Values".into(), "apply"),
        results => (format!("[Value; {}]", results.len()), "apply"),
    };
    let unpack = if result.starts_with('[') { ".map(|results| std::array::from_fn(|at| results[at]))" } else { "" };
    let method = if name == "where" { "where_" } else { name };
    format!(
        "\n    /// {}\n    fn {method}(&self, {}) -> Result<{result}> {{\n        \
         self.{apply}(op::{}, vec![{}]){unpack}\n    }}\n",
        op.doc,
        params.join(", "),
        name.to_uppercase(),
        args.join(", "),
    )
}

fn capitalized(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}
