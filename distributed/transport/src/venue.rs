//! A listener at a place that all agree on beforehand, for those who have no card yet.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;

use ring::digest::{SHA256, digest};

use crate::card::local_name;
use crate::dial::CONNECT_LIMIT;
use crate::handshake::{self, Handshake};
use crate::os::{self, Socket};
use crate::{DialError, Label, Link, Patience, Porter, Settings};

/// A named place to meet. Handshakes are bound to the name.
pub struct Venue {
    id: u128,
    address: Option<(String, u16)>,
}

impl Venue {
    /// A venue at a host and port. With none it is on this host alone, and takes up no port.
    pub fn new(name: &str, address: Option<(String, u16)>) -> Self {
        let hash = digest(&SHA256, name.as_bytes());
        Self { id: u128::from_le_bytes(hash.as_ref().as_chunks().0[0]), address }
    }

    /// Listens here. A port is opened on all interfaces: a host's own name for itself is often
    /// a loopback address.
    pub fn open(
        &self,
        settings: &Settings,
        host: impl Fn(Label, Link) + Send + Sync + 'static,
    ) -> io::Result<Porter> {
        let bind = |port| match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            }
            outcome => outcome,
        };
        let tcp = self.address.as_ref().map(|address| bind(address.1)).transpose()?;
        Porter::start(settings, self.id, tcp, Box::new(host))
    }

    /// Connects to whoever listens here, over a socket.
    pub fn dial(
        &self,
        settings: &Settings,
        label: Label,
        patience: Patience<'_>,
    ) -> Result<Link, DialError> {
        let socket = match &self.address {
            None => {
                Socket::new(UnixStream::connect_addr(&os::local_address(&local_name(self.id))?)?)
            }
            Some(address) => connect(address)?,
        };
        let (is_local, patience) =
            (self.address.is_none(), patience.at_most(handshake::TIME_LIMIT));
        let handshake =
            Handshake { socket, is_local, key: &settings.key, card_id: self.id, patience };
        handshake.offer(label, 0, None)
    }
}

/// Tries every address of the host.
fn connect(address: &(String, u16)) -> io::Result<Socket> {
    let mut failure = io::Error::other("the host has no address");
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_LIMIT).map(Socket::new) {
            Ok(socket) => {
                socket.tune_tcp();
                return Ok(socket);
            }
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}
