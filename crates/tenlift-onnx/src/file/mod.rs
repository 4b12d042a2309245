//! An ONNX file, decoded and checked. Nothing here knows what any op means.

pub(crate) mod external;
mod header;
pub(crate) mod order;
pub(crate) mod proto;
pub(crate) mod tensors;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;
use tenlift_core::limits::MAX_RANK;
use tenlift_core::{DType, Int, Result, Tensor, bail, ensure, error};

use external::External;
pub use header::{Declared, Header};
use tensors::Weight;

/// An input as the model declares it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes, each a constant or a symbol. `None` if even the rank is left open.
    pub shape: Option<Vec<Int>>,
}

/// A model that has been read, and can be imported any number of times. Clones share it.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    /// Sorted, with its initialisers moved to `weights`.
    pub graph: proto::Graph,
    pub weights: Vec<(String, Weight)>,
    pub opsets: Vec<proto::OperatorSet>,
    pub functions: Vec<proto::Function>,
    inputs: Vec<Port>,
    header: Header,
    pub external: External,
}

impl Model {
    /// Reads the model whose file at `path` held `bytes`, and all the external data that it names.
    pub fn from_file(bytes: impl AsRef<[u8]> + Send + Sync + 'static, path: &Path) -> Result<Self> {
        Self::decode(Bytes::from_owner(bytes), |tensors| External::beside(path, tensors))
    }

    /// Reads a model that has no external data. Weights stay in `bytes`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::from_parts(bytes, Vec::<(String, Bytes)>::new())
    }

    /// Reads a model, given the contents of its external data files under the names that it uses for them.
    pub fn from_parts(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        external: impl IntoIterator<Item = (String, impl AsRef<[u8]> + Send + Sync + 'static)>,
    ) -> Result<Self> {
        let files = external.into_iter().map(|(name, contents)| (name, Bytes::from_owner(contents)));
        Self::decode(Bytes::from_owner(bytes), |_| Ok(External { files: files.collect() }))
    }

    /// The inputs that a call must give: those that have no initialiser, and then those of the others that are `fed`.
    pub fn inputs(&self, fed: &[String]) -> Result<Vec<Port>> {
        let mut ports = self.0.inputs.clone();
        for name in fed {
            let input = self.0.graph.input.iter().find(|input| input.name == *name);
            let Some(input) = input.filter(|_| ports.iter().all(|port| port.name != *name)) else {
                bail!(Input, "`{name}` is not an input that has an initialiser and is not yet fed");
            };
            ports.push(port(input).map_err(|error| error.context(format_args!("input `{name}`")))?);
        }
        Ok(ports)
    }

    /// What the file says about the model.
    pub fn header(&self) -> &Header {
        &self.0.header
    }

    /// Whether weights have been read from files other than the model's own.
    pub fn has_external_data(&self) -> bool {
        !self.0.external.files.is_empty()
    }

    fn decode(bytes: Bytes, external: impl FnOnce(&[&proto::Tensor]) -> Result<External>) -> Result<Self> {
        let mut model = proto::Model::decode(bytes)
            .map_err(|cause| error!(Parse, "not an ONNX model, or a truncated one ({cause})"))?;
        let Some(mut graph) = model.graph.take() else {
            bail!(Parse, "not an ONNX model, or a truncated one (it has no graph)")
        };
        let header = Header::new(&model, &graph);
        let proto::Model { opset_import: opsets, mut functions, .. } = model;
        ensure!(!opsets.is_empty(), Parse, "not an ONNX model, or a truncated one (it names no opset)");
        ensure!(!graph.output.is_empty(), Parse, "the model has no outputs");
        order::sort_main(&mut graph)?;
        for function in &mut functions {
            order::sort_function(function)
                .map_err(|error| error.context(format_args!("function `{}`", function.name)))?;
        }
        let external = external(&external::all_tensors(&graph, &functions))?;
        let weights = initialisers(&graph, &external)?;
        (graph.initializer, graph.sparse_initializer) = Default::default();
        let constant: FxHashSet<&str> = weights.iter().map(|(name, _)| name.as_str()).collect();
        let inputs = graph.input.iter().filter(|input| !constant.contains(input.name.as_str()));
        let inputs = inputs
            .map(|input| port(input).map_err(|error| error.context(format_args!("input `{}`", input.name))))
            .collect::<Result<_>>()?;
        Ok(Self(Arc::new(Contents { graph, weights, opsets, functions, inputs, header, external })))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("name", &self.0.graph.name).field("inputs", &self.0.inputs).finish()
    }
}

/// The constants of `graph`, by name.
pub(crate) fn initialisers(graph: &proto::Graph, external: &External) -> Result<Vec<(String, Weight)>> {
    let dense = graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensors::decode_weight(tensor, external)));
    let sparse = graph.sparse_initializer.iter().map(|sparse| {
        let weight = tensors::decode_sparse(sparse, external).map(|tensor| Weight { tensor, coded: None });
        (sparse.values.as_ref().map_or("", |values| &values.name), weight)
    });
    let named = dense.chain(sparse).map(|(name, tensor)| match tensor {
        Ok(tensor) => Ok((name.to_owned(), tensor)),
        Err(error) => Err(error.context(format_args!("initialiser `{name}`"))),
    });
    named.collect()
}

fn port(input: &proto::ValueInfo) -> Result<Port> {
    let Some(declared) = input.value_type.as_ref().and_then(|declared| declared.tensor_type.as_ref()) else {
        bail!(Unsupported, "it is not a tensor; sequences, maps and optionals are not supported");
    };
    let dtype = tensors::dtype_of(declared.elem_type.into())?;
    // Sorting the graph has named each size that has no value.
    let shape: Option<Vec<Int>> = header::declared(input).shape.map(|shape| shape.into_iter().flatten().collect());
    if let Some(shape) = &shape {
        ensure!(shape.len() <= MAX_RANK, Limit, "a tensor of rank {} passes the limit of {MAX_RANK}", shape.len());
        let least: Vec<usize> = shape.iter().map(|size| size.as_constant().unwrap_or(1) as usize).collect();
        Tensor::byte_size(dtype, &least)?;
    }
    Ok(Port { name: input.name.clone(), dtype, shape })
}
