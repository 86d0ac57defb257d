//! Prints the machine's limits, then the speed of products and convolutions of many kinds.
//!
//! `cargo run --release -p ferrule-cpu-products --example speed [THREADS] [PART OF A NAME]...`
//!
//! Each figure is the best of many runs. `FERRULE_CPU_ISA` picks the instructions.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Call, Isa, Kernel, Pool, Shared, Target};
use ferrule_cpu_products::{Strided, convolution, dot};
use ferrule_ir::ElementType::{self, BF16, C64, F16, F32, F64, S8, S32};
use ferrule_ir::op::{Convolution, DotAxes, WindowAxis};
use ferrule_ir::{Dims, Shape, numeric};

/// The element type, then the batch, m, k and n, then which operands are stored transposed.
const DOTS: &[(ElementType, [usize; 4], &str)] = &[
    (F32, [1, 1024, 1024, 1024], "nn nt tn tt"),
    (F32, [1, 1000, 999, 1001], "nn"),
    (F32, [1, 128, 784, 512], "nn nt"),
    (F32, [1, 784, 128, 512], "tn"),
    (F32, [1, 128, 512, 10], "nn"),
    (F32, [1, 512, 128, 10], "tn"),
    (F32, [1, 128, 10, 512], "nt"),
    (F32, [1, 512, 256, 768], "nn nt"),
    (F32, [1, 512, 1024, 256], "nn nt"),
    (F32, [1, 256, 512, 1024], "tn"),
    (F32, [1, 1024, 512, 256], "tn"),
    (F32, [1, 64, 20000, 64], "tn"),
    (F32, [1, 100_000, 16, 16], "nn"),
    (F32, [1, 100_000, 3, 3], "nn"),
    (F32, [12, 512, 64, 512], "nt"),
    (F32, [12, 512, 512, 64], "nn"),
    (F32, [16, 128, 64, 128], "nt"),
    (F32, [16, 128, 128, 64], "nn tn"),
    (F32, [1, 8, 96, 256], "nn nt"),
    (F32, [1, 32, 32, 32], "nn"),
    (F32, [1, 64, 64, 64], "nn"),
    (F32, [1, 4, 4, 4], "nn"),
    (F32, [10_000, 3, 3, 3], "nn nt"),
    (F32, [2000, 8, 8, 8], "nn nt"),
    (F32, [12, 1, 64, 256], "nt"),
    (F32, [12, 1, 256, 64], "nn"),
    (F32, [1, 1000, 25, 1], "nn"),
    (F32, [1, 1, 1000, 25], "nn"),
    (F32, [1, 1, 1000, 5], "nn"),
    (F32, [1, 1, 256, 256], "nn nt"),
    (F32, [1, 1, 768, 768], "nn nt cold-nn cold-nt"),
    (F32, [1, 1, 768, 3072], "cold-nn cold-nt"),
    (F32, [1, 1, 3072, 768], "cold-nn cold-nt"),
    (F32, [1, 4, 768, 3072], "cold-nn cold-nt"),
    (F32, [1, 8, 768, 3072], "cold-nn cold-nt"),
    (F32, [1, 16, 768, 3072], "cold-nn cold-nt"),
    (F32, [1, 32, 768, 3072], "cold-nn cold-nt"),
    (F32, [1, 1, 4_000_000, 1], "nn"),
    (BF16, [1, 1, 768, 3072], "cold-nn cold-nt"),
    (F64, [1, 768, 768, 768], "nn nt tn"),
    (BF16, [1, 512, 512, 512], "nn"),
    (F16, [1, 512, 512, 512], "nn"),
    (C64, [1, 256, 256, 256], "nn"),
    (S32, [1, 256, 256, 256], "nn"),
    (S8, [1, 256, 256, 256], "nn"),
];

/// The batch, the image's side, features in and out, groups, the kernel's side and the stride.
const LAYERS: &[[usize; 7]] = &[
    [16, 32, 3, 32, 1, 3, 1],
    [16, 32, 32, 64, 1, 3, 2],
    [16, 16, 64, 64, 1, 3, 1],
    [4, 14, 256, 256, 1, 3, 1],
    [4, 28, 128, 256, 1, 1, 1],
    [2, 112, 3, 64, 1, 7, 2],
    [4, 56, 96, 96, 96, 3, 1],
    [4, 56, 96, 96, 96, 3, 2],
    [4, 28, 128, 128, 32, 3, 1],
    [1, 512, 1, 1, 1, 5, 1],
];

/// The bytes that a cold operand's copies add up to: more than any cache holds.
const COLD_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; 64]);

fn filled(element: ElementType, bytes: usize) -> Vec<Line> {
    let (part, mut line) = (element.real_part(), Line([0; 64]));
    for (index, to) in line.0.chunks_mut(part.size()).enumerate() {
        to.copy_from_slice(
            &numeric::from_f64(part, 1.0 + index as f64 / 7.0).to_le_bytes()[..part.size()],
        );
    }
    vec![line; bytes.div_ceil(64)]
}

/// The seconds that a call takes, at best, over groups of at least `group` calls.
fn best_time(mut group: usize, mut work: impl FnMut()) -> f64 {
    let (start, mut best, mut rounds) = (Instant::now(), f64::INFINITY, 0);
    while rounds < 4 || start.elapsed() < Duration::from_millis(40) {
        let began = Instant::now();
        (0..group).for_each(|_| work());
        let seconds = began.elapsed().as_secs_f64();
        (best, rounds) = (best.min(seconds / group as f64), rounds + 1);
        group *= if seconds < 1e-4 { 2 } else { 1 };
    }
    best
}

/// Runs twelve chains of multiply-adds, and returns the number of operations.
fn multiply_adds(isa: Isa) -> Option<f64> {
    const STEPS: usize = 100_000;
    #[cfg(target_arch = "x86_64")]
    macro_rules! chains {
        ($features:literal, $splat:ident, $mul_add:ident, $lanes:literal) => {{
            #[target_feature(enable = $features)]
            fn run() {
                use std::arch::x86_64::{$mul_add, $splat};
                let (half, mut sums) = black_box(($splat(0.5), [$splat(1.0); 12]));
                for _ in 0..STEPS {
                    for sum in &mut sums {
                        *sum = $mul_add(*sum, half, half);
                    }
                }
                black_box(sums);
            }
            // SAFETY: `isa` is one that this processor has.
            unsafe { run() };
            $lanes
        }};
    }
    let lanes: usize = match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => chains!("avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps, 8),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => chains!("avx512f", _mm512_set1_ps, _mm512_fmadd_ps, 16),
        _ => 0,
    };
    (lanes > 0).then_some((STEPS * 12 * 2 * lanes) as f64)
}

struct Bench {
    pool: Pool,
    target: Target,
    filters: Vec<String>,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    fn machine(&self) {
        let Target { isa, threads } = self.target;
        let on_all = |work: &(dyn Fn(usize) + Sync)| {
            best_time(1, || self.pool.for_each(threads, &|task, _| work(task)))
        };
        println!("{threads} threads, {}", isa.name());
        let pause = |_| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(5) {}
        };
        println!("fork and join: {:.0} ns", 1e9 * (on_all(&pause) - best_time(1, || pause(0))));
        if let Some(operations) = multiply_adds(isa) {
            let seconds = on_all(&|_| _ = multiply_adds(isa));
            println!(
                "f32 multiply-add peak: {:.0} GFLOP/s",
                threads as f64 * operations / seconds / 1e9
            );
        }
        let (from, mut to) = (filled(F32, COLD_BYTES), filled(F32, COLD_BYTES));
        let share = from.len() / threads;
        // SAFETY: each task writes its own share.
        let to = unsafe { Shared::new(to.as_mut_ptr()) };
        // SAFETY: the shares lie within two separate vectors.
        let copy = on_all(&|task| unsafe {
            to.get().add(task * share).copy_from(&from[task * share], share)
        });
        let read = on_all(&|task| {
            _ = black_box(from[task * share..][..share].iter().fold(0, |all, line| all ^ line.0[0]))
        });
        let gigabytes = COLD_BYTES as f64 / 1e9;
        println!("memory: copies {:.1} GB/s, reads {:.1} GB/s", gigabytes / copy, gigabytes / read);
    }

    fn time(
        &self,
        name: &str,
        shapes: [&Shape; 3],
        operations: usize,
        plan: impl Fn() -> Result<Box<dyn Kernel>>,
    ) -> Result<()> {
        if !self.wants(name) {
            return Ok(());
        }
        plan()?;
        let planning = Instant::now();
        let kernel = plan()?;
        let planning = planning.elapsed().as_secs_f64();
        let [lhs, rhs, mut result] = shapes.map(|shape| filled(shape.element(), shape.byte_size()));
        let copies = if name.contains("cold") { COLD_BYTES / shapes[1].byte_size() } else { 1 };
        let (rhs, mut scratch) = (vec![rhs; copies], filled(F32, kernel.scratch_bytes()));
        let (mut turn, cancel) = (rhs.iter().cycle(), Cancel::default());
        let seconds = best_time(copies, || {
            let call = Call {
                inputs: &[
                    lhs.as_ptr().cast(),
                    turn.next().expect("a cycle has no end").as_ptr().cast(),
                ],
                outputs: &[result.as_mut_ptr().cast()],
                scratch: scratch.as_mut_ptr().cast(),
                pool: &self.pool,
                cancel: &cancel,
            };
            // SAFETY: the memory has the sizes that were planned.
            unsafe { kernel.run(&call) }.expect("nothing cancels the call");
        });
        let bytes: usize = shapes.iter().map(|shape| shape.byte_size()).sum();
        println!(
            "{name:44} {:9.2} µs {:6.1} GFLOP/s {:6.1} GB/s   planned in {:3.0} µs",
            seconds * 1e6,
            operations as f64 / seconds / 1e9,
            bytes as f64 / seconds / 1e9,
            planning * 1e6
        );
        Ok(())
    }

    fn dot(&self, element: ElementType, [batch, m, k, n]: [usize; 4], layout: &str) -> Result<()> {
        let matrices = |rows: usize, columns: usize, transposed: bool| Strided {
            shape: Shape::new(element, &[batch, rows, columns]),
            strides: if transposed {
                [rows * columns, 1, rows]
            } else {
                [rows * columns, columns, 1]
            }
            .map(|stride| stride as isize)
            .to_vec(),
        };
        let transposed = |from_end: usize| layout.as_bytes()[layout.len() - from_end] == b't';
        let (lhs, rhs, result) =
            (matrices(m, k, transposed(2)), matrices(k, n, transposed(1)), matrices(m, n, false));
        let [lhs_batching, rhs_batching, lhs_contracting, rhs_contracting] =
            [0, 0, 2, 1].map(|axis| Dims::from_slice(&[axis]));
        let axes = DotAxes { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting };
        let name = format!("dot {element} {batch}*{m}x{k}x{n} {layout}");
        let operations = batch * m * k * n * if element.is_complex() { 8 } else { 2 };
        let plan = || dot(&axes, lhs.clone(), rhs.clone(), result.clone(), self.target);
        self.time(&name, [&lhs.shape, &rhs.shape, &result.shape], operations, plan)
    }

    /// Times a layer with "same" padding and its two gradients, laid out as JAX does.
    fn layer(&self, layer: [usize; 7], features_last: bool) -> Result<()> {
        let [batch, side, features_in, features_out, groups, size, stride] = layer;
        // The axes of the batch or input features, of the other features, and of the space.
        let (image, kernel) =
            if features_last { ([0, 3, 1, 2], [2, 3, 0, 1]) } else { ([0, 1, 2, 3], [1, 0, 2, 3]) };
        let swap = |[a, b, c, d]: [usize; 4]| [b, a, c, d];
        let shape = |axes: [usize; 4], first, second, side| {
            let mut dims = [side; 4];
            (dims[axes[0]], dims[axes[1]]) = (first, second);
            Shape::new(F32, &dims)
        };
        let side_out = side.div_ceil(stride);
        let (x, y) =
            (shape(image, batch, features_in, side), shape(image, batch, features_out, side_out));
        let w = shape(kernel, features_in / groups, features_out, size);
        let w_back = shape(swap(kernel), features_out / groups, features_in, size);
        let padding = ((side_out - 1) * stride + size).saturating_sub(side) as i64;
        let (pad_low, pad_high) = (padding / 2, padding - padding / 2);
        let forward = WindowAxis {
            size,
            stride,
            pad_low,
            pad_high,
            base_dilation: 1,
            window_dilation: 1,
            reversed: false,
        };
        let to_input = WindowAxis {
            stride: 1,
            base_dilation: stride,
            pad_low: size as i64 - 1 - pad_low,
            pad_high: (side - (side_out - 1) * stride - 1) as i64 + pad_low,
            ..forward
        };
        let to_kernel =
            WindowAxis { size: side_out, stride: 1, window_dilation: stride, ..forward };
        let passes = [
            ("forward", forward, [image, kernel, image], [groups, 1], [&x, &w, &y]),
            ("to-input", to_input, [image, swap(kernel), image], [groups, 1], [&y, &w_back, &x]),
            ("to-kernel", to_kernel, [swap(image), image, kernel], [1, groups], [&x, &y, &w]),
        ];
        for (pass, window, [lhs, rhs, result], [feature_groups, batch_groups], shapes) in passes {
            let conv = Convolution {
                window: vec![window; 2],
                input_batch: lhs[0],
                input_feature: lhs[1],
                input_spatial: Dims::from_slice(&lhs[2..]),
                kernel_input_feature: rhs[0],
                kernel_output_feature: rhs[1],
                kernel_spatial: Dims::from_slice(&rhs[2..]),
                output_batch: result[0],
                output_feature: result[1],
                output_spatial: Dims::from_slice(&result[2..]),
                feature_groups,
                batch_groups,
            };
            let layout = if features_last { "nhwc" } else { "nchw" };
            let name = format!(
                "{layout} {batch}*{side} {features_in}>{features_out}/{groups} k{size} s{stride} {pass}"
            );
            let operations = 2 * batch * side_out * side_out * w.element_count();
            self.time(&name, shapes, operations, || {
                convolution(&conv, shapes[0], shapes[1], shapes[2], self.target)
            })?;
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).peekable();
    let threads = arguments.next_if_map(|word| word.parse().map_err(|_| word));
    let pool = Pool::new(threads.unwrap_or_else(Pool::default_threads));
    let target = Target { isa: Isa::choose()?, threads: pool.threads() };
    let bench = Bench { pool, target, filters: arguments.collect() };
    if bench.wants("machine") {
        bench.machine();
    }
    for &(element, sizes, layouts) in DOTS {
        layouts.split(' ').try_for_each(|layout| bench.dot(element, sizes, layout))?;
    }
    for features_last in [true, false] {
        LAYERS.iter().try_for_each(|&layer| bench.layer(layer, features_last))?;
    }
    Ok(())
}
