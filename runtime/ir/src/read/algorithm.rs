//! The algorithms that a `dot_general` may name.
//!
//! Back ends multiply the operands as they are and accumulate in at least f32, so an algorithm
//! comes down to converting the operands first.

use super::attribute::{Attribute, Attributes};
use super::types::real_element;
use super::{Statement, op_attributes, rewrite};
use crate::diagnostic::Result;
use crate::{Builder, Diagnostic, ElementClass, ElementType, OpKind, ValueId, Values};

pub(super) fn dot_general(mut op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let kind = OpKind::DotGeneral(Box::new(op_attributes::dot_axes(&op, "dot_dimension_numbers")?));
    if op.attributes.has("algorithm") {
        for (position, field) in ["lhs_precision_type", "rhs_precision_type"].iter().enumerate() {
            let element = op.operand_shape(builder, position)?.element();
            let algorithm = op.attributes.fields("algorithm")?;
            let mut factor = op.operands[position];
            // An algorithm of several passes exists to approach the exact product.
            if algorithm.size_or("num_primitive_operations", 1)? <= 1 {
                factor = round(factor, element, type_name(algorithm, field)?, builder)?;
            }
            if type_name(algorithm, "accumulation_type")? == "f64" {
                let wide = if element.is_complex() { ElementType::C128 } else { ElementType::F64 };
                factor = builder.convert(factor, wide);
            }
            op.operands[position] = factor;
        }
    }
    Ok(rewrite::push(kind, op, builder))
}

fn type_name<'a>(algorithm: &'a Attributes<'_>, field: &str) -> Result<&'a str> {
    match algorithm.find(field) {
        Some(Attribute::Word(name)) => Ok(name),
        _ => Err(algorithm.wrong(field, "a type")),
    }
}

/// Rounds `factor`, whose elements are of the type `element`, to the type named `precision`.
fn round(
    factor: ValueId,
    element: ElementType,
    precision: &str,
    builder: &mut Builder,
) -> Result<ValueId> {
    let (part, is_float) = (element.real_part(), element.class() == ElementClass::Float);
    match real_element(precision) {
        Some(to) if to == part || to.bits() > part.bits() => Ok(factor),
        Some(to) if is_float && to.class() == ElementClass::Float => {
            Ok(builder.convert(factor, to))
        }
        None if precision == "tf32" && part.bits() <= 16 => Ok(factor),
        None if precision == "tf32" && is_float => {
            let tf32 = OpKind::ReducePrecision { exponent_bits: 8, mantissa_bits: 10 };
            Ok(builder.add(tf32, &[factor], Vec::new(), &[])?[0])
        }
        _ => Err(Diagnostic::unsupported(format!(
            "an algorithm that rounds {element} to {precision} is not supported; convert the \
             operands to the precision that you want"
        ))),
    }
}
