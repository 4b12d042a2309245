//! Helpers that the topics share.

use std::path::{Path, PathBuf};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{DType, Format, Isa, Model, Options, Program, Stage, Tensor, View};
use tenlift_core::{Target, Tier};

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The tiers that this processor runs or does not, or of those just the one that `TENLIFT_ISA` names.
fn tiers_that(run: bool) -> Vec<Isa> {
    let chosen = std::env::var("TENLIFT_ISA").map_or(Isa::Native, |name| name.parse().unwrap());
    let all = [Tier::Portable, Tier::Neon, Tier::Avx2, Tier::Avx512].into_iter();
    let tiers =
        all.filter(|&tier| (Target::host(tier).tier == tier) == run).map(|tier| tier.to_string().parse().unwrap());
    tiers.filter(|&isa| chosen == Isa::Native || isa == chosen).collect()
}

/// The tiers to run.
pub fn tiers() -> Vec<Isa> {
    let tiers = tiers_that(true);
    assert!(!tiers.is_empty(), "this processor cannot run the tier that TENLIFT_ISA names");
    tiers
}

/// The tiers that can only be compiled for.
pub fn foreign_tiers() -> Vec<Isa> {
    tiers_that(false)
}

/// The model of a text graph.
#[track_caller]
pub fn model(text: &str) -> Model {
    Model::parse(text).unwrap()
}

/// A text graph compiled for two threads.
#[track_caller]
pub fn compile(text: &str) -> Program {
    model(text).compile(&Options::new().threads(2)).unwrap()
}

/// A typical AVX2 processor, whose dumps read the same on every machine.
pub fn typical() -> Options {
    Options::new().threads(1).target("x86_64").isa(Isa::Avx2)
}

/// A stage for a [`typical`] processor.
#[track_caller]
pub fn stage(model: &Model, stage: Stage) -> String {
    Program::new(model, &typical()).unwrap().dump(&[stage], Format::Text, None).unwrap()
}

/// Floats in -1 to 1, integers in 0 to 7, or either `bool`.
pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let mut generator = SmallRng::seed_from_u64(seed);
    let element = |_| match dtype {
        DType::Bool => generator.random::<bool>().into(),
        _ if dtype.is_float() => generator.random_range(-1.0..1.0f64).into(),
        _ => generator.random_range(0..8).into(),
    };
    Tensor::from_fn(dtype, shape, element).unwrap()
}

/// Random inputs for `model`, given its symbolic sizes.
#[track_caller]
pub fn random_inputs(model: &Model, sizes: &[(&str, usize)]) -> Vec<Tensor> {
    let fixed = model.with_sizes(sizes).unwrap();
    let tensors = fixed.inputs().iter().zip(0..).map(|(input, seed)| {
        let shape = input.shape().unwrap().iter().map(|size| size.as_constant().expect("a size is not given") as usize);
        random(input.dtype().unwrap(), &shape.collect::<Vec<_>>(), seed)
    });
    tensors.collect()
}

/// Tensors as the arguments of a call.
pub fn views(tensors: &[Tensor]) -> Vec<View<'_>> {
    tensors.iter().map(Tensor::view).collect()
}

/// Asserts that every tier agrees with the interpreter, with each intermediate buffer against a guard page.
#[track_caller]
pub fn assert_matches_interpreter(model: &Model, inputs: &[View<'_>]) {
    for isa in tiers() {
        let check = Program::new(model, &Options::new().threads(2).isa(isa)).unwrap().check(inputs).unwrap();
        if let Some(difference) = check.difference {
            panic!("{isa:?}: {difference}");
        }
    }
}

/// Each kernel of a dump of the `scheduled` stage, with the steps that it shows.
pub fn steps_in(dump: &str) -> Vec<(&str, &str)> {
    let kernels = dump.split("# schedule: ").skip(1).map(|rest| rest.split_once("\nkernel ").unwrap());
    kernels.map(|(steps, kernel)| (kernel.split('(').next().unwrap(), steps)).collect()
}

/// Asserts that the steps in the dump of `model`, given back as a user's own, make the same loops. Gives the dump.
#[track_caller]
pub fn assert_steps_replay(model: &Model) -> String {
    let automatic = stage(model, Stage::Scheduled);
    let kernels = steps_in(&automatic);
    assert_eq!(kernels.len(), automatic.matches("\nkernel ").count());
    let options = kernels.into_iter().fold(typical(), |options, (kernel, steps)| options.schedule(kernel, steps));
    assert_eq!(
        Program::new(model, &options).unwrap().dump(&[Stage::Scheduled], Format::Text, None).unwrap(),
        automatic
    );
    automatic
}

/// A text graph with a constant of random elements in place of each `weight f32[..]`.
pub fn with_weights(text: &str) -> String {
    let line = |(line, seed): (&str, u64)| {
        let Some((name, shape)) = line.split_once("weight f32") else { return line.to_owned() };
        let sizes: Vec<usize> = shape.trim_matches(['[', ']']).split(", ").map(|size| size.parse().unwrap()).collect();
        format!("{name}constant f32{shape} {:?}", random(DType::F32, &sizes, seed).to_vec::<f32>())
    };
    text.lines().zip(100..).map(line).collect::<Vec<_>>().join("\n")
}
