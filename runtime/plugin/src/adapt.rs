//! Rewrites what ferrule's programs may hold but the API has no way to serve.

use std::collections::HashSet;

use ferrule_core::{Error, HostCallbacks, Result, Signature};
use ferrule_ir::op::Channel;
use ferrule_ir::{
    Builder, Donation, Function, IdMap, Module, Op, OpKind, Region, Type, ValueId, Values,
};

use crate::channels::{End, Transfer};

/// A program in the form that a plugin takes.
pub struct Adapted {
    /// `None` if it had that form already.
    pub module: Option<Module>,
    pub transfers: Vec<Transfer>,
}

pub fn adapt(original: &Module, callbacks: &HostCallbacks) -> Result<Adapted> {
    let mut channels = Channels {
        callbacks,
        next: 1,
        changed: false,
        seen: HashSet::new(),
        transfers: Vec::new(),
    };
    let mut has_transfers = false;
    let mut regions: Vec<_> = original.functions.values().map(|function| &function.body).collect();
    while let Some(region) = regions.pop() {
        for op in &region.ops {
            regions.extend(&op.regions);
            has_transfers |= host_end(&op.kind).is_some();
            if let OpKind::Send(channel) | OpKind::Recv(channel) = op.kind {
                channels.next = channels.next.max(channel.id.saturating_add(1));
            }
        }
    }
    let entry = &original.functions[original.entry];
    let is_flat = (entry.body.parameters.iter().chain(&entry.body.results))
        .all(|&value| entry.types[value].as_tensor().is_some());
    if is_flat && !has_transfers {
        return Ok(Adapted { module: None, transfers: Vec::new() });
    }

    let mut module = original.clone();
    for (id, _) in original.functions.iter() {
        let Function { body, types, .. } = &mut module.functions[id];
        channels.route(body, types)?;
    }
    if !is_flat {
        flatten_entry(&mut module)?;
    }
    let module = (channels.changed || !is_flat).then_some(module);
    Ok(Adapted { module, transfers: channels.transfers })
}

fn host_end(kind: &OpKind) -> Option<End> {
    match *kind {
        OpKind::Infeed => Some(End::Infeed),
        OpKind::Outfeed => Some(End::Outfeed),
        OpKind::Send(Channel { id, is_host_transfer: true }) => Some(End::Send(id)),
        OpKind::Recv(Channel { id, is_host_transfer: true }) => Some(End::Recv(id)),
        _ => None,
    }
}

/// The API has no feeds, and each of its channels carries one tensor for one op. So every other
/// transfer becomes a chain of those.
struct Channels<'a> {
    callbacks: &'a HostCallbacks,
    /// The first id that nothing uses.
    next: i64,
    changed: bool,
    seen: HashSet<i64>,
    transfers: Vec<Transfer>,
}

impl Channels<'_> {
    fn route(&mut self, region: &mut Region, types: &mut IdMap<ValueId, Type>) -> Result<()> {
        for mut op in std::mem::take(&mut region.ops) {
            op.regions.iter_mut().try_for_each(|inner| self.route(inner, types))?;
            match host_end(&op.kind) {
                Some(end) => self.chain(end, op, types, &mut region.ops)?,
                None => region.ops.push(op),
            }
        }
        Ok(())
    }

    fn chain(
        &mut self,
        end: End,
        op: Op,
        types: &mut IdMap<ValueId, Type>,
        ops: &mut Vec<Op>,
    ) -> Result<()> {
        let place = format!("{}:{}: {}", op.location.line, op.location.column, op.kind.name());
        let own = match end {
            End::Send(id) if self.callbacks.sender(id).is_some() => Some(id),
            End::Recv(id) if self.callbacks.receiver(id).is_some() => Some(id),
            End::Send(id) | End::Recv(id) => {
                return Err(Error::invalid_argument(format!(
                    "{place}: the compile options have no host callback for channel {id}"
                )));
            }
            End::Infeed | End::Outfeed => None,
        };
        let values = if end.is_outward() { &op.operands } else { &op.results };
        let tensors = &values[..values.len() - 1];
        if tensors.is_empty() {
            let why = format!("{place}: a plugin's channels cannot carry a token alone");
            return Err(Error::unimplemented(why));
        }
        let kept = own.filter(|&id| tensors.len() == 1 && self.seen.insert(id));
        self.changed |= kept.is_none();
        let mut token = op.operands[op.operands.len() - 1];
        let mut transfer = Transfer { end, tensors: Vec::new() };
        for (position, &tensor) in tensors.iter().enumerate() {
            let id = kept.unwrap_or(self.next);
            self.next = self.next.saturating_add(1);
            let is_last = position + 1 == tensors.len();
            let after =
                if is_last { op.results[op.results.len() - 1] } else { types.push(Type::Token) };
            let channel = Channel { id, is_host_transfer: true };
            let (kind, operands, results) = if end.is_outward() {
                (OpKind::Send(channel), vec![tensor, token], vec![after])
            } else {
                (OpKind::Recv(channel), vec![token], vec![tensor, after])
            };
            let (operands, results) = (operands.into(), results.into());
            ops.push(Op { kind, operands, results, regions: Vec::new(), location: op.location });
            transfer.tensors.extend(types[tensor].as_tensor().map(|shape| (id, shape.clone())));
            token = after;
        }
        self.transfers.push(transfer);
        Ok(())
    }
}

/// Puts a function of plain tensors in front of an entry that takes or gives tuples and tokens.
fn flatten_entry(module: &mut Module) -> Result<()> {
    let (aliases, inner) = (Signature::of(module)?.aliases, &mut module.functions[module.entry]);
    let mut builder = Builder::default();
    let open = builder.open_region();
    let (mut parameters, mut results) = (Values::new(), Values::new());
    let arguments = inner.body.parameters.iter();
    let arguments: Values = arguments
        .map(|&value| assemble(&inner.types[value], &mut builder, &mut parameters))
        .collect();
    let result_types = inner.body.results.iter().map(|&value| inner.types[value].clone());
    for value in builder.push(OpKind::Call(module.entry), &arguments, Vec::new(), result_types) {
        take_apart(value, &mut builder, &mut results);
    }
    let body = builder.close_region(open, parameters, results);
    let mut outer = builder.finish("main".into(), body, inner.location);
    inner.donations.clear();
    outer.donations =
        aliases.iter().map(|it| (it.parameter, Donation::ToResult(it.result))).collect();
    module.entry = module.functions.push(outer);
    Ok(())
}

fn assemble(wanted: &Type, builder: &mut Builder, parameters: &mut Values) -> ValueId {
    let (kind, members) = match wanted {
        Type::Tensor(_) => {
            parameters.push(builder.parameter(wanted.clone()));
            return parameters[parameters.len() - 1];
        }
        Type::Tuple(members) => (
            OpKind::Tuple,
            members.iter().map(|each| assemble(each, builder, parameters)).collect(),
        ),
        _ => (OpKind::AfterAll, Values::new()),
    };
    builder.push(kind, &members, Vec::new(), [wanted.clone()])[0]
}

fn take_apart(value: ValueId, builder: &mut Builder, tensors: &mut Values) {
    match builder.type_of(value).clone() {
        Type::Tensor(_) => tensors.push(value),
        Type::Tuple(members) => {
            for (index, member) in members.into_iter().enumerate() {
                let kind = OpKind::GetTupleElement { index };
                take_apart(builder.push(kind, &[value], Vec::new(), [member])[0], builder, tensors);
            }
        }
        _ => {}
    }
}
