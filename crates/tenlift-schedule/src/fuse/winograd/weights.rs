//! Tells whether the [guard](super::guard) can speak for every filter of a convolution.
//!
//! It gives each input channel one weight, and each place in the window the same. A filter that all but ignores a channel
//! or a place, as a pruned or masked one does, has results far smaller than the guard takes them for. An outlier that
//! the guard lets through could then swamp them.

use std::borrow::Cow;

use tenlift_core::{DType, Int, IntParts, Var};
use tenlift_loops::{Definition, Expr, Nest};

use super::{Convolution, WINDOW};
use crate::fuse::network::Network;
use crate::tuning::MAX_WINOGRAD_WEIGHT_SPREAD;

/// The weights as they lie in a constant.
struct Weights<'a> {
    /// Those of `f32` elements.
    bytes: Cow<'a, [u8]>,
    first: i64,
    /// Along the output channels, the input channels, and the rows and the columns of the window.
    strides: [i64; 4],
}

/// Whether each filter reads every channel and every place with weights of like size. That is not known, and so false,
/// for weights that `nests` compute.
pub(super) fn are_even(network: &mut Network, convolution: &Convolution, nests: &[(usize, Nest)]) -> bool {
    let size = |extent: &Int| extent.as_constant().unwrap_or(0) as usize;
    let (filters, channels) = (size(&convolution.channel_out.extent), size(&convolution.channel_in.extent));
    let Some(Weights { bytes, first, strides }) = find(network, convolution, nests) else { return false };
    let (elements, _) = bytes.as_chunks::<4>();
    let places: [i64; WINDOW * WINDOW] =
        std::array::from_fn(|at| (at / WINDOW) as i64 * strides[2] + (at % WINDOW) as i64 * strides[3]);

    // The largest weight of each filter for each channel. Magnitudes are compared by their bits, with NaN above all.
    let (mut largest, mut of_channel) = (Vec::with_capacity(filters * channels), vec![0; channels]);
    for filter in 0..filters {
        let mut at_place = [0; WINDOW * WINDOW];
        for (channel, of_channel) in of_channel.iter_mut().enumerate() {
            let (start, mut most) = (first + filter as i64 * strides[0] + channel as i64 * strides[1], 0);
            for (place, at_place) in places.iter().zip(&mut at_place) {
                let magnitude = f32::from_le_bytes(elements[(start + place) as usize]).abs().to_bits();
                (most, *at_place) = (most.max(magnitude), magnitude.max(*at_place));
            }
            *of_channel = most.max(*of_channel);
            largest.push(most);
        }
        if !are_alike(at_place.into_iter().map(f32::from_bits)) {
            return false;
        }
    }
    largest.chunks(channels).all(|filter| {
        let used = filter.iter().zip(&of_channel).filter(|(_, most)| **most != 0);
        are_alike(used.map(|(own, most)| f32::from_bits(*own) / f32::from_bits(*most)))
    })
}

fn are_alike(mut magnitudes: impl Iterator<Item = f32> + Clone) -> bool {
    let least = magnitudes.clone().fold(f32::INFINITY, f32::min);
    magnitudes.all(|magnitude| magnitude.is_finite() && magnitude <= least * MAX_WINOGRAD_WEIGHT_SPREAD)
}

/// Follows the weights through views and conversions to a constant.
fn find<'a>(network: &'a mut Network, convolution: &Convolution, nests: &[(usize, Nest)]) -> Option<Weights<'a>> {
    let mut value = network.instance(convolution.weight, &convolution.units);
    let (position, offset) = loop {
        value = match network.tables()[value].clone() {
            Expr::Cast(DType::F32, source) => source,
            Expr::Load(buffer, indices) => {
                if let Some(position) = network.program.constants.iter().position(|it| it.0 == buffer) {
                    break (position, network.tables()[buffer].offset(&indices));
                }
                let (_, nest) = nests.iter().rfind(|(_, nest)| nest.outputs().contains(&buffer))?;
                let Definition::Compute { value, .. } = nest.definition else { return None };
                let values: Vec<(Var, Int)> = nest.axes.iter().map(|axis| axis.var).zip(indices).collect();
                network.instance(value, &values)
            }
            _ => return None,
        };
    };
    let Convolution { channel_out, channel_in, window: [down, across], .. } = convolution;
    let axes = [channel_out, channel_in, down, across];
    axes.iter().for_each(|axis| network.ranges.declare(axis.var, &Int::ZERO, &axis.extent));
    let (mut rest, mut strides) = (network.ranges.simplify(&offset), [0; 4]);
    for (axis, stride) in axes.iter().zip(&mut strides) {
        let (step, others) = rest.linear_in(axis.var)?;
        (*stride, rest) = (step.as_constant()?, others);
    }
    let tensor = &network.program.constants[position].1;
    let bytes = match tensor.dtype() {
        DType::F32 => tensor.bytes().into(),
        _ => tensor.scalars().flat_map(|weight| weight.to::<f32>().to_le_bytes()).collect(),
    };
    Some(Weights { bytes, first: rest.as_constant()?, strides })
}
