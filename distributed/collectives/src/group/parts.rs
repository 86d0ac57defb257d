//! An operand with a part for each rank.

use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;

use crate::Array;
use crate::array::{Access, Operands, Span};

/// A part for each rank, in order. Their lengths may differ.
pub enum Parts {
    /// An array each.
    List(Vec<Array>),
    /// One array, whose elements are cut into equal parts.
    Even(Array),
    /// One array, and how much of its first axis each part has.
    Rows(Array, Vec<usize>),
}

impl Parts {
    pub(super) fn arrays(&self) -> &[Array] {
        match self {
            Self::List(arrays) => arrays,
            Self::Even(array) | Self::Rows(array, _) => std::slice::from_ref(array),
        }
    }

    /// Gives each array to `add`, and cuts what comes back into `size` spans.
    pub(super) fn spans(
        self,
        size: usize,
        mut add: impl FnMut(Array) -> Result<Span>,
    ) -> Result<Vec<Span>> {
        let check_count = |count: usize, what: &str| match count == size {
            true => Ok(()),
            false => Err(Error::invalid_argument(format!(
                "a group of {size} needs {size} {what}, but there are {count}"
            ))),
        };
        let (array, lens) = match self {
            Self::List(arrays) => {
                check_count(arrays.len(), "arrays in a list")?;
                return arrays.into_iter().map(add).collect();
            }
            Self::Even(array) => {
                let shape = array.shape();
                if !shape.element_count().is_multiple_of(size) {
                    let text = format!("{shape} cannot be cut into {size} equal parts");
                    return Err(Error::invalid_argument(text));
                }
                let lens = vec![shape.byte_size() / size; size];
                (array, lens)
            }
            Self::Rows(array, rows) => {
                check_count(rows.len(), "split sizes")?;
                let (shape, all) =
                    (array.shape(), rows.iter().copied().fold(0, usize::saturating_add));
                if shape.dims().first() != Some(&all) {
                    let text = format!("the splits {rows:?} do not add up to the rows of {shape}");
                    return Err(Error::invalid_argument(text));
                }
                let row = shape.byte_size() / all.max(1);
                (array, rows.iter().map(|count| count * row).collect())
            }
        };
        let mut rest = add(array)?;
        Ok(lens.into_iter().map(|len| rest.take(len)).collect())
    }
}

/// The element type that all the arrays have, if there are any.
pub(super) fn common_element<'a>(
    arrays: impl IntoIterator<Item = &'a Array>,
) -> Result<ElementType> {
    let mut elements = arrays.into_iter().map(|array| array.shape().element());
    let first = elements.next().ok_or_else(|| Error::invalid_argument("the list has no arrays"))?;
    match elements.find(|&element| element != first) {
        None => Ok(first),
        Some(other) => Err(Error::invalid_argument(format!(
            "the arrays of one call must have one element type, but there are {first} and {other}"
        ))),
    }
}

/// Adds an input. It is copied first if it overlaps one of the `outputs`, unless `is_in_place` says
/// that the part which stays on this rank is exactly where it belongs.
pub(super) fn add_input(
    operands: &mut Operands,
    input: Array,
    outputs: &[Span],
    is_in_place: impl Fn(Span) -> bool,
) -> Result<Span> {
    let is_at_risk = |span| outputs.iter().any(|it| it.overlaps(span)) && !is_in_place(span);
    match input.dense().is_some_and(is_at_risk) {
        true => operands.add_packed(vec![input], Access::Read),
        false => operands.add(input, Access::Read),
    }
}
