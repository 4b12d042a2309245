//! What a model says about itself.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tenlift_core::{DType, Int};

use super::{proto, tensors};

/// What an ONNX file says about its model. None of it changes what the model computes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Header {
    /// The tool that wrote it.
    pub producer_name: String,
    /// The name of its graph.
    pub graph_name: String,
    /// The namespace of the model.
    pub domain: String,
    /// The text about the model.
    pub description: String,
    /// The text about its graph.
    pub graph_description: String,
    /// The version of the model.
    pub version: i64,
    /// Its `metadata_props`.
    pub metadata: BTreeMap<String, String>,
    /// The inputs that a call must give.
    pub inputs: Vec<Declared>,
    /// The inputs that have initialisers.
    pub optional_inputs: Vec<Declared>,
    /// The outputs.
    pub outputs: Vec<Declared>,
}

/// An input or an output, as far as the file describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declared {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: Option<DType>,
    /// Its sizes, each a constant, a symbol or left open.
    pub shape: Option<Vec<Option<Int>>>,
}

impl Header {
    pub(super) fn new(model: &proto::Model, graph: &proto::Graph) -> Header {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
        let initialised: FxHashSet<&String> = graph.initializer.iter().chain(sparse).map(|it| &it.name).collect();
        let (optional_inputs, inputs) = graph.input.iter().map(declared).partition(|it| initialised.contains(&it.name));
        Header {
            producer_name: model.producer_name.clone(),
            graph_name: graph.name.clone(),
            domain: text(&model.domain),
            description: text(&model.doc_string),
            graph_description: text(&graph.doc_string),
            version: model.model_version,
            metadata: model.metadata_props.iter().map(|it| (text(&it.key), text(&it.value))).collect(),
            inputs,
            optional_inputs,
            outputs: graph.output.iter().map(declared).collect(),
        }
    }
}

pub(super) fn declared(port: &proto::ValueInfo) -> Declared {
    let ty = port.value_type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let size = |size: &proto::Dimension| match (size.dim_value, size.dim_param()) {
        (Some(value @ 0..), _) => Some(value.into()),
        (_, name) => (!name.is_empty()).then(|| Int::symbol(name)),
    };
    Declared {
        name: port.name.clone(),
        dtype: ty.and_then(|ty| tensors::dtype_of(ty.elem_type.into()).ok()),
        shape: ty.and_then(|ty| ty.shape.as_ref()).map(|shape| shape.dim.iter().map(size).collect()),
    }
}
