//! The inputs and outputs of a call, where some may be the same memory.

use smallvec::SmallVec;

use crate::dlpack::span;
use crate::{Result, View, ViewMut, bail, ensure};

/// As many as a call can take without allocating.
pub type Few<T> = SmallVec<[T; 32]>;

/// An input of a call that updates in place.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// An array that the call only reads.
    View(View<'a>),
    /// What the buffer of the output at this position holds when the call starts.
    Output(usize),
}

impl<'a> From<View<'a>> for Input<'a> {
    fn from(view: View<'a>) -> Self {
        Input::View(view)
    }
}

/// Sorts out arrays from a language that does not know which of them overlap. An input may be the very array of an
/// output, and any other overlap with an output is an error.
///
/// # Safety
///
/// The memory of `outputs` must be writable, and used by nothing but the call.
pub unsafe fn untangle<'a>(inputs: &[View<'a>], outputs: &[View<'a>]) -> Result<(Few<Input<'a>>, Few<ViewMut<'a>>)> {
    let mut spans: Few<_> = outputs.iter().map(span).zip(0..).filter(|(span, _)| !span.is_empty()).collect();
    spans.sort_unstable_by_key(|(span, _)| span.start);
    if let Some([(_, a), (_, b)]) = spans.array_windows().find(|[a, b]| b.0.start < a.0.end) {
        bail!(Input, "output {} overlaps output {}", a.max(b), a.min(b));
    }
    let mut written = Few::new();
    for (position, output) in outputs.iter().enumerate() {
        ensure!(output.is_row_major(), Input, "output {position} is not dense and row-major");
        // SAFETY: it is dense, it overlaps no other output, and no view of it is left among the inputs below.
        written.push(unsafe { ViewMut::from_raw(output.as_ptr().cast_mut(), output.dtype(), output.shape()) });
    }
    let mut read = Few::new();
    for (position, input) in inputs.iter().enumerate() {
        let own = span(input);
        let next = spans.get(spans.partition_point(|(span, _)| span.end <= own.start));
        read.push(match next.filter(|(span, _)| span.start < own.end) {
            Some(&(_, at)) => {
                let output: &View<'_> = &outputs[at];
                let is_same = input.is_row_major()
                    && (input.as_ptr(), input.dtype(), input.shape())
                        == (output.as_ptr(), output.dtype(), output.shape());
                ensure!(is_same, Input, "output {at} overlaps input {position}, and is not the same array");
                Input::Output(at)
            }
            None => Input::View(*input),
        });
    }
    Ok((read, written))
}
