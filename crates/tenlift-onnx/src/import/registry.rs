//! Which function imports which op, and the refusal of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::sync::{Arc, LazyLock};

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{Result, bail, ensure};
use tenlift_graph::{OpId, Value, Values};

use super::namespace::Item;
use super::ops::{FAMILIES, REFUSED};
use super::{Functions, Node};
use crate::file::Contents;

/// The newest version of the default domain whose ops are known.
pub const NEWEST_OPSET: i64 = 29;

/// Adds a node's work to the graph, and returns its outputs.
pub type Importer = Arc<dyn Fn(&Node) -> Result<Values> + Send + Sync>;

/// The built-in importers, and any that the user adds.
#[derive(Clone, Default)]
pub struct Importers {
    /// By domain, and then by op.
    custom: BTreeMap<String, BTreeMap<String, Importer>>,
}

/// How a built-in op is imported.
#[derive(Clone, Copy)]
pub enum Rule {
    /// As our op of this name.
    Unary(OpId),
    /// Likewise, with two inputs that broadcast.
    Binary(OpId),
    One(fn(&Node) -> Result<Value>),
    Many(fn(&Node) -> Result<Values>),
    /// By a function whose outputs may be sequences.
    Items(fn(&Node) -> Result<Vec<Item>>),
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub op_type: &'static str,
    pub rule: Rule,
    /// What of the op is not supported, for the coverage table.
    pub limits: &'static str,
    /// The attributes that cannot change a result beyond its rounding. The rule must read all others.
    pub ignored: &'static [&'static str],
}

impl Entry {
    pub const fn new(op_type: &'static str, rule: Rule) -> Entry {
        Entry { op_type, rule, limits: "", ignored: &[] }
    }

    pub const fn but(self, limits: &'static str) -> Entry {
        Entry { limits, ..self }
    }

    pub const fn ignoring(self, ignored: &'static [&'static str]) -> Entry {
        Entry { ignored, ..self }
    }
}

pub struct Family {
    pub title: &'static str,
    pub domain: &'static str,
    pub entries: &'static [Entry],
}

/// The default domain has two spellings.
pub fn domain_of(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

pub fn built_in(domain: &str, op_type: &str) -> Option<Entry> {
    static ENTRIES: LazyLock<FxHashMap<(&str, &str), Entry>> = LazyLock::new(|| {
        let entries = |family: &Family| {
            family.entries.iter().map(|&entry| ((family.domain, entry.op_type), entry)).collect::<Vec<_>>()
        };
        FAMILIES.iter().flat_map(entries).collect()
    });
    let entries: &FxHashMap<(&str, &str), Entry> = &ENTRIES;
    entries.get(&(domain_of(domain), op_type)).copied()
}

impl Importers {
    /// Imports the op `op_type` of `domain` with `importer`, in place of a built-in one or a model-local function.
    ///
    /// The importer defines the op, and so decides what matters. It can end with [`Node::refuse_unread`].
    pub fn register(
        &mut self,
        domain: &str,
        op_type: &str,
        importer: impl Fn(&Node) -> Result<Values> + Send + Sync + 'static,
    ) {
        self.custom.entry(domain_of(domain).into()).or_default().insert(op_type.into(), Arc::new(importer));
    }

    /// Whether only the built-in importers are used.
    pub fn is_default(&self) -> bool {
        self.custom.is_empty()
    }

    pub(super) fn custom(&self, domain: &str, op_type: &str) -> Option<&Importer> {
        self.custom.get(domain_of(domain))?.get(op_type)
    }

    /// Refuses a model with all the ops that it needs and nothing imports.
    pub(super) fn check_support(&self, model: &Contents, functions: &Functions) -> Result<()> {
        for opset in model.opsets.iter().filter(|opset| domain_of(&opset.domain).is_empty()) {
            let version = opset.version;
            ensure!(
                version <= NEWEST_OPSET,
                Unsupported,
                "the model uses opset {version}; the newest known is {NEWEST_OPSET}"
            );
        }
        let (mut pending, mut called) = (vec![&model.graph.node], FxHashSet::default());
        let (mut missing, mut uses_default) = (BTreeSet::new(), false);
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(node.attribute.iter().filter_map(|attribute| Some(&attribute.g.as_ref()?.node)));
                let key = (node.domain.as_str(), node.op_type.as_str(), node.overload.as_str());
                match functions.get(&key) {
                    _ if self.custom(key.0, key.1).is_some() => {}
                    Some(function) => pending.extend(called.insert(key).then_some(&function.node)),
                    None if built_in(key.0, key.1).is_none() => drop(missing.insert((domain_of(key.0), key.1))),
                    None => uses_default |= std::ptr::eq(nodes, &model.graph.node) && domain_of(key.0).is_empty(),
                }
            }
        }
        if !missing.is_empty() {
            let name = |(domain, op_type): (&str, &str)| match REFUSED.iter().find(|(_, ops)| ops.contains(&op_type)) {
                Some((reason, _)) if matches!(domain, "" | "ai.onnx.ml") => format!("{op_type} ({reason})"),
                _ if !domain.is_empty() => format!("{domain}.{op_type}"),
                _ => op_type.to_owned(),
            };
            bail!(
                Unsupported,
                "the model uses unsupported ops: {}",
                missing.into_iter().map(name).collect::<Vec<_>>().join(", ")
            );
        }
        let versioned = model.opsets.iter().any(|opset| domain_of(&opset.domain).is_empty());
        ensure!(versioned || !uses_default, Parse, "the model names no version of the default opset");
        Ok(())
    }
}

impl fmt::Debug for Importers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.custom.iter().flat_map(|(domain, ops)| ops.keys().map(move |op| (domain, op)));
        f.debug_list().entries(names).finish()
    }
}

/// The ops that are imported, their limits and the ops that are refused, as Markdown.
pub fn coverage_table() -> String {
    let list = |names: &mut dyn Iterator<Item = &str>| {
        names.collect::<BTreeSet<_>>().into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    let mut text = String::from("| Family | Imported ops |\n|---|---|\n");
    for family in FAMILIES {
        let _ =
            writeln!(text, "| {} | {} |", family.title, list(&mut family.entries.iter().map(|entry| entry.op_type)));
    }
    text += "\n| Op | Limit |\n|---|---|\n";
    for family in FAMILIES {
        for Entry { op_type, limits, .. } in family.entries.iter().filter(|entry| !entry.limits.is_empty()) {
            let dot = if family.domain.is_empty() { "" } else { "." };
            let _ = writeln!(text, "| `{}{dot}{op_type}` | {limits} |", family.domain);
        }
    }
    text += "\n| Refused because of | Ops |\n|---|---|\n";
    for (reason, ops) in REFUSED {
        let _ = writeln!(text, "| {reason} | {} |", list(&mut ops.iter().copied()));
    }
    text
}
