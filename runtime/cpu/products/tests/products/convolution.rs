use fastrand::Rng;
use ferrule_core::Code;
use ferrule_cpu_base::{Isa, Target};
use ferrule_cpu_products::{Strided, convolution};
use ferrule_ir::ElementType::{self, F32, F64};
use ferrule_ir::op::{Convolution, WindowAxis};
use ferrule_ir::{Dims, Shape};

use crate::harness::*;

/// A convolution without its layouts.
#[derive(Clone, Debug)]
struct Case {
    /// Each of these three counts one group's.
    batch: usize,
    features_in: usize,
    features_out: usize,
    feature_groups: usize,
    batch_groups: usize,
    /// The input's size along each spatial axis, and the window.
    spatial: Vec<(usize, WindowAxis)>,
}

fn window(size: usize, stride: usize, padding: i64) -> WindowAxis {
    WindowAxis {
        size,
        stride,
        pad_low: padding,
        pad_high: padding,
        base_dilation: 1,
        window_dilation: 1,
        reversed: false,
    }
}

fn output_size(&(input, window): &(usize, WindowAxis)) -> usize {
    let dilated = |size: usize, by: usize| if size == 0 { 0 } else { ((size - 1) * by + 1) as i64 };
    let padded = dilated(input, window.base_dilation) + window.pad_low + window.pad_high;
    let room = padded - dilated(window.size, window.window_dilation);
    if room < 0 { 0 } else { room as usize / window.stride + 1 }
}

impl Case {
    /// `places` give, for each tensor, the axes of its two kinds of batch or feature, then the spatial.
    fn describe(
        &self,
        places: &[Vec<usize>; 3],
        types: [ElementType; 3],
    ) -> (Convolution, [Shape; 3]) {
        let features_out = self.features_out * self.feature_groups * self.batch_groups;
        let mut sizes = [
            vec![self.batch * self.batch_groups, self.features_in * self.feature_groups],
            vec![self.features_in, features_out],
            vec![self.batch, features_out],
        ];
        for axis in &self.spatial {
            sizes
                .iter_mut()
                .zip([axis.0, axis.1.size, output_size(axis)])
                .for_each(|(sizes, size)| sizes.push(size));
        }
        let shapes = [0, 1, 2].map(|tensor| {
            let mut dims = sizes[tensor].clone();
            places[tensor].iter().zip(&sizes[tensor]).for_each(|(&axis, &size)| dims[axis] = size);
            Shape::new(types[tensor], &dims)
        });
        let [input, kernel, output] = places;
        let conv = Convolution {
            window: self.spatial.iter().map(|axis| axis.1).collect(),
            input_batch: input[0],
            input_feature: input[1],
            input_spatial: Dims::from_slice(&input[2..]),
            kernel_input_feature: kernel[0],
            kernel_output_feature: kernel[1],
            kernel_spatial: Dims::from_slice(&kernel[2..]),
            output_batch: output[0],
            output_feature: output[1],
            output_spatial: Dims::from_slice(&output[2..]),
            feature_groups: self.feature_groups,
            batch_groups: self.batch_groups,
        };
        (conv, shapes)
    }

    fn check(&self, places: &[Vec<usize>; 3], types: [ElementType; 3], rng: &mut Rng) {
        let (conv, shapes) = self.describe(places, types);
        let exact = !matches!(types[2], F32 | F64) || rng.bool();
        let [lhs, rhs] =
            [0, 1].map(|tensor| Tensor::random(Strided::dense(shapes[tensor].clone()), exact, rng));
        let [a, b] = [0, 1].map(|tensor| {
            Vec::from_iter(places[tensor].iter().map(|&axis| shapes[tensor].strides()[axis]))
        });
        let taps: Vec<_> = conv.window.iter().map(|window| window.size).collect();

        let mut expected = Vec::new();
        for_each_index(shapes[2].dims(), |output| {
            let (mut batch, feature) = (output[conv.output_batch], output[conv.output_feature]);
            let (group, mut first_feature) = (feature / self.features_out, 0);
            if self.batch_groups > 1 {
                batch += group * self.batch;
            } else {
                first_feature = group * self.features_in;
            }
            let mut sum = (0.0, 0.0);
            for_each_index(&taps, |tap| {
                let (mut in_lhs, mut in_rhs) =
                    (batch * a[0] + first_feature * a[1], feature * b[1]);
                for (axis, (size, window)) in self.spatial.iter().enumerate() {
                    let position = output[conv.output_spatial[axis]] * window.stride
                        + tap[axis] * window.window_dilation;
                    let Ok(position) = usize::try_from(position as i64 - window.pad_low) else {
                        return;
                    };
                    if position % window.base_dilation != 0
                        || position / window.base_dilation >= *size
                    {
                        return;
                    }
                    in_lhs += position / window.base_dilation * a[2 + axis];
                    in_rhs += if window.reversed { window.size - 1 - tap[axis] } else { tap[axis] }
                        * b[2 + axis];
                }
                for feature in 0..self.features_in {
                    multiply_add(
                        lhs.values[in_lhs + feature * a[1]],
                        rhs.values[in_rhs + feature * b[0]],
                        &mut sum,
                    );
                }
            });
            expected.push(sum);
        });

        let terms = (self.features_in * taps.iter().product::<usize>()) as f64;
        let slack = if exact { 0.0 } else { terms * if types[2] == F64 { 1e-12 } else { 1e-4 } };
        let plan = |target| convolution(&conv, &shapes[0], &shapes[1], &shapes[2], target);
        check(&format!("{conv:?} {shapes:?}"), plan, [&lhs, &rhs], &shapes[2], &expected, slack);
    }

    fn work(&self) -> usize {
        let spatial: usize =
            self.spatial.iter().map(|axis| axis.0.max(output_size(axis)) * axis.1.size).product();
        spatial
            * self.batch
            * self.features_in
            * self.features_out
            * self.feature_groups
            * self.batch_groups
    }

    fn random(rng: &mut Rng) -> Self {
        let size =
            |rng: &mut Rng, most: usize| if rng.u8(..80) == 0 { 0 } else { rng.usize(1..=most) };
        let sometimes =
            |rng: &mut Rng, most: usize| if rng.u8(..3) == 0 { rng.usize(1..=most) } else { 1 };
        let spatial = (0..rng.usize(..4)).map(|_| {
            let window = WindowAxis {
                size: rng.usize(1..=4),
                stride: sometimes(rng, 4),
                pad_low: if rng.bool() { rng.i64(-3..=5) } else { 0 },
                pad_high: if rng.bool() { rng.i64(-3..=5) } else { 0 },
                base_dilation: sometimes(rng, 7),
                window_dilation: sometimes(rng, 3),
                reversed: rng.bool(),
            };
            (size(rng, 20), window)
        });
        let spatial = spatial.collect();
        let groups = sometimes(rng, 20);
        let (feature_groups, batch_groups) = if rng.bool() { (groups, 1) } else { (1, groups) };
        let [features_in, features_out] =
            [(); 2].map(|()| if rng.bool() { size(rng, 20) } else { 1 });
        Self {
            batch: size(rng, 3),
            features_in,
            features_out,
            feature_groups,
            batch_groups,
            spatial,
        }
    }
}

#[test]
fn any_window_layout_groups_and_types() {
    for seed in cases(400) {
        let rng = &mut Rng::with_seed(seed);
        let case =
            std::iter::repeat_with(|| Case::random(rng)).find(|case| case.work() < 8000).unwrap();
        let places = [(); 3].map(|()| {
            let mut places = Vec::from_iter(0..case.spatial.len() + 2);
            rng.shuffle(&mut places);
            places
        });
        case.check(&places, random_types(rng), rng);
    }
}

#[test]
fn the_layers_of_a_network_and_their_gradients() {
    let layer =
        |[batch, features_in, features_out]: [usize; 3], groups: [usize; 2], size, window| Case {
            batch,
            features_in,
            features_out,
            feature_groups: groups[0],
            batch_groups: groups[1],
            spatial: vec![(size, window); 2],
        };
    let forward = [
        layer([2, 3, 20], [1, 1], 13, window(3, 1, 1)),
        layer([1, 40, 18], [1, 1], 9, window(3, 2, 1)),
        layer([3, 12, 17], [1, 1], 10, window(1, 1, 0)),
        layer([2, 1, 1], [19, 1], 18, window(3, 1, 1)),
        layer([1, 1, 1], [19, 1], 21, window(3, 2, 1)),
        layer(
            [1, 9, 17],
            [1, 1],
            8,
            WindowAxis { base_dilation: 2, reversed: true, ..window(3, 1, 1) },
        ),
    ];
    let weight_gradients = [
        layer([3, 4, 17], [1, 1], 17, window(17, 1, 1)),
        layer([1, 3, 1], [1, 18], 16, window(16, 1, 1)),
        layer([9, 2, 9], [1, 1], 15, WindowAxis { window_dilation: 2, ..window(8, 1, 1) }),
    ];
    let (features_last, features_first) = (vec![0, 3, 1, 2], vec![0, 1, 2, 3]);
    let (hwio, oihw) = (vec![2, 3, 0, 1], vec![1, 0, 2, 3]);
    let rng = &mut Rng::with_seed(0);
    for case in forward {
        case.check(&[features_last.clone(), hwio.clone(), features_last.clone()], [F32; 3], rng);
        case.check(&[features_first.clone(), oihw.clone(), features_first.clone()], [F32; 3], rng);
    }
    for case in weight_gradients {
        case.check(&[vec![3, 0, 1, 2], features_last.clone(), hwio.clone()], [F32; 3], rng);
        case.check(&[oihw.clone(), features_first.clone(), oihw.clone()], [F32; 3], rng);
    }
}

fn plan_only(spatial: (usize, WindowAxis), axes: usize) -> Result<(), Code> {
    let spatial = vec![spatial; axes];
    let case = Case {
        batch: 1,
        features_in: 1,
        features_out: 1,
        feature_groups: 1,
        batch_groups: 1,
        spatial,
    };
    let (conv, [lhs, rhs, result]) =
        case.describe(&[(); 3].map(|()| Vec::from_iter(0..axes + 2)), [F32; 3]);
    let planned =
        convolution(&conv, &lhs, &rhs, &result, Target { isa: Isa::Portable, threads: 1 });
    planned.map(drop).map_err(|error| error.code())
}

#[test]
fn vast_windows_are_planned_or_refused_at_once() {
    let dilated = |size, base_dilation| (3, WindowAxis { base_dilation, ..window(size, 1, 0) });
    assert_eq!(plan_only(dilated(2, 1 << 40), 1), Ok(()));
    assert_eq!(plan_only(dilated(1 << 40, 1 << 40), 1), Err(Code::ResourceExhausted));
    assert_eq!(plan_only(dilated(1000, 1000), 2), Err(Code::ResourceExhausted));
    assert_eq!(plan_only((1, window(1, 1 << 40, 1 << 40)), 2), Err(Code::ResourceExhausted));
}
