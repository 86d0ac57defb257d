//! Connecting to a listener by the best medium.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ferrule_core::Error;

use crate::card::local_name;
use crate::handshake::{self, Handshake};
use crate::os::{self, Socket};
use crate::rings::Rings;
use crate::{Card, Label, Link, Patience, Settings};

/// Why there is no link.
#[derive(Debug)]
pub enum DialError {
    /// Nothing answered as this listener. A later try, or a newer card, may work.
    Unreachable(io::Error),
    /// The keys differ, or the caller gave up.
    Final(Error),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

/// Long enough for a lost SYN to be sent again. This wait cannot be interrupted.
pub(crate) const CONNECT_LIMIT: Duration = Duration::from_millis(1500);

/// Connects to the listener with this card.
///
/// On one host the link has shared queues of at least `capacity` bytes, or with 0 a Unix socket.
/// Between hosts, or if the memory cannot be had, it is TCP.
pub fn dial(
    settings: &Settings,
    card: &Card,
    label: Label,
    capacity: usize,
    patience: Patience<'_>,
) -> Result<Link, DialError> {
    let handshake = |socket, is_local| {
        let patience = patience.at_most(handshake::TIME_LIMIT);
        Handshake { socket, is_local, key: &settings.key, card_id: card.id, patience }
    };
    let mut is_same_host = card.host == os::host_identity();
    let (mut local, mut setback) = (None, None);
    if is_same_host && settings.allows_shared_memory && card.allows_shared_memory {
        match UnixStream::connect_addr(&os::local_address(&local_name(card.id))?) {
            Ok(stream) => local = Some(Socket::new(stream)),
            // Hosts that were cloned from one snapshot, or that have no /proc, look alike.
            Err(_) if !card.address.ip().is_loopback() || settings.remote_store.is_some() => {
                is_same_host = false;
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    if let Some(socket) = local {
        let size = capacity.clamp(Link::WINDOW, 1 << 30).next_power_of_two();
        let memory = (capacity > 0).then(|| Rings::create(size)).transpose().map_err(Into::into);
        match memory.and_then(|memory| handshake(socket, true).offer(label, size, memory)) {
            Err(DialError::Unreachable(cause)) if capacity > 0 => setback = Some(cause),
            outcome => return outcome,
        }
    }

    let mut address = card.address;
    let is_on_store_host = address.ip().is_loopback() && !is_same_host;
    let explain = |address: SocketAddr, cause: io::Error| {
        let advice = match is_on_store_host {
            true => "; it chose loopback on another host, so set FERRULE_INTERFACE there",
            false => "",
        };
        io::Error::new(cause.kind(), format!("{address}: {cause}{advice}"))
    };
    if is_on_store_host {
        address.set_ip(
            settings.remote_store.ok_or_else(|| explain(address, io::Error::other("no route")))?,
        );
    }
    let stream = TcpStream::connect_timeout(&address, CONNECT_LIMIT);
    let socket = Socket::new(stream.map_err(|cause| explain(address, cause))?);
    socket.tune_tcp();
    let link = handshake(socket, false).offer(label, 0, None)?;
    if let Some(cause) = setback {
        tracing::warn!("using TCP on one host, since memory cannot be shared: {cause}");
    }
    Ok(link)
}
