//! `ferrule serve`.

use std::path::PathBuf;
use std::time::Duration;

use ferrule::{Error, Result};
use ferrule_coordination::{Service, ServiceOptions, raise_open_file_limit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::access::{Tls, Token, seconds};
use crate::print_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen. Port 0 picks a free one.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8476")]
    bind: String,
    /// How many processes the job has.
    #[arg(long, value_name = "N")]
    num_nodes: u32,
    #[command(flatten)]
    job: JobFlags,
    /// Keep the state here, and go on from it after a restart.
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How long a Ferrule client has to come back after its connection closes [default: 0.7].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    reconnect_grace: Option<Duration>,
    /// The largest value [default: 128 MiB].
    #[arg(long, value_name = "BYTES")]
    max_value_bytes: Option<usize>,
    /// The largest sum of keys and values [default: 4 GiB].
    #[arg(long, value_name = "BYTES")]
    max_store_bytes: Option<usize>,
    /// The most calls that may wait at once [default: 200000].
    #[arg(long, value_name = "N")]
    max_waiters: Option<usize>,
    #[command(flatten)]
    token: Token,
    #[command(flatten)]
    tls: Tls,
}

/// The flags that `ferrule launch` has too.
#[derive(clap::Args)]
pub struct JobFlags {
    /// A node that is silent for this long is dead [default: 100].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    heartbeat_timeout: Option<Duration>,
    /// Let a new process take a dead node's place, while the others go on.
    #[arg(long)]
    pub recoverable: bool,
    /// Serve the status page, /healthz and /metrics here.
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
}

impl JobFlags {
    pub fn options(&self) -> ServiceOptions {
        let mut options = ServiceOptions::default();
        options.heartbeat_timeout = self.heartbeat_timeout.unwrap_or(options.heartbeat_timeout);
        options.recoverable = self.recoverable;
        options.http.clone_from(&self.http);
        options
    }
}

pub fn catch(signals: &[i32]) -> Result<Signals> {
    Signals::new(signals).map_err(|error| Error::internal(format!("cannot catch signals: {error}")))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = arguments.job.options();
    options.state_dir.clone_from(&arguments.state_dir);
    options.reconnect_grace = arguments.reconnect_grace.unwrap_or(options.reconnect_grace);
    options.max_value_bytes = arguments.max_value_bytes.unwrap_or(options.max_value_bytes);
    options.max_store_bytes = arguments.max_store_bytes.unwrap_or(options.max_store_bytes);
    options.max_waiters = arguments.max_waiters.unwrap_or(options.max_waiters);
    options.token = arguments.token.read()?;
    options.tls = arguments.tls.files();
    let scheme = if options.tls.is_some() { "https" } else { "http" };

    raise_open_file_limit();
    let mut signals = catch(&[SIGINT, SIGTERM])?;
    let service = Service::start(&arguments.bind, arguments.num_nodes, options)?;
    print_line(format_args!("listening on {}", service.address()))?;
    if let Some(address) = service.http_address() {
        print_line(format_args!("status page on {scheme}://{address}/"))?;
    }
    loop {
        if let Some(end) = service.wait_timeout(Duration::from_millis(50)) {
            return end;
        }
        if signals.pending().next().is_some() {
            service.stop();
        }
    }
}
