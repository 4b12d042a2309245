//! `tenlift run`.

use std::collections::HashSet;
use std::path::Path;

use tenlift::{Options, Port, Result, Scalar, Tensor};
use tenlift_core::error;
use tenlift_core::files::Draft;

use crate::arguments::Job;
use crate::terminal::print;
use crate::{inputs, npy};

/// How many elements a summary shows.
const SHOWN: usize = 8;
/// The most bytes of an output's name in its file's. File systems allow 255.
const MAX_NAME_BYTES: usize = 200;

pub fn run(job: &Job, directory: Option<&Path>) -> Result<()> {
    let program = super::program(job, Options::new())?;
    let inputs = inputs::gather(job, &program, job.random_inputs)?;
    let outputs = program.call(&super::views(&inputs))?;
    match directory {
        Some(directory) => save(directory, program.outputs(), &outputs),
        None => print(program.outputs().iter().zip(&outputs).map(summary).collect::<String>()),
    }
}

fn summary((port, tensor): (&Port, &Tensor)) -> String {
    let mut shown: Vec<String> = tensor.scalars().take(SHOWN).map(|value| value.to_string()).collect();
    let mut statistics = String::new();
    if tensor.len() > SHOWN {
        shown.push("...".into());
        let number = |value: &Scalar| value.to::<f64>();
        let numbers = || tensor.scalars().filter(|value| !number(value).is_nan());
        let by_value = |a: &Scalar, b: &Scalar| number(a).total_cmp(&number(b));
        let count = numbers().count();
        if let Some((least, most)) = numbers().min_by(by_value).zip(numbers().max_by(by_value)) {
            let mean = numbers().map(|value| number(&value)).sum::<f64>() / count as f64;
            statistics = format!("  min {least}  max {most}  mean {:?}", mean as f32);
        }
        if count < tensor.len() {
            statistics += &format!("  NaNs {}", tensor.len() - count);
        }
    }
    format!("{}: {tensor:?}{statistics}\n  [{}]\n", port.name().escape_debug(), shown.join(", "))
}

/// A name that stays in the directory, and that no other output has, even where case is ignored.
fn file_name(output: &str, taken: &mut HashSet<String>) -> String {
    let mut stem = output.replace(|c: char| c.is_control() || c == '/' || c == '\\', "_");
    stem.truncate(stem.floor_char_boundary(MAX_NAME_BYTES));
    if stem.is_empty() || stem.starts_with('.') {
        stem.insert(0, '_');
    }
    let mut names = [format!("{stem}.npy")].into_iter().chain((2..).map(|copy: u64| format!("{stem}_{copy}.npy")));
    names.find(|name| taken.insert(name.to_lowercase())).expect("there are endless names")
}

/// Every file is written in full before any takes its name.
fn save(directory: &Path, ports: &[Port], tensors: &[Tensor]) -> Result<()> {
    std::fs::create_dir_all(directory)
        .map_err(|cause| error!(Io, "cannot write to {}: {cause}", directory.display()))?;
    let mut taken = HashSet::new();
    let write = |(port, tensor): (&Port, &Tensor)| {
        Draft::write(&directory.join(file_name(port.name(), &mut taken)), None, |file| npy::write(file, tensor))
    };
    let drafts: Vec<Draft> = ports.iter().zip(tensors).map(write).collect::<Result<_>>()?;
    drafts.into_iter().try_for_each(Draft::commit)
}
