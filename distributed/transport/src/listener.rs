//! Accepting links.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_core::{Cancel, Error, Result};
use ring::hmac;

use crate::card::local_name;
use crate::handshake::{self, Handshake};
use crate::os::{self, Bell, Socket, Uninherited, Watch, is_not_yet};
use crate::{Card, Label, Link, Patience, Settings};

/// Each handshake has a thread, so that a silent stranger holds up nobody. More wait their turn.
const MOST_HANDSHAKES: usize = 128;

/// Takes each link whose dialer has proved the key, on the thread of its handshake.
pub(crate) type Host = Box<dyn Fn(Label, Link) + Send + Sync>;

/// Listens for dialers on this host and on others, until it is dropped.
pub struct Listener {
    card: Card,
    links: Receiver<(Label, Link)>,
    _porter: Porter,
}

impl Listener {
    /// Listens on a port of the system's choice.
    pub fn new(settings: &Settings) -> Result<Self> {
        let (sender, links) = channel();
        let (card, _porter) = Porter::anywhere(settings, move |label, link| {
            _ = sender.send((label, link));
        })?;
        Ok(Self { card, links, _porter })
    }

    /// What dialers need to know.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// The next link whose dialer has proved the key, if one comes in time.
    pub fn accept(&self, timeout: Duration) -> Option<(Label, Link)> {
        self.links.recv_timeout(timeout).ok()
    }
}

/// A listener that hands its links to a function as they come. Dropping it waits for those calls.
pub struct Porter {
    stop: Cancel,
    bell: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

struct Door {
    _marks: Vec<Uninherited>,
    tcp: Option<TcpListener>,
    local: UnixListener,
    key: hmac::Key,
    card_id: u128,
    host: Host,
    stop: Cancel,
    bell: Arc<Bell>,
}

impl Porter {
    /// Listens on a port of the system's choice.
    pub fn anywhere(
        settings: &Settings,
        host: impl Fn(Label, Link) + Send + Sync + 'static,
    ) -> Result<(Card, Self)> {
        let start = || {
            let tcp = TcpListener::bind((settings.bound, 0))?;
            let card = Card {
                id: u128::from_le_bytes(handshake::random()?),
                host: os::host_identity(),
                address: SocketAddr::new(settings.advertised, tcp.local_addr()?.port()),
                allows_shared_memory: settings.allows_shared_memory,
            };
            Self::start(settings, card.id, Some(tcp), Box::new(host)).map(|porter| (card, porter))
        };
        start().map_err(|cause| {
            Error::unavailable(format!("cannot listen on {}: {cause}", settings.bound))
        })
    }

    pub(crate) fn start(
        settings: &Settings,
        card_id: u128,
        tcp: Option<TcpListener>,
        host: Host,
    ) -> io::Result<Self> {
        let local = UnixListener::bind_addr(&os::local_address(&local_name(card_id))?)?;
        tcp.iter().try_for_each(|tcp| tcp.set_nonblocking(true))?;
        local.set_nonblocking(true)?;
        let (stop, bell) = (Cancel::default(), Arc::new(Bell::new()?));
        let door = Door {
            _marks: tcp.iter().map(Uninherited::new).chain([Uninherited::new(&local)]).collect(),
            tcp,
            local,
            key: settings.key.clone(),
            card_id,
            host,
            stop: stop.clone(),
            bell: bell.clone(),
        };
        let thread = thread::Builder::new().name("ferrule-listen".into()).spawn(move || door.run());
        Ok(Self { stop, bell, thread: Some(thread?) })
    }
}

impl Drop for Porter {
    fn drop(&mut self) {
        self.stop.cancel();
        self.bell.ring();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Door {
    fn run(&self) {
        thread::scope(|scope| {
            let mut handshakes = Vec::<thread::ScopedJoinHandle<'_, ()>>::new();
            while self.stop.check().is_ok() {
                handshakes.retain(|thread| !thread.is_finished());
                if handshakes.len() == MOST_HANDSHAKES {
                    thread::sleep(Patience::SLICE);
                } else if let Some((socket, is_local)) = self.next() {
                    let answer = move || self.answer(socket, is_local);
                    handshakes.extend(thread::Builder::new().spawn_scoped(scope, answer));
                }
            }
        });
    }

    fn next(&self) -> Option<(Socket, bool)> {
        let watch = |fd| Watch::new(fd, true, false);
        let tcp = self.tcp.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let mut watches = [watch(self.local.as_raw_fd()), watch(tcp), self.bell.watch()];
        os::poll(&mut watches, Duration::MAX);
        let accepted = match watches[0].has_fired() {
            true => self.local.accept().map(|(stream, _)| (Socket::new(stream), true)),
            false => self.tcp.as_ref()?.accept().map(|(stream, _)| (Socket::new(stream), false)),
        };
        if let Some(error) = accepted.as_ref().err().filter(|error| !is_not_yet(error)) {
            tracing::warn!("cannot accept a connection: {error}");
            os::poll(&mut [self.bell.watch()], Duration::from_secs(1));
        }
        accepted.ok()
    }

    fn answer(&self, socket: Socket, is_local: bool) {
        if !is_local {
            socket.tune_tcp();
        }
        let stop = || self.stop.check();
        let patience = Patience::new(handshake::TIME_LIMIT, &stop);
        let (key, card_id) = (&self.key, self.card_id);
        match (Handshake { socket, is_local, key, card_id, patience }).answer() {
            Ok((label, link)) => (self.host)(label, link),
            Err(cause) => tracing::debug!("refused a connection: {cause:?}"),
        }
    }
}
