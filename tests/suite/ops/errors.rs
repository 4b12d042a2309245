//! Bad shapes, dtypes and attributes are refused as the graph is built.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlift_core::{Int, IntParts, Result};
use tenlift_graph::internal::*;
use tenlift_graph::{Arg, Builder, Call, Graph, ParamKind, Type};
use tenlift_ops::registry;

use super::{Case, loops, parse};

const INPUTS: &str = "%s: f32[], %v: f32[3], %m: f32[2, 3], %t: f32[2, 4, 5], %w: f32[6, 3, 2], %none: f32[2, 0], \
                      %i: i64[2, 2], %u: u32[3], %b: bool[3]";

const MISTAKES: &str = r#"
add(%m, %t)
add(%u, %i)
subtract(%b, %b)
bitwise_and(%v, %v)
where(%v, %v, %v)
bitcast(%v, i64)
gelu(%v, approximate=fast)
hardtanh(%v, min=1, max=0)
glu(%v)
iota(-1)
arange(%v, 1, 3)
tril(%v)
reshape(%m, [4, 2])
reshape(%m, [-1, -1])
reshape(%none, [0, -1])
permute_dims(%t, [0, 1])
permute_dims(%t, [0, 1, 1])
broadcast_to(%m, [2, 4])
expand_dims(%m, [0, -4])
squeeze(%m, 0)
flatten(%t, 2, 1)
tile(%m, [-1])
diagonal(%m, axis1=0, axis2=0)
strided_slice(%v, [1], [3], [1])
update_slice(%m, %v, [0], [1])
concat(%m, %v)
concat(%m, %i, axis=0)
slice(%v, 0, step=0)
select(%v, 0, 3)
split(%v, [1, 1])
roll(%m, [1, 2], axis=0)
pad(%v, before=[-2], after=[-2])
pad(%none, before=[1], after=[1], mode=edge)
sum(%m, 2)
max(%none, 1)
argmax(%none)
mean(%i)
linear_recurrence(%m, %v)
top_k(%v, 4)
gather(%m, %v)
gather(%s, %i)
gather(%m, %i, axis=0, batch_dims=1)
gather(%m, %i, batch_dims=3)
gather(%w, %i, batch_dims=1)
scatter(%m, %i, %m)
take_along_axis(%t, %i)
gather_nd(%v, %i)
layer_norm(%t, %v)
group_norm(%t, groups=3)
batch_norm(%t, %v, %v)
matmul(%m, %m)
matmul(%s, %v)
matmul(%t, %w, transpose_a=true)
contract(%m, %v, [0, 1], [1], [2])
einsum(%m, %v, equation="ij->i")
einsum(%m, equation="ijk")
einsum(%m, equation="ij->ik")
einsum(%m, %v, equation="ij,i")
attention(%m, %m, %m, %i)
convolution(%t, %w)
convolution(%t, %m)
convolution(%w, %w, stride=0)
convolution(%w, %w, dilation=2)
convolution(%w, %w, padding=[1, 1, 1])
convolution(%w, %w, %v)
conv_transpose(%t, %w)
max_pool(%v, [2, 2])
avg_pool(%v, 2, divisor=0)
overlap_add(%m, 9)
resize(%m, [4, 4], scales=[2])
matrix_exp(%m)
"#;

#[test]
fn messages() {
    let mut report = String::new();
    for call in MISTAKES.trim().lines() {
        let text = format!("graph({INPUTS}) {{\n%y = {call} return %y }}");
        let error = parse(&text, &registry()).expect_err(call).to_string();
        report += &format!("{call}\n    {}\n", error.trim_start_matches("line 2, column 6: "));
    }
    insta::assert_snapshot!(report);
}

/// The loops of `call` applied afresh to inputs of these types.
fn rebuild(call: &Call, types: &[Type]) -> Result<String> {
    let b = Builder::new("odd", registry());
    let inputs = types.iter().enumerate().map(|(position, ty)| b.input(&format!("x{position}"), ty.clone()));
    let results = b.reapply(call.with_operands(&inputs.collect::<Result<Vec<_>>>()?))?;
    results.iter().enumerate().try_for_each(|(position, &result)| b.output(&format!("y{position}"), result))?;
    loops(&b.finish()?)
}

/// The call of a case with one attribute, or the shape of one or all operands, changed to something odd.
fn variations(graph: &Graph, call: &Call) -> Vec<(Call, Vec<Type>)> {
    let fixed = |size: &Int| size.substitute(&mut |_| Some(7.into()));
    let types = call.operands().into_iter().map(|operand| graph.type_of(operand));
    let types: Vec<Type> = types.map(|ty| Type::new(ty.dtype, ty.shape.iter().map(fixed))).collect();
    let args = call.args().iter().map(|arg| arg.map(&mut |value| *value, &mut |size| fixed(size)));
    let call = Call::new(graph.registry(), call.op(), args.collect());
    let mut all = Vec::new();
    for param in call.definition().params.iter().filter(|param| !param.is_operand()) {
        let mut odd: Vec<Arg> = match param.kind {
            ParamKind::Float | ParamKind::Floats => [0.0, -1.0, 1e-300, f64::INFINITY, f64::NAN].map(Arg::from).into(),
            ParamKind::Choice(choices) => choices.iter().map(|&choice| choice.into()).collect(),
            ParamKind::Bool => vec![true.into(), false.into()],
            ParamKind::Str => ["", "->", "...", "é", "....,,"].map(Arg::from).into(),
            _ => [0, -1, 1, 9, 1 << 45, i64::MAX, i64::MIN].map(Arg::from).into(),
        };
        let count = call.arg(&param.name).items().len();
        odd.extend(odd.clone().into_iter().filter(|_| count > 1).map(|item| Arg::from(vec![item; count])));
        odd.extend([Arg::List(Vec::new()), vec![1; 40].into(), Arg::None]);
        all.extend(odd.into_iter().map(|arg| (call.with(&param.name, arg), types.clone())));
    }
    for shape in [&[0i64; 0][..], &[0], &[1], &[2, 0], &[0, 1, 0], &[1; 4], &[1; 32], &[1 << 40]] {
        let odd = |ty: &Type| Type::new(ty.dtype, shape.iter().copied());
        all.push((call.clone(), types.iter().map(odd).collect()));
        for position in (0..types.len()).filter(|_| types.len() > 1) {
            let mut types = types.clone();
            types[position] = odd(&types[position]);
            all.push((call.clone(), types));
        }
    }
    all
}

#[test]
fn odd_arguments_are_lowered_or_refused() {
    let mut faults = Vec::new();
    for case in Case::all() {
        let graph = case.graph();
        let call =
            graph.nodes().iter().filter_map(|node| graph.call(node)).rfind(|call| call.name() == case.op).unwrap();
        for (call, types) in variations(&graph, &call) {
            let fault = match catch_unwind(AssertUnwindSafe(|| rebuild(&call, &types))) {
                Ok(Err(error)) if error.kind() == tenlift_core::ErrorKind::Internal => error.to_string(),
                Ok(_) => continue,
                Err(_) => "a panic".into(),
            };
            let types: Vec<String> = types.iter().map(Type::to_string).collect();
            faults.push(format!("{} of {types:?} with {:?}: {fault}", case.op, call.args()));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
