//! Narrow elements to and from the 32-bit types that kernels compute in.

use ferrule_cpu_base::Isa;
use ferrule_ir::numeric::{from_f64, to_f64};
use ferrule_ir::{ElementClass, ElementType};

use super::half::{Bf16, F16, Half};
use super::vector::vectorized;

/// The type in which to compute with `element`.
pub fn wide_type(element: ElementType) -> ElementType {
    match element.class() {
        _ if element.size() >= 4 => element,
        ElementClass::Float => ElementType::F32,
        ElementClass::Signed => ElementType::S32,
        _ => ElementType::U32,
    }
}

/// Converts `count` elements of under 32 bits to their [`wide_type`].
///
/// # Safety
/// Both pointers must be valid for that many elements, and must not overlap.
pub unsafe fn widen(isa: Isa, element: ElementType, to: *mut u8, from: *const u8, count: usize) {
    let (spare, signed) = (32 - element.bits(), element.class() == ElementClass::Signed);
    let extend = move |bits: u32| {
        if signed { ((bits << spare) as i32 >> spare) as u32 } else { bits << spare >> spare }
    };
    // SAFETY: each arm names the types of `element` and of its wide type.
    unsafe {
        match element {
            ElementType::BF16 => map(isa, to, from, count, Bf16::widen),
            ElementType::F16 => map(isa, to, from, count, F16::widen),
            ElementType::Pred => map(isa, to, from, count, |byte: u8| u32::from(byte != 0)),
            _ if element.is_float() => {
                map(isa, to, from, count, |bits: u8| to_f64(element, bits.into()) as f32);
            }
            _ if element.size() == 1 => map(isa, to, from, count, |bits: u8| extend(bits.into())),
            _ => map(isa, to, from, count, |bits: u16| extend(bits.into())),
        }
    }
}

/// Converts `count` elements back from their [`wide_type`]. Floats round and integers wrap.
///
/// # Safety
/// Both pointers must be valid for that many elements, and must not overlap.
pub unsafe fn narrow(isa: Isa, element: ElementType, to: *mut u8, from: *const u8, count: usize) {
    // SAFETY: each arm names the types of `element` and of its wide type.
    unsafe {
        match element {
            ElementType::BF16 => map(isa, to, from, count, Bf16::round),
            ElementType::F16 => map(isa, to, from, count, F16::round),
            _ if element.is_float() => {
                map(isa, to, from, count, |value: f32| from_f64(element, value.into()) as u8);
            }
            _ => truncate(isa, element, to, from, count),
        }
    }
}

/// Makes narrow elements of the low bits of `count` 32-bit words.
///
/// # Safety
/// Both pointers must be valid for that many elements, and must not overlap.
pub unsafe fn truncate(isa: Isa, element: ElementType, to: *mut u8, from: *const u8, count: usize) {
    let mask = (1 << element.bits()) - 1;
    // SAFETY: each arm writes elements of the right size.
    unsafe {
        match element.size() {
            1 => map(isa, to, from, count, move |bits: u32| (bits & mask) as u8),
            _ => map(isa, to, from, count, |bits: u32| bits as u16),
        }
    }
}

unsafe fn map<A, B>(
    isa: Isa,
    to: *mut u8,
    from: *const u8,
    count: usize,
    convert: impl Fn(A) -> B,
) {
    let (to, from) = (to.cast::<B>(), from.cast::<A>());
    vectorized!(isa, {
        for at in 0..count {
            // SAFETY: the caller vouches for `count` elements of each.
            unsafe { to.add(at).write(convert(from.add(at).read())) };
        }
    });
}
