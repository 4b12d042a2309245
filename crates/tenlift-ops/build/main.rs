//! Generates the registry, the typed builder methods and the op reference from `spec/`.

mod code;
mod reference;
mod spec;

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=spec");
    let families = spec::read(Path::new("spec"));
    let directory = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let files = [
        ("definitions.rs", code::definitions(&families)),
        ("methods.rs", code::methods(&families)),
        ("ops.md", reference::page(&families)),
    ];
    for (name, text) in files {
        fs::write(Path::new(&directory).join(name), text).expect("OUT_DIR is writable");
    }
}
