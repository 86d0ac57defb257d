pub mod journal;
pub mod npy;
pub mod options;
pub mod program;
pub mod rpc;
pub mod stored;
pub mod transport;

use std::time::Duration;

use ferrule_transport::{Patience, Settings};

/// Reaching this is a hang.
const LIMIT: Duration = Duration::from_secs(20);
/// How long a rogue peer stays once the product has gone quiet.
const LINGER: Duration = Duration::from_millis(3);

fn patience() -> Patience<'static> {
    Patience::new(LIMIT, &|| Ok(()))
}

fn loopback(shares_memory: bool) -> Settings {
    let settings = Settings::new(b"a key", Some("127.0.0.1"), Some("127.0.0.1")).unwrap();
    if shares_memory { settings } else { settings.without_shared_memory() }
}
