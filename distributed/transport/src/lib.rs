//! Authenticated byte streams between processes: shared memory on a host, TCP between hosts.
//!
//! A [`Listener`] has a [`Card`], which others [`dial`] to get a [`Link`]. Both ends first prove
//! that they hold the job's key. A link never blocks: its owner tries all that it has to do, and
//! calls [`wait`] when nothing moved. [`mesh`] links every pair of a group. A [`Venue`] is a
//! listener that is found without a card, and a [`Lender`] passes large blocks with one copy.
//!
//! Shared memory is an unnamed file that is handed over an abstract Unix socket, so nothing
//! outlives the processes. That socket stays open, to wake a sleeper and to tell of a death.

#![deny(unsafe_code)]

mod card;
mod cursor;
mod dial;
mod directory;
mod handshake;
mod link;
mod listener;
pub mod mesh;
#[expect(unsafe_code, reason = "these system calls have no safe interface")]
mod os;
mod patience;
#[expect(unsafe_code, reason = "another process shares this memory")]
mod rings;
#[expect(unsafe_code, reason = "another process shares this memory")]
mod segments;
mod settings;
mod venue;

pub use card::Card;
pub use dial::{DialError, dial};
pub use handshake::Label;
pub use link::{Closed, Link, Medium, wait};
pub use listener::{Listener, Porter};
pub use os::{Bell, Watch, poll, processors};
pub use patience::Patience;
pub use segments::{Lease, Lender};
pub use settings::Settings;
pub use venue::Venue;
