//! The interpreter's results, and the errors that make it an oracle.

use tenlift_core::{DType, ErrorKind, Int, Result, Tensor, error};
use tenlift_loops::{Array, Builder, Interpreter, Origin, ReduceOp, Step, interpret};

/// The output of `write` on the vector `x`.
fn run(x: &[f32], write: impl for<'b> FnOnce(&'b Builder, Array<'b>) -> Array<'b>) -> Result<Vec<f32>> {
    let b = Builder::default();
    b.output(write(&b, b.input("x", DType::F32, &[Int::symbol("N")])));
    let program = b.finish()?;
    program.verify()?;
    Ok(interpret(&program, &[Tensor::from_slice(&[x.len()], x)?])?[0].to_vec())
}

fn sum<'b>(b: &'b Builder, x: Array<'b>) -> Array<'b> {
    b.reduce("sum", &[], ReduceOp::Add, &x.shape(), |_, k| x.at(k))
}

#[test]
fn sums_lose_nothing() {
    assert_eq!(run(&[1e30, 1.0, -1e30, 2.0], sum).unwrap(), [3.0]);
    assert_eq!(run(&[1.0, f32::INFINITY], sum).unwrap(), [f32::INFINITY]);
    assert_eq!(run(&[], sum).unwrap(), [0.0]);
}

#[test]
fn a_branch_guards_its_loads_and_a_select_does_not() {
    let shifted = |guards: bool| {
        run(&[1.0, 2.0, 3.0], |b, x| {
            b.compute("y", &x.shape(), |i| {
                let (inside, before) = (b.less(0, &i[0]), x.at([&i[0] - 1]) * 2.0);
                if guards { inside.branch(before, 9.0) } else { inside.select(before, 9.0) }
            })
        })
    };
    assert_eq!(shifted(true).unwrap(), [9.0, 2.0, 4.0]);
    assert_eq!(shifted(false).unwrap_err().message(), "`x`[-1] is out of bounds: its shape is [3]");
}

#[test]
fn a_fault_names_its_op() {
    let gather = |values: &[f32]| {
        run(values, |b, x| {
            b.set_origin(Origin { value: "y".into(), op: "gather".into(), source: "3:7".into() });
            b.compute("y", &x.shape(), |i| x.at([x.at(i).cast(DType::I32).checked_index(&x.shape()[0], "no such row")]))
        })
    };
    assert_eq!(gather(&[2.0, 0.0, 1.0]).unwrap(), [1.0, 2.0, 0.0]);
    let error = gather(&[0.0, 2.0]).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Runtime, "gather at 3:7: no such row"));
}

#[test]
fn unwritten_elements_are_caught() {
    let scan = |first: i64, from: i64| {
        run(&[1.0, 2.0, 3.0], |b, x| {
            let y = b.buffer("y", DType::F32, &x.shape());
            b.opaque(&[y], &[], |_| {
                y.store([first], x.at([0]));
                b.for_range("k", from, &x.shape()[0], |k| y.store([k], y.at([k - 1]) + x.at([k])));
            });
            y
        })
    };
    assert_eq!(scan(0, 1).unwrap(), [1.0, 3.0, 6.0]);
    assert_eq!(scan(0, 2).unwrap_err().message(), "`y`[1] is read before it is written");
    assert_eq!(scan(1, 2).unwrap_err().message(), "`y`[0] is never written");
    let stale = run(&[1.0, 2.0], |b, x| {
        let y = b.buffer("y", DType::F32, &x.shape());
        b.opaque(&[y], &x.shape(), |i| {
            let local = b.local("local", DType::F32, &[]);
            b.when(b.equal(&i[0], 0), || local.set(1.0));
            y.store(i, local.get());
        });
        y
    });
    assert_eq!(stale.unwrap_err().message(), "`local`[] is read before it is written");
}

#[test]
fn a_while_loop_carries_its_values() {
    let doubled = run(&[1.0, 2.0], |b, x| {
        let (carried, more) = (b.buffer("carried", DType::F32, &x.shape()), b.buffer("more", DType::Bool, &[]));
        let carry = |next: Array<'_>| {
            b.push(Step::Copy { from: next.id(), to: carried.id() });
            let total = sum(b, carried);
            b.push(Step::Copy { from: b.compute("small", &[], |_| total.get().lt(20.0)).id(), to: more.id() });
        };
        carry(x);
        let (body, ()) = b.capture(|| carry(b.compute("next", &x.shape(), |i| carried.at(i) * 2.0)));
        b.push(Step::While { condition: more.id(), body });
        carried
    });
    assert_eq!(doubled.unwrap(), [8.0, 16.0]);
}

#[test]
fn host_calls_give_results_and_errors() {
    let b = Builder::default();
    let (x, y) = (b.input("x", DType::I32, &[2.into()]), b.buffer("y", DType::I32, &[2.into()]));
    b.opaque(&[y], &[], |_| b.call(3, &[x], &[y]));
    let y = y.id();
    let (program, x) = (b.finish().unwrap(), [Tensor::from_slice(&[2], &[4, 5]).unwrap()]);
    let echo = Interpreter::new().host(|_, inputs, _| Ok(inputs.to_vec())).program(&program, &x).unwrap();
    assert_eq!(echo.tensor(y).unwrap().to_vec::<i32>(), [4, 5]);
    let failing = Interpreter::new().host(|function, _, _| Err(error!(Host, "{function} failed")));
    assert_eq!(failing.program(&program, &x).unwrap_err().message(), "3 failed");
    let silent = Interpreter::new().host(|_, _, _| Ok(Vec::new()));
    assert_eq!(silent.program(&program, &x).unwrap_err().kind(), ErrorKind::Host);
}
