//! The ops that several devices run together, and which devices those are.

use std::fmt;

use crate::OpKind;
use crate::diagnostic::{Result, bail, ensure};

/// The devices that run a program together.
///
/// A device's *rank* is `replica * partitions + partition`, the specification's flattened id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// How many copies of the program there are.
    pub replicas: usize,
    /// How many devices share each copy.
    pub partitions: usize,
}

impl Grid {
    /// One device.
    pub const SINGLE: Self = Self { replicas: 1, partitions: 1 };

    /// How many ranks there are.
    pub fn size(self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }

    /// A rank's replica and partition.
    pub fn place(self, rank: usize) -> (usize, usize) {
        (rank / self.partitions, rank % self.partitions)
    }

    /// What messages call a rank: "replica 1", "partition 2", or both.
    pub fn name(self, rank: usize) -> impl fmt::Display {
        fmt::from_fn(move |f| match (self.place(rank), self.replicas, self.partitions) {
            ((replica, _), _, 1) => write!(f, "replica {replica}"),
            ((_, partition), 1, _) => write!(f, "partition {partition}"),
            ((replica, partition), ..) => write!(f, "replica {replica}, partition {partition}"),
        })
    }
}

/// An op that groups of devices run together, on each of its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    /// What it does within a group.
    pub kind: CollectiveKind,
    /// What the numbers in `groups` count.
    pub mode: GroupMode,
    /// `replica_groups`, where none means one group of all; or `source_target_pairs`.
    pub groups: Vec<Vec<usize>>,
}

/// What a [`Collective`] does. Those that reduce have one region, of two scalars.
///
/// With a `dynamic_root`, a last operand gives the root's place in its group for each of the
/// others. Without, the root is a group's first member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the specification defines each op and attribute")]
pub enum CollectiveKind {
    AllReduce,
    ReduceScatter { axis: usize },
    AllGather { axis: usize },
    AllToAll { split_axis: usize, concat_axis: usize, count: usize },
    Permute,
    Broadcast { dynamic_root: bool },
    Reduce { dynamic_root: bool },
}

/// How groups are formed. This is all that a channel id and `use_global_device_ids` decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupMode {
    /// `cross_replica`: groups of replicas, once for each partition.
    Replicas,
    /// `cross_partition`: groups of partitions, once for each replica.
    Partitions,
    /// `cross_replica_and_partition`: groups of replicas, each with all its partitions.
    ReplicasAndPartitions,
    /// `flattened_ids`: groups of ranks.
    Flattened,
}

impl CollectiveKind {
    /// The name in the text, without a dialect.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::ReduceScatter { .. } => "reduce_scatter",
            Self::AllGather { .. } => "all_gather",
            Self::AllToAll { .. } => "all_to_all",
            Self::Permute => "collective_permute",
            Self::Broadcast { .. } => "collective_broadcast",
            Self::Reduce { .. } => "collective_reduce",
        }
    }

    /// Whether it has a region that combines elements.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter { .. } | Self::Reduce { .. })
    }

    /// Whether its last operand names the roots.
    pub const fn has_dynamic_root(self) -> bool {
        matches!(self, Self::Broadcast { dynamic_root: true } | Self::Reduce { dynamic_root: true })
    }

    /// Whether it has `use_global_device_ids`. If not, a channel makes its groups partitions.
    pub const fn takes_global_ids(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter { .. } | Self::AllGather { .. })
    }
}

impl Collective {
    /// The groups, or a permute's pairs, as ranks. It must have been verified for this grid.
    pub fn ranks(&self, grid: Grid) -> Vec<Vec<usize>> {
        let all;
        let groups = if self.means_all() {
            all = [Vec::from_iter(0..self.id_count(grid).0)];
            &all[..]
        } else {
            &self.groups
        };
        let rank = |replica: usize, partition: usize| replica * grid.partitions + partition;
        let mut ranks = Vec::new();
        for group in groups {
            let in_partition = |partition| group.iter().map(move |&id| rank(id, partition));
            let in_replica = |replica| group.iter().map(move |&id| rank(replica, id));
            match self.mode {
                GroupMode::Replicas => {
                    ranks.extend((0..grid.partitions).map(in_partition).map(Vec::from_iter));
                }
                GroupMode::Partitions => {
                    ranks.extend((0..grid.replicas).map(in_replica).map(Vec::from_iter));
                }
                GroupMode::ReplicasAndPartitions => {
                    ranks.push((0..grid.partitions).flat_map(in_partition).collect());
                }
                GroupMode::Flattened => ranks.push(group.clone()),
            }
        }
        ranks
    }

    fn means_all(&self) -> bool {
        self.groups.is_empty() && self.kind != CollectiveKind::Permute
    }

    /// How many of what the groups count there are, and its name.
    fn id_count(&self, grid: Grid) -> (usize, &'static str) {
        match self.mode {
            GroupMode::Replicas | GroupMode::ReplicasAndPartitions => (grid.replicas, "replica"),
            GroupMode::Partitions => (grid.partitions, "partition"),
            GroupMode::Flattened => (grid.size(), "device"),
        }
    }

    /// How many devices the first group has, unless that depends on a grid that is not known.
    pub(crate) fn group_size(&self, grid: Option<Grid>) -> Option<usize> {
        let ids = self.groups.first().map(Vec::len).or(grid.map(|grid| self.id_count(grid).0))?;
        match self.mode {
            GroupMode::ReplicasAndPartitions => Some(ids.saturating_mul(grid?.partitions)),
            _ => Some(ids),
        }
    }

    /// Checks the groups, and if the grid is known, that they fit it.
    pub(crate) fn check_groups(&self, grid: Option<Grid>) -> Result<()> {
        let groups = &self.groups;
        let mode_fits = match self.mode {
            GroupMode::Replicas => true,
            GroupMode::Partitions => !self.kind.takes_global_ids(),
            GroupMode::ReplicasAndPartitions | GroupMode::Flattened => self.kind.takes_global_ids(),
        };
        ensure!(mode_fits, "this op has no groups of the mode {:?}", self.mode);
        if self.kind == CollectiveKind::Permute {
            ensure!(groups.iter().all(|pair| pair.len() == 2), "sources and targets come in pairs");
            check_distinct("the sources", groups.iter().map(|pair| pair[0]))?;
            check_distinct("the targets", groups.iter().map(|pair| pair[1]))?;
        } else {
            ensure!(groups.iter().all(|group| !group.is_empty()), "a group is empty");
            check_distinct("the groups", groups.iter().flatten().copied())?;
        }
        let splits = matches!(
            self.kind,
            CollectiveKind::ReduceScatter { .. }
                | CollectiveKind::AllGather { .. }
                | CollectiveKind::AllToAll { .. }
        );
        let is_even = groups.iter().all(|group| group.len() == groups[0].len());
        ensure!(is_even || !splits, "the groups must all have one size");

        let Some((count, what)) = grid.map(|grid| self.id_count(grid)) else { return Ok(()) };
        if let Some(id) = groups.iter().flatten().find(|&&id| id >= count) {
            bail!(
                "there is no {what} {id}, since the program has {count}; num_replicas and \
                 num_partitions in the compile options say how many"
            );
        }
        let named: usize = groups.iter().map(Vec::len).sum();
        ensure!(
            named == count
                || self.means_all()
                || !(splits || self.kind == CollectiveKind::AllReduce),
            "every {what} must be in a group, but the groups have {named} of {count}"
        );
        Ok(())
    }
}

fn check_distinct(what: &str, ids: impl Iterator<Item = usize>) -> Result<()> {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => bail!("{} appears twice in {what}", pair[0]),
        None => Ok(()),
    }
}

impl From<Collective> for OpKind {
    fn from(collective: Collective) -> Self {
        Self::Collective(Box::new(collective))
    }
}
