//! What ops need from their surroundings.

use ferrule_ir::{Op, OpKind, Region, ValueId, Values};
use rustc_hash::FxHashSet;

/// The outer values that an op's regions use, in order of first use.
pub fn captures(op: &Op) -> Values {
    fn visit(region: &Region, seen: &mut FxHashSet<ValueId>, found: &mut Values) {
        seen.extend(region.parameters.iter().copied());
        for op in &region.ops {
            found.extend(op.operands.iter().copied().filter(|&value| seen.insert(value)));
            op.regions.iter().for_each(|inner| visit(inner, seen, found));
            seen.extend(op.results.iter().copied());
        }
        found.extend(region.results.iter().copied().filter(|&value| seen.insert(value)));
    }

    let (mut seen, mut found) = (FxHashSet::default(), Values::new());
    op.regions.iter().for_each(|region| visit(region, &mut seen, &mut found));
    found
}

/// Whether an op must run, and in its turn, even if nothing uses its results.
pub fn has_effects(op: &Op) -> bool {
    match &op.kind {
        OpKind::Infeed | OpKind::Outfeed | OpKind::Send(_) | OpKind::Recv(_) => true,
        // Other devices wait for it.
        OpKind::Collective(_) => true,
        OpKind::CustomCall(call) => call.has_side_effect || op.results.is_empty(),
        _ => op.regions.iter().flat_map(|region| &region.ops).any(has_effects),
    }
}

/// The op that defines a value, if it stands directly in `region`.
pub fn producer_in(region: &Region, value: ValueId) -> Option<&Op> {
    region.ops.iter().find(|op| op.results.contains(&value))
}
