//! Joins pairs of units wherever one can be moved to the other without passing a dependency.

use ferrule_core::{Cancel, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::step::Buffers;
use super::{Address, BufferId, Footprint, Step};

/// The most partners that are tried for a unit, and the most readers that one may be moved over.
const MOST_NEIGHBOURS: usize = 24;

/// Steps that stay together. Each buffer is written by one unit, before any other reads it.
pub(super) struct Unit<'f> {
    pub steps: Vec<Step<'f>>,
    pub footprint: Footprint,
    pub has_effects: bool,
}

impl<'f> Unit<'f> {
    pub fn new(steps: Vec<Step<'f>>, has_effects: bool) -> Self {
        Self { footprint: Footprint::of(&steps), steps, has_effects }
    }

    /// The buffers that it copies in order to change them, and would rather take over.
    pub fn consumed(&self) -> impl Iterator<Item = BufferId> {
        self.steps.iter().filter_map(|step| match step {
            Step::Copy { from, .. } => Some(from.buffer),
            _ => None,
        })
    }
}

/// A way to make one step of two.
pub(super) trait Join {
    /// What [`check`](Self::check) found out.
    type Terms;

    /// Whether steps are worth joining when they only read the same memory.
    const SIBLINGS: bool;

    /// Whether `late`, which reads the buffers `passed` from `early`, can join it.
    fn check(&self, early: &Step<'_>, late: &Step<'_>, passed: &[BufferId]) -> Option<Self::Terms>;

    /// Joins them. From now on nothing else reads the buffers `private`.
    fn join<'f>(
        &self,
        early: Step<'f>,
        late: Step<'f>,
        terms: Self::Terms,
        private: &[BufferId],
    ) -> Step<'f>;
}

/// Joins what `rule` accepts, among units in dependency order. `results` are read after them all.
pub(super) fn run<'f, J: Join>(
    units: Vec<Unit<'f>>,
    results: &[Address],
    rule: &J,
    cancel: &Cancel,
) -> Result<Vec<Unit<'f>>> {
    let mut clusters = Clusters::default();
    let reads = units.iter().flat_map(|unit| unit.footprint.reads.iter().copied());
    for buffer in reads.chain(results.iter().map(|result| result.buffer)) {
        *clusters.reader_count.entry(buffer).or_default() += 1;
    }
    clusters.consumed = units.iter().flat_map(Unit::consumed).collect();
    for unit in units {
        cancel.check()?;
        clusters.add(unit, rule);
    }
    Ok(clusters.slots.into_iter().filter_map(|slot| slot.unit).collect())
}

struct Slot<'f> {
    unit: Option<Unit<'f>>,
    /// Where the unit went, or this slot.
    moved_to: usize,
    /// The slots, so far, that read what it writes.
    readers: Vec<usize>,
}

#[derive(Default)]
struct Clusters<'f> {
    slots: Vec<Slot<'f>>,
    writer: FxHashMap<BufferId, usize>,
    last_reader: FxHashMap<BufferId, usize>,
    reader_count: FxHashMap<BufferId, usize>,
    consumed: FxHashSet<BufferId>,
}

impl<'f> Clusters<'f> {
    fn add<J: Join>(&mut self, unit: Unit<'f>, rule: &J) {
        let here = self.slots.len();
        let mut partners = self.writers(&unit.footprint);
        partners.iter().for_each(|&writer| self.slots[writer].readers.push(here));
        for &buffer in &unit.footprint.reads {
            partners.extend(self.last_reader.insert(buffer, here).filter(|_| J::SIBLINGS));
        }
        self.writer.extend(unit.footprint.writes.iter().map(|&buffer| (buffer, here)));
        self.slots.push(Slot { unit: Some(unit), moved_to: here, readers: Vec::new() });
        for partner in partners.into_iter().take(MOST_NEIGHBOURS) {
            let (a, b) = (self.find(partner), self.find(here));
            if a != b {
                self.try_join(a.min(b), a.max(b), rule);
            }
        }
    }

    fn find(&self, mut slot: usize) -> usize {
        while self.slots[slot].moved_to != slot {
            slot = self.slots[slot].moved_to;
        }
        slot
    }

    /// The slots that write what `footprint` reads, the last first.
    fn writers(&self, footprint: &Footprint) -> SmallVec<[usize; 8]> {
        let writers = footprint.reads.iter().filter_map(|buffer| self.writer.get(buffer));
        let mut writers: SmallVec<_> = writers.map(|&slot| self.find(slot)).collect();
        writers.sort_unstable_by(|a: &usize, b| b.cmp(a));
        writers.dedup();
        writers
    }

    fn try_join(&mut self, early: usize, late: usize, rule: &impl Join) -> Option<()> {
        let (first, second) = (self.slots[early].unit.as_ref()?, self.slots[late].unit.as_ref()?);
        let ([first_step], [second_step]) = (&first.steps[..], &second.steps[..]) else {
            return None;
        };
        let also_read = |buffers: &Buffers| -> Buffers {
            let is_among = |buffer: &BufferId| buffers.binary_search(buffer).is_ok();
            second.footprint.reads.iter().copied().filter(is_among).collect()
        };
        let mut passed = also_read(&first.footprint.writes);
        let terms = rule.check(first_step, second_step, &passed)?;

        let can_rise = self.writers(&second.footprint).first().is_none_or(|&last| last <= early);
        let can_sink = || {
            let readers = &self.slots[early].readers;
            readers.len() <= MOST_NEIGHBOURS
                && readers.iter().map(|&r| self.find(r)).all(|r| r == early || r >= late)
                // Reading later could keep a buffer alive past the update that wants its memory.
                && !first.footprint.reads.iter().any(|buffer| self.consumed.contains(buffer))
        };
        let (kept, vacated) = match () {
            () if can_rise => (early, late),
            () if can_sink() => (late, early),
            () => return None,
        };

        for buffer in also_read(&first.footprint.reads).iter().chain(&passed) {
            *self.reader_count.get_mut(buffer).expect("all reads were counted") -= 1;
        }
        passed.retain(|buffer| self.reader_count[buffer] == 0);
        let [first, second] = [early, late].map(|slot| {
            self.slots[slot]
                .unit
                .take()
                .and_then(|mut unit| unit.steps.pop())
                .expect("checked above")
        });
        let joined = Unit::new(vec![rule.join(first, second, terms, &passed)], false);
        let mut readers = std::mem::take(&mut self.slots[vacated].readers);
        readers.append(&mut self.slots[kept].readers);
        self.slots[vacated].moved_to = kept;
        readers.retain(|&reader| self.find(reader) != kept);
        self.slots[kept] = Slot { unit: Some(joined), moved_to: kept, readers };
        Some(())
    }
}
