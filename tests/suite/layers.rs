//! The crates depend on each other in the order in which docs/architecture.md lists them.

use std::collections::BTreeSet;
use std::fs;

use crate::support::repository;

/// The crates in each row of the table, from the top.
fn rows() -> Vec<Vec<String>> {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let cells = page.lines().filter(|line| line.starts_with("| `tenlift")).map(|line| line.split('|').nth(1).unwrap());
    cells.map(|cell| cell.split('`').skip(1).step_by(2).map(String::from).collect()).collect()
}

/// Our own crates that the manifest of `name` depends on, for any target, its tests included.
fn dependencies(name: &str) -> BTreeSet<String> {
    let manifest = fs::read_to_string(repository(&format!("crates/{name}/Cargo.toml"))).unwrap();
    let (mut found, mut in_dependencies) = (BTreeSet::new(), false);
    for line in manifest.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        if line.starts_with('[') {
            in_dependencies = line.contains("dependencies");
        }
        let words = line.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
        found.extend(words.filter(|word| in_dependencies && word.starts_with("tenlift")).map(String::from));
    }
    found
}

#[test]
fn the_table_lists_every_crate() {
    let folders = fs::read_dir(repository("crates")).unwrap();
    let crates: BTreeSet<String> = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(rows().concat().into_iter().collect::<BTreeSet<_>>(), crates);
}

#[test]
fn a_crate_depends_only_on_those_above_it() {
    let rows = rows();
    for (position, row) in rows.iter().enumerate() {
        let above = rows[..position].concat();
        for name in row {
            let dependencies = dependencies(name);
            assert_eq!(dependencies.is_empty(), position == 0, "the dependencies of {name}");
            for dependency in dependencies {
                assert!(above.contains(&dependency), "{name} depends on {dependency}, which is not above it");
            }
        }
    }
}

#[test]
fn a_crate_cannot_reach_what_it_must_not_know() {
    let unknown = [
        ("tenlift-schedule", "tenlift-graph"),
        ("tenlift-schedule", "tenlift-ops"),
        ("tenlift-codegen", "tenlift-graph"),
        ("tenlift-codegen", "tenlift-ops"),
        ("tenlift-codegen", "tenlift-schedule"),
        ("tenlift-runtime", "tenlift-codegen"),
        ("tenlift-onnx", "tenlift-loops"),
    ];
    for (name, other) in unknown {
        assert!(!dependencies(name).contains(other), "{name} depends on {other}");
    }
}
