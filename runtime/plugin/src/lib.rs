//! Any PJRT plugin as a back end.
//!
//! A program goes to the plugin as the user gave it, so it may hold ops that we do not know. The
//! plugin orders its own work: our events only follow its events.
//!
//! A plugin is native code, and is trusted to keep to the API's header. Where a proof below says
//! that a handle is alive, it means that the plugin gave it and has not been told to destroy it.

/// Calls the function that takes these arguments, and gives them back with its answers.
macro_rules! call {
    ($plugin:expr, $args:ident { $($fields:tt)* }) => {
        $plugin.call(call!(@args $args { $($fields)* }))
    };
    (@args $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::abi::$args { $($field $(: $value)?,)* ..$crate::abi::Versioned::new() }
    };
}

mod adapt;
mod backend;
mod block;
mod buffer;
mod channels;
mod compile;
mod connection;
mod cuda;
mod event;
mod launch;
mod library;
mod signature;
mod store;

use ferrule_pjrt_abi as abi;

pub use backend::{PluginBackend, Settings};
pub use library::Plugin;
