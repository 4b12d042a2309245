//! The ONNX importer, through to machine code.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tenlift_fuzz::compile(tenlift::Model::from_bytes(bytes.to_vec())));
