//! Scans, and loops that run inside one kernel.

use super::*;
use crate::support;

/// Has a counter, a value that gains its tangent only in the second round, slices in and out, and a capture.
fn recurrent(keyword: &str, width: usize) -> String {
    format!(
        "graph recurrent(%first: f64[{width}], %xs: f64[3, {width}], %w: f64[{width}]) {{
          %zero = full([{width}], 0.0, dtype=f64)
          %h, %late, %count, %ys, %steps = {keyword} 3 (%a = %first, %b = %zero, %i = 0, %x in %xs) {{
            %drive = vecdot(%a, %w)
            %sum = add(%x, %drive)
            %next = tanh(%sum)
            %y = mul(%next, %b)
            %j = add(%i, 1)
            return %next, %a, %j, %y, %i
          }}
          return %h, %late, %ys, %steps
        }}"
    )
}

#[test]
fn slices_are_stacked_by_position_in_either_direction() {
    let text = "graph totals(%x: f64[N]) {
      %last, %before = scan i64(N) (%sum = f64(0.0), %item in %x) { %next = add(%sum, %item) return %next, %sum }
      return %last, %before
    }";
    let (forward, backward) = (parse(text), parse(&text.replace("scan", "reverse_scan")));
    let x = [floats(&[3], &[1.0, 2.0, 4.0])];
    assert_eq!(run(&forward, &x), [vec![7.0], vec![0.0, 1.0, 3.0]]);
    assert_eq!(run(&backward, &x), [vec![7.0], vec![6.0, 4.0, 0.0]]);
    assert_eq!(run(&backward, &[floats(&[0], &[])]), [vec![0.0], vec![]]);
}

#[test]
fn a_scan_differentiates_and_maps_whether_or_not_it_is_small() {
    for (keyword, width) in [("scan", 2), ("reverse_scan", 2), ("reverse_scan", 40)] {
        let graph = parse(&recurrent(keyword, width));
        check_derivatives(&graph, 2);
        check_vmap(&graph);
        let optimized = tenlift_transform::optimize(&graph, graph.registry()).unwrap();
        assert_sound(&optimized);
        assert_eq!(op_names(&optimized).contains(&"while"), width > 2);
    }
}

#[test]
fn scans_nest_and_take_their_count_from_data() {
    let graph = parse(
        "graph nested(%x: f64[2], %table: f64[4], %extra: i64[]) {
          %count = add(%extra, 1)
          %y, %k = scan %count (%a = %x, %i = 0) {
            %item = gather(%table, %i)
            %high = greater(%item, 0)
            %inner = scan 2 (%b = %a) {
              %c = if %high { %s = sin(%b) return %s } else { %p = mul(%b, %item) return %p }
              return %c
            }
            %j = add(%i, 1)
            return %inner, %j
          }
          return %y
        }",
    );
    check_derivatives(&graph, 2);
    check_vmap(&graph);
}

#[test]
fn what_is_not_used_is_not_stacked() {
    let mut graph = parse(&recurrent("scan", 2).replace("return %h, %late, %ys, %steps", "return %h"));
    graph.prune();
    assert_sound(&graph);
    assert_eq!(op_names(&graph), ["scan", "vecdot", "add", "tanh"]);
}

#[test]
fn a_scan_that_does_not_fit_is_refused() {
    let refusal = |head: &str, results: &str| {
        message(try_parse(&format!(
            "graph(%x: f32[3], %n: i64[]) {{ %y = scan {head} {{ return {results} }} return %y }}"
        )))
    };
    assert!(refusal("4 (%a in %x)", "%a").contains("scan: the operands must be (f32[4]), not (f32[3])"));
    assert!(refusal("%n (%a in %x)", "%a").contains("the count must be a size"));
    assert!(refusal("3 (%a = %x)", "%n").contains("the body's results must be (f32[3]), not (i64[])"));
    assert!(refusal("3 (%a = %x)", "").contains("1 values are carried, but the body gives 0"));
    assert!(refusal("3 (%a in %n)", "%a").contains("no axis to scan along"));
}

#[test]
fn members_that_stop_at_different_times_share_one_kernel() {
    // The greatest count takes several launches.
    let graph = parse(
        "graph steps(%from: i32[], %by: i32[]) {
          %rest, %count = while (%v = %from, %i = i32(0)) { %more = less(0, %v) return %more } do {
            %less = sub(%v, %by)
            %j = add(%i, 1)
            return %less, %j
          }
          return %count
        }",
    );
    let inner = whole::vmap(&graph, &[Some(0), None], &[Some(0)], Int::symbol("N")).unwrap();
    let text = whole::vmap(&inner, &[None, Some(0)], &[Some(0)], 2).unwrap().to_string();
    let from: Vec<i32> = (0..19).map(|at| at * at * 8 - 8).collect();
    let inputs = [Tensor::from_slice(&[19], &from).unwrap(), Tensor::from_slice(&[2], &[1, 8]).unwrap()];
    let expected: Vec<f64> =
        [1, 8].iter().flat_map(|by| from.iter().map(move |it| f64::from(*it.max(&0) / by))).collect();
    assert_eq!(run(&parse(&text), &inputs), [expected]);
    let model = support::model(&text);
    support::assert_matches_interpreter(&model, &support::views(&inputs));
    assert!(support::stage(&model, tenlift::Stage::Scheduled).contains("if going"));
}
