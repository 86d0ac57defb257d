//! Who is in the group, and whether this worker has finished joining it.
//!
//! A newcomer links to every earlier member, and each end of a link says who it is. A worker is
//! ready when it has heard from all: from the whole group if that has a size, and otherwise from
//! those that it dialed. Others learn its name only then, so whoever is sent a reference is already
//! known to the owner.

use std::fmt;
use std::sync::Arc;

use ferrule_core::{Error, Result};
use ferrule_transport::mesh::name_ranks;
use rustc_hash::{FxHashMap, FxHashSet};

/// One life of one worker. A worker that starts again under its old name has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerId(pub u64);

/// A worker as it introduces itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// What messages are addressed to.
    pub id: WorkerId,
    /// The name that the program gave it.
    pub name: Arc<str>,
    /// The number that the program gave it.
    pub rank: u64,
    /// None in a group that workers join and leave as they please.
    pub group_size: Option<u64>,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {:?} (rank {})", self.name, self.rank)
    }
}

pub(crate) struct Entry {
    pub(crate) member: Member,
    pub(crate) is_ready: bool,
    pub(crate) has_welcomed: bool,
    pub(crate) has_said_farewell: bool,
    pub(crate) is_linked: bool,
    was_dialed: bool,
    /// Why it takes no more calls.
    pub(crate) absence: Option<Error>,
}

pub(crate) struct Roster {
    pub(crate) me: Member,
    /// All that were ever admitted, so that errors can name the dead.
    entries: FxHashMap<WorkerId, Entry>,
    names: FxHashMap<Arc<str>, WorkerId>,
    ranks: FxHashMap<u64, WorkerId>,
    /// Those that this worker has dialed, and not yet heard from.
    dialed: FxHashSet<WorkerId>,
    pub(crate) is_ready: bool,
    pub(crate) is_open: bool,
    /// Why this worker cannot join.
    objection: Option<Error>,
}

impl Roster {
    pub(crate) fn new(me: Member) -> Self {
        let names = [(me.name.clone(), me.id)].into_iter().collect();
        let ranks = [(me.rank, me.id)].into_iter().collect();
        let (entries, dialed, is_ready, objection) = Default::default();
        Self { me, entries, names, ranks, dialed, is_ready, is_open: true, objection }
    }

    pub(crate) fn expect_hello(&mut self, from: WorkerId) {
        self.dialed.insert(from);
    }

    /// Tells whether the worker is admitted. One that is not open belongs to an earlier group.
    pub(crate) fn handle_hello(&mut self, member: Member, is_open: bool) -> bool {
        let was_dialed = self.dialed.remove(&member.id);
        let (mine, theirs) = (self.me.group_size, member.group_size);
        if mine != theirs && (is_open || mine.is_none()) && !self.is_ready {
            let text = |size: Option<u64>| size.map_or("none".into(), |size| size.to_string());
            let (mine, theirs, me) = (text(mine), text(theirs), &self.me);
            self.objection = Some(Error::invalid_argument(format!(
                "the world size is {mine} for {me}, but {theirs} for {member}"
            )));
        }
        let is_admitted = mine == theirs && is_open && self.is_open;
        if is_admitted {
            let (is_ready, has_welcomed, has_said_farewell, absence) = Default::default();
            let (id, is_linked) = (member.id, true);
            let entry = Entry {
                member,
                is_ready,
                has_welcomed,
                has_said_farewell,
                is_linked,
                was_dialed,
                absence,
            };
            self.entries.insert(id, entry);
        }
        is_admitted
    }

    pub(crate) fn handle_ready(&mut self, from: WorkerId) {
        if let Some(entry) = self.entries.get_mut(&from) {
            entry.is_ready = true;
            self.names.insert(entry.member.name.clone(), from);
            self.ranks.insert(entry.member.rank, from);
        }
    }

    /// `how` completes a sentence that starts with the worker. The first cause is the one kept.
    pub(crate) fn mark_absent(&mut self, worker: WorkerId, how: &str) {
        if let Some(Entry { member, absence, .. }) = self.entries.get_mut(&worker) {
            absence.get_or_insert_with(|| Error::unavailable(format!("{member} {how}")));
        }
    }

    pub(crate) fn handle_loss(&mut self, worker: WorkerId) {
        self.dialed.remove(&worker);
        self.entries.entry(worker).and_modify(|entry| entry.is_linked = false);
    }

    pub(crate) fn entry(&self, worker: WorkerId) -> Option<&Entry> {
        self.entries.get(&worker)
    }

    pub(crate) fn entry_mut(&mut self, worker: WorkerId) -> Option<&mut Entry> {
        self.entries.get_mut(&worker)
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.is_linked)
    }

    pub(crate) fn member(&self, worker: WorkerId) -> Option<&Member> {
        if worker == self.me.id { Some(&self.me) } else { self.entry(worker).map(|it| &it.member) }
    }

    /// Why a worker cannot be called, if it cannot.
    pub(crate) fn absence(&self, worker: WorkerId) -> Option<Error> {
        match self.entry(worker) {
            Some(entry) => entry.absence.clone(),
            None if worker == self.me.id => None,
            None => Some(Error::unavailable("the worker left the group before this one joined")),
        }
    }

    /// A group with a size keeps its dead. Any other has only those that can be called.
    pub(crate) fn members(&self) -> Vec<Member> {
        let counts = |id: &&WorkerId| self.me.group_size.is_some() || self.absence(**id).is_none();
        let members = self.ranks.values().filter(counts).filter_map(|&id| self.member(id));
        let mut members: Vec<_> = members.cloned().collect();
        members.sort_by_key(|member| member.rank);
        members
    }

    pub(crate) fn find_name(&self, name: &str) -> Result<WorkerId> {
        self.names.get(name).copied().ok_or_else(|| self.unknown(format_args!("named {name:?}")))
    }

    pub(crate) fn find_rank(&self, rank: i64) -> Result<WorkerId> {
        let found = u64::try_from(rank).ok().and_then(|rank| self.ranks.get(&rank));
        found.copied().ok_or_else(|| self.unknown(format_args!("of rank {rank}")))
    }

    fn unknown(&self, which: fmt::Arguments<'_>) -> Error {
        const MOST_NAMED: usize = 8;
        let members = self.members();
        let mut names: Vec<_> = members.iter().take(MOST_NAMED).map(|it| &*it.name).collect();
        names.extend((members.len() > MOST_NAMED).then_some("..."));
        Error::not_found(format!("there is no worker {which}; the group has {}", names.join(", ")))
    }

    /// Whether this worker has heard from all that it must, or why it cannot join.
    ///
    /// A group with a size looks for repeats only when it is complete, so that all find them.
    pub(crate) fn has_met_all(&self) -> Result<bool> {
        self.objection.clone().map_or(Ok(()), Err)?;
        let Some(size) = self.me.group_size else {
            let earlier = self.entries.values().filter(|it| it.was_dialed && it.absence.is_none());
            earlier.into_iter().try_for_each(|entry| distinct(&entry.member, &self.me))?;
            return Ok(self.dialed.is_empty());
        };
        if self.entries.len() as u64 + 1 < size {
            return self.check_none_gave_up().map(|()| false);
        }
        let mut all: Vec<_> =
            self.entries.values().map(|it| &it.member).chain([&self.me]).collect();
        all.sort_by_key(|member| (member.name.clone(), member.rank));
        all.windows(2).try_for_each(|pair| distinct(pair[0], pair[1]))?;
        all.sort_by_key(|member| member.rank);
        all.windows(2).try_for_each(|pair| distinct(pair[0], pair[1]))?;
        Ok(true)
    }

    /// Whether all know that this worker is ready and, in a group with a size, are ready too.
    pub(crate) fn has_joined(&self) -> Result<bool> {
        if self.me.group_size.is_none() {
            return Ok(self.linked().all(|entry| entry.has_welcomed));
        }
        self.check_none_gave_up()?;
        Ok(self.entries.values().all(|entry| entry.is_ready))
    }

    fn check_none_gave_up(&self) -> Result<()> {
        let mut unready = self.entries.values().filter(|entry| !entry.is_ready);
        unready.find_map(|entry| entry.absence.clone()).map_or(Ok(()), Err)
    }

    /// Those that keep this worker from joining.
    pub(crate) fn name_the_late(&self) -> String {
        let Some(size) = self.me.group_size else { return "an earlier member".into() };
        let met = self.entries.values().filter(|entry| entry.is_ready || !self.is_ready);
        let met: FxHashSet<_> = met.map(|entry| entry.member.rank).chain([self.me.rank]).collect();
        let late = (0..size).filter(|rank| !met.contains(rank)).take(32);
        name_ranks(&late.map(|rank| rank as usize).collect::<Vec<_>>())
    }
}

fn distinct(one: &Member, other: &Member) -> Result<()> {
    let what = match (one.name == other.name, one.rank == other.rank) {
        (false, false) => return Ok(()),
        (true, _) => "name",
        (false, true) => "rank",
    };
    Err(Error::already_exists(format!("a {what} is not unique: there are {one} and {other}")))
}
