//! Converting runs of elements to and from the types that products are summed in.

use ferrule_ir::{ElementType, numeric};

use crate::vector::{widen_bf16, widen_f16};

/// Elements to be converted. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Run {
    pub from: *const u8,
    pub from_stride: isize,
    pub to: *mut u8,
    pub to_stride: isize,
    pub count: usize,
}

/// Converts a [`Run`], whose ends must be valid, aligned and apart.
pub struct Converter {
    run: Box<dyn Fn(Run) + Send + Sync>,
    /// Roughly, for each element.
    pub cycles: f64,
}

/// Whether a sum in `to` may read or write elements of `from` as its own.
pub fn same_bits(from: ElementType, to: ElementType) -> bool {
    from == to || (from.is_integer() && to.is_integer() && from.bits() == to.bits())
}

impl Converter {
    /// Converts between real types, of which one is f32, f64, i32 or i64.
    pub fn new(from: ElementType, to: ElementType) -> Self {
        use ElementType::*;
        match (from, to) {
            _ if same_bits(from, to) && to.size() == 4 => Self::quick(|bits: u32| bits),
            _ if same_bits(from, to) => Self::quick(|bits: u64| bits),
            (BF16, F32) => Self::quick(widen_bf16),
            (F16, F32) => Self::quick(widen_f16),
            (F32, BF16) => Self::quick(narrow_bf16),
            (F32, F16) => Self::quick(narrow_f16),
            (F32, F64) => Self::quick(|value: f32| f64::from(value)),
            (S8, S32) => Self::quick(|value: i8| i32::from(value)),
            (S16, S32) => Self::quick(|value: i16| i32::from(value)),
            (U16, S32) => Self::quick(|value: u16| i32::from(value)),
            (S32, S8 | U8) => Self::quick(|value: u32| value as u8),
            (S32, S16 | U16) => Self::quick(|value: u32| value as u16),
            (S32, Pred) => Self::quick(|count: u32| u8::from(count != 0)),
            _ if from.size() == 1 && to.size() == 4 => {
                let table: [u32; 256] =
                    std::array::from_fn(|bits| convert(from, to, bits as u64) as u32);
                Self { cycles: 1.0, ..Self::quick(move |bits: u8| table[usize::from(bits)]) }
            }
            _ => Self { run: Box::new(move |run| convert_any(from, to, run)), cycles: 30.0 },
        }
    }

    /// Negates f32 or f64.
    pub fn negating(element: ElementType) -> Self {
        match element {
            ElementType::F32 => Self::quick(|value: f32| -value),
            _ => Self::quick(|value: f64| -value),
        }
    }

    /// # Safety
    /// Both ends of the run must be valid for their types, aligned and apart.
    #[inline]
    pub unsafe fn run(&self, run: Run) {
        (self.run)(run);
    }

    fn quick<T: Copy, U>(function: impl Fn(T) -> U + Send + Sync + 'static) -> Self {
        let run = move |Run { from, from_stride, to, to_stride, count }: Run| {
            let contiguous =
                from_stride == size_of::<T>() as isize && to_stride == size_of::<U>() as isize;
            // SAFETY: only `Converter::run` calls this, and its caller vouches for the run.
            unsafe {
                if contiguous {
                    let from = std::slice::from_raw_parts(from.cast::<T>(), count);
                    for (index, &value) in from.iter().enumerate() {
                        to.cast::<U>().add(index).write(function(value));
                    }
                } else {
                    for index in 0..count as isize {
                        let value = from.offset(index * from_stride).cast::<T>().read();
                        to.offset(index * to_stride).cast::<U>().write(function(value));
                    }
                }
            }
        };
        Self { run: Box::new(run), cycles: 0.4 }
    }
}

fn convert(from: ElementType, to: ElementType, bits: u64) -> u64 {
    if from.is_float() {
        numeric::from_f64(to, numeric::to_f64(from, bits))
    } else {
        numeric::from_integer(to, numeric::to_integer(from, bits))
    }
}

fn convert_any(from: ElementType, to: ElementType, run: Run) {
    for index in 0..run.count as isize {
        let mut bytes = [0; 8];
        // SAFETY: only `Converter::run` calls this, and its caller vouches for the run. No real
        // type has more than eight bytes.
        unsafe {
            run.from
                .offset(index * run.from_stride)
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), from.size());
            bytes = convert(from, to, u64::from_le_bytes(bytes)).to_le_bytes();
            run.to
                .offset(index * run.to_stride)
                .copy_from_nonoverlapping(bytes.as_ptr(), to.size());
        }
    }
}

fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
}

fn narrow_f16(value: f32) -> u16 {
    const LEAST_NORMAL: u32 = (127 - 14) << 23;
    const OVERFLOW: u32 = (127 + 16) << 23;
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let narrowed = match magnitude {
        // The last place of 0.5 is worth f16's least subnormal, so the addition does the rounding.
        ..LEAST_NORMAL => (value.abs() + 0.5).to_bits() - 0.5_f32.to_bits(),
        LEAST_NORMAL..OVERFLOW => {
            (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13
        }
        _ if value.is_nan() => 0x7e00,
        _ => 0x7c00,
    };
    (sign | narrowed) as u16
}

#[cfg(test)]
mod tests {
    use ferrule_ir::ElementType::{BF16, F16, F32};

    use super::*;

    #[test]
    fn half_precision_follows_the_definition() {
        type Pair = (fn(u16) -> f32, fn(f32) -> u16);
        let formats: [(_, Pair); 2] =
            [(BF16, (widen_bf16, narrow_bf16)), (F16, (widen_f16, narrow_f16))];
        for (element, (widen, narrow)) in formats {
            for bits in 0..=u16::MAX {
                let value = numeric::to_f64(element, bits.into()) as f32;
                if value.is_nan() {
                    assert!(widen(bits).is_nan() && widen(narrow(value)).is_nan());
                    continue;
                }
                assert_eq!(widen(bits).to_bits(), value.to_bits());
                let halfway = value.midpoint(widen(bits.wrapping_add(1)));
                for near in [value, value * 1.0003, halfway.next_down(), halfway, halfway.next_up()]
                {
                    let expected = convert(F32, element, near.to_bits().into());
                    assert!(
                        near.is_nan() || u64::from(narrow(near)) == expected,
                        "{near:e} as {element}"
                    );
                }
            }
        }
    }
}
