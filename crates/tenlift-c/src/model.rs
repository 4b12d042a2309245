//! Loading, saving and inspecting models.

use std::ffi::{CString, c_char, c_void};

use dlpack_ffi::DLDataType;
use tenlift::{Model, Port, Result};
use tenlift_core::{bail, dlpack};

use crate::pointers::{create, destroy, list, results, shared, text};
use crate::status::{TenliftStatus, status};

/// A graph with its constants.
pub struct TenliftModel {
    pub(crate) model: Model,
    /// The name and sizes of each input, and of each output, as C reads them.
    ports: [Vec<(CString, Vec<i64>)>; 2],
}

/// An input or an output. Its pointers are valid until the model is freed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TenliftPort {
    pub name: *const c_char,
    /// All zeros if it is not known before a call.
    pub dtype: DLDataType,
    /// The number of axes, or -1 if it is not known before a call.
    pub ndim: i32,
    /// The size of each axis, or -1 for one that is symbolic.
    pub shape: *const i64,
}

impl TenliftModel {
    pub(crate) fn new(model: Model) -> TenliftModel {
        let describe = |port: &Port| {
            let sizes = port.shape().unwrap_or_default().iter().map(|size| size.as_constant().unwrap_or(-1));
            (CString::new(port.name().replace('\0', " ")).unwrap_or_default(), sizes.collect())
        };
        let ports = [model.inputs(), model.outputs()].map(|ports| ports.iter().map(describe).collect());
        TenliftModel { model, ports }
    }

    /// Describes an input, for a `side` of 0, or an output. `out` must be null or valid.
    unsafe fn port(&self, side: usize, index: usize, out: *mut TenliftPort) -> Result<()> {
        let ports = [self.model.inputs(), self.model.outputs()][side];
        let Some((port, (name, shape))) = ports.get(index).zip(self.ports[side].get(index)) else {
            bail!(Input, "the index is {index}, but there are {}", ports.len());
        };
        let dtype = port.dtype().map_or(DLDataType { code: 0, bits: 0, lanes: 0 }, dlpack::data_type);
        let ndim = port.shape().map_or(-1, |shape| shape.len() as i32);
        // SAFETY: the caller vouches for `out`.
        unsafe { results(out, 1, TenliftPort { name: name.as_ptr(), dtype, ndim, shape: shape.as_ptr() }, "out") }
            .map(drop)
    }
}

/// Loads a .tl or .onnx file. Everything is read now, so the files may then be changed or deleted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_load(path: *const c_char, out: *mut *mut TenliftModel) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { create(out, || Model::load(text(path, "path")?).map(TenliftModel::new)) })
}

/// Reads an ONNX model or a text graph from memory. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_from_bytes(
    bytes: *const c_void,
    length: usize,
    out: *mut *mut TenliftModel,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(out, || Model::from_bytes(list(bytes.cast::<u8>(), length, "bytes")?.to_vec()).map(TenliftModel::new))
    })
}

/// Makes a new model in which a symbolic size is fixed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_with_size(
    model: *const TenliftModel,
    name: *const c_char,
    size: usize,
    out: *mut *mut TenliftModel,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(out, || shared(model, "model")?.model.with_sizes(&[(text(name, "name")?, size)]).map(TenliftModel::new))
    })
}

/// Makes a new model in which an ONNX input that has an initialiser is fed, after the other inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_with_input(
    model: *const TenliftModel,
    name: *const c_char,
    out: *mut *mut TenliftModel,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(out, || shared(model, "model")?.model.with_inputs(&[text(name, "name")?]).map(TenliftModel::new))
    })
}

/// Gives the text that an ONNX model's metadata has for `key`, or null if it has none. Free it with `tenlift_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_metadata(
    model: *const TenliftModel,
    key: *const c_char,
    out: *mut *mut c_char,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let out = results(out, 1, std::ptr::null_mut(), "out")?;
        if let Some(value) = shared(model, "model")?.model.metadata().get(text(key, "key")?) {
            out[0] = CString::new(value.replace('\0', " ")).unwrap_or_default().into_raw();
        }
        Ok(())
    })
}

/// Saves a model as .tl or .onnx, by the end of `path`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_save(model: *const TenliftModel, path: *const c_char) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { shared(model, "model")?.model.save(text(path, "path")?) })
}

/// The number of inputs, or 0 for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_input_count(model: *const TenliftModel) -> usize {
    // SAFETY: the crate's contract.
    unsafe { model.as_ref() }.map_or(0, |model| model.model.inputs().len())
}

/// The number of outputs, or 0 for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_output_count(model: *const TenliftModel) -> usize {
    // SAFETY: the crate's contract.
    unsafe { model.as_ref() }.map_or(0, |model| model.model.outputs().len())
}

/// Describes an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_input(
    model: *const TenliftModel,
    index: usize,
    out: *mut TenliftPort,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { shared(model, "model")?.port(0, index, out) })
}

/// Describes an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_output(
    model: *const TenliftModel,
    index: usize,
    out: *mut TenliftPort,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { shared(model, "model")?.port(1, index, out) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_model_free(model: *mut TenliftModel) {
    // SAFETY: the crate's contract.
    unsafe { destroy(model) }
}
