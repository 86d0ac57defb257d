//! Clients, devices, buffers, executables and events.

mod cancel;
mod error;
pub mod host;
mod store;

pub use cancel::Cancel;
pub use error::{Code, Error, Result};
pub use store::KeyValueStore;
