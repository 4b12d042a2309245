//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use tenlift::{Isa, Stage};

/// Compiles tensor programs to native CPU code, and runs them.
#[derive(Parser)]
#[command(name = "tenlift", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model, and summarise or save its outputs
    Run {
        #[command(flatten)]
        job: Job,
        /// Write each output to DIR/<name>.npy
        #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        output: Option<PathBuf>,
    },
    /// Show a stage of the compiler
    Dump {
        #[command(flatten)]
        job: Job,
        /// The stages to show, separated by commas [default: scheduled, or all for HTML]
        #[arg(short, long, value_delimiter = ',', value_parser = stage_names())]
        stage: Vec<String>,
        /// The form of the dump
        #[arg(short, long, value_enum, default_value_t)]
        format: Format,
        /// Compile for a typical processor of this kind, such as aarch64-unknown-linux-gnu
        #[arg(long, value_name = "TRIPLE")]
        target: Option<String>,
    },
    /// Time compiling and running a model; inputs that are not given are random
    Bench {
        #[command(flatten)]
        job: Job,
        /// Also show the time of each stage of the compiler, and of each kernel
        #[arg(long)]
        profile: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// How long to keep calling the model
        #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
        time: Duration,
    },
    /// Compare compiled code with the interpreter; inputs that are not given are random
    Check {
        #[command(flatten)]
        job: Job,
    },
    /// Compile a model ahead of time, to a C header and an object file that holds its weights
    Compile(Compile),
    /// Save a model as ONNX or as a text graph
    Export {
        #[command(flatten)]
        source: Source,
        /// The file to write, ending in .onnx or .tl
        #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        output: PathBuf,
    },
    /// List the ops, or describe one
    Ops {
        /// The op to describe
        name: Option<String>,
    },
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// A model, and what to make of it.
#[derive(Args)]
pub struct Source {
    /// A .tl text graph or an .onnx file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub model: PathBuf,
    /// Fix a symbolic size
    #[arg(long, value_name = "NAME=SIZE", value_parser = dimension)]
    pub dim: Vec<(String, usize)>,
    /// Take the gradient of the first output, which has no axes, with respect to every float input
    #[arg(long)]
    pub grad: bool,
    /// Map the model over a new leading axis of every input, after any --grad; its size is named `batch`
    #[arg(long)]
    pub vmap: bool,
}

/// A model with its inputs, and how to compile it.
#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    pub source: Source,
    /// Read an input from a NumPy file
    #[arg(short, long, value_name = "NAME=FILE.npy", value_parser = named_file)]
    pub input: Vec<String>,
    /// Read inputs by name from an .npz or .safetensors file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub inputs: Vec<PathBuf>,
    /// Make up the inputs that are not given
    #[arg(long)]
    pub random_inputs: bool,
    /// The seed of those inputs, and of the random ops of an ONNX model
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Compile for any sizes, and use --dim only to shape random inputs
    #[arg(long)]
    pub symbolic: bool,
    /// The number of threads [default: TENLIFT_NUM_THREADS, or one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    #[command(flatten)]
    pub code: Code,
}

/// A model, and the object file to make of it.
#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub source: Source,
    /// Write DIR/NAME.h and DIR/NAME.o
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub output: PathBuf,
    /// The name of the files, and the start of every name in them
    #[arg(long, default_value = "model")]
    pub name: String,
    /// Compile for a typical processor of this kind, such as aarch64-unknown-linux-gnu
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    #[command(flatten)]
    pub code: Code,
    /// Also need a feature that is optional in the tier: avx512vnni, dotprod or i8mm
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub feature: Vec<String>,
    /// Tune for this value of a size that stays symbolic
    #[arg(long, value_name = "NAME=SIZE", value_parser = dimension)]
    pub hint: Vec<(String, usize)>,
    /// Treat subnormal floats as zero during a call
    #[arg(long)]
    pub flush_subnormals: bool,
    /// Have the random ops of an ONNX model draw the same numbers in every process
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// What code to generate.
#[derive(Args)]
pub struct Code {
    /// The widest instructions to use [default: TENLIFT_ISA, or native]
    #[arg(long, value_parser = isa_names())]
    pub isa: Option<Isa>,
    /// Compute convolutions directly, never by Winograd's method
    #[arg(long)]
    pub no_winograd: bool,
    /// Schedule a kernel by these steps, written as `dump` shows its automatic ones
    #[arg(long, value_name = "KERNEL=STEPS", value_parser = kernel_steps)]
    pub schedule: Vec<(String, String)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Plain text
    #[default]
    Text,
    /// A Graphviz drawing of the ops, with kernels as clusters
    Dot,
    /// One page with the stages side by side
    Html,
}

fn stage_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Stage::ALL.iter().map(|stage| stage.name()).chain(["all"]))
}

fn isa_names() -> impl TypedValueParser<Value = Isa> {
    PossibleValuesParser::new(["portable", "avx2", "avx512", "neon", "native"]).try_map(|name| name.parse::<Isa>())
}

fn dimension(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text.rsplit_once('=').ok_or("expected NAME=SIZE")?;
    Ok((name.into(), size.parse().map_err(|_| format!("`{size}` is not a size"))?))
}

/// Either side may hold `=`, so the text is split only once the names of the inputs are known.
fn named_file(text: &str) -> Result<String, String> {
    if text.contains('=') { Ok(text.into()) } else { Err("expected NAME=FILE.npy".into()) }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds".into())
}

fn kernel_steps(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(kernel, steps)| (kernel.into(), steps.into())).ok_or("expected KERNEL=STEPS".into())
}
