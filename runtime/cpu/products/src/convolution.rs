//! `convolution` as contractions.
//!
//! In an input that has been padded, both an output position and a tap of the kernel move the input
//! position by a fixed stride, so the op is a contraction as it stands. A dilated input is never
//! made: outputs fall into phases that each meet a regular subset of the taps, and each phase is a
//! contraction of its own.

use std::ops::Range;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Kernel, Target};
use ferrule_ir::Shape;
use ferrule_ir::op::{Convolution, WindowAxis};

use crate::contraction::Axis;
use crate::product::{Memory, Product, View};

/// The most contractions in one convolution. It takes a dilated input and a kernel this large.
const MOST_PHASES: usize = 1 << 16;

/// Plans a verified `convolution` of dense tensors.
pub fn convolution(
    conv: &Convolution,
    lhs: &Shape,
    rhs: &Shape,
    result: &Shape,
    target: Target,
) -> Result<Box<dyn Kernel>> {
    let mut product = Product::new([lhs.element(), rhs.element(), result.element()], target);
    let (mut input, mut kernel) = (View::dense(Memory::Lhs, lhs), View::dense(Memory::Rhs, rhs));
    let result = View::dense(Memory::Result, result);
    if [&input, &kernel, &result].iter().any(|view| view.dims.contains(&0)) {
        return product.zeros(&result);
    }
    let spatial = conv.window.iter().zip(&conv.output_spatial);
    let spatial: Vec<_> = spatial
        .map(|(window, &axis)| Phases::new(window, result.dims[axis]))
        .collect::<Result<_>>()?;
    if spatial.iter().any(|axis| axis.phases.is_empty()) {
        return product.zeros(&result);
    }

    let combinations =
        spatial.iter().fold(1_usize, |count, axis| count.saturating_mul(axis.phases.len()));
    if combinations > MOST_PHASES {
        return Err(too_many_phases());
    }

    let mut bounds = input.bounds();
    let mut padded = false;
    for (phases, &axis) in spatial.iter().zip(&conv.input_spatial) {
        padded |= phases.reach.start < 0 || phases.reach.end > bounds[axis].end;
        bounds[axis] = phases.reach.clone();
    }
    if padded || !product.is_native(input.element) {
        input = product.stage(&input, &bounds, false)?;
    } else {
        bounds = input.bounds();
    }
    if product.is_complex() || !product.is_native(kernel.element) {
        kernel = product.stage(&kernel, &kernel.bounds(), product.is_complex())?;
    }
    let sums = product.sums_for(&result)?;
    if spatial.iter().any(|axis| !axis.cover_outputs) {
        product.clear(&sums);
    }

    for mut combination in 0..combinations {
        let mut views = [input.clone(), kernel.clone(), sums.clone()];
        let (mut outputs, mut depth) = feature_loops(conv, &views);
        for (index, axis) in spatial.iter().enumerate() {
            let phase = &axis.phases[combination % axis.phases.len()];
            combination /= axis.phases.len();
            let input_axis = conv.input_spatial[index];
            let strides = [
                input.strides[input_axis],
                kernel.strides[conv.kernel_spatial[index]],
                sums.strides[conv.output_spatial[index]],
            ];
            let first =
                [phase.first_input - bounds[input_axis].start, phase.first_tap, phase.first_output];
            for ((view, first), stride) in views.iter_mut().zip(first).zip(strides) {
                view.place.offset += first * stride;
            }
            let scaled = |size, steps: [isize; 3]| Axis {
                size,
                strides: [0, 1, 2]
                    .map(|tensor| if size > 1 { steps[tensor] * strides[tensor] } else { 0 }),
            };
            outputs.push(scaled(phase.outputs, axis.output_steps));
            depth.push(scaled(phase.taps, axis.tap_steps));
        }
        product.contract(views.each_ref(), outputs, depth);
    }
    Ok(product.finish(&sums, &result))
}

/// The axes of the result and of the sum that are not spatial.
fn feature_loops(conv: &Convolution, [input, kernel, sums]: &[View; 3]) -> (Vec<Axis>, Vec<Axis>) {
    let groups = conv.feature_groups * conv.batch_groups;
    let (batch, features_in) =
        (sums.dims[conv.output_batch], kernel.dims[conv.kernel_input_feature]);
    let features_out = sums.dims[conv.output_feature] / groups;
    let by_batch = [input.strides[conv.input_batch], 0, sums.strides[conv.output_batch]];
    let by_feature_in =
        [input.strides[conv.input_feature], kernel.strides[conv.kernel_input_feature], 0];
    let by_feature_out =
        [0, kernel.strides[conv.kernel_output_feature], sums.strides[conv.output_feature]];
    let mut by_group = by_feature_out.map(|stride| stride * features_out as isize);
    by_group[0] = if conv.batch_groups > 1 {
        by_batch[0] * batch as isize
    } else {
        by_feature_in[0] * features_in as isize
    };
    let outputs = [(groups, by_group), (batch, by_batch), (features_out, by_feature_out)];
    (
        outputs.map(|(size, strides)| Axis { size, strides }).to_vec(),
        vec![Axis { size: features_in, strides: by_feature_in }],
    )
}

/// How the outputs along one spatial axis meet the input.
struct Phases {
    /// Those that meet any tap.
    phases: Vec<Phase>,
    cover_outputs: bool,
    /// How the input, kernel and output indices move from one output of a phase to the next.
    output_steps: [isize; 3],
    /// How they move from one tap of a phase to the next.
    tap_steps: [isize; 3],
    /// The input indices that are read, padding included.
    reach: Range<isize>,
}

/// Evenly spaced outputs, and the evenly spaced taps that land on input elements for all of them.
struct Phase {
    first_input: isize,
    first_tap: isize,
    first_output: isize,
    taps: usize,
    outputs: usize,
}

impl Phases {
    fn new(window: &WindowAxis, outputs: usize) -> Result<Self> {
        let &WindowAxis { size, stride, base_dilation, window_dilation, .. } = window;
        let index = |value: i128| {
            isize::try_from(value).ok().filter(|value| value.unsigned_abs() < 1 << 60).ok_or_else(
                || {
                    Error::resource_exhausted(format!(
                        "convolution: the window spans {value} positions, which no memory can hold"
                    ))
                },
            )
        };
        // The position in the dilated input; elements sit at multiples of the dilation.
        let position = |output: usize, tap: usize| {
            output as i128 * stride as i128 + tap as i128 * window_dilation as i128
                - i128::from(window.pad_low)
        };
        let (output_common, tap_common) =
            (gcd(stride, base_dilation), gcd(window_dilation, base_dilation));
        let (output_period, tap_period) =
            (base_dilation / output_common, base_dilation / tap_common);
        let dilation = base_dilation as i128;

        let (mut phases, mut reach) = (Vec::new(), (isize::MAX, isize::MIN));
        if tap_period.min(size) > MOST_PHASES {
            return Err(too_many_phases());
        }
        let inverse = modular_inverse((stride / output_common) as i128, output_period as i128);
        for tap in 0..tap_period.min(size) {
            // The first output that brings this tap onto an element, if any does.
            let shortfall = (-position(0, tap)).rem_euclid(dilation) as usize;
            let output =
                ((shortfall / output_common) as i128 * inverse % output_period as i128) as usize;
            if !shortfall.is_multiple_of(output_common) || output >= outputs {
                continue;
            }
            let (taps, outputs) =
                ((size - tap).div_ceil(tap_period), (outputs - output).div_ceil(output_period));
            let first_input = index(position(output, tap) / dilation)?;
            let last =
                position(output + (outputs - 1) * output_period, tap + (taps - 1) * tap_period);
            reach = (reach.0.min(first_input), reach.1.max(index(last / dilation)? + 1));
            let first_tap = if window.reversed { size - 1 - tap } else { tap } as isize;
            phases.push(Phase {
                first_input,
                first_tap,
                first_output: output as isize,
                taps,
                outputs,
            });
        }
        let direction = if window.reversed { -1 } else { 1 };
        Ok(Self {
            cover_outputs: phases.len() == output_period.min(outputs),
            phases,
            output_steps: [(stride / output_common) as isize, 0, output_period as isize],
            tap_steps: [
                (window_dilation / tap_common) as isize,
                direction * tap_period as isize,
                0,
            ],
            reach: reach.0..reach.1,
        })
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The number below `modulus` whose product with `value` leaves 1. The two must be coprime.
fn modular_inverse(value: i128, modulus: i128) -> i128 {
    let (mut remainders, mut factors) = ((value, modulus), (1, 0));
    while remainders.1 != 0 {
        let quotient = remainders.0 / remainders.1;
        remainders = (remainders.1, remainders.0 - quotient * remainders.1);
        factors = (factors.1, factors.0 - quotient * factors.1);
    }
    i128::rem_euclid(factors.0, modulus)
}

fn too_many_phases() -> Error {
    Error::resource_exhausted(format!(
        "convolution: lhs_dilation splits the kernel into more than {MOST_PHASES} parts"
    ))
}
