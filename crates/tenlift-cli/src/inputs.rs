//! The inputs of a job: read from files, or made up.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{Complex, DType, Int, Model, Port, Program, Result, Scalar, Symbol, Tensor};
use tenlift_core::{IntParts, bail, error};
use tenlift_graph::internal::*;

use crate::arguments::Job;
use crate::npy;

/// What a symbolic size is in a random input, if nothing says.
const DEFAULT_SIZE: i64 = 16;

/// The inputs of `program`, in order. With `make_up`, those that no file gives are random.
pub fn gather(job: &Job, program: &Program, make_up: bool) -> Result<Vec<Tensor>> {
    let ports = program.inputs();
    let mut given = Vec::new();
    for path in &job.inputs {
        // An archive often holds the expected outputs too.
        let mut names = Vec::new();
        let all = read_archive(path, |name| {
            names.push(name.to_owned());
            ports.iter().any(|port| port.name() == name)
        })?;
        let names = names.join(", ");
        if all.is_empty() && !ports.is_empty() {
            let wanted = ports.iter().map(Port::name).collect::<Vec<_>>().join(", ");
            bail!(Input, "{} holds ({names}), but the inputs are ({wanted})", path.display());
        }
        given.extend(all);
    }
    let from_archives = given.len();
    for text in &job.input {
        let splits = || text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
        let known = splits().find(|(name, _)| ports.iter().any(|port| port.name() == *name));
        let (name, path) = known.or_else(|| splits().next()).unwrap_or_default();
        let tensor = npy::read(open(Path::new(path))?).map_err(|error| error.context(path))?;
        given.push((name.to_owned(), tensor));
    }
    // A single file overrides an archive.
    let singles = given.split_off(from_archives);
    given.retain(|(name, _)| singles.iter().all(|(other, _)| name != other));
    given.extend(singles);
    if make_up {
        given.extend(random(job, program.model(), &given)?);
    }
    program.arrange(given)
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).map_err(|cause| error!(Input, "cannot read {}: {cause}", path.display()))
}

fn read_archive(path: &Path, wanted: impl FnMut(&str) -> bool) -> Result<Vec<(String, Tensor)>> {
    let mut file = open(path)?;
    let start = file.fill_buf().map_err(|cause| error!(Input, "cannot read {}: {cause}", path.display()))?;
    if start.starts_with(b"PK") && start.get(8) != Some(&b'{') {
        return npy::read_archive(file, wanted).map_err(|error| error.context(path.display()));
    }
    match npy::foreign_format(start).filter(|_| start.get(8) != Some(&b'{')) {
        Some(what) => Err(error!(Input, "{}: this is not an .npz or .safetensors file, but {what}", path.display())),
        None => tenlift::read_safetensors_if(path, wanted),
    }
}

/// Floats are uniform in -1 to 1. Integers are 0 or 1, which suits masks and indices alike.
fn random(job: &Job, model: &Model, given: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
    let graph = model.graph().ok();
    let mut sizes: HashMap<Symbol, i64> = graph.iter().flat_map(|graph| graph.sizes().hints.clone()).collect();
    sizes.extend(job.source.dim.iter().map(|(name, size)| (Symbol::new(name), Int::from(*size).offset())));
    let binds = |position: usize| graph.as_ref().and_then(|graph| graph.inputs()[position].binds.clone());
    let mut missing = Vec::new();
    for (position, port) in model.inputs().iter().enumerate() {
        let Some((_, tensor)) = given.iter().find(|(name, _)| name == port.name()) else {
            missing.push((position, port));
            continue;
        };
        let axes = port.shape().unwrap_or_default().iter().zip(tensor.shape());
        sizes.extend(axes.filter_map(|(size, &actual)| Some((size.as_symbol()?.clone(), actual as i64))));
        sizes.extend(binds(position).zip(tensor.scalars().next().map(Scalar::to)));
    }

    let value = |symbol: &Symbol| sizes.get(symbol).copied().unwrap_or(DEFAULT_SIZE);
    let mut generator = SmallRng::seed_from_u64(job.seed);
    let make = |(position, port): (usize, &Port)| {
        let unknown = || error!(Input, "cannot make up input `{port}`: give it with --input, or its sizes with --dim");
        let (dtype, shape): (DType, _) = port.dtype().zip(port.shape()).ok_or_else(unknown)?;
        let size = |size: &Int| usize::try_from(size.evaluate_sizes(|symbol| Some(value(symbol)))?).ok();
        let shape: Vec<usize> = shape.iter().map(size).collect::<Option<_>>().ok_or_else(unknown)?;
        let size = binds(position).map(|symbol| value(&symbol));
        let tensor = Tensor::from_fn(dtype, &shape, |_| match size {
            Some(size) => size.into(),
            None if dtype.is_float() => generator.random_range(-1.0..1.0f64).into(),
            None if dtype.is_complex() => {
                Complex::new(generator.random_range(-1.0..1.0f64), generator.random_range(-1.0..1.0)).into()
            }
            None => generator.random::<bool>().into(),
        });
        Ok((port.name().to_owned(), tensor?))
    };
    missing.into_iter().map(make).collect()
}
