//! Older and shorthand ops, read as the general ones.

use super::Statement;
use super::attribute::Attribute;
use super::rewrite::splat;
use crate::diagnostic::{Result, ensure};
use crate::numeric::{from_f64, from_integer};
use crate::op::{BinaryOp, DotAxes, IndexingAxes};
use crate::{Builder, Diagnostic, Dims, OpKind, Shape, Type, ValueId, Values};

pub(super) fn broadcast(op: &Statement<'_>, builder: &Builder) -> Result<OpKind> {
    let (sizes, operand) =
        (op.attributes.sizes("broadcast_sizes|sizes")?, op.operand_shape(builder, 0)?);
    let result = op.result_shape()?;
    ensure!(
        result.dims() == [&sizes, operand.dims()].concat(),
        "adding axes of {sizes:?} to {operand} does not give {result}"
    );
    Ok(OpKind::BroadcastInDim { axes: (sizes.len()..result.rank()).collect() })
}

pub(super) fn dot(op: &Statement<'_>, builder: &Builder) -> Result<OpKind> {
    let (lhs, rhs) = (op.operand_shape(builder, 0)?, op.operand_shape(builder, 1)?);
    ensure!(
        matches!((lhs.rank(), rhs.rank()), (1 | 2, 1 | 2)),
        "the operands must be vectors or matrices, not {lhs} and {rhs}"
    );
    Ok(OpKind::DotGeneral(Box::new(DotAxes {
        lhs_contracting: Dims::from_slice(&[lhs.rank() - 1]),
        rhs_contracting: Dims::from_slice(&[0]),
        ..DotAxes::default()
    })))
}

pub(super) fn torch_index_select(op: &Statement<'_>, builder: &Builder) -> Result<OpKind> {
    let (operand, indices) = (op.operand_shape(builder, 0)?, op.operand_shape(builder, 1)?);
    let position = |name, rank: usize| match op.attributes.integer_or(name, 0)? {
        negative @ ..0 => Ok::<_, Diagnostic>(negative.saturating_add(rank as i64) as usize),
        position => Ok(position as usize),
    };
    let (axis, batch) = (position("dim", operand.rank())?, position("batch_dims", indices.rank())?);
    ensure!(
        axis < operand.rank() && batch <= axis.min(indices.rank()),
        "`dim` and `batch_dims` do not fit {operand} and {indices}"
    );
    let after_indices = axis + indices.rank() - batch;
    let axes = IndexingAxes {
        window: (batch..axis)
            .chain(after_indices..after_indices + operand.rank() - axis - 1)
            .collect(),
        collapsed: Dims::from_slice(&[axis]),
        operand_batching: (0..batch).collect(),
        indices_batching: (0..batch).collect(),
        indexed: Dims::from_slice(&[axis]),
        index_vector: indices.rank(),
    };
    let size =
        |(at, &size): (usize, &usize)| if at < batch || at == axis { size.min(1) } else { size };
    Ok(OpKind::Gather {
        axes: Box::new(axes),
        slice_sizes: operand.dims().iter().enumerate().map(size).collect(),
    })
}

/// A tensor with a letter for each axis.
struct Labelled {
    value: ValueId,
    labels: Vec<u8>,
}

impl Labelled {
    fn axes(&self, labels: &[u8]) -> Dims {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn labels_where(&self, keep: impl Fn(&u8) -> bool) -> Vec<u8> {
        self.labels.iter().copied().filter(keep).collect()
    }
}

pub(super) fn einsum(op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let config = op.attributes.text("einsum_config|config")?.replace(' ', "");
    let is_plain = |term: &str| {
        let mut letters = term.bytes().enumerate();
        letters.all(|(at, letter)| {
            letter.is_ascii_alphabetic() && !term.as_bytes()[..at].contains(&letter)
        })
    };
    let terms = config
        .split_once("->")
        .filter(|(inputs, output)| inputs.split(',').chain([*output]).all(is_plain));
    let Some((inputs, output)) = terms else {
        return Err(Diagnostic::unsupported(format!(
            "{config:?} needs `->` and terms of distinct letters; use dot_general"
        )));
    };
    let (terms, output): (Vec<_>, _) =
        (inputs.split(',').map(str::as_bytes).collect(), output.as_bytes());
    ensure!(
        terms.len() == op.operands.len() && terms.len() <= 2,
        "{config:?} does not fit {} operands",
        op.operands.len()
    );

    let scalar = Shape::scalar(op.result_shape()?.element());
    let mut factors = Vec::new();
    for (position, &term) in terms.iter().enumerate() {
        let shape = op.operand_shape(builder, position)?;
        ensure!(shape.rank() == term.len(), "{config:?} does not fit {shape}");
        let value = builder.convert(op.operands[position], scalar.element());
        let mut factor = Labelled { value, labels: term.to_vec() };
        let is_needed = |label: &u8| {
            output.contains(label) || terms.iter().filter(|term| term.contains(label)).count() > 1
        };
        let axes = factor.axes(&factor.labels_where(|label| !is_needed(label)));
        if !axes.is_empty() {
            let (zero, sum) = (splat(&scalar, 0, builder)?, Type::from(scalar.clone()));
            let adder = builder.region_of(
                OpKind::Binary(BinaryOp::Add),
                &[sum.clone(), sum.clone()],
                &[sum],
            );
            let value = builder.add(OpKind::Reduce { axes }, &[value, zero], vec![adder], &[])?[0];
            factor = Labelled { value, labels: factor.labels_where(is_needed) };
        }
        factors.push(factor);
    }
    if let [lhs, rhs] = &factors[..] {
        factors = vec![contract(lhs, rhs, output, builder)?];
    }
    let permutation = factors[0].axes(output);
    ensure!(permutation.len() == output.len(), "{config:?} has an output letter that no input has");
    builder.add(OpKind::Transpose { permutation }, &[factors[0].value], Vec::new(), &[])
}

fn contract(
    lhs: &Labelled,
    rhs: &Labelled,
    output: &[u8],
    builder: &mut Builder,
) -> Result<Labelled> {
    let is_shared = |label: &u8| lhs.labels.contains(label) && rhs.labels.contains(label);
    let batch = lhs.labels_where(|label| is_shared(label) && output.contains(label));
    let summed = lhs.labels_where(|label| is_shared(label) && !output.contains(label));
    let axes = DotAxes {
        lhs_batching: lhs.axes(&batch),
        rhs_batching: rhs.axes(&batch),
        lhs_contracting: lhs.axes(&summed),
        rhs_contracting: rhs.axes(&summed),
    };
    let value = builder.add(
        OpKind::DotGeneral(Box::new(axes)),
        &[lhs.value, rhs.value],
        Vec::new(),
        &[],
    )?[0];
    let free = |side: &Labelled| side.labels_where(|label| !is_shared(label));
    Ok(Labelled { value, labels: [batch, free(lhs), free(rhs)].concat() })
}

/// CHLO's `broadcast_` ops, which align the last axes unless they are told otherwise.
pub(super) fn broadcasting(
    kind: OpKind,
    op: Statement<'_>,
    builder: &mut Builder,
) -> Result<Values> {
    let result = op.result_shape()?;
    let mut operands = op.operands.clone();
    for (position, operand) in operands.iter_mut().enumerate() {
        let shape = op.operand_shape(builder, position)?;
        if !shape.is_static() {
            return Err(Diagnostic::unsupported(format!("broadcasting {shape} needs known sizes")));
        }
        if shape.dims() != result.dims() {
            let axes =
                match shape.rank() < result.rank() && op.attributes.has("broadcast_dimensions") {
                    true => op.attributes.sizes("broadcast_dimensions")?,
                    false => (result.rank().saturating_sub(shape.rank())..result.rank()).collect(),
                };
            let whole = shape.with_dims(result.dims()).into();
            *operand =
                builder.push(OpKind::BroadcastInDim { axes }, &[*operand], Vec::new(), [whole])[0];
        }
    }
    Ok(builder.push(kind, &operands, op.regions, op.result_types))
}

pub(super) fn constant_like(op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let shape = op.result_shape()?;
    let value = match op.attributes.find("value") {
        Some(&Attribute::Float(value)) => from_f64(shape.element(), value),
        Some(&Attribute::Integer(value)) => from_integer(shape.element(), value.into()),
        _ => return Err(op.attributes.wrong("value", "a real number")),
    };
    Ok(Values::from_slice(&[splat(shape, value, builder)?]))
}
