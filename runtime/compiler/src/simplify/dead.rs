//! Removes ops that nothing needs.

use ferrule_ir::{IdMap, Region, ValueId};

use crate::uses::has_effects;

pub(super) fn remove(body: &mut Region, value_count: usize) {
    sweep(body, &mut IdMap::filled(value_count, false));
}

fn sweep(region: &mut Region, live: &mut IdMap<ValueId, bool>) {
    region.results.iter().for_each(|&value| live[value] = true);
    region.ops.reverse();
    region.ops.retain_mut(|op| {
        let needed = op.results.iter().any(|&value| live[value]) || has_effects(op);
        if needed {
            op.operands.iter().for_each(|&value| live[value] = true);
            op.regions.iter_mut().for_each(|inner| sweep(inner, live));
        }
        needed
    });
    region.ops.reverse();
}
