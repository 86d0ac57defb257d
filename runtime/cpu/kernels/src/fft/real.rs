//! Transforms of real rows, through complex ones.
//!
//! A row of even length is read as half as many complex numbers. The spectra of its even and odd
//! elements are the symmetric and antisymmetric parts of their transform.

use std::f64::consts::TAU;

use ferrule_cpu_base::Isa;
use num_complex::Complex;
use rustfft::{Fft, FftNum};

use super::number;
use crate::support::vector::{prefetch, vectorized};

pub struct RealTransform<T> {
    pub length: usize,
    /// `-i exp(-2 pi i k / length)`, for `k` from 1 to `length / 4`.
    twiddles: Vec<Complex<T>>,
}

/// A buffer for the complex rows, and the library's workspace.
pub type Scratch<'a, T> = [&'a mut [Complex<T>]; 2];

impl<T: FftNum> RealTransform<T> {
    pub fn new(length: usize) -> Self {
        let count = if length.is_multiple_of(2) { length / 4 } else { 0 };
        let twiddle = |k: usize| {
            let (sin, cos) = (TAU * k as f64 / length as f64).sin_cos();
            Complex::new(number(-sin), number(if 4 * k == length { 0.0 } else { -cos }))
        };
        Self { length, twiddles: (1..=count).map(twiddle).collect() }
    }

    pub fn complex_length(&self) -> usize {
        if self.length.is_multiple_of(2) { self.length / 2 } else { self.length }
    }

    /// The length of a row's spectrum.
    pub fn bins(&self) -> usize {
        self.length / 2 + 1
    }

    pub fn forward(
        &self,
        isa: Isa,
        fft: &dyn Fft<T>,
        input: &[T],
        output: &mut [Complex<T>],
        [buffer, workspace]: Scratch<'_, T>,
    ) {
        let (bins, spectra) = (self.bins(), output.chunks_exact_mut(self.bins()));
        if !self.length.is_multiple_of(2) {
            buffer.iter_mut().zip(input).for_each(|(to, &from)| *to = from.into());
            fft.process_with_scratch(buffer, workspace);
            for (spectrum, row) in spectra.zip(buffer.chunks_exact(self.length)) {
                spectrum.copy_from_slice(&row[..bins]);
                spectrum[0].im = T::zero();
            }
            return;
        }
        // SAFETY: a complex number is two `T`s, aligned as one.
        let pairs = unsafe { std::slice::from_raw_parts(input.as_ptr().cast(), input.len() / 2) };
        fft.process_immutable_with_scratch(pairs, buffer, workspace);
        let (half, scale) = (bins - 1, number::<T>(0.5));
        let mut next = input.as_ptr_range().end;
        vectorized!(isa, {
            for (spectrum, row) in spectra.zip(buffer.chunks_exact(half)) {
                spectrum[0] = (row[0].re + row[0].im).into();
                spectrum[half] = (row[0].re - row[0].im).into();
                self.untangle::<false>(isa, next.cast(), &row[1..], &mut spectrum[1..half], scale);
                next = next.wrapping_add(self.length);
            }
        });
    }

    /// As in XLA and NumPy, the imaginary parts that a real row's spectrum cannot have are ignored.
    pub fn inverse(
        &self,
        isa: Isa,
        fft: &dyn Fft<T>,
        input: &[Complex<T>],
        output: &mut [T],
        scale: T,
        [buffer, workspace]: Scratch<'_, T>,
    ) {
        let (bins, spectra) = (self.bins(), input.chunks_exact(self.bins()));
        if !self.length.is_multiple_of(2) {
            for (spectrum, row) in spectra.zip(buffer.chunks_exact_mut(self.length)) {
                row[0] = spectrum[0].re.into();
                for k in 1..bins {
                    (row[k], row[self.length - k]) = (spectrum[k], spectrum[k].conj());
                }
            }
            fft.process_with_scratch(buffer, workspace);
            output.iter_mut().zip(buffer).for_each(|(to, from)| *to = from.re * scale);
            return;
        }
        let (half, rows, mut next) = (bins - 1, &mut *buffer, input.as_ptr_range().end);
        vectorized!(isa, {
            for (spectrum, row) in spectra.zip(rows.chunks_exact_mut(half)) {
                let (first, last) = (spectrum[0].re, spectrum[half].re);
                row[0] = Complex::new(first + last, first - last).scale(scale);
                self.untangle::<true>(isa, next.cast(), &spectrum[1..half], &mut row[1..], scale);
                next = next.wrapping_add(bins);
            }
        });
        // SAFETY: a complex number is two `T`s, aligned as one.
        let pairs =
            unsafe { std::slice::from_raw_parts_mut(output.as_mut_ptr().cast(), buffer.len()) };
        fft.process_immutable_with_scratch(buffer, pairs, workspace);
    }

    /// Goes between the two spectra, less their ends, a bin and its mirror image at a time. It
    /// meanwhile fetches the `next` input, for which the library's strided reads would wait.
    #[inline(always)]
    fn untangle<const INVERSE: bool>(
        &self,
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))] isa: Isa,
        next: *const u8,
        from: &[Complex<T>],
        to: &mut [Complex<T>],
        scale: T,
    ) {
        let done = match (&scale as &dyn std::any::Any).downcast_ref::<f32>() {
            #[cfg(target_arch = "x86_64")]
            Some(&scale) if isa != Isa::Portable => {
                let count = from.len();
                assert!(to.len() == count && self.twiddles.len() >= count / 2);
                let (twiddles, from) = (self.twiddles.as_ptr().cast(), from.as_ptr().cast());
                let to = to.as_mut_ptr().cast();
                // SAFETY: `T` is `f32`, the lengths were checked, and the processor has AVX2.
                unsafe { untangle_f32::<INVERSE>(twiddles, next, from, to, count, scale) }
            }
            _ => {
                prefetch(next, size_of_val(from));
                0
            }
        };
        let rest = done..from.len() - done;
        let (from, to, twiddles) = (&from[rest.clone()], &mut to[rest], &self.twiddles[done..]);
        let (count, pairs) = (from.len(), from.len() / 2);
        let butterfly = |a: Complex<T>, b: Complex<T>, twiddle: Complex<T>| {
            let even = (a + b.conj()).scale(scale);
            let odd = (a - b.conj()).scale(scale) * if INVERSE { twiddle.conj() } else { twiddle };
            (even + odd, (even - odd).conj())
        };
        if count % 2 == 1 {
            to[pairs] = butterfly(from[pairs], from[pairs], twiddles[pairs]).0;
        }
        let (front, back) = to.split_at_mut(count - pairs);
        let (front, back, twiddles) = (&mut front[..pairs], &mut back[..pairs], &twiddles[..pairs]);
        let (first, last) = (&from[..pairs], &from[count - pairs..][..pairs]);
        for k in 0..pairs {
            let mirror = pairs - 1 - k;
            (front[k], back[mirror]) = butterfly(first[k], last[mirror], twiddles[k]);
        }
    }
}

/// Untangles four pairs at a time from both ends of `count` bins, and says how many pairs it did.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn untangle_f32<const INVERSE: bool>(
    twiddles: *const f32,
    next: *const u8,
    from: *const f32,
    to: *mut f32,
    count: usize,
    scale: f32,
) -> usize {
    use std::arch::x86_64::*;

    use crate::support::vector::{CACHE_LINE, prefetch_line};

    let (signs, scale) = (_mm256_castpd_ps(_mm256_set1_pd(-0.0)), _mm256_set1_ps(scale));
    let mirrored_conjugate = |bins| {
        _mm256_xor_ps(
            signs,
            _mm256_castpd_ps(_mm256_permute4x64_pd::<0b00_01_10_11>(_mm256_castps_pd(bins))),
        )
    };
    for step in 0..count / 8 {
        prefetch_line(next.wrapping_add(step * CACHE_LINE));
        prefetch_line(to.wrapping_add(2 * count + step * 16).cast());
        let (front, back) = (8 * step, 2 * count - 8 * (step + 1));
        // SAFETY: both groups of four lie within the bins, and the caller vouches for the twiddles.
        unsafe {
            let (a, b) = (
                _mm256_loadu_ps(from.add(front)),
                mirrored_conjugate(_mm256_loadu_ps(from.add(back))),
            );
            let (even, odd) = (
                _mm256_mul_ps(_mm256_add_ps(a, b), scale),
                _mm256_mul_ps(_mm256_sub_ps(a, b), scale),
            );
            let twiddle = _mm256_loadu_ps(twiddles.add(front));
            let real = _mm256_moveldup_ps(twiddle);
            let cross =
                _mm256_mul_ps(_mm256_permute_ps::<0b10_11_00_01>(odd), _mm256_movehdup_ps(twiddle));
            let odd = if INVERSE {
                _mm256_fmsubadd_ps(odd, real, cross)
            } else {
                _mm256_fmaddsub_ps(odd, real, cross)
            };
            _mm256_storeu_ps(to.add(front), _mm256_add_ps(even, odd));
            _mm256_storeu_ps(to.add(back), mirrored_conjugate(_mm256_sub_ps(even, odd)));
        }
    }
    count / 8 * 4
}
