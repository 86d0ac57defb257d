//! Which elements each window holds.

use std::ops::Range;

use ferrule_ir::Shape;
use ferrule_ir::op::WindowAxis;
use smallvec::SmallVec;

/// A window's way along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub input: usize,
    pub output: usize,
    pub size: usize,
    pub stride: usize,
    /// The operand's stride along this axis.
    pub inner: usize,
    pad_low: i64,
    base_dilation: usize,
    window_dilation: usize,
}

/// The elements that a window holds along one axis, as offsets in the operand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Taps {
    pub first: usize,
    pub count: usize,
    pub step: usize,
}

/// The direction of windows that each hold one element more than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    Forward,
    Backward,
}

impl Slide {
    /// An axis along which each window holds the element at its own position.
    pub fn trivial(length: usize) -> Self {
        Self {
            input: length,
            output: length,
            size: 1,
            stride: 1,
            inner: 1,
            pad_low: 0,
            base_dilation: 1,
            window_dilation: 1,
        }
    }

    fn keeps_positions(&self) -> bool {
        self.input == self.output && (self.stride, self.base_dilation) == (1, 1)
    }

    pub fn is_trivial(&self) -> bool {
        self.keeps_positions() && self.size == 1 && self.pad_low == 0
    }

    pub fn as_scan(&self) -> Option<Scan> {
        if !self.keeps_positions() || self.window_dilation != 1 || self.size < self.input.max(2) {
            return None;
        }
        match usize::try_from(self.pad_low).ok()? {
            0 => Some(Scan::Backward),
            pad => (pad == self.size - 1).then_some(Scan::Forward),
        }
    }

    /// The most elements that a window holds.
    pub fn most_taps(&self) -> usize {
        self.size.min(self.input)
    }

    /// The windows that meet no padding and no hole.
    pub fn interior(&self) -> Range<usize> {
        let span = (self.size as i128 - 1) * self.window_dilation as i128;
        let last_start = self.input as i128 - 1 - span + i128::from(self.pad_low);
        if self.base_dilation > 1 || last_start < 0 {
            return 0..0;
        }
        let end = (last_start / self.stride as i128 + 1).min(self.output as i128) as usize;
        (self.pad_low.max(0) as usize).div_ceil(self.stride).min(end)..end
    }

    /// The elements in the window at `position`.
    #[inline]
    pub fn taps(&self, position: usize) -> Taps {
        let start = position as i128 * self.stride as i128 - i128::from(self.pad_low);
        if (self.base_dilation, self.window_dilation) != (1, 1) {
            return self.dilated_taps(start);
        }
        let within = |at: i128| at.clamp(0, self.input as i128) as usize;
        let (first, end) = (within(start), within(start + self.size as i128));
        Taps { first: first * self.inner, count: end - first, step: self.inner }
    }

    fn dilated_taps(&self, start: i128) -> Taps {
        let (holes, spacing) = (self.base_dilation as i128, self.window_dilation as i128);
        let last =
            ((self.input as i128 - 1) * holes).min(start + (self.size as i128 - 1) * spacing);
        let common = gcd(holes, spacing);
        let from = if start < 0 { start.rem_euclid(spacing) } else { start };
        // The first tap on an element is among the first few of whichever are further apart.
        let (one, gap, period) = if spacing >= holes {
            (from, spacing, holes / common)
        } else {
            ((from + holes - 1) / holes * holes, holes, spacing / common)
        };
        let mut candidates = (0..period).map(|n| one + n * gap).take_while(|&at| at <= last);
        let Some(first) = candidates.find(|at| at % holes == 0 && (at - from) % spacing == 0)
        else {
            return Taps::default();
        };
        let step = spacing / common;
        Taps {
            first: (first / holes) as usize * self.inner,
            count: ((last - first) / (step * holes)) as usize + 1,
            step: step.min(self.input as i128) as usize * self.inner,
        }
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The windows of one op. Neighbouring trivial axes are merged, and there is at least one axis.
pub struct Windows {
    pub axes: SmallVec<[Slide; 4]>,
}

impl Windows {
    pub fn new(window: &[WindowAxis], operand: &Shape, result: &Shape) -> Self {
        Self::merged(window.iter().enumerate().map(|(position, axis)| Slide {
            input: operand.dims()[position],
            output: result.dims()[position],
            size: axis.size,
            stride: axis.stride,
            inner: 1,
            pad_low: axis.pad_low,
            base_dilation: axis.base_dilation,
            window_dilation: axis.window_dilation,
        }))
    }

    /// Windows that cover `axes` whole.
    pub fn covering(operand: &Shape, axes: &[usize]) -> Self {
        Self::merged(operand.dims().iter().enumerate().map(|(axis, &size)| {
            let trivial = Slide::trivial(size);
            if axes.contains(&axis) { Slide { output: 1, size, ..trivial } } else { trivial }
        }))
    }

    fn merged(slides: impl Iterator<Item = Slide>) -> Self {
        let mut axes: SmallVec<[Slide; 4]> = SmallVec::new();
        for slide in slides.filter(|slide| !slide.is_trivial() || slide.input != 1) {
            match axes.last_mut() {
                Some(last) if last.is_trivial() && slide.is_trivial() => {
                    *last = Slide::trivial(last.input * slide.input);
                }
                _ => axes.push(slide),
            }
        }
        if axes.is_empty() {
            axes.push(Slide::trivial(1));
        }
        let mut inner = 1_usize;
        for axis in axes.iter_mut().rev() {
            axis.inner = inner;
            inner = inner.saturating_mul(axis.input);
        }
        Self { axes }
    }

    /// The number of consecutive parts of the operand that no window straddles.
    pub fn images(&self) -> usize {
        if self.axes.len() > 1 && self.axes[0].is_trivial() { self.axes[0].input } else { 1 }
    }

    /// The most elements that a window holds.
    pub fn most_taps(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.most_taps()))
    }
}

/// Calls `visit(position, taps)` for the windows along `axes` at a range of row-major positions.
pub fn for_each_window(axes: &[Slide], range: Range<usize>, mut visit: impl FnMut(usize, &[Taps])) {
    let mut counters: SmallVec<[usize; 6]> = SmallVec::from_elem(0, axes.len());
    let mut taps: SmallVec<[Taps; 6]> = SmallVec::from_elem(Taps::default(), axes.len());
    let (counters, taps) = (counters.as_mut_slice(), taps.as_mut_slice());
    let mut rest = range.start;
    for (index, axis) in axes.iter().enumerate().rev() {
        (counters[index], rest) = (rest % axis.output, rest / axis.output);
        taps[index] = axis.taps(counters[index]);
    }
    for position in range {
        visit(position, taps);
        for (index, axis) in axes.iter().enumerate().rev() {
            let wraps = counters[index] + 1 == axis.output;
            counters[index] = if wraps { 0 } else { counters[index] + 1 };
            taps[index] = axis.taps(counters[index]);
            if !wraps {
                break;
            }
        }
    }
}

/// Calls `visit(offset)` for each element of a window, in row-major order.
#[inline]
pub fn for_each_tap(taps: &[Taps], mut base: usize, visit: &mut impl FnMut(usize)) {
    for (index, axis) in taps.iter().enumerate() {
        base += axis.first;
        if axis.count != 1 {
            for tap in 0..axis.count {
                match &taps[index + 1..] {
                    [] => visit(base + tap * axis.step),
                    rest => for_each_tap(rest, base + tap * axis.step, visit),
                }
            }
            return;
        }
    }
    visit(base);
}
