//! Compiled code against the interpreter, which shares nothing with it after lowering.

use std::fmt;

use tenlift_core::{Allocation, DType, ErrorKind, Result, Scalar, Tensor, View, ViewMut, bail, error};
use tenlift_loops::{BufferId, Evaluation, Interpreter, Step, unravel};
use tenlift_runtime::Context;

use crate::Program;
use crate::dump::Dump;
use crate::options::Settings;
use crate::pipeline::Run;
use crate::specialization::Specialization;

/// The outcome of [`Program::check`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// For each output, the greatest error as a fraction of its greatest magnitude.
    pub errors: Vec<f64>,
    /// If an output differs, the first value on the way to it that does.
    pub difference: Option<Difference>,
}

/// An element on which compiled code and the interpreter disagree.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The name of the value in dumps.
    pub value: String,
    /// The kernel that computes it, with its ops.
    pub kernel: String,
    /// The position of the element.
    pub index: Vec<usize>,
    /// What the interpreter computed.
    pub expected: Scalar,
    /// What the compiled code computed.
    pub found: Scalar,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Difference { value, kernel, index, expected, found } = self;
        write!(f, "%{value}{index:?} is {found}, but the interpreter gives {expected}; it comes from {kernel}")
    }
}

/// What reordering sums and rounding math functions differently may cost, relative to a tensor's largest element.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 4e-3,
        DType::F32 => 1e-4,
        DType::F64 => 1e-11,
        _ => 0.0,
    }
}

/// The greatest relative error, and the first element whose error is too large.
fn compare(expected: &Tensor, found: &Tensor) -> (f64, Option<(usize, Scalar, Scalar)>) {
    let magnitudes = expected.scalars().map(|value| value.to::<f64>().abs());
    let scale = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
    let (mut worst, mut first) = (0.0f64, None);
    for (position, (expected, found)) in expected.scalars().zip(found.scalars()).enumerate() {
        let (a, b) = (expected.to::<f64>(), found.to::<f64>());
        if expected == found || (a.is_nan() && b.is_nan()) {
            continue;
        }
        let error = if (a - b).is_nan() { f64::INFINITY } else { (a - b).abs() / scale };
        worst = worst.max(error);
        if error > tolerance(expected.dtype()) || !expected.dtype().is_float() {
            first = first.or(Some((position, expected, found)));
        }
    }
    (worst, first)
}

impl Program {
    /// Runs `inputs` through compiled code and through the interpreter, and compares the results. Every stage is
    /// verified on the way. It is thousands of times slower than a call, and calls each host function twice.
    ///
    /// Integers must be equal. Floats may differ by a fraction of their tensor's largest element: 1e-4 for `f32`.
    pub fn check(&self, inputs: &[View<'_>]) -> Result<Check> {
        let mut settings = self.shared.settings.clone();
        settings.environment.guard_pages = true;
        // Compiled code and the interpreter each start from the same first draw.
        let restart = |settings: &mut Settings| {
            settings.functions.insert(tenlift_onnx::DRAW.into(), crate::random::draws(Some(0)))
        };
        restart(&mut settings);
        let mut run = Run { keeps_loops: true, ..Run::new(&settings, Dump::for_settings(&settings)) };
        let executable = Specialization::new(self.model(), Some(inputs), &mut run)?.executable;
        let loops = run.loops.ok_or_else(|| error!(Internal, "the loops were not kept"))?;
        let mut runner = Context::default();
        let outputs = match runner.bind(&executable, inputs)?.run(&self.shared.recycler) {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            outputs => outputs,
        };

        restart(&mut settings);
        let sizes = executable.signature().all_sizes(runner.sizes());
        let interpreter = sizes.fold(Interpreter::new(), |it, (symbol, value)| it.size(symbol.clone(), value));
        let names: Vec<&str> = executable.host_functions().collect();
        let interpreter = interpreter.host(|function, operands, results| {
            call_host(&settings, names.get(function as usize).copied().unwrap_or_default(), operands, results)
        });
        let interpreter = interpreter.interrupt(|| settings.environment.interrupt.as_ref().is_some_and(|asks| asks()));
        let tensors = inputs.iter().map(|input| Ok(input.to_tensor()?.as_pairs())).collect::<Result<Vec<_>>>()?;
        let (outputs, evaluation): (_, Evaluation) = match (outputs, interpreter.program(&loops, &tensors)) {
            (Ok(outputs), Ok(evaluation)) => (outputs.iter().map(Tensor::as_pairs).collect::<Vec<_>>(), evaluation),
            (Err(error), Ok(_)) if error.kind() == ErrorKind::Runtime => {
                bail!(Internal, "the interpreter succeeds, but compiled code fails: {error}")
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };

        let reshaped = evaluation.outputs().iter().zip(&outputs).position(|(a, b)| a.shape() != b.shape());
        if let Some(position) = reshaped {
            let (name, found, expected) =
                (self.outputs()[position].name(), &outputs[position], &evaluation.outputs()[position]);
            bail!(Runtime, "output `{name}` is {found:?}, but the interpreter gives {expected:?}");
        }
        let comparisons: Vec<_> = evaluation.outputs().iter().zip(&outputs).map(|(a, b)| compare(a, b)).collect();
        let mut check = Check { errors: comparisons.iter().map(|(error, _)| *error).collect(), difference: None };
        if comparisons.iter().all(|(_, first)| first.is_none()) {
            return Ok(check);
        }
        let module = executable.module();
        for step in Step::walk(&module.body) {
            let (written, kernel): (&[BufferId], _) = match step {
                Step::Run(launch) => {
                    let ops: Vec<&str> = launch.origins.iter().map(|&origin| &*module.origins[origin].op).collect();
                    (launch.writes(), format!("{} ({})", module.kernels[launch.kernel].kernel.name, ops.join(", ")))
                }
                Step::Copy { to, .. } => (std::slice::from_ref(to), "a copy".into()),
                Step::If { .. } | Step::While { .. } | Step::Bind(_) => continue,
            };
            for &buffer in written {
                let (expected, found) = match module.outputs.iter().position(|&output| output == buffer) {
                    Some(position) => (Some(&evaluation.outputs()[position]), Some(outputs[position].clone())),
                    None if loops.tables.buffers.is_valid(buffer) => {
                        (evaluation.tensor(buffer), runner.inspect(buffer)?)
                    }
                    None => continue,
                };
                let same_type = |(a, b): &(&Tensor, Tensor)| (a.dtype(), a.shape()) == (b.dtype(), b.shape());
                let Some((expected, found)) = expected.zip(found).filter(same_type) else { continue };
                if let (_, Some((position, expected, value))) = compare(expected, &found) {
                    let (name, index) = (module.buffers[buffer].name.clone(), unravel(position, found.shape()));
                    check.difference = Some(Difference { value: name, kernel, index, expected, found: value });
                    return Ok(check);
                }
            }
        }
        bail!(Internal, "an output differs, but nothing writes it")
    }
}

fn call_host(
    settings: &Settings,
    name: &str,
    operands: &[Tensor],
    results: &[(DType, Vec<usize>)],
) -> Result<Vec<Tensor>> {
    let function = settings.functions.get(name).ok_or_else(|| error!(Host, "there is no host function `{name}`"))?;
    let memory = results.iter().map(|(dtype, shape)| Allocation::zeroed(Tensor::byte_size(*dtype, shape)?));
    let mut memory = memory.collect::<Result<Vec<_>>>()?;
    let views =
        results.iter().zip(&mut memory).map(|((dtype, shape), it)| ViewMut::from_bytes(*dtype, shape, it.as_mut()));
    function(&operands.iter().map(Tensor::view).collect::<Vec<_>>(), &mut views.collect::<Result<Vec<_>>>()?)?;
    results.iter().zip(memory).map(|((dtype, shape), bytes)| Tensor::from_storage(*dtype, shape, bytes)).collect()
}
