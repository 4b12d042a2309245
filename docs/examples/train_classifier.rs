//! Trains a two-layer network to tell a ring from its centre. The loss, its gradient and the update are one program.

use tenlift::transform::Transforms;
use tenlift::{Arg, DType, Int, Model, Ops, Options, Result, Tensor, Type, Value};

const POINTS: usize = 256;
const HIDDEN: usize = 16;
const SHAPES: [&[usize]; 4] = [&[HIDDEN, 2], &[HIDDEN], &[2, HIDDEN], &[2]];

/// From the points, their labels and the weights to the loss, the accuracy and the next weights.
fn step() -> Result<Model> {
    let b = tenlift::builder("step");
    let points = b.input("points", Type::new(DType::F32, [Int::symbol("N"), 2.into()]))?;
    let labels = b.input("labels", Type::new(DType::I64, [Int::symbol("N")]))?;
    let weight = |layer: usize| b.input(&format!("w{layer}"), Type::new(DType::F32, SHAPES[layer].iter().copied()));
    let weights = (0..SHAPES.len()).map(weight).collect::<Result<Vec<Value>>>()?;

    let (outputs, gradients) = b.value_and_grad(&weights, |w| {
        let logits = b.linear(b.tanh(b.linear(points, w[0], w[1])?)?, w[2], w[3])?;
        let likelihoods = b.gather(b.log_softmax(logits, -1)?, labels, 1, 1)?;
        let right = b.astype(b.equal(b.argmax(logits, -1, false)?, labels)?, DType::F32)?;
        Ok([b.negative(b.mean(likelihoods, Arg::None, false)?)?, b.mean(right, Arg::None, false)?])
    })?;
    b.output("loss", outputs[0])?;
    b.output("accuracy", outputs[1])?;
    for (layer, (&weight, gradient)) in weights.iter().zip(gradients).enumerate() {
        b.output(&format!("next{layer}"), b.subtract(weight, b.multiply(gradient, 0.5)?)?)?;
    }
    Ok(b.finish()?.into())
}

pub fn main() -> Result<()> {
    let labels = Tensor::from_fn(DType::I64, &[POINTS], |point| (point as i64 % 2).into())?;
    let points = Tensor::from_fn(DType::F32, &[POINTS, 2], |at| {
        let (point, angle) = (at / 2, (at / 2) as f64 * 2.4);
        let radius = (point % 2) as f64 + 0.6 * point as f64 / POINTS as f64;
        (radius * if at % 2 == 0 { angle.cos() } else { angle.sin() }).into()
    })?;
    let initial = |shape| Tensor::from_fn(DType::F32, shape, |at| ((at * at + shape.len()) as f64).sin().into());
    let mut weights = SHAPES.into_iter().map(initial).collect::<Result<Vec<_>>>()?;

    let program = step()?.compile(&Options::new())?;
    let (mut loss, mut accuracy) = (0.0, 0.0);
    for _ in 0..600 {
        let mut outputs =
            program.call(&[&points, &labels].into_iter().chain(&weights).map(Tensor::view).collect::<Vec<_>>())?;
        weights = outputs.split_off(2);
        (loss, accuracy) = (outputs[0].to_vec::<f32>()[0], outputs[1].to_vec::<f32>()[0]);
    }
    println!("loss {loss:.4}, accuracy {accuracy}");
    assert!(loss < 0.02 && accuracy == 1.0);
    Ok(())
}
