//! `ferrule info`: what this build can do on this machine.

use ferrule::Result;

pub(crate) fn run() -> Result<()> {
    println!("ferrule {}", env!("CARGO_PKG_VERSION"));
    Ok(())
}
