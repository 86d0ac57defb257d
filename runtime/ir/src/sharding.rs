//! How tensors are spread over the partitions of a program, in Shardy's terms.
//!
//! A [`Mesh`] arranges the partitions in a grid. A [`Sharding`] cuts each axis of a tensor along
//! some of the mesh's axes, and leaves copies along the others.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::diagnostic::{Result, bail, ensure};
use crate::limits::{MAX_MESH_SIZE, MAX_RANK};
use crate::op::BinaryOp;
use crate::{DYNAMIC, Diagnostic, Dims, OpKind, Shape, Type};

/// A grid of partitions. Its positions are numbered in row-major order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mesh {
    axes: Vec<(String, usize)>,
    /// The partition at each position, or nothing if they stand in order.
    partitions: Vec<usize>,
}

/// An axis of a mesh, or a part of one. It is a digit of a position's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MeshAxis {
    /// The distance between neighbouring positions.
    pub stride: usize,
    /// The number of positions.
    pub size: usize,
}

/// Axes of a mesh, the most significant first.
pub type MeshAxes = SmallVec<[MeshAxis; 2]>;

impl MeshAxis {
    /// Whether a position's coordinate on one axis says something about that on the other.
    pub fn overlaps(self, other: Self) -> bool {
        let is_below = |low: Self, high: Self| high.stride.is_multiple_of(low.stride * low.size);
        !is_below(self, other) && !is_below(other, self)
    }
}

/// How many pieces these axes make.
pub fn piece_count(axes: &[MeshAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

impl Mesh {
    /// A mesh with these names and sizes. `partitions` may be empty if they stand in order. With
    /// no axes it may name any one partition.
    pub fn new(axes: Vec<(String, usize)>, mut partitions: Vec<usize>) -> Result<Self> {
        let size = axes.iter().fold(1_usize, |size, (_, more)| size.saturating_mul(*more));
        ensure!(size > 0, "a mesh's axes must not be empty");
        if size > MAX_MESH_SIZE || axes.len() > 2 * MAX_RANK {
            let message = format!(
                "a mesh is past the limit of {MAX_MESH_SIZE} devices or {} axes",
                2 * MAX_RANK
            );
            return Err(Diagnostic::too_large(message));
        }
        if !axes.is_empty() && partitions.iter().copied().eq(0..size) {
            partitions.clear();
        }
        let mut sorted = partitions.clone();
        sorted.sort_unstable();
        ensure!(
            partitions.is_empty()
                || (size, sorted.len()) == (1, 1)
                || sorted.into_iter().eq(0..size),
            "a mesh of {size} devices must name each of them once"
        );
        Ok(Self { axes, partitions })
    }

    /// The number of positions.
    pub fn size(&self) -> usize {
        self.axes.iter().map(|(_, size)| size).product()
    }

    /// The name and extent of each axis.
    pub fn axes(&self) -> impl Iterator<Item = (&str, MeshAxis)> + Clone {
        self.axes.iter().scan(self.size(), |stride, (name, size)| {
            *stride /= size;
            Some((name.as_str(), MeshAxis { stride: *stride, size: *size }))
        })
    }

    /// The partition at each position, or nothing if they stand in order.
    pub fn order(&self) -> &[usize] {
        &self.partitions
    }

    /// The partition that a "maximal" mesh, one with no axes, singles out.
    pub fn only_partition(&self) -> Option<usize> {
        self.partitions.first().copied().filter(|_| self.axes.is_empty())
    }

    /// The sets of partitions that differ only along `axes`, each in the order of its pieces.
    pub fn groups(&self, axes: &[MeshAxis]) -> Vec<Vec<usize>> {
        let mut offsets = vec![0];
        for axis in axes {
            let along = |start: usize| (0..axis.size).map(move |step| start + step * axis.stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let is_first = |position: &usize| {
            axes.iter().all(|axis| (position / axis.stride).is_multiple_of(axis.size))
        };
        let partition = |position| self.partitions.get(position).copied().unwrap_or(position);
        let group = |first| offsets.iter().map(|offset| partition(first + offset)).collect();
        (0..self.size()).filter(is_first).map(group).collect()
    }

    /// Checks that these are distinct axes of this mesh.
    pub(crate) fn check_axes(&self, axes: impl Iterator<Item = MeshAxis>) -> Result<()> {
        let mut seen = MeshAxes::new();
        for axis in axes {
            ensure!(self.name_of(axis).is_some(), "a sharding has an axis that its mesh lacks");
            ensure!(!seen.iter().any(|other| other.overlaps(axis)), "a mesh axis is used twice");
            seen.push(axis);
        }
        Ok(())
    }

    /// The named axis that `part` is all or some of.
    pub(crate) fn name_of(&self, part: MeshAxis) -> Option<(&str, MeshAxis)> {
        let span = part.stride.checked_mul(part.size).filter(|&span| span > part.stride)?;
        self.axes().find(|(_, axis)| {
            part.stride.is_multiple_of(axis.stride)
                && (axis.stride * axis.size).is_multiple_of(span)
        })
    }
}

/// How one axis of a tensor is cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cut {
    /// The mesh axes along which its pieces lie. None has size 1.
    pub along: MeshAxes,
    /// Whether the compiler may cut it further.
    pub is_open: bool,
}

/// Which partition holds what of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// The partitions.
    pub mesh: Arc<Mesh>,
    /// One entry for each axis of the tensor.
    pub cuts: Vec<Cut>,
    /// The mesh axes along which partitions hold terms that are yet to be combined.
    pub unreduced: MeshAxes,
    /// What combines those terms.
    pub reduction: BinaryOp,
}

/// A [`Sharding`] as a table of partitions, which is how XLA describes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The number of pieces along each axis of the tensor.
    pub tiles: Vec<usize>,
    /// How many terms make up each tile.
    pub unreduced: usize,
    /// How many partitions hold each term.
    pub copies: usize,
    /// The partitions, in row-major order over tiles, terms and copies.
    pub partitions: Vec<usize>,
}

impl Sharding {
    /// Every partition holds all of a tensor of this rank.
    pub fn replicated(rank: usize) -> Self {
        Self {
            mesh: Arc::default(),
            cuts: vec![Cut::default(); rank],
            unreduced: MeshAxes::new(),
            reduction: BinaryOp::Add,
        }
    }

    /// The mesh axes along which one axis of the tensor is cut.
    pub fn along(&self, axis: usize) -> &[MeshAxis] {
        self.cuts.get(axis).map_or(&[], |cut| &cut.along)
    }

    /// Every mesh axis along which partitions hold different things.
    pub fn mesh_axes(&self) -> impl Iterator<Item = MeshAxis> {
        self.cuts.iter().flat_map(|cut| &cut.along).chain(&self.unreduced).copied()
    }

    /// Whether every partition holds the whole tensor.
    pub fn is_replicated(&self) -> bool {
        self.mesh_axes().next().is_none()
    }

    /// The type of one partition's piece of a tensor.
    pub fn piece(&self, whole: &Shape) -> Shape {
        let mut dims = Dims::from_slice(whole.dims());
        for (size, cut) in dims.iter_mut().zip(&self.cuts).filter(|(size, _)| **size != DYNAMIC) {
            *size /= piece_count(&cut.along);
        }
        whole.with_dims(&dims)
    }

    /// The table of partitions. A replicated sharding may have no mesh, and then lists only one.
    pub fn tiling(&self) -> Tiling {
        let copies = self.mesh.groups(&MeshAxes::from_iter(self.mesh_axes()));
        let holders = |piece: usize| copies.iter().map(move |group| group[piece]);
        Tiling {
            tiles: self.cuts.iter().map(|cut| piece_count(&cut.along)).collect(),
            unreduced: piece_count(&self.unreduced),
            copies: copies.len(),
            partitions: (0..copies[0].len()).flat_map(holders).collect(),
        }
    }

    /// Checks that it can describe a value of this type. A replicated one can describe any.
    pub(crate) fn check(&self, value_type: &Type) -> Result<()> {
        self.mesh.check_axes(self.mesh_axes())?;
        match value_type.as_tensor() {
            _ if self.is_replicated() => Ok(()),
            Some(shape) if shape.rank() == self.cuts.len() => Ok(()),
            _ => bail!("a sharding of {} axes does not fit {value_type}", self.cuts.len()),
        }
    }

    /// Checks that its mesh holds the program's partitions.
    pub(crate) fn check_size(&self, partitions: usize) -> Result<()> {
        let size = self.mesh.size();
        ensure!(
            size == 1 || size == partitions,
            "a mesh has {size} devices, but the program has {partitions} partitions"
        );
        Ok(())
    }
}

/// The sharding of each tensor that a partitioned program takes and gives. Tuples are flattened
/// and tokens are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shardings {
    /// Those of the arguments.
    pub parameters: Vec<Sharding>,
    /// Those of the results.
    pub results: Vec<Sharding>,
}

/// The ops of a program whose tensors span its partitions. Partitioning removes them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ShardingOp {
    /// Gives its operand, sharded like this.
    Constraint(Sharding),
    /// `sdy.manual_computation`: each partition runs the region on its pieces of the operands.
    Manual(Manual),
    /// `@SPMDFullToShardShape`: each partition's piece, as a tensor of its own.
    ToPiece,
    /// `@SPMDShardToFullShape`: the tensor that has these pieces.
    FromPieces(Sharding),
    /// An op with effects that only one partition runs. All get its results.
    OnPartition {
        /// Which.
        partition: usize,
        /// What it runs, which has no regions.
        op: OpKind,
    },
}

/// The attributes of a manual computation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manual {
    /// How each operand is cut.
    pub operands: Vec<Sharding>,
    /// How each result is put together.
    pub results: Vec<Sharding>,
    /// The mesh axes along which the region sees pieces. Along the others it sees whole tensors.
    pub axes: MeshAxes,
}

impl Manual {
    /// Whether the region sees pieces along this mesh axis.
    pub fn binds(&self, axis: MeshAxis) -> bool {
        self.axes.iter().any(|manual| manual.overlaps(axis))
    }

    /// The mesh of its shardings, if it has any.
    pub fn mesh(&self) -> Option<&Mesh> {
        let mut meshes = self.operands.iter().chain(&self.results).map(|sharding| &*sharding.mesh);
        meshes.find(|mesh| mesh.size() > 1)
    }
}

impl ShardingOp {
    /// Checks that it fits a program of this many partitions.
    pub(crate) fn check_size(&self, partitions: usize) -> Result<()> {
        match self {
            Self::Constraint(sharding) | Self::FromPieces(sharding) => {
                sharding.check_size(partitions)
            }
            Self::Manual(Manual { operands, results, .. }) => operands
                .iter()
                .chain(results)
                .try_for_each(|sharding| sharding.check_size(partitions)),
            Self::OnPartition { partition, .. } if *partition >= partitions => {
                bail!("there is no partition {partition}, since the program has {partitions}")
            }
            Self::OnPartition { .. } | Self::ToPiece => Ok(()),
        }
    }
}

impl From<ShardingOp> for OpKind {
    fn from(op: ShardingOp) -> Self {
        Self::Sharding(Box::new(op))
    }
}
