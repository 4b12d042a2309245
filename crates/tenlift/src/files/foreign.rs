//! Files that people mistake for models, so that an error can say what a file is.

use super::weights;

/// What a file is, if it is one that people mistake for a model or for weights.
pub(super) fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    const KNOWN: &[(&[u8], &str)] = &[
        (b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"),
        (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz file"),
        (b"\x93NUMPY", "a NumPy array"),
        (b"\x80\x02", "a Python pickle"),
        (b"\x80\x03", "a Python pickle"),
        (b"\x80\x04", "a Python pickle"),
        (b"\x80\x05", "a Python pickle"),
        (b"\x1f\x8b", "a gzip archive"),
        (b"GGUF", "a GGUF file"),
        (b"<!DOCTYPE", "a web page"),
        (b"<!doctype", "a web page"),
        (b"\xff\xfe", "UTF-16 text; save it as UTF-8"),
        (b"\xfe\xff", "UTF-16 text; save it as UTF-8"),
    ];
    // A safetensors file opens with a length, which may look like anything.
    KNOWN.iter().find(|(start, _)| bytes.starts_with(start) && !weights::is_safetensors(bytes)).map(|(_, what)| *what)
}
