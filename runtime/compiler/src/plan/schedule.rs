//! Orders units as the program does, but holds an update back while others can still read what it
//! would overwrite.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::cluster::Unit;
use super::{BufferId, Step};

pub(super) fn order(units: Vec<Unit<'_>>) -> Vec<Step<'_>> {
    let mut writer = FxHashMap::<BufferId, usize>::default();
    let mut unread = FxHashMap::<BufferId, usize>::default();
    let mut followers = vec![Vec::new(); units.len()];
    let mut waits_for = vec![0_usize; units.len()];
    let mut last_effect = None;
    for (here, unit) in units.iter().enumerate() {
        let effect = if unit.has_effects { last_effect.replace(here) } else { None };
        let writers = unit.footprint.reads.iter().filter_map(|buffer| writer.get(buffer).copied());
        for earlier in writers.chain(effect) {
            followers[earlier].push(here);
            waits_for[here] += 1;
        }
        unit.footprint.reads.iter().for_each(|&buffer| *unread.entry(buffer).or_default() += 1);
        writer.extend(unit.footprint.writes.iter().map(|&buffer| (buffer, here)));
    }

    let mut ready: BTreeSet<_> = (0..units.len()).filter(|&unit| waits_for[unit] == 0).collect();
    let mut held = BTreeSet::new();
    let mut held_by = FxHashMap::<BufferId, Vec<usize>>::default();
    let mut units: Vec<_> = units.into_iter().map(Some).collect();
    let mut steps = Vec::new();
    loop {
        let next = match ready.pop_first() {
            Some(next) => {
                let unit = units[next].as_ref().expect("a ready unit has not run");
                // An effect keeps its turn: others may be waiting for it outside the program.
                let shared = unit.consumed().find(|buffer| unread[buffer] > 1 && !unit.has_effects);
                if let Some(buffer) = shared {
                    held_by.entry(buffer).or_default().push(next);
                    held.insert(next);
                    continue;
                }
                next
            }
            None => match held.pop_first() {
                Some(next) => next,
                None => return steps,
            },
        };
        let unit = units[next].take().expect("each unit runs once");
        for buffer in &unit.footprint.reads {
            let count = unread.get_mut(buffer).expect("all reads were counted");
            *count -= 1;
            if *count == 1 {
                ready.extend(
                    held_by.remove(buffer).into_iter().flatten().filter(|u| held.remove(u)),
                );
            }
        }
        for &follower in &followers[next] {
            waits_for[follower] -= 1;
            ready.extend((waits_for[follower] == 0).then_some(follower));
        }
        steps.extend(unit.steps);
    }
}
