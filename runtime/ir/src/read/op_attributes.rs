//! Reads the attributes of each op that has more than one or two.

use super::Statement;
use super::attribute::{Attribute, Attributes};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{
    BatchNormKind, Channel, Convolution, Direction, DotAxes, IndexingAxes, Padding, SliceRange,
    Transposition, TriangularSolve, WindowAxis,
};
use crate::{Builder, Dims, ElementClass, OpKind};

pub(super) fn constant(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    op.attributes.literal("value").cloned().map(OpKind::Constant)
}

pub(super) fn compare(op: &Statement<'_>, builder: &Builder) -> Result<OpKind> {
    let direction = op.attributes.choice("comparison_direction", Direction::from_name)?;
    let element = op.operand_shape(builder, 0)?.element();
    let order = match op.attributes.find("compare_type") {
        None => "NOTYPE",
        Some(Attribute::Word(order)) => order,
        Some(_) => return Err(op.attributes.wrong("compare_type", "a name")),
    };
    let fits = match element.class() {
        ElementClass::Signed => order == "SIGNED",
        ElementClass::Pred | ElementClass::Unsigned => order == "UNSIGNED",
        ElementClass::Float => order == "FLOAT" || order == "TOTALORDER",
        ElementClass::Complex => order == "FLOAT",
    };
    ensure!(fits || order == "NOTYPE", "{order} is no way to compare {element}");
    Ok(OpKind::Compare { direction, total_order: order == "TOTALORDER" })
}

pub(super) fn reduce_precision(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    let (exponent, mantissa) = if op.attributes.has("format") {
        op.attributes.choice("format", |format| {
            let (exponent, mantissa) = format.strip_prefix('e')?.split_once('m')?;
            Some((exponent.parse().ok()?, mantissa.parse().ok()?))
        })?
    } else {
        (op.attributes.size("exponent_bits")?, op.attributes.size("mantissa_bits")?)
    };
    // No type has this many bits, so more would change nothing.
    let bits = |count: usize| count.min(64) as u32;
    Ok(OpKind::ReducePrecision { exponent_bits: bits(exponent), mantissa_bits: bits(mantissa) })
}

fn same_lengths(what: &str, lengths: [usize; 3]) -> Result<()> {
    let [a, b, c] = lengths;
    ensure!(a == b && b == c, "{what} have {a}, {b} and {c} entries");
    Ok(())
}

pub(super) fn slice(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    let starts = op.attributes.sizes("start_indices")?;
    let limits = op.attributes.sizes("limit_indices")?;
    let strides = op.attributes.sizes("strides")?;
    same_lengths("starts, limits and strides", [starts.len(), limits.len(), strides.len()])?;
    let range = |axis: usize| SliceRange::new(starts[axis], limits[axis], strides[axis]);
    Ok(OpKind::Slice((0..starts.len()).map(range).collect()))
}

pub(super) fn pad(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    let low = op.attributes.integers("edge_padding_low|low")?;
    let high = op.attributes.integers("edge_padding_high|high")?;
    let interior = op.attributes.sizes("interior_padding|interior")?;
    same_lengths("low, high and interior", [low.len(), high.len(), interior.len()])?;
    let padding =
        |axis: usize| Padding { low: low[axis], high: high[axis], interior: interior[axis] };
    Ok(OpKind::Pad((0..low.len()).map(padding).collect()))
}

pub(super) fn dynamic_slice(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    let (sizes, result) = (op.attributes.sizes("slice_sizes|sizes")?, op.result_shape()?);
    ensure!(sizes[..] == *result.dims(), "the sizes are {sizes:?}, but the result is {result}");
    Ok(OpKind::DynamicSlice)
}

fn indexing_axes(fields: &Attributes<'_>, names: [&str; 5]) -> Result<IndexingAxes> {
    Ok(IndexingAxes {
        window: fields.axes(names[0])?,
        collapsed: fields.axes(names[1])?,
        operand_batching: fields.axes(names[2])?,
        indices_batching: fields.axes(names[3])?,
        indexed: fields.axes(names[4])?,
        index_vector: fields.size_or("index_vector_dim", 0)?,
    })
}

pub(super) fn gather_axes(op: &Statement<'_>) -> Result<IndexingAxes> {
    indexing_axes(op.attributes.fields("dimension_numbers")?, IndexingAxes::GATHER_NAMES)
}

pub(super) fn scatter(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    let fields = op.attributes.fields("scatter_dimension_numbers")?;
    Ok(OpKind::Scatter { axes: Box::new(indexing_axes(fields, IndexingAxes::SCATTER_NAMES)?) })
}

/// The generic form keeps the axes in the attribute `name`, and the pretty form loose.
pub(super) fn dot_axes(op: &Statement<'_>, name: &str) -> Result<DotAxes> {
    let fields = if op.attributes.has(name) { op.attributes.fields(name)? } else { &op.attributes };
    Ok(DotAxes {
        lhs_batching: fields.axes("lhs_batching_dimensions")?,
        rhs_batching: fields.axes("rhs_batching_dimensions")?,
        lhs_contracting: fields.axes("lhs_contracting_dimensions")?,
        rhs_contracting: fields.axes("rhs_contracting_dimensions")?,
    })
}

/// The window with these sizes. `dilations` names the base's attribute and the window's.
fn window(
    attributes: &Attributes<'_>,
    sizes: &[usize],
    dilations: [&str; 2],
) -> Result<Vec<WindowAxis>> {
    let list = |names: &str, length: usize, default: i64| {
        let values =
            if attributes.has(names) { attributes.integers(names)? } else { vec![default; length] };
        if values.len() == length {
            return Ok(values);
        }
        Err(attributes.wrong(names, &format!("{length} integers, not {}", values.len())))
    };
    let steps = |names: &str| match list(names, sizes.len(), 1)? {
        values if values.iter().all(|&value| value > 0) => Ok(values),
        values => Err(attributes.wrong(names, &format!("positive, not {values:?}"))),
    };
    let strides = steps("window_strides|stride")?;
    let (base_dilations, window_dilations) = (steps(dilations[0])?, steps(dilations[1])?);
    let padding = list("padding|pad", 2 * sizes.len(), 0)?;
    let reversed = list("window_reversal|reverse", sizes.len(), 0)?;
    let window_axis = |axis: usize| WindowAxis {
        size: sizes[axis],
        stride: strides[axis] as usize,
        pad_low: padding[2 * axis],
        pad_high: padding[2 * axis + 1],
        base_dilation: base_dilations[axis] as usize,
        window_dilation: window_dilations[axis] as usize,
        reversed: reversed[axis] != 0,
    };
    Ok((0..sizes.len()).map(window_axis).collect())
}

pub(super) fn pooling_window(op: &Statement<'_>, builder: &Builder) -> Result<Vec<WindowAxis>> {
    let sizes = match op.attributes.has("window_dimensions") {
        true => op.attributes.sizes("window_dimensions")?,
        false => Dims::from_elem(1, op.operand_shape(builder, 0)?.rank()),
    };
    window(&op.attributes, &sizes, ["base_dilations", "window_dilations"])
}

pub(super) fn convolution(op: &Statement<'_>, builder: &Builder) -> Result<Convolution> {
    let fields = op.attributes.fields("dimension_numbers|dim_numbers")?;
    // The labelled form gives one list for each tensor, and the raw form names its parts.
    let axes = |name, [first, second, spatial]: [&str; 3]| {
        if !fields.has(name) {
            return Ok((
                fields.size_or(first, 0)?,
                fields.size_or(second, 0)?,
                fields.axes(spatial)?,
            ));
        }
        match fields.sizes(name)?[..] {
            [first, second, ref spatial @ ..] => Ok((first, second, Dims::from_slice(spatial))),
            _ => Err(fields.wrong(name, "at least two axes")),
        }
    };
    let (input_batch, input_feature, input_spatial) = axes(
        "input",
        ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    )?;
    let (kernel_input_feature, kernel_output_feature, kernel_spatial) = axes(
        "kernel",
        [
            "kernel_input_feature_dimension",
            "kernel_output_feature_dimension",
            "kernel_spatial_dimensions",
        ],
    )?;
    let (output_batch, output_feature, output_spatial) = axes(
        "output",
        ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
    )?;
    let kernel = op.operand_shape(builder, 1)?;
    let sizes = kernel_spatial.iter().map(|&axis| kernel.dims().get(axis).copied());
    let Some(sizes) = sizes.collect::<Option<Dims>>() else {
        bail!("the kernel is {kernel}, but has labels for {} axes", kernel_spatial.len() + 2);
    };
    Ok(Convolution {
        window: window(
            &op.attributes,
            &sizes,
            ["lhs_dilation|lhs_dilate", "rhs_dilation|rhs_dilate"],
        )?,
        input_batch,
        input_feature,
        input_spatial,
        kernel_input_feature,
        kernel_output_feature,
        kernel_spatial,
        output_batch,
        output_feature,
        output_spatial,
        feature_groups: op.attributes.size_or("feature_group_count", 1)?,
        batch_groups: op.attributes.size_or("batch_group_count", 1)?,
    })
}

pub(super) fn sort(op: &Statement<'_>, builder: &Builder) -> Result<OpKind> {
    let rank = op.operand_shape(builder, 0)?.rank() as i64;
    let axis = op.attributes.integer_or("dimension", -1)?;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(OpKind::Sort { axis: axis.rem_euclid(rank) as usize })
}

pub(super) fn triangular_solve(op: &Statement<'_>, _: &Builder) -> Result<OpKind> {
    Ok(OpKind::TriangularSolve(TriangularSolve {
        left_side: op.attributes.flag("left_side")?,
        lower: op.attributes.flag("lower")?,
        unit_diagonal: op.attributes.flag("unit_diagonal")?,
        transposition: op.attributes.choice("transpose_a", Transposition::from_name)?,
    }))
}

pub(super) fn batch_norm(kind: BatchNormKind, op: &Statement<'_>) -> Result<OpKind> {
    let Some(&Attribute::Float(epsilon)) = op.attributes.find("epsilon") else {
        return Err(op.attributes.wrong("epsilon", "a float"));
    };
    let feature_axis = op.attributes.size("feature_index")?;
    Ok(OpKind::BatchNorm { kind, epsilon_bits: (epsilon as f32).to_bits(), feature_axis })
}

pub(super) fn channel(op: &Statement<'_>) -> Result<Channel> {
    let id = op.attributes.fields("channel_handle")?.integer_or("handle", 0)?;
    Ok(Channel { id, is_host_transfer: op.attributes.flag("is_host_transfer")? })
}
