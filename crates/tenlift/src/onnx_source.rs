//! The ONNX file that a model came from, which is imported again whenever a call needs another graph.

use std::sync::Arc;

use tenlift_core::{Int, Result, Symbol, View, ensure, error};
use tenlift_graph::{Graph, Registry};
use tenlift_onnx::{Given, Imported, Importers, Need};

use crate::Port;

#[derive(Clone)]
pub(crate) struct OnnxSource {
    pub onnx: tenlift_onnx::Model,
    pub registry: Arc<Registry>,
    pub importers: Importers,
    /// The file's contents.
    pub bytes: bytes::Bytes,
    pub sizes: Vec<(Symbol, Int)>,
    /// The inputs that have initialisers, and are fed all the same.
    pub fed: Vec<String>,
}

impl OnnxSource {
    /// Imports the model, giving the importer what it asks for. The inner error is a request that cannot be met.
    pub fn import(&self, ports: &[Port], views: Option<&[View<'_>]>, given: Given) -> Result<Result<(Graph, Given)>> {
        let mut given = Given { fed: self.fed.clone(), ..given };
        loop {
            let (needs, cause) = match self.onnx.import(Arc::clone(&self.registry), &self.importers, &given)? {
                Imported::Graph(graph) if self.sizes.is_empty() => return Ok(Ok((graph, given))),
                Imported::Graph(graph) => return Ok(Ok((tenlift_transform::specialize(&graph, &self.sizes)?, given))),
                Imported::Needs(needs, cause) => (needs, cause),
            };
            let known = given.shapes.len() + given.values.len();
            for need in needs {
                let (Need::Shape(name) | Need::Value(name)) = &need;
                let position = ports.iter().position(|port| port.name() == name);
                let view = views.zip(position).map(|(views, position)| views[position]);
                let declared = position.and_then(|position| ports[position].static_shape());
                match (&need, view, declared) {
                    (Need::Shape(_), Some(view), _) => drop(given.shapes.insert(name.clone(), view.shape().to_vec())),
                    (Need::Shape(_), None, Some(shape)) => drop(given.shapes.insert(name.clone(), shape)),
                    (Need::Value(_), Some(view), _) => drop(given.values.insert(name.clone(), view.to_tensor()?)),
                    _ => {
                        let what = if matches!(need, Need::Shape(_)) { "shape" } else { "values" };
                        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
                        return Ok(Err(error!(Input, "the graph depends on the {what} of input `{name}`{cause}")));
                    }
                }
            }
            ensure!(given.shapes.len() + given.values.len() > known, Internal, "the importer asks for what it has");
        }
    }
}
