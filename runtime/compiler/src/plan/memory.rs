//! Gives each buffer of a region a place.
//!
//! Buffers whose lives follow one another are chained into the same memory: first to remove the
//! copies before updates, then those into the region's destinations, then so that loops write over
//! what they have just read. Chains that end in no destination borrow one that is not yet
//! written, or are packed into the arena.

use ferrule_core::Result;
use ferrule_ir::IdMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::{Span, pack};
use super::rows::SameRows;
use super::{Address, Buffer, BufferId, Footprint, Home, Rows, Step};

/// Places the buffers that `steps` write and adds the copies that take each exit's first address
/// to its second.
pub(super) fn assign<'f>(
    mut steps: Vec<Step<'f>>,
    exits: &[(Address, BufferId)],
    arena: BufferId,
    buffers: &mut IdMap<BufferId, Buffer>,
) -> Result<Vec<Step<'f>>> {
    let mut chains = Chains::new(&steps, exits);
    for step in &steps {
        if let Step::Copy { from: Address { buffer, offset: 0 }, to } = *step {
            chains.link(buffer, to, &steps, buffers);
        }
    }
    let mut idle = Vec::new();
    for &(from, to) in exits.iter().filter(|(from, _)| from.offset == 0) {
        if let (Some(before), Some(after)) = (chains.of(to), chains.of(from.buffer))
            && chains.link(to, from.buffer, &steps, buffers)
        {
            idle.push(Span { buffer: to, start: before.end + 1, end: after.start - 1 });
        }
    }
    for step in steps.iter().filter(|step| matches!(step, Step::Nest(_) | Step::Rows(_))) {
        let Footprint { reads, writes } = step.footprint();
        for new in writes {
            let mut olds = reads.iter().copied();
            olds.any(|old| chains.may_recycle(old, new) && chains.link(old, new, &steps, buffers));
        }
        share_locals(step, buffers);
    }

    let exit_copies = chains.exit_copies(exits, steps.len(), buffers);
    steps.retain(|step| !matches!(*step, Step::Copy { from, to } if chains.same(from, to)));
    steps.extend(exit_copies);
    chains.settle(idle, arena, buffers)?;
    Ok(steps)
}

fn can_overwrite(
    step: &Step<'_>,
    old: BufferId,
    new: BufferId,
    buffers: &IdMap<BufferId, Buffer>,
) -> bool {
    SameRows { buffers, with_products: true }.can_overwrite(step, old, new)
}

/// Puts each local of a group within an earlier one of its size that is no longer needed.
fn share_locals(step: &Step<'_>, buffers: &mut IdMap<BufferId, Buffer>) {
    let Step::Rows(Rows { steps, locals, .. }) = step else { return };
    let footprints: Vec<_> = steps.iter().map(Step::footprint).collect();
    let mut held = Vec::new();
    for (now, step) in steps.iter().enumerate() {
        share_locals(step, buffers);
        let Footprint { reads, writes } = &footprints[now];
        for &new in writes.iter().filter(|buffer| locals.contains(buffer)) {
            let is_free = |old: &BufferId| {
                buffers[*old].bytes == buffers[new].bytes
                    && !writes.contains(old)
                    && !footprints[now + 1..].iter().any(|later| later.reads.contains(old))
                    && (!reads.contains(old) || can_overwrite(step, *old, new, buffers))
            };
            if let Some(position) = held.iter().rposition(is_free) {
                buffers[new].home = Home::Within(held.remove(position).into());
            }
            held.push(new);
        }
    }
}

/// Buffers that use the same memory one after another.
#[derive(Clone, Copy)]
struct Chain {
    /// The buffer that stands for the chain, or one that is nearer to it.
    leader: BufferId,
    first: BufferId,
    last: BufferId,
    /// The first step that needs the memory. Steps count from 1; 0 is the region's entry.
    start: usize,
    end: usize,
    /// Whether the leader is a destination, whose place is not ours to choose.
    is_pinned: bool,
}

/// The chain of each buffer that the region may write. All others are only read.
struct Chains {
    chains: FxHashMap<BufferId, Chain>,
    exit: usize,
}

impl Chains {
    fn new(steps: &[Step<'_>], exits: &[(Address, BufferId)]) -> Self {
        let alone = |buffer, start, is_pinned| Chain {
            leader: buffer,
            first: buffer,
            last: buffer,
            start,
            end: start,
            is_pinned,
        };
        let mut chains: FxHashMap<_, _> =
            exits.iter().map(|&(_, to)| (to, alone(to, 0, true))).collect();
        let exit = steps.len() + 1;
        for (step, time) in steps.iter().zip(1..) {
            let footprint = step.footprint();
            for &buffer in &footprint.writes {
                chains.entry(buffer).or_insert(alone(buffer, time, false)).end = time;
            }
            for &buffer in &footprint.reads {
                chains.entry(buffer).and_modify(|chain| chain.end = time);
            }
        }
        for (from, _) in exits {
            chains.entry(from.buffer).and_modify(|chain| chain.end = exit);
        }
        Self { chains, exit }
    }

    fn of(&mut self, buffer: BufferId) -> Option<Chain> {
        let mut chain = *self.chains.get(&buffer)?;
        while self.chains[&chain.leader].leader != chain.leader {
            chain = self.chains[&chain.leader];
        }
        self.chains.get_mut(&buffer)?.leader = chain.leader;
        Some(self.chains[&chain.leader])
    }

    fn same(&mut self, from: Address, to: BufferId) -> bool {
        let leaders = (self.of(from.buffer).map(|c| c.leader), self.of(to).map(|c| c.leader));
        from.offset == 0 && leaders.0.is_some() && leaders.0 == leaders.1
    }

    /// Appends `later`'s chain to `earlier`'s, if their lives allow.
    fn link(
        &mut self,
        earlier: BufferId,
        later: BufferId,
        steps: &[Step<'_>],
        buffers: &IdMap<BufferId, Buffer>,
    ) -> bool {
        let (Some(head), Some(tail)) = (self.of(earlier), self.of(later)) else { return false };
        let hands_over = || match steps.get(tail.start.wrapping_sub(1)) {
            Some(Step::Copy { from, to }) => *from == head.last.into() && *to == tail.first,
            Some(step) => can_overwrite(step, head.last, tail.first, buffers),
            None => false,
        };
        let fits = head.leader != tail.leader
            && !tail.is_pinned
            && buffers[head.leader].bytes == buffers[tail.leader].bytes
            && (head.end < tail.start || (head.end == tail.start && hands_over()));
        if fits {
            self.chains.insert(head.leader, Chain { last: tail.last, end: tail.end, ..head });
            self.chains.insert(tail.leader, Chain { leader: head.leader, ..tail });
        }
        fits
    }

    /// Whether to write `new` over `old` for the cache's sake: not if that blocks a destination.
    fn may_recycle(&mut self, old: BufferId, new: BufferId) -> bool {
        let (Some(old), Some(new)) = (self.of(old), self.of(new)) else { return false };
        old.end == new.start && !(old.is_pinned && new.end == self.exit)
    }

    /// The copies for the results that are not yet in their destinations. They act as if all at
    /// once: a source that another of them would overwrite is saved first.
    fn exit_copies<'f>(
        &mut self,
        exits: &[(Address, BufferId)],
        step_count: usize,
        buffers: &mut IdMap<BufferId, Buffer>,
    ) -> Vec<Step<'f>> {
        let mut moves: Vec<_> =
            exits.iter().copied().filter(|&(from, to)| !self.same(from, to)).collect();
        let overwritten: FxHashSet<_> = moves.iter().map(|&(_, to)| to).collect();
        let mut saves = Vec::new();
        for (from, to) in &mut moves {
            if self.of(from.buffer).is_some_and(|chain| overwritten.contains(&chain.leader)) {
                let saved = buffers.push(Buffer { bytes: buffers[*to].bytes, home: Home::None });
                let (start, end) = (step_count + 1, step_count + 1);
                let chain = Chain {
                    leader: saved,
                    first: saved,
                    last: saved,
                    start,
                    end,
                    is_pinned: false,
                };
                self.chains.insert(saved, chain);
                saves.push((std::mem::replace(from, saved.into()), saved));
            }
        }
        saves.into_iter().chain(moves).map(|(from, to)| Step::Copy { from, to }).collect()
    }

    /// Writes each buffer's home. Chains that are not pinned go in `idle` destinations or `arena`.
    fn settle(
        mut self,
        idle: Vec<Span>,
        arena: BufferId,
        buffers: &mut IdMap<BufferId, Buffer>,
    ) -> Result<()> {
        let mut members: Vec<_> = self.chains.keys().copied().collect();
        members.sort_unstable();
        let mut lives = Vec::new();
        for buffer in members {
            let Chain { leader, start, end, is_pinned, .. } = self.of(buffer).expect("it is a key");
            if leader != buffer {
                buffers[buffer].home = Home::Within(leader.into());
            } else if !is_pinned {
                lives.push(Span { buffer, start, end });
            }
        }
        pack(&lives, idle, arena, buffers)
    }
}
