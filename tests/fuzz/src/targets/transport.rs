//! Cards, handshakes, and the frames of a process group.
//!
//! Rank 1 is a rogue that sends back what it gets, which to symmetric operations is a fair peer.
//! The input is a byte of choices, two for a place in one lane's stream, and a mask to apply there.

use std::collections::HashMap;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule::{Error, KeyValueStore, Result};
use ferrule_collectives::{Array, ProcessGroup, ReduceOp};
use ferrule_transport::mesh::{Directory, Mesh, StoreDirectory};
use ferrule_transport::{Card, Closed, Link, Listener, Settings, wait};

use super::{LIMIT, LINGER, loopback, patience};
use crate::accepted;

#[derive(Default)]
struct Store(Mutex<HashMap<String, Vec<u8>>>);

impl KeyValueStore for Store {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.lock().unwrap().insert(key.into(), value.into());
        Ok(())
    }

    fn get(&self, _: &str, _: Duration) -> Result<Vec<u8>> {
        unreachable!("a group polls")
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }
}

struct Damage<'a> {
    lane: usize,
    start: usize,
    mask: &'a [u8],
}

pub fn run(input: &[u8]) -> bool {
    if let Some(card) = Card::parse(input) {
        assert_eq!(Card::parse(card.to_string().as_bytes()), Some(card));
    }
    let &[choices, low, high, ref mask @ ..] = input else { return false };
    let (store, settings) = (&Store::default(), &loopback(choices & 4 == 0));
    let start = u16::from_le_bytes([low, high]).into();
    let damage = Damage { lane: usize::from(choices & 3), start, mask };
    // With nothing to damage, the rogue waits for the product however slow that is.
    let linger = if mask.is_empty() { LIMIT } else { LINGER };
    std::thread::scope(|scope| {
        scope.spawn(|| rogue(store, settings, &damage, linger));
        let outcome = exchange(store, settings.clone());
        if let Err(error) = &outcome {
            assert!(!error.message().contains("waited 20s"), "{error}");
        }
        // A rank passes on a peer's failure, whatever its code.
        let is_relayed = |it: &Error| damage.lane == 2 && !it.message().is_empty();
        !outcome.as_ref().is_err_and(is_relayed) && accepted(outcome).is_some()
    })
}

fn exchange(store: &Store, settings: Settings) -> Result<()> {
    let group = ProcessGroup::new(store, "fuzz", (0, 2), settings, LIMIT, &|| Ok(()))?;
    let array = |count| Array::lend(vec![1_i32; count]).0;
    group.barrier()?.wait()?;
    group.allreduce(array(3), ReduceOp::Sum)?.wait()?;
    // The longer message is offered and accepted before it is sent.
    for count in [2, 9000] {
        let sent = group.send(array(count), 1, 7)?;
        group.recv(array(count), None, 7)?.wait()?;
        sent.wait()?;
    }
    Ok(())
}

fn rogue(store: &Store, settings: &Settings, damage: &Damage<'_>, linger: Duration) {
    let listener = Listener::new(settings).unwrap();
    let mut directory = StoreDirectory::join(store, "group-fuzz", 1, listener.card()).unwrap();
    if damage.lane == 3 {
        knock(&mut directory, damage.mask);
    }
    let mesh = Mesh { settings, rank: 1, size: 2, lanes: &[1, 1, 0], patience: patience() };
    let mut links = mesh.connect(listener, &mut directory).unwrap().swap_remove(0);
    if damage.lane == 2 {
        // Nothing comes on the lane for news while all is well.
        _ = links[2].send(&[], damage.mask);
    }
    let (mut positions, mut last_heard) = ([0; 2], Instant::now());
    while last_heard.elapsed() < linger {
        for (lane, position) in positions.iter_mut().enumerate() {
            let mask = |at: usize| {
                let at = at.checked_sub(damage.start).filter(|_| lane == damage.lane);
                at.and_then(|at| damage.mask.get(at)).copied().unwrap_or(0)
            };
            while let count @ 1.. = match echo(&mut links[lane], (lane, *position), mask) {
                Ok(count) => count,
                Err(Closed) => return,
            } {
                (*position, last_heard) = (*position + count, Instant::now());
            }
        }
        wait(&mut Vec::from_iter(&mut links[..2]), None, LINGER);
    }
}

fn echo(
    link: &mut Link,
    (lane, position): (usize, usize),
    mask: impl Fn(usize) -> u8,
) -> Result<usize, Closed> {
    let mut bytes = [0; 4096];
    let count = link.receive(&mut bytes)?;
    if (lane, position) == (0, 0) {
        // A group starts with an all-gather, and the balances in its headers must cancel.
        let balance = &mut bytes.as_chunks_mut().0[6];
        *balance = u64::from_le_bytes(*balance).wrapping_neg().to_le_bytes();
    }
    (position..).zip(&mut bytes[..count]).for_each(|(at, byte)| *byte ^= mask(at));
    // Less is ever under way than a link holds.
    link.send(&[], &bytes[..count]).map(|_| count)
}

/// Starts a handshake with rank 0 as a stranger who knows its card, but not the key.
fn knock(directory: &mut dyn Directory, bytes: &[u8]) {
    let card = std::iter::repeat_with(|| directory.find(0).unwrap()).flatten().next();
    let card = card.unwrap().to_string();
    let words = Vec::from_iter(card.split(' '));
    let id = u128::from_str_radix(words[0], 16).unwrap().to_le_bytes();
    let hello = [b"ferrule link v1\n", &id, bytes].concat();
    _ = TcpStream::connect(words[2]).unwrap().write_all(&hello);
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..8).map(|choices| vec![choices, 0, 0]).collect()
}
