//! Random tensors.

use fastrand::Rng;
use ferrule_ir::numeric::from_f64;
use ferrule_ir::{ElementType, Literal, Shape};

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Any type, and half the time a common one.
pub fn any_type(rng: &mut Rng) -> ElementType {
    use ElementType::{BF16, F16, F32, F64, S32, S64};
    let all = rng.bool();
    one_of(rng, if all { ElementType::ALL } else { &[F32, F32, F64, BF16, F16, S32, S64] })
}

/// A tensor whose elements, or their parts, are the nearest to what `value` returns.
pub fn tensor(element: ElementType, dims: &[usize], mut value: impl FnMut() -> f64) -> Literal {
    let (shape, part) = (Shape::new(element, dims), element.real_part());
    let mut next = || u128::from(from_f64(part, value()));
    let count = shape.element_count();
    let bits = (0..count).map(|_| next() | if part == element { 0 } else { next() << part.bits() });
    Literal::from_bits(shape, bits)
}

/// Random bits, with many zeros, infinities, NaNs and ties among them.
pub fn awkward(rng: &mut Rng, element: ElementType, dims: &[usize]) -> Literal {
    const COMMON: [f64; 8] = [0.0, -0.0, 1.0, -2.0, f64::NAN, -f64::NAN, f64::INFINITY, -1e300];
    let (shape, part) = (Shape::new(element, dims), element.real_part());
    let (share, low_bits_only) = (one_of(rng, &[0, 2, 40, 250]), rng.u8(..4) == 0);
    let mut next = || {
        u128::from(match rng.u8(..) {
            draw if draw < share => from_f64(part, one_of(rng, &COMMON)),
            _ => {
                rng.u64(..)
                    >> (64 - if low_bits_only { part.bits().div_ceil(3) } else { part.bits() })
            }
        })
    };
    let count = shape.element_count();
    let bits = (0..count).map(|_| next() | if part == element { 0 } else { next() << part.bits() });
    Literal::from_bits(shape, bits)
}

/// Small integers, whose sums are exact in any order.
pub fn small(rng: &mut Rng, element: ElementType, dims: &[usize]) -> Literal {
    tensor(element, dims, || rng.i8(-3..=4).into())
}

pub fn uniform(rng: &mut Rng, element: ElementType, dims: &[usize]) -> Literal {
    tensor(element, dims, || 2.0 * rng.f64() - 1.0)
}
