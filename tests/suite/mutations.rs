//! Damaged models load and compile, or are refused with an error that is not an internal one.
//!
//! The op cases are the seeds, as text and as ONNX. `TENLIFT_MUTATIONS` sets how many are tried of each form, and
//! `fuzz/` holds the same property for a coverage-guided search.

use std::fs;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenlift::{ErrorKind, Model, Options};

use crate::support::repository;

const WORDS: &str =
    "0 1 2 3 -1 -2 33 4294967296 9223372036854775807 -9223372036854775808 0.5 nan N none true [] bool u8 i64 f16";

fn cases() -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(repository("tests/ops")).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "tl"));
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// Runs of the letters of a word or number, and every other character on its own.
fn tokens(text: &str) -> Vec<&[u8]> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_%.-".contains(byte);
    text.as_bytes().chunk_by(|a, b| in_word(a) && in_word(b)).collect()
}

fn mutate_text(cases: &[String], generator: &mut SmallRng) -> Vec<u8> {
    let [mut own, other] = [(); 2].map(|()| tokens(cases.choose(generator).unwrap()));
    let words: Vec<&str> = WORDS.split(' ').collect();
    for _ in 0..generator.random_range(1..3) {
        let at = generator.random_range(0..own.len());
        // The next number or dtype, or the next op's name: a change there usually still parses.
        let is_literal = |token: &[u8]| token.last().is_some_and(u8::is_ascii_digit);
        let op = |tokens: &[&[u8]]| tokens.iter().position(|token| *token == b"=").map(|equals| equals + 2);
        match (generator.random_range(0..6), (at..own.len()).find(|&at| is_literal(own[at])), op(&own).zip(op(&other)))
        {
            (0..3, Some(at), _) => own[at] = words.choose(generator).unwrap().as_bytes(),
            (3, _, Some((to, from))) if to < own.len() => own[to] = other[from],
            (4, ..) => own[at] = other.choose(generator).unwrap(),
            _ => own[at] = b"",
        }
    }
    own.concat()
}

fn mutate_bytes(files: &[Vec<u8>], generator: &mut SmallRng) -> Vec<u8> {
    let mut bytes = files.choose(generator).unwrap().clone();
    for _ in 0..generator.random_range(1..3) {
        let at = generator.random_range(0..bytes.len());
        match generator.random_range(0..8) {
            0..3 => bytes[at] = generator.random_range(0..8),
            3..5 => bytes[at] ^= 1 << generator.random_range(0..8),
            5..7 => bytes[at] = generator.random(),
            _ => bytes.truncate(at + 1),
        }
    }
    bytes
}

fn try_mutants(mutate: impl Fn(&mut SmallRng) -> Vec<u8>) {
    let count = std::env::var("TENLIFT_MUTATIONS").map_or(1000, |count| count.parse().unwrap());
    let (mut compiled, mut faults) = (0, Vec::new());
    for seed in 0..count {
        let bytes = mutate(&mut SmallRng::seed_from_u64(seed));
        match Model::from_bytes(bytes.clone()).and_then(|model| model.compile(&Options::new().threads(1))) {
            Ok(_) => compiled += 1,
            Err(error) if error.kind() == ErrorKind::Internal => {
                faults.push(format!("seed {seed}: {error}\n  {}", bytes.escape_ascii()));
            }
            Err(_) => {}
        }
    }
    println!("{compiled} of {count} compiled");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(compiled > count / 50 && compiled < count, "{compiled} of {count} compiled, so little was tested");
}

#[test]
fn damaged_text() {
    let cases = cases();
    try_mutants(|generator| mutate_text(&cases, generator));
}

#[test]
fn damaged_onnx() {
    let exported = |text: &String| Model::parse(text).unwrap().to_onnx(&Default::default()).ok();
    let files: Vec<_> = cases().iter().filter_map(exported).collect();
    try_mutants(|generator| mutate_bytes(&files, generator));
}
