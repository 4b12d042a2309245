//! What each command does.

mod bench;
mod limits;
mod ops;
mod run;

use std::io::Read;

use clap::CommandFactory;
use tenlift::transform;
use tenlift::{Error, ErrorKind, Model, Options, Program, Result, Stage, Tensor, View};
use tenlift_core::{ensure, error};

use crate::arguments::{Arguments, Code, Command, Compile, Format, Job, Source};
use crate::inputs;
use crate::terminal::{print, progress};

/// The most that is read from standard input.
const MAX_INPUT_BYTES: u64 = 1 << 31;

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Run { job, output } => run::run(&job, output.as_deref()),
        Command::Dump { job, stage, format, target } => dump(&job, &stage, format, target.as_deref()),
        Command::Bench { job, profile, json, time } => bench::bench(&job, profile, json, time),
        Command::Check { job } => check(&job),
        Command::Compile(request) => compile(&request),
        Command::Export { source, output } => load(&source, false)?.save(output),
        Command::Ops { name } => ops::ops(name.as_deref()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tenlift", &mut script);
            print(script)
        }
    }
}

fn load(source: &Source, symbolic: bool) -> Result<Model> {
    let mut model = if source.model.as_os_str() == "-" {
        let mut bytes = Vec::new();
        let read = std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes);
        let length = read.map_err(|cause| error!(Input, "cannot read standard input: {cause}"))?;
        ensure!((length as u64) < MAX_INPUT_BYTES, Input, "standard input is 2 GiB or more");
        Model::from_bytes(bytes).map_err(|error| error.context("standard input"))?
    } else {
        Model::load(&source.model)?
    };
    if source.grad {
        model = transform::grad(&*model.graph()?, &[])?.into();
    }
    if source.vmap {
        model = transform::vmap(&*model.graph()?, &[Some(0)], &[Some(0)], tenlift::Int::symbol("batch"))?.into();
    }
    let sizes: Vec<_> = source.dim.iter().map(|(name, size)| (name.as_str(), *size)).collect();
    let fixed = model.with_sizes(&sizes)?;
    Ok(if symbolic { model } else { fixed })
}

/// `options`, with the threads and the instructions that `job` asks for.
fn machine(job: &Job, options: Options) -> Options {
    let options = job.threads.into_iter().fold(options, Options::threads);
    job.code.isa.into_iter().fold(options, Options::isa)
}

/// `options`, with the convolutions and the schedules that `code` asks for.
fn scheduled(code: &Code, options: Options) -> Options {
    let options = if code.no_winograd { options.winograd(false) } else { options };
    code.schedule.iter().fold(options, |options, (kernel, steps)| options.schedule(kernel, steps))
}

/// The job's program. Nothing is compiled yet.
fn program(job: &Job, options: Options) -> Result<Program> {
    let options = scheduled(&job.code, machine(job, options));
    let model = load(&job.source, job.symbolic)?;
    let optional = model.onnx_header().into_iter().flat_map(|header| &header.optional_inputs).map(|input| &*input.name);
    let is_fed =
        |name: &&str| job.input.iter().any(|text| text.strip_prefix(name).is_some_and(|rest| rest.starts_with('=')));
    Program::new(&model.with_inputs(&optional.filter(is_fed).collect::<Vec<_>>())?, &options.seed(job.seed))
}

fn views(tensors: &[Tensor]) -> Vec<View<'_>> {
    tensors.iter().map(Tensor::view).collect()
}

fn dump(job: &Job, stages: &[String], format: Format, target: Option<&str>) -> Result<()> {
    let program = program(job, target.into_iter().fold(Options::new(), Options::target))?;
    let stages = match stages {
        [] if format != Format::Html => vec![Stage::Scheduled],
        _ if stages.is_empty() || stages.iter().any(|name| name == "all") => Stage::ALL.to_vec(),
        _ => stages.iter().map(|name| name.parse()).collect::<Result<_>>()?,
    };
    let format = match format {
        Format::Text => tenlift::Format::Text,
        Format::Dot => tenlift::Format::Dot,
        Format::Html => tenlift::Format::Html,
    };
    let has_inputs = job.random_inputs || !job.input.is_empty() || !job.inputs.is_empty();
    let inputs = has_inputs.then(|| inputs::gather(job, &program, job.random_inputs)).transpose()?;
    print(program.dump(&stages, format, inputs.as_deref().map(views).as_deref())?)
}

fn compile(request: &Compile) -> Result<()> {
    let model = load(&request.source, false)?;
    let mut options = scheduled(&request.code, Options::new().flush_subnormals(request.flush_subnormals));
    options = request.code.isa.into_iter().fold(options, Options::isa);
    options = request.target.as_deref().into_iter().fold(options, Options::target);
    options = request.feature.iter().map(String::as_str).fold(options, Options::feature);
    options = request.hint.iter().fold(options, |options, (size, value)| options.hint(size, *value));
    options = request.seed.into_iter().fold(options, Options::seed);
    model.compile_to(&request.output, &request.name, &options)
}

fn check(job: &Job) -> Result<()> {
    let program = program(job, Options::new())?;
    let inputs = inputs::gather(job, &program, true)?;
    let spinner = progress("interpreting", None);
    let check = program.check(&views(&inputs));
    spinner.finish_and_clear();
    let check = check?;
    if let Some(difference) = check.difference {
        return Err(Error::new(ErrorKind::Runtime, difference));
    }
    let line = |(port, error): (&tenlift::Port, &f64)| {
        format!("{}: agrees with the interpreter (relative error {error:.1e})\n", port.name().escape_debug())
    };
    print(program.outputs().iter().zip(&check.errors).map(line).collect::<String>())
}
