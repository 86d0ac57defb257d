//! Links between every pair of a group's ranks.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_core::{Code, Error, Result};

pub use crate::directory::{Directory, StoreDirectory};
use crate::{Card, DialError, Link, Listener, Patience, Settings, dial};

/// One rank's part in linking a group.
pub struct Mesh<'a> {
    /// The key and the network.
    pub settings: &'a Settings,
    /// This process's number in the group.
    pub rank: usize,
    /// How many ranks there are.
    pub size: usize,
    /// The capacity, as for [`dial`], of each link that a pair of ranks has.
    pub lanes: &'a [usize],
    /// How long the others may take.
    pub patience: Patience<'a>,
}

/// "rank 1", or "rank 1, rank 4".
pub fn name_ranks(ranks: &[usize]) -> String {
    ranks.iter().map(|rank| format!("rank {rank}")).collect::<Vec<_>>().join(", ")
}

/// The links that a rank has so far.
#[derive(Default)]
struct Progress {
    /// By rank and then lane.
    links: BTreeMap<(usize, usize), Link>,
    /// The card at which each lower rank was reached.
    cards: BTreeMap<usize, Card>,
}

impl Progress {
    /// Fails if a lower rank has given up or died, since the group can then never be whole. Every
    /// rank dials rank 0 first, so its failure reaches all. A higher one may yet dial again.
    fn check(&self, directory: &mut dyn Directory, awaited: &[usize]) -> Result<()> {
        let has_left = |(peer, _): &(&usize, _)| self.links[&(**peer, 0)].is_hung_up();
        let Some((peer, card)) = self.cards.iter().find(has_left) else { return Ok(()) };
        Err(directory.complaint(card)?.unwrap_or_else(|| {
            Error::unavailable(format!(
                "rank {peer} ended or gave up while the group was being made, before {} had joined",
                name_ranks(awaited)
            ))
        }))
    }
}

impl Mesh<'_> {
    /// Dials the lower ranks and accepts the higher. Gives each rank's lanes: none for this one.
    ///
    /// No rank may start another group in the same directory until all have returned from this.
    pub fn connect(
        &self,
        listener: Listener,
        directory: &mut dyn Directory,
    ) -> Result<Vec<Vec<Link>>> {
        let mut progress = Progress::default();
        let outcome = (0..self.rank)
            .flat_map(|peer| (0..self.lanes.len()).map(move |lane| (peer, lane)))
            .try_for_each(|(peer, lane)| self.reach(peer, lane, &mut progress, directory))
            .and_then(|()| self.accept(&listener, &mut progress, directory));
        if let Err(error) = outcome {
            // The word must be there before the links close. Other failures may be the store's.
            use Code::{DeadlineExceeded, InvalidArgument, Unauthenticated};
            if matches!(error.code(), DeadlineExceeded | InvalidArgument | Unauthenticated) {
                directory.complain(listener.card(), &error);
            }
            return Err(error);
        }
        let mut peers = Vec::from_iter((0..self.size).map(|_| Vec::new()));
        progress.links.into_iter().for_each(|((peer, _), link)| peers[peer].push(link));
        Ok(peers)
    }

    fn too_late(&self, ranks: &[usize], detail: &str) -> Error {
        let (ranks, limit) = (name_ranks(ranks), self.patience.limit());
        Error::deadline_exceeded(format!("{ranks} did not join the group in {limit:?}{detail}"))
    }

    fn reach(
        &self,
        peer: usize,
        lane: usize,
        progress: &mut Progress,
        directory: &mut dyn Directory,
    ) -> Result<()> {
        let label = [self.rank, self.size, lane].map(|number| number as u32);
        let (mut pause, mut detail) = (Duration::from_micros(500), String::new());
        while self.patience.lasts()? {
            if let Some(card) = directory.find(peer)? {
                match dial(self.settings, &card, label, self.lanes[lane], self.patience) {
                    Ok(link) => {
                        progress.links.insert((peer, lane), link);
                        progress.cards.entry(peer).or_insert(card);
                        return Ok(());
                    }
                    Err(DialError::Unreachable(cause)) => {
                        // A rank that timed out may try again, but a wrong secret will not mend.
                        if directory.is_in_step()
                            && let Some(error) = directory.complaint(&card)?
                            && error.code() == Code::Unauthenticated
                        {
                            return Err(error);
                        }
                        detail = format!(" ({cause})");
                    }
                    Err(DialError::Final(error)) if error.code() == Code::Unauthenticated => {
                        let (rank, cause) = (self.rank, error.message());
                        let message = format!("rank {rank} cannot connect to rank {peer}: {cause}");
                        let error = Error::unauthenticated(message);
                        directory.complain(&card, &error);
                        return Err(error);
                    }
                    Err(DialError::Final(error)) => return Err(error),
                }
            }
            progress.check(directory, &[peer])?;
            std::thread::sleep(pause);
            pause = (pause * 2).min(Patience::SLICE);
        }
        Err(self.too_late(&[peer], &detail))
    }

    fn accept(
        &self,
        listener: &Listener,
        progress: &mut Progress,
        directory: &mut dyn Directory,
    ) -> Result<()> {
        let (higher, lanes) = (self.rank + 1..self.size, self.lanes.len());
        while progress.links.len() < (self.size - 1) * lanes {
            if let Some((label, link)) = listener.accept(Patience::SLICE) {
                let [peer, size, lane] = label.map(|number| number as usize);
                if size != self.size || !higher.contains(&peer) || lane >= lanes {
                    // The dialer looks for the reason as soon as its link closes.
                    progress.links.insert((peer, lane), link);
                    return Err(Error::invalid_argument(format!(
                        "rank {peer} is in a group of {size}, but rank {} in one of {}",
                        self.rank, self.size
                    )));
                }
                // A dialer that tries again has given up on its earlier link.
                progress.links.insert((peer, lane), link);
                continue;
            }
            if let Some(error) = directory.complaint(listener.card())? {
                return Err(error);
            }
            let is_missing = |&peer: &usize| !progress.links.contains_key(&(peer, lanes - 1));
            let missing = Vec::from_iter(higher.clone().filter(is_missing));
            if !self.patience.lasts()? {
                return Err(self.too_late(&missing, ""));
            }
            progress.check(directory, &missing)?;
        }
        Ok(())
    }
}
