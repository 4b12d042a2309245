//! Fusion and the automatic schedule, at sizes large enough to set off each of their rules.
//!
//! A case is a graph in `tests/fusion`. Its comments give the launches that a call takes, and say `snapshot` if its
//! schedule is pinned. `weight f32[..]` stands for a constant of random elements.

use tenlift::{DType, ErrorKind, Format, Model, Options, Program, Stage, Tensor};

use crate::support::{
    assert_matches_interpreter, assert_steps_replay, compile, model, random, random_inputs, repository, stage,
    steps_in, views, with_weights,
};

struct Case {
    name: String,
    text: String,
    model: Model,
}

fn cases() -> impl Iterator<Item = Case> {
    let mut paths: Vec<_> = repository("tests/fusion").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "tl"));
    paths.sort();
    assert!(!paths.is_empty());
    paths.into_iter().map(|path| {
        let text = std::fs::read_to_string(&path).unwrap();
        Case { name: path.file_stem().unwrap().to_string_lossy().into(), model: model(&with_weights(&text)), text }
    })
}

fn launches(model: &Model) -> usize {
    let plan = stage(model, Stage::Plan);
    plan.lines().filter(|line| line.contains("= launch") && !line.starts_with("    ")).count()
}

#[test]
fn cases_match_the_interpreter() {
    for case in cases() {
        let names = case.model.sizes();
        // Each symbol is in turn 1, short of a tile, and past a block.
        for turn in 0..if names.is_empty() { 1 } else { 3 } {
            let sizes: Vec<_> = names.iter().zip(turn..).map(|(name, at)| (&**name, [1, 5, 67, 3][at % 4])).collect();
            println!("{} at {sizes:?}", case.name);
            assert_matches_interpreter(&case.model, &views(&random_inputs(&case.model, &sizes)));
        }
    }
}

#[test]
fn cases_take_their_launches_and_are_vectorised() {
    let mut wrong = Vec::new();
    for case in cases() {
        let stated = case.text.split_once("# launches: ").unwrap().1.split([',', '\n']).next().unwrap();
        let (taken, scheduled) = (launches(&case.model), stage(&case.model, Stage::Scheduled));
        if taken.to_string() != stated {
            wrong.push(format!("{} takes {taken} launches", case.name));
        }
        // The last kernel does the bulk of each case's work, unless the loops over terms of another do.
        let wide = |line: &str| line.ends_with("# avx2");
        let last = scheduled.rsplit("\nkernel ").next().unwrap();
        if !last.lines().any(|line| line.contains("vector(") && wide(line))
            || scheduled.lines().any(|line| line.contains("unrolled(") && !wide(line))
        {
            wrong.push(format!("{} has a hot loop that is not vectorised", case.name));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn schedules() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(repository("tests/fusion/scheduled"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for case in cases().filter(|case| case.text.contains(", snapshot")) {
        settings.bind(|| insta::assert_snapshot!(case.name.as_str(), stage(&case.model, Stage::Scheduled)));
    }
}

#[test]
fn the_printed_schedule_of_each_case_gives_its_loops() {
    cases().for_each(|case| drop(assert_steps_replay(&case.model)));
}

#[test]
fn a_printed_schedule_can_be_changed() {
    let model = model("graph g(%a: f32[100, 300], %b: f32[300, 70]) { %y = matmul(%a, %b) return %y }");
    let scheduled = |options: &Options| Program::new(&model, options)?.dump(&[Stage::Scheduled], Format::Text, None);
    let automatic = scheduled(&Options::new()).unwrap();
    let [(kernel, steps)] = steps_in(&automatic)[..] else { panic!("{automatic}") };
    let (before, rest) = steps.rsplit_once("interleave(").unwrap();
    let (rows, after) = rest.split_once(", ").map(|(rows, rest)| (rows, rest.split_once(')').unwrap().1)).unwrap();

    let changed = Options::new().schedule(kernel, &format!("{before}interleave({rows}, 3){after}"));
    assert!(scheduled(&changed).unwrap().contains("interleaved(3)") && !automatic.contains("interleaved(3)"));
    let check = Program::new(&model, &changed).unwrap().check(&views(&random_inputs(&model, &[]))).unwrap();
    assert!(check.difference.is_none(), "{check:?}");

    for (kernel, steps, reason) in [
        (kernel, "parallelize(k)", "can reduce into the same element"),
        (kernel, "split(i9, 4)", "no loop named `i9`"),
        (kernel, "split(k, Q)", "no size or loop named `Q`"),
        (kernel, "splat(k)", "no primitive `splat`"),
        ("k7", "", "the kernels are k0_matmul"),
    ] {
        let refusal = scheduled(&Options::new().schedule(kernel, steps)).unwrap_err();
        assert!(refusal.kind() == ErrorKind::Schedule && refusal.message().contains(reason), "{refusal}");
    }
}

#[test]
fn an_operand_of_a_contraction_may_be_any_expression() {
    let scope = tenlift::loops::Scope::new("dequantised");
    let (x, codes) = (scope.placeholder("x", DType::F32, [40, 96]), scope.placeholder("codes", DType::U8, [96, 50]));
    let scales = scope.placeholder("scales", DType::F32, [3, 50]);
    let y = scope.reduce("y", [40, 50], tenlift::loops::Reducer::Sum, [96], |i, k| {
        x.at([i[0], k[0]]).max(0.0) * ((codes.at([k[0], i[1]]).cast(DType::F32) - 8.0) * scales.at([k[0] / 32, i[1]]))
    });
    let model = scope.finish(&[y]).unwrap().model().unwrap();
    let steps = assert_steps_replay(&model);
    assert!(
        ["pack(total, left", "pack(total, right", "interleave("].iter().all(|step| steps.contains(step)),
        "{steps}"
    );
    assert_matches_interpreter(&model, &views(&random_inputs(&model, &[])));
}

#[test]
fn attention_keeps_only_a_block_of_scores() {
    let program = compile(
        "graph g(%q: f32[2, 1024, 32], %k: f32[2, 1024, 32], %v: f32[2, 1024, 32]) {
           %o = attention(%q, %k, %v)
           return %o
         }",
    );
    let mut context = program.context();
    context.call(&views(&random_inputs(program.model(), &[]))).unwrap();
    let scores_of_one_head = 1024 * 1024 * 4;
    assert!(context.scratch_bytes() < scores_of_one_head / 2, "{} bytes", context.scratch_bytes());
}

#[test]
fn repeated_layers_share_a_kernel() {
    let layer =
        |n: usize| format!("%w{n} = weight f32[300, 300]\n%y{n} = matmul(%x{n}, %w{n})\n%x{} = tanh(%y{n})\n", n + 1);
    let text = format!("graph g(%x0: f32[64, 300]) {{\n{}return %x3\n}}", (0..3).map(layer).collect::<String>());
    let model = model(&with_weights(&text));
    assert_eq!(launches(&model), 3);
    // One kernel packs every weight, and one is every layer.
    assert_eq!(stage(&model, Stage::Fused).matches("\nkernel ").count(), 2);
}

#[test]
fn long_sums_keep_their_precision() {
    for (shape, axis, sizes) in [("N", 0, vec![1 << 22]), ("4, N", 1, vec![4, 1 << 20]), ("N, 8", 0, vec![1 << 19, 8])]
    {
        let program = compile(&format!("graph g(%x: f32[{shape}]) {{ %s = sum(%x, axis={axis}) return %s }}"));
        let input = Tensor::from_fn(DType::F32, &sizes, |_| 0.1f32.into()).unwrap();
        let expected = f64::from(0.1f32) * sizes[axis] as f64;
        for sum in program.call(&[input.view()]).unwrap()[0].to_vec::<f64>() {
            assert!((sum / expected - 1.0).abs() < 1e-5, "[{shape}]: {sum} is not {expected}");
        }
    }
}

#[test]
fn a_product_used_twice_is_not_contracted() {
    let program = compile(
        "graph g(%x: f32[4, 1]) { %p = multiply(%x, 1e20) %m = max(%p, axis=1, keepdims=true) %d = subtract(%p, %m) return %d }",
    );
    let differences = program.call(&[random(DType::F32, &[4, 1], 1).view()]).unwrap()[0].to_vec::<f32>();
    assert_eq!(differences, [0.0; 4]);
}

#[test]
fn results_do_not_depend_on_the_threads() {
    for case in cases().filter(|case| case.model.sizes().is_empty()) {
        let inputs = random_inputs(&case.model, &[]);
        let [one, three] = [1, 3].map(|threads| {
            let outputs = case.model.compile(&Options::new().threads(threads)).unwrap().call(&views(&inputs)).unwrap();
            outputs.iter().map(|output| output.bytes().to_vec()).collect::<Vec<_>>()
        });
        assert!(one == three, "{}", case.name);
    }
}

/// The results of `model` on `image`, with and without Winograd's method.
fn both_ways(model: &tenlift::Model, image: &Tensor) -> [Vec<f32>; 2] {
    let program = |winograd| model.compile(&Options::new().winograd(winograd)).unwrap();
    [true, false].map(|winograd| program(winograd).call(&[image.view()]).unwrap()[0].to_vec())
}

#[test]
fn winograd_keeps_an_outlier_to_its_own_windows() {
    for case in cases().filter(|case| case.name.starts_with("winograd")) {
        let plain = random_inputs(&case.model, &[]).remove(0);
        let [fast, direct] = both_ways(&case.model, &plain);
        assert!(fast != direct, "{} does not use Winograd's method", case.name);
        for outlier in [f32::NAN, f32::INFINITY, f32::MIN, -9999.0, 1e9] {
            // Corners, edges and insides of tiles, in several channels.
            let mut image = plain.to_vec::<f32>();
            (0..6).for_each(|step| image[(plain.len() - 1) * step / 5] = outlier);
            let [fast, direct] = both_ways(&case.model, &Tensor::from_slice(plain.shape(), &image).unwrap());
            for (at, (fast, direct)) in fast.into_iter().zip(direct).enumerate() {
                let close = (fast - direct).abs() <= 1e-4 * direct.abs().max(1.0);
                assert!(
                    close || fast == direct || fast.is_nan() && direct.is_nan(),
                    "{outlier} at {at}: {fast}, {direct}"
                );
            }
        }
    }
}

#[test]
fn winograd_keeps_an_outlier_from_filters_that_weigh_unevenly() {
    // Each rule takes an ordinary value and its place: a filter, a channel and a row, or the image's channel and row.
    type Rule = fn(f32, [usize; 3]) -> f32;
    let loud_channel: Rule = |x, [_, channel, _]| if channel == 0 { 1e15 } else { x };
    let rules: [(&str, Rule, Rule); 4] = [
        ("one filter reads a channel", |w, [o, c, _]| if c == 0 && o > 0 { 0.0 } else { w }, loud_channel),
        ("no filter reads a channel", |w, [_, c, _]| if c == 0 { 0.0 } else { w }, loud_channel),
        ("one weight is huge", |w, at| if at == [0, 0, 1] { 1e9 } else { w }, |x, _| x),
        ("the last row is masked", |w, at| if at[2] == 2 { 0.0 } else { w }, |x, at| if at[2] > 17 { 1e8 } else { x }),
    ];
    let filled = |shape: [usize; 4], rule: Rule| {
        let place =
            |at: usize| [at / shape[3] / shape[2] / 32, at / shape[3] / shape[2] % 32, at / shape[3] % shape[2]];
        let ordinary = |at: usize| (at * at % 1009) as f32 / 1009.0 - 0.5;
        (0..shape.iter().product()).map(|at| rule(ordinary(at), place(at))).collect::<Vec<f32>>()
    };
    for (name, weight, input) in rules {
        let b = tenlift::Builder::new("filter", tenlift::registry());
        let x = b.input("x", tenlift::Type::new(tenlift::DType::F32, [1, 32, 34, 34])).unwrap();
        let w = b.constant(Tensor::from_slice(&[32, 32, 3, 3], &filled([32, 32, 3, 3], weight)).unwrap());
        b.output("y", tenlift::Ops::convolution(&b, x, w, None::<tenlift::Value>, [1], [0], [1], 1).unwrap()).unwrap();
        let mut image = filled([1, 32, 34, 34], input);
        image[(5 * 34 + 9) * 34 + 9] = 1e8;
        let [fast, direct] =
            both_ways(&b.finish().unwrap().into(), &Tensor::from_slice(&[1, 32, 34, 34], &image).unwrap());
        // The first 17 rows of every filter but the first.
        for at in (32 * 32..direct.len()).filter(|at| at / 32 % 32 < 17) {
            let (fast, direct) = (fast[at], direct[at]);
            assert!((fast - direct).abs() <= 1e-4 * direct.abs().max(1.0), "{name}: {fast}, not {direct}, at {at}");
        }
    }
}

#[test]
fn an_input_that_a_loop_multiplies_by_is_packed_before_it() {
    let b = tenlift::Builder::new("recur", tenlift::registry());
    let matrix = |name, rows: usize| b.input(name, tenlift::Type::new(tenlift::DType::F32, [rows, 40])).unwrap();
    let (state, weights, zero) = (matrix("state", 9), matrix("weights", 40), b.scalar(0i64));
    let step = |it: &[tenlift::Value]| {
        use tenlift::Ops;
        Ok([b.add(it[0], 1)?, b.tanh(b.matmul(it[1], weights, false, false)?)?].into_iter().collect())
    };
    let results = b.while_loop(&[zero, state], |it| tenlift::Ops::less(&b, it[0], 2), step).unwrap();
    b.output("y", results[1]).unwrap();
    let model = tenlift::Model::from(b.finish().unwrap());
    let plan = crate::support::stage(&model, tenlift::Stage::Plan);
    assert!(plan.find("weights_packed = launch").is_some_and(|at| Some(at) < plan.find(" while ")), "{plan}");
    let inputs = crate::support::random_inputs(&model, &[]);
    crate::support::assert_matches_interpreter(&model, &crate::support::views(&inputs));
}
