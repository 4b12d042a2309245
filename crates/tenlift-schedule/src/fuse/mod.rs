//! Fusion: decides for each value whether it is computed inline, kept local to a loop, or given a buffer, and in what
//! layout. No rule here names an op: softmax, layer norm and attention all come from nests that share outer loops.
//!
//! `fuse` lists the passes in order. Each opens with what it does to a small nest, before and after.

mod bounds;
mod bytes;
mod coded;
mod constants;
mod contraction;
mod copies;
mod emit;
mod extract;
mod halves;
mod inline;
mod layout;
mod merge;
mod nest;
mod network;
mod pairs;
mod product;
mod quads;
mod reindex;
mod scales;
mod share;
mod spread;
mod strips;
mod updates;
mod winograd;

use tenlift_core::{DType, DotProduct, Target};
use tenlift_loops::{Nest, Program, Step, Stmt};

use self::extract::Kernels;
pub(crate) use self::nest::is_view;
use self::network::{INIT, Network};
use self::product::Product;
use crate::Module;

/// How convolutions with constant weights may be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convolutions {
    /// As sums of products alone.
    Direct,
    /// By Winograd's method where that is faster. It rounds differently.
    Winograd,
}

/// Partitions the nests of `program` into kernels.
pub fn fuse(mut program: Program, target: &Target, convolutions: Convolutions) -> Module {
    let steps = std::mem::take(&mut program.body);
    let mut nests = Vec::new();
    let mut runs = INIT + 1;
    let outline = outline(steps, &mut runs, &mut |run, nest| nests.push((run, nest)));
    let mut network = Network::new(program, target, &outline);
    for &input in nests.iter().flat_map(|(_, nest)| Stmt::walk(nest::opaque_body(nest))).flat_map(Stmt::passed) {
        network.pin(input, "a host function reads it");
    }
    for base in nests.iter().filter_map(|(_, nest)| nest.base) {
        network.pin(base, "it is updated in place");
    }

    bounds::drop_needless_checks(&mut network, &mut nests);
    constants::move_constant_work(&mut network, &mut nests);
    let nests = quads::write_out(&mut network, nests);
    let nests = rewrite_products(&mut network, nests, convolutions);
    let nests = updates::after_readers(network.tables(), nests);
    let nodes = inline::inline(&mut network, nests);
    let nodes = strips::form(&mut network, nodes);
    let nodes = layout::arrange(&mut network, nodes);
    let mut drafts = emit::drafts(&mut network, nodes, runs);
    let mut body = expand(outline, &mut |run| std::mem::take(&mut drafts[run]));
    let memory = share::share(&mut network, &mut body);

    let (Network { program, reasons, hints, .. }, mut kernels) = (network, Kernels::default());
    let mut launch = |draft| {
        let mut launch = kernels.launch(&program, draft);
        launch.buffers.iter_mut().for_each(|buffer| *buffer = memory.of(*buffer));
        launch
    };
    let init = drafts.swap_remove(INIT).into_iter().filter_map(|step| match step {
        Step::Run(draft) => Some(launch(draft)),
        _ => None,
    });
    let init = init.collect();
    let body = expand(body, &mut |draft| vec![Step::Run(launch(draft))]);
    Module {
        name: program.name,
        buffers: program.tables.buffers,
        reasons,
        inputs: program.inputs.iter().map(|&input| memory.of(input)).collect(),
        outputs: program.outputs,
        constants: program.constants,
        kernels: kernels.finish(),
        init,
        body,
        origins: program.origins,
        faults: program.faults,
        hints,
    }
}

/// `nests` with each sum of products that has a cheaper form replaced by the nests that compute that.
fn rewrite_products(
    network: &mut Network,
    nests: Vec<(usize, Nest)>,
    convolutions: Convolutions,
) -> Vec<(usize, Nest)> {
    let mut rewritten = Vec::with_capacity(nests.len());
    let (mut pairs, mut scales) = (pairs::Packer::default(), scales::Factoring::default());
    let mut halves = halves::Halves::new(network, &nests);
    for (run, mut nest) in nests {
        match Product::of_nest(network.tables(), &nest) {
            Some(product) if product.dtype == DType::I32 => {
                pairs.rewrite(network, &product, (run, &mut nest), &mut rewritten);
            }
            Some(product) if run != INIT => {
                // Bytes save more than Winograd's method does, and pairs less.
                let has_bytes = network.target.dot_product == DotProduct::Quads;
                let count = rewritten.len();
                let mut in_integers = |network: &mut Network, nest: &mut Nest, rewritten: &mut Vec<_>| {
                    product.dtype == DType::F32
                        && scales.rewrite(network, &product, &mut pairs, (run, nest), rewritten).is_some()
                };
                let is_done = has_bytes && in_integers(network, &mut nest, &mut rewritten);
                if !is_done && convolutions == Convolutions::Winograd {
                    winograd::rewrite(network, &product, (run, &mut nest), &mut rewritten);
                }
                if !has_bytes && rewritten.len() == count {
                    in_integers(network, &mut nest, &mut rewritten);
                }
                if let Some(halves) = halves.as_mut().filter(|_| !is_done && rewritten.len() == count) {
                    halves.rewrite(network, &product, &mut pairs, (run, &mut nest), &mut rewritten);
                }
            }
            _ => {}
        }
        rewritten.push((run, nest));
    }
    rewritten
}

/// The control flow of `steps`, with a number in place of each unbroken run of work, which is handed to `take`.
fn outline<Work>(steps: Vec<Step<Work>>, runs: &mut usize, take: &mut impl FnMut(usize, Work)) -> Vec<Step<usize>> {
    let mut result = Vec::new();
    for step in steps {
        match step {
            Step::Run(work) => {
                if !matches!(result.last(), Some(Step::Run(_))) {
                    result.push(Step::Run(*runs));
                    *runs += 1;
                }
                take(*runs - 1, work);
            }
            Step::Copy { from, to } => result.push(Step::Copy { from, to }),
            Step::If { condition, then, otherwise } => {
                let (then, otherwise) = (outline(then, runs, take), outline(otherwise, runs, take));
                result.push(Step::If { condition, then, otherwise });
            }
            Step::While { condition, body } => result.push(Step::While { condition, body: outline(body, runs, take) }),
            Step::Bind(binding) => result.push(Step::Bind(binding)),
        }
    }
    result
}

/// `steps` with each piece of work replaced by the steps that `replace` gives for it.
fn expand<Old, New>(steps: Vec<Step<Old>>, replace: &mut impl FnMut(Old) -> Vec<Step<New>>) -> Vec<Step<New>> {
    let mut result = Vec::new();
    for step in steps {
        match step {
            Step::Run(work) => result.extend(replace(work)),
            Step::Copy { from, to } => result.push(Step::Copy { from, to }),
            Step::If { condition, then, otherwise } => {
                result.push(Step::If { condition, then: expand(then, replace), otherwise: expand(otherwise, replace) });
            }
            Step::While { condition, body } => result.push(Step::While { condition, body: expand(body, replace) }),
            Step::Bind(binding) => result.push(Step::Bind(binding)),
        }
    }
    result
}
