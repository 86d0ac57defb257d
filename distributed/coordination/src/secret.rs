//! The job's secret, and the keys that travel in its place.

use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use ferrule_core::{Error, Result};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

/// What a key opens. Overhearing one key tells nothing of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// The coordinator's gRPC port.
    Coordinator,
    /// The coordinator's HTTP port.
    Http,
    /// Connections between nodes.
    Transport,
}

/// The secret that all processes of a job share. It is never sent or printed.
#[derive(Clone)]
pub struct Secret(hmac::Key);

impl Secret {
    /// White space around the text does not count.
    pub fn new(text: &str) -> Result<Self> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(Error::invalid_argument("the token is empty")),
            text => Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()))),
        }
    }

    /// Reads a text file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn from_file(path: &Path) -> Result<Self> {
        let failed = |cause: &dyn fmt::Display| {
            Error::invalid_argument(format!("token file {}: {cause}", path.display()))
        };
        let bytes = std::fs::read(path).map_err(|error| failed(&error))?;
        let wide = |unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16(&units).ok()
        };
        let text = match bytes[..] {
            [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
            [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
            _ => String::from_utf8(bytes.clone()).ok(),
        };
        let text = text.ok_or_else(|| failed(&"it is not text"))?;
        Self::new(&text).map_err(|error| failed(&error.message()))
    }

    /// The secret in `FERRULE_TOKEN`, if that is set.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os("FERRULE_TOKEN") else { return Ok(None) };
        let secret = text.to_str().and_then(|text| Self::new(text).ok());
        secret
            .map(Some)
            .ok_or_else(|| Error::invalid_argument("FERRULE_TOKEN is empty or not text"))
    }

    /// The secret in `FERRULE_TOKEN`, or else the user's own in `~/.ferrule/token`, which is made
    /// on first use. So one host, or hosts that share a home, need no set-up.
    pub fn of_job() -> Result<Self> {
        if let Some(secret) = Self::from_env()? {
            return Ok(secret);
        }
        let failed = |cause: String| {
            Error::failed_precondition(format!("FERRULE_TOKEN is not set, and {cause}"))
        };
        let home = std::env::home_dir().ok_or_else(|| failed("there is no home folder".into()))?;
        let path = home.join(".ferrule/token");
        ensure_private_token(&path)
            .map_err(|cause| failed(format!("{} cannot be used: {cause}", path.display())))?;
        Self::from_file(&path)
    }

    pub(crate) fn or_env(given: Option<&Self>) -> Result<Option<Self>> {
        given.map_or_else(Self::from_env, |secret| Ok(Some(secret.clone())))
    }

    /// HMAC-SHA-256 of the purpose's label under the secret, in hexadecimal.
    pub fn key(&self, purpose: Purpose) -> String {
        let label = match purpose {
            Purpose::Coordinator => "ferrule coordinator",
            Purpose::Http => "ferrule http",
            Purpose::Transport => "ferrule transport",
        };
        hexadecimal(hmac::sign(&self.0, label.as_bytes()).as_ref())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes a random token unless there is one. All the processes of a job may try at once.
fn ensure_private_token(path: &Path) -> io::Result<()> {
    if !path.exists() {
        let random = generate::<[u8; 32]>(&SystemRandom::new());
        let random = random.map_err(|_| io::Error::other("the system gives no random numbers"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Ok(mut file) => {
                let written = file.write_all((hexadecimal(&random.expose()) + "\n").as_bytes());
                written.inspect_err(|_| _ = std::fs::remove_file(path))?;
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    // The process that made the file may not have written it yet.
    for _ in 0..500 {
        let about = File::open(path)?.metadata()?;
        if about.mode() & 0o077 != 0 {
            return Err(io::Error::other("other users have access to it; run chmod 600 on it"));
        } else if about.len() > 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Compares in a time that does not depend on where the two differ.
pub(crate) fn is_key(shown: &[u8], key: &str) -> bool {
    shown.ct_eq(key.as_bytes()).into()
}

/// A number that tells this process, or this job, from all before it. Never 0.
pub(crate) fn new_incarnation() -> Result<u64> {
    let bytes = generate(&SystemRandom::new());
    let bytes = bytes.map_err(|_| Error::internal("the system gives no random numbers"))?;
    Ok(u64::from_le_bytes(bytes.expose()).max(1))
}
