//! The arena, on random launches: what is alive together is apart at any sizes, and what is dead is reused.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::{DType, Int};
use tenlift_loops::{Buffer, BufferId, Step};
use tenlift_schedule::{Home, Launch, Module, Plan, plan};

fn launch(module: &mut Module, reads: &[BufferId], size: Int) -> (Step<Launch>, BufferId) {
    let written = module.buffers.push(Buffer::new("t", DType::U8, vec![size]));
    let buffers = [reads, &[written]].concat();
    (
        Step::Run(Launch { kernel: 0, buffers, read_count: reads.len(), faults: Vec::new(), origins: Vec::new() }),
        written,
    )
}

/// Launches and loops. Each reads some of `visible`, which a loop's body adds to only for itself.
fn random_steps(
    module: &mut Module,
    mut visible: Vec<BufferId>,
    generator: &mut SmallRng,
    depth: u32,
) -> Vec<Step<Launch>> {
    let mut steps = Vec::new();
    for _ in 0..30 >> depth {
        let mut pick = || visible[visible.len() - 1 - generator.random_range(0..visible.len().min(9))];
        let reads = [pick(), pick()];
        if depth < 2 && generator.random_ratio(1, 10) {
            let body = random_steps(module, visible.clone(), generator, depth + 1);
            steps.push(Step::While { condition: reads[0], body });
            continue;
        }
        let factor = [Int::ONE, Int::symbol("A"), Int::symbol("B")][generator.random_range(0..3)].clone();
        let (step, written) = launch(module, &reads, factor * Int::from(generator.random_range(1..500)));
        steps.push(step);
        visible.push(written);
    }
    steps
}

fn stack(plan: &Plan, a: i64, b: i64) -> (u64, Vec<(u64, u64)>) {
    let value = |symbol: &tenlift_core::Symbol| Some(if symbol.name() == "A" { a } else { b });
    let mut spans = Vec::new();
    (plan.stack(0, |block| plan.blocks[block].bytes.evaluate_sizes(value).unwrap() as u64, &mut spans), spans)
}

/// Marks each line of the arena with the buffer that wrote it, running each loop twice.
fn play(steps: &[Step<Launch>], lines_of: &dyn Fn(BufferId) -> std::ops::Range<usize>, arena: &mut [Option<BufferId>]) {
    let read =
        |arena: &[Option<BufferId>], buffer| assert!(arena[lines_of(buffer)].iter().all(|&it| it == Some(buffer)));
    for step in steps {
        match step {
            Step::Run(launch) => {
                launch.writes().iter().for_each(|&buffer| arena[lines_of(buffer)].fill(Some(buffer)));
                launch.buffers.iter().for_each(|&buffer| read(arena, buffer));
            }
            Step::While { condition, body } => (0..2).for_each(|_| {
                play(body, lines_of, arena);
                read(arena, *condition);
            }),
            Step::Copy { .. } | Step::If { .. } | Step::Bind(_) => unreachable!("none is generated"),
        }
    }
}

#[test]
fn live_buffers_never_overlap_at_any_sizes() {
    for seed in 0..100 {
        let mut module = Module::default();
        module.inputs.push(module.buffers.push(Buffer::new("x", DType::U8, Vec::new())));
        let inputs = module.inputs.clone();
        module.body = random_steps(&mut module, inputs, &mut SmallRng::seed_from_u64(seed), 0);
        let plan = plan(&module);
        plan.verify(&module).unwrap();
        for (a, b) in [(64, 64), (1, 90), (90, 0)] {
            let (total, spans) = stack(&plan, a, b);
            let lines_of = |buffer| match plan.homes[buffer] {
                Home::Arena(block) => spans[block].0 as usize / 64..spans[block].1 as usize / 64,
                _ => 0..0,
            };
            play(&module.body, &lines_of, &mut vec![None; total as usize / 64]);
        }
    }
}

#[test]
fn a_chain_takes_the_room_of_two_links() {
    let mut module = Module::default();
    let mut last = Vec::new();
    for _ in 0..10_000 {
        let (step, written) = launch(&mut module, &last, Int::symbol("A") * Int::from(64));
        module.body.push(step);
        last = vec![written];
    }
    assert_eq!(stack(&plan(&module), 1000, 0).0, 2 * 64_000);
}
