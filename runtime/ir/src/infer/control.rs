//! Control flow, tuples, effects and random numbers.

use super::elementwise::{FLOATS, REALS};
use super::{Site, check_scalar_of, check_types, dynamic, scalar, sizes_agree};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{RngAlgorithm, RngDistribution};
use crate::{ElementType, Shape, Type, Types};

pub(super) fn while_loop(site: &Site<'_>) -> Result<Types> {
    let state = site.operand_types();
    site.check_region(0, "condition", &state, &[scalar(ElementType::Pred)])?;
    site.check_region(1, "body", &state, &state)?;
    Ok(state)
}

/// `if` and `case`, which choose by a scalar of `selector`.
pub(super) fn branches(selector: ElementType, site: &Site<'_>) -> Result<Types> {
    let ([found], expected) = (site.tensors()?, Shape::scalar(selector));
    ensure!(*found == expected, "the operand must be {expected}, not {found}");
    let results: Types = site.types_of(&site.regions[0].results).cloned().collect();
    (0..site.regions.len())
        .try_for_each(|position| site.check_region(position, "branch", &[], &results))?;
    Ok(results)
}

pub(super) fn get_tuple_element(index: usize, site: &Site<'_>) -> Result<Types> {
    let mut operands = site.types_of(site.operands);
    let (Some(Type::Tuple(members)), None) = (operands.next(), operands.next()) else {
        bail!("the operand must be one tuple");
    };
    ensure!(index < members.len(), "a tuple of {} has no element {index}", members.len());
    Ok([members[index].clone()].into())
}

pub(super) fn after_all(site: &Site<'_>) -> Result<Types> {
    check_types(
        "the operands",
        site.types_of(site.operands),
        site.operands.iter().map(|_| &Type::Token),
    )?;
    Ok([Type::Token].into())
}

fn check_tensors_then_token(what: &str, types: &[Type]) -> Result<()> {
    match types {
        [data @ .., Type::Token] if data.iter().all(|item| item.as_tensor().is_some()) => Ok(()),
        _ => bail!("the {what} must be tensors and then a token"),
    }
}

/// `infeed` and `recv`.
pub(super) fn receive(site: &Site<'_>) -> Result<Types> {
    check_types("the operands", site.types_of(site.operands), [Type::Token].iter())?;
    let results = site.stated_types();
    check_tensors_then_token("results", &results).map(|()| results)
}

/// `outfeed` and `send`.
pub(super) fn send(site: &Site<'_>) -> Result<Types> {
    check_tensors_then_token("operands", &site.operand_types()).map(|()| [Type::Token].into())
}

pub(super) fn rng_bit_generator(
    algorithm: RngAlgorithm,
    state: &Shape,
    site: &Site<'_>,
) -> Result<Types> {
    let has_length = |length| matches!(state.dims(), &[size] if sizes_agree(size, length));
    let is_three_fry = algorithm == RngAlgorithm::ThreeFry;
    ensure!(
        state.element() == ElementType::U64 && (has_length(2) || (has_length(3) && !is_three_fry)),
        "the state of {} must be {} values of ui64, not {state}",
        algorithm.name(),
        if is_three_fry { "2" } else { "2 or 3" }
    );
    let [_, Type::Tensor(output)] = site.stated else {
        bail!("the results must be a state and a tensor")
    };
    REALS.check(output)?;
    Ok([state, output].into_iter().map(|shape| shape.clone().into()).collect())
}

pub(super) fn rng(distribution: RngDistribution, site: &Site<'_>) -> Result<Shape> {
    let ([a, b, sizes], result) = (site.tensors()?, site.stated_shape()?);
    check_scalar_of("a", a, result)?;
    check_scalar_of("b", b, result)?;
    dynamic::check_sizes(sizes, &[result.rank()])?;
    match distribution {
        RngDistribution::Normal => FLOATS.check(result)?,
        RngDistribution::Uniform if result.element() == ElementType::Pred => {}
        RngDistribution::Uniform => REALS.check(result)?,
    }
    Ok(result.clone())
}
