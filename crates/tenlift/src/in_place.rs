//! Calls in which an input and an output are the same memory.

use tenlift_core::buffers::Input;
use tenlift_core::{Result, Tensor, ViewMut, bail, ensure};

use crate::program::Shared;

/// The position of each input that is updated in place, in order, with that of its output.
pub(crate) type InPlace = [(usize, usize)];

/// Fills `in_place`, and gives a copy of each other input that is an output: a second one that is the same output, or
/// any at all for loops that were scheduled by hand, which expect no overlap.
pub(crate) fn pair(
    shared: &Shared,
    inputs: &[Input<'_>],
    outputs: &[ViewMut<'_>],
    in_place: &mut Vec<(usize, usize)>,
) -> Result<Vec<Tensor>> {
    let (expected, given, mut copies) = (shared.model.outputs().len(), outputs.len(), Vec::new());
    ensure!(expected == given, Input, "the program has {expected} outputs, but {given} buffers were given");
    in_place.clear();
    // Outputs mostly come in the order of their inputs, and then none need be looked for among the earlier ones.
    let mut unused_from = 0;
    for (position, input) in inputs.iter().enumerate() {
        let &Input::Output(output) = input else { continue };
        let Some(buffer) = outputs.get(output) else {
            bail!(Input, "input {position} is to be output {output}, but the program has {expected} outputs");
        };
        let is_taken = output < unused_from && in_place.iter().any(|pair| pair.1 == output);
        if is_taken || shared.settings.hand_scheduled.is_some() {
            copies.push(buffer.view().to_tensor()?);
        } else {
            in_place.push((position, output));
            unused_from = unused_from.max(output + 1);
        }
    }
    Ok(copies)
}
