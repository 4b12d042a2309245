//! From a graph to a model.
//!
//! The exporter is a target like any other: an op that has a translation is kept whole, and every other is decomposed
//! until only such ops are left.

mod rewrites;
mod sizes;
mod translations;
mod walk;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prost::Message;
use tenlift_core::{Result, ensure, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Call, Graph, Type};

pub use writer::{Attribute, NewNode, Wire, Writer};

use crate::file::proto;

/// The version of the file format that goes with the opsets which are written.
const IR_VERSION: i64 = 10;

/// Writes the nodes for a call whose results have the given types, and returns those results.
///
/// To turn a call down, it returns an error of the kind `Unsupported`: the op is then exported as if it had no such
/// translation. It may run more than once for one call.
pub type Translation = Arc<dyn Fn(&Writer, &Call<Wire>, &[Type]) -> Result<Vec<Wire>> + Send + Sync>;

/// Translations that the user adds for one export. They win over the built-in ones.
#[derive(Clone, Default)]
pub struct Translations {
    custom: BTreeMap<String, Translation>,
}

impl Translations {
    /// Exports the op named `op`, in whatever namespace, with `translation`.
    pub fn register(
        &mut self,
        op: &str,
        translation: impl Fn(&Writer, &Call<Wire>, &[Type]) -> Result<Vec<Wire>> + Send + Sync + 'static,
    ) {
        self.custom.insert(op.into(), Arc::new(translation));
    }
}

impl fmt::Debug for Translations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.custom.keys()).finish()
    }
}

/// The bytes of an ONNX file that computes `graph`, with its symbolic sizes, and `metadata` for its `metadata_props`.
pub fn export(graph: &Graph, translations: &Translations, metadata: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    graph.verify_symbols()?;
    // A table may use an op's former name, and a name that matches nothing is a mistake worth hearing of.
    let mut present = Translations::default();
    for (name, translation) in &translations.custom {
        present.custom.insert(graph.registry()[graph.registry().lookup(name)?].name.clone(), translation.clone());
    }
    let writer = Writer::new(present, graph.registry().clone());
    let (graph, opset_import) = writer.main(graph)?;
    let property =
        |(key, value): (&String, &String)| proto::Property { key: key.clone().into(), value: value.clone().into() };
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "tenlift".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(graph),
        opset_import,
        metadata_props: metadata.iter().map(property).collect(),
        ..Default::default()
    };
    let bytes = model.encoded_len();
    ensure!(bytes <= i32::MAX as usize, Limit, "the model would take {bytes} bytes, and an ONNX file holds 2 GiB");
    let mut file = Vec::new();
    file.try_reserve_exact(bytes).map_err(|_| error!(Limit, "cannot allocate {bytes} bytes"))?;
    model.encode(&mut file).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(file)
}
