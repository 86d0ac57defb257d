//! Keeps track of the pieces that a partition has of each tensor, and fetches those that it lacks.

use std::rc::Rc;

use ferrule_ir::limits::{MAX_GROUP_MEMBERS, too_many_members};
use ferrule_ir::op::{BinaryOp, Collective, CollectiveKind, GroupMode};
use ferrule_ir::sharding::{Mesh, MeshAxes, MeshAxis, Sharding, piece_count};
use ferrule_ir::{
    Builder, Diagnostic, Dims, ElementType, Grid, IdMap, Literal, OpKind, OpenRegion, Region,
    Shape, Type, ValueId, Values, define_id,
};
use smallvec::{SmallVec, smallvec};

define_id! {
    /// A value of the original program, in one inlined call.
    pub TensorId
}

pub type Tensors = SmallVec<[TensorId; 4]>;

struct Tensor {
    /// The sharding that it has, or will have once an op needs its pieces.
    sharding: Rc<Sharding>,
    /// The pieces at hand: those that were computed, and then those made from them.
    forms: SmallVec<[(Rc<Sharding>, ValueId); 1]>,
    is_zero: bool,
}

/// A function under construction, whose values are pieces of the original's.
pub struct Pieces {
    pub builder: Builder,
    pub grid: Grid,
    /// The sharding of anything that every partition has all of.
    pub whole: Rc<Sharding>,
    /// The entries of all the tables of partitions so far.
    pub members: usize,
    tensors: IdMap<TensorId, Tensor>,
    /// The tensors that were given another form, which ends with the region that made it.
    reformed: Vec<TensorId>,
}

pub struct Open(OpenRegion, usize);

impl Pieces {
    pub fn new(grid: Grid) -> Self {
        let (builder, tensors, reformed) = Default::default();
        Self {
            builder,
            grid,
            whole: Rc::new(Sharding::replicated(0)),
            members: 0,
            tensors,
            reformed,
        }
    }

    pub fn check_limits(&self) -> Result<(), Diagnostic> {
        if self.members > MAX_GROUP_MEMBERS { Err(too_many_members()) } else { Ok(()) }
    }

    pub fn open_region(&mut self) -> Open {
        Open(self.builder.open_region(), self.reformed.len())
    }

    pub fn close_region(
        &mut self,
        Open(open, reformed): Open,
        parameters: Values,
        results: Values,
    ) -> Region {
        for tensor in self.reformed.drain(reformed..) {
            self.tensors[tensor].forms.pop();
        }
        self.builder.close_region(open, parameters, results)
    }

    /// A new tensor, of which each partition has `piece`.
    pub fn add(&mut self, piece: ValueId, sharding: &Rc<Sharding>) -> TensorId {
        let forms = smallvec![(sharding.clone(), piece)];
        self.tensors.push(Tensor { sharding: sharding.clone(), forms, is_zero: false })
    }

    /// The same values as a tensor with another sharding.
    pub fn resharded(&mut self, tensor: TensorId, sharding: &Rc<Sharding>) -> TensorId {
        let piece = self.get(tensor, sharding);
        let (copy, is_zero) = (self.add(piece, sharding), self.is_zero(tensor));
        let whole =
            self.tensors[tensor].forms.iter().find(|(form, _)| form.is_replicated()).cloned();
        self.tensors[copy].forms.extend(whole);
        self.tensors[copy].is_zero = is_zero;
        copy
    }

    /// Changes a tensor's sharding, and moves nothing until its pieces are needed.
    pub fn prefer(&mut self, tensor: TensorId, sharding: &Rc<Sharding>) {
        self.tensors[tensor].sharding = sharding.clone();
    }

    pub fn sharding(&self, tensor: TensorId) -> &Rc<Sharding> {
        &self.tensors[tensor].sharding
    }

    pub fn shardings(&self, tensors: &[TensorId]) -> Vec<Rc<Sharding>> {
        tensors.iter().map(|&tensor| self.sharding(tensor).clone()).collect()
    }

    pub fn mark_zero(&mut self, tensor: TensorId) {
        self.tensors[tensor].is_zero = true;
    }

    pub fn is_zero(&self, tensor: TensorId) -> bool {
        self.tensors[tensor].is_zero
    }

    pub fn get_whole(&mut self, tensor: TensorId) -> ValueId {
        self.get(tensor, &self.whole.clone())
    }

    pub fn get_all(&mut self, tensors: &[TensorId], shardings: &[Rc<Sharding>]) -> Values {
        tensors
            .iter()
            .zip(shardings)
            .map(|(&tensor, sharding)| self.get(tensor, sharding))
            .collect()
    }

    /// This partition's piece of a tensor, if it is sharded as `wanted`.
    pub fn get(&mut self, tensor: TensorId, wanted: &Rc<Sharding>) -> ValueId {
        let forms = &self.tensors[tensor].forms;
        if let Some(&(_, piece)) = forms.iter().find(|(form, _)| same_pieces(form, wanted)) {
            return piece;
        }
        let (from, piece) =
            forms.iter().find(|(form, _)| form.is_replicated()).unwrap_or(&forms[0]).clone();
        let piece = self.reshard(piece, &from, wanted);
        self.tensors[tensor].forms.push((wanted.clone(), piece));
        self.reformed.push(tensor);
        piece
    }

    /// Combines and gathers along the mesh axes that `to` has no use for, and then slices.
    fn reshard(&mut self, mut piece: ValueId, from: &Sharding, to: &Sharding) -> ValueId {
        let same_order = from.mesh.order() == to.mesh.order();
        let only_in = |one: &Sharding, other: &Sharding| -> MeshAxes {
            let is_shared = |axis| {
                same_order && from.reduction == to.reduction && other.unreduced.contains(axis)
            };
            one.unreduced.iter().filter(|axis| !is_shared(*axis)).copied().collect()
        };
        let rank = self.shape(piece).rank();
        let kept =
            Dims::from_iter((0..rank).map(|axis| match (from.along(axis), to.along(axis)) {
                _ if !same_order => 0,
                (from, to) if merged(from) == merged(to) => usize::MAX,
                (from, to) => from.iter().zip(to).take_while(|(from, to)| from == to).count(),
            }));
        let changed = |sharding: &Sharding, axis: usize| {
            MeshAxes::from_slice(sharding.along(axis).get(kept[axis]..).unwrap_or_default())
        };

        piece = self.all_reduce(piece, from, &only_in(from, to));
        for axis in 0..rank {
            piece = self.all_gather(piece, axis, &from.mesh, &changed(from, axis));
        }
        for axis in 0..rank {
            piece = self.slice(piece, axis, &to.mesh, &changed(to, axis));
        }
        match &only_in(to, from)[..] {
            // Copies are already the terms of a maximum or a minimum.
            axes @ [_, ..] if to.reduction == BinaryOp::Add => {
                self.keep_one_copy(piece, &to.mesh, axes)
            }
            _ => piece,
        }
    }

    fn all_reduce(&mut self, piece: ValueId, sharding: &Sharding, axes: &[MeshAxis]) -> ValueId {
        if axes.is_empty() {
            return piece;
        }
        let (kind, shape) =
            (self.collective(CollectiveKind::AllReduce, &sharding.mesh, axes), self.shape(piece));
        let scalar = Type::from(Shape::scalar(shape.element()));
        let combiner = self.builder.region_of(
            OpKind::Binary(sharding.reduction),
            &[scalar.clone(), scalar.clone()],
            &[scalar],
        );
        self.builder.push(kind, &[piece], vec![combiner], [shape.into()])[0]
    }

    fn all_gather(
        &mut self,
        piece: ValueId,
        axis: usize,
        mesh: &Mesh,
        axes: &[MeshAxis],
    ) -> ValueId {
        if axes.is_empty() {
            return piece;
        }
        let kind = self.collective(CollectiveKind::AllGather { axis }, mesh, axes);
        self.op(kind, &[piece], self.resized(piece, axis, |size| size * piece_count(axes)))
    }

    fn slice(&mut self, piece: ValueId, axis: usize, mesh: &Mesh, axes: &[MeshAxis]) -> ValueId {
        if axes.is_empty() {
            return piece;
        }
        let shape = self.resized(piece, axis, |size| size / piece_count(axes));
        let zero = self.constant(Literal::from_integer(Shape::scalar(ElementType::S64), 0));
        let mut operands = Values::from_elem(zero, 1 + shape.rank());
        operands[0] = piece;
        operands[1 + axis] =
            self.by_piece(mesh, axes, ElementType::S64, |at| at * shape.dims()[axis]);
        self.op(OpKind::DynamicSlice, &operands, shape)
    }

    /// Turns copies into the terms of a sum.
    fn keep_one_copy(&mut self, piece: ValueId, mesh: &Mesh, axes: &[MeshAxis]) -> ValueId {
        let is_first = self.by_piece(mesh, axes, ElementType::Pred, |at| (at == 0).into());
        let zeros = self.constant(Literal::from_integer(self.shape(piece), 0));
        self.op(OpKind::Select, &[is_first, piece, zeros], self.shape(piece))
    }

    /// A scalar that depends on which piece along `axes` the partition has.
    fn by_piece(
        &mut self,
        mesh: &Mesh,
        axes: &[MeshAxis],
        element: ElementType,
        value: impl Fn(usize) -> usize,
    ) -> ValueId {
        let mut table = vec![0; self.grid.partitions];
        self.members += table.len();
        for group in mesh.groups(axes) {
            for (at, partition) in group.into_iter().enumerate() {
                table[partition] = value(at) as i128;
            }
        }
        let table =
            self.constant(Literal::from_integers(Shape::new(element, &[table.len()]), &table));
        let id = self.partition_id();
        let entry = self.op(OpKind::DynamicSlice, &[table, id], Shape::new(element, &[1]));
        self.op(OpKind::Reshape, &[entry], Shape::scalar(element))
    }

    /// A collective among the partitions that differ only along `axes`, in each replica.
    fn collective(&mut self, kind: CollectiveKind, mesh: &Mesh, axes: &[MeshAxis]) -> OpKind {
        self.members += self.grid.size();
        let partitions =
            Collective { kind, mode: GroupMode::Partitions, groups: mesh.groups(axes) };
        Collective { kind, mode: GroupMode::Flattened, groups: partitions.ranks(self.grid) }.into()
    }

    pub fn partition_id(&mut self) -> ValueId {
        self.op(OpKind::PartitionId, &[], Shape::scalar(ElementType::U32))
    }

    pub fn constant(&mut self, literal: Literal) -> ValueId {
        let shape = literal.shape().clone();
        self.op(OpKind::Constant(literal), &[], shape)
    }

    pub fn op(&mut self, kind: OpKind, operands: &[ValueId], result: Shape) -> ValueId {
        self.builder.push(kind, operands, Vec::new(), [result.into()])[0]
    }

    fn shape(&self, piece: ValueId) -> Shape {
        self.builder.type_of(piece).as_tensor().expect("only tensors are sharded").clone()
    }

    fn resized(&self, piece: ValueId, axis: usize, resize: impl Fn(usize) -> usize) -> Shape {
        let shape = self.shape(piece);
        let mut dims = Dims::from_slice(shape.dims());
        dims[axis] = resize(dims[axis]);
        shape.with_dims(&dims)
    }
}

/// Joins neighbouring axes, so that meshes of different shapes can be compared.
fn merged(axes: &[MeshAxis]) -> MeshAxes {
    let mut merged = MeshAxes::new();
    for &axis in axes {
        match merged.last_mut() {
            Some(last) if last.stride == axis.stride * axis.size => {
                *last = MeshAxis { stride: axis.stride, size: last.size * axis.size };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

fn same_pieces(a: &Sharding, b: &Sharding) -> bool {
    if a.is_replicated() || b.is_replicated() {
        return a.is_replicated() == b.is_replicated();
    }
    a.mesh.order() == b.mesh.order()
        && a.cuts.iter().zip(&b.cuts).all(|(a, b)| merged(&a.along) == merged(&b.along))
        && a.unreduced == b.unreduced
        && (a.reduction == b.reduction || a.unreduced.is_empty())
}
