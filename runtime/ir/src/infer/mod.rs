//! The rules of each op: what it requires of its operands, and the types of its results.
//!
//! A size that is [`DYNAMIC`] passes any test and makes what depends on it dynamic too. The rules
//! run again, with every size known, when the program is specialized.

pub(crate) mod collective;
mod control;
mod dynamic;
mod elementwise;
mod indexing;
mod layout;
mod linalg;
mod linear;
mod reduction;
mod sharding;

use crate::diagnostic::{Commas, Result, bail, ensure};
use crate::limits::{MAX_RANK, check_type};
use crate::shape::{refine_dims, refine_size};
use crate::sharding::ShardingOp;
use crate::{DYNAMIC, Dims, ElementType, IdMap, OpKind, Region, Shape, Type, Types, ValueId};

/// An op's surroundings. Its values exist, and their types are within the limits.
pub(crate) struct Site<'a> {
    pub types: &'a IdMap<ValueId, Type>,
    pub operands: &'a [ValueId],
    pub regions: &'a [Region],
    /// The result types that the program gives, if any.
    pub stated: &'a [&'a Type],
}

/// Checks an op and gives the types of its results. A call is taken at its word.
pub(crate) fn infer(kind: &OpKind, site: &Site<'_>) -> Result<Types> {
    let regions = match kind {
        OpKind::Map
        | OpKind::Scatter { .. }
        | OpKind::Reduce { .. }
        | OpKind::ReduceWindow(_)
        | OpKind::Sort { .. } => 1,
        OpKind::While | OpKind::If | OpKind::SelectAndScatter(_) => 2,
        OpKind::Collective(collective) => collective.kind.reduces().into(),
        OpKind::Case => site.regions.len().max(1),
        OpKind::Sharding(op) => matches!(**op, ShardingOp::Manual(_)).into(),
        _ => 0,
    };
    ensure!(
        site.regions.len() == regions,
        "expected {regions} regions, found {}",
        site.regions.len()
    );
    let types = result_types(kind, site)?;
    types.iter().try_for_each(|result| check_type(result, 0))?;
    Ok(types)
}

fn result_types(kind: &OpKind, site: &Site<'_>) -> Result<Types> {
    let shape = match kind {
        OpKind::Constant(literal) => {
            site.tensors::<0>()?;
            ensure!(literal.shape().is_static(), "the sizes of {} must be known", literal.shape());
            literal.shape().clone()
        }
        OpKind::Iota { axis } => layout::iota(*axis, site)?,

        OpKind::Unary(op) => elementwise::unary(*op, site)?,
        OpKind::Binary(op) => elementwise::binary(*op, site)?,
        OpKind::Compare { total_order, .. } => elementwise::compare(*total_order, site)?,
        OpKind::Select => elementwise::select(site)?,
        OpKind::Clamp => elementwise::clamp(site)?,
        OpKind::Fma => elementwise::fma(site)?,
        OpKind::Convert => site.tensors::<1>()?[0].with_element(site.stated_shape()?.element()),
        OpKind::BitcastConvert => elementwise::bitcast_convert(site)?,
        OpKind::ReducePrecision { exponent_bits, .. } => {
            elementwise::reduce_precision(*exponent_bits, site)?
        }
        OpKind::Special(op) => elementwise::special(*op, site)?,
        OpKind::Map => elementwise::map(site)?,

        OpKind::BroadcastInDim { axes } => {
            layout::broadcast_in_dim(axes, site.tensors::<1>()?[0], site.stated_shape()?)?
        }
        OpKind::Reshape => layout::reshape(site.tensors::<1>()?[0], site.stated_shape()?)?,
        OpKind::Transpose { permutation } => layout::transpose(permutation, site)?,
        OpKind::Reverse { axes } => layout::reverse(axes, site)?,
        OpKind::Slice(ranges) => layout::slice(ranges, site)?,
        OpKind::Pad(padding) => layout::pad(padding, site)?,
        OpKind::Concatenate { axis } => layout::concatenate(*axis, site)?,
        OpKind::DynamicSlice => indexing::dynamic_slice(site)?,
        OpKind::DynamicUpdateSlice => indexing::dynamic_update_slice(site)?,
        OpKind::Gather { axes, slice_sizes } => {
            let [operand, indices] = site.tensors()?;
            indexing::gather(axes, slice_sizes, operand, indices)?
        }
        OpKind::Scatter { axes } => return indexing::scatter(axes, site),

        OpKind::DotGeneral(axes) => linear::dot_general(axes, site)?,
        OpKind::Convolution(convolution) => {
            linear::convolution(convolution, site.tensors()?, site)?
        }
        OpKind::Reduce { axes } => return reduction::reduce(axes, site),
        OpKind::ReduceWindow(window) => return reduction::reduce_window(window, site),
        OpKind::SelectAndScatter(window) => reduction::select_and_scatter(window, site)?,
        OpKind::Sort { axis } => return reduction::sort(*axis, site),
        OpKind::TopK { k } => return reduction::top_k(*k, site.tensors::<1>()?[0]),
        OpKind::Fft { kind, lengths } => linear::fft(*kind, lengths, site)?,
        OpKind::Cholesky { .. } => linear::cholesky(site)?,
        OpKind::TriangularSolve(solve) => linear::triangular_solve(solve.left_side, site)?,
        OpKind::Linalg(routine) => return linalg::infer(*routine, site),
        OpKind::RngBitGenerator(algorithm) => {
            return control::rng_bit_generator(*algorithm, site.tensors::<1>()?[0], site);
        }
        OpKind::Rng(distribution) => control::rng(*distribution, site)?,
        OpKind::BatchNorm { kind, feature_axis, .. } => {
            return reduction::batch_norm(*kind, *feature_axis, site);
        }

        OpKind::While => return control::while_loop(site),
        OpKind::If => return control::branches(ElementType::Pred, site),
        OpKind::Case => return control::branches(ElementType::S32, site),
        OpKind::Call(_) | OpKind::Composite { .. } | OpKind::CustomCall(_) => {
            return Ok(site.stated_types());
        }
        OpKind::Tuple => return Ok([Type::Tuple(site.operand_types().into_vec())].into()),
        OpKind::GetTupleElement { index } => return control::get_tuple_element(*index, site),
        OpKind::OptimizationBarrier => return Ok(site.operand_types()),

        OpKind::AfterAll => return control::after_all(site),
        OpKind::Infeed | OpKind::Recv(_) => return control::receive(site),
        OpKind::Outfeed | OpKind::Send(_) => return control::send(site),
        OpKind::ReplicaId | OpKind::PartitionId => {
            site.tensors::<0>().map(|_| Shape::scalar(ElementType::U32))?
        }
        OpKind::Collective(op) => return collective::infer(op, None, site),

        OpKind::GetDimensionSize { axis } => {
            check_axes("the axis", [*axis], site.tensors::<1>()?[0].rank())?;
            Shape::scalar(ElementType::S32)
        }
        OpKind::Dynamic(op) => return dynamic::infer(op, site),
        OpKind::Sharding(op) => return sharding::infer_op(op, site),
    };
    Ok([shape.into()].into())
}

/// The inferred types with the known sizes of the stated ones, which must agree with them.
pub(crate) fn refine_results(mut inferred: Types, stated: &[&Type]) -> Result<Types> {
    ensure!(
        inferred.len() == stated.len(),
        "expected {} results, found {}",
        inferred.len(),
        stated.len()
    );
    for (position, (inferred, &given)) in inferred.iter_mut().zip(stated).enumerate() {
        if inferred != given {
            *inferred = match (inferred.refine(given), stated.len()) {
                (Some(refined), _) => refined,
                (None, 1) => bail!("the result must be {inferred}, not {given}"),
                (None, _) => bail!("result {position} must be {inferred}, not {given}"),
            };
        }
    }
    Ok(inferred)
}

/// Checks that two lists of types could be the same.
pub(crate) fn check_types<'t>(
    what: &str,
    found: impl ExactSizeIterator<Item = &'t Type> + Clone,
    expected: impl ExactSizeIterator<Item = &'t Type> + Clone,
) -> Result<()> {
    if found.len() != expected.len() {
        bail!("{what} must be ({}), not ({})", Commas(expected), Commas(found));
    }
    for (position, (found, expected)) in found.zip(expected).enumerate() {
        ensure!(
            found.is_compatible(expected),
            "{what} must have {expected} at position {position}, not {found}"
        );
    }
    Ok(())
}

impl<'a> Site<'a> {
    fn tensor(&self, position: usize) -> Result<&'a Shape> {
        match self.operands.get(position).map(|&operand| &self.types[operand]) {
            Some(Type::Tensor(shape)) => Ok(shape),
            Some(other) => bail!("operand {position} is {other}, not a tensor"),
            None => bail!("operand {position} is missing"),
        }
    }

    /// The operands, which must be `N` tensors.
    fn tensors<const N: usize>(&self) -> Result<[&'a Shape; N]> {
        ensure!(self.operands.len() == N, "expected {N} operands, found {}", self.operands.len());
        (0..N).try_for_each(|position| self.tensor(position).map(drop))?;
        Ok(std::array::from_fn(|position| self.tensor(position).expect("checked just above")))
    }

    /// The operands, which must be one or more tensors.
    fn all_tensors(&self) -> Result<Vec<&'a Shape>> {
        (0..self.operands.len().max(1)).map(|position| self.tensor(position)).collect()
    }

    fn types_of(
        &self,
        values: &'a [ValueId],
    ) -> impl ExactSizeIterator<Item = &'a Type> + Clone + use<'a> {
        let types = self.types;
        values.iter().map(move |&value| &types[value])
    }

    fn operand_types(&self) -> Types {
        self.types_of(self.operands).cloned().collect()
    }

    fn stated_types(&self) -> Types {
        self.stated.iter().copied().cloned().collect()
    }

    fn stated_shape(&self) -> Result<&'a Shape> {
        match self.stated {
            [Type::Tensor(shape)] => Ok(shape),
            _ => bail!("the result must be one tensor"),
        }
    }

    fn check_region(
        &self,
        position: usize,
        name: &str,
        parameters: &[Type],
        results: &[Type],
    ) -> Result<()> {
        let region = &self.regions[position];
        check_types("parameters", self.types_of(&region.parameters), parameters.iter())
            .and_then(|()| check_types("results", self.types_of(&region.results), results.iter()))
            .or_else(|error| bail!("the {name}'s {}", error.message))
    }

    /// Checks a region that takes two runs of scalars and returns one.
    fn check_combiner(&self, position: usize, inputs: &[&Shape]) -> Result<()> {
        let scalars: Vec<_> = inputs.iter().map(|input| scalar(input.element())).collect();
        self.check_region(position, "body", &[&scalars[..], &scalars].concat(), &scalars)
    }
}

fn scalar(element: ElementType) -> Type {
    Shape::scalar(element).into()
}

fn sizes_agree(a: usize, b: usize) -> bool {
    refine_size(a, b).is_some()
}

/// Whether `part` could be at most `whole`.
fn fits(part: usize, whole: usize) -> bool {
    part <= whole || part == DYNAMIC
}

/// The sizes that one or more tensors share.
fn common_dims(shapes: &[&Shape]) -> Result<Dims> {
    let mut dims = Dims::from_slice(shapes[0].dims());
    for shape in &shapes[1..] {
        if dims[..] != *shape.dims() {
            let Some(refined) = refine_dims(&dims, shape.dims()) else {
                bail!("sizes differ: {} and {shape}", shapes[0]);
            };
            dims = refined;
        }
    }
    Ok(dims)
}

/// The type that one or more tensors share.
fn common_shape(shapes: &[&Shape]) -> Result<Shape> {
    shapes[1..].iter().try_for_each(|shape| check_same_element(shapes[0], shape))?;
    Ok(shapes[0].with_dims(&common_dims(shapes)?))
}

fn check_same_element(a: &Shape, b: &Shape) -> Result<()> {
    ensure!(a.element() == b.element(), "element types differ: {a} and {b}");
    Ok(())
}

fn check_scalar_of(what: &str, value: &Shape, tensor: &Shape) -> Result<()> {
    let expected = Shape::scalar(tensor.element());
    ensure!(*value == expected, "{what} must be {expected}, not {value}");
    Ok(())
}

fn check_one_per_axis(what: &str, count: usize, shape: &Shape) -> Result<()> {
    ensure!(
        count == shape.rank(),
        "{shape} has {} axes, but there are {count} {what}",
        shape.rank()
    );
    Ok(())
}

/// Some of a tensor's axes.
#[derive(Clone, Copy)]
struct AxisSet(u64);

impl AxisSet {
    fn contains(self, axis: usize) -> bool {
        (self.0 >> axis) & 1 == 1
    }

    /// The sizes of the other axes.
    fn others(self, dims: &[usize]) -> impl Iterator<Item = usize> {
        (0..dims.len()).filter(move |&axis| !self.contains(axis)).map(|axis| dims[axis])
    }
}

/// Checks that axes are in range and distinct.
fn check_axes(what: &str, axes: impl IntoIterator<Item = usize>, rank: usize) -> Result<AxisSet> {
    let mut set = AxisSet(0);
    for axis in axes {
        ensure!(axis < rank.min(MAX_RANK), "{what}: {axis} is out of range for rank {rank}");
        ensure!(!set.contains(axis), "{what}: {axis} appears twice");
        set.0 |= 1 << axis;
    }
    Ok(set)
}
