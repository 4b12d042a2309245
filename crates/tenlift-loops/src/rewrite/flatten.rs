//! Making one loop of a perfect nest.

use tenlift_core::Int;

use super::{Band, substitute};
use crate::{Loop, LoopKind, Tables};

/// One serial loop that runs the iterations of `band` in the same order. No bound in the band depends on a variable
/// of the band, and no extent is negative. A band of no loops gives a loop of one iteration.
pub fn flatten(tables: &mut Tables, mut band: Band) -> Loop {
    if let [only] = &band.loops[..] {
        return Loop { body: band.body, kind: LoopKind::Serial, ..only.clone() };
    }
    let name = band.loops.last().map_or("i", |each| tables.var_name(each.var)).to_owned();
    let var = tables.var(name);
    let (mut count, mut values) = (Int::ONE, Vec::new());
    for (position, each) in band.loops.iter().enumerate().rev() {
        let rounds = Int::from(var) / &count;
        values.push((each.var, &each.begin + if position == 0 { rounds } else { rounds % each.extent() }));
        count = count * each.extent();
    }
    substitute(tables, &mut band.body, &values);
    Loop { var, begin: Int::ZERO, end: count, kind: LoopKind::Serial, body: band.body }
}
