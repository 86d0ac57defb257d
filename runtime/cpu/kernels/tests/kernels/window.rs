use fastrand::Rng;
use ferrule_core::Cancel;
use ferrule_cpu_base::{Isa, Pool};
use ferrule_ir::ElementType::{self, BF16, F32, F64, S32};
use ferrule_ir::op::{BinaryOp, Direction, WindowAxis};
use ferrule_ir::{Literal, OpKind, Shape};

use crate::case::Case;
use crate::regions::{any_combiner, arg_max, combiner, compare, horner, region};
use crate::values::{any_type, awkward, one_of, small, tensor, uniform};

fn axis(size: usize, stride: usize, [pad_low, pad_high]: [i64; 2]) -> WindowAxis {
    WindowAxis {
        size,
        stride,
        pad_low,
        pad_high,
        base_dilation: 1,
        window_dilation: 1,
        reversed: false,
    }
}

fn trivial() -> WindowAxis {
    axis(1, 1, [0, 0])
}

fn scan(length: usize, forward: bool) -> WindowAxis {
    let pad = length as i64 - 1;
    axis(length, 1, if forward { [pad, 0] } else { [0, pad] })
}

fn any_window(rng: &mut Rng, dilate: bool, longest: usize) -> (Vec<usize>, Vec<WindowAxis>) {
    let mut dims: Vec<_> = (0..rng.u8(..4)).map(|_| rng.usize(1..6)).collect();
    if let Some(at) = rng.choice(0..dims.len()) {
        dims[at] = rng.usize(0..longest);
    }
    let window = dims.iter().map(|&length| {
        let plain = axis(rng.usize(1..4), rng.usize(1..4), [rng.i64(0..3), rng.i64(0..3)]);
        match rng.u8(..8) {
            0 if dilate => WindowAxis {
                base_dilation: rng.usize(1..5),
                window_dilation: rng.usize(1..5),
                ..plain
            },
            1 if length > 2 => WindowAxis { pad_low: rng.i64(-1..5), pad_high: -1, ..plain },
            2 => axis(3, one_of(rng, &[1, 2]), [1, 1]),
            3 => axis(rng.usize(1..=length.max(1)), 1, [0, 0]),
            4 => plain,
            _ => trivial(),
        }
    });
    let window = window.collect();
    (dims, window)
}

/// Values on which `op` gives the same result in any order.
fn exact(rng: &mut Rng, element: ElementType, op: BinaryOp, dims: &[usize]) -> Literal {
    match op {
        _ if !element.real_part().is_float() => awkward(rng, element, dims),
        BinaryOp::Add => small(rng, element, dims),
        BinaryOp::Multiply => {
            tensor(element, dims, || one_of(rng, &[1.0, -1.0, 1.0, -1.0, 2.0, 0.5]))
        }
        _ if element.is_complex() => small(rng, element, dims),
        _ => awkward(rng, element, dims),
    }
}

fn reduce_window(
    rng: &mut Rng,
    element: ElementType,
    op: BinaryOp,
    dims: &[usize],
    window: &[WindowAxis],
) -> Case {
    let inputs = vec![exact(rng, element, op, dims), small(rng, element, &[])];
    Case::with_regions(OpKind::ReduceWindow(window.to_vec()), inputs, |builder| {
        vec![combiner(builder, element, op)]
    })
}

fn check_any_combiner(rng: &mut Rng, dims: &[usize], window: &[WindowAxis]) {
    let element = any_type(rng);
    let op = any_combiner(rng, element);
    let case = reduce_window(rng, element, op, dims, window);
    if element.is_complex() && op == BinaryOp::Multiply {
        case.check_close(1e-5);
    } else {
        case.check();
    }
}

#[test]
fn windows() {
    for seed in 0..700 {
        let rng = &mut Rng::with_seed(seed);
        let (dims, window) = any_window(rng, true, 70);
        check_any_combiner(rng, &dims, &window);
    }
}

#[test]
fn scans() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let dims = [rng.usize(1..3), rng.usize(1..20), one_of(rng, &[1, 1, 3, 8, 19])];
        let window = [trivial(), scan(dims[1], rng.bool()), trivial()];
        check_any_combiner(rng, &dims, &window);
    }
}

#[test]
fn long_scans() {
    let rng = &mut Rng::with_seed(1);
    for dims @ [_, length, inner] in [[1, 40_000, 1], [30, 1100, 1], [1, 2100, 17], [2, 20, 1100]] {
        for forward in [true, false] {
            let values = small(rng, F32, &dims);
            let mut sums: Vec<_> = (0..dims.iter().product()).map(|at| values.f64_at(at)).collect();
            let mut steps: Vec<_> = (0..sums.len()).filter(|at| at / inner % length > 0).collect();
            if !forward {
                steps.reverse();
            }
            for at in steps {
                let (to, from) = if forward { (at, at - inner) } else { (at - inner, at) };
                sums[to] += sums[from];
            }
            let want = Literal::from_f64s(values.shape().clone(), &sums);
            let kind = OpKind::ReduceWindow(vec![trivial(), scan(length, forward), trivial()]);
            let inputs = vec![values, Literal::from_f64(Shape::scalar(F32), 0.0)];
            Case::with_regions(kind, inputs, |builder| vec![combiner(builder, F32, BinaryOp::Add)])
                .check_against(&[want], |got, want| (got != want).then_some(0));
        }
    }
}

#[test]
fn a_long_running_sum_is_accurate_and_never_falls() {
    let (rng, length) = (&mut Rng::with_seed(2), 1 << 18);
    let values = tensor(F32, &[length], || one_of(rng, &[0.0, 0.1]));
    let exact: f64 = (0..length).map(|at| values.f64_at(at)).sum();
    let inputs = vec![values, Literal::from_f64(Shape::scalar(F32), 0.0)];
    let case =
        Case::with_regions(OpKind::ReduceWindow(vec![scan(length, true)]), inputs, |builder| {
            vec![combiner(builder, F32, BinaryOp::Add)]
        });
    for isa in Isa::available() {
        let sums = &case.run(isa, &Pool::new(1), &Cancel::default()).unwrap()[0];
        assert!((0..length).map(|at| sums.f64_at(at)).is_sorted());
        assert!((sums.f64_at(length - 1) / exact - 1.0).abs() < 2e-6);
    }
}

/// Pooling with enough work for several threads, in both layouts.
fn poolings() -> [([usize; 4], [WindowAxis; 4]); 3] {
    let (same, halve, one) = (axis(3, 2, [0, 1]), axis(2, 2, [0, 0]), trivial());
    [
        ([7, 16, 16, 35], [one, halve, halve, one]),
        ([3, 10, 40, 40], [one, one, same, halve]),
        ([1, 1, 250, 300], [one, one, halve, halve]),
    ]
}

#[test]
fn large_pooling() {
    let rng = &mut Rng::with_seed(3);
    for ((dims, window), element) in poolings().into_iter().zip([F32, BF16, F64]) {
        let case = reduce_window(rng, element, BinaryOp::Add, &dims, &window);
        case.check();
        assert!(!case.compiled.get());
    }
}

#[test]
fn reductions_with_any_region() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let (dims, mut window) = any_window(rng, true, 9);
        let kind = match (seed % 3, dims.first()) {
            (0, _) => OpKind::Reduce { axes: (0..dims.len()).filter(|_| rng.bool()).collect() },
            (1, Some(&length @ 1..)) => {
                window.fill(trivial());
                window[0] = scan(length, rng.bool());
                OpKind::ReduceWindow(window)
            }
            _ => OpKind::ReduceWindow(window),
        };
        let [lowest, tag] = [F32, S32].map(|e| Literal::from_f64(Shape::scalar(e), -9.0));
        let inputs = vec![small(rng, F32, &dims), awkward(rng, S32, &dims), lowest, tag.clone()];
        Case::with_regions(kind.clone(), inputs, |builder| vec![arg_max(builder)]).check();
        if matches!(kind, OpKind::Reduce { .. }) {
            let inputs = vec![small(rng, S32, &dims), tag.clone(), tag];
            Case::with_captures(kind, inputs, 2, &[], |builder, outer| {
                vec![horner(builder, outer[0])]
            })
            .check();
        }
    }
}

fn select_and_scatter(
    rng: &mut Rng,
    element: ElementType,
    direction: Direction,
    dims: &[usize],
    window: &[WindowAxis],
) -> Case {
    let windows = |(&length, axis): (&usize, &WindowAxis)| {
        let padded = (length as i64 + axis.pad_low + axis.pad_high) as usize;
        padded.checked_sub(axis.size).map_or(0, |slack| slack / axis.stride + 1)
    };
    let source: Vec<_> = dims.iter().zip(window).map(windows).collect();
    let inputs =
        vec![awkward(rng, element, dims), uniform(rng, element, &source), small(rng, element, &[])];
    Case::with_regions(OpKind::SelectAndScatter(window.to_vec()), inputs, |builder| {
        let select = region(builder, &[element; 2], |builder, x| {
            vec![compare(builder, direction, x[0], x[1])]
        });
        vec![select, combiner(builder, element, BinaryOp::Add)]
    })
}

#[test]
fn selections() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let element = Some(any_type(rng)).filter(|element| !element.is_complex()).unwrap_or(F32);
        let direction = one_of(rng, &[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]);
        let (dims, window) = any_window(rng, false, 40);
        select_and_scatter(rng, element, direction, &dims, &window).check();
    }
}

#[test]
fn gradients_of_large_pooling() {
    let rng = &mut Rng::with_seed(4);
    for (dims, window) in poolings().into_iter().chain([([1, 1, 2, 1200], [trivial(); 4])]) {
        let case = select_and_scatter(rng, F32, Direction::Ge, &dims, &window);
        case.check();
        assert!(!case.compiled.get());
    }
}
