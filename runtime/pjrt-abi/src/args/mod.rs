//! The one struct that each function takes, with its inputs and outputs.

mod buffer;
mod client;
mod device;
mod event;
mod executable;
mod unused;

pub use buffer::*;
pub use client::*;
pub use device::*;
pub use event::*;
pub use executable::*;
pub use unused::*;

pub(crate) const DECLARATIONS: &[&[crate::Declaration]] = &[
    buffer::DECLARATIONS,
    client::DECLARATIONS,
    device::DECLARATIONS,
    event::DECLARATIONS,
    executable::DECLARATIONS,
    unused::DECLARATIONS,
];
