//! Making, splitting and ending a group.

mod operations;
mod parts;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ferrule_core::{Error, KeyValueStore, Result};
use ferrule_transport::mesh::{Directory, Mesh, StoreDirectory};
use ferrule_transport::{Card, Listener, Medium, Patience, Settings};

pub use self::parts::Parts;
use crate::driver::Driver;
use crate::engine::{Engine, Fault};
use crate::plan::Planner;

/// Lets the caller end a wait with an error of its own.
type Interruption<'a> = &'a dyn Fn() -> Result<()>;

/// One rank of a group.
///
/// All ranks must call the same collectives in the same order. The first failure on any rank ends
/// the group on all. Dropping it closes it, once the work that it was given is done.
pub struct ProcessGroup {
    planner: Planner,
    driver: Arc<Driver>,
    media: Vec<Option<Medium>>,
    settings: Settings,
    timeout: Duration,
}

impl ProcessGroup {
    /// More ranks than a process could have sockets for.
    const MOST_RANKS: usize = 1 << 16;

    /// Meets the other ranks under `name` in the store, and returns when all are connected.
    ///
    /// `timeout` bounds this, and then each operation. A name can be used for group after group.
    pub fn new(
        store: &dyn KeyValueStore,
        name: &str,
        (rank, size): (usize, usize),
        settings: Settings,
        timeout: Duration,
        interruption: Interruption<'_>,
    ) -> Result<Self> {
        if rank >= size || size > Self::MOST_RANKS {
            return Err(Error::invalid_argument(format!(
                "there is no rank {rank} in a group of {size}; ranks count from 0, and a group has \
                 up to {}",
                Self::MOST_RANKS
            )));
        }
        check_timeout(timeout)?;
        let listener = Listener::new(&settings)?;
        let name = format!("group-{name}");
        let mut directory = StoreDirectory::join(store, &name, rank, listener.card())?;
        let patience = Patience::new(timeout, interruption);
        Self::connect(Planner::flat(rank, size), settings, listener, &mut directory, patience)
    }

    fn connect(
        planner: Planner,
        settings: Settings,
        listener: Listener,
        directory: &mut dyn Directory,
        patience: Patience<'_>,
    ) -> Result<Self> {
        let (rank, size, timeout) = (planner.rank, planner.size, patience.limit());
        let mesh = Mesh { settings: &settings, rank, size, lanes: &Engine::lanes(size), patience };
        let peers = mesh.connect(listener, directory)?;
        let media: Vec<_> = peers.iter().map(|links| Some(links.first()?.medium())).collect();
        let neighbours = media.iter().filter(|&&medium| medium == Some(Medium::SharedMemory));
        let is_crowded = neighbours.count() >= ferrule_transport::processors();
        let driver = Driver::start(Engine::new(rank, peers, timeout), is_crowded)?;
        // A host is known by its lowest rank.
        let host = media.iter().take_while(|&&medium| medium == Some(Medium::Tcp)).count() as u32;
        let mut group = Self { planner, driver, media, settings, timeout };
        let hosts =
            group.gather_bytes(host.to_le_bytes().into(), |it| group.finish(it, patience))?;
        let hosts: Vec<_> = hosts.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        group.planner = Planner::new(rank, &hosts);
        Ok(group)
    }

    /// Waits for work that is part of making a group. Giving up on it ends this one.
    pub(crate) fn finish(&self, work: &crate::Work, patience: Patience<'_>) -> Result<()> {
        loop {
            if let Some(outcome) = work.event().wait_timeout(Patience::SLICE) {
                return outcome;
            }
            patience.lasts().inspect_err(|_| self.abort())?;
        }
    }

    /// A collective that makes a group of the ranks with each `color`, in the order of their keys
    /// and then of their ranks here. A rank with no color gets none.
    pub fn split(
        &self,
        color: Option<i64>,
        key: i64,
        interruption: Interruption<'_>,
    ) -> Result<Option<Self>> {
        const RECORD_BYTES: usize = Card::MOST_BYTES + 64;
        let patience = Patience::new(self.timeout, interruption);
        let joining = color.map(|color| Listener::new(&self.settings).map(|it| (color, it)));
        let joining = joining.transpose()?;
        let own = joining.as_ref().map(|(color, it)| format!("{color} {key} {}", it.card()));
        let own = format!("{:RECORD_BYTES$}", own.unwrap_or_default());
        let records = self.gather_bytes(own.into_bytes(), |work| self.finish(work, patience))?;
        let Some((color, listener)) = joining else { return Ok(None) };

        let member = |(rank, record): (usize, &[u8])| {
            let record = std::str::from_utf8(record).ok()?.strip_prefix(&format!("{color} "))?;
            let (key, card) = record.split_once(' ')?;
            Some((key.parse::<i64>().ok()?, rank, Card::parse(card.as_bytes())?))
        };
        let mut members: Vec<_> =
            records.chunks(RECORD_BYTES).enumerate().filter_map(member).collect();
        members.sort_by_key(|&(key, rank, _)| (key, rank));
        let rank = members.partition_point(|it| (it.0, it.1) < (key, self.rank()));
        let planner = Planner::flat(rank, members.len());
        let mut cards: Vec<_> = members.into_iter().map(|member| member.2).collect();
        Self::connect(planner, self.settings.clone(), listener, &mut cards, patience).map(Some)
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    /// This process's number in the group.
    pub fn rank(&self) -> usize {
        self.planner.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.planner.size
    }

    /// What carries data to each rank: nothing for this one.
    pub fn media(&self) -> &[Option<Medium>] {
        &self.media
    }

    /// Changes how long an operation may take, for those under way too.
    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        check_timeout(timeout).map(|()| self.driver.set_timeout(timeout))
    }

    /// Fails all unfinished and later work, on every rank.
    pub fn abort(&self) {
        self.driver.stop(Error::aborted(format!("rank {} aborted the group", self.rank())).into());
    }

    /// Cancels this rank's unfinished work and leaves. Only work that needs it fails on the others.
    pub fn close(&self) {
        self.driver.stop(Fault::Closed);
    }
}

fn check_timeout(timeout: Duration) -> Result<()> {
    if timeout.is_zero() {
        return Err(Error::invalid_argument("a group's timeout must be more than 0"));
    }
    Ok(())
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.driver.retire();
    }
}
