//! The ops that reach outside the program.

use ferrule_core::Result;
use ferrule_core::collective::Exchange;
use ferrule_core::host::{Tensor, TensorMut};
use ferrule_ir::op::CustomCall;
use ferrule_ir::{OpKind, Shape};
use smallvec::SmallVec;

use crate::memory::{Fixed, Place};
use crate::work::Run;

pub enum Kind {
    Infeed,
    Outfeed,
    Send(i64),
    Recv(i64),
    CustomCall(Box<CustomCall>),
}

impl Kind {
    pub fn of(kind: &OpKind) -> Option<Self> {
        Some(match kind {
            OpKind::Infeed => Self::Infeed,
            OpKind::Outfeed => Self::Outfeed,
            OpKind::Send(channel) => Self::Send(channel.id),
            OpKind::Recv(channel) => Self::Recv(channel.id),
            OpKind::CustomCall(call) => Self::CustomCall(call.clone()),
            _ => return None,
        })
    }
}

pub struct Effect {
    pub kind: Kind,
    pub operands: Vec<(Place, Shape)>,
    pub results: Vec<(Fixed, Shape)>,
}

impl Effect {
    /// # Safety
    /// `run` must be of the program that this was compiled for, with the steps before it done.
    pub unsafe fn run(&self, run: &Run<'_>) -> Result<()> {
        let operands = self.operands.iter().map(|(place, shape)| {
            // SAFETY: an earlier step filled this tensor, and nothing writes it during this one.
            let bytes =
                unsafe { std::slice::from_raw_parts(run.memory.locate(place), shape.byte_size()) };
            Tensor { shape, bytes }
        });
        let results = self.results.iter().map(|(place, shape)| {
            let (start, length) = (run.memory.fixed(*place), shape.byte_size());
            // SAFETY: the result overlaps nothing. Clearing it keeps what the memory held before
            // from a target that leaves some of it unwritten.
            let bytes = unsafe {
                start.write_bytes(0, length);
                std::slice::from_raw_parts_mut(start, length)
            };
            TensorMut { shape, bytes }
        });
        let (operands, mut results): (Vec<_>, Vec<_>) = (operands.collect(), results.collect());
        match &self.kind {
            Kind::Infeed => run.effects.infeed(&mut results),
            Kind::Outfeed => run.effects.outfeed(&operands),
            Kind::Send(channel) => run.effects.send(*channel, &operands),
            Kind::Recv(channel) => run.effects.recv(*channel, &mut results),
            Kind::CustomCall(call) => run.effects.custom_call(call, &operands, &mut results),
        }
    }
}

/// A collective, and the places of its tensors.
pub struct Collective {
    pub exchange: Exchange,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Fixed>,
}

impl Collective {
    /// # Safety
    /// As for [`Effect::run`].
    pub unsafe fn run(&self, run: &Run<'_>) -> Result<()> {
        let outputs: SmallVec<[_; 8]> =
            self.outputs.iter().map(|&place| run.memory.fixed(place)).collect();
        // SAFETY: earlier steps filled the inputs, and the outputs overlap nothing.
        unsafe {
            let inputs: SmallVec<[_; 8]> =
                self.inputs.iter().map(|place| run.memory.locate(place).cast_const()).collect();
            run.effects.exchange(&self.exchange, &inputs, &outputs)
        }
    }
}
