//! What a host may choose about compiling and running, and how the environment fills in the rest.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use tenlift_core::{Architecture, Error, Result, Symbol, Target, Tier, View, ViewMut, bail, ensure, error};
use tenlift_runtime::{Environment, Executor, HostFunction, MAX_THREADS, Threads};
use tenlift_schedule::Convolutions;

use crate::loops::HandScheduled;

const DEFAULT_CACHE_CAPACITY: usize = 64;

/// The widest instructions to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// The best that the processor has.
    #[default]
    Native,
    /// 128-bit vectors, on any processor.
    Portable,
    /// AVX2 with FMA, F16C, BMI1 and BMI2, on x86-64.
    Avx2,
    /// AVX-512 F, BW, DQ and VL beside those, and VNNI where the processor has it.
    Avx512,
    /// NEON on AArch64, and its dot products of bytes where the processor has them.
    Neon,
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Isa> {
        match name.to_ascii_lowercase().as_str() {
            "native" => Ok(Isa::Native),
            "portable" => Ok(Isa::Portable),
            "avx2" => Ok(Isa::Avx2),
            "avx512" => Ok(Isa::Avx512),
            "neon" => Ok(Isa::Neon),
            _ => {
                Err(error!(Parse, "unknown instruction set `{name}`: expected portable, avx2, avx512, neon or native"))
            }
        }
    }
}

/// How to compile and run a model.
///
/// What is not set here is taken from `TENLIFT_NUM_THREADS`, `TENLIFT_ISA`, `TENLIFT_WINOGRAD` and `TENLIFT_DUMP`.
///
/// ```
/// let options = tenlift::Options::new().threads(1).hint("batch", 32);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    threads: Option<usize>,
    executor: Option<Arc<dyn Executor>>,
    isa: Option<Isa>,
    triple: Option<String>,
    features: Box<[String]>,
    hints: BTreeMap<Symbol, i64>,
    schedules: BTreeMap<String, String>,
    functions: BTreeMap<String, HostFunction>,
    interrupt: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    flush_subnormals: bool,
    seed: Option<u64>,
    winograd: Option<bool>,
    cache_capacity: Option<usize>,
    dump: Option<PathBuf>,
    guard_pages: bool,
    pub(crate) hand_scheduled: Option<Arc<HandScheduled>>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// The number of threads, the caller among them. With 1, no thread is ever started. The default, and 0, is one
    /// for each core that the process's affinity and CPU quota allow. Results do not depend on it.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads: Some(threads), ..self }
    }

    /// Compiles and runs on the host's threads, and starts none.
    pub fn executor(self, executor: Arc<dyn Executor>) -> Options {
        Options { executor: Some(executor), ..self }
    }

    /// The widest instructions to use.
    pub fn isa(self, isa: Isa) -> Options {
        Options { isa: Some(isa), ..self }
    }

    /// Compiles for a typical processor of this target triple. Such a program can be dumped, or
    /// [compiled to an object file](crate::Model::compile_to), but not called.
    pub fn target(self, triple: &str) -> Options {
        Options { triple: Some(triple.into()), ..self }
    }

    /// Lets an [object file](crate::Model::compile_to) need a feature that is optional in its tier: `avx512vnni`,
    /// `dotprod` or `i8mm`. Code that runs in this process uses those that the processor has.
    pub fn feature(self, name: &str) -> Options {
        Options { features: self.features.into_iter().chain([name.into()]).collect(), ..self }
    }

    /// A likely value of a symbolic size, to tune for. The program still takes any.
    pub fn hint(mut self, size: &str, value: usize) -> Options {
        self.hints.insert(Symbol::new(size), value.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Schedules the kernel of this name by these `steps`, in place of the automatic ones. A dump of the `scheduled`
    /// stage shows both, so its list can be taken and changed. A step that would change the results is an error.
    pub fn schedule(mut self, kernel: &str, steps: &str) -> Options {
        self.schedules.insert(kernel.into(), steps.into());
        self
    }

    /// Registers what the graph's host calls of this name run. It is called on the calling thread, with the operands
    /// and with zeroed buffers for the results. An error or a panic in it becomes the error of the call.
    pub fn host_function(
        mut self,
        name: &str,
        function: impl Fn(&[View<'_>], &mut [ViewMut<'_>]) -> Result<()> + Send + Sync + 'static,
    ) -> Options {
        self.functions.insert(name.into(), Arc::new(function));
        self
    }

    /// Has the calling thread ask `should_stop` between launches of kernels and at each turn of a `while`, so it must
    /// be quick. If it says so, the call ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn interrupt(self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Options {
        Options { interrupt: Some(Arc::new(should_stop)), ..self }
    }

    /// Treats subnormal numbers as zero, which some processors are much faster at. The caller's floating-point mode
    /// is restored after each call.
    pub fn flush_subnormals(self, flush_subnormals: bool) -> Options {
        Options { flush_subnormals, ..self }
    }

    /// The seed of an ONNX model's random ops. Every call draws afresh, and programs with one seed draw the same numbers
    /// in the same order. Without a seed, each program draws other numbers.
    pub fn seed(self, seed: u64) -> Options {
        Options { seed: Some(seed), ..self }
    }

    /// Whether convolutions with constant weights may use Winograd's method, as they do by default. It needs fewer
    /// multiplications, but rounds differently.
    pub fn winograd(self, winograd: bool) -> Options {
        Options { winograd: Some(winograd), ..self }
    }

    /// How many specialisations a program keeps; 64 by default. The least recently used one is dropped.
    pub fn cache_capacity(self, capacity: usize) -> Options {
        Options { cache_capacity: Some(capacity), ..self }
    }

    /// Writes every stage of every compilation into a new folder in `directory`.
    pub fn dump(self, directory: impl Into<PathBuf>) -> Options {
        Options { dump: Some(directory.into()), ..self }
    }

    /// Verifies every stage, and ends each intermediate buffer against a page that faults, so that a custom lowering
    /// that reads out of bounds is caught. It is slow.
    pub fn guard_pages(self, guard_pages: bool) -> Options {
        Options { guard_pages, ..self }
    }
}

/// Options with every choice made.
#[derive(Clone)]
pub(crate) struct Settings {
    pub target: Target,
    /// Whether the user named a target. If not, and it is not the host, the host lacks the tier that was chosen.
    names_target: bool,
    pub convolutions: Convolutions,
    pub environment: Environment,
    pub hints: BTreeMap<Symbol, i64>,
    /// The steps for each kernel that is not scheduled automatically.
    pub schedules: BTreeMap<String, String>,
    pub functions: BTreeMap<String, HostFunction>,
    pub cache_capacity: usize,
    /// The kernel that takes the place of fusion and the automatic schedule.
    pub hand_scheduled: Option<Arc<HandScheduled>>,
    pub dump: Option<PathBuf>,
    pub seed: Option<u64>,
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// `given`, or else the value of an environment variable.
fn or_variable<T: FromStr>(given: Option<T>, name: &str, expected: &str) -> Result<Option<T>> {
    let Some(text) = variable(name).filter(|_| given.is_none()) else { return Ok(given) };
    let text = text.to_string_lossy();
    text.trim().parse().map(Some).map_err(|_| error!(Parse, "{name} is `{text}`, but must be {expected}"))
}

impl Settings {
    pub fn new(options: &Options) -> Result<Settings> {
        let mut options = options.clone();
        options.functions.insert(tenlift_onnx::DRAW.into(), crate::random::draws(options.seed));
        let isa =
            or_variable(options.isa, "TENLIFT_ISA", "portable, avx2, avx512, neon or native")?.unwrap_or_default();
        let target = target(options.triple.as_deref(), isa)?;
        let threads = match options.executor {
            Some(executor) => Threads::host(executor),
            None => {
                let count = or_variable(options.threads, "TENLIFT_NUM_THREADS", "a number of threads")?;
                ensure!(count <= Some(MAX_THREADS), Limit, "the limit is {MAX_THREADS} threads");
                Threads::new(count.filter(|&count| count > 0))
            }
        };
        let winograd = or_variable(options.winograd, "TENLIFT_WINOGRAD", "true or false")?.unwrap_or(true);
        let Options { flush_subnormals, interrupt, guard_pages, .. } = options;
        Ok(Settings {
            target,
            names_target: options.triple.is_some(),
            convolutions: if winograd { Convolutions::Winograd } else { Convolutions::Direct },
            environment: Environment { threads, flush_subnormals, interrupt, guard_pages },
            hints: options.hints,
            schedules: options.schedules,
            functions: options.functions,
            hand_scheduled: options.hand_scheduled,
            cache_capacity: options.cache_capacity.unwrap_or(DEFAULT_CACHE_CAPACITY),
            dump: options.dump.or_else(|| variable("TENLIFT_DUMP").map(PathBuf::from)),
            seed: options.seed,
        })
    }

    /// The settings for an object file. It may run on any processor of its tier, so it uses no other feature unasked.
    pub fn for_object(options: &Options) -> Result<Settings> {
        let settings = Settings::new(options)?;
        let is_linux = |triple: &str| {
            !triple.contains('-') || ["-linux", "-linux-gnu", "-linux-musl"].iter().any(|end| triple.ends_with(end))
        };
        let system = options.triple.as_deref().unwrap_or(std::env::consts::OS);
        let is_known = options.triple.as_deref().map_or(cfg!(target_os = "linux"), is_linux);
        ensure!(is_known, Unsupported, "object files are made for Linux with glibc or musl, and not for `{system}`");

        let Target { architecture, tier, caches, .. } = settings.target;
        let wanted = &options.features;
        let mut choices = Target::ALL.iter().filter(|it| (it.architecture, it.tier) == (architecture, tier));
        let Some(least) = choices.find(|it| wanted.iter().all(|name| it.features.contains(&name.as_str()))) else {
            let most = Target::generic(architecture, tier).features;
            bail!(Unsupported, "the `{tier}` tier can use the features {most:?}, which do not cover {wanted:?}");
        };
        Ok(Settings { target: Target { caches, ..*least }, ..settings })
    }

    /// Refuses a target whose code can only be dumped.
    pub fn ensure_runs_here(&self) -> Result<()> {
        ensure!(!self.names_target, Unsupported, "a program for another target can be dumped, but not run");
        if self.target.is_host { Ok(()) } else { Err(lacks("this processor", self.target.tier)) }
    }

    /// Whether each stage is verified.
    pub fn verifies(&self) -> bool {
        cfg!(debug_assertions) || self.environment.guard_pages
    }
}

/// The target with the fewest features that has `tier`.
fn least_with(tier: Tier) -> &'static Target {
    Target::ALL.iter().find(|target| target.tier == tier).expect("every tier has a target")
}

fn lacks(processor: &str, tier: Tier) -> Error {
    error!(
        Unsupported,
        "{processor} cannot run the `{tier}` tier, which needs {}",
        least_with(tier).features.join(", ")
    )
}

fn target(triple: Option<&str>, isa: Isa) -> Result<Target> {
    let tier = match isa {
        // Many x86-64 processors lack AVX-512, so code for another one has it only if that is asked for.
        Isa::Native if triple.is_some() => Tier::Avx2,
        Isa::Native => Tier::WIDEST,
        Isa::Portable => Tier::Portable,
        Isa::Avx2 => Tier::Avx2,
        Isa::Avx512 => Tier::Avx512,
        Isa::Neon => Tier::Neon,
    };
    let serves = |target: &Target| isa == Isa::Native || target.tier == tier;
    let Some(triple) = triple else {
        return Ok(Some(Target::host(tier))
            .filter(serves)
            .unwrap_or(Target::generic(least_with(tier).architecture, tier)));
    };
    let architecture = match triple.split('-').next() {
        Some("x86_64") => Architecture::X86_64,
        Some("aarch64" | "arm64") => Architecture::AArch64,
        _ => bail!(Unsupported, "unknown target `{triple}`: it must start with x86_64 or aarch64"),
    };
    Some(Target::generic(architecture, tier)).filter(serves).ok_or_else(|| lacks(triple, tier))
}
