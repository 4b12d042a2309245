//! Compiling ahead of time. Objects are linked into C programs, many to a program, and compared with the JIT.

mod harness;

use std::fs;

use harness::{ARM, Batch, HERE, Machine};
use tenlift::{DType, Element, Error, ErrorKind, Int, Isa, Model, Ops, Options, Tensor, Type, View};
use tenlift_core::{Architecture, Target};

use crate::support::{model, random_inputs, repository, with_weights};

const ARM_TRIPLE: &str = "aarch64-unknown-linux-gnu";

fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(&[elements.len()], elements).unwrap()
}

fn scalar<T: Element>(element: T) -> Tensor {
    Tensor::from_slice(&[], &[element]).unwrap()
}

fn options() -> Options {
    Options::new().threads(1)
}

/// The graphs in these folders of `tests`, each to be called with all its sizes set to each of `lengths`.
fn cases(folders: &[&str], options: &Options, lengths: &[usize]) -> Batch {
    let (mut batch, mut count) = (Batch::new(), 0);
    for path in folders.iter().flat_map(|folder| repository("tests").join(folder).read_dir().unwrap()) {
        let path = path.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "tl") {
            let model = model(&with_weights(&fs::read_to_string(&path).unwrap()));
            let names = model.sizes();
            let calls = lengths.iter().take(if names.is_empty() { 1 } else { lengths.len() }).map(|&length| {
                let inputs = random_inputs(&model, &Vec::from_iter(names.iter().map(|name| (name.as_str(), length))));
                // Zeros would end every division in an error.
                let positive = |it: &Tensor| Vec::from_iter(it.to_vec::<i32>().iter().map(|element| element + 1));
                let change = |it: &Tensor| Tensor::from_slice(it.shape(), &positive(it)).unwrap();
                inputs.into_iter().map(|it| if it.dtype() == DType::I32 { change(&it) } else { it }).collect()
            });
            batch.add(&format!("case_{}", path.file_stem().unwrap().display()), &model, options, calls);
            count += 1;
        }
    }
    assert!(count > 1);
    batch
}

#[test]
fn every_op_gives_what_the_jit_does() {
    assert_eq!(cases(&["ops"], &options(), &[19]).assert_matches_jit(HERE, &options()), [""; 0]);
}

#[test]
fn every_schedule_gives_what_the_jit_does() {
    cases(&["fusion", "tiers"], &options(), &[67, 1]).assert_matches_jit(HERE, &options());
}

/// The networks' weights are packed here, in the layout of the other processor.
#[test]
fn objects_for_arm_give_what_the_jit_does_here() {
    let batch = cases(&["ops", "tiers"], &options().target(ARM_TRIPLE).isa(Isa::Neon), &[19]);
    if ARM.is_installed() {
        assert_eq!(batch.assert_matches_jit(ARM, &options()), [""; 0]);
    }
}

/// Control flow, checks, sizes that depend on data, and faults.
fn plans(options: &Options) -> Batch {
    let (mut batch, x) = (Batch::new(), || vector(&[3f32, -1.0, 8.0, 0.5, -2.0]));
    let mut add = |name, text: &str, calls: &[Vec<Tensor>]| batch.add(name, &model(text), options, calls.to_vec());
    add(
        "halve",
        "graph(%x: f32[N], %limit: f32[]) {
            %y, %steps = while (%v = %x, %i = 0) { %top = max(%v) %more = greater(%top, %limit) return %more }
                do { %half = mul(%v, 0.5) %next = add(%i, 1) return %half, %next }
            %moved = greater(%steps, 0)
            %z = if %moved { return %y } else { %zero = full([N], 0.0) return %zero }
            return %z, %steps }",
        &[vec![x(), scalar(0.3f32)], vec![x(), scalar(9f32)]],
    );
    let odd_bools = Tensor::from_storage(DType::Bool, &[3], [0u8, 7, 255]).unwrap();
    add(
        "flags",
        "graph(%a: bool[N], %flip: bool[]) { %b = if %flip { %c = logical_not(%a) return %c } else { return %a } return %b }",
        &[vec![odd_bools.clone(), scalar(true)], vec![odd_bools, scalar(false)]],
    );
    add(
        "branch_check",
        "graph(%x: f32[N], %wanted: bool[]) {
            %y = if %wanted { %w = strided_slice(%x, starts=[2], shape=[(N - 6) // 2 + 1], steps=[2]) %s = sum(%w) return %s }
                else { return f32(-1) }
            return %y }",
        &[vec![vector(&[1f32; 9]), scalar(true)], vec![vector(&[1f32]), scalar(false)], vec![vector(&[1f32]), scalar(true)]],
    );
    add(
        "head",
        "graph(%x: f32[S], %n: i32[] = N) { %y = slice(%x, axis=0, stop=N) %z = iota(N % 3) return %y, %z }",
        &[vec![x(), scalar(4i32)], vec![x(), scalar(-1i32)]],
    );
    add(
        "lookup",
        "graph(%x: f32[N], %at: i64[M], %by: i64[]) { %q = floor_divide(%at, %by) %y = gather(%x, %q) return %y }",
        &[[4, 1], [40, 1], [4, 0]].map(|[at, by]: [i64; 2]| vec![x(), vector(&[0, at]), scalar(by)]),
    );
    let many = Tensor::from_fn(DType::F32, &[300_000], |at| ((at % 3) as f32 - 1.0).into()).unwrap();
    add(
        "positive",
        "graph(%x: f32[N]) { %keep = greater(%x, 0) %y = compress(%keep, %x) %sorted = sort(%y) %s = sum(%y)
            %values, %first, %inverse, %counts = unique_all(%y) return %sorted, %s, %values, %counts }",
        &[vec![x()], vec![vector::<f32>(&[])], vec![vector(&[-1f32])], vec![many]],
    );
    add(
        "either",
        "graph(%x: f32[N], %filter: bool[]) {
            %y: f32[K] = if %filter { %keep = greater(%x, 0) %some = compress(%keep, %x) return %some }
                else { %twice = concat(%x, %x) return %twice }
            %squares = multiply(%y, %y) return %squares }",
        &[vec![x(), scalar(true)], vec![x(), scalar(false)]],
    );
    add(
        "shrink",
        "graph(%x: f32[N]) {
            %top = while (%left: f32[L] = %x) { %more = less(1, i64(L)) return %more }
                do { %mean = mean(%left) %high = greater(%left, %mean) %next = compress(%high, %left) return %next }
            return %top }",
        &[vec![x()]],
    );
    add(
        "limited",
        "graph(%x: f32[N], %s: i64[2]) { %small = minimum(%s, 6) size A, B = %small
            %a = iota(A) %b = slice(%x, axis=0, stop=B) %p = multiply(%a, %b) return %p }",
        &[[3, 3], [1, 4], [1000, 1], [2, 3], [-1, 0]].map(|sizes: [i64; 2]| vec![x(), vector(&sizes)]),
    );
    add(
        "prefix",
        "graph(%x: f32[N], %n: i64[]) { size K = %n %y = slice(%x, axis=0, stop=K) %best, %at = top_k(%x, k=K) return %y, %best }",
        &[2, 5, 6, i64::MAX].map(|count| vec![x(), scalar(count)]),
    );
    add(
        "clipped",
        "graph(%x: f32[N], %n: i32[1]) { %some = clip(%n, 1, N) size K = %some %y = iota(K) return %y }",
        &[-3, 2, 1000].map(|count: i32| vec![x(), vector(&[count])]),
    );
    add("nothing", "graph() { %y = constant i32[2] [4, 5] return %y }", &[vec![]]);
    batch
}

#[test]
fn plans_give_what_the_jit_does() {
    let messages = plans(&options()).assert_matches_jit(HERE, &options());
    insta::assert_snapshot!(messages.join("\n"));
    let foreign = plans(&options().target(ARM_TRIPLE).isa(Isa::Portable));
    if ARM.is_installed() {
        assert_eq!(foreign.assert_matches_jit(ARM, &options()), messages);
    }
}

#[test]
fn a_size_of_one_that_would_need_other_code_is_an_error() {
    let (mut batch, sum) = (Batch::new(), model("graph(%x: f32[N], %y: f32[M]) { %z = add(%x, %y) return %z }"));
    let inputs = || [vec![vector(&[1f32, 2.0]), vector(&[10f32])]];
    batch.add("any", &sum, &options(), inputs());
    batch.add("fixed", &sum.with_sizes(&[("M", 1)]).unwrap(), &options(), inputs());
    let [any, fixed] = batch.outcomes(HERE).try_into().unwrap();
    assert!(any.as_ref().unwrap_err().contains("broadcasts only if it is fixed when compiling"), "{any:?}");
    assert_eq!(fixed.unwrap()[0].to_vec::<f32>(), [11.0, 12.0]);
}

#[test]
fn subnormals_are_flushed_on_every_thread_only_if_that_is_asked_for() {
    let (half, x) =
        (model("graph(%x: f32[N]) { %y = mul(%x, 0.5) return %y }"), vector(&vec![f32::MIN_POSITIVE; 1 << 20]));
    for (machine, options) in [(HERE, options()), (ARM, options().target(ARM_TRIPLE).isa(Isa::Neon))] {
        let mut batch = Batch::new();
        batch.add("kept", &half, &options, [vec![x.clone()]]);
        batch.add("flushed", &half, &options.flush_subnormals(true), [vec![x.clone()]]);
        let outcomes = if machine.is_installed() { batch.outcomes(machine) } else { Vec::new() };
        for (outcome, expected) in outcomes.into_iter().zip([f32::MIN_POSITIVE / 2.0, 0.0]) {
            assert!(outcome.unwrap()[0].to_vec::<f32>().iter().all(|&element| element == expected));
        }
    }
}

#[test]
fn the_math_library_flushes_subnormals_as_in_the_jit() {
    let graph = model("graph(%x: f64[N], %y: f64[N]) { %a = lgamma(%x) %b = fmod(%x, %y) return %a, %b }");
    let (mut batch, least) = (Batch::new(), f64::MIN_POSITIVE);
    let inputs = vec![vector(&[least / 4.0, least * 1.5]), vector(&[1.0, least])];
    batch.add("flushed", &graph, &options().flush_subnormals(true), [inputs]);
    assert_eq!(batch.assert_matches_jit(HERE, &options().flush_subnormals(true)), [""; 0]);
}

#[test]
fn host_calls_go_to_functions_that_the_caller_defines() {
    let mut batch = Batch::new();
    batch.host_functions = "
        int calls_host_my_scale(const calls_tensor *in, size_t ins, const calls_tensor *out, size_t outs) {
            const float *x = in[0].data, *by = in[1].data;
            assert(ins == 2 && outs == 1 && in[0].dtype == calls_DTYPE_f32 && in[0].rank == 2 && in[1].rank == 0);
            assert(out[0].is_result && out[0].shape[0] == in[0].shape[0] && fegetround() == FE_UPWARD);
            for (int64_t i = 1; i < in[0].shape[0] * in[0].shape[1]; i++) ((float *)out[0].data)[i] = x[i] * *by;
            return *by < 0;
        }
        int calls_host_my_scale_2(const calls_tensor *in, size_t ins, const calls_tensor *out, size_t outs) {
            (void)out;
            return ins != 1 || outs != 0 || *(const float *)in[0].data > 5;
        }";
    let graph = model(
        r#"graph(%x: f32[2, N], %by: f32[]) {
            %t = permute_dims(%x, [1, 0]) %y = host "my scale"(%t, %by) -> f32[N, 2] host "my.scale"(%by)
            %z = add(%y, 1.0) return %z }"#,
    );
    let x = Tensor::from_slice(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    batch.add("calls", &graph, &options(), [2f32, -1.0, 6.0].map(|by| vec![x.clone(), scalar(by)]));
    let [scaled, first, second] = batch.outcomes(HERE).try_into().unwrap();
    assert_eq!(scaled.unwrap()[0].to_vec::<f32>(), [1.0, 9.0, 5.0, 11.0, 7.0, 13.0]);
    assert_eq!(
        [first.unwrap_err(), second.unwrap_err()],
        ["my scale", "my.scale"].map(|it| format!("host function `{it}` failed"))
    );
}

#[test]
fn random_ops_draw_as_in_the_jit() {
    let graph = model(
        r#"graph(%seed: u64[]) { %a = host "tenlift.draw"() -> u64[2] %b = host "tenlift.draw"(%seed) -> u64[2] return %a, %b }"#,
    );
    let (folder, source) = (tempfile::tempdir().unwrap(), "main.c".as_ref());
    let main = r#"
        #include <stdio.h>
        #include "draw.h"
        int main(void) {
            static char scratch[1 << 16];
            uint64_t seed = 12, drawn[8];
            const void *inputs[] = {&seed};
            void *outputs[] = {drawn, drawn + 2, drawn + 4, drawn + 6};
            if (draw_run(NULL, inputs, outputs, scratch, NULL) || draw_run(NULL, inputs, outputs + 2, scratch, NULL)) return 1;
            return fwrite(drawn, 8, 8, stdout) != 8;
        }
    "#;
    fs::write(folder.path().join(source), main).unwrap();
    let drawn = |options: &Options| {
        graph.compile_to(&folder, "draw", options).unwrap();
        HERE.run(folder.path(), source)
    };
    let program = graph.compile(&options().seed(5)).unwrap();
    let calls = [0, 1].map(|_| program.call(&[View::new(&[], &[12u64]).unwrap()]).unwrap());
    assert_eq!(drawn(&options().seed(5)), Vec::from_iter(calls.iter().flatten().flat_map(Tensor::bytes).copied()));
    let [first, second] = [0, 1].map(|_| drawn(&options()));
    assert!(first[..8] != second[..8] && first[16..24] == 12u64.to_le_bytes());
}

#[test]
fn a_processor_that_lacks_a_feature_gives_an_error() {
    let product = model(&with_weights(
        "graph(%x: f32[8, 32], %a: u8[8, 64], %b: i8[64, 32]) {
            %w = weight f32[32, 32]
            %y = matmul(%x, %w) %p = astype(%a, i32) %q = astype(%b, i32) %z = matmul(%p, %q) return %y, %z }",
    ));
    // Which of an architecture's targets each processor runs, in the order of `Target::ALL`.
    let is_x86 = cfg!(target_arch = "x86_64");
    let mut machines = vec![
        (Architecture::AArch64, Machine { emulator: &["qemu-aarch64", "-cpu", "cortex-a53"], ..ARM }, Some(2)),
        (Architecture::AArch64, Machine { emulator: &["qemu-aarch64", "-cpu", "neoverse-n1"], ..ARM }, Some(3)),
        (Architecture::AArch64, Machine { emulator: &["qemu-aarch64", "-cpu", "max"], ..ARM }, Some(4)),
    ];
    if is_x86 {
        machines.extend([
            (Architecture::X86_64, HERE, None),
            (Architecture::X86_64, Machine { emulator: &["qemu-x86_64", "-cpu", "qemu64,-pni"], ..HERE }, Some(1)),
            (Architecture::X86_64, Machine { emulator: &["qemu-x86_64", "-cpu", "max,-bmi2"], ..HERE }, Some(1)),
        ]);
    }
    let expected =
        product.compile(&options()).unwrap().call(&crate::support::views(&random_inputs(&product, &[]))).unwrap();
    for (architecture, triple) in [(Architecture::X86_64, "x86_64"), (Architecture::AArch64, "aarch64")] {
        let (mut batch, targets) =
            (Batch::new(), Vec::from_iter(Target::ALL.iter().filter(|it| it.architecture == architecture)));
        for (position, target) in targets.iter().enumerate() {
            let tier = options().target(triple).isa(target.tier.to_string().parse().unwrap());
            // Only what the tier's first target lacks is asked for.
            let least = targets.iter().find(|it| it.tier == target.tier).unwrap();
            let asked = target.features[least.features.len()..].iter().copied().fold(tier, Options::feature);
            batch.add(&format!("target{position}"), &product, &asked, [random_inputs(&product, &[])]);
        }
        for &(_, machine, count) in machines.iter().filter(|it| it.0 == architecture && it.1.is_installed()) {
            for (position, (target, outcome)) in targets.iter().zip(batch.outcomes(machine)).enumerate() {
                assert_eq!(outcome.is_ok(), count.map_or(target.runs_here(), |count| position < count), "{target:?}");
                match outcome {
                    Ok(found) => {
                        assert!(harness::are_close(&expected[0], &found[0]) && found[1].bytes() == expected[1].bytes())
                    }
                    Err(message) => assert!(message.starts_with("this processor lacks instructions"), "{message}"),
                }
            }
        }
    }
}

#[test]
fn names_from_the_model_are_made_safe() {
    let b = tenlift::builder("*/ #error ??/\n");
    let names = ["a b", "a.b", "a_b_2", "*/ /* \\", "\0\r\n", "größe", "NAME", "@MODEL@\n", "int"];
    let mut sum = None;
    for name in names {
        let input = b.input(name, Type::new(DType::F32, [Int::symbol("n */ ??/")])).unwrap();
        sum = Some(sum.map_or(input, |sum| b.add(sum, input).unwrap()));
    }
    b.output(&"long ".repeat(40), sum.unwrap()).unwrap();
    let (mut batch, graph) = (Batch::new(), Model::from(b.finish().unwrap()));
    batch.add("odd", &graph, &options(), [names.map(|_| vector(&[1f32, 2.0])).into()]);
    assert_eq!(batch.assert_matches_jit(HERE, &options()), [""; 0]);
    let header = fs::read_to_string(batch.folder.path().join("odd.h")).unwrap();
    insta::assert_snapshot!(
        header[header.find("/* The symbolic").unwrap()..header.find("#ifndef TENLIFT_OBJECT_THREADS").unwrap()]
    );
}

#[test]
fn mistakes_in_c_are_errors() {
    let pair = "graph(%x: f32[N]) { %twice = add(%x, %x) %keep = greater(%x, 0) %some = compress(%keep, %x) return %twice, %some }";
    let folder = tempfile::tempdir().unwrap();
    model(pair).compile_to(&folder, "pair", &options()).unwrap();
    insta::assert_snapshot!(
        String::from_utf8(HERE.run(folder.path(), &repository("tests/c/object_misuse.c"))).unwrap()
    );
}

#[test]
fn what_cannot_be_compiled_is_refused_and_writes_nothing() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), "graph(%x: f32[N]) { %y = exp(%x) return %y }");
    let refusal = |text: &str, name: &str, options: Options| {
        let error: Error = model(text).compile_to(folder.path().join("new"), name, &options).unwrap_err();
        assert!(error.kind() != ErrorKind::Internal && folder.path().read_dir().unwrap().next().is_none(), "{error}");
        error.to_string()
    };
    let growing = "graph(%x: f32[N], %times: i64[]) {
        %all, %n = while (%so_far: f32[L] = %x, %i = 0) { %more = less(%i, %times) return %more }
            do { %longer = concat(%so_far, %x) %next = add(%i, 1) return %longer, %next }
        return %all }";
    let messages = [
        refusal("graph(%n: i32[]) {\n  size K = %n %y = iota(K) return %y }", "m", options()),
        refusal(growing, "m", options()),
        refusal(r#"graph() { %y = host "tenlift.draw"() -> u8[2] return %y }"#, "m", options()),
        refusal(plain, "../m", options()),
        refusal(plain, "2m", options()),
        refusal(plain, "", options()),
        refusal(plain, "m", options().target("aarch64-apple-darwin").isa(Isa::Neon)),
        refusal(plain, "m", options().target("x86_64-unknown-linux-gnux32").isa(Isa::Avx2)),
        refusal(plain, "m", options().target("x86_64").isa(Isa::Avx2).feature("i8mm")),
    ];
    insta::assert_snapshot!(messages.join("\n"));

    // The object cannot be written, so the old header stays.
    fs::create_dir(folder.path().join("m.o")).unwrap();
    fs::write(folder.path().join("m.h"), "old").unwrap();
    assert_eq!(model(plain).compile_to(&folder, "m", &options()).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(fs::read(folder.path().join("m.h")).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn weights_are_held_once_in_read_only_data() {
    let text = "graph(%x: f32[N, 256]) {\n %w = weight f32[256, 256]\n %y = matmul(%x, %w) return %y }";
    let folder = tempfile::tempdir().unwrap();
    model(&with_weights(text)).compile_to(&folder, "m", &options()).unwrap();
    let listing = std::process::Command::new("nm").args(["-S", "-td", "m.o"]).current_dir(&folder).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let weights: Vec<&str> = listing.lines().find(|line| line.ends_with("m.weights")).unwrap().split(' ').collect();
    assert_eq!((weights[1].parse(), weights[2]), (Ok(256 * 256 * 4), "r"));
}

#[test]
fn the_example_runs() {
    let (folder, graph) =
        (tempfile::tempdir().unwrap(), Model::load(repository("docs/examples/attention.tl")).unwrap());
    graph.with_sizes(&[("B", 1)]).unwrap().compile_to(&folder, "attention", &options()).unwrap();
    assert_eq!(HERE.run(folder.path(), &repository("docs/examples/ahead_of_time.c")), b"0.50 63.50\n");
}
