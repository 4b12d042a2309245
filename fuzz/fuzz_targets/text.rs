//! The text format, through to machine code.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = std::str::from_utf8(bytes) {
        tenlift_fuzz::compile(tenlift::Model::parse(text));
    }
});
