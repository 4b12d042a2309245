//! Tensor expressions through the public interface: alone, as ops, with host calls, and with mistakes in them.

use tenlift::loops::{self, Array, Function, NO_AXES, Reducer, Scope};
use tenlift::{
    Builder, DType, Error, ErrorKind, Int, Model, Ops, Options, Param, ParamKind, Registry, Result, Stage, Tensor,
    Type, View, args,
};

use crate::support::{assert_matches_interpreter, random_inputs, stage, views};

fn define(dtype: DType, write: impl for<'s> FnOnce(&'s Scope, Array<'s>) -> Array<'s>) -> Result<Function> {
    let scope = Scope::new("f");
    scope.finish(&[write(&scope, scope.placeholder("x", dtype, [Int::symbol("N")]))])
}

/// The result by the automatic schedule, which the plain loops must give too.
fn run(function: &Function, options: &Options, x: &[i64]) -> Result<Vec<i64>> {
    let x = [Tensor::from_slice(&[x.len()], x)?];
    let programs = [function.compile(options)?, function.schedule()?.compile(options)?];
    let [automatic, plain] = programs.map(|program| Ok(program.call(&views(&x))?[0].to_vec()));
    assert_eq!(automatic.as_ref().map_err(Error::kind), plain.as_ref().map_err(Error::kind));
    plain
}

#[test]
fn an_index_is_proved_in_range_or_checked() {
    let options = Options::new().guard_pages(true);
    let guarded =
        define(DType::I64, |s, x| s.compute("y", x.shape(), |i| i[0].gt(0).select(x.at([i[0] - 1]), -1))).unwrap();
    assert!(!guarded.to_string().contains("checked"), "{guarded}");
    assert_eq!(run(&guarded, &options, &[5, 6, 7]).unwrap(), [-1, 5, 6]);

    let indirect = define(DType::I64, |s, x| s.compute("y", x.shape(), |i| x.at([x.at(i)]))).unwrap();
    assert_eq!(run(&indirect, &options, &[2, 0, 1]).unwrap(), [1, 2, 0]);
    let error = run(&indirect, &options, &[0, -1]).unwrap_err();
    assert_eq!(error.message(), "f: index out of range for axis 0 of `x`, of size N");

    let wrong: [for<'s> fn(&'s Scope, Array<'s>) -> Array<'s>; 5] = [
        |s, x| s.compute("y", x.shape(), |i| x.at([i[0] + 1])),
        |s, x| s.compute("y", [4], |i| x.at(i)),
        |s, x| s.compute("y", x.shape(), |i| x.at([i[0] * i64::MAX * 3])),
        // These would be in range if no product overflowed, and if no size were zero.
        |s, x| s.compute("y", x.shape(), |i| x.at([(i[0] * (1i64 << 40) * (1i64 << 23)).min(i[0])])),
        |s, x| s.compute("y", [2], |i| x.at([i[0] % (s.size(&x.shape()[0]) - 3)])),
    ];
    for write in wrong {
        assert_eq!(
            run(&define(DType::I64, write).unwrap(), &options, &[1, 2, 3]).unwrap_err().kind(),
            ErrorKind::Runtime
        );
    }
    let shorter = define(DType::I64, |s, x| s.compute("y", [&x.shape()[0] - 2], |i| x.at([i[0] + 2]))).unwrap();
    assert_eq!(run(&shorter, &options, &[1, 2, 3]).unwrap(), [3]);
    assert_eq!(run(&shorter, &options, &[1]).unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn integer_division_rounds_down_for_data_as_for_indices() {
    let function = define(DType::I64, |s, x| {
        s.compute("y", x.shape(), |i| x.at(i) / 4 * 100 + x.at(i) % -4 * 10 + (i[0] - 1) / 4)
    });
    assert_eq!(run(&function.unwrap(), &Options::new(), &[-5, 5, 8]).unwrap(), [-211, 70, 200]);
}

#[test]
fn a_custom_reducer_carries_several_values() {
    let last_argmax = define(DType::I64, |s, x| {
        let initial = [s.scalar(i64::MIN), s.size(-1)];
        s.fold("best", NO_AXES, x.shape(), &initial, |best, _, k| {
            vec![x.at(k).max(best[0]), x.at(k).ge(best[0]).select(k[0], best[1])]
        })[1]
    });
    assert_eq!(run(&last_argmax.unwrap(), &Options::new(), &[3, 9, 2, 9, 1]).unwrap(), [3]);
}

#[test]
fn a_nest_calls_the_host_and_its_error_reaches_the_caller() {
    let function = define(DType::I64, |s, x| {
        let table = s.constant("table", Tensor::from_slice(&[2], &[10i64, 20]).unwrap());
        let scaled = s.compute("scaled", x.shape(), |i| x.at(i) * table.at([i[0] % 2]));
        let sorted = s.host_call("sort", &[scaled], &[Type::new(DType::I64, x.shape())])[0];
        s.compute("y", x.shape(), |i| sorted.at(i) + 1)
    })
    .unwrap();
    let options = Options::new().host_function("sort", |operands, results| {
        let mut values: Vec<i64> = operands[0].to_tensor()?.to_vec();
        if values.contains(&0) {
            return Err(Error::new(ErrorKind::Host, "no zeros, please"));
        }
        values.sort();
        results[0].copy_from(View::new(&[values.len()], &values)?)
    });
    assert_eq!(run(&function, &options, &[3, 1, 1]).unwrap(), [11, 21, 31]);
    assert!(run(&function, &options, &[0]).unwrap_err().message().contains("no zeros, please"));
    assert!(run(&function, &Options::new(), &[1]).unwrap_err().message().contains("`sort`, which is not registered"));
}

#[test]
fn strided_inputs_reach_a_hand_scheduled_kernel() {
    let mut schedule =
        define(DType::I64, |s, x| s.compute("y", x.shape(), |i| x.at(i) + 1)).unwrap().schedule().unwrap();
    schedule.vectorize(schedule.find_loop("i").unwrap(), 4).unwrap();
    let (program, elements) = (schedule.compile(&Options::new()).unwrap(), Vec::from_iter(0..20i64));
    let outputs = program.call(&[View::strided(&[5], &[-3], &elements, 19).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_vec::<i64>(), [20, 17, 14, 11, 8]);
}

#[test]
fn a_function_is_an_op_that_fuses_with_its_neighbours() {
    let smooth =
        define(DType::F32, |s, x| s.compute("y", [&x.shape()[0] - 1], |i| x.at(i) + x.at([i[0] + 1]))).unwrap();
    let params = [Param::new("x", ParamKind::Tensor), Param::new("power", ParamKind::Float)];
    let power_sum = loops::op("acme.power_sum", params, |call| {
        let (scope, ty) = (Scope::new("power_sum"), call.value("x"));
        let x = scope.placeholder("x", ty.dtype, &ty.shape);
        scope.finish(&[
            scope.reduce("y", NO_AXES, Reducer::Sum, x.shape(), |_, k| x.at(k).abs().pow(call.float("power")))
        ])
    });
    let mut registry = Registry::clone(&tenlift::registry());
    registry.register(smooth.op("acme.smooth").unwrap()).unwrap();
    registry.register(power_sum).unwrap();

    let b = Builder::new("fused", registry.into());
    let x = b.input("x", Type::new(DType::F32, [Int::symbol("S")])).unwrap();
    let smoothed = b.op("acme.smooth", args![b.flip(x, 0).unwrap()]).unwrap();
    assert_eq!(b.shape(smoothed)[..], [Int::symbol("S") - 1]);
    let matrix = b.expand_dims(x, 0).unwrap();
    assert!(b.op("acme.smooth", args![matrix]).unwrap_err().message().contains("`x` is f32[N], not f32[1, S]"));
    b.output("y", b.op("acme.power_sum", args![b.tanh(smoothed).unwrap(), 1.5]).unwrap()).unwrap();
    let model = Model::from(b.finish().unwrap());
    let fused = stage(&model, Stage::Fused);
    assert_eq!(fused.lines().filter(|line| line.trim_start().starts_with("kernel ")).count(), 1, "{fused}");
    assert_matches_interpreter(&model, &views(&random_inputs(&model, &[("S", 37)])));
}

#[test]
fn a_lowering_can_replace_a_built_in_one() {
    let mut registry = Registry::clone(&tenlift::registry());
    let halved = define(DType::F32, |s, x| s.compute("y", x.shape(), |i| x.at(i) * 0.5)).unwrap();
    registry.set_lowering("tanh", loops::lowering(move |_| Ok(halved.clone()))).unwrap();
    let b = Builder::new("replaced", registry.into());
    b.output("y", b.tanh(b.input("x", Type::new(DType::F32, [2])).unwrap()).unwrap()).unwrap();
    let program = Model::from(b.finish().unwrap()).compile(&Options::new()).unwrap();
    assert_eq!(program.call(&[View::new(&[2], &[4.0f32, 6.0]).unwrap()]).unwrap()[0].to_vec::<f32>(), [2.0, 3.0]);
}

#[test]
fn mistakes_are_errors_that_name_them() {
    let writes: [for<'s> fn(&'s Scope, Array<'s>) -> Array<'s>; 7] = [
        |s, x| s.compute("y", [-1], |_| x.at([0])),
        |s, x| s.compute("y", [1i64 << 40, 1 << 40], |_| x.at([0])),
        |s, x| s.compute("y", x.shape(), |i| x.at([x.at(i)])),
        |s, x| s.compute("y", x.shape(), |i| x.at(i) + i[0]),
        |s, x| s.compute("y", x.shape(), |i| s.compute("z", [2], |_| x.at(i)).at([0])),
        |s, x| s.fold("y", NO_AXES, x.shape(), &[s.scalar(0.0f32)], |_, _, _| Vec::new())[0],
        |s, x| s.compute("y", [Int::symbol("K")], |_| x.at([0])),
    ];
    let message = |write| define(DType::F32, write).and_then(|it| it.compile(&Options::new())).unwrap_err().to_string();
    let (first, second) = (Scope::new("first"), Scope::new("second"));
    let x = first.placeholder("x", DType::F32, [2]);
    let foreign_output = second.finish(&[x]).unwrap_err();
    let foreign_value = second.finish(&[second.compute("y", [2], |i| x.at(i))]).unwrap_err();
    insta::assert_snapshot!(format!("{}\n{foreign_output}\n{foreign_value}", writes.map(message).join("\n")));
}
