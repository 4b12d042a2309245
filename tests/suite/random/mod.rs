//! Random graphs through the whole pipeline, on each tier and on one and two threads, against the interpreter.
//!
//! `TENLIFT_RANDOM_SEEDS=FIRST..END` chooses the cases, small and large. A failure is cut down before it is shown. With
//! `--nocapture` each seed is printed first, which names the culprit if compiled code touches a guard page.

mod allowance;
mod arguments;
mod backward;
mod case;
mod generate;
mod guarded;
mod kept;
mod oracle;
mod replay;
mod updates;
mod work;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlift::{ErrorKind, Input, Model, Options, Program, Result, Tensor, Type};

use case::{Built, Case, Source, Supply, Transform, is_plain};
use generate::Generator;
use guarded::Guarded;
use oracle::{Oracle, all_same};

/// `work`, with a panic as an error.
fn caught<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", message.unwrap_or_default()))
    })
}

/// Runs `built` into outputs like these. With `in_place`, each that has the type of a dense input is that input's memory.
fn run(built: &Built, options: Options, like: &[Tensor], guard_at_start: bool, in_place: bool) -> Result<Vec<Tensor>> {
    let guarded = |(tensor, supply): &(Tensor, Supply)| Guarded::input(tensor, *supply, guard_at_start);
    let inputs: Vec<_> = built.inputs.iter().map(guarded).collect();
    let mut given: Vec<Input> = inputs.iter().map(|input| input.view().into()).collect();
    let mut outputs: Vec<_> = like.iter().map(|tensor| Guarded::output(tensor.dtype(), tensor.shape())).collect();
    for (position, output) in outputs.iter_mut().enumerate().filter(|_| in_place) {
        let fits = |at: &usize| {
            matches!(given[*at], Input::View(_)) && Type::of(&built.inputs[*at].0) == Type::of(&like[position])
        };
        if let Some(at) = (0..given.len()).find(fits) {
            output.view_mut().copy_from(inputs[at].view())?;
            given[at] = Input::Output(position);
        }
    }
    let program = Program::new(&Model::from(built.graph.clone()), &options)?;
    program.call_in_place(&given, &mut outputs.iter_mut().map(Guarded::view_mut).collect::<Vec<_>>())?;
    outputs.iter().map(|output| output.view().to_tensor()).collect()
}

/// Whether the case could be tried, or how it fails. A transform may refuse an op.
fn check(case: &Case) -> Result<bool, String> {
    caught(|| match case.build() {
        Ok(built) => check_built(&built, case.hint).map(|()| true),
        Err(error) if error.kind() == ErrorKind::Unsupported && case.transform != Transform::None => Ok(false),
        Err(error) => Err(format!("while building: {error}")),
    })
}

fn check_built(built: &Built, hint: Option<usize>) -> Result<(), String> {
    let inputs = built.inputs.iter().map(|(tensor, _)| tensor.clone()).collect();
    let mut oracle = Oracle::new(&built.reference, inputs).map_err(|error| format!("in the interpreter: {error}"))?;
    let sizes = Model::from(built.graph.clone()).sizes();
    let options = sizes.iter().zip(hint.iter().cycle()).fold(Options::new(), |it, (size, &hint)| it.hint(size, hint));
    for isa in crate::support::tiers() {
        let options = options.clone().isa(isa).threads(1);
        let first = run(built, options.clone().guard_pages(true), oracle.expected(), false, false);
        oracle.judge(&first, &options).map_err(|error| format!("{isa:?}: {error}"))?;
        // Without guards between them, intermediate buffers share the arena as they do in real use.
        match (first, run(built, options.threads(2), oracle.expected(), true, false)) {
            (Ok(first), Ok(again)) if all_same(&first, &again) => {}
            (Err(first), Err(again)) if first.kind() == again.kind() => {}
            _ => return Err(format!("{isa:?}: two threads give another result than one")),
        }
    }
    if oracle.expected().iter().any(|output| built.inputs.iter().any(|input| Type::of(&input.0) == Type::of(output))) {
        let options = options.threads(2);
        let found = run(built, options.clone(), oracle.expected(), false, true);
        oracle.judge(&found, &options).map_err(|error| format!("in place: {error}"))?;
    }
    work::is_not_multiplied(built, hint)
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
    cases.extend((case.computed != 0).then(|| Case { computed: 0, ..case.clone() }));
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

/// The seeds of the large cases, unless others are chosen.
const LARGE_SEEDS: Range<u64> = 0..120;

fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("TENLIFT_RANDOM_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("TENLIFT_RANDOM_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

fn check_seeds(usual: Range<u64>, generator: fn(u64) -> Generator) {
    /// Cutting a failure down takes long, and a few are enough to go on.
    const MOST_FAILURES: usize = 3;
    let seeds = seeds(usual);
    let (mut tried, mut failures) = (0, Vec::new());
    for seed in seeds.clone() {
        println!("seed {seed}");
        let case = caught(|| generator(seed).graph().map_err(|error| error.to_string()));
        match case.and_then(|case| if case.outputs.is_empty() { Ok(false) } else { check_and_shrink(case) }) {
            Ok(was_tried) => tried += u64::from(was_tried),
            Err(error) => {
                println!("FAILED {seed}: {error}");
                failures.push(seed);
                assert!(
                    failures.len() < MOST_FAILURES,
                    "these seeds fail, and later ones were not tried: {failures:?}"
                );
            }
        }
    }
    println!("{tried} of {} cases were tried and passed", seeds.end - seeds.start);
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    assert!(20 * (tried + 2) >= 19 * (seeds.end - seeds.start), "too many cases are refused");
}

#[test]
fn small_programs_agree_with_the_interpreter() {
    check_seeds(0..400, Generator::new);
}

#[test]
fn large_programs_agree_with_the_interpreter() {
    check_seeds(LARGE_SEEDS, Generator::large);
}

#[test]
fn large_programs_reach_what_small_ones_do_not() {
    let cases = LARGE_SEEDS.filter_map(|seed| Generator::large(seed).graph().unwrap().build().ok());
    let schedules: Vec<String> = cases.map(|built| crate::support::assert_steps_replay(&built.graph.into())).collect();
    let signs =
        ["parallel(", "interleaved(", "packed once", "panels", "_tiles", "_blocks", "partial", "dot_pairs", "prefetch"];
    let counts = signs.map(|sign| (sign, schedules.iter().filter(|schedule| schedule.contains(sign)).count()));
    println!("{counts:?}");
    assert!(counts.iter().all(|&(_, count)| count >= 3), "{counts:?}");
}

#[test]
fn many_programs_compute_sizes() {
    let cases = (0..100).filter_map(|seed| Generator::new(seed).graph().unwrap().build().ok());
    assert!(cases.filter(|built| built.graph.to_string().contains("size count")).count() >= 8);
}

#[test]
fn the_generator_reaches_every_op() {
    for op in tenlift::registry().ops() {
        let accepts = |seed| {
            let mut generator = Generator::new(seed);
            generator.budget = 100;
            let x = generator.operand_for(&op.name);
            generator.try_op(&op.name, x).unwrap().is_some()
        };
        assert!((0..200).any(accepts), "no arguments were found for `{}`: add a rule to random/arguments.rs", op.name);
    }
}
