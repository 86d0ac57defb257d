//! Proving the job's key to each other, without sending it.
//!
//! | From | Bytes |
//! |---|---|
//! | dialer | hello: the protocol's name, the card's id, a nonce, the label, the queues' capacity |
//! | listener | a nonce |
//! | dialer | HMAC of its role, the hello and the listener's nonce |
//! | listener | the same for its role; or zeros, if the dialer's was wrong |
//! | dialer | if the capacity is not 0, one byte with the shared file |
//! | listener | then one byte, once it has mapped the file |

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ferrule_core::Error;
use ring::hmac;
use ring::rand::{SystemRandom, generate};

use crate::os::{self, Socket, Watch, is_not_yet};
use crate::rings::Rings;
use crate::{DialError, Link, Patience};

/// What a dialer tells the listener about itself. The handshake vouches for it.
pub type Label = [u32; 3];

/// The longest that either end waits for the other.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30);

const PROTOCOL: &[u8; 16] = b"ferrule link v1\n";

pub(crate) fn random() -> io::Result<[u8; 16]> {
    let bytes = generate(&SystemRandom::new());
    Ok(bytes.map_err(|_| io::Error::other("the system gives no random numbers"))?.expose())
}

fn wrong_key() -> DialError {
    DialError::Final(Error::unauthenticated(
        "the two processes do not have the same secret; set FERRULE_TOKEN to the same random text \
         in every process of the job, or give every host the same ~/.ferrule/token",
    ))
}

/// A socket on which the handshake's few bytes are exchanged in turn.
pub(crate) struct Handshake<'a> {
    pub(crate) socket: Socket,
    pub(crate) is_local: bool,
    pub(crate) key: &'a hmac::Key,
    pub(crate) card_id: u128,
    pub(crate) patience: Patience<'a>,
}

impl Handshake<'_> {
    fn persist<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> Result<T, DialError> {
        loop {
            match attempt() {
                Err(error) if is_not_yet(&error) => {}
                outcome => return Ok(outcome?),
            }
            if !self.patience.lasts().map_err(DialError::Final)? {
                return Err(io::Error::from(io::ErrorKind::TimedOut).into());
            }
            os::poll(&mut [Watch::new(self.socket.raw(), true, false)], Patience::SLICE);
        }
    }

    fn read<const N: usize>(&self) -> Result<[u8; N], DialError> {
        let (mut bytes, mut filled) = ([0; N], 0);
        while filled < N {
            filled += self.persist(|| self.socket.receive(&mut bytes[filled..]))?;
        }
        Ok(bytes)
    }

    fn write(&self, mut bytes: &[u8], file: Option<&OwnedFd>) -> Result<(), DialError> {
        while !bytes.is_empty() {
            bytes = &bytes[self.persist(|| self.socket.send(&[IoSlice::new(bytes)], file))?..];
        }
        Ok(())
    }

    fn prove(&self, role: &[u8], transcript: &[u8]) -> Result<(), DialError> {
        self.write(hmac::sign(self.key, &[role, transcript].concat()).as_ref(), None)
    }

    fn is_proved(&self, role: &[u8], transcript: &[u8]) -> Result<bool, DialError> {
        Ok(hmac::verify(self.key, &[role, transcript].concat(), &self.read::<32>()?).is_ok())
    }

    /// The dialer's half. `memory` has queues of `capacity` bytes.
    pub(crate) fn offer(
        self,
        label: Label,
        capacity: usize,
        memory: Option<(Rings, OwnedFd)>,
    ) -> Result<Link, DialError> {
        let capacity = if memory.is_some() { capacity as u32 } else { 0 };
        let mut transcript = [*PROTOCOL, self.card_id.to_le_bytes(), random()?].concat();
        transcript.extend(label.into_iter().chain([capacity]).flat_map(u32::to_le_bytes));
        self.write(&transcript, None)?;
        transcript.extend(self.read::<16>()?);
        self.prove(b"dialer", &transcript)?;
        if !self.is_proved(b"listener", &transcript)? {
            return Err(wrong_key());
        }
        if let Some((_, file)) = &memory {
            self.write(&[1], Some(file))?;
            self.read::<1>()?;
        }
        Ok(Link::new(self.socket, self.is_local, memory.map(|memory| memory.0)))
    }

    /// The listener's half.
    pub(crate) fn answer(self) -> Result<(Label, Link), DialError> {
        let hello = self.read::<64>()?;
        if hello[..32] != [*PROTOCOL, self.card_id.to_le_bytes()].concat() {
            return Err(io::Error::other("the dialer wants another listener").into());
        }
        let nonce = random()?;
        self.write(&nonce, None)?;
        let transcript = [&hello[..], &nonce].concat();
        if !self.is_proved(b"dialer", &transcript)? {
            self.write(&[0; 32], None)?;
            return Err(wrong_key());
        }
        self.prove(b"listener", &transcript)?;
        let word = |at: usize| u32::from_le_bytes(hello[48..].as_chunks().0[at]);
        let mut rings = None;
        if word(3) != 0 {
            let file = self.persist(|| self.socket.receive_file())?;
            rings = Some(Rings::open(&file, word(3) as usize)?);
            self.write(&[1], None)?;
        }
        Ok(([0, 1, 2].map(word), Link::new(self.socket, self.is_local, rings)))
    }
}
