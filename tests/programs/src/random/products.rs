//! Products and convolutions, in every layout.

use ferrule_ir::op::{Convolution, DotAxes, WindowAxis};
use ferrule_ir::{Dims, ElementClass, ElementType, OpKind, Shape};

use super::generator::{Generator, Value};
use super::operands::Need;

/// The multiply-adds that an op may take, for each element that a tensor may have.
const WORK: usize = 16;

impl Generator {
    /// The places of `rank` axes: in order half of the time.
    fn layout(&mut self, rank: usize) -> Dims {
        if self.rng.bool() { (0..rank).collect() } else { self.permutation(rank) }
    }

    /// The type of a product of two `element`s: their own, or at times a wider one.
    fn product_element(&mut self, element: ElementType) -> ElementType {
        match element {
            _ if element.bits() >= 32 || element == ElementType::Pred || self.rng.bool() => element,
            _ if element.is_float() => ElementType::F32,
            _ if element.class() == ElementClass::Signed => ElementType::S32,
            _ => ElementType::U32,
        }
    }

    pub fn dot(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0)?;
        let (mut batching, mut contracting) = (Dims::new(), Dims::new());
        for (n, axis) in self.permutation(x.rank()).into_iter().enumerate() {
            match self.rng.usize(..8) {
                1.. if n == 0 => contracting.push(axis),
                0 => contracting.extend((n > 0).then_some(axis)),
                1 | 2 => batching.push(axis),
                _ => {}
            }
        }
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| x.dims()[axis]).collect::<Dims>();
        let own: Dims = (0..self.choose(&[0, 1, 1, 1, 1, 2])).map(|_| self.size()).collect();
        let (depth, breadth): (usize, usize) =
            (sizes(&contracting).iter().product(), own.iter().product());
        let logical = [&sizes(&batching)[..], &sizes(&contracting), &own].concat();
        let (work, limit) = (x.shape.element_count() * breadth, self.scale.max_elements);
        if work > WORK * limit
            || work / depth.max(1) > limit
            || logical.iter().product::<usize>() > limit
        {
            return None;
        }

        let layout = self.layout(logical.len());
        let need = if self.one_in(4) { Need::Nothing } else { Need::Small };
        let y = self.operand(&x.shape.with_dims(&placed(&logical, &layout)), need);
        let x = if x.range.is_exact() && need == Need::Small { self.settle(&x) } else { x };
        let (y_batching, rest) = layout.split_at(batching.len());
        let (y_batching, y_contracting) = (y_batching.into(), rest[..contracting.len()].into());
        Some(if self.rng.bool() {
            self.product(&x, &y, [batching, y_batching], [contracting, y_contracting])
        } else {
            self.product(&y, &x, [y_batching, batching], [y_contracting, contracting])
        })
    }

    pub fn product(
        &mut self,
        a: &Value,
        b: &Value,
        batching: [Dims; 2],
        contracting: [Dims; 2],
    ) -> Value {
        let mut dims: Dims = batching[0].iter().map(|&axis| a.dims()[axis]).collect();
        for (side, x) in [a, b].into_iter().enumerate() {
            let free =
                |axis: &usize| !batching[side].contains(axis) && !contracting[side].contains(axis);
            dims.extend((0..x.rank()).filter(free).map(|axis| x.dims()[axis]));
        }
        let depth = contracting[0].iter().map(|&axis| a.dims()[axis]).product();
        let shape = Shape::new(self.product_element(a.element()), &dims);
        let range = a.range.times(b.range).summed(depth, shape.element());
        let ([lhs_batching, rhs_batching], [lhs_contracting, rhs_contracting]) =
            (batching, contracting);
        let axes = DotAxes { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting };
        self.shaped(OpKind::DotGeneral(Box::new(axes)), &[a, b], shape, range)
    }

    /// A window of up to `largest` that is plain more often than not.
    pub fn window_axis(&mut self, largest: usize) -> WindowAxis {
        let size = self.rng.usize(1..=largest);
        let mut pad = || self.choose(&[0, 0, 0, size as i64 / 2, size as i64 / 2, size as i64, -1]);
        WindowAxis {
            size,
            pad_low: pad(),
            pad_high: pad(),
            stride: self.choose(&[1, 1, 1, 2, 2, 3]),
            base_dilation: self.choose(&[1, 1, 1, 1, 1, 1, 2, 3]),
            window_dilation: self.choose(&[1, 1, 1, 1, 1, 2]),
            reversed: false,
        }
    }

    pub fn convolution(&mut self) -> Option<Value> {
        let (element, spatial) = (self.element(), self.choose(&[0, 1, 1, 2, 2, 2, 2, 2, 3]));
        let (mut batch, mut channels, mut features) =
            (self.rng.usize(1..4), self.size(), self.size());
        let (mut feature_groups, mut batch_groups) = (1, 1);
        match self.rng.usize(..8) {
            0 => feature_groups = self.rng.usize(2..4),
            1 | 2 => {
                (feature_groups, channels, features) = (channels.max(1), 1, self.choose(&[1, 1, 2]))
            }
            3 => (batch_groups, batch) = (self.rng.usize(2..6), self.size().min(4)),
            _ => {}
        }
        features *= feature_groups * batch_groups;
        let longest = (self.scale.max_elements as f64).cbrt() as usize + 2;
        let image: Dims = (0..spatial).map(|_| self.rng.usize(1..=longest)).collect();
        // A kernel's gradient has a window nearly as large as the image.
        let wide = self.one_in(8);
        let window = image.iter().map(|&size| WindowAxis {
            reversed: self.one_in(6),
            ..self.window_axis(if wide { size } else { size.min(4) })
        });
        let window: Vec<_> = window.collect();

        let taps: Dims = window.iter().map(|axis| axis.size).collect();
        let places: Dims =
            window.iter().zip(&image).map(|(axis, &size)| window_count(axis, size)).collect();
        let input = [&[batch * batch_groups, channels * feature_groups], &image[..]].concat();
        let kernel = [&[features, channels], &taps[..]].concat();
        let output = [&[batch, features], &places[..]].concat();
        let (count, limit) =
            (|dims: &[usize]| dims.iter().product::<usize>(), 4 * self.scale.max_elements);
        let depth = channels * count(&taps);
        if [&input, &kernel, &output].iter().any(|dims| count(dims) > limit)
            || count(&output) * depth > WORK / 4 * limit
        {
            return None;
        }

        let rank = spatial + 2;
        let features_last: Dims = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
        let [i, k, o] = match self.rng.usize(..3) {
            0 => [
                features_last.clone(),
                [rank - 1, rank - 2].into_iter().chain(0..spatial).collect(),
                features_last,
            ],
            1 => [(); 3].map(|()| (0..rank).collect()),
            _ => [(); 3].map(|()| self.permutation(rank)),
        };
        let [a, b] = [placed(&input, &i), placed(&kernel, &k)]
            .map(|dims| self.operand(&Shape::new(element, &dims), Need::Small));
        let shape = Shape::new(self.product_element(element), &placed(&output, &o));
        let range = a.range.times(b.range).summed(depth, shape.element());
        let attributes = Convolution {
            window,
            input_batch: i[0],
            input_feature: i[1],
            input_spatial: i[2..].into(),
            kernel_output_feature: k[0],
            kernel_input_feature: k[1],
            kernel_spatial: k[2..].into(),
            output_batch: o[0],
            output_feature: o[1],
            output_spatial: o[2..].into(),
            feature_groups,
            batch_groups,
        };
        Some(self.shaped(OpKind::Convolution(Box::new(attributes)), &[&a, &b], shape, range))
    }
}

/// The number of places that a window takes along an axis of `size`.
pub fn window_count(axis: &WindowAxis, size: usize) -> usize {
    let dilated = |size: usize, dilation| (size.saturating_sub(1) * dilation + size.min(1)) as i64;
    let room = dilated(size, axis.base_dilation) + axis.pad_low + axis.pad_high
        - dilated(axis.size, axis.window_dilation);
    usize::try_from(room).map_or(0, |room| room / axis.stride + 1)
}

/// The sizes of a tensor whose axis `layout[n]` has size `logical[n]`.
fn placed(logical: &[usize], layout: &[usize]) -> Dims {
    let mut dims = Dims::from_slice(logical);
    layout.iter().zip(logical).for_each(|(&axis, &size)| dims[axis] = size);
    dims
}
