//! The user's code that a program can call.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::host::{Tensor, TensorMut};

/// What a custom call's target is given.
#[derive(Debug)]
#[non_exhaustive]
pub struct CustomCallArguments<'a, 'b> {
    /// The op's `backend_config`: a string's bytes, or a dictionary's text.
    pub config: &'a [u8],
    /// The operands, with tuples flattened and tokens left out.
    pub operands: &'a [Tensor<'a>],
    /// The results, likewise. The target must fill them all.
    pub results: &'a mut [TensorMut<'b>],
}

/// The user's function behind a custom call.
pub type CustomCallTarget = dyn Fn(CustomCallArguments<'_, '_>) -> Result<()> + Send + Sync;
type Sender = dyn Fn(&[Tensor<'_>]) -> Result<()> + Send + Sync;
type Receiver = dyn Fn(&mut [TensorMut<'_>]) -> Result<()> + Send + Sync;

/// The host's ends of channels, by channel id.
///
/// A callback runs inside the launch, and may launch other programs and wait for them. Its error
/// or panic fails the launch.
#[derive(Clone, Default)]
pub struct HostCallbacks {
    pub(crate) sends: HashMap<i64, Arc<Sender>>,
    pub(crate) recvs: HashMap<i64, Arc<Receiver>>,
    kept: Vec<Arc<dyn Send + Sync>>,
}

impl HostCallbacks {
    /// Keeps `owner` until the executable is gone and its last launch has ended.
    #[doc(hidden)]
    pub fn keep(&mut self, owner: impl Send + Sync + 'static) {
        self.kept.push(Arc::new(owner));
    }

    /// Has `callback` take what the program sends on a channel.
    pub fn on_send(
        &mut self,
        channel: i64,
        callback: impl Fn(&[Tensor<'_>]) -> Result<()> + Send + Sync + 'static,
    ) {
        self.sends.insert(channel, Arc::new(callback));
    }

    /// Has `callback` fill what the program receives on a channel.
    pub fn on_recv(
        &mut self,
        channel: i64,
        callback: impl Fn(&mut [TensorMut<'_>]) -> Result<()> + Send + Sync + 'static,
    ) {
        self.recvs.insert(channel, Arc::new(callback));
    }

    #[doc(hidden)]
    pub fn sender(&self, channel: i64) -> Option<&Sender> {
        self.sends.get(&channel).map(|callback| &**callback)
    }

    #[doc(hidden)]
    pub fn receiver(&self, channel: i64) -> Option<&Receiver> {
        self.recvs.get(&channel).map(|callback| &**callback)
    }
}

impl fmt::Debug for HostCallbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostCallbacks")
            .field("sends", &self.sends.keys())
            .field("recvs", &self.recvs.keys())
            .finish()
    }
}
