//! What the tiers have in common, and the instructions that the speed of those with 32 registers rests on.

use tenlift::{ErrorKind, Format, Isa, Options, Program, Stage};

use crate::support::{foreign_tiers, model, random_inputs, repository, tiers, views, with_weights};

/// The outputs in `tests/tiers` are those of the `avx2` tier, which `TENLIFT_BLESS=1` writes again.
#[test]
fn networks_give_what_they_do_with_avx2() {
    for name in ["convolutional", "transformer"] {
        let [graph, stored] = ["tl", "txt"].map(|extension| repository(&format!("tests/tiers/{name}.{extension}")));
        let network = model(&with_weights(&std::fs::read_to_string(graph).unwrap()));
        let inputs = random_inputs(&network, &[]);
        let output = |isa| {
            let program = network.compile(&Options::new().threads(2).isa(isa)).unwrap();
            program.call(&views(&inputs)).unwrap()[0].to_vec::<f32>()
        };
        if std::env::var_os("TENLIFT_BLESS").is_some() {
            let lines: Vec<String> = output(Isa::Avx2).chunks(8).map(|line| format!("{line:?}\n")).collect();
            std::fs::write(&stored, lines.concat().replace(['[', ']', ','], "")).unwrap();
        }
        let text = std::fs::read_to_string(stored).unwrap();
        let expected: Vec<f32> = text.split_whitespace().map(|number| number.parse().unwrap()).collect();
        let greatest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
        for isa in tiers() {
            let found = output(isa);
            assert_eq!(found.len(), expected.len());
            let errors = found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs() / greatest);
            let worst = errors.max_by(f32::total_cmp).unwrap();
            println!("{name} on {isa:?} is within {worst:e} of the greatest output");
            assert!(worst <= 1e-5, "{name} on {isa:?} differs by {worst:e} of the greatest output");
        }
    }
}

#[test]
fn a_tier_that_the_processor_lacks_is_dumped_but_not_run() {
    let graph = model("graph g(%x: f32[64]) { %y = exp(%x) return %y }");
    for isa in foreign_tiers() {
        let (options, name) = (Options::new().isa(isa), format!("{isa:?}").to_lowercase());
        let asm = Program::new(&graph, &options).unwrap().dump(&[Stage::Asm], Format::Text, None).unwrap();
        assert!(asm.contains(&format!("({name})")), "{asm}");
        let error = graph.compile(&options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.message().starts_with(&format!("this processor cannot run the `{name}` tier")), "{error}");
    }
    let error = Program::new(&graph, &Options::new().target("aarch64").isa(Isa::Avx512)).unwrap_err();
    assert!(error.message().starts_with("aarch64 cannot run the `avx512` tier"), "{error}");
}

/// The loop without branches in it that has `text` in the most lines.
fn busiest_loop(graph: &str, isa: Isa, text: &str) -> Vec<String> {
    let options = Options::new().threads(1).target(if isa == Isa::Neon { "aarch64" } else { "x86_64" }).isa(isa);
    let program = Program::new(&model(&with_weights(graph)), &options).unwrap();
    let asm = program.dump(&[Stage::Asm], Format::Text, None).unwrap();
    let lines: Vec<String> = asm.lines().map(|line| line.trim().to_owned()).collect();
    let ending_at = |end: usize| {
        let start = lines[..end].iter().rposition(|line| line.ends_with(':'))?;
        lines[end].ends_with(&format!(" {}", lines[start].trim_end_matches(':'))).then(|| &lines[start + 1..=end])
    };
    (0..lines.len()).filter_map(ending_at).max_by_key(|body| count(body, text)).expect("there is a loop").to_vec()
}

fn count(lines: &[String], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}

#[test]
fn a_tile_keeps_24_sums_in_registers() {
    let graph = "graph g(%a: f32[96, 256], %b: f32[256, 512]) { %y = matmul(%a, %b) return %y }";
    let tile = busiest_loop(graph, Isa::Avx512, "vfmadd");
    let counts =
        ["vfmadd231ps zmm", "vbroadcastss", "{1to16}", "vmovups", "vmovaps", "rsp"].map(|text| count(&tile, text));
    assert_eq!(counts, [96, 16, 32, 16, 0, 0], "{tile:#?}");
    let tile = busiest_loop(graph, Isa::Neon, "fmla");
    let counts = ["fmla", ".s[0]", "ldr s", "ldr q", "orr v", "sp"].map(|text| count(&tile, text));
    assert_eq!(counts, [96, 96, 24, 16, 0, 0], "{tile:#?}");
}

#[test]
fn halves_are_converted_by_the_processor() {
    let graph = "graph g(%x: f16[1024]) { %y = sqrt(%x) return %y }";
    let body = busiest_loop(graph, Isa::Avx512, "sqrt");
    assert_eq!(["vcvtph2ps", "vcvtps2ph", "vpmov"].map(|text| count(&body, text)), [4, 4, 0], "{body:#?}");
    let body = busiest_loop(graph, Isa::Neon, "sqrt");
    assert_eq!(["fcvtl", "fcvtn", "xtn", "shll"].map(|text| count(&body, text)), [4, 4, 0, 0], "{body:#?}");
}

#[test]
fn a_choice_goes_through_a_mask_register() {
    let graph = "graph g(%x: f32[1024], %y: f32[1024]) {
        %less = less(%x, %y)
        %small = less(%y, 0.5)
        %both = logical_and(%less, %small)
        %twice = multiply(%x, 2.0)
        %z = where(%both, %twice, %y)
        return %z
    }";
    let body = busiest_loop(graph, Isa::Avx512, "vcmp");
    let counts = ["vcmp", "kandw", "vblendmps", "vpmov"].map(|text| count(&body, text));
    assert_eq!(counts, [8, 4, 4, 0], "{body:#?}");
}
