//! What a process needs in order to listen and to dial.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use ferrule_core::{Error, Result};
use ring::hmac;

use crate::os;

/// The job's key, and this process's place in the network.
#[derive(Clone)]
pub struct Settings {
    pub(crate) key: hmac::Key,
    pub(crate) allows_shared_memory: bool,
    /// Where to listen.
    pub(crate) bound: IpAddr,
    /// What peers are told. Loopback stands for the store's host, whose address they know better.
    pub(crate) advertised: IpAddr,
    /// The store's host, unless it is reached through loopback.
    pub(crate) remote_store: Option<IpAddr>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// An address of `host`, and the local one that reaches it. This sends nothing.
fn route_to(host: &str) -> Option<(IpAddr, IpAddr)> {
    let mut addresses: Vec<_> = (host, 9).to_socket_addrs().ok()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses.into_iter().find_map(|remote| {
        let probe = UdpSocket::bind((unspecified(remote.ip()), 0)).ok()?;
        probe.connect(remote).ok()?;
        Some((remote.ip(), probe.local_addr().ok()?.ip()))
    })
}

/// The address of the interface with this name or address; or of the first that leaves the host.
fn interface_address(wanted: Option<&str>) -> Result<IpAddr> {
    let all = os::interfaces()
        .map_err(|error| Error::unavailable(format!("cannot list network interfaces: {error}")))?;
    let Some(wanted) = wanted else {
        let outward = all.iter().map(|each| each.1).find(|address| !address.is_loopback());
        return Ok(outward.unwrap_or(Ipv4Addr::LOCALHOST.into()));
    };
    let found = all.iter().find(|(name, address)| name == wanted || wanted.parse() == Ok(*address));
    found.map(|each| each.1).ok_or_else(|| {
        let all: Vec<_> = all.iter().map(|(name, address)| format!("{name} ({address})")).collect();
        Error::invalid_argument(format!(
            "there is no network interface {wanted:?}; this host has {}",
            all.join(", ")
        ))
    })
}

impl Settings {
    /// Settings for a job with this key, whose processes meet through a store on `store_host`.
    ///
    /// TCP uses the `interface` with this name or address, or else that in `FERRULE_INTERFACE`, or
    /// else the one that reaches the store. `FERRULE_TRANSPORT=tcp` turns shared memory off.
    pub fn new(key: &[u8], store_host: Option<&str>, interface: Option<&str>) -> Result<Self> {
        let allows_shared_memory = match variable("FERRULE_TRANSPORT") {
            None => true,
            Some(name) if name.eq_ignore_ascii_case("auto") => true,
            Some(name) if name.eq_ignore_ascii_case("tcp") => false,
            Some(name) => {
                return Err(Error::invalid_argument(format!(
                    "FERRULE_TRANSPORT is {name:?}, but must be \"auto\" or \"tcp\""
                )));
            }
        };
        let host = store_host.map(|host| host.trim_matches(['[', ']']));
        let route = host.and_then(route_to);
        // A host's own name often resolves to loopback there, and to its real address elsewhere.
        let is_name = host.is_some_and(|it| it != "localhost" && it.parse::<IpAddr>().is_err());
        let interface = interface.map(str::to_owned).or_else(|| variable("FERRULE_INTERFACE"));
        let (bound, advertised) = match (interface, route) {
            (None, Some((_, own))) if own.is_loopback() && is_name => (unspecified(own), own),
            (None, Some((_, own))) => (own, own),
            (wanted, _) => interface_address(wanted.as_deref()).map(|own| (own, own))?,
        };
        let remote_store = route.map(|route| route.0).filter(|store| !store.is_loopback());
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        Ok(Self { key, allows_shared_memory, bound, advertised, remote_store })
    }

    /// The same, with TCP even on one host.
    pub fn without_shared_memory(self) -> Self {
        Self { allows_shared_memory: false, ..self }
    }
}
