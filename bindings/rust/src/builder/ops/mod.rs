//! XLA's ops, under XLA's names and with its arguments. Each checks its operands when it is called.

mod collective;
mod control;
mod effect;
mod elementwise;
mod factor;
mod layout;
mod linear;
mod reduction;
mod source;

pub use collective::*;
pub use control::*;
pub use effect::*;
pub use elementwise::*;
pub use factor::*;
pub use layout::*;
pub use linear::*;
pub use reduction::*;
pub use source::*;
