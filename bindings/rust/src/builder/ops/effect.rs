//! Ops that reach the host.

use ferrule_ir::OpKind;
use ferrule_ir::op::{Channel, CustomCall};

use crate::Result;
use crate::builder::emitter::check_given;
use crate::builder::{Type, Value, XlaBuilder, XlaOp, leaf_types};

/// A token for the first effect.
#[track_caller]
pub fn create_token(builder: &XlaBuilder) -> Result<XlaOp> {
    after_all(builder, &[])
}

/// A token that follows all of these.
#[track_caller]
pub fn after_all(builder: &XlaBuilder, tokens: &[&XlaOp]) -> Result<XlaOp> {
    builder.emit("after_all", |e| e.op(OpKind::AfterAll, &e.leaves(tokens)?))
}

/// A tuple of the next entry of the device's infeed queue, and a token.
#[track_caller]
pub fn infeed_with_token(token: &XlaOp, shape: impl Into<Type>) -> Result<XlaOp> {
    take(OpKind::Infeed, token, shape.into())
}

/// Adds an entry to the device's outfeed queue, and gives a token.
#[track_caller]
pub fn outfeed_with_token(operand: &XlaOp, token: &XlaOp) -> Result<XlaOp> {
    give(OpKind::Outfeed, operand, token)
}

/// Hands a value to the [host's end](crate::HostCallbacks::on_send) of a channel, and gives a token.
#[track_caller]
pub fn send_to_host(operand: &XlaOp, token: &XlaOp, channel: i64) -> Result<XlaOp> {
    give(OpKind::Send(Channel { id: channel, is_host_transfer: true }), operand, token)
}

/// A tuple of a value from the [host's end](crate::HostCallbacks::on_recv) of a channel, and a token.
#[track_caller]
pub fn recv_from_host(token: &XlaOp, shape: impl Into<Type>, channel: i64) -> Result<XlaOp> {
    take(OpKind::Recv(Channel { id: channel, is_host_transfer: true }), token, shape.into())
}

#[track_caller]
fn give(kind: OpKind, operand: &XlaOp, token: &XlaOp) -> Result<XlaOp> {
    token.builder.emit(kind.name(), |e| e.op(kind, &e.leaves(&[operand, token])?))
}

#[track_caller]
fn take(kind: OpKind, token: &XlaOp, shape: Type) -> Result<XlaOp> {
    stated(&token.builder, kind, &[token], Type::Tuple(vec![shape, Type::Token]))
}

/// Calls a [registered](crate::Client::register_custom_call) function, which is also given `opaque`.
/// Without a side effect, a call whose result is unused may be dropped.
#[track_caller]
pub fn custom_call(
    builder: &XlaBuilder,
    target: &str,
    operands: &[&XlaOp],
    shape: impl Into<Type>,
    opaque: &[u8],
    has_side_effect: bool,
) -> Result<XlaOp> {
    let (target, config) = (target.into(), opaque.into());
    let call = CustomCall { target, has_side_effect, config, ..CustomCall::default() };
    stated(builder, OpKind::CustomCall(Box::new(call)), operands, shape.into())
}

#[track_caller]
fn stated(builder: &XlaBuilder, kind: OpKind, operands: &[&XlaOp], shape: Type) -> Result<XlaOp> {
    builder.emit_value(kind.name(), |e| {
        check_given(&shape)?;
        let leaves = e.add(kind, &e.leaves(operands)?, Vec::new(), &leaf_types(&shape))?;
        Ok(Value { shape, leaves })
    })
}
