//! A convolution is a product. Once its input is padded and dilated, the windows are strides.

use ferrule_ir::ElementType;
use ferrule_ir::op::{Convolution, WindowAxis};

use super::product::{Contraction, Role};
use super::window::input_coordinate;
use crate::c::{Value, coordinate, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// About the most scratch for the copy of the windows that cuBLASLt needs.
const WINDOWS_BYTES: usize = 256 << 20;

/// This bounds the time to compile.
const MOST_PARTS: usize = 1024;

/// A spatial axis of the padded input.
#[derive(Clone, Copy)]
struct Padded {
    size: usize,
    /// The steps from one window to the next, and from one tap to the next.
    stride: usize,
    dilation: usize,
    /// Whether it holds each window in turn, which is shorter if they are far apart.
    is_compact: bool,
}

impl Padded {
    fn new(axis: &WindowAxis, windows: usize) -> Self {
        let (stride, dilation) = (axis.stride, axis.window_dilation);
        let size = (windows - 1) * stride + (axis.size - 1) * dilation + 1;
        match windows.saturating_mul(axis.size) {
            taps if taps < size => {
                Self { size: taps, stride: axis.size, dilation: 1, is_compact: true }
            }
            _ => Self { size, stride, dilation, is_compact: false },
        }
    }
}

impl Compiler<'_> {
    pub fn convolution(
        &mut self,
        op: &Convolution,
        input: &Tensor,
        kernel: &Tensor,
        result: &Tensor,
    ) {
        let is_plain =
            |axis: &WindowAxis| axis.pad_low == 0 && axis.pad_high <= 0 && axis.base_dilation == 1;
        let (input, steps) = if op.window.iter().all(is_plain) || kernel.count() == 0 {
            let steps = op.window.iter().map(|axis| (axis.stride, axis.window_dilation));
            (input.clone(), steps.collect())
        } else {
            self.pad(op, input, result)
        };
        let [x, w, y] = [&input, kernel, result].map(Tensor::strides);
        let (batch, channels) =
            (result.dims()[op.output_batch], kernel.dims()[op.kernel_input_feature]);
        let groups = op.feature_groups * op.batch_groups;
        let features = result.dims()[op.output_feature] / groups;
        let next_group = match op.batch_groups {
            1 => x[op.input_feature] * channels as isize,
            _ => x[op.input_batch] * batch as isize,
        };
        let (w_feature, y_feature) = (w[op.kernel_output_feature], y[op.output_feature]);

        let mut product = Contraction::new([&input, kernel, result].map(|tensor| tensor.view([])));
        product.push(Role::Row, batch, [x[op.input_batch], 0, y[op.output_batch]]);
        let [w_group, y_group] = [w_feature, y_feature].map(|stride| stride * features as isize);
        product.push(Role::Batch, groups, [next_group, w_group, y_group]);
        product.push(Role::Column, features, [0, w_feature, y_feature]);
        product.push(Role::Depth, channels, [x[op.input_feature], w[op.kernel_input_feature], 0]);
        for (n, (axis, (stride, dilation))) in op.window.iter().zip(steps).enumerate() {
            let (step, output) = (x[op.input_spatial[n]], op.output_spatial[n]);
            product.push(Role::Row, result.dims()[output], [step * stride as isize, 0, y[output]]);
            product.push(
                Role::Depth,
                axis.size,
                [step * dilation as isize, w[op.kernel_spatial[n]], 0],
            );
            if axis.reversed {
                product.rhs = product.rhs.reversed(product.extents.len() - 1, axis.size);
            }
        }

        self.contract_in_parts(&product);
    }

    /// Takes a few rows at a time, if a copy of all the windows would be too large.
    fn contract_in_parts(&mut self, whole: &Contraction) {
        let sizes = [Role::Batch, Role::Row, Role::Depth].map(|role| whole.size(role));
        let bytes = sizes.into_iter().fold(whole.lhs.element.size(), usize::saturating_mul);
        let (parts, rows) = (bytes.div_ceil(WINDOWS_BYTES), whole.axes(Role::Row));
        let longest = rows.iter().copied().max_by_key(|&axis| whole.extents[axis]);
        let axis = rows.iter().copied().find(|&axis| whole.extents[axis] >= parts).or(longest);
        let Some(axis) = axis.filter(|_| parts > 1 && whole.size(Role::Column) > 1) else {
            return self.contract(whole.clone());
        };
        let (extent, scratch_end) = (whole.extents[axis], self.places.scratch_end);
        let each = extent.div_ceil(parts.min(MOST_PARTS));
        for first in (0..extent).step_by(each) {
            let mut part = whole.clone();
            part.extents[axis] = each.min(extent - first);
            part.lhs = part.lhs.advanced(axis, first);
            part.result = part.result.advanced(axis, first);
            self.contract(part);
            self.places.scratch_end = scratch_end;
        }
    }

    /// The input with its zeros, and along each spatial axis the steps between windows and taps.
    fn pad(
        &mut self,
        op: &Convolution,
        input: &Tensor,
        result: &Tensor,
    ) -> (Tensor, Vec<(usize, usize)>) {
        let windows = op.output_spatial.iter().map(|&axis| result.dims()[axis]);
        let padded: Vec<_> =
            op.window.iter().zip(windows).map(|(a, n)| Padded::new(a, n)).collect();
        let mut dims = input.dims().to_vec();
        op.input_spatial.iter().zip(&padded).for_each(|(&axis, to)| dims[axis] = to.size);
        // One of the small floats has no zero.
        let is_small = input.element().is_float() && input.element().bits() < 16;
        let element = if is_small { ElementType::BF16 } else { input.element() };
        let (copy, strides) = (self.places.scratch(element, &dims), input.strides());

        self.for_each(copy.count(), |code, i| {
            let (mut terms, mut tests) = (Vec::new(), vec!["true".to_string()]);
            for (axis, stride) in strides.iter().enumerate() {
                let mut at = coordinate(i, &dims, axis);
                if let Some(n) = op.input_spatial.iter().position(|&spatial| spatial == axis) {
                    let window = &op.window[n];
                    if padded[n].is_compact {
                        let WindowAxis { size, stride, window_dilation, .. } = window;
                        at =
                            format!("{at} / {size} * {stride} + {at} % {size} * {window_dilation}");
                    }
                    at = input_coordinate(code, window, input.dims()[axis], &at, &mut tests);
                }
                terms.push(format!("{at} * {stride}"));
            }
            let value = code.variable(&Value::zero(element));
            open!(code, "if ({})", tests.join(" && "));
            let found = code.array(input).at(terms.join(" + "));
            let found = code.convert(&found, element);
            code.assign(&value, &found);
            code.close();
            let to = code.array(&copy).at(i);
            code.assign(&to, &value);
        });
        (copy, padded.iter().map(|axis| (axis.stride, axis.dilation)).collect())
    }
}
