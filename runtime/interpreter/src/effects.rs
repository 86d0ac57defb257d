//! The ops that reach outside the program.

use ferrule_core::Result;
use ferrule_core::host::{Effects, Tensor, TensorMut};
use ferrule_ir::{OpKind, Shape};

use crate::array::{Array, ArrayMut};

/// Hands `operands` to the outside, and returns what it puts in tensors of the given shapes.
pub fn perform(
    effects: &dyn Effects,
    kind: &OpKind,
    operands: &[&Array],
    shapes: &[&Shape],
) -> Result<Vec<Array>> {
    let copies = operands.iter().map(|array| array.copy()).collect::<Result<Vec<_>>>()?;
    let mut room = shapes.iter().map(|shape| ArrayMut::zeros(shape)).collect::<Result<Vec<_>>>()?;
    let operands: Vec<_> =
        copies.iter().map(|ArrayMut { shape, bytes }| Tensor { shape, bytes }).collect();
    let mut results: Vec<_> =
        room.iter_mut().map(|ArrayMut { shape, bytes }| TensorMut { shape, bytes }).collect();
    match kind {
        OpKind::Infeed => effects.infeed(&mut results),
        OpKind::Outfeed => effects.outfeed(&operands),
        OpKind::Send(channel) => effects.send(channel.id, &operands),
        OpKind::Recv(channel) => effects.recv(channel.id, &mut results),
        OpKind::CustomCall(call) => effects.custom_call(call, &operands, &mut results),
        _ => unreachable!("{kind:?} is not an effect"),
    }?;
    room.iter().map(|result| Array::from_bytes(&result.shape, &result.bytes)).collect()
}
