//! Convolution and pooling.

use tenlift_core::int::row_major_strides;
use tenlift_core::{Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{along, cast_like, narrow, positions, rounded_once, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("AveragePool", One(|n| average_pool(n, n.input(0)?, false)))
        .but("With `ceil_mode`, `count_include_pad` counts the overhang of a last window only if it is dilated."),
    Entry::new("CausalConvWithState", Many(causal_conv_with_state)),
    Entry::new("Col2Im", One(col2im)),
    Entry::new("Conv", One(|n| convolve(n, n.input(0)?, n.input(1)?, n.optional(2)?))),
    Entry::new("ConvTranspose", One(conv_transpose)),
    Entry::new("GlobalAveragePool", One(|n| n.mean(n.input(0)?, spatial_axes(n)?, true))),
    Entry::new("GlobalLpPool", One(|n| n.vector_norm(n.input(0)?, spatial_axes(n)?, true, order(n)?))),
    Entry::new("GlobalMaxPool", One(|n| n.max(n.input(0)?, spatial_axes(n)?, true, false))),
    Entry::new("LpPool", One(lp_pool)),
    Entry::new("MaxPool", Many(max_pool)),
    Entry::new("MaxUnpool", One(max_unpool)),
];

/// The attributes that say how a window moves, with an entry for each spatial axis.
pub struct Window {
    pub sizes: Vec<Int>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    /// All the befores, and then all the afters.
    pub pads: Vec<Int>,
    auto_pad: &'static str,
}

fn listed(n: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = n.ints(name)?.filter(|values| !values.is_empty()).map_or_else(|| vec![least; count], <[i64]>::to_vec);
    ensure!(values.len() == count, Graph, "`{name}` needs {count} values, not {}", values.len());
    ensure!(values.iter().all(|value| (least..1 << 31).contains(value)), Graph, "`{name}` cannot be {values:?}");
    Ok(values)
}

impl Window {
    /// Reads the attributes for a window of these sizes, leaving the pads as they are given.
    fn declared(n: &Node, sizes: &[Int]) -> Result<Window> {
        if let Some(stated) = n.ints("kernel_shape")?.filter(|stated| !stated.is_empty()) {
            n.require_same_shape(sizes, &stated.iter().map(|&size| size.into()).collect::<Vec<_>>())?;
        }
        let mut window = Window {
            sizes: sizes.to_vec(),
            strides: listed(n, "strides", sizes.len(), 1)?,
            dilations: listed(n, "dilations", sizes.len(), 1)?,
            pads: listed(n, "pads", 2 * sizes.len(), 0)?.into_iter().map(Int::from).collect(),
            auto_pad: n.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])?,
        };
        if window.auto_pad == "VALID" {
            window.pads.fill(Int::ZERO);
        }
        Ok(window)
    }

    /// The window of these sizes that moves over axes of the sizes `image`.
    pub fn over(n: &Node, image: &[Int], sizes: &[Int]) -> Result<Window> {
        ensure!(image.len() == sizes.len(), Graph, "the window {sizes:?} does not fit the spatial axes {image:?}");
        let mut window = Window::declared(n, sizes)?;
        if window.keeps_size() {
            for (axis, size) in image.iter().enumerate() {
                window.share(axis, window.shortfall(axis, size).maximum(0));
            }
        }
        Ok(window)
    }

    /// The window of a pool, and `x` without the elements that it skips at the start of each axis. There are some if
    /// `auto_pad` meets a stride longer than the window: the padding of a pool is then negative.
    fn of_pool(n: &Node, mut x: Value) -> Result<(Value, Window)> {
        let shape = n.shape(x);
        ensure!(shape.len() > 2, Graph, "the shape {shape:?} needs spatial axes");
        let window = Window::over(n, &shape[2..], &kernel_shape(n, shape.len() - 2)?)?;
        for (axis, size) in shape[2..].iter().enumerate().filter(|_| window.keeps_size()) {
            let leeway = Int::from(window.strides[axis]) - window.extent(axis);
            let uneven = i64::from(window.auto_pad == "SAME_LOWER");
            if leeway.as_constant().is_some_and(|leeway| leeway > 1 + uneven) {
                let skipped = (-window.shortfall(axis, size) - uneven).maximum(0) / 2;
                x = narrow(n, x, 2 + axis, &skipped, size - &skipped)?;
            }
        }
        Ok((x, window))
    }

    /// How much too short an axis of `size` is for a window at every stride.
    fn shortfall(&self, axis: usize, size: &Int) -> Int {
        self.covered(axis, &size.ceil_div(self.strides[axis])) - size
    }

    fn keeps_size(&self) -> bool {
        self.auto_pad.starts_with("SAME")
    }

    /// Pads `axis` by `total`, evenly but for the odd element.
    fn share(&mut self, axis: usize, total: Int) {
        let (less, more) = (&total / 2, &total - &total / 2);
        let (before, after) = if self.auto_pad == "SAME_UPPER" { (less, more) } else { (more, less) };
        (self.pads[axis], self.pads[self.sizes.len() + axis]) = (before, after);
    }

    fn extent(&self, axis: usize) -> Int {
        (&self.sizes[axis] - 1) * self.dilations[axis] + 1
    }

    fn padding(&self, axis: usize) -> Int {
        &self.pads[axis] + &self.pads[self.sizes.len() + axis]
    }

    /// How many places the window takes on an axis of `size`.
    pub fn places(&self, axis: usize, size: &Int) -> Int {
        (size + self.padding(axis) - self.extent(axis)) / self.strides[axis] + 1
    }

    /// The length, padding included, that the window covers in taking this many places.
    fn covered(&self, axis: usize, places: &Int) -> Int {
        (places - 1) * self.strides[axis] + self.extent(axis)
    }

    fn rounds_up(&self, n: &Node) -> Result<bool> {
        Ok(n.flag("ceil_mode", false)? && matches!(self.auto_pad, "NOTSET" | ""))
    }
}

fn kernel_shape(n: &Node, count: usize) -> Result<Vec<Int>> {
    ensure!(n.has("kernel_shape"), Parse, "the attribute `kernel_shape` is missing");
    Ok(listed(n, "kernel_shape", count, 1)?.into_iter().map(Int::from).collect())
}

pub fn spatial_axes(n: &Node) -> Result<Vec<usize>> {
    Ok((2..n.at_least(0, 2)?.1.len()).collect())
}

fn order(n: &Node) -> Result<f64> {
    Ok(n.positive("p", 2)? as f64)
}

/// The convolution that the node's attributes describe.
pub fn convolve(n: &Node, x: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
    let (image, kernel) = (n.shape(x), n.shape(weight));
    ensure!(image.len() > 2 && kernel.len() > 2, Graph, "the shapes {image:?} and {kernel:?} need spatial axes");
    let Window { strides, pads, dilations, .. } = Window::over(n, &image[2..], &kernel[2..])?;
    n.convolution(x, weight, bias, strides, pads, dilations, n.positive("group", 1)?)
}

fn conv_transpose(n: &Node) -> Result<Value> {
    let ((mut x, image), (weight, kernel)) = (n.at_least(0, 3)?, n.at_least(1, 3)?);
    ensure!(image.len() == kernel.len(), Graph, "the shapes {image:?} and {kernel:?} need one rank");
    let (mut window, count) = (Window::declared(n, &kernel[2..])?, image.len() - 2);
    let mut extra: Vec<Int> = listed(n, "output_padding", count, 0)?.into_iter().map(Int::from).collect();
    let wanted = n.ints("output_shape")?.filter(|wanted| !wanted.is_empty());
    ensure!(wanted.is_none_or(|wanted| wanted.len() >= count), Graph, "`output_shape` needs {count} values");
    for (axis, size) in image[2..].iter().enumerate() {
        let length = match wanted {
            Some(wanted) => wanted[wanted.len() - count + axis].into(),
            None if window.keeps_size() => size * window.strides[axis],
            None => continue,
        };
        let surplus = window.covered(axis, size) + &extra[axis] - length;
        // What `output_shape` adds goes at the end, but `auto_pad` shares out even a padding that is negative.
        let lacking = (-&surplus).maximum(0);
        let leading =
            if wanted.is_none() { (&lacking + i64::from(window.auto_pad == "SAME_UPPER")) / 2 } else { Int::ZERO };
        window.share(axis, surplus.maximum(0));
        extra[axis] = &extra[axis] + lacking - &leading;
        if !leading.is(0) {
            // One more element in front gives a stride of results, and those that it reaches are cut off again.
            let mut shape = n.shape(x);
            shape[2 + axis] = Int::ONE;
            x = n.concat([n.full(shape, 0, n.dtype(x))?, x], 2 + axis)?;
            window.pads[axis] = &window.pads[axis] + window.strides[axis] - leading;
        }
    }
    let Window { strides, pads, dilations, .. } = window;
    n.conv_transpose(x, weight, n.optional(2)?, strides, pads, dilations, n.positive("group", 1)?, extra)
}

fn causal_conv_with_state(n: &Node) -> Result<Values> {
    let ((x, [batch, channels, length]), (weight, [_, _, taps])) = (n.ranked(0)?, n.ranked(1)?);
    let dilation = n.positive("dilation", 1)?;
    let history = (taps - 1) * dilation;
    let (bias, activation) = (n.optional(2)?, n.choice("activation", &["none", "silu", "swish"])?);
    let past = n.optional(3)?.map_or_else(|| n.full([batch, channels.clone(), history.clone()], 0, n.dtype(x)), Ok)?;
    let joined = n.concat([past, x], 2)?;
    let state = narrow(n, joined, 2, &length, history)?;
    if length.is(0) {
        return Ok([x, state].into_iter().collect());
    }
    let y = rounded_once(n, joined, |joined| {
        let bias = bias.map(|bias| widen(n, bias)).transpose()?;
        let y = n.convolution(joined, widen(n, weight)?, bias, [1], [0], [dilation], channels)?;
        if activation == "none" { Ok(y) } else { n.silu(y) }
    })?;
    Ok([y, state].into_iter().collect())
}

/// With `ceil_mode`, a last window may overhang the padding. ONNX Runtime's `quantized` pool keeps such a window even
/// with `VALID`, and takes the overhang for padding.
pub fn average_pool(n: &Node, x: Value, quantized: bool) -> Result<Value> {
    let (x, window) = Window::of_pool(n, x)?;
    let rounds_up = window.rounds_up(n)? || (quantized && window.auto_pad == "VALID" && n.flag("ceil_mode", false)?);
    let with_padding = n.flag("count_include_pad", false)?;
    // The standard's text does not say whether the overhang counts. Exporters rely on its being left out, as in PyTorch
    // and ONNX Runtime. PyTorch has no dilated average pool, and for that the standard's tests count it.
    let dilated = window.dilations.iter().any(|&dilation| dilation > 1);
    let counts_overhang = rounds_up && with_padding && (quantized || dilated);
    let divisor = counts_overhang.then(|| n.fixed(&window.sizes.iter().product())).transpose()?;
    n.avg_pool(x, window.sizes, window.strides, window.pads, window.dilations, rounds_up, with_padding, divisor)
}

fn lp_pool(n: &Node) -> Result<Value> {
    let (x, window) = Window::of_pool(n, n.input(0)?)?;
    let (rounds_up, order) = (window.rounds_up(n)?, order(n)?);
    rounded_once(n, x, |x| {
        let powers = n.pow(n.abs(x)?, order)?;
        let sums =
            n.avg_pool(powers, window.sizes, window.strides, window.pads, window.dilations, rounds_up, true, 1)?;
        n.pow(sums, 1.0 / order)
    })
}

fn max_pool(n: &Node) -> Result<Values> {
    let (x, window) = Window::of_pool(n, n.input(0)?)?;
    let (rounds_up, column_major) = (window.rounds_up(n)?, n.switch("storage_order", false)?);
    let Window { sizes, strides, pads, dilations, .. } = window;
    if !n.wants(1) {
        return Ok([n.max_pool(x, sizes, strides, pads, dilations, rounds_up)?].into_iter().collect());
    }
    let pooled = n.max_pool_with_indices(x, sizes, strides, pads, dilations, rounds_up)?;
    let (kept, shape, mut within) = (n.shape(x), n.shape(n.input(0)?), pooled[1]);
    let strides = row_major_strides(&shape);
    if column_major || kept != shape {
        let (mut renumbered, kept_strides) = (n.scalar(0i64), row_major_strides(&kept));
        for axis in 2..shape.len() {
            let coordinate = n.fmod(n.trunc_divide(within, &kept_strides[axis])?, &kept[axis])?;
            let stride = if column_major { shape[2..axis].iter().product() } else { strides[axis].clone() };
            renumbered = n.add(renumbered, n.multiply(n.add(coordinate, &shape[axis] - &kept[axis])?, stride)?)?;
        }
        within = renumbered;
    }
    let offset = |axis: usize| n.multiply(positions(n, &shape[axis], axis, shape.len())?, &strides[axis]);
    Ok([pooled[0], n.add(within, n.add(offset(0)?, offset(1)?)?)?].into_iter().collect())
}

fn max_unpool(n: &Node) -> Result<Value> {
    let (x, mut shape) = n.at_least(0, 3)?;
    let window = Window::declared(n, &kernel_shape(n, shape.len() - 2)?)?;
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        *size = window.covered(axis, size) - window.padding(axis);
    }
    let shape = n.optional(2)?.map_or(Ok(shape), |wanted| n.sizes_of(wanted))?;
    let empty = n.full([shape.iter().product::<Int>()], 0, n.dtype(x))?;
    n.reshape(n.scatter(empty, along(n, n.input(1)?, 0, 1)?, along(n, x, 0, 1)?, 0, 0, "replace")?, shape)
}

fn col2im(n: &Node) -> Result<Value> {
    let (x, [batch, rows, _]) = n.ranked(0)?;
    let (image, block) = (n.sizes_of(n.input(1)?)?, n.sizes_of(n.input(2)?)?);
    let (window, count) = (Window::over(n, &image, &block)?, image.len());
    let mut shape = vec![batch, rows / block.iter().product::<Int>()];
    shape.extend(block.into_iter().chain(image.iter().enumerate().map(|(axis, size)| window.places(axis, size))));
    let order: Vec<usize> = (0..2).chain(2 + count..2 + 2 * count).chain(2..2 + count).collect();
    let padded: Vec<Int> = image.iter().enumerate().map(|(axis, size)| size + window.padding(axis)).collect();
    let summed =
        n.overlap_add(n.permute_dims(n.reshape(x, shape)?, order)?, padded, window.strides, window.dilations)?;
    let crop: Vec<Int> = window.pads.iter().map(|pad| -pad).collect();
    cast_like(n, n.pad(summed, None::<Value>, &crop[..count], &crop[count..], "constant")?, x)
}
