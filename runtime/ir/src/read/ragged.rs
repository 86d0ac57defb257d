//! `chlo.ragged_dot`, read as a dense product of operands that have a masked copy for each group.

use super::rewrite::{self, splat};
use super::{Statement, op_attributes};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{BinaryOp, Direction, WindowAxis};
use crate::{Builder, Diagnostic, Dims, ElementType, OpKind, Shape, Type, ValueId, Values};

const NUMBERS: &str = "ragged_dot_dimension_numbers";

pub(super) fn ragged_dot(mut op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let mut axes = op_attributes::dot_axes(&op, NUMBERS)?;
    let numbers = op.attributes.fields(NUMBERS)?;
    let [ragged] = numbers.axes("lhs_ragged_dimensions")?[..] else {
        return Err(numbers.wrong("lhs_ragged_dimensions", "one axis"));
    };
    let rhs_group = numbers.axes("rhs_group_dimensions")?;
    let [lhs, rhs, sizes] = op.operands[..] else { bail!("there must be 3 operands") };
    let shape = |position| match op.operand_shape(builder, position)? {
        shape if shape.is_static() => Ok(shape.clone()),
        shape => Err(Diagnostic::unsupported(format!("the sizes of {shape} must be known"))),
    };
    let (lhs_shape, rhs_shape, sizes_shape) = (shape(0)?, shape(1)?, shape(2)?);
    ensure!(
        sizes_shape.element().is_integer() && sizes_shape.rank() > 0,
        "the group sizes must be integers along an axis, not {sizes_shape}"
    );
    ensure!(
        axes.lhs_contracting.len() == axes.rhs_contracting.len(),
        "the operands have different numbers of contracting axes"
    );

    let mut factors = [lhs, rhs];
    if let Some(at) = axes.lhs_contracting.iter().position(|&axis| axis == ragged) {
        let groups = Groups::new(sizes, &sizes_shape, builder)?;
        let sides = [
            (&lhs_shape, &mut axes.lhs_batching, &axes.lhs_contracting),
            (&rhs_shape, &mut axes.rhs_batching, &axes.rhs_contracting),
        ];
        for (factor, (shape, batching, contracting)) in factors.iter_mut().zip(sides) {
            let outer = [&batching[..], &contracting[..at]].concat();
            *factor = groups.spread(*factor, shape, contracting[at], &outer, builder)?;
            batching.insert(0, shape.rank());
        }
    } else if !axes.lhs_batching.contains(&ragged) {
        let [group] = rhs_group[..] else {
            return Err(numbers.wrong("rhs_group_dimensions", "one axis"));
        };
        let is_free = |axis: &usize| {
            !axes.lhs_batching.contains(axis) && !axes.lhs_contracting.contains(axis)
        };
        let free = (0..ragged.min(lhs_shape.rank())).filter(is_free);
        let outer: Dims = axes.lhs_batching.iter().copied().chain(free).collect();
        let groups = Groups::new(sizes, &sizes_shape, builder)?;
        factors[0] = groups.spread(lhs, &lhs_shape, ragged, &outer, builder)?;
        axes.lhs_contracting.insert(0, lhs_shape.rank());
        axes.rhs_contracting.insert(0, group);
    }
    op.operands = Values::from_slice(&factors);
    Ok(rewrite::push(OpKind::DotGeneral(Box::new(axes)), op, builder))
}

/// Where each group starts and ends. Groups run along the last axis of `shape`.
struct Groups {
    starts: ValueId,
    ends: ValueId,
    shape: Shape,
}

impl Groups {
    fn new(sizes: ValueId, shape: &Shape, builder: &mut Builder) -> Result<Self> {
        let (sizes, shape) =
            (builder.convert(sizes, ElementType::S64), shape.with_element(ElementType::S64));
        let last = shape.rank() - 1;
        let size = shape.dims()[last].max(1);
        let mut window = vec![WindowAxis::UNIT; shape.rank()];
        window[last] = WindowAxis { size, pad_low: size as i64 - 1, ..WindowAxis::UNIT };

        let scalar = Shape::scalar(ElementType::S64);
        let (zero, sum) = (splat(&scalar, 0, builder)?, Type::from(scalar));
        let adder =
            builder.region_of(OpKind::Binary(BinaryOp::Add), &[sum.clone(), sum.clone()], &[sum]);
        let ends = builder.add(OpKind::ReduceWindow(window), &[sizes, zero], vec![adder], &[])?[0];
        let starts =
            builder.add(OpKind::Binary(BinaryOp::Subtract), &[ends, sizes], Vec::new(), &[])?[0];
        Ok(Self { starts, ends, shape })
    }

    /// Gives `factor` a last axis of groups. Each keeps its own stretch of the axis `ragged`, and
    /// is zero elsewhere. The groups may differ along the axes `outer`.
    fn spread(
        &self,
        factor: ValueId,
        shape: &Shape,
        ragged: usize,
        outer: &[usize],
        builder: &mut Builder,
    ) -> Result<ValueId> {
        let last = shape.rank();
        ensure!(ragged < last, "the ragged axis {ragged} is out of range for {shape}");
        let outer = if self.shape.rank() == 1 { &[] } else { outer };
        let count = self.shape.dims()[self.shape.rank() - 1];
        let spread = shape.with_dims(&[shape.dims(), &[count]].concat());
        crate::limits::check_shape(&spread)?;
        let indices = [Type::from(spread.with_element(ElementType::S64))];
        let zeros = splat(&spread, 0, builder)?;

        let mut add = |kind, operands: &[ValueId], stated: &[Type]| {
            builder.add(kind, operands, Vec::new(), stated).map(|results| results[0])
        };
        let position = add(OpKind::Iota { axis: ragged }, &[], &indices)?;
        let mut compare = |direction, bound| {
            let axes = outer.iter().copied().chain([last]).collect();
            let bound = add(OpKind::BroadcastInDim { axes }, &[bound], &indices)?;
            add(OpKind::Compare { direction, total_order: false }, &[position, bound], &[])
        };
        let within = [compare(Direction::Ge, self.starts)?, compare(Direction::Lt, self.ends)?];
        let within = add(OpKind::Binary(BinaryOp::And), &within, &[])?;
        let copies =
            add(OpKind::BroadcastInDim { axes: (0..last).collect() }, &[factor], &[spread.into()])?;
        add(OpKind::Select, &[within, copies, zeros], &[])
    }
}
