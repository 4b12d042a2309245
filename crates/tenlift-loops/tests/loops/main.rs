//! Tests of the loop IR and of the vocabulary under it.

mod builder;
mod integers;
mod interpreter;
mod scalars;

/// The seeds of a randomised test: `quick` of them, times `TENLIFT_TEST_SCALE` for a longer run.
fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..quick * std::env::var("TENLIFT_TEST_SCALE").map_or(1, |scale| scale.parse().expect("a whole number"))
}
