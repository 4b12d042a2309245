//! The geometry of a window that slides over the last axes of a tensor, which convolution and pooling share.

use crate::prelude::*;

/// How a window moves along one axis.
pub(crate) struct Window {
    pub size: Int,
    pub stride: i64,
    pub dilation: i64,
}

impl Window {
    /// The windows of these sizes, with the call's `stride` and `dilation`. An absent stride is the window's size.
    pub fn of<V: Clone>(call: &Call<V>, sizes: &[Int]) -> Result<Vec<Window>> {
        let steps = |name, entries: Shape| -> Result<Vec<i64>> {
            let step = |entry: &Int| match entry.as_constant() {
                Some(step @ 1..=BEYOND_ANY_SIZE) => Ok(step),
                _ => bail!(Graph, "`{name}` must be a positive constant, not {entry}"),
            };
            per_axis(name, entries, sizes.len())?.iter().map(step).collect()
        };
        let strides = steps("stride", if call.has("stride") { call.sizes("stride") } else { sizes.to_vec() })?;
        let dilations = steps("dilation", call.sizes("dilation"))?;
        let window =
            |axis: usize| Window { size: sizes[axis].clone(), stride: strides[axis], dilation: dilations[axis] };
        Ok((0..sizes.len()).map(window).collect())
    }

    /// The distance from a window's first element to just past its last.
    pub fn span(&self) -> Int {
        (&self.size - 1) * self.dilation + 1
    }

    /// The number of places for the window on an axis of `length`, which must have room for one.
    pub fn places(&self, b: &Builder, length: &Int) -> Result<Int> {
        ensure!(b.require_at_most(&Int::ONE, &self.size).is_ok(), Graph, "a window cannot have size {}", self.size);
        let span = self.span();
        ensure!(b.require_at_most(&span, length).is_ok(), Graph, "a window that spans {span} does not fit in {length}");
        Ok((length - span) / self.stride + 1)
    }
}

/// [`Window::places`] on each axis.
pub(crate) fn places(b: &Builder, windows: &[Window], lengths: &[Int]) -> Result<Shape> {
    windows.iter().zip(lengths).map(|(window, length)| window.places(b, length)).collect()
}

/// Sets `stride` and `dilation` to have an entry for each axis, which is how lowerings expect them.
pub(crate) fn spell_out(call: &mut Call, windows: &[Window]) {
    call.set("stride", windows.iter().map(|window| window.stride).collect::<Arg>());
    call.set("dilation", windows.iter().map(|window| window.dilation).collect::<Arg>());
}

/// The index of the element at `tap` within the window at `place`.
pub(crate) fn covered(call: &Call<Array<'_>>, place: &[Int], tap: &[Int]) -> Vec<Int> {
    let (strides, dilations) = (call.ints("stride"), call.ints("dilation"));
    (0..place.len()).map(|axis| &place[axis] * strides[axis] + &tap[axis] * dilations[axis]).collect()
}

/// An entry for each of `count` axes, from that many or from one.
pub(crate) fn per_axis(name: &str, entries: Shape, count: usize) -> Result<Shape> {
    match &entries[..] {
        [only] => Ok(vec![only.clone(); count]),
        _ if entries.len() == count => Ok(entries),
        _ => bail!(Graph, "`{name}` is {entries:?}, which does not fit {count} spatial axes"),
    }
}

/// The call's `padding` before and after each of `count` axes.
pub(crate) fn padding(call: &Call, count: usize) -> Result<(Shape, Shape)> {
    let entries = call.sizes("padding");
    if entries.len() == 2 * count {
        return Ok((entries[..count].to_vec(), entries[count..].to_vec()));
    }
    per_axis("padding", entries, count).map(|both| (both.clone(), both))
}
