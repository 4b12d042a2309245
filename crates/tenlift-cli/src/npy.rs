//! NumPy's `.npy` and `.npz` files, in every version, byte order and axis order.

use std::io::{self, Read, Seek, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use tenlift::{Category, DType, Result, Tensor, View};
use tenlift_core::{bail, ensure, error};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// What a file that opens with `start` is, if it is one that people mistake for an array.
pub fn foreign_format(start: &[u8]) -> Option<&'static str> {
    match start {
        [] => Some("an empty file"),
        [0x80, 2..=5, ..] => Some("a Python pickle; save the array with numpy.save"),
        [b'P', b'K', 3 | 5, ..] => Some("a zip archive; give an .npz file with --inputs"),
        _ if start.starts_with(b"version http") => Some("a Git LFS pointer; `git lfs pull` fetches the file itself"),
        _ if start.starts_with(MAGIC) => Some("a single array; give it with --input NAME=FILE"),
        _ => None,
    }
}

/// Up to `length` bytes. Memory is taken as they arrive, so a false length cannot exhaust it.
fn take(file: &mut impl Read, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length as u64).read_to_end(&mut bytes).map_err(|cause| error!(Input, "{cause}"))?;
    Ok(bytes)
}

fn read_header(file: &mut impl Read) -> Result<NpyHeader> {
    let mut header = take(file, 12)?;
    let end = match header.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, _, _]) => 10 + u16::from_le_bytes([a, b]) as usize,
        Some(&[2 | 3, _, a, b, c, d]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        Some(_) => bail!(Input, "the header is cut short, or of a version other than 1, 2 and 3"),
        None => {
            let what = foreign_format(&header).map(|what| format!(", but {what}")).unwrap_or_default();
            bail!(Input, "this is not an .npy file{what}");
        }
    };
    header.extend(take(file, end.min(MAX_HEADER_BYTES).saturating_sub(12))?);
    let text = String::from_utf8_lossy(&header[if header[6] == 1 { 10 } else { 12 }..]);
    ensure!(!text.contains("'|O'"), Input, "this is a pickled array of Python objects, not an array of numbers");
    ensure!(text.matches(['(', '[', '{']).count() <= 2, Input, "this is an array of records, not of numbers");
    NpyHeader::from_reader(&header[..header.len().min(end)])
        .map_err(|_| error!(Input, "the header is malformed or cut short"))
}

/// Reads one array. `ml_dtypes` saves `bf16` as two opaque bytes, so those are read as it.
pub fn read(mut file: impl Read) -> Result<Tensor> {
    let header = read_header(&mut file)?;
    let npyz::DType::Plain(descriptor) = header.dtype() else {
        bail!(Input, "this is not an array of numbers");
    };
    let matches = |dtype: &DType| {
        dtype.size() as u64 == descriptor.size_field()
            && match descriptor.type_char() {
                TypeChar::Bool => *dtype == DType::Bool,
                TypeChar::Int => dtype.is_signed(),
                TypeChar::Uint => dtype.is_integer() && !dtype.is_signed(),
                TypeChar::Float => dtype.is_float(),
                TypeChar::Complex => dtype.is_complex(),
                TypeChar::RawData => *dtype == DType::BF16,
                _ => false,
            }
    };
    let dtype =
        DType::ALL.into_iter().find(matches).ok_or_else(|| error!(Input, "there is no dtype for `{descriptor}`"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let length = Tensor::byte_size(dtype, &shape)?;
    let mut bytes = take(&mut file, length)?;
    let found = bytes.len();
    ensure!(found == length, Input, "the file is cut short: {dtype}{shape:?} takes {length} bytes, but it has {found}");
    // Reading on to the end is what has an archive test its checksum.
    take(&mut file, 1)?;
    if descriptor.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::C {
        return Tensor::from_storage(dtype, &shape, bytes);
    }
    let strides = shape.iter().scan(1, |stride, &size| Some(std::mem::replace(stride, *stride * size as isize)));
    let strides: Vec<isize> = strides.collect();
    // SAFETY: these are the strides of a dense array of this shape, which `bytes` is.
    unsafe { View::from_raw(bytes.as_ptr(), dtype, &shape, Some(&strides)) }.to_tensor()
}

/// Reads the `wanted` arrays of an `.npz` file, compressed or not. The others may hold anything.
pub fn read_archive(file: impl Read + Seek, mut wanted: impl FnMut(&str) -> bool) -> Result<Vec<(String, Tensor)>> {
    let mut archive = zip::ZipArchive::new(file).map_err(|cause| error!(Input, "the archive is damaged: {cause}"))?;
    let mut arrays = Vec::new();
    for position in 0..archive.len() {
        let entry = archive.by_index(position).map_err(|cause| error!(Input, "the archive is damaged: {cause}"))?;
        let file = entry.name().to_owned();
        let is_pickle = file.ends_with(".pkl");
        ensure!(!is_pickle, Input, "this is a PyTorch checkpoint, which is a pickle; save it with numpy.savez");
        let name = file.strip_suffix(".npy").unwrap_or(&file);
        if wanted(name) {
            arrays.push((name.to_owned(), read(entry).map_err(|error| error.context(&file))?));
        }
    }
    Ok(arrays)
}

/// Writes an array. The format has no `bf16`, so that is widened to `f32`.
pub fn write(file: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let dtype = if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() };
    let kind = match dtype.category() {
        Category::Bool => 'b',
        Category::Float => 'f',
        Category::Complex => 'c',
        Category::Integer if dtype.is_signed() => 'i',
        Category::Integer => 'u',
    };
    let (order, size) = (if dtype.size() == 1 { '|' } else { '<' }, dtype.size());
    let shape: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let mut header = format!("{{'descr': '{order}{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The elements start at a multiple of 64 bytes, after the magic, the version, the length and a newline.
    header += &" ".repeat((header.len() + 11).next_multiple_of(64) - header.len() - 11);
    header.push('\n');
    file.write_all(&[MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
    match tensor.dtype() {
        DType::BF16 => tensor.scalars().try_for_each(|value| file.write_all(&value.to::<f32>().to_le_bytes())),
        _ => file.write_all(tensor.bytes()),
    }
}
