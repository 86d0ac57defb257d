//! Transforms of real rows, through complex ones.
//!
//! A row of even length is read as half as many complex numbers. The spectra of its even and odd
//! elements are the symmetric and antisymmetric parts of their transform.

use std::f64::consts::TAU;

use ferrule_cpu_base::Isa;
use num_complex::Complex;
use rustfft::{Fft, FftNum};

use super::number;
use crate::support::vector::vectorized;

pub struct RealTransform<T> {
    pub length: usize,
    /// The real and imaginary parts of `-i exp(-2 pi i k / length)`, for `k` from 1 to `length / 4`.
    twiddles: [Vec<T>; 2],
}

/// A buffer for the complex rows, and the library's workspace.
pub type Scratch<'a, T> = [&'a mut [Complex<T>]; 2];

impl<T: FftNum> RealTransform<T> {
    pub fn new(length: usize) -> Self {
        let count = if length.is_multiple_of(2) { length / 4 } else { 0 };
        let twiddle = |k: usize| {
            let (sin, cos) = (TAU * k as f64 / length as f64).sin_cos();
            (number::<T>(-sin), number::<T>(if 4 * k == length { 0.0 } else { -cos }))
        };
        let (real, imaginary) = (1..=count).map(twiddle).unzip();
        Self { length, twiddles: [real, imaginary] }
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
        vectorized!(isa, {
            for (spectrum, row) in spectra.zip(buffer.chunks_exact(half)) {
                spectrum[0] = (row[0].re + row[0].im).into();
                spectrum[half] = (row[0].re - row[0].im).into();
                self.untangle::<false>(&row[1..], &mut spectrum[1..half], scale);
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
        let (half, rows) = (bins - 1, &mut *buffer);
        vectorized!(isa, {
            for (spectrum, row) in spectra.zip(rows.chunks_exact_mut(half)) {
                let (first, last) = (spectrum[0].re, spectrum[half].re);
                row[0] = Complex::new(first + last, first - last).scale(scale);
                self.untangle::<true>(&spectrum[1..half], &mut row[1..], scale);
            }
        });
        // SAFETY: a complex number is two `T`s, aligned as one.
        let pairs =
            unsafe { std::slice::from_raw_parts_mut(output.as_mut_ptr().cast(), buffer.len()) };
        fft.process_immutable_with_scratch(buffer, pairs, workspace);
    }

    /// Goes between the two spectra, less their ends, a bin and its mirror image at a time.
    #[inline(always)]
    fn untangle<const INVERSE: bool>(&self, from: &[Complex<T>], to: &mut [Complex<T>], scale: T) {
        let (count, pairs) = (from.len(), from.len() / 2);
        let [real, imaginary] = &self.twiddles;
        let butterfly = |a: Complex<T>, b: Complex<T>, re: T, im: T| {
            let even = (a + b.conj()).scale(scale);
            let odd =
                (a - b.conj()).scale(scale) * Complex::new(re, if INVERSE { -im } else { im });
            (even + odd, (even - odd).conj())
        };
        if count % 2 == 1 {
            to[pairs] = butterfly(from[pairs], from[pairs], real[pairs], imaginary[pairs]).0;
        }
        let (front, back) = to.split_at_mut(count - pairs);
        let (front, back, real, imaginary) =
            (&mut front[..pairs], &mut back[..pairs], &real[..pairs], &imaginary[..pairs]);
        let (first, last) = (&from[..pairs], &from[count - pairs..][..pairs]);
        for k in 0..pairs {
            let mirror = pairs - 1 - k;
            (front[k], back[mirror]) = butterfly(first[k], last[mirror], real[k], imaginary[k]);
        }
    }
}
