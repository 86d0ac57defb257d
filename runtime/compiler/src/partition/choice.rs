//! Chooses the shardings that a program leaves open. They pass forward, from operands to results.

use std::rc::Rc;
use std::sync::Arc;

use ferrule_ir::op::BinaryOp;
use ferrule_ir::sharding::{Cut, Mesh, MeshAxes, MeshAxis, Sharding, ShardingOp, piece_count};
use ferrule_ir::{Diagnostic, Function, IdMap, OpKind, ValueId};

use super::dims;
use super::rules::Rule;

/// Mesh axes as they are dealt out to the axes of a tensor, or to the indices of an op.
struct Deal<'a> {
    sizes: &'a [usize],
    along: Vec<MeshAxes>,
    /// The mesh of the first axis that was taken.
    mesh: Option<Arc<Mesh>>,
    taken: MeshAxes,
}

impl<'a> Deal<'a> {
    fn new(sizes: &'a [usize], reserved: &[MeshAxis]) -> Self {
        Self {
            sizes,
            along: vec![MeshAxes::new(); sizes.len()],
            mesh: None,
            taken: reserved.into(),
        }
    }

    /// Cuts `slot` further along `axes`, for as long as they are free and give equal pieces.
    fn offer(&mut self, slot: usize, mesh: &Arc<Mesh>, axes: &[MeshAxis]) {
        let Some(more) = axes.strip_prefix(&self.along[slot][..]) else { return };
        for &axis in more {
            if self.mesh.as_ref().is_some_and(|own| own.order() != mesh.order())
                || overlaps(&self.taken, axis)
                || !self.sizes[slot].is_multiple_of(piece_count(&self.along[slot]) * axis.size)
            {
                return;
            }
            self.mesh.get_or_insert_with(|| mesh.clone());
            self.along[slot].push(axis);
            self.taken.push(axis);
        }
    }

    /// The sharding of a tensor whose axes are cut like these slots.
    fn sharding(&self, slots: impl IntoIterator<Item = Option<usize>>) -> Sharding {
        let cut = |slot: Option<usize>| Cut {
            along: slot.map(|slot| self.along[slot].clone()).unwrap_or_default(),
            is_open: false,
        };
        Sharding {
            mesh: self.mesh.clone().unwrap_or_default(),
            cuts: slots.into_iter().map(cut).collect(),
            unreduced: MeshAxes::new(),
            reduction: BinaryOp::Add,
        }
    }
}

fn overlaps(axes: &[MeshAxis], axis: MeshAxis) -> bool {
    axes.iter().any(|other| other.overlaps(axis))
}

/// What `stated` comes to for a tensor of these sizes that is sharded as `now`. Its open axes stay
/// as they are. Cuts that would be uneven are left out, and so are the `manual` axes.
pub fn settle(
    stated: &Sharding,
    dims: &[usize],
    now: &Sharding,
    manual: &[MeshAxis],
) -> Rc<Sharding> {
    let free = |axes: &[MeshAxis]| -> MeshAxes {
        axes.iter().copied().filter(|&axis| !overlaps(manual, axis)).collect()
    };
    let (mut deal, unreduced) = (Deal::new(dims, &stated.unreduced), free(&stated.unreduced));
    deal.mesh = (stated.mesh.size() > 1).then(|| stated.mesh.clone());
    for axis in 0..dims.len() {
        deal.offer(axis, &stated.mesh, &free(stated.along(axis)));
    }
    for (axis, _) in stated.cuts.iter().enumerate().take(dims.len()).filter(|(_, cut)| cut.is_open)
    {
        deal.offer(axis, &now.mesh, &free(now.along(axis)));
    }
    let settled = deal.sharding((0..dims.len()).map(Some));
    Rc::new(Sharding { unreduced, reduction: stated.reduction, ..settled })
}

/// How a tensor is sharded outside a manual computation, if it is sharded as `inner` within it.
pub fn with_manual_axes(inner: &Sharding, stated: &Sharding, manual: &[MeshAxis]) -> Rc<Sharding> {
    let join = |stated: &[MeshAxis], inner: &[MeshAxis]| -> MeshAxes {
        stated.iter().filter(|&&axis| overlaps(manual, axis)).chain(inner).copied().collect()
    };
    let mut outer = inner.clone();
    for (axis, cut) in outer.cuts.iter_mut().enumerate() {
        cut.along = join(stated.along(axis), &cut.along);
    }
    outer.unreduced = join(&stated.unreduced, &inner.unreduced);
    Rc::new(outer)
}

/// A sharding with the cuts of `first`, and those of `second` that fit beside them.
pub fn merge(first: &Rc<Sharding>, second: &Sharding, dims: &[usize]) -> Rc<Sharding> {
    if second.is_replicated() || !first.unreduced.is_empty() {
        return first.clone();
    }
    let mut deal = Deal::new(dims, &[]);
    for sharding in [first, second] {
        (0..dims.len()).for_each(|axis| deal.offer(axis, &sharding.mesh, sharding.along(axis)));
    }
    Rc::new(deal.sharding((0..dims.len()).map(Some)))
}

/// How one op is spread over the partitions.
pub struct Split {
    /// The pieces that it takes.
    pub operands: Vec<Rc<Sharding>>,
    /// The pieces that it gives.
    pub computed: Rc<Sharding>,
    /// The sharding of its results.
    pub result: Rc<Sharding>,
    /// Whether partitions that had different pieces of an operand do the same work.
    pub repeats_work: bool,
}

impl Split {
    pub fn none(operands: usize, whole: &Rc<Sharding>) -> Self {
        let (operands, computed, result) =
            (vec![whole.clone(); operands], whole.clone(), whole.clone());
        Self { operands, computed, result, repeats_work: false }
    }
}

/// Spreads an op whose operands are sharded as `given`. Its results' axes have the first choice.
pub fn split(rule: &Rule, given: &[Rc<Sharding>], manual: &[MeshAxis]) -> Split {
    let mut deal = Deal::new(&rule.sizes, manual);
    for is_summed in [false, true] {
        for (indices, sharding) in rule.operands.iter().zip(given) {
            for (axis, index) in indices.iter().enumerate() {
                if let Some(index) = index.filter(|&index| (index >= rule.rank) == is_summed) {
                    deal.offer(index, &sharding.mesh, sharding.along(axis));
                }
            }
        }
    }
    let separable = |index: Option<usize>| index.filter(|&index| rule.is_separable[index]);
    let computed = Sharding {
        unreduced: deal.along[rule.rank..].iter().flatten().copied().collect(),
        reduction: rule.reduction,
        ..deal.sharding((0..rule.rank).map(Some).map(separable))
    };
    let used: MeshAxes = computed.mesh_axes().collect();
    let cuts = given.iter().flat_map(|sharding| &sharding.cuts);
    let operand = |indices: &Vec<_>| Rc::new(deal.sharding(indices.iter().copied().map(separable)));
    Split {
        operands: rule.operands.iter().map(operand).collect(),
        computed: Rc::new(computed),
        result: Rc::new(deal.sharding((0..rule.rank).map(Some))),
        repeats_work: cuts.flat_map(|cut| &cut.along).any(|&axis| !overlaps(&used, axis)),
    }
}

/// The shardings of the entry's parameters. Where they are open, the first use decides.
pub fn of_parameters(function: &Function) -> Result<Vec<Rc<Sharding>>, Diagnostic> {
    let Function { types, body, annotations, .. } = function;
    check_even(function, &body.parameters, &annotations.parameter_shardings)?;
    let whole = Sharding::replicated(0);
    let mut first_uses = IdMap::filled(types.len(), &whole);
    for op in body.ops.iter().rev() {
        let wanted = match &op.kind {
            OpKind::Sharding(sharding) => match &**sharding {
                ShardingOp::Constraint(wanted) => std::slice::from_ref(wanted),
                ShardingOp::Manual(manual) => &manual.operands,
                _ => &[],
            },
            _ => &[],
        };
        for (position, &operand) in op.operands.iter().enumerate().rev() {
            first_uses[operand] = wanted.get(position).unwrap_or(&whole);
        }
    }
    let whole = Rc::new(whole.clone());
    let open = |&value: &ValueId| merge(&whole, first_uses[value], dims(&types[value]));
    let mut shardings: Vec<_> = body.parameters.iter().map(open).collect();
    for (position, stated) in &annotations.parameter_shardings {
        let dims = dims(&types[body.parameters[*position]]);
        shardings[*position] = settle(stated, dims, &shardings[*position], &[]);
    }
    Ok(shardings)
}

/// The caller has to hold these pieces, so they cannot be other than it says.
pub fn check_even(
    function: &Function,
    values: &[ValueId],
    stated: &[(usize, Sharding)],
) -> Result<(), Diagnostic> {
    for (position, sharding) in stated {
        let whole = &function.types[values[*position]];
        for (axis, size) in dims(whole).iter().enumerate() {
            let count = piece_count(sharding.along(axis));
            if !size.is_multiple_of(count) {
                return Err(Diagnostic::unsupported(format!(
                    "@{} shards axis {axis} of {whole} into {count} pieces, which would be unequal",
                    function.name
                )));
            }
        }
    }
    Ok(())
}
