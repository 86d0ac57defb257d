//! What calls and replies carry: bytes and references.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use ferrule_core::{Error, Result};

use crate::agent::Shared;
use crate::{Blob, RefId};

/// The most bytes in one call or reply: 64 GiB.
pub const MOST_MESSAGE_BYTES: u64 = 64 << 30;
/// The most parts and references in one. Together they fit the head of a frame.
const MOST_ITEMS: usize = 1 << 22;

/// Something of the binding's, which the agent only keeps and hands back.
pub type Object = Box<dyn Any + Send + Sync>;

/// Where an owner keeps a value. A reference may reach it before the binding has put one there.
pub type Value = Arc<OnceLock<Object>>;

/// A hold on a value that another worker owns, until it is dropped.
pub struct Handle {
    pub(crate) id: RefId,
    pub(crate) agent: Weak<Shared>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(agent) = self.agent.upgrade() {
            agent.drop_handle(self.id);
        }
    }
}

/// A value that some worker owns.
pub enum Reference {
    /// This worker's. The agent keeps the value too, for as long as others hold it.
    Owned(RefId, Value),
    /// Another worker's.
    Borrowed(Handle),
}

impl Reference {
    /// The value's name.
    pub fn id(&self) -> RefId {
        match self {
            Self::Owned(id, _) | Self::Borrowed(Handle { id, .. }) => *id,
        }
    }
}

/// One run of bytes to send.
pub enum Part<'a> {
    /// Copied before the send returns.
    Borrowed(&'a [u8]),
    /// From [`Agent::stage`](crate::Agent::stage) for the same receiver, and not copied on a host.
    Staged(Arc<Blob>),
}

impl Part<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Staged(blob) => blob.bytes(),
        }
    }
}

/// A call or a reply, as it is sent.
#[derive(Default)]
pub struct Outgoing<'a> {
    /// Each arrives as a [`Blob`].
    pub parts: Vec<Part<'a>>,
    /// The receiver gets its own reference for each.
    pub references: Vec<&'a Reference>,
}

impl Outgoing<'_> {
    /// How many bytes the parts have.
    pub fn size(&self) -> usize {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.bytes().len()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_size(self.size())?;
        match self.parts.len() + self.references.len() {
            ..=MOST_ITEMS => Ok(()),
            count => Err(Error::resource_exhausted(format!(
                "a message has {count} arrays and references, and the limit is {MOST_ITEMS}"
            ))),
        }
    }
}

pub(crate) fn check_size(size: usize) -> Result<()> {
    match size as u64 {
        ..=MOST_MESSAGE_BYTES => Ok(()),
        _ => Err(Error::resource_exhausted(format!(
            "a message has {size} bytes, and the limit is {} GiB",
            MOST_MESSAGE_BYTES >> 30
        ))),
    }
}

/// A call or a reply, as it arrives.
pub struct Message {
    /// The parts, unless there was no memory for one.
    pub blobs: Result<Vec<Arc<Blob>>>,
    /// The references.
    pub references: Vec<Reference>,
}
