//! The few vector operations that every routine is written in.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod portable;

pub use ferrule_cpu_base::prefetch_line as prefetch;

/// The most lanes of any [`Rearrange`] vector.
pub const MOST_LANES: usize = 8;

/// A type that products are summed in. Integers wrap.
pub trait Scalar: Copy + Default {
    fn add(self, other: Self) -> Self;

    /// `self * factor + addend`, fused only where every processor of the architecture can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
}

macro_rules! scalars {
    ($($float:ty, $integer:ty;)*) => {$(
        impl Scalar for $float {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                if cfg!(target_arch = "aarch64") {
                    <$float>::mul_add(self, factor, addend)
                } else {
                    self * factor + addend
                }
            }
        }

        impl Scalar for $integer {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                self.wrapping_mul(factor).wrapping_add(addend)
            }
        }
    )*};
}

scalars! { f32, i32; f64, i64; }

/// A loop to be compiled for the instructions of `V`.
pub trait Routine<V> {
    type Arguments<'a>;

    /// Must be `inline(always)`, as must all that it calls, to get those instructions.
    ///
    /// # Safety
    /// The processor must have them, and the arguments must be as their fields say.
    unsafe fn run(arguments: &Self::Arguments<'_>);
}

/// A register of scalars.
///
/// Every method needs a processor that has the register, and pointers that are aligned to a scalar
/// and valid for the lanes that it touches.
pub trait Vector: Copy {
    type Scalar: Scalar;
    const LANES: usize;
    const BYTES: usize = size_of::<Self>();

    /// Runs a routine with this vector's instructions turned on.
    unsafe fn enter<R: Routine<Self>>(arguments: &R::Arguments<'_>);

    unsafe fn zero() -> Self;
    /// One scalar in every lane.
    unsafe fn splat(from: *const u8) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
}

/// A vector whose lanes can be handled apart.
pub trait Rearrange: Vector {
    /// Loads from 1 to `LANES` lanes, and clears the rest.
    unsafe fn load_first(from: *const u8, count: usize) -> Self;
    /// Stores from 1 to `LANES` lanes.
    unsafe fn store_first(self, to: *mut u8, count: usize);
    unsafe fn sum(self) -> Self::Scalar;
    /// Transposes the square of the first `LANES` rows.
    unsafe fn transpose(rows: &mut [Self; MOST_LANES]);
}

/// A way that an operand is stored, and how to read it as `V`. The needs are those of [`Vector`].
pub trait Source<V: Rearrange> {
    /// The bytes in an element.
    const SIZE: usize;

    unsafe fn scalar(from: *const u8) -> V::Scalar;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> V {
        // SAFETY: the caller vouches for all the lanes.
        unsafe { Self::load_first(from, V::LANES) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> V {
        let mut lanes = [V::Scalar::default(); MOST_LANES];
        // SAFETY: the caller vouches for `count` elements, and `lanes` holds a whole vector.
        unsafe {
            for (index, lane) in lanes[..count].iter_mut().enumerate() {
                *lane = Self::scalar(from.add(index * Self::SIZE));
            }
            V::load(lanes.as_ptr().cast())
        }
    }
}

/// Elements that are already scalars of the vector.
pub struct Native;
/// bf16 elements, read as f32.
pub struct Bf16;
/// f16 elements, read as f32.
pub struct F16;

impl<V: Rearrange> Source<V> for Native {
    const SIZE: usize = size_of::<V::Scalar>();

    #[inline(always)]
    unsafe fn scalar(from: *const u8) -> V::Scalar {
        // SAFETY: the caller vouches for the element.
        unsafe { from.cast::<V::Scalar>().read() }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> V {
        // SAFETY: the needs are the same.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> V {
        // SAFETY: the needs are the same.
        unsafe { V::load_first(from, count) }
    }
}

#[inline(always)]
pub fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Free of branches and tables, so that loops of it become vector code.
#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let widened = match magnitude {
        ..0x400 => (magnitude as f32 / (1 << 24) as f32).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + ((127 - 15) << 23),
        _ => magnitude << 13 | 0x7f80_0000,
    };
    f32::from_bits(sign | widened)
}
