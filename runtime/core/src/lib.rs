//! Clients, devices, buffers, executables and events.
//!
//! [`Client`] and the handles that it gives out check every request once, and pass it to a
//! [`backend::Backend`]. Back ends that run in host memory need only a [`host::HostCompiler`].

pub mod backend;
mod buffer;
mod callbacks;
mod cancel;
mod client;
pub mod collective;
mod device;
mod element;
mod error;
mod event;
mod executable;
mod float_mode;
pub mod host;
mod host_array;
mod live;
pub mod narrow;
mod options;
mod os;
mod placement;
mod signature;
mod source;
mod store;
mod stored;
pub mod sync;
mod task;
pub mod trace;

pub use buffer::{Buffer, Export, HostBuffer};
pub use callbacks::{CustomCallArguments, HostCallbacks};
pub use cancel::Cancel;
pub use client::{Client, Passes};
pub use device::Device;
pub use element::Element;
pub use error::{Code, Error, Result};
pub use event::{Event, Producer, Promise, Waiter, with_waiter};
pub use executable::{Executable, Execution, Token};
pub use float_mode::StandardFloats;
pub use host_array::{HostArray, HostBufferSemantics};
pub use options::CompileOptions;
pub use os::ForkGuard;
pub use signature::Signature;
pub use source::Source;
pub use store::KeyValueStore;
pub use task::{catch_panic, run_compiler, run_interruptibly};
