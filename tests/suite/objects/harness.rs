//! Links object files into C programs, and compares what those give with the JIT.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tenlift::{DType, Int, Model, Options, Tensor};
use tenlift_core::{Target, Tier};

use crate::support::{repository, views};

/// All that an object may need: the math functions that kernels call, and then the rest.
const MATH: [&str; 10] = ["acosh", "asinh", "cos", "cosh", "fmod", "lgamma", "pow", "sin", "sinh", "tan"];
const OTHERS: [&str; 5] = ["memmove", "memset", "getauxval", "getentropy", "_GLOBAL_OFFSET_TABLE_"];

/// How to build and start a C program.
#[derive(Clone, Copy)]
pub struct Machine {
    pub compiler: &'static [&'static str],
    /// An emulator with its arguments, or nothing.
    pub emulator: &'static [&'static str],
}

pub const HERE: Machine = Machine { compiler: &["cc"], emulator: &[] };
pub const ARM: Machine = Machine { compiler: &["aarch64-linux-gnu-gcc", "-static"], emulator: &["qemu-aarch64"] };

#[track_caller]
fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{command:?}: {}\n{errors}", output.status);
    output.stdout
}

impl Machine {
    /// Whether its tools are installed. If not, this says so.
    pub fn is_installed(self) -> bool {
        let mut tools = [self.compiler, self.emulator].into_iter().filter_map(|words| words.first());
        let missing = tools.find(|tool| Command::new(tool).arg("--version").output().is_err());
        missing.inspect(|tool| eprintln!("`{tool}` is not installed, so objects for it are not run")).is_none()
    }

    /// Links `source` with every object in `folder`, and runs it. The linker refuses code that needs patching at the start.
    #[track_caller]
    pub fn run(self, folder: &Path, source: &Path) -> Vec<u8> {
        let mut compiler = Command::new(self.compiler[0]);
        compiler.args(&self.compiler[1..]).args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-I."]);
        compiler.arg(source).args(objects(folder)).args(["-Wl,-z,text", "-lm", "-lpthread", "-o", "program"]);
        output(compiler.current_dir(folder));
        let words = [self.emulator, &["./program"]].concat();
        let calls = File::options().create(true).append(true).read(true).open(folder.join("calls")).unwrap();
        output(Command::new(words[0]).args(&words[1..]).current_dir(folder).stdin(calls))
    }
}

fn objects(folder: &Path) -> impl Iterator<Item = String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".o"))
}

/// What a call gave, or its message.
pub type Outcome = Result<Vec<Tensor>, String>;

/// Models, and calls of them, for one run of `tests/c/objects.c`.
pub struct Batch {
    pub folder: TempDir,
    /// C that defines the models' host functions.
    pub host_functions: &'static str,
    models: Vec<(String, Model)>,
    calls: Vec<(usize, Vec<Tensor>)>,
}

impl Batch {
    pub fn new() -> Batch {
        Batch { folder: tempfile::tempdir().unwrap(), host_functions: "", models: Vec::new(), calls: Vec::new() }
    }

    /// Compiles one more model, which is to be called with each of these lists of inputs.
    #[track_caller]
    pub fn add(&mut self, name: &str, model: &Model, options: &Options, calls: impl IntoIterator<Item = Vec<Tensor>>) {
        model.compile_to(&self.folder, name, options).unwrap_or_else(|error| panic!("{name}: {error}"));
        self.calls.extend(calls.into_iter().map(|inputs| (self.models.len(), inputs)));
        self.models.push((name.into(), model.clone()));
    }

    /// The outcome of each call.
    #[track_caller]
    pub fn outcomes(&self, machine: Machine) -> Vec<Outcome> {
        let names = || self.models.iter().map(|(name, _)| name);
        let includes: String = names().map(|name| format!("#include \"{name}.h\"\n")).collect();
        let list: String = names().map(|name| format!(" X({name})")).collect();
        let folder = self.folder.path();
        fs::write(folder.join("models.h"), format!("{includes}#define MODELS{list}\n{}\n", self.host_functions))
            .unwrap();
        let mut calls = Vec::new();
        for (model, inputs) in &self.calls {
            calls.extend(
                [*model as i64].into_iter().chain(sizes(&self.models[*model].1, inputs)).flat_map(i64::to_le_bytes),
            );
            inputs.iter().for_each(|it| calls.extend([&it.bytes().len().to_le_bytes()[..], it.bytes()].concat()));
        }
        fs::write(folder.join("calls"), calls).unwrap();

        let printed = machine.run(folder, &repository("tests/c/objects.c"));
        let mut rest = &printed[..];
        let outcomes = self.calls.iter().map(|(model, _)| {
            let (code, message) = (take_number(&mut rest), String::from_utf8(take_bytes(&mut rest).into()).unwrap());
            if code != 0 {
                return Err(message);
            }
            let tensors = self.models[*model].1.outputs().iter().map(|port| {
                let shape: Vec<usize> = take_bytes(&mut rest).chunks(8).map(|mut it| take_number(&mut it)).collect();
                let (dtype, room) = (port.dtype().unwrap(), take_bytes(&mut rest));
                let (elements, beyond) = room.split_at(Tensor::byte_size(dtype.real(), &shape).unwrap());
                assert!(beyond.iter().all(|&byte| byte == 0xa5), "an output is written past its end");
                Tensor::from_storage(dtype.real(), &shape, elements.to_vec()).unwrap().paired_into(dtype)
            });
            Ok(tensors.collect())
        });
        outcomes.collect()
    }

    /// The models that call the math library. Asserts that none needs what it should not.
    fn users_of_math(&self) -> BTreeSet<String> {
        let listing = output(Command::new("nm").arg("-uA").args(objects(self.folder.path())).current_dir(&self.folder));
        let mut users = BTreeSet::new();
        for line in String::from_utf8(listing).unwrap().lines() {
            let (model, symbol) = (line.split_once(".o:").unwrap().0, line.rsplit(' ').next().unwrap());
            let is_host = symbol.starts_with(&format!("{model}_host_"));
            assert!(is_host || MATH.contains(&symbol) || OTHERS.contains(&symbol), "{line}");
            users.extend(MATH.contains(&symbol).then(|| model.to_owned()));
        }
        users
    }

    /// Asserts that each call gives what the JIT does with these options, or fails where it does. Gives the messages.
    ///
    /// The bits are equal, unless the object has another processor, another math library or no fused multiply-add.
    #[track_caller]
    pub fn assert_matches_jit(&self, machine: Machine, options: &Options) -> Vec<String> {
        let (users_of_math, mut messages) = (self.users_of_math(), Vec::new());
        let is_portable =
            Target::host(Tier::WIDEST).tier == Tier::Portable || std::env::var_os("TENLIFT_ISA").is_some();
        let programs: Vec<_> = self.models.iter().map(|(_, model)| model.compile(options).unwrap()).collect();
        for ((model, inputs), found) in self.calls.iter().zip(self.outcomes(machine)) {
            let name = &self.models[*model].0;
            let is_exact = machine.emulator.is_empty() && !is_portable && !users_of_math.contains(name);
            match (programs[*model].call(&views(inputs)), found) {
                (Ok(expected), Ok(found)) => expected.iter().zip(&found).for_each(|(expected, found)| {
                    assert_eq!(expected.shape(), found.shape(), "{name} on {inputs:?}");
                    let agrees = expected.bytes() == found.bytes() || (!is_exact && are_close(expected, found));
                    assert!(
                        agrees,
                        "{name} on {inputs:?}: {:?}, not {:?}",
                        found.to_vec::<f64>(),
                        expected.to_vec::<f64>()
                    );
                }),
                (Err(_), Err(message)) => messages.push(message),
                (expected, found) => panic!("{name} on {inputs:?}: {found:?}, but the JIT gives {expected:?}"),
            }
        }
        messages
    }
}

/// Whether floats differ by no more than rounding makes of the greatest of them.
pub fn are_close(expected: &Tensor, found: &Tensor) -> bool {
    let (expected, found) = (expected.as_pairs(), found.as_pairs());
    let tolerance = match expected.dtype() {
        DType::F16 | DType::BF16 => 1e-2,
        DType::F32 => 1e-5,
        DType::F64 => 1e-13,
        _ => return false,
    };
    let (expected, found) = (expected.to_vec::<f64>(), found.to_vec::<f64>());
    let greatest = expected.iter().filter(|it| it.is_finite()).fold(0f64, |most, it| most.max(it.abs()));
    let is_close = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * greatest;
    expected.iter().zip(&found).all(is_close)
}

/// The sizes that `inputs` have, in the order in which they first name them. Each must be a whole axis, or an input.
fn sizes(model: &Model, inputs: &[Tensor]) -> Vec<i64> {
    use tenlift_graph::internal::*;
    let (graph, mut seen, mut sizes) = (model.graph().unwrap(), BTreeSet::new(), Vec::new());
    for ((port, input), tensor) in model.inputs().iter().zip(graph.inputs()).zip(inputs) {
        let symbols = port.shape().unwrap().iter().map(Int::as_symbol);
        let axes = symbols.zip(tensor.shape()).filter_map(|(symbol, &size)| Some((symbol?, size as i64)));
        let value = input.binds.iter().map(|symbol| (symbol, tensor.to_vec::<i64>()[0]));
        sizes.extend(axes.chain(value).filter(|(symbol, _)| seen.insert((*symbol).clone())).map(|(_, size)| size));
    }
    sizes
}

fn take_number(bytes: &mut &[u8]) -> usize {
    usize::from_le_bytes(bytes.split_off(..8).expect("the program stopped early").try_into().unwrap())
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let count = take_number(bytes);
    bytes.split_off(..count).unwrap()
}
