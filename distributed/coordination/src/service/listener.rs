//! Binding a port, accepting connections, and the TLS handshake.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::{Error, Result};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{Shared, grpc, http};
use crate::machine::ConnectionId;
use crate::options::split_address;
use crate::os::Unshared;
use crate::wire::Stream;

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    Grpc,
    Http,
}

/// An accepted connection.
pub(super) struct Peer {
    pub stream: Box<dyn Stream>,
    /// If set, every request is refused with this reason, so that its sender learns why.
    pub refusal: Option<&'static str>,
}

pub(super) struct Listener {
    pub socket: Unshared<std::net::TcpListener>,
    pub address: SocketAddr,
}

/// Binds one address. Of those that a name has, IPv4 comes first: every client can reach it.
pub(super) fn bind(address: &str) -> Result<Listener> {
    let failed = |error| Error::unavailable(format!("cannot listen on {address}: {error}"));
    let mut candidates: Vec<_> =
        split_address(address)?.to_socket_addrs().map_err(failed)?.collect();
    candidates.sort_by_key(SocketAddr::is_ipv6);
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in candidates {
        result = listen(candidate);
        if !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable) {
            break;
        }
    }
    result.map_err(failed)
}

fn listen(address: SocketAddr) -> io::Result<Listener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // A restart gets its port back at once. Never SO_REUSEPORT: it would split a job in two.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // The kernel lowers this to its own limit. All nodes of a job dial at the same moment.
    socket.listen(i32::MAX)?;
    let socket = Unshared::new(std::net::TcpListener::from(socket));
    Ok(Listener { address: socket.local_addr()?, socket })
}

impl Listener {
    /// Accepts connections until the service stops, then waits for them to close.
    pub async fn serve(self, shared: Arc<Shared>, port: Port) {
        let Self { socket, address } = self;
        let registered = socket.try_clone().and_then(TcpListener::from_std);
        drop(socket);
        let socket = match registered {
            Ok(socket) => Unshared::new(socket),
            Err(error) => return shared.hub.stop(Err(super::no_resources(error))),
        };
        let mut connections = JoinSet::new();
        let accepting = async {
            for id in 1.. {
                let stream = accept(&socket, address).await;
                while connections.try_join_next().is_some() {}
                connections.spawn(converse(shared.clone(), port, id, stream));
            }
        };
        tokio::select! {
            () = accepting => {}
            () = shared.hub.stopping() => {}
        }
        drop(socket);
        while connections.join_next().await.is_some() {}
    }
}

async fn accept(socket: &TcpListener, address: SocketAddr) -> Unshared<TcpStream> {
    loop {
        match socket.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return Unshared::new(stream),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection on {address}: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn converse(shared: Arc<Shared>, port: Port, id: ConnectionId, stream: Unshared<TcpStream>) {
    // Boxed, so that each connection keeps only the state of the part that it is in.
    let securing = Box::pin(tokio::time::timeout(HANDSHAKE_TIME, secure(&shared, port, stream)));
    let peer = match securing.await.unwrap_or_else(|late| Err(late.into())) {
        Ok(peer) => peer,
        Err(error) => {
            shared.hub.counters.count_stranger();
            return tracing::info!("a TLS handshake failed: {error}");
        }
    };
    match port {
        Port::Grpc => Box::pin(grpc::serve(shared, id, peer)).await,
        Port::Http => Box::pin(http::serve(shared, peer)).await,
    }
}

async fn secure(shared: &Shared, port: Port, stream: Unshared<TcpStream>) -> io::Result<Peer> {
    let Some(credentials) = &shared.credentials else {
        return Ok(Peer { stream: Box::new(stream), refusal: None });
    };
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        let refusal = Some("this coordinator requires mutual TLS");
        return Ok(Peer { stream: Box::new(stream), refusal });
    }
    let configs = credentials.current();
    let config = if port == Port::Grpc { configs.grpc } else { configs.http };
    let stream = TlsAcceptor::from(config).accept(stream).await?;
    let is_admitted = credentials.admits(stream.get_ref().1.peer_certificates());
    let refusal = (!is_admitted).then_some("the certificate has no URI with the required prefix");
    Ok(Peer { stream: Box::new(stream), refusal })
}
