use fastrand::Rng;
use ferrule_core::{Cancel, Code};
use ferrule_cpu_base::{Isa, Pool, Target};
use ferrule_cpu_products::{Strided, dot};
use ferrule_ir::ElementType::{self, BF16, F32, F64, S32, S64};
use ferrule_ir::op::DotAxes;
use ferrule_ir::{Dims, Shape};

use crate::harness::*;

/// The sizes of the batch axes, the two operands' free axes and the contracting axes.
type Sizes<'a> = [&'a [usize]; 4];

/// A dense layout with its axes in any order; if `wild`, also sliced, reversed and broadcast.
fn random_layout(shape: Shape, wild: bool, rng: &mut Rng) -> Strided {
    let mut order: Vec<_> = (0..shape.rank()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut span) = (vec![0_isize; shape.rank()], 1);
    for axis in order {
        let (step, gap) = if wild {
            *rng.choice(&[(1, 0), (1, 0), (1, 3), (2, 0), (-1, 0), (0, 0)]).unwrap()
        } else {
            (1, 0)
        };
        strides[axis] = span * step;
        span = (strides[axis].abs() * shape.dims()[axis] as isize + gap).max(span);
    }
    Strided { shape, strides }
}

fn offsets(layout: &Strided, axes: &[usize]) -> Vec<isize> {
    let dims: Vec<_> = axes.iter().map(|&axis| layout.shape.dims()[axis]).collect();
    let mut offsets = Vec::new();
    for_each_index(&dims, |index| {
        offsets.push(
            index.iter().zip(axes).map(|(&at, &axis)| at as isize * layout.strides[axis]).sum(),
        );
    });
    offsets
}

fn check_dot(
    [batch, left, right, depth]: Sizes<'_>,
    types: [ElementType; 3],
    wild: bool,
    rng: &mut Rng,
) {
    let exact = !matches!(types[2], F32 | F64) || rng.bool();
    let mut operand = |free: &[usize], element| {
        let mut places: Vec<_> = (0..batch.len() + free.len() + depth.len()).collect();
        rng.shuffle(&mut places);
        places[batch.len()..][..free.len()].sort_unstable();
        let mut dims = vec![0; places.len()];
        places
            .iter()
            .zip([batch, free, depth].concat())
            .for_each(|(&axis, size)| dims[axis] = size);
        let (batching, rest) = places.split_at(batch.len());
        let roles = [batching, &rest[..free.len()], &rest[free.len()..]].map(Dims::from_slice);
        let layout = random_layout(Shape::new(element, &dims), wild, rng);
        (Tensor::random(layout, exact, rng), roles)
    };
    let ((lhs, lhs_roles), (rhs, rhs_roles)) = (operand(left, types[0]), operand(right, types[1]));
    let result = random_layout(Shape::new(types[2], &[batch, left, right].concat()), false, rng);

    let [a_batch, a_rows, a_depth] = lhs_roles.each_ref().map(|axes| offsets(&lhs.layout, axes));
    let [b_batch, b_columns, b_depth] = rhs_roles.each_ref().map(|axes| offsets(&rhs.layout, axes));
    let mut places = offsets(&result, &Vec::from_iter(0..result.shape.rank())).into_iter();
    let mut expected = vec![(0.0, 0.0); places.len()];
    for_each_index(&[a_batch.len(), a_rows.len(), b_columns.len()], |index| {
        let a = lhs.origin + a_batch[index[0]] + a_rows[index[1]];
        let b = rhs.origin + b_batch[index[0]] + b_columns[index[2]];
        let sum = &mut expected[places.next().unwrap() as usize];
        for (a_step, b_step) in a_depth.iter().zip(&b_depth) {
            multiply_add(lhs.values[(a + a_step) as usize], rhs.values[(b + b_step) as usize], sum);
        }
    });

    let ([lhs_batching, _, lhs_contracting], [rhs_batching, _, rhs_contracting]) =
        (lhs_roles, rhs_roles);
    let axes = DotAxes { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting };
    let case = format!("{axes:?} {:?} {:?} {result:?}", lhs.layout, rhs.layout);
    let plan = |target| dot(&axes, lhs.layout.clone(), rhs.layout.clone(), result.clone(), target);
    let slack =
        if exact { 0.0 } else { a_depth.len() as f64 * if types[2] == F64 { 1e-12 } else { 1e-4 } };
    check(&case, plan, [&lhs, &rhs], &result.shape, &expected, slack);
}

#[test]
fn any_axes_strides_and_types() {
    for seed in cases(500) {
        let rng = &mut Rng::with_seed(seed);
        let mut room = 12_000;
        let mut groups = [(); 4].map(|()| {
            let mut size = |rng: &mut Rng| {
                let most = *rng.choice(&[3, 9, 20, 70]).unwrap();
                let size = if rng.u8(..60) == 0 { 0 } else { rng.usize(1..=room.min(most)) };
                room /= size.max(1);
                size
            };
            (0..rng.usize(..3)).map(|_| size(rng)).collect::<Vec<_>>()
        });
        rng.shuffle(&mut groups);
        check_dot(groups.each_ref().map(Vec::as_slice), random_types(rng), rng.bool(), rng);
    }
}

#[test]
fn matrix_and_vector_of_every_short_length() {
    let rng = &mut Rng::with_seed(0);
    for length in 1..70 {
        let types = [[F32, F64, S32][length % 3]; 3];
        check_dot([&[], &[21], &[], &[length]], types, false, rng);
        check_dot([&[], &[1 + length % 2], &[length], &[37]], types, false, rng);
    }
}

#[test]
fn sizes_that_take_several_blocks_and_threads() {
    let classes: [Sizes<'_>; 14] = [
        [&[], &[3], &[170], &[1601]],
        [&[2], &[9], &[3, 50], &[7, 11]],
        [&[], &[101], &[83], &[24]],
        [&[], &[26], &[19], &[530]],
        [&[], &[7], &[1100], &[18]],
        [&[], &[1100], &[10], &[13]],
        [&[], &[1], &[400], &[260]],
        [&[], &[5], &[33], &[2100]],
        [&[], &[], &[], &[150_000]],
        [&[], &[3], &[2], &[40, 700]],
        [&[3], &[5, 9], &[4, 11], &[3, 8]],
        [&[700], &[3], &[3], &[3]],
        [&[600], &[], &[], &[140]],
        [&[20, 15], &[], &[17], &[16]],
    ];
    for seed in cases(3) {
        let rng = &mut Rng::with_seed(seed);
        for sizes in classes {
            let types = match seed {
                0 => [F32; 3],
                1 => [BF16, BF16, F32],
                _ => random_types(rng),
            };
            check_dot(sizes, types, seed % 4 == 3, rng);
        }
    }
}

fn matrix_axes() -> DotAxes {
    DotAxes {
        lhs_contracting: Dims::from_slice(&[1]),
        rhs_contracting: Dims::from_slice(&[0]),
        ..DotAxes::default()
    }
}

#[test]
fn a_product_that_would_take_days_plans_at_once_and_can_be_cancelled() {
    let broadcast = |dims: &[usize]| Strided { shape: Shape::new(S64, dims), strides: vec![0, 0] };
    let rng = &mut Rng::with_seed(0);
    let [lhs, rhs] =
        [[9, 1 << 44], [1 << 44, 9]].map(|dims| Tensor::random(broadcast(&dims), true, rng));
    let result = Shape::new(S64, &[9, 9]);
    let target = Target { isa: Isa::Portable, threads: 2 };
    let kernel = dot(
        &matrix_axes(),
        lhs.layout.clone(),
        rhs.layout.clone(),
        Strided::dense(result.clone()),
        target,
    )
    .unwrap();
    let cancel = Cancel::default();
    std::thread::scope(|scope| {
        let running =
            scope.spawn(|| execute(&*kernel, [&lhs, &rhs], &result, &Pool::new(2), &cancel));
        std::thread::sleep(std::time::Duration::from_millis(10));
        cancel.cancel();
        assert_eq!(running.join().unwrap().unwrap_err().code(), Code::Cancelled);
    });
}
