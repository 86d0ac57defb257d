//! The flags that the commands around a coordinator share.

use std::path::PathBuf;
use std::time::Duration;

use ferrule::{Error, Result};
use ferrule_coordination::{ClientOptions, MutualTls, Purpose, Secret};

use crate::print_line;

#[derive(clap::Args)]
pub struct Token {
    /// A file with the job's secret, in place of the variable FERRULE_TOKEN.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Token {
    pub fn read(&self) -> Result<Option<Secret>> {
        match &self.token_file {
            Some(file) => Secret::from_file(file).map(Some),
            None => Secret::from_env(),
        }
    }
}

#[derive(clap::Args)]
pub struct Tls {
    /// This end's certificate chain for mutual TLS, in PEM.
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authorities that the other end's certificate must come from.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Ask the other end for a URI name with this start, in place of a host name.
    #[arg(long, value_name = "PREFIX", requires = "tls_cert")]
    tls_peer_uri_prefix: Option<String>,
}

impl Tls {
    pub fn files(&self) -> Option<MutualTls> {
        let (cert, key, ca) =
            (self.tls_cert.as_ref()?, self.tls_key.as_ref()?, self.tls_ca.as_ref()?);
        let mut files = MutualTls::new(cert, key, ca);
        files.peer_uri_prefix.clone_from(&self.tls_peer_uri_prefix);
        Some(files)
    }
}

/// A coordinator to call on.
#[derive(clap::Args)]
pub struct Target {
    /// The coordinator's HOST:PORT.
    #[arg(env = "FERRULE_COORDINATOR")]
    pub address: String,
    /// How long to wait for its answer.
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    #[command(flatten)]
    token: Token,
    #[command(flatten)]
    tls: Tls,
}

impl Target {
    pub fn options(&self) -> Result<ClientOptions> {
        let mut options = ClientOptions::default();
        options.rpc_timeout = self.timeout;
        options.token = self.token.read()?;
        options.tls = self.tls.files();
        Ok(options)
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("it is not a number of seconds")
}

pub fn print_http_key(token: &Token) -> Result<()> {
    let none = || Error::invalid_argument("there is no token: give --token-file or FERRULE_TOKEN");
    print_line(format_args!("{}", token.read()?.ok_or_else(none)?.key(Purpose::Http)))
}
