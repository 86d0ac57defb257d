use std::collections::HashMap;

use fastrand::Rng;
use ferrule_ir::ElementType::{self, F32, S32};
use ferrule_ir::op::{BinaryOp, IndexingAxes};
use ferrule_ir::{Dims, Literal, OpKind, Shape};

use crate::case::Case;
use crate::regions::{any_combiner, arg_max, combiner, horner, region};
use crate::values::{any_type, awkward, one_of, small, tensor, uniform};

struct Indexing {
    axes: Box<IndexingAxes>,
    operand: Dims,
    slice_sizes: Dims,
    indices: Literal,
    dense: Dims,
}

/// Any arrangement that the specification allows.
fn any_indexing(rng: &mut Rng) -> Indexing {
    let mut axes = IndexingAxes::default();
    let (mut operand, mut slice_sizes, mut window) = (Dims::new(), Dims::new(), Vec::new());
    let sizes = [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 7, 7, 0];
    let mut positions: Vec<_> = (0..rng.u8(..3)).map(|_| (one_of(rng, &sizes), None)).collect();
    let rank = rng.usize(..4);
    for axis in 0..rank {
        let size = if axis + 1 == rank && rng.bool() { rng.usize(1..40) } else { rng.usize(1..6) };
        operand.push(size);
        slice_sizes.push(1);
        match rng.u8(..5) {
            0 => {
                axes.operand_batching.push(axis);
                positions.push((size, Some(axis)));
                continue;
            }
            1 | 2 => axes.collapsed.push(axis),
            _ => {
                slice_sizes[axis] = if rng.bool() { size } else { rng.usize(0..=size) };
                window.push(slice_sizes[axis]);
            }
        }
        if rng.u8(..3) > 0 {
            axes.indexed.insert(rng.usize(..=axes.indexed.len()), axis);
        }
    }
    rng.shuffle(&mut positions);
    let mut dims: Dims = positions.iter().map(|&(size, _)| size).collect();
    let mut in_window = [vec![false; dims.len()], vec![true; window.len()]].concat();
    if rng.bool() {
        rng.shuffle(&mut in_window);
    }
    axes.window = (0..in_window.len()).filter(|&axis| in_window[axis]).collect();
    let mut sizes = [dims.iter(), window.iter()];
    let dense = in_window.iter().map(|&side| *sizes[usize::from(side)].next().unwrap()).collect();

    axes.index_vector = rng.usize(..=dims.len());
    if axes.indexed.len() != 1 || axes.index_vector < dims.len() || rng.bool() {
        dims.insert(axes.index_vector, axes.indexed.len());
    }
    for &axis in &axes.operand_batching {
        let at = positions.iter().position(|&(_, batch)| batch == Some(axis)).unwrap();
        axes.indices_batching.push(at + usize::from(at >= axes.index_vector));
    }
    let integers: Vec<_> = ElementType::ALL.iter().copied().filter(|e| e.is_integer()).collect();
    let element = if rng.bool() { S32 } else { one_of(rng, &integers) };
    let starts = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 2.0, 2.0, 3.0, 5.0, -1.0, 1e30, -1e30];
    let indices = tensor(element, &dims, || one_of(rng, &starts));
    Indexing { axes: Box::new(axes), operand, slice_sizes, indices, dense }
}

/// `count` rows of a table, of which a few are out of range.
fn rows(rng: &mut Rng, table: [usize; 2], count: usize) -> Indexing {
    let axes = IndexingAxes {
        window: [1][..].into(),
        collapsed: [0][..].into(),
        indexed: [0][..].into(),
        index_vector: 1,
        ..IndexingAxes::default()
    };
    Indexing {
        axes: Box::new(axes),
        operand: table[..].into(),
        slice_sizes: [1, table[1]][..].into(),
        indices: tensor(S32, &[count], || rng.i32(-1..=table[0] as i32).into()),
        dense: [count, table[1]][..].into(),
    }
}

fn check_gather(rng: &mut Rng, element: ElementType, indexing: Indexing) {
    let Indexing { axes, operand, slice_sizes, indices, .. } = indexing;
    let inputs = vec![awkward(rng, element, &operand), indices];
    Case::new(OpKind::Gather { axes, slice_sizes }, inputs).check();
}

#[test]
fn gather() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (element, indexing) = (any_type(rng), any_indexing(rng));
        check_gather(rng, element, indexing);
    }
}

#[test]
fn gather_of_rows_of_every_size() {
    let rng = &mut Rng::with_seed(1);
    for (width, count) in
        (1..140).map(|width| (width, 40)).chain([(1, 20_000), (3, 16_000), (2049, 5)])
    {
        let indexing = rows(rng, [9, width], count);
        check_gather(rng, ElementType::U8, indexing);
    }
}

#[test]
fn scatter() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (element, Indexing { axes, operand, indices, dense, .. }) =
            (any_type(rng), any_indexing(rng));
        let (op, overwrite) = (any_combiner(rng, element), rng.u8(..4) == 0);
        let values = if rng.bool() { awkward } else { small };
        let inputs = vec![values(rng, element, &operand), indices, values(rng, element, &dense)];
        Case::with_regions(OpKind::Scatter { axes }, inputs, |builder| match overwrite {
            true => vec![region(builder, &[element; 2], |_, x| vec![x[1]])],
            false => vec![combiner(builder, element, op)],
        })
        .check();
    }
}

#[test]
fn scatter_with_any_region() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let Indexing { axes, operand, indices, dense, .. } = any_indexing(rng);
        let [totals, updates] =
            [&operand, &dense].map(|dims| [F32, S32].map(|e| small(rng, e, dims)));
        let pairs = [&totals[..], std::slice::from_ref(&indices), &updates].concat();
        let kind = OpKind::Scatter { axes };
        Case::with_regions(kind.clone(), pairs, |builder| vec![arg_max(builder)]).check();
        let factor = Literal::from_integer(Shape::scalar(S32), 31);
        let inputs = vec![totals[1].clone(), indices, updates[1].clone(), factor];
        Case::with_captures(kind, inputs, 3, &[], |builder, outer| vec![horner(builder, outer[0])])
            .check();
    }
}

#[test]
fn threads_keep_the_order_of_a_scatters_sums() {
    let rng = &mut Rng::with_seed(2);
    let shared_rows = rows(rng, [50, 31], 2000);
    let mut shared_batches = rows(rng, [6, 5], 0);
    *shared_batches.axes = IndexingAxes {
        collapsed: [1][..].into(),
        operand_batching: [0][..].into(),
        indices_batching: [0][..].into(),
        indexed: [1][..].into(),
        index_vector: 2,
        ..IndexingAxes::default()
    };
    shared_batches.dense = [6, 3000][..].into();
    shared_batches.indices = tensor(S32, &[6, 3000], || rng.i32(0..5).into());
    for Indexing { axes, operand, indices, dense, .. } in [shared_rows, shared_batches] {
        let inputs = vec![uniform(rng, F32, &operand), indices, uniform(rng, F32, &dense)];
        let case = Case::with_regions(OpKind::Scatter { axes }, inputs, |builder| {
            vec![combiner(builder, F32, BinaryOp::Add)]
        });
        case.check();
        assert!(!case.compiled.get());
    }
}

#[test]
fn scatter_of_a_gather() {
    let rng = &mut Rng::with_seed(3);
    let mut pairs = vec![[[50, 31], [70, 31]].map(|table| rows(rng, table, 1500))];
    let mut waiting = HashMap::new();
    while pairs.len() < 300 {
        let next = any_indexing(rng);
        match waiting.remove(&next.dense) {
            Some(other) if next.dense.iter().product::<usize>() > 3 => pairs.push([other, next]),
            _ => drop(waiting.insert(next.dense.clone(), next)),
        }
    }
    for [to, from] in pairs {
        let inputs = vec![
            uniform(rng, F32, &to.operand),
            to.indices,
            uniform(rng, F32, &from.operand),
            from.indices,
        ];
        let gather = OpKind::Gather { axes: from.axes, slice_sizes: from.slice_sizes };
        let add = |builder: &mut _| combiner(builder, F32, BinaryOp::Add);
        Case::fused(OpKind::Scatter { axes: to.axes }, gather, inputs, add).check();
    }
}
