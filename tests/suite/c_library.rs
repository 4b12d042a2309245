//! The C library, from C.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::repository;

/// The folder of the libraries. `cargo test` builds only those that Rust links, so they are built here.
static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = folder.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
    let mut cargo = Command::new(env!("CARGO"));
    // Choosing every package, as `cargo test` did, keeps the features of dependencies and so their builds.
    cargo.current_dir(repository("")).args(["build", "--quiet", "--lib", "--profile", &profile]);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.contains("_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    output(&mut cargo);
    folder
});

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{out}{errors}", output.status);
    out.into()
}

/// Compiles `source` with `library`, if there is one, and runs it.
fn run(source: &str, library: Option<&str>, arguments: &[&Path]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-I"]);
    compiler.arg(repository("crates/tenlift-c/include")).arg(repository(source)).arg("-o").arg(&program);
    output(compiler.args(library.map(|name| LIBRARIES.join(name))).args(["-lm", "-ldl", "-lpthread"]));
    output(Command::new(program).args(arguments).env("LD_LIBRARY_PATH", &*LIBRARIES))
}

/// `TENLIFT_BLESS=1` writes the header afresh.
#[test]
fn the_header_is_the_generated_one() {
    let path = |file: &str| repository("crates/tenlift-c").join(file);
    let builder = cbindgen::Builder::new().with_config(cbindgen::Config::from_file(path("cbindgen.toml")).unwrap());
    let mut header = Vec::new();
    builder.with_src(path("src/lib.rs")).generate().unwrap().write(&mut header);
    if std::env::var_os("TENLIFT_BLESS").is_some() {
        std::fs::write(path("include/tenlift.h"), &header).unwrap();
    }
    assert!(std::fs::read(path("include/tenlift.h")).unwrap() == header, "run this test with TENLIFT_BLESS=1");
    let version = format!("Version: {}\n", env!("CARGO_PKG_VERSION"));
    assert!(std::fs::read_to_string(path("tenlift.pc")).unwrap().contains(&version));
}

#[test]
fn the_example_runs_with_either_library() {
    for library in ["libtenlift.so", "libtenlift.a"] {
        let printed = run("docs/examples/embed.c", Some(library), &[]);
        assert_eq!(printed, "0.462 -0.762 -0.762 0.000\n-0.762 0.000 after 3 rows\n");
    }
}

#[test]
fn mistakes_are_errors() {
    assert_eq!(run("tests/c/misuse.c", Some("libtenlift.so"), &[]), "");
}

#[test]
fn the_library_can_be_unloaded_over_and_over() {
    assert_eq!(run("tests/c/reload.c", None, &[&LIBRARIES.join("libtenlift.so")]), "");
}

#[test]
fn complex_numbers_are_those_of_c() {
    run("tests/c/complex.c", Some("libtenlift.so"), &[]);
}
