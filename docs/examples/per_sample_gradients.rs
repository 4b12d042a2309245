//! The gradient of a loss for each sample of a batch, as differential privacy needs: `vmap` around `grad`.

use tenlift::transform::Transforms;
use tenlift::{DType, Int, Model, Ops, Options, Result, Type, View};

pub fn main() -> Result<()> {
    let b = tenlift::builder("per_sample");
    let weights = b.input("weights", Type::new(DType::F32, [2]))?;
    let samples = b.input("samples", Type::new(DType::F32, [Int::symbol("N"), 2.into()]))?;
    let targets = b.input("targets", Type::new(DType::F32, [Int::symbol("N")]))?;

    // The loss is written for one sample. The weights come from around it, so the batch shares them.
    let gradients = b.vmap(&[samples, targets], &[Some(0)], &[Some(0)], |one| {
        b.grad(&[weights], |weights| b.square(b.subtract(b.matmul(one[0], weights[0], false, false)?, one[1])?))
    })?;
    b.output("gradients", gradients[0])?;

    let program = Model::from(b.finish()?).compile(&Options::new())?;
    let outputs = program.call(&[
        View::new(&[2], &[1.0f32, -1.0])?,
        View::new(&[3, 2], &[1.0f32, 0.0, 2.0, 3.0, 4.0, 1.0])?,
        View::new(&[3], &[0.0f32, 1.0, 3.0])?,
    ])?;
    // Each row is `2 * (sample . weights - target) * sample`.
    let rows = outputs[0].to_vec::<f32>();
    println!("{rows:?}");
    assert_eq!(rows, [2.0, 0.0, -8.0, -12.0, 0.0, 0.0]);
    Ok(())
}
