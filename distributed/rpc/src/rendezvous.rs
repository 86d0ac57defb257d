//! How a newcomer learns of the members before it: it adds its card to a list, and gets the rest.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use ferrule_transport::{Card, DialError, Link, Patience, Porter, Settings, Venue, wait};

use crate::WorkerId;

/// Below the ports that kernels hand out, and below torchrun's.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
const EXCHANGE_LIMIT: Duration = Duration::from_secs(30);

/// Where the list of a group's members is kept.
#[derive(Clone, Debug)]
pub enum Rendezvous {
    /// With rank 0, on this host. The port names the job but is not bound, since torchrun or a
    /// process group often has it. On loopback no port is needed. Elsewhere one is derived from
    /// it, unless `FERRULE_RPC_PORT` gives one.
    Host(String, u16),
    /// In a file beside this one, which a process group may be using. All must be able to lock it.
    File(PathBuf),
}

/// A worker's place in the list, until it is dropped.
pub(crate) enum Enrolment {
    Guest,
    Keeper { _porter: Porter },
    File(PathBuf, Card),
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        if let Self::File(_, card) = &*self {
            self.strike(card);
        }
    }
}

impl Enrolment {
    pub(crate) fn is_keeper(&self) -> bool {
        matches!(self, Self::Keeper { .. })
    }

    /// Takes a card off the list, so that later members do not dial it.
    pub(crate) fn strike(&self, card: &Card) {
        if let Self::File(path, _) = self {
            // A card that stays is only skipped.
            _ = edit_file(path, |cards| cards.retain(|each| each != card));
        }
    }
}

/// What a worker brings to the rendezvous.
pub(crate) struct Newcomer<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) card: &'a Card,
    pub(crate) rank: u64,
    pub(crate) patience: Patience<'a>,
}

impl Rendezvous {
    /// The host whose route tells which interface to use.
    pub fn host(&self) -> Option<&str> {
        if let Self::Host(host, _) = self { Some(host) } else { None }
    }

    /// Gives the earlier cards. A keeper of the list drops those of which `has_gone` knows.
    pub(crate) fn enrol(
        &self,
        newcomer: &Newcomer<'_>,
        has_gone: impl Fn(WorkerId) -> bool + Send + Sync + 'static,
    ) -> Result<(Enrolment, Vec<Card>)> {
        let card = newcomer.card.clone();
        match self {
            Self::File(path) => {
                let (path, mut earlier) = (path.with_added_extension("ferrule"), Vec::new());
                let add = |cards: &mut Vec<Card>| {
                    earlier.clone_from(cards);
                    cards.push(card.clone());
                };
                edit_file(&path, add).map_err(|cause| {
                    Error::unavailable(format!("cannot meet in {}: {cause}", path.display()))
                })?;
                Ok((Enrolment::File(path, card), earlier))
            }
            Self::Host(host, port) => {
                let (venue, place) = venue(host, *port)?;
                if newcomer.rank > 0 {
                    return Ok((Enrolment::Guest, visit(&venue, &place, newcomer)?));
                }
                let cards = Mutex::new(vec![card]);
                let serve = move |_, link| _ = keep_list(link, &cards, &has_gone);
                let _porter = venue.open(newcomer.settings, serve).map_err(|cause| {
                    Error::unavailable(format!(
                        "rank 0 cannot listen at {place}: {cause}; does another job meet there?"
                    ))
                })?;
                Ok((Enrolment::Keeper { _porter }, Vec::new()))
            }
        }
    }
}

/// The venue, and what errors call it.
fn venue(host: &str, port: u16) -> Result<(Venue, String)> {
    let (name, place) = (format!("rpc {port}"), format!("{host}:{port}"));
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return Ok((Venue::new(&name, None), place));
    }
    let bound = match std::env::var("FERRULE_RPC_PORT") {
        Ok(text) => text.trim().parse().map_err(|_| {
            Error::invalid_argument(format!("FERRULE_RPC_PORT is {text:?}, which is not a port"))
        })?,
        // Half the range away, so that it is never the port itself or one of its neighbours.
        Err(_) => {
            let count = PORTS.len() as u16;
            PORTS.start + (port % count + count / 2 + count - PORTS.start % count) % count
        }
    };
    let place = format!("{place} (on port {bound}; FERRULE_RPC_PORT names another)");
    Ok((Venue::new(&name, Some((host.into(), bound))), place))
}

fn visit(venue: &Venue, place: &str, newcomer: &Newcomer<'_>) -> Result<Vec<Card>> {
    let Newcomer { settings, card, patience, .. } = *newcomer;
    let (mut pause, mut detail) = (Duration::from_millis(1), String::new());
    while patience.lasts()? {
        match venue.dial(settings, [0; 3], patience) {
            Ok(mut link) => {
                let sent = send_cards(&mut link, std::slice::from_ref(card), patience)?;
                if sent && let Some(cards) = receive_cards(&mut link, patience)? {
                    return Ok(cards);
                }
            }
            Err(DialError::Unreachable(cause)) => detail = format!(": {cause}"),
            Err(DialError::Final(error)) => return Err(error),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Patience::SLICE);
    }
    let limit = patience.limit();
    Err(Error::deadline_exceeded(format!("rank 0 was not at {place} within {limit:?}{detail}")))
}

fn keep_list(
    mut link: Link,
    list: &Mutex<Vec<Card>>,
    has_gone: &dyn Fn(WorkerId) -> bool,
) -> Result<()> {
    let patience = Patience::new(EXCHANGE_LIMIT, &|| Ok(()));
    let Some(new) = receive_cards(&mut link, patience)? else { return Ok(()) };
    let mut cards = list.lock();
    cards.retain(|card| !new.contains(card) && !has_gone(WorkerId(card.number())));
    let earlier = cards.clone();
    cards.extend(new);
    drop(cards);
    send_cards(&mut link, &earlier, patience).map(drop)
}

fn print(cards: &[Card]) -> Vec<u8> {
    cards.iter().flat_map(|card| format!("{card}\n").into_bytes()).collect()
}

fn parse(text: &[u8]) -> Vec<Card> {
    text.split(|&byte| byte == b'\n').filter_map(Card::parse).collect()
}

/// A list ends with a zero. Tells whether all of it went.
fn send_cards(link: &mut Link, cards: &[Card], patience: Patience<'_>) -> Result<bool> {
    let text = [print(cards), vec![0]].concat();
    let mut rest = &text[..];
    while !rest.is_empty() && patience.lasts()? {
        match link.send(&[], rest) {
            Ok(0) => wait(&mut [link], None, Patience::SLICE),
            Ok(count) => rest = &rest[count..],
            Err(_) => break,
        }
    }
    Ok(rest.is_empty())
}

fn receive_cards(link: &mut Link, patience: Patience<'_>) -> Result<Option<Vec<Card>>> {
    let (mut text, mut piece) = (Vec::new(), [0; 1024]);
    while text.last() != Some(&0) && patience.lasts()? {
        match link.receive(&mut piece) {
            Ok(0) => wait(&mut [link], None, Patience::SLICE),
            Ok(count) => text.extend_from_slice(&piece[..count]),
            Err(_) => break,
        }
    }
    Ok(text.strip_suffix(&[0]).map(parse))
}

/// Changes the list under the file's lock. An empty list leaves no file.
fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<Card>)) -> io::Result<()> {
    let mut file = loop {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        // Whoever had the lock before may have removed the file.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|named| named.ino() == inode) {
            break file;
        }
    };
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    let mut cards = parse(&text);
    edit(&mut cards);
    if cards.is_empty() {
        std::fs::remove_file(path)?;
    } else {
        let text = print(&cards);
        file.rewind()?;
        file.write_all(&text)?;
        file.set_len(text.len() as u64)?;
    }
    // Closing is not enough if the process has forked meanwhile.
    file.unlock()
}
