//! Index maps: every broadcast, reshape, transpose, slice and reversal is one [`Layout`].

use ferrule_ir::{Dims, ElementType};
use smallvec::SmallVec;

use super::Address;

/// A run of evenly spaced positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// How many.
    pub extent: usize,
    /// How far apart.
    pub stride: isize,
}

/// An offset known only at run time: `clamp(index, 0, max) * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shift {
    /// Where the index is.
    pub index: Address,
    /// The index's type.
    pub element: ElementType,
    /// The largest index that stays in bounds.
    pub max: usize,
    /// What one step of the index moves.
    pub stride: isize,
}

/// Maps the numbers below [`count`](Self::count), counted row-major over its axes, to positions.
///
/// Axes of extent 1 are dropped and adjoining ones merged, so equal maps compare equal and a
/// reshape is no map at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The position of number 0, before the shifts.
    pub offset: isize,
    axes: SmallVec<[Axis; 4]>,
    /// What is added at run time.
    pub shifts: Vec<Shift>,
}

impl Layout {
    /// The map with these extents and strides, the outermost first.
    pub fn new(offset: isize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut layout = Self { offset, ..Self::default() };
        axes.into_iter().for_each(|(extent, stride)| layout.push(Axis { extent, stride }));
        layout
    }

    /// The identity on `count` numbers.
    pub fn dense(count: usize) -> Self {
        Self::new(0, [(count, 1)])
    }

    fn push(&mut self, inner: Axis) {
        match self.axes.last_mut() {
            _ if inner.extent == 1 => {}
            Some(outer)
                if inner.stride.checked_mul(inner.extent as isize) == Some(outer.stride) =>
            {
                *outer = Axis { extent: outer.extent * inner.extent, stride: inner.stride };
            }
            _ => self.axes.push(inner),
        }
    }

    /// The axes, the outermost first.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// How many numbers it maps.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// How many positions it reaches.
    pub fn distinct(&self) -> usize {
        self.axes.iter().filter(|axis| axis.stride != 0).map(|axis| axis.extent).product()
    }

    /// The least and the greatest position, over all shifts.
    pub fn reach(&self) -> (isize, isize) {
        let sweeps = self.axes.iter().map(|axis| axis.stride * (axis.extent as isize - 1));
        let shifts = self.shifts.iter().map(|shift| shift.stride * shift.max as isize);
        let widen =
            |(least, most): (isize, isize), by: isize| (least + by.min(0), most + by.max(0));
        sweeps.chain(shifts).fold((self.offset, self.offset), widen)
    }

    /// Whether consecutive numbers have consecutive positions.
    pub fn is_contiguous(&self) -> bool {
        self.count() == 0 || matches!(self.axes[..], [] | [Axis { stride: 1, .. }])
    }

    /// The same map with every position multiplied.
    pub fn scaled(&self, factor: usize) -> Self {
        let mut scaled = self.clone();
        scaled.offset *= factor as isize;
        scaled.axes.iter_mut().for_each(|axis| axis.stride *= factor as isize);
        scaled.shifts.iter_mut().for_each(|shift| shift.stride *= factor as isize);
        scaled
    }

    /// The stride along each of `extents`, if each lies within one axis.
    pub fn strides(&self, extents: &[usize]) -> Option<Vec<isize>> {
        let mut strides = vec![0; extents.len()];
        if self.count() == 0 {
            return Some(strides);
        }
        let mut axes = self.axes.iter().rev();
        let mut rest = Axis { extent: 1, stride: 0 };
        for (&extent, stride) in extents.iter().zip(&mut strides).rev().filter(|(e, _)| **e != 1) {
            if rest.extent == 1 {
                rest = *axes.next()?;
            }
            if !rest.extent.is_multiple_of(extent) {
                return None;
            }
            *stride = rest.stride;
            rest = Axis { extent: rest.extent / extent, stride: rest.stride * extent as isize };
        }
        Some(strides)
    }

    /// The map that applies this one and then `next`, if a layout can say it.
    pub fn then(&self, next: &Self) -> Option<Self> {
        let mut digits = Digits::new(next, self.offset);
        let mut result = Self::new(next.offset + digits.start, []);
        for &axis in &self.axes {
            let mut pieces = SmallVec::<[Axis; 4]>::new();
            let mut rest = axis;
            while let Some(extent) = digits.steps_before_carry(rest) {
                pieces.push(Axis { extent, stride: rest.stride });
                rest = Axis { extent: rest.extent / extent, stride: rest.stride * extent as isize };
            }
            pieces.push(rest);
            for &piece in pieces.iter().rev() {
                result.push(Axis { stride: digits.sweep(piece), ..piece });
            }
        }
        for &shift in &self.shifts {
            let stride = digits.sweep(Axis { extent: shift.max + 1, stride: shift.stride });
            result.shifts.push(Shift { stride, ..shift });
        }
        result.shifts.extend(&next.shifts);
        digits.never_carry().then_some(result)
    }
}

/// Numbers written with one digit for each axis of a layout. While no digit carries into the
/// next, the layout is linear in them.
struct Digits {
    /// The innermost first.
    digits: SmallVec<[Digit; 4]>,
    /// Where the layout puts the first number, less its offset.
    start: isize,
}

struct Digit {
    axis: Axis,
    /// What 1 in this digit is worth.
    place: usize,
    least: isize,
    most: isize,
}

impl Digits {
    fn new(layout: &Layout, first: isize) -> Self {
        let (mut place, mut start) = (1, 0);
        let digits = layout.axes.iter().rev().map(|&axis| {
            let value = (first as usize / place % axis.extent) as isize;
            let digit = Digit { axis, place, least: value, most: value };
            place *= axis.extent;
            start += value * axis.stride;
            digit
        });
        Self { digits: digits.collect(), start }
    }

    /// How many of `axis`'s steps fill a digit exactly, if it goes on past that a whole number of
    /// times.
    fn steps_before_carry(&self, axis: Axis) -> Option<usize> {
        let step = axis.stride.unsigned_abs();
        let wrap = self.digits.iter().map(|d| d.place * d.axis.extent).find(|&wrap| wrap > step)?;
        let steps = wrap.checked_div(step)?;
        (steps * step == wrap && steps < axis.extent && axis.extent.is_multiple_of(steps))
            .then_some(steps)
    }

    /// Widens each digit's range by what `axis` covers, and gives the stride that it maps to.
    fn sweep(&mut self, axis: Axis) -> isize {
        let mut stride = 0;
        for digit in &mut self.digits {
            let step = (axis.stride.unsigned_abs() / digit.place % digit.axis.extent) as isize;
            let step = step * axis.stride.signum();
            let reach = step * (axis.extent as isize - 1);
            digit.least += reach.min(0);
            digit.most += reach.max(0);
            stride += step * digit.axis.stride;
        }
        stride
    }

    fn never_carry(&self) -> bool {
        self.digits.iter().all(|digit| digit.least >= 0 && digit.most < digit.axis.extent as isize)
    }
}

/// The coarsest set of nested loops on which several layouts of one count are all linear.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Space {
    /// The trip count of each loop with those inside it, from 1 up. Each divides the next.
    cuts: Dims,
}

impl Space {
    /// The loops of one layout.
    pub fn of(layout: &Layout) -> Self {
        let cuts = layout.axes.iter().rev().scan(1, |inside, axis| {
            *inside *= axis.extent;
            Some(*inside)
        });
        Self { cuts: std::iter::once(1).chain(cuts).collect() }
    }

    /// The loops that suit both, if there are any: 2×3 and 3×2 have none.
    pub fn refined(&self, other: &Self) -> Option<Self> {
        let mut cuts: Dims = self.cuts.iter().chain(&other.cuts).copied().collect();
        cuts.sort_unstable();
        cuts.dedup();
        let nests = cuts.windows(2).all(|pair| pair[1].is_multiple_of(pair[0]));
        (nests && self.count() == other.count()).then_some(Self { cuts })
    }

    /// The number of iterations.
    pub fn count(&self) -> usize {
        self.cuts[self.cuts.len() - 1]
    }

    /// The extent of each loop, the outermost first.
    pub fn extents(&self) -> Dims {
        self.cuts.windows(2).rev().map(|pair| pair[1] / pair[0]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(layout: &Layout) -> Vec<isize> {
        layout.axes.iter().fold(vec![layout.offset], |outer, axis| {
            let steps = |start| (0..axis.extent as isize).map(move |i| start + i * axis.stride);
            outer.into_iter().flat_map(steps).collect()
        })
    }

    /// A random reshape, slice, reversal, broadcast and transpose of `count` elements.
    fn random_view(rng: &mut fastrand::Rng, count: usize) -> Layout {
        let (mut axes, mut offset, mut inside) = (vec![(rng.usize(1..3), 0)], 0, 1);
        while inside < count {
            let rest = count / inside;
            let size =
                rng.choice((2..=rest).filter(|d| rest.is_multiple_of(*d)).collect::<Vec<_>>());
            let size = size.unwrap();
            let (start, step) =
                if rng.bool() { (0, 1) } else { (rng.usize(..size), rng.usize(1..3)) };
            let (extent, stride) = ((size - start).div_ceil(step), (inside * step) as isize);
            let backwards = rng.u8(..4) == 0;
            offset += (start * inside) as isize
                + if backwards { stride * (extent as isize - 1) } else { 0 };
            axes.push((extent, if backwards { -stride } else { stride }));
            inside *= size;
        }
        rng.shuffle(&mut axes);
        Layout::new(offset, axes)
    }

    #[test]
    fn composing_equals_looking_up_twice() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut composed = 0;
        for _ in 0..5000 {
            let next = random_view(&mut rng, 72);
            let first = random_view(&mut rng, next.count());
            if let Some(both) = first.then(&next) {
                let table = positions(&next);
                let twice: Vec<_> = positions(&first).iter().map(|&i| table[i as usize]).collect();
                assert_eq!(positions(&both), twice, "{first:?} then {next:?}");
                composed += 1;
            }
        }
        assert!(composed > 1500, "only {composed} composed");
    }

    #[test]
    fn a_flat_loop_is_split_to_follow_a_transpose() {
        let transpose = Layout::new(0, [(4, 1), (3, 4)]);
        assert_eq!(Layout::dense(12).then(&transpose), Some(transpose));
    }

    #[test]
    fn loops_that_do_not_nest_have_no_common_space() {
        let space = |rows, columns| Space::of(&Layout::new(0, [(rows, 0), (columns, 1)]));
        assert_eq!(space(2, 3).refined(&space(3, 2)), None);
        assert_eq!(space(2, 6).refined(&space(4, 3)).unwrap().extents()[..], [2, 2, 3]);
    }
}
