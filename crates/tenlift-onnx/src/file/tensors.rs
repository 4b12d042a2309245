//! Element types and tensors, between their ONNX form and ours.

use bytes::Bytes;
use tenlift_core::{DType, Result, Scalar, Tensor, bail, ensure, error};

use super::external::External;
use super::proto;

/// The number that ONNX gives `dtype`.
pub fn dtype_code(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::U32 => 12,
        DType::U64 => 13,
        DType::C64 => 14,
        DType::C128 => 15,
        DType::BF16 => 16,
    }
}

/// The dtype that ONNX numbers `code`.
pub fn dtype_of(code: i64) -> Result<DType> {
    DType::REAL.into_iter().find(|&dtype| i64::from(dtype_code(dtype)) == code).ok_or_else(|| {
        let family = match code {
            8 => "strings",
            14 | 15 => "complex numbers",
            17..=20 | 24 => "8-bit floats",
            21..=23 => "4-bit types",
            25 | 26 => "2-bit types",
            27 | 28 => "6-bit floats",
            _ => return error!(Parse, "{code} is not an ONNX element type"),
        };
        let unless =
            if coding_of(code).is_some() { ", except as initialisers that are dequantised or cast" } else { "" };
        error!(Unsupported, "tensors of {family} are not supported{unless}")
    })
}

/// An element type that no dtype stands for, and that only weights may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    Unsigned(u32),
    Signed(u32),
    Float4,
    E4M3,
    E4M3WithoutNegativeZero,
    E5M2,
    E5M2WithoutNegativeZero,
    /// A power of two.
    E8M0,
}

impl Coding {
    pub fn bits(self) -> u32 {
        match self {
            Coding::Unsigned(bits) | Coding::Signed(bits) => bits,
            Coding::Float4 => 4,
            _ => 8,
        }
    }
}

pub fn coding_of(code: i64) -> Option<Coding> {
    Some(match code {
        17 => Coding::E4M3,
        18 => Coding::E4M3WithoutNegativeZero,
        19 => Coding::E5M2,
        20 => Coding::E5M2WithoutNegativeZero,
        21 => Coding::Unsigned(4),
        22 => Coding::Signed(4),
        23 => Coding::Float4,
        24 => Coding::E8M0,
        25 => Coding::Unsigned(2),
        26 => Coding::Signed(2),
        _ => return None,
    })
}

/// An initialiser. If it has a coding and a shape of its own, `tensor` is its bytes, in which the first code is lowest.
pub struct Weight {
    pub tensor: Tensor,
    pub coded: Option<(Coding, Vec<usize>)>,
}

pub fn decode_weight(message: &proto::Tensor, external: &External) -> Result<Weight> {
    let Some(coding) = coding_of(message.data_type.into()) else {
        return Ok(Weight { tensor: decode(message, external)?, coded: None });
    };
    let (shape, per_byte) = (shape_of(&message.dims)?, 8 / coding.bits() as usize);
    let mut dims = vec![Tensor::byte_size(DType::U8, &shape)?.div_ceil(per_byte) as i64];
    // Where rows are whole bytes they stay rows, which lets fusion cut them into panels.
    if let Some((last, others)) = message.dims.split_last().filter(|(last, _)| *last % per_byte as i64 == 0) {
        dims = [others, &[last / per_byte as i64]].concat();
    }
    let bytes = proto::Tensor { dims, data_type: dtype_code(DType::U8), ..message.clone() };
    Ok(Weight { tensor: decode(&bytes, external)?, coded: Some((coding, shape)) })
}

fn shape_of(dims: &[i64]) -> Result<Vec<usize>> {
    let size = |&size| usize::try_from(size).map_err(|_| error!(Parse, "the shape {dims:?} has a negative size"));
    dims.iter().map(size).collect()
}

/// The tensor that `message` describes. Raw and external elements are shared, not copied.
pub fn decode(message: &proto::Tensor, external: &External) -> Result<Tensor> {
    let (dtype, shape) = (dtype_of(message.data_type.into())?, shape_of(&message.dims)?);
    let needed = Tensor::byte_size(dtype, &shape)?;
    let raw = match message.data_location {
        0 => message.raw_data.clone().filter(|raw| !raw.is_empty()),
        _ => Some(external.read(&message.external_data, needed)?),
    };
    if let Some(raw) = raw {
        let given = raw.len();
        ensure!(given == needed, Parse, "{dtype}{shape:?} takes {needed} bytes, but the file holds {given}");
        return Tensor::from_storage(dtype, &shape, raw);
    }
    let listed = |given: usize, bits: &dyn Fn(usize) -> u64| {
        let needed = needed / dtype.size();
        ensure!(given == needed, Parse, "{dtype}{shape:?} takes {needed} elements, but the file holds {given}");
        Tensor::from_fn(dtype, &shape, |position| Scalar::from_bits(dtype, bits(position)))
    };
    match dtype {
        DType::F32 => listed(message.float_data.len(), &|at| message.float_data[at].to_bits().into()),
        DType::F64 => listed(message.double_data.len(), &|at| message.double_data[at].to_bits()),
        DType::I64 => listed(message.int64_data.len(), &|at| message.int64_data[at] as u64),
        DType::U32 | DType::U64 => listed(message.uint64_data.len(), &|at| message.uint64_data[at]),
        _ => listed(message.int32_data.len(), &|at| message.int32_data[at] as u64),
    }
}

/// The most elements that a sparse tensor may stand for, since a few bytes of a file can claim any number.
const MAX_SPARSE_ELEMENTS: usize = 1 << 28;

/// The dense form of a sparse tensor.
pub fn decode_sparse(message: &proto::SparseTensor, external: &External) -> Result<Tensor> {
    let (Some(values), Some(indices)) = (&message.values, &message.indices) else {
        bail!(Parse, "a sparse tensor lacks its values or its indices");
    };
    let (values, indices, shape) = (decode(values, external)?, decode(indices, external)?, shape_of(&message.dims)?);
    let (dtype, width) = (values.dtype(), values.dtype().size());
    let bytes = Tensor::byte_size(dtype, &shape)?;
    ensure!(bytes / width <= MAX_SPARSE_ELEMENTS, Limit, "the sparse tensor {dtype}{shape:?} is too large to expand");
    // An index is either one position in the flattened tensor, or one coordinate for each axis.
    let sizes = if indices.shape().len() == 2 { shape.clone() } else { vec![bytes / width] };
    ensure!(indices.len() == values.len() * sizes.len(), Parse, "a sparse tensor needs one index for each value");
    let mut dense = vec![0; bytes];
    for (index, value) in indices.to_vec::<u64>().chunks(sizes.len().max(1)).zip(values.bytes().chunks(width)) {
        let mut position = 0;
        for (&coordinate, &size) in index.iter().zip(&sizes) {
            ensure!(coordinate < size as u64, Parse, "a sparse tensor has an index outside {shape:?}");
            position = position * size + coordinate as usize;
        }
        dense[position * width..][..width].copy_from_slice(value);
    }
    Tensor::from_storage(dtype, &shape, dense)
}

/// The message for `tensor`, which shares its elements.
pub fn encode(name: &str, tensor: &Tensor) -> proto::Tensor {
    struct Elements(Tensor);
    impl AsRef<[u8]> for Elements {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: dtype_code(tensor.dtype()),
        raw_data: Some(Bytes::from_owner(Elements(tensor.clone()))),
        ..Default::default()
    }
}
