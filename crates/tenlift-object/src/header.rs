//! The C header. Names come from the model, and so may hold anything.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tenlift_core::{DType, Int};

use crate::Source;
use crate::services::Host;
use crate::sizes::Layout;

/// The most characters that a name from the model has in an identifier.
const MAX_NAME_LENGTH: usize = 100;

/// Makes C identifiers that differ from each other, such as `model_INPUT_x`.
pub(crate) struct Identifiers {
    prefix: String,
    taken: FxHashSet<String>,
}

impl Identifiers {
    pub fn new(model: &str, kind: &str) -> Identifiers {
        Identifiers { prefix: format!("{model}_{kind}"), taken: FxHashSet::default() }
    }

    /// The letters and digits of `name`, with one `_` for whatever lies between them, and a number if that is taken.
    pub fn of(&mut self, name: &str) -> String {
        let words = name.split(|each: char| !each.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut stem = words.collect::<Vec<_>>().join("_");
        stem.truncate(MAX_NAME_LENGTH);
        let stem = format!("{}_{}", self.prefix, if stem.is_empty() { "unnamed" } else { stem.trim_end_matches('_') });
        let mut choices = [stem.clone()].into_iter().chain((2..).map(|copy: u64| format!("{stem}_{copy}")));
        choices.find(|choice| self.taken.insert(choice.clone())).expect("there are endless names")
    }
}

/// `text` as a comment of one line in ASCII. No character in it can end it, open another, or be part of a trigraph.
fn comment(text: &str) -> String {
    let (mut safe, mut last) = (String::new(), ' ');
    for each in text.chars() {
        let is_plain = matches!(each, ' '..='~') && !matches!((last, each), ('*', '/') | ('/', '*') | ('?', '?'));
        safe += &if is_plain { each.to_string() } else { format!("\\x{{{:x}}}", u32::from(each)) };
        last = each;
    }
    format!("/* {safe} */")
}

/// An `enum` of the positions of some named things, each with a comment, and their number.
fn positions(model: &str, kind: &str, about: &str, items: impl Iterator<Item = (String, String)>) -> String {
    let mut identifiers = Identifiers::new(model, kind);
    let lines: String =
        items.map(|(name, text)| format!("    {}, {}\n", identifiers.of(&name), comment(&text))).collect();
    format!("/* {about} */\nenum {{\n{lines}    {model}_{kind}S\n}};\n\n")
}

pub(crate) fn write(source: &Source<'_>, layout: &Layout<'_>, hosts: &BTreeMap<u32, Host>) -> String {
    let Source { name, module, signature, target, .. } = *source;
    let sizes = layout.symbols.iter().map(|symbol| (symbol.name().to_owned(), symbol.name().to_owned()));
    let inputs = module.inputs.iter().enumerate().map(|(position, &input)| {
        let (name, buffer) = (signature.input_name(position), &module.buffers[input]);
        let bound = signature.value_inputs.iter().filter(|it| it.0 == position).map(|it| format!(" = {}", it.1));
        (name.to_owned(), format!("{name}: {}{:?}{}", buffer.dtype, buffer.shape, bound.collect::<String>()))
    });
    let outputs =
        signature.output_names().iter().zip(&module.outputs).zip(&layout.outputs).map(|((name, &id), output)| {
            let buffer = &module.buffers[id];
            let room = buffer.shape.iter().any(Int::is_computed).then(|| format!(", at most {:?}", output.largest));
            (name.clone(), format!("{name}: {}{:?}{}", buffer.dtype, buffer.shape, room.unwrap_or_default()))
        });
    let mut own = positions(name, "SIZE", "The symbolic sizes: their positions in `sizes`, and their number.", sizes)
        + &positions(name, "INPUT", "The inputs: their positions in `inputs`, and their number.", inputs)
        + &positions(name, "OUTPUT", "The outputs: their positions in `outputs`, and their number.", outputs);

    let defined: Vec<_> = hosts.values().filter_map(|host| Some((host, host.identifier.as_ref()?))).collect();
    if !defined.is_empty() {
        let dtypes = DType::ALL.iter().map(|dtype| format!("    {name}_DTYPE_{dtype}")).collect::<Vec<_>>().join(",\n");
        own += &format!("enum {{\n{dtypes}\n}};\n\n{}", include_str!("host.h").replace("NAME", name));
    }
    for (host, identifier) in defined {
        own.extend(host.calls.iter().map(|call| comment(&format!("{}{call}", host.name)) + "\n"));
        let [operands, results] =
            ["operand", "result"].map(|it| format!("const {name}_tensor *{it}s, size_t {it}_count"));
        own += &format!("int {identifier}({operands},\n    {results});\n\n");
    }

    let features = if target.features.is_empty() { "no optional features".into() } else { target.features.join(", ") };
    let about = format!("The graph `{}`, for {:?} with {features}.", module.name, target.architecture);
    let template = include_str!("model.h").replace("NAME", name);
    let (start, end) = template.split_once("@MODEL@\n").expect("the template has a place for the model");
    format!("{}\n{start}{own}{end}", comment(&about))
}
