//! `tenlift run`.

use std::collections::HashSet;
use std::io::{self, BufWriter};
use std::path::Path;

use tenlift::{Error, ErrorKind, Options, Port, Result, Scalar, Tensor};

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
        Some(directory) => save(directory, program.outputs(), &outputs).map_err(|cause| {
            Error::new(ErrorKind::Io, format_args!("cannot write to {}: {cause}", directory.display()))
        }),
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
fn save(directory: &Path, ports: &[Port], tensors: &[Tensor]) -> io::Result<()> {
    std::fs::create_dir_all(directory)?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let (mut taken, mut written) = (HashSet::new(), Vec::new());
    for (port, tensor) in ports.iter().zip(tensors) {
        let path = directory.join(file_name(port.name(), &mut taken));
        if path.is_dir() {
            return Err(io::Error::other(format!("{} is a directory", path.display())));
        }
        let mut file = BufWriter::new(builder.tempfile_in(directory)?);
        npy::write(&mut file, tensor)?;
        written.push((file.into_inner()?.into_temp_path(), path));
    }
    written.into_iter().try_for_each(|(file, path)| Ok(file.persist(path)?))
}
