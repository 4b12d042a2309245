//! Weights in formats of the tests' own, which must give the interpreter's results and never be stored decoded.

use tenlift::{Builder, DType, Int, Model, Ops, Options, Result, Scalar, Tensor, Type, Value};

use crate::support::{assert_matches_interpreter, assert_steps_replay, random, views};

/// Neither is a whole number of tiles or panels.
const COLUMNS: usize = 203;
const BLOCKS: usize = 3;
const TERMS: usize = 32 * BLOCKS;

fn bits(b: &Builder, dtype: DType, shape: &[usize]) -> Value {
    let element = |at: usize| Scalar::from_bits(dtype, (at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 29);
    b.constant(Tensor::from_fn(dtype, shape, element).unwrap())
}

fn halves(b: &Builder, shape: &[usize]) -> Result<[Value; 2]> {
    let bytes = bits(b, DType::U8, shape);
    Ok([b.bitwise_and(bytes, 15)?, b.bitwise_right_shift(bytes, 4)?])
}

/// Codes of the shape `[COLUMNS, BLOCKS, 32]`, and the bits that each is stored in.
type Format = (fn(&Builder) -> Result<Value>, usize);

const SIDE_BY_SIDE: Format = (|b| b.flatten(b.stack(halves(b, &[COLUMNS, BLOCKS, 16])?, -1)?, 2, 3), 4);
const FAR_APART: Format = (|b| b.concat(halves(b, &[COLUMNS, BLOCKS, 16])?, -1), 4);
const IN_WORDS: Format = (
    |b| {
        let shifts = b.convert(b.multiply(b.iota(16)?, 2)?, DType::I32)?;
        let words = bits(b, DType::I32, &[COLUMNS, BLOCKS, 2, 1]);
        b.flatten(b.bitwise_and(b.bitwise_right_shift(words, shifts)?, 3)?, 2, 3)
    },
    2,
);
const BYTES: Format = (|b| Ok(bits(b, DType::U8, &[COLUMNS, BLOCKS, 32])), 8);
const ACROSS_COLUMNS: Format = (
    |b| {
        let codes = b.flatten(b.stack(halves(b, &[BLOCKS, 32, COLUMNS / 2 + 1])?, -1)?, 2, 3)?;
        b.moveaxis(b.slice(codes, 2, 0, COLUMNS as i64, 1)?, 2, 0)
    },
    4,
);
const LOOKED_UP: Format = (|b| b.take(b.constant(random(DType::F32, &[16], 5)), SIDE_BY_SIDE.0(b)?, 0), 4);

fn scales(b: &Builder) -> Result<Value> {
    b.convert(b.constant(random(DType::F16, &[COLUMNS, BLOCKS, 1], 7)), DType::F32)
}

/// A product with the weights, and two of their rows.
fn layer(codes: fn(&Builder) -> Result<Value>, rows: Int, in_bytes: bool) -> Result<Model> {
    let b = Builder::new("layer", tenlift::registry());
    let (codes, scales) = (codes(&b)?, scales(&b)?);
    let weights = b.flatten(b.multiply(b.subtract(b.convert(codes, DType::F32)?, 1.5)?, scales)?, 1, 2)?;
    let y = if in_bytes {
        let x = b.input("x", Type::new(DType::I8, [rows, BLOCKS.into(), 32.into()]))?;
        let [x, codes] = [b.convert(x, DType::I32)?, b.convert(codes, DType::I32)?];
        let sums = b.convert(b.contract(x, codes, [0, 2, 3], [1, 2, 3], [0, 1, 2])?, DType::F32)?;
        b.sum(b.multiply(sums, b.squeeze(scales, -1)?)?, -1, false)?
    } else {
        b.matmul(b.input("x", Type::new(DType::F32, [rows, TERMS.into()]))?, weights, false, true)?
    };
    b.output("y", b.relu(y)?)?;
    b.output("rows", b.take(weights, b.input("at", Type::new(DType::I64, [2]))?, 0)?)?;
    Ok(b.finish()?.into())
}

fn check((codes, bits): Format, in_bytes: bool) {
    for (rows, counts) in [(Int::symbol("M"), &[1, 2, 3, 15][..]), (Int::ONE, &[1]), (7.into(), &[7])] {
        let model = layer(codes, rows, in_bytes).unwrap();
        for &count in counts {
            let x = match in_bytes {
                true => Tensor::from_fn(DType::I8, &[count, BLOCKS, 32], |at| ((at * 77) as i8).into()).unwrap(),
                false => random(DType::F32, &[count, TERMS], 1),
            };
            assert_matches_interpreter(&model, &views(&[x, Tensor::from_slice(&[2], &[-1i64, 37]).unwrap()]));
        }
        // The model's own copy and the panels, each with 2 bytes of scale for a block, and some padding.
        let (held, stored) =
            (model.compile(&Options::new()).unwrap().constant_bytes(), (TERMS * bits / 8 + 6) * COLUMNS);
        assert!(held < stored * 5 / 2, "{held} bytes are held for {stored}");
        let schedule = assert_steps_replay(&model);
        assert_eq!(schedule.contains("quads("), in_bytes);
        let gather = schedule.lines().find(|line| line.starts_with("kernel") && line.contains("at: i64")).unwrap();
        // Whole bytes that go into integer sums need no decoding, so a gather takes them from the model's own copy.
        assert!(gather.matches("_packed").count() >= if in_bytes && bits == 8 { 1 } else { 2 }, "{gather}");
    }
}

#[test]
fn floats_are_multiplied_by_codes_in_any_format() {
    [SIDE_BY_SIDE, FAR_APART, IN_WORDS, BYTES, ACROSS_COLUMNS, LOOKED_UP].into_iter().for_each(|it| check(it, false));
}

#[test]
fn blocks_of_bytes_are_multiplied_four_at_a_time() {
    [SIDE_BY_SIDE, FAR_APART, IN_WORDS, BYTES].into_iter().for_each(|format| check(format, true));
}

#[test]
fn a_code_that_may_pass_its_table_is_still_an_error() {
    let short = |b: &Builder| b.take(b.constant(random(DType::F32, &[15], 5)), SIDE_BY_SIDE.0(b)?, 0);
    let model = layer(short, Int::ONE, false).unwrap();
    let inputs = [random(DType::F32, &[1, TERMS], 0), Tensor::from_slice(&[2], &[0i64, 1]).unwrap()];
    let error = model.compile(&Options::new()).unwrap().call(&views(&inputs)).unwrap_err();
    assert!(error.to_string().contains("out of range"), "{error}");
}

#[test]
fn codes_stay_packed_whichever_way_they_are_read() {
    type Reading = fn(&Builder, Value) -> Result<Value>;
    let readings: [Reading; 3] = [
        |_, weights| Ok(weights),
        |b, weights| b.matrix_transpose(b.flip(weights, [0])?),
        |b, weights| {
            let groups = b.constant(Tensor::from_fn(DType::I32, &[TERMS], |at| (at as i32 * 7 % 3).into())?);
            b.matrix_transpose(b.multiply(weights, b.take(b.squeeze(scales(b)?, -1)?, groups, 1)?)?)
        },
    ];
    for read in readings {
        let b = Builder::new("layer", tenlift::registry());
        let decoded = b.multiply(b.convert(SIDE_BY_SIDE.0(&b).unwrap(), DType::F32).unwrap(), scales(&b).unwrap());
        let weights = read(&b, b.flatten(decoded.unwrap(), 1, 2).unwrap()).unwrap();
        let x = b.input("x", Type::new(DType::F32, [Int::symbol("M"), b.shape(weights).swap_remove(0)])).unwrap();
        b.output("y", b.matmul(x, weights, false, false).unwrap()).unwrap();
        let model = Model::from(b.finish().unwrap());
        for rows in [1, 9] {
            assert_matches_interpreter(&model, &views(&crate::support::random_inputs(&model, &[("M", rows)])));
        }
        assert!(model.compile(&Options::new()).unwrap().constant_bytes() < 2 * COLUMNS * TERMS);
    }
}

#[test]
fn padded_floats_are_not_taken_for_codes() {
    let model = crate::support::model(&crate::support::with_weights(
        "graph f(%w: f32[5, 2, 5, 5, 5]) {
            %image = weight f32[9, 2, 4, 8, 5]
            %rounded = round(%image)
            %y = convolution(%rounded, %w, padding=[2, 2, 2])
            return %y
        }",
    ));
    assert_matches_interpreter(&model, &views(&crate::support::random_inputs(&model, &[])));
    let scheduled = crate::support::stage(&model, tenlift::Stage::Scheduled);
    let product = scheduled.rsplit("\nkernel ").next().unwrap();
    assert!(product.contains("w: f32[") && !product.contains("round("), "the constant is rounded once: {scheduled}");
}
