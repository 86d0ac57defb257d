//! Collective operations and messages among a group of processes.
//!
//! Every pair of ranks has three links: for collectives, for messages, and for news of failures.
//! [`ProcessGroup`] checks a request, and `plan` turns it into rounds of spans to send, receive and
//! fold. The `engine` moves them without ever blocking, on whichever thread the `driver` lends it:
//! one that waits for a [`Work`], or else the group's own.
//!
//! [`HostCommunicator`] runs the collectives within compiled programs, on that engine's messages.

#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "arrays are the caller's memory")]
mod array;
mod call;
#[expect(unsafe_code, reason = "rounds read and write the caller's memory")]
mod collectives;
#[expect(unsafe_code, reason = "devices read each other's memory")]
mod devices;
mod driver;
mod engine;
mod group;
mod health;
#[expect(unsafe_code, reason = "messages read and write the caller's memory")]
mod messages;
mod plan;
#[expect(unsafe_code, reason = "operands are unaligned, and a result may be in an operand's place")]
mod reduce;
mod work;

pub use array::{Array, Loan};
pub use devices::HostCommunicator;
pub use group::{Parts, ProcessGroup};
pub use reduce::ReduceOp;
pub use work::Work;
