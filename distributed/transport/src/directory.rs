//! Where the ranks of a group find each other before they are linked.

use ferrule_core::{Code, Error, KeyValueStore, Result};

use crate::Card;

/// Where ranks find each other's cards.
pub trait Directory {
    /// The newest card of a rank. It may be left over from an earlier group.
    fn find(&mut self, rank: usize) -> Result<Option<Card>>;

    /// Whether the card that was found last is from the same try as this rank's own.
    fn is_in_step(&self) -> bool {
        false
    }

    /// Leaves word of why a card's owner gets no group: for the owner, which cannot trust a dialer
    /// that has no key, and for those who wait for it.
    fn complain(&mut self, _card: &Card, _error: &Error) {}

    /// The word that was left for a card.
    fn complaint(&mut self, _card: &Card) -> Result<Option<Error>> {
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
    /// How many cards this rank had before.
    tries: u64,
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
        let mut directory = Self { store, name, tries: 0, last: None };
        directory.tries = directory.look_up(rank)?.0;
        store.set(&directory.key(rank, directory.tries), card.to_string().as_bytes())?;
        Ok(directory)
    }

    fn key(&self, rank: usize, number: u64) -> String {
        format!("ferrule/{}/{rank}/{number}", self.name)
    }

    fn complaint_key(&self, card: &Card) -> String {
        format!("ferrule/{}/failed/{:032x}", self.name, card.id)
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

    fn is_in_step(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.1 == self.tries + 1)
    }

    fn complain(&mut self, card: &Card, error: &Error) {
        let word = [&[error.code() as u8], error.message().as_bytes()].concat();
        // Another rank may have been first, and the others time out in any case.
        _ = self.store.set(&self.complaint_key(card), &word);
    }

    fn complaint(&mut self, card: &Card) -> Result<Option<Error>> {
        let word = self.store.try_get(&self.complaint_key(card))?.unwrap_or_default();
        Ok(word.split_first().map(|(&code, text)| {
            Error::new(Code::from_number(code.into()), String::from_utf8_lossy(text))
        }))
    }
}
