//! Random graphs through the whole pipeline, on each tier and on one and two threads, against the interpreter.
//!
//! `TENLIFT_RANDOM_SEEDS=FIRST..END` chooses the cases. A failure is cut down before it is shown. With `--nocapture`
//! each seed is printed first, which names the culprit if compiled code touches a guard page.

mod arguments;
mod case;
mod generate;
mod guarded;
mod kept;
mod oracle;

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlift::{ErrorKind, Model, Options, Program, Result, Tensor, Type};

use case::{Built, Case, Source, Supply, Transform, is_plain};
use generate::Generator;
use guarded::Guarded;
use oracle::{Oracle, same};

/// `work`, with a panic as an error.
fn caught<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", message.unwrap_or_default()))
    })
}

fn run(built: &Built, options: Options, like: &[Tensor], guard_at_start: bool) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> =
        built.inputs.iter().map(|(tensor, supply)| Guarded::input(tensor, *supply, guard_at_start)).collect();
    let mut outputs: Vec<_> = like.iter().map(|tensor| Guarded::output(tensor.dtype(), tensor.shape())).collect();
    let program = Program::new(&Model::from(built.graph.clone()), &options)?;
    let views: Vec<_> = inputs.iter().map(Guarded::view).collect();
    program.call_into(&views, &mut outputs.iter_mut().map(Guarded::view_mut).collect::<Vec<_>>())?;
    outputs.iter().map(|output| output.view().to_tensor()).collect()
}

/// Whether the case could be tried, or how it fails. A transform may refuse an op, or lead it to an error.
fn check(case: &Case) -> Result<bool, String> {
    caught(|| {
        let prepared = case.build().and_then(|built| {
            let oracle = Oracle::new(
                &built.graph,
                built.inputs.iter().map(|(tensor, _)| tensor.clone()).collect(),
                case.winograd,
            )?;
            Ok((built, oracle))
        });
        let (built, mut oracle) = match prepared {
            Ok(prepared) => prepared,
            Err(error) if error.kind() == ErrorKind::Internal => return Err(format!("before compiling: {error}")),
            Err(_) => return Ok(false),
        };
        let sizes = Model::from(built.graph.clone()).sizes();
        let options =
            sizes.iter().zip(case.hint.iter().cycle()).fold(Options::new(), |it, (size, &hint)| it.hint(size, hint));
        for isa in crate::support::tiers() {
            let options = options.clone().isa(isa).winograd(case.winograd);
            let fail = |error| format!("{isa:?}: {error}");
            let outputs =
                run(&built, options.clone().threads(1).guard_pages(true), oracle.expected(), false).map_err(fail)?;
            oracle.judge(&outputs).map_err(|error| format!("{isa:?}: {error}"))?;
            // Without guards between them, intermediate buffers share the arena as they do in real use.
            let again = run(&built, options.threads(2), oracle.expected(), true).map_err(fail)?;
            if !outputs.iter().zip(&again).all(|(a, b)| a.scalars().zip(b.scalars()).all(|(a, b)| same(a, b))) {
                return Err(format!("{isa:?}: two threads give other bits than one"));
            }
        }
        Ok(true)
    })
}

/// The cases that are one step simpler.
fn simpler(case: &Case) -> Vec<Case> {
    let mut cases = Vec::new();
    let live: Vec<usize> = (0..case.slots.len()).filter(|&position| case.live()[position]).collect();
    let steps = || live.iter().copied().filter(|&position| matches!(case.slots[position].source, Source::Step(_)));
    cases.extend((case.transform != Transform::None).then(|| Case { transform: Transform::None, ..case.clone() }));
    cases.extend(
        steps().filter(|&step| case.outputs != [step]).map(|step| Case { outputs: vec![step], ..case.clone() }),
    );
    for dropped in (0..case.outputs.len()).filter(|_| case.outputs.len() > 2) {
        cases.push(case.clone());
        cases.last_mut().unwrap().outputs.remove(dropped);
    }
    for &position in live.iter().rev().filter(|position| !case.outputs.contains(position)) {
        let slot = &case.slots[position];
        if !matches!(slot.source, Source::Input(Supply::Dense)) {
            let ty = if slot.ty.shape.iter().all(is_plain) { slot.ty.clone() } else { Type::of(&slot.tensor) };
            cases.push(case.clone());
            let slot = &mut cases.last_mut().unwrap().slots[position];
            (slot.source, slot.ty) = (Source::Input(Supply::Dense), ty);
        }
    }
    cases.extend((!case.fixed).then(|| Case { fixed: true, ..case.clone() }));
    cases.extend(case.winograd.then(|| Case { winograd: false, ..case.clone() }));
    cases.extend(case.hint.map(|_| Case { hint: None, ..case.clone() }));
    cases
}

/// As [`check`], with the simplest failing case that can be found in the error.
fn check_and_shrink(mut case: Case) -> Result<bool, String> {
    let mut error = match check(&case) {
        Err(error) => error,
        passed => return passed,
    };
    while let Some(found) = simpler(&case).into_iter().find_map(|case| Some((check(&case).err()?, case))) {
        (error, case) = found;
    }
    Err(format!("{error}\n{case}"))
}

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    let seeds = std::env::var("TENLIFT_RANDOM_SEEDS").unwrap_or("0..240".into());
    let (first, end) = seeds.split_once("..").expect("TENLIFT_RANDOM_SEEDS is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (mut tried, mut failures) = (0, Vec::new());
    for seed in seeds.clone() {
        println!("seed {seed}");
        let case = caught(|| Generator::new(seed).graph().map_err(|error| error.to_string()));
        match case.and_then(|case| if case.outputs.is_empty() { Ok(false) } else { check_and_shrink(case) }) {
            Ok(was_tried) => tried += u64::from(was_tried),
            Err(error) => {
                println!("FAILED {seed}: {error}");
                failures.push(seed);
            }
        }
    }
    println!("{tried} of {} cases were tried and passed", seeds.end - seeds.start);
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    assert!(10 * (tried + 2) >= 9 * (seeds.end - seeds.start), "too many cases are refused");
}

#[test]
fn the_generator_reaches_every_op() {
    for (_, op) in tenlift::registry().iter() {
        let accepts = |seed| {
            let mut generator = Generator::new(seed);
            generator.budget = 100;
            let x = generator.operand_for(&op.name);
            generator.try_op(&op.name, x).unwrap().is_some()
        };
        assert!((0..200).any(accepts), "no arguments were found for `{}`: add a rule to random/arguments.rs", op.name);
    }
}
