//! The text format.

use super::*;

const EVERYTHING: &str = r#"tenlift 1
# A comment.
graph "all of it"(%größe: f16[B, "inf"], %"input:0": f32[], %n: i32[] = N, %wide: u64[B]) {
  hint B = 8
  check N <= 2 * B, "too many"
  %table = constant f32[2, 2] [1, -0.0, -inf, 0x7fc00001,]   # A NaN with a payload.
  %product = matmul_v2(%table, %table, trans_y=true)
  %scaled = mul(%größe, 0.1)
  %halved = mul(%größe, 0.5)
  %precise = add(%"input:0", f64(0.1))
  %top = add(%wide, 18446744073709551615)
  %least = add(-9223372036854775808, N - 1)
  %tail = slice(%halved, axis=0, start=min(B // 2, N % 3) * -1)
  %joined = concat(%scaled, %tail, axis=-2)
  %smooth = gelu(%joined, approximate=tanh)
  %sharp = gelu(%smooth, approximate=none)
  %clipped = clip(%sharp, max=N)
  %values, %indices = top_k(%table, k=1)
  %solved, %flag = host "solve \"it\""(%values, 2.5) -> f32[N], bool[]
  host log(%solved)
  return %product, "a b" = %precise, %top, %least, %clipped, 7, same = %größe
}
"#;

#[test]
fn prints_and_parses_back() {
    let graph = parse(EVERYTHING);
    assert_sound(&graph);
    insta::assert_snapshot!("text", graph);
    assert_eq!(parse(&format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n"))).to_string(), graph.to_string());
}

#[test]
fn large_constants_are_handed_out_once() -> Result<()> {
    let b = builder();
    let (weight, flag) = (
        b.constant(Tensor::from_fn(DType::I8, &[65], |at| (at as i64).into())?),
        b.input("flag", Type::scalar(DType::Bool))?,
    );
    let chosen = b.if_else(flag, || Ok([weight].into_iter().collect()), || Ok([weight].into_iter().collect()))?;
    b.output("y", chosen[0])?;
    let graph = b.finish()?;
    assert_sound(&graph);
    assert_eq!(tenlift_graph::text::print(&graph, "weights.safetensors", |name, _| name.into()).1.len(), 1);
    Ok(())
}

#[test]
fn the_graphs_in_the_docs_parse() {
    let pages = [include_str!("../../../docs/text-format.md"), include_str!("../../../docs/transforms.md")];
    let blocks = pages.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    let graphs: Vec<Graph> = blocks.filter(|block| block.contains("\ngraph ")).map(parse).collect();
    assert!(graphs.len() >= 4);
    graphs.iter().for_each(assert_sound);
}

#[test]
fn errors_give_the_place_and_the_cause() {
    let statements = [
        "%y = exq(%x)",
        "%y = exp(%z)",
        "%y = exp(%x",
        "%y = exp(%x, %x)",
        "%y = softmax(%x, axes=1)",
        "%y = softmax(%x, axis=2)",
        "%y = softmax(%x, axis=0.5)",
        "%y = softmax(axis=0, %x)",
        "%y = gelu(%x, approximate=fast)",
        "%y = matmul(%x, %x)",
        "%y = reshape(%x, shape=[M])",
        "%y = reshape(%x, shape=[6 // 0])",
        "%y = broadcast_to(%x, shape=[99999999999, 99999999999, 2, 3])",
        "%y: f64[2, 3] = exp(%x)",
        "%x = exp(%x)",
        "%y, %z = exp(%x)",
        "%y = add(%x, 99999999999999999999)",
        "%y = add(%x, 1.2.3)",
        "%y = constant u8[2] [1, 256]",
        "%y = constant u8[2] [1]",
        "%y = constant f32[100] from \"gone.safetensors\" \"y\"",
        "%y = if %x { return %x } else { return %x }",
        "%y = if true { return %x } else { return 1 }",
        "%z = if true { %y = exp(%x) return %y } else { return %x }",
        "%y = while (%a = %x) { return true } do { %b = sum(%a) return %b }",
        "%y = host \"open",
        "%y = exp(%x) $",
    ];
    let bodies = statements.map(|statement| format!("graph g(%x: f32[2, 3]) {{\n  {statement}\n  return %y\n}}"));
    let whole = [
        "",
        "tenlift 2 graph g() { return }",
        "graph g(%x: f33[]) {}",
        "graph g(%x: f32[-1]) {}",
        "graph g() { return } x",
    ];
    let errors = bodies.iter().map(String::as_str).chain(whole).map(|text| message(try_parse(text)));
    insta::assert_snapshot!("text_errors", errors.collect::<Vec<_>>().join("\n"));
}

#[test]
fn absurd_texts_are_refused() {
    let sized = |size: String| format!("graph g(%x: f32[A, B, C]) {{ %y = iota({size}) return %y }}");
    let texts = [
        sized("(".repeat(100_000)),
        sized("-".repeat(100_000)),
        sized("[".repeat(100_000)),
        sized("(A + B + C + 1) * ".repeat(1000) + "1"),
        sized("A".to_owned() + &" % B % C".repeat(10_000)),
        format!("graph g() {{ {}", "if true { ".repeat(100_000)),
    ];
    for text in texts {
        assert!(message(try_parse(&text)).contains("more than"));
    }
}

#[test]
fn a_damaged_text_never_panics() {
    let (mut random, characters) = (SmallRng::seed_from_u64(1), EVERYTHING.chars().collect::<Vec<_>>());
    let mut refused = 0;
    for _ in 0..1500 {
        let (mut text, at) = (characters.clone(), random.random_range(0..characters.len()));
        match random.random_range(0..3) {
            0 => text.truncate(at),
            1 => drop(text.remove(at)),
            _ => text[at] = characters[random.random_range(0..characters.len())],
        }
        match try_parse(&text.into_iter().collect::<String>()) {
            Ok(graph) => assert_sound(&graph),
            Err(error) => refused += usize::from(error.message().starts_with("line ")),
        }
    }
    assert!(refused > 750, "{refused}");
}
