//! The coordination service, its client and preemption sync, on JAX's protocol.
//!
//! All decisions are made in `machine`, which has no socket and no clock. [`Service`] drives it
//! from gRPC and stores its records in `journal`. [`Client`] repeats a call until the service has
//! answered it, and numbers those that must not take effect twice.

#![deny(unsafe_code)]

mod client;
mod journal;
mod launcher;
mod machine;
pub mod operator;
mod options;
#[expect(unsafe_code, reason = "signals, forks and limits have no safe interface")]
mod os;
mod preemption;
mod refusal;
mod secret;
mod service;
mod tls;
mod wire;

pub use client::{Client, Pending};
pub use launcher::Placement;
pub use options::{ClientOptions, FailureCallback, ServiceOptions};
pub use os::raise_open_file_limit;
pub use preemption::PreemptionSync;
pub use secret::{Purpose, Secret};
pub use service::Service;
pub use tls::MutualTls;
