//! News between ranks, so that every error names the rank that is its cause.
//!
//! A rank that fails says why before it closes its links. A rank that waits for long says for whom.

use std::time::{Duration, Instant};

use ferrule_core::{Code, Error};
use ferrule_transport::{Closed, Link, wait};

use crate::engine::Peer;

/// A note is its kind, a byte for a status code, two for the length of its body, and the body.
const WAITING: u8 = 0;
const FAILED: u8 = 1;
const GOODBYE: u8 = 2;
const MOST_BODY_BYTES: usize = 2048;

/// A rank that is busy elsewhere reads nothing, and must be left room for a last note.
const MOST_UNANSWERED: u32 = 4;

/// How far a last note may lag behind the end of another link.
const LAG: Duration = Duration::from_secs(1);

enum End {
    Goodbye,
    Failed(Error),
    Vanished,
}

#[derive(Default)]
struct News {
    waiting: Option<(Instant, Vec<usize>)>,
    unanswered: u32,
    end: Option<End>,
}

pub(crate) struct Health {
    peers: Vec<Peer<News>>,
}

impl Peer<News> {
    fn tell(&mut self, kind: u8, code: u8, body: &[u8]) {
        let body = &body[..body.len().min(MOST_BODY_BYTES)];
        let [low, high] = (body.len() as u16).to_le_bytes();
        // So little is ever unread that a note fits whole, and a rank that is gone needs none.
        _ = self.link.send(&[kind, code, low, high], body);
    }

    fn read_note(&mut self) -> Result<bool, Closed> {
        let Some(&[kind, code, low, high, ..]) = self.link.peek(4)? else { return Ok(false) };
        let len = 4 + usize::from(u16::from_le_bytes([low, high])).min(MOST_BODY_BYTES);
        let Some(note) = self.link.peek(len)? else { return Ok(false) };
        let (body, news) = (&note[4..len], &mut self.state);
        match kind {
            WAITING => {
                let ranks = body.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it) as usize);
                (news.waiting, news.unanswered) = (Some((Instant::now(), ranks.collect())), 0);
            }
            FAILED if !body.is_empty() => {
                let (code, text) = (Code::from_number(code.into()), String::from_utf8_lossy(body));
                news.end = Some(End::Failed(Error::new(code, text)));
            }
            GOODBYE => news.end = Some(End::Goodbye),
            _ => {
                let text = format!("rank {} sent a note that makes no sense", self.rank);
                news.end = Some(End::Failed(Error::data_loss(text)));
            }
        }
        self.link.consume(len);
        Ok(true)
    }

    fn listen(&mut self) {
        while self.state.end.is_none() {
            match self.read_note() {
                Ok(true) => {}
                Ok(false) => return,
                Err(Closed) => self.state.end = Some(End::Vanished),
            }
        }
    }
}

impl Health {
    pub(crate) fn new(links: Vec<(usize, Link)>) -> Self {
        Self { peers: Peer::all(links) }
    }

    /// Reads what has come, and gives any failure that a rank has reported.
    pub(crate) fn listen(&mut self) -> Option<Error> {
        self.peers.iter_mut().for_each(Peer::listen);
        self.peers.iter().find_map(|peer| match &peer.state.end {
            Some(End::Failed(error)) => Some(error.clone()),
            _ => None,
        })
    }

    /// A rank that is known to have gone without a word.
    pub(crate) fn vanished(&self) -> Option<usize> {
        let is_gone = |peer: &&Peer<News>| matches!(peer.state.end, Some(End::Vanished));
        self.peers.iter().find(is_gone).map(|peer| peer.rank)
    }

    /// How a rank ended, given that one of its links has closed.
    fn end_of(&mut self, rank: usize) -> &End {
        let peer = self.peers.iter_mut().find(|peer| peer.rank == rank);
        let (peer, start) = (peer.expect("only a peer has links"), Instant::now());
        peer.listen();
        while peer.state.end.is_none() && start.elapsed() < LAG {
            wait(&mut [&mut peer.link], None, LAG.saturating_sub(start.elapsed()));
            peer.listen();
        }
        peer.state.end.get_or_insert(End::Vanished)
    }

    pub(crate) fn said_goodbye(&mut self, rank: usize) -> bool {
        matches!(self.end_of(rank), End::Goodbye)
    }

    /// Why a rank that is needed has gone.
    pub(crate) fn explain_loss(&mut self, rank: usize) -> Error {
        let what = match self.end_of(rank) {
            End::Failed(error) => return error.clone(),
            End::Goodbye => "has closed the group, though others still needed it",
            End::Vanished => "is gone: its process ended or its connection broke",
        };
        Error::unavailable(format!("rank {rank} {what}"))
    }

    pub(crate) fn report_waiting(&mut self, awaited: &[usize]) {
        let body: Vec<_> = awaited.iter().flat_map(|&rank| (rank as u32).to_le_bytes()).collect();
        for peer in self.peers.iter_mut().filter(|peer| peer.state.unanswered < MOST_UNANSWERED) {
            peer.state.unanswered += 1;
            peer.tell(WAITING, 0, &body);
        }
    }

    /// The last note: a failure, or without one a goodbye.
    pub(crate) fn report_end(&mut self, failure: Option<&Error>) {
        for peer in &mut self.peers {
            match failure {
                Some(error) => peer.tell(FAILED, error.code() as u8, error.message().as_bytes()),
                None => peer.tell(GOODBYE, 0, &[]),
            }
        }
    }

    /// Follows who has `recently` waited for whom, to the ranks that hold the others up.
    pub(crate) fn culprits(&self, awaited: &[usize], recently: Duration) -> Vec<usize> {
        let (mut reached, mut culprits, mut next) = (awaited.to_vec(), Vec::new(), 0);
        while let Some(&rank) = reached.get(next) {
            next += 1;
            let Some(peer) = self.peers.iter().find(|peer| peer.rank == rank) else { continue };
            match peer.state.waiting.as_ref().filter(|(when, _)| when.elapsed() < recently) {
                None => culprits.push(rank),
                Some((_, others)) => {
                    let new = others.iter().filter(|other| !reached.contains(other));
                    reached.extend(new.collect::<Vec<_>>());
                }
            }
        }
        culprits.sort_unstable();
        // Ranks that wait for each other are all to blame.
        if culprits.is_empty() { awaited.to_vec() } else { culprits }
    }
}

#[cfg(test)]
mod tests {
    use ferrule_transport::{Listener, Patience, Settings, dial};

    use super::*;

    #[test]
    fn a_garbled_note_is_blamed_on_its_sender() {
        let settings = Settings::new(b"a key", Some("127.0.0.1"), None).unwrap();
        let (listener, limit) = (Listener::new(&settings).unwrap(), Duration::from_secs(60));
        for note in [[FAILED, 0, 0, 0], [0xff, 0, 0, 0]] {
            let patience = Patience::new(limit, &|| Ok(()));
            let mut sender = dial(&settings, listener.card(), [0; 3], 0, patience).unwrap();
            let mut health = Health::new(vec![(3, listener.accept(limit).unwrap().1)]);
            assert_eq!(sender.send(&note, &[]), Ok(4));
            let error = health.listen().unwrap();
            assert_eq!(error.to_string(), "DATA_LOSS: rank 3 sent a note that makes no sense");
        }
    }
}
