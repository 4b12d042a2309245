//! Fusion may repeat a little work to save memory, but never so much that the cost depends on a guess at a size.

use std::cell::LazyCell;

use tenlift::{Int, Symbol};
use tenlift_core::{Target, Tier};
use tenlift_loops::{Care, Definition, Nest, Step, Stmt, Tables};
use tenlift_schedule::{Convolutions, Launch, fuse, operations};

use super::case::Built;

/// A product is computed up to three times, in a gradient of attention.
const MOST_GROWTH: i64 = 3;
/// What does not count, as in a few scalars that are computed for each of a few elements.
const SLACK: i64 = 4096;

/// The operations of a nest as lowering wrote it, and one for each element that it stores or reduces.
fn naive(tables: &Tables, nest: &Nest) -> Int {
    let (body, over) = match &nest.definition {
        Definition::Compute { output, value } => (vec![Stmt::store(*output, [], *value)], &[][..]),
        Definition::Reduce { output, over, value, .. } => (vec![Stmt::store(*output, [], *value)], &over[..]),
        Definition::Opaque { body, .. } => (body.clone(), &[][..]),
    };
    (operations(tables, &body) + 1) * nest.axes.iter().chain(over).map(|axis| &axis.extent).product::<Int>()
}

/// Compares the operations before and after fusion: at the case's own sizes, and with each in turn far larger.
pub fn is_not_multiplied(built: &Built, hint: Option<usize>) -> Result<(), String> {
    let types = built.graph.input_types();
    let sizes = types.iter().zip(&built.inputs).flat_map(|(ty, (tensor, _))| ty.shape.iter().zip(tensor.shape()));
    let sizes: Vec<(Symbol, i64)> =
        sizes.filter_map(|(size, &value)| Some((size.as_symbol()?.clone(), value as i64))).collect();
    // Without its inputs, a graph that broadcasts a symbolic size may be refused.
    let Ok(optimized) = tenlift_transform::optimize(&built.graph, &tenlift::registry()) else { return Ok(()) };
    let mut loops = tenlift_transform::lower(&optimized, &[]).map_err(|error| error.to_string())?;
    loops.hints.extend(sizes.iter().filter_map(|(symbol, _)| Some((symbol.clone(), hint? as i64))));
    let before: Int = Step::work(&loops.body).map(|nest| naive(&loops.tables, nest)).sum();
    let target = Target::host(Tier::native());
    let module = fuse(loops, &target, Convolutions::Direct);
    let after: Int = Step::work(&module.body).map(|launch| &module.kernels[launch.kernel].operations).sum();
    // That counts every piece of a concatenation at every position. The schedule cuts such loops at the edges.
    let scheduled = LazyCell::new(|| {
        let count = |launch: &Launch| {
            let mut info = module.kernels[launch.kernel].clone();
            info.schedule(Care::Quick, &module.hints, &target).unwrap();
            operations(&info.kernel.tables, &info.kernel.body)
        };
        Step::work(&module.body).map(count).sum::<Int>()
    });
    for grown in [None].into_iter().chain(sizes.iter().map(|size| Some(&size.0))) {
        let value = |symbol: &Symbol| {
            sizes.iter().find(|it| it.0 == *symbol).map(|it| it.1.max(1) * if grown == Some(symbol) { 500 } else { 1 })
        };
        // One size may not be able to grow by itself. And the optimised graph takes it that no symbolic size is
        // broadcast, so a size of 1 may fail its checks and make its counts negative. Another program runs then.
        let is_possible = || {
            let fixed: Vec<(Symbol, Int)> =
                sizes.iter().map(|it| (it.0.clone(), value(&it.0).unwrap().into())).collect();
            [&built.graph, &optimized].iter().all(|graph| tenlift_transform::specialize(graph, &fixed).is_ok())
        };
        if let (Some(before), Some(after)) = (before.evaluate_sizes(value), after.evaluate_sizes(value))
            && let most = MOST_GROWTH.saturating_mul(before) + SLACK
            && after > most
            && is_possible()
            && scheduled.evaluate_sizes(value).is_none_or(|count| count > most)
        {
            return Err(format!("fusion makes {after} operations of {before}, with {grown:?} grown"));
        }
    }
    Ok(())
}
