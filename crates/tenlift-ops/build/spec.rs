//! Reads the spec. `docs/adding-an-op.md` describes its keys.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

/// One file of the spec, whose rules are in the module of the same name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    #[serde(skip)]
    pub module: String,
    pub title: String,
    pub ops: BTreeMap<String, Op>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Op {
    pub doc: String,
    #[serde(default)]
    pub former: Vec<String>,
    operands: Vec<String>,
    #[serde(default)]
    attributes: Vec<String>,
    #[serde(default)]
    pub former_attributes: BTreeMap<String, String>,
    #[serde(default)]
    pub results: Vec<String>,
    #[serde(default)]
    pub promotion: Promotion,
    pub takes: Option<Takes>,
    pub complex: Option<String>,
    pub decompose: Option<String>,
    #[serde(default)]
    pub widen: bool,
    pub unary: Option<String>,
    pub binary: Option<String>,
    pub shape: Option<String>,
    pub lower: Option<String>,
    pub partial: Option<String>,
    pub derivative: Option<String>,
    pub transpose: Option<String>,
    pub batch: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Promotion {
    #[default]
    None,
    Common,
    Float,
    Sum,
    Multiply,
    Divide,
}

/// The dtypes that an op accepts once its operands are promoted.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Takes {
    Numbers,
    Floats,
    Integers,
    Bits,
}

/// An operand or an attribute.
pub struct Param<'a> {
    pub name: &'a str,
    /// `tensor`, `tensors`, or the kind that an attribute declares.
    pub kind: &'a str,
    pub optional: bool,
    pub default: Option<&'a str>,
    pub promoted: bool,
}

impl<'a> Param<'a> {
    /// From `x`, `bias?`, `tensors*` or `indices: own`.
    fn operand(text: &'a str) -> Self {
        let marked = text.strip_suffix(": own").unwrap_or(text);
        Param {
            name: marked.trim_end_matches(['?', '*']),
            kind: if marked.ends_with('*') { "tensors" } else { "tensor" },
            optional: marked.ends_with('?'),
            default: None,
            promoted: marked == text,
        }
    }

    /// From `name: kind`, `name: kind?` or `name: kind = default`.
    fn attribute(text: &'a str) -> Self {
        let (name, rest) = text.split_once(": ").unwrap_or_else(|| panic!("the attribute `{text}` has no kind"));
        let (kind, default) = rest.split_once(" = ").map_or((rest, None), |(kind, default)| (kind, Some(default)));
        Param { name, kind: kind.trim_end_matches('?'), optional: kind.ends_with('?'), default, promoted: false }
    }

    pub fn is_choice(&self) -> bool {
        self.kind.contains('|')
    }
}

impl Op {
    pub fn params(&self) -> impl Iterator<Item = Param<'_>> {
        let operands = self.operands.iter().map(|text| Param::operand(text));
        operands.chain(self.attributes.iter().map(|text| Param::attribute(text)))
    }
}

/// Every family in `directory`, by name.
pub fn read(directory: &Path) -> Vec<Family> {
    let entries = fs::read_dir(directory).expect("the spec is a directory");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("the spec is readable").path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let family = |path: &Path| {
        let text = fs::read_to_string(path).expect("the spec is readable");
        let family: Family = toml::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Family { module: path.file_stem().unwrap_or_default().to_string_lossy().into(), ..family }
    };
    paths.iter().map(|path| family(path)).collect()
}
