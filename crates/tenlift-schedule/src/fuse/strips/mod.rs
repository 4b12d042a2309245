//! Keeps memory linear where a product of two long axes is only ever summed along one of them, as attention's scores
//! are. The sums that run the same way form a *strip*: one kernel that makes a row of the matrix, uses it up, and goes on
//! to the next. Sums that run the other way, or must wait for other work, form another strip, which makes it again.
//!
//! ```text
//! for i, j: s[i, j] = q[i] . k[j]            for i: for j: s[j] = q[i] . k[j]
//! for i: a[i] = sum over j of s[i, j]   ->          a[i] = sum over j of s[j]
//! for j: b[j] = sum over i of s[i, j]        for j: for i: s[i] = q[i] . k[j]
//!                                                   b[j] = sum over i of s[i]
//! ```
//!
//! `wide` finds such matrices, `strip` gathers the nodes of one strip, and `band` leaves out what a mask hides.

mod band;
mod strip;
mod wide;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_loops::{BufferId, Stmt};

use self::strip::Strip;
use self::wide::Wide;
use super::network::{Network, Node};
use crate::tuning::{MAX_RECOMPUTATIONS, MAX_STORED_WIDE_ELEMENTS};

/// Where a node goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// Nowhere: each strip that needs its value makes that.
    Dropped,
    Strip(usize),
    /// By itself, but not before the strips up to this number.
    After(usize),
}

/// `nodes`, with those of each strip rewritten to share their outer loops, and side by side.
pub(super) fn form(network: &mut Network, nodes: Vec<Node>) -> Vec<Node> {
    let mut stored = FxHashSet::default();
    loop {
        let wide = Wide::find(network, &nodes, &stored);
        if wide.is_empty() {
            return nodes;
        }
        let (strips, places, refused) = gather(network, &nodes, &wide);
        if refused.is_empty() {
            return write(network, nodes, strips, &places);
        }
        stored.extend(refused);
    }
}

/// The strips, the place of each node, and the wide buffers that turn out to need storing after all.
fn gather(network: &mut Network, nodes: &[Node], wide: &Wide) -> (Vec<Strip>, Vec<Place>, Vec<BufferId>) {
    let (mut strips, mut places, mut refused) = (Vec::<Strip>::new(), Vec::new(), Vec::new());
    // For each buffer, the strips that define it, and how many strips must have run before it is complete.
    let (mut makers, mut waits) = (FxHashMap::<BufferId, Vec<usize>>::default(), FxHashMap::default());
    let mut last_call_waits = 0;
    for node in nodes {
        if wide.producer(node.outputs[0]).is_some() {
            places.push(Place::Dropped);
            continue;
        }
        let loads = wide.loads_through(network, nodes, node);
        let waiting = |buffer: &BufferId| waits.get(buffer).copied().unwrap_or(0);
        let mut near: Vec<usize> = loads.iter().filter_map(|load| makers.get(&load.0)).flatten().copied().collect();
        near.sort_unstable();
        near.dedup();
        let mut joined = near.into_iter().rev().find(|&number| {
            strips[number].join(network, nodes, wide, node, &loads, &|buffer| waiting(&buffer) <= number)
        });
        if joined.is_none() && wide.is_sum(node) {
            match Strip::start(network, nodes, wide, node, &loads) {
                Some(strip) => {
                    joined = Some(strips.len());
                    strips.push(strip);
                }
                None => refused.extend(loads.iter().map(|load| load.0).filter(|&it| wide.producer(it).is_some())),
            }
        }
        let mut after = node.reads(network.tables()).iter().map(waiting).max().unwrap_or(0);
        if Stmt::walk(&node.body).any(|stmt| matches!(stmt, Stmt::Call { .. })) {
            after = after.max(last_call_waits);
            last_call_waits = after;
        }
        waits.extend(node.outputs.iter().map(|&output| (output, joined.map_or(after, |number| number + 1))));
        for (number, buffer) in
            joined.into_iter().flat_map(|number| strips[number].buffers().map(move |it| (number, it)))
        {
            let makers = makers.entry(buffer).or_default();
            makers.extend((!makers.contains(&number)).then_some(number));
        }
        places.push(joined.map_or(Place::After(after), Place::Strip));
    }
    for (buffer, makers) in makers {
        let is_small =
            network.tables()[buffer].elements().as_constant().is_some_and(|all| all <= MAX_STORED_WIDE_ELEMENTS);
        let most = if is_small && !wide.is_long(buffer) { 1 } else { MAX_RECOMPUTATIONS };
        refused.extend((makers.len() > most).then_some(buffer));
    }
    (strips, places, refused)
}

/// Puts each strip in one place. Only the nodes that lie between its first and its last have to make way.
fn write(network: &mut Network, nodes: Vec<Node>, strips: Vec<Strip>, places: &[Place]) -> Vec<Node> {
    let mut read_outside: FxHashSet<BufferId> = network.pinned.clone();
    let mut lasts = vec![0; strips.len()];
    for (position, (node, place)) in nodes.iter().zip(places).enumerate() {
        match *place {
            Place::Strip(number) => lasts[number] = position,
            Place::After(_) => read_outside.extend(node.reads(network.tables())),
            Place::Dropped => {}
        }
    }
    read_outside.extend(strips.iter().flat_map(|strip| strip.operands(network.tables())));

    // A score that came out one rounding above its row's maximum could overflow the softmax.
    let mut made = FxHashSet::default();
    network.in_order.extend(strips.iter().flat_map(Strip::buffers).filter(|&buffer| !made.insert(buffer)));

    let mut strips: Vec<Option<Strip>> = strips.into_iter().map(Some).collect();
    let (mut ordered, mut between, mut until) = (Vec::new(), Vec::new(), 0);
    for (position, (node, place)) in nodes.into_iter().zip(places).enumerate() {
        match *place {
            Place::Dropped => {}
            Place::After(count) => between.push((2 * count, node)),
            Place::Strip(number) => {
                until = until.max(lasts[number]);
                let members = strips[number].take().map(|strip| band::nodes(network, strip, number, &read_outside));
                between.extend(members.into_iter().flatten().map(|member| (2 * number + 1, member)));
            }
        }
        if position >= until {
            between.sort_by_key(|(rank, _)| *rank);
            ordered.extend(between.drain(..).map(|(_, node)| node));
        }
    }
    ordered
}
