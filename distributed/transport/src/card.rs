//! How to reach a listener.

use std::fmt;
use std::net::SocketAddr;

/// Where a [`Listener`](crate::Listener) is. It holds no secret, and travels as a line of text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Random, so that a dialer with an old card cannot reach a new listener.
    pub(crate) id: u128,
    pub(crate) host: String,
    pub(crate) address: SocketAddr,
    pub(crate) allows_shared_memory: bool,
}

impl Card {
    /// More than the text of any card takes.
    pub const MOST_BYTES: usize = 192;

    /// Reads what `to_string` wrote.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = std::str::from_utf8(text).ok()?.split_whitespace();
        Some(Self {
            id: u128::from_str_radix(words.next()?, 16).ok()?,
            host: words.next()?.to_owned(),
            address: words.next()?.parse().ok()?,
            allows_shared_memory: words.next()?.parse().ok()?,
        })
    }

    /// A random number that tells this listener from all others.
    pub fn number(&self) -> u64 {
        self.id as u64
    }
}

/// The name of the Unix socket of the listener with this id.
pub(crate) fn local_name(id: u128) -> String {
    format!("ferrule-{id:032x}")
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, host, address, allows_shared_memory } = self;
        write!(f, "{id:032x} {host} {address} {allows_shared_memory}")
    }
}
