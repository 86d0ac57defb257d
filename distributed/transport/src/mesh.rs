//! Links between every pair of a group's ranks.

use std::time::Duration;

use ferrule_core::{Code, Error, KeyValueStore, Result};

use crate::{Card, DialError, Link, Listener, Patience, Settings, dial};

/// Where ranks find each other's cards.
pub trait Directory {
    /// The newest card of a rank. It may be left over from an earlier group.
    fn find(&mut self, rank: usize) -> Result<Option<Card>>;

    /// Leaves word for the owner of a card, which cannot trust a dialer that has no key.
    fn complain(&mut self, _card: &Card, _message: &str) {}

    /// The word that was left for a card.
    fn complaint(&mut self, _card: &Card) -> Result<Option<String>> {
        Ok(None)
    }
}

impl Directory for Vec<Card> {
    fn find(&mut self, rank: usize) -> Result<Option<Card>> {
        Ok(self.get(rank).cloned())
    }
}

/// Cards in a key-value store. Each rank numbers its own, so a name can serve group after group,
/// and a rank that has been restarted needs to remember nothing.
pub struct StoreDirectory<'a> {
    store: &'a dyn KeyValueStore,
    name: &'a str,
    /// The last rank that was looked up, how many cards it had, and the newest.
    last: Option<(usize, u64, Option<Card>)>,
}

impl<'a> StoreDirectory<'a> {
    /// The directory under `name`, to which this rank's card is added.
    pub fn join(
        store: &'a dyn KeyValueStore,
        name: &'a str,
        rank: usize,
        card: &Card,
    ) -> Result<Self> {
        let mut directory = Self { store, name, last: None };
        let (count, _) = directory.look_up(rank)?;
        store.set(&directory.key(rank, count), card.to_string().as_bytes())?;
        Ok(directory)
    }

    fn key(&self, rank: usize, number: u64) -> String {
        format!("ferrule/{}/{rank}/{number}", self.name)
    }

    fn complaint_key(&self, card: &Card) -> String {
        format!("ferrule/{}/refused/{:032x}", self.name, card.id)
    }

    fn look_up(&mut self, rank: usize) -> Result<(u64, Option<Card>)> {
        let known = self.last.take().filter(|last| last.0 == rank);
        let (_, mut count, mut card) = known.unwrap_or_default();
        while let Some(text) = self.store.try_get(&self.key(rank, count))? {
            let damaged = || format!("the key {} holds no address", self.key(rank, count));
            card = Some(Card::parse(&text).ok_or_else(|| Error::data_loss(damaged()))?);
            count += 1;
        }
        self.last = Some((rank, count, card.clone()));
        Ok((count, card))
    }
}

impl Directory for StoreDirectory<'_> {
    fn find(&mut self, rank: usize) -> Result<Option<Card>> {
        Ok(self.look_up(rank)?.1)
    }

    fn complain(&mut self, card: &Card, message: &str) {
        // Another rank may have been first, and the owner times out in any case.
        _ = self.store.set(&self.complaint_key(card), message.as_bytes());
    }

    fn complaint(&mut self, card: &Card) -> Result<Option<String>> {
        let text = self.store.try_get(&self.complaint_key(card))?;
        Ok(text.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }
}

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

impl Mesh<'_> {
    /// Dials the lower ranks and accepts the higher. Gives each rank's lanes: none for this one.
    ///
    /// No rank may start another group in the same directory until all have returned from this.
    pub fn connect(
        &self,
        listener: Listener,
        directory: &mut dyn Directory,
    ) -> Result<Vec<Vec<Link>>> {
        let mut peers = Vec::new();
        for peer in 0..self.rank {
            let lanes = (0..self.lanes.len()).map(|lane| self.reach(peer, lane, directory));
            peers.push(lanes.collect::<Result<_>>()?);
        }
        peers.push(Vec::new());
        peers.extend(self.accept(&listener, directory)?);
        Ok(peers)
    }

    fn too_late(&self, ranks: &[usize], detail: &str) -> Error {
        let (ranks, limit) = (name_ranks(ranks), self.patience.limit());
        Error::deadline_exceeded(format!("{ranks} did not join the group in {limit:?}{detail}"))
    }

    fn reach(&self, peer: usize, lane: usize, directory: &mut dyn Directory) -> Result<Link> {
        let label = [self.rank, self.size, lane].map(|number| number as u32);
        let (mut pause, mut detail) = (Duration::from_micros(500), String::new());
        while self.patience.lasts()? {
            if let Some(card) = directory.find(peer)? {
                match dial(self.settings, &card, label, self.lanes[lane], self.patience) {
                    Ok(link) => return Ok(link),
                    Err(DialError::Unreachable(cause)) => detail = format!(" ({cause})"),
                    Err(DialError::Final(error)) if error.code() == Code::Unauthenticated => {
                        let (rank, cause) = (self.rank, error.message());
                        let message = format!("rank {rank} cannot connect to rank {peer}: {cause}");
                        directory.complain(&card, &message);
                        return Err(Error::unauthenticated(message));
                    }
                    Err(DialError::Final(error)) => return Err(error),
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Patience::SLICE);
        }
        Err(self.too_late(&[peer], &detail))
    }

    fn accept(&self, listener: &Listener, directory: &mut dyn Directory) -> Result<Vec<Vec<Link>>> {
        let higher = self.rank + 1..self.size;
        let mut links = std::collections::BTreeMap::new();
        while links.len() < higher.len() * self.lanes.len() {
            if let Some((label, link)) = listener.accept(Patience::SLICE) {
                let [peer, size, lane] = label.map(|number| number as usize);
                if size != self.size || !higher.contains(&peer) || lane >= self.lanes.len() {
                    return Err(Error::invalid_argument(format!(
                        "rank {peer} is in a group of {size}, but rank {} in one of {}",
                        self.rank, self.size
                    )));
                }
                // A dialer that tries again has given up on its earlier link.
                links.insert((peer, lane), link);
            } else if let Some(message) = directory.complaint(listener.card())? {
                return Err(Error::unauthenticated(message));
            } else if !self.patience.lasts()? {
                let is_missing = |&peer: &usize| !links.contains_key(&(peer, self.lanes.len() - 1));
                return Err(self.too_late(&higher.filter(is_missing).collect::<Vec<_>>(), ""));
            }
        }
        let mut links = links.into_values();
        Ok(higher.map(|_| links.by_ref().take(self.lanes.len()).collect()).collect())
    }
}
