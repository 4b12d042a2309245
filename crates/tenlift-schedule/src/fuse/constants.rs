//! Finds the work that can be done once, before the first call. With `w` a constant:
//!
//! ```text
//! for i: s[i] = sqrt(w[i])            ->     once:      for i: s[i] = sqrt(w[i])
//! for i: y[i] = x[i] / s[i]                  each call: for i: y[i] = x[i] / s[i]
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts};
use tenlift_loops::{BufferId, Definition, Expr, Nest, Stmt};

use super::nest::{calls_host, is_view, opaque_body};
use super::network::{INIT, Network};
use crate::tuning::{MAX_CONSTANT_GROWTH, MAX_GENERATED_CONSTANT};

/// Moves the nests that depend on constants alone, and cannot fail, to the run [`INIT`].
pub(super) fn move_constant_work(network: &mut Network, nests: &mut [(usize, Nest)]) {
    // For each constant, the elements that it stands for: a broadcast has no more than its source.
    let mut sizes: FxHashMap<BufferId, i64> =
        network.program.constants.iter().map(|(buffer, tensor)| (*buffer, tensor.len() as i64)).collect();
    for (run, nest) in nests {
        let tables = network.tables();
        let fixed = |int: &Int| !int.any(&mut |atom| matches!(atom, Atom::Symbol(_)));
        let mut own = nest.outputs().to_vec();
        own.extend(
            Stmt::walk(opaque_body(nest)).filter_map(|s| if let Stmt::Declare(b) = s { Some(*b) } else { None }),
        );
        let over = if let Definition::Reduce { over, .. } = &nest.definition { &over[..] } else { &[] };
        let mut sources = 0;
        let constant = tables.reachable(nest.exprs()).into_iter().all(|id| match &tables[id] {
            Expr::Checked(..) | Expr::NonZero(..) => false,
            expr @ Expr::Load(buffer, _) if !own.contains(buffer) => {
                sizes.get(buffer).inspect(|&&size| sources = size.max(sources)).is_some()
                    && expr.ints().iter().all(fixed)
            }
            expr => expr.ints().iter().all(fixed),
        });
        if !constant
            || calls_host(nest)
            || nest.base.is_some()
            || own.iter().any(|buffer| network.pinned.contains(buffer) || !tables[*buffer].shape.iter().all(fixed))
            || !nest.axes.iter().chain(over).all(|axis| fixed(&axis.extent))
            || !Stmt::walk(opaque_body(nest)).flat_map(Stmt::ints).all(fixed)
        {
            continue;
        }
        let elements = nest.outputs().iter().map(|&buffer| network.likely(&tables[buffer].elements())).max();
        let size = match nest.definition {
            Definition::Compute { value, .. } if is_view(tables, value) => sources.min(elements.unwrap_or(0)),
            _ => elements.unwrap_or(0),
        };
        if size <= sources.saturating_mul(MAX_CONSTANT_GROWTH).max(MAX_GENERATED_CONSTANT) {
            *run = INIT;
            sizes.extend(nest.outputs().iter().map(|&buffer| (buffer, size)));
            network.constant.extend(nest.outputs());
        }
    }
}
