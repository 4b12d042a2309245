//! Safetensors files. Tensors are read in place, and written without a second copy in memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use bytes::Bytes;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tenlift_core::files::Contents;
use tenlift_core::{DType, Result, Tensor, bail, error};

/// The format's name for each of [`DType::ALL`] but `c128`, which it lacks. A graph stores complex constants as pairs.
const DTYPES: [Dtype; 14] = {
    use Dtype::*;
    [BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64]
};

/// The header's length comes first.
const LENGTH_BYTES: usize = 8;

pub(crate) fn is_safetensors(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(crate) struct Weights {
    /// A tensor of a dtype that tenlift lacks is an error only for whoever wants it.
    pub tensors: BTreeMap<String, Result<Tensor>>,
    pub metadata: HashMap<String, String>,
}

impl Weights {
    pub fn read(bytes: &Bytes) -> Result<Weights> {
        if let Some(what) = super::foreign::foreign_format(bytes) {
            bail!(Parse, "this is not a safetensors file, but {what}");
        }
        let (header, metadata) = SafeTensors::read_metadata(bytes)
            .map_err(|cause| error!(Parse, "this is not a safetensors file, or it is cut short ({cause})"))?;
        let tensor = |name: &str, info: &TensorInfo| {
            let Some(dtype) = DTYPES.iter().position(|&dtype| dtype == info.dtype) else {
                bail!(Unsupported, "tensor `{name}` has the dtype {}", info.dtype);
            };
            let (start, (first, end)) = (LENGTH_BYTES + header, info.data_offsets);
            Tensor::from_storage(DType::ALL[dtype], &info.shape, bytes.slice(start + first..start + end))
        };
        let tensors = metadata.tensors().into_iter().map(|(name, info)| (name.clone(), tensor(&name, info))).collect();
        Ok(Weights { tensors, metadata: metadata.metadata().clone().unwrap_or_default() })
    }

    pub fn from_file(path: &Path) -> Result<Weights> {
        Weights::read(&Bytes::from_owner(Contents::read(path)?)).map_err(|error| error.context(path.display()))
    }

    /// The tensor at `key`, for a graph that calls these weights `file`.
    pub fn get(&self, file: &str, key: &str) -> Result<Tensor> {
        let Some(tensor) = self.tensors.get(key) else {
            bail!(Parse, "`{file}` has no tensor `{key}`, so it does not hold this graph's weights");
        };
        tensor.clone()
    }
}

/// The tensors of a safetensors file, sorted by name. They do not depend on the file afterwards.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    read_safetensors_if(path, |_| true)
}

/// As [`read_safetensors`], for the names that are `wanted`. The other tensors may be of any dtype.
pub fn read_safetensors_if(
    path: impl AsRef<Path>,
    mut wanted: impl FnMut(&str) -> bool,
) -> Result<Vec<(String, Tensor)>> {
    let tensors = Weights::from_file(path.as_ref())?.tensors.into_iter().filter(|(name, _)| wanted(name));
    tensors.map(|(name, tensor)| Ok((name, tensor.map_err(|error| error.context(path.as_ref().display()))?))).collect()
}

/// A file of `tensors`, in pieces that go end to end.
pub(crate) fn pieces<'a>(
    tensors: &'a [(String, Tensor)],
    note: Option<(&str, &str)>,
) -> io::Result<Vec<Cow<'a, [u8]>>> {
    // The format has no padding, so the widest elements go first to stay aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let mut end = 0;
    let infos = tensors.iter().map(|(name, tensor)| {
        let data_offsets = (end, end + tensor.bytes().len());
        end = data_offsets.1;
        let (dtype, shape) = (DTYPES[tensor.dtype() as usize], tensor.shape().to_vec());
        (name.clone(), TensorInfo { dtype, shape, data_offsets })
    });
    let note = note.map(|(key, value)| HashMap::from([(key.to_owned(), value.to_owned())]));
    let mut header = serde_json::to_vec(&Metadata::new(note, infos.collect()).map_err(io::Error::other)?)?;
    header.resize((LENGTH_BYTES + header.len()).next_multiple_of(64) - LENGTH_BYTES, b' ');
    let start = [(header.len() as u64).to_le_bytes().to_vec(), header].map(Cow::from);
    Ok(start.into_iter().chain(tensors.iter().map(|(_, tensor)| tensor.bytes().into())).collect())
}
