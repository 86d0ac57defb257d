//! Fourier transforms over the last axes, one axis at a time.

mod real;

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::ElementType;
use ferrule_ir::op::FftKind;
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner, FftPlannerScalar};
use smallvec::SmallVec;

use crate::support::Planner;
use crate::support::columns::Columns;
use crate::support::tasks::{Tasks, blocks, nanoseconds, whole_lines};
use crate::support::vector::vectorized;
use real::RealTransform;

/// Short rows are transformed about this many elements at a time.
const BATCH: usize = 512;

/// Columns are copied out this many at a time.
const COLUMNS: usize = 16;

enum Step<T> {
    /// Complex rows.
    Rows,
    /// Complex lines whose elements are this far apart.
    Columns(usize),
    FromReal(RealTransform<T>),
    ToReal(RealTransform<T>),
}

/// The transforms along one axis. A task's items are batches of lines.
struct Pass<T> {
    step: Step<T>,
    fft: Arc<dyn Fft<T>>,
    /// What to multiply by, in the last pass of an inverse.
    scale: Option<T>,
    lines: usize,
    /// The lines that are transformed together, in a buffer that starts each thread's scratch.
    batch: usize,
    /// The elements of scratch that `fft` needs after that.
    workspace: usize,
    tasks: Tasks,
}

struct Transform<T> {
    passes: SmallVec<[Pass<T>; 1]>,
    /// The threads' scratch.
    threads_bytes: usize,
    /// What follows it: the spectrum on its way to a real result, which is too small to hold it.
    spectrum_bytes: usize,
    isa: Isa,
}

pub fn plan(planner: &Planner<'_>, kind: FftKind, lengths: &[usize]) -> Result<Box<dyn Kernel>> {
    // The library's tables, which it cannot fail to allocate, are at most about this large.
    let longest = lengths.iter().copied().max().unwrap_or(0);
    if longest > 1 << 20 && Vec::<[Complex<f64>; 8]>::new().try_reserve(longest).is_err() {
        return Err(Error::resource_exhausted(format!("no memory for an fft of length {longest}")));
    }
    match planner.result(0).element().real_part() {
        ElementType::F32 => Ok(Box::new(Transform::<f32>::new(planner, kind, lengths))),
        ElementType::F64 => Ok(Box::new(Transform::<f64>::new(planner, kind, lengths))),
        other => Err(Error::unimplemented(format!("fft of {other}"))),
    }
}

fn number<T: FftNum>(value: f64) -> T {
    T::from_f64(value).expect("every f64 has a nearest float")
}

impl<T: FftNum> Transform<T> {
    fn new(planner: &Planner<'_>, kind: FftKind, lengths: &[usize]) -> Self {
        let isa = planner.target.isa;
        let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut library: Box<dyn FnMut(usize) -> Arc<dyn Fft<T>>> =
            if isa == Isa::Portable && cfg!(target_arch = "x86_64") {
                let mut library = FftPlannerScalar::new();
                Box::new(move |length| library.plan_fft(length, direction))
            } else {
                let mut library = FftPlanner::new();
                Box::new(move |length| library.plan_fft(length, direction))
            };

        let spectrum = if kind == FftKind::Irfft { planner.operand(0) } else { planner.result(0) };
        let (strides, first) = (spectrum.strides(), spectrum.rank() - lengths.len());
        let mut passes: SmallVec<[Pass<T>; 1]> = SmallVec::new();
        for (axis, &length) in (first..spectrum.rank()).zip(lengths).rev() {
            let step = match kind {
                _ if axis + 1 < spectrum.rank() => Step::Columns(strides[axis]),
                FftKind::Fft | FftKind::Ifft => Step::Rows,
                FftKind::Rfft => Step::FromReal(RealTransform::new(length)),
                FftKind::Irfft => Step::ToReal(RealTransform::new(length)),
            };
            let lines = spectrum.element_count() / spectrum.dims()[axis];
            let (fft, least) = match &step {
                Step::Rows => (library(length), 1),
                Step::Columns(_) => (library(length), COLUMNS),
                Step::FromReal(real) | Step::ToReal(real) => (library(real.complex_length()), 1),
            };
            let batch = (BATCH / fft.len()).max(least).min(lines);
            let workspace = fft.get_inplace_scratch_len().max(fft.get_immutable_scratch_len());
            let each = 0.04 * (size_of::<T>() * fft.len()) as f64 * f64::from(length.ilog2() + 2);
            // Tasks take whole batches: the library's results may depend on a line's place in one.
            let tasks = Tasks::new(lines.div_ceil(batch), nanoseconds(lines, each), planner.target)
                .with_scratch((batch * fft.len() + workspace) * size_of::<Complex<T>>());
            passes.push(Pass { step, fft, scale: None, lines, batch, workspace, tasks });
        }
        if kind == FftKind::Irfft {
            passes.reverse();
        }
        if let Some(last) = passes.last_mut().filter(|_| inverse) {
            last.scale = Some(number(1.0 / lengths.iter().map(|&n| n as f64).product::<f64>()));
        }
        let staged = kind == FftKind::Irfft && passes.len() > 1;
        Self {
            threads_bytes: passes.iter().map(|pass| pass.tasks.scratch_bytes()).max().unwrap_or(0),
            spectrum_bytes: if staged { whole_lines(spectrum.byte_size()) } else { 0 },
            passes,
            isa,
        }
    }
}

impl<T: FftNum> Kernel for Transform<T> {
    fn scratch_bytes(&self) -> usize {
        self.threads_bytes.saturating_add(self.spectrum_bytes)
    }

    fn cost(&self) -> u64 {
        self.passes.iter().map(|pass| pass.tasks.cost()).fold(0, u64::saturating_add)
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let mut from = call.inputs[0].cast::<T>();
        for pass in &self.passes {
            let staged = self.spectrum_bytes > 0 && matches!(pass.step, Step::Columns(_));
            let to = if staged {
                call.scratch.wrapping_add(self.threads_bytes)
            } else {
                call.outputs[0]
            };
            // SAFETY: each line has its own elements, and only passes over columns work in place.
            unsafe {
                pass.tasks.run(call, &|batches, scratch| {
                    let lines =
                        batches.start * pass.batch..pass.lines.min(batches.end * pass.batch);
                    for lines in blocks(lines, pass.batch) {
                        pass.run(self.isa, from, to.cast(), lines, scratch.cast());
                    }
                })?;
            }
            from = to.cast();
        }
        Ok(())
    }
}

impl<T: FftNum> Pass<T> {
    /// Transforms one batch.
    unsafe fn run(
        &self,
        isa: Isa,
        from: *const T,
        to: *mut T,
        lines: Range<usize>,
        scratch: *mut Complex<T>,
    ) {
        let (fft, length, count) = (&*self.fft, self.fft.len(), lines.len());
        let (complex_from, complex_to) = (from.cast::<Complex<T>>(), to.cast::<Complex<T>>());
        // SAFETY: the caller vouches for the lines, and the scratch is as the plan asked.
        unsafe {
            let (buffer, workspace) = from_raw_parts_mut(scratch, count * length + self.workspace)
                .split_at_mut(count * length);
            match &self.step {
                Step::Rows => {
                    let input =
                        from_raw_parts(complex_from.add(lines.start * length), count * length);
                    let output =
                        from_raw_parts_mut(complex_to.add(lines.start * length), input.len());
                    fft.process_immutable_with_scratch(input, output, workspace);
                    self.rescale(isa, output);
                }
                &Step::Columns(inner) => {
                    let columns = Columns { length, inner };
                    columns.read(lines.clone(), complex_from, buffer.as_mut_ptr());
                    fft.process_with_scratch(buffer, workspace);
                    self.rescale(isa, buffer);
                    columns.write(lines, complex_to, buffer.as_ptr());
                }
                Step::FromReal(real) => {
                    let (n, bins) = (real.length, real.bins());
                    let input = from_raw_parts(from.add(lines.start * n), count * n);
                    let output =
                        from_raw_parts_mut(complex_to.add(lines.start * bins), count * bins);
                    real.forward(isa, fft, input, output, [buffer, workspace]);
                }
                Step::ToReal(real) => {
                    let (n, bins) = (real.length, real.bins());
                    let input = from_raw_parts(complex_from.add(lines.start * bins), count * bins);
                    let output = from_raw_parts_mut(to.add(lines.start * n), count * n);
                    let scale = self.scale.unwrap_or(T::one());
                    real.inverse(isa, fft, input, output, scale, [buffer, workspace]);
                }
            }
        }
    }

    fn rescale(&self, isa: Isa, values: &mut [Complex<T>]) {
        if let Some(scale) = self.scale {
            vectorized!(isa, {
                for value in values {
                    *value = value.scale(scale);
                }
            });
        }
    }
}
