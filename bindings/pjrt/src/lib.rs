//! Ferrule as a PJRT plugin: the C API, served by a [`ferrule::Client`].
//!
//! Every function enters through `table`, which catches panics, allows for a caller of another
//! version, and finds the object that the call is about. A function that follows any other pointer
//! is `unsafe`, and requires that its arguments be as the C API says.

#![allow(clippy::missing_safety_doc)]

mod buffer;
mod channels;
mod client;
mod compile;
mod device;
mod error;
mod event;
mod executable;
mod execute;
mod handle;
mod layout;
mod memory;
mod store;
mod table;
mod transfer;

use std::sync::OnceLock;

use ferrule::{CustomCallArguments, Result};
use ferrule_core::{Waiter, with_waiter};
use ferrule_pjrt_abi as abi;

/// The plugin's functions. The table lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const abi::Api {
    table::api()
}

/// What a language's binding adds to the plugin, where the two share a library.
#[derive(Clone, Copy)]
pub struct Host {
    /// How the caller's thread blocks.
    pub waiter: Waiter,
    /// The target of the custom calls that go back into the language. As on XLA's CPU, launching a
    /// program that has one returns only when the program has ended.
    pub callback_target: &'static str,
    /// Serves those calls.
    pub callback: fn(CustomCallArguments<'_, '_>) -> Result<()>,
}

static HOST: OnceLock<Host> = OnceLock::new();

/// Gives the clients that are made from now on a host. Only the first call counts.
pub fn set_host(host: Host) {
    HOST.get_or_init(|| host);
}

/// Runs `work`, which may have to wait.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    with_waiter(HOST.get().map(|host| host.waiter), work)
}
