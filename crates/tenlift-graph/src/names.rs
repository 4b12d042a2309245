//! Distinct names for values, so that a dump, a profile and an error all spell a value alike.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::internal::*;
use crate::{Definition, Graph};

/// Hands out each name once.
pub(crate) struct Names {
    /// The names that some value asks for, which are not given to any other.
    reserved: FxHashSet<Arc<str>>,
    taken: FxHashSet<Arc<str>>,
    /// The next suffix to try for each name; for values with none, under the empty name.
    suffixes: FxHashMap<Arc<str>, usize>,
}

impl Names {
    /// Names for the values of `graph`. Those of its inputs are taken already.
    pub(crate) fn new(graph: &Graph) -> Names {
        let taken: FxHashSet<Arc<str>> = graph.inputs.iter().map(|input| input.name.as_str().into()).collect();
        let values = graph.walk().flat_map(|graph| graph.values.values());
        let printed = values.filter(|data| matches!(data.definition, Definition::Result(_) | Definition::Constant(_)));
        Names {
            reserved: printed.filter_map(|data| data.name.clone()).collect(),
            taken,
            suffixes: FxHashMap::default(),
        }
    }

    pub(crate) fn fresh(&mut self, wanted: Option<&Arc<str>>) -> Arc<str> {
        if let Some(name) = wanted.filter(|&name| self.taken.insert(name.clone())) {
            return name.clone();
        }
        let suffix = self.suffixes.entry(wanted.cloned().unwrap_or_default()).or_insert(usize::from(wanted.is_some()));
        loop {
            let name: Arc<str> = wanted.map_or_else(|| suffix.to_string(), |name| format!("{name}.{suffix}")).into();
            *suffix += 1;
            if !self.reserved.contains(&name) && self.taken.insert(name.clone()) {
                return name;
            }
        }
    }

    fn assign(&mut self, graph: &mut Graph) {
        for data in graph.values.values_mut().filter(|data| matches!(data.definition, Definition::Constant(_))) {
            data.name = Some(self.fresh(data.name.as_ref()));
        }
        for node in &mut graph.nodes {
            for &result in &node.results {
                graph.values[result].name = Some(self.fresh(graph.values[result].name.as_ref()));
            }
            node.kind.subgraphs_mut().into_iter().for_each(|inner| self.assign(Arc::make_mut(inner)));
        }
    }
}

/// Naming the values and nodes of a graph.
#[easy_ext::ext(Naming)]
impl Graph {
    /// Gives every result and constant a name that no other has, which the text format then keeps.
    pub fn name_values(&mut self) {
        Names::new(self).assign(self);
    }

    /// This graph with a source for each node that has none, by which a dump follows it through the stages.
    pub fn with_sources(&self) -> Graph {
        let mut graph = self.clone();
        for (position, node) in graph.nodes.iter_mut().enumerate() {
            node.origin.source.get_or_insert_with(|| format!("node {position}").into());
        }
        graph
    }
}
