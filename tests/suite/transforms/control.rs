//! `if` and `while`: as they are, differentiated and mapped.

use super::*;

const BRANCHING: &str = "graph branching(%x: f64[3], %w: f64[3], %first: bool[], %second: bool[]) {
  %y, %z = if %first {
    %a = mul(%x, %w)
    %b = if %second { %c = sin(%a) return %c } else { return %x }
    return %b, %a
  } else {
    %d = exp(%w)
    return %d, %x
  }
  %out = mul(%y, %z)
  return %out
}";

/// Swaps its two vectors at each step, and takes more steps the smaller `x` is.
pub(super) const LOOPING: &str = "graph looping(%x: f64[2], %w: f64[2], %start: i64[]) {
  %p, %q, %count = while (%a = %x, %b = %w, %i = %start) {
    %size = vector_norm(%a)
    %small = less(%size, 6.0)
    %early = less(%i, 9)
    %more = logical_and(%small, %early)
    return %more
  } do {
    %grown = mul(%a, 2.5)
    %turned = sin(%w)
    %next = add(%grown, %turned)
    %j = add(%i, 1)
    return %b, %next, %j
  }
  return %p, %q, %count
}";

#[test]
fn if_differentiates_and_maps() {
    let graph = parse(BRANCHING);
    for (first, second) in [("true", "true"), ("true", "false"), ("false", "true")] {
        // Conditions that depend on the data, but always hold or fail.
        let conditions = format!(
            ") {{ %s = sum(%x) %yes = isfinite(%s) %first = equal(%yes, {first}) %second = equal(%yes, {second})"
        );
        check_derivatives(&parse(&BRANCHING.replace(", %first: bool[], %second: bool[]) {", &conditions)), 2);
    }
    check_vmap(&graph);
    check_derivatives(&whole::vmap(&graph, &[Some(0)], &[Some(0)], 6).unwrap(), 2);
}

#[test]
fn while_maps_and_has_a_forward_derivative() {
    let graph = parse(LOOPING);
    check_vmap(&graph);
    check_vmap(&whole::vmap(&graph, &[Some(0), None, None], &[Some(0)], 2).unwrap());
    let (mut source, inputs) = Inputs::within_domain(&graph);
    check_forward(&graph, &mut source, &inputs, "the loop");
    assert!(
        message(whole::vjp(&graph, &[], &[])).starts_with("line 2, column 20: a `while` has no reverse derivative")
    );
}

#[test]
fn carried_values_change_all_at_once() {
    let graph = parse(
        "graph fibonacci(%n: i64[]) {
          %x, %y, %z, %k = while (%a = 0, %b = 1, %c = 7, %i = 0) { %more = less(%i, %n) return %more } do {
            %sum = add(%a, %b)
            %j = add(%i, 1)
            return %b, %sum, %a, %j
          }
          return %x, %y, %z, again = %x, %n
        }",
    );
    let at = |n: i64| run(&graph, &[Tensor::from_slice(&[], &[n]).unwrap()]).concat();
    assert_eq!(at(10), [55.0, 89.0, 34.0, 55.0, 10.0]);
    assert_eq!(at(0), [0.0, 1.0, 7.0, 0.0, 0.0]);
}

#[test]
fn a_member_that_does_not_take_a_path_is_not_harmed_by_it() {
    let graph = parse(
        "graph guarded(%table: f64[3], %n: i64[]) {
          %inside = less(%n, 3)
          %picked = if %inside { %v = gather(%table, %n) return %v } else { return f64(-1.0) }
          %limit = minimum(%n, 3)
          %total, %k = while (%sum = f64(0.0), %i = %limit) { %more = less(%i, 3) return %more } do {
            %item = gather(%table, %i)
            %next = add(%sum, %item)
            %j = add(%i, 1)
            return %next, %j
          }
          return %picked, %total
        }",
    );
    let mapped = whole::vmap(&graph, &[None, Some(0)], &[Some(0)], Int::symbol("B")).unwrap();
    let at = |n: &[i64]| run(&mapped, &[floats(&[3], &[1.0, 2.0, 4.0]), Tensor::from_slice(&[n.len()], n).unwrap()]);
    assert_eq!(at(&[9, 2, 0]), [[-1.0, 4.0, 1.0], [0.0, 4.0, 7.0]]);
    assert_eq!(at(&[9, 8]), [[-1.0, -1.0], [0.0, 0.0]]);
    assert_eq!(at(&[]), [[0.0; 0]; 2]);

    let root = parse(
        "graph root(%x: f64[]) {
          %positive = greater(%x, 0)
          %y = if %positive { %r = sqrt(%x) return %r } else { return %x }
          return %y
        }",
    );
    let reverse = whole::vjp(&whole::vmap(&root, &[Some(0)], &[Some(0)], 3).unwrap(), &[], &[]).unwrap();
    assert_eq!(run(&reverse, &[floats(&[3], &[-1.0, 4.0, 0.0]), floats(&[3], &[1.0; 3])]), [[1.0, 0.25, 1.0]]);
}
