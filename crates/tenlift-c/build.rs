//! Keeps the shared library mapped after `dlclose`. The op registry and Cranelift build tables once and never free
//! them, so each real unloading would leak a copy. With every handle freed, nothing else stays: no thread, no code.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,libtenlift.so");
    }
}
