//! Calls between processes, and references to what they own.
//!
//! An [`Agent`] is one worker's end of a group. It carries messages, times calls out, counts
//! references and finds when the whole group is done. It never looks into a message and runs no
//! user code: the threads of a language binding ask it for [`Task`]s.
//!
//! The protocols own no socket and no clock: references are in `ledger`, membership in `roster`,
//! and the end of all work in `census`.

#![deny(unsafe_code)]

mod agent;
#[expect(unsafe_code, reason = "the receiver's arrays are made in place on this memory")]
mod blob;
mod calls;
mod census;
mod frame;
mod ledger;
mod message;
mod peer;
mod pool;
mod rendezvous;
mod roster;

pub use agent::{Agent, Leak, Metrics, Options};
pub use blob::Blob;
pub use calls::Call;
pub use ledger::RefId;
pub use message::{Handle, MOST_MESSAGE_BYTES, Message, Object, Outgoing, Part, Reference, Value};
pub use pool::{Assignment, Request, Task};
pub use rendezvous::Rendezvous;
pub use roster::{Member, WorkerId};
