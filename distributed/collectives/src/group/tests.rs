//! Groups of threads on loopback, which are told that they are on several hosts.

use std::time::Duration;

use ferrule_core::Element;
use ferrule_transport::{Listener, Patience, Settings};
use half::bf16;

use super::{Parts, Planner, ProcessGroup};
use crate::{Array, ReduceOp, Work};

/// Hosts that are even, interleaved and uneven; then more hosts, and more ranks, than one team has.
fn layouts() -> [Vec<u32>; 5] {
    [vec![0, 0, 1, 1], vec![0, 1, 2, 0, 1, 0], vec![7, 3, 3], (0..18).collect(), vec![0; 18]]
}

fn on_ranks(hosts: &[u32], timeout: Duration, work: impl Fn(&ProcessGroup) + Sync) {
    let settings = Settings::new(b"a key", Some("127.0.0.1"), None).unwrap();
    let listeners: Vec<_> = hosts.iter().map(|_| Listener::new(&settings).unwrap()).collect();
    let cards: Vec<_> = listeners.iter().map(|listener| listener.card().clone()).collect();
    std::thread::scope(|scope| {
        for (rank, listener) in listeners.into_iter().enumerate() {
            let (settings, mut cards, work) = (settings.clone(), cards.clone(), &work);
            scope.spawn(move || {
                let patience = Patience::new(Duration::from_secs(120), &|| Ok(()));
                let planner = Planner::flat(rank, hosts.len());
                let mut group =
                    ProcessGroup::connect(planner, settings, listener, &mut cards, patience)
                        .unwrap();
                group.planner = Planner::new(rank, hosts);
                group.barrier().unwrap().wait().unwrap();
                group.set_timeout(timeout).unwrap();
                work(&group);
            });
        }
    });
}

fn after<T: Element>(
    data: Vec<T>,
    start: impl FnOnce(Array) -> ferrule_core::Result<Work>,
) -> Vec<T> {
    let (array, loan) = Array::lend(data);
    start(array).unwrap().wait().unwrap();
    loan.take_back().unwrap()
}

fn values(rank: usize, count: usize) -> Vec<i32> {
    (0..count).map(|at| (at * 31 % 1009 + rank * 7919) as i32).collect()
}

#[test]
fn every_collective_is_right_however_the_ranks_are_placed() {
    for hosts in layouts() {
        let size = hosts.len();
        // The longest takes two segments.
        let counts = [0, 1, 700, 40_001, if size == 3 { 800_003 } else { 5 }];
        on_ranks(&hosts, Duration::from_secs(120), |group| {
            let rank = group.rank();
            for count in counts {
                let (own, root) = (|| values(rank, count), (count + 1) % size);
                let offset = (7919 * size * (size - 1) / 2) as i32;
                let sum: Vec<_> =
                    values(0, count).iter().map(|x| x * size as i32 + offset).collect();
                assert_eq!(after(own(), |it| group.allreduce(it, ReduceOp::Sum)), sum);
                assert_eq!(after(own(), |it| group.broadcast(it, root)), values(root, count));
                let reduced = after(own(), |it| group.reduce(it, root, ReduceOp::Sum));
                assert_eq!(reduced, if rank == root { sum.clone() } else { own() });

                // Rank 0's part is empty, and the last rank's is half of all.
                let start = |of: usize| {
                    if of == size { count } else { of.saturating_sub(1) * count / (2 * size) }
                };
                let rows: Vec<_> = (0..size).map(|of| start(of + 1) - start(of)).collect();
                let part = &sum[start(rank)..start(rank + 1)];
                let inputs = Parts::Rows(Array::lend(own()).0, rows.clone());
                let scatter = |it| group.reduce_scatter(it, inputs, ReduceOp::Sum);
                assert_eq!(after(vec![0; part.len()], scatter), part);
                let gather =
                    |it| group.allgather(Parts::Rows(it, rows), Array::lend(part.to_vec()).0);
                assert_eq!(after(vec![0; count], gather), sum);
            }
        });
    }
}

#[test]
fn narrow_floats_are_rounded_once_and_averages_are_over_all_ranks() {
    for hosts in layouts() {
        on_ranks(&hosts, Duration::from_secs(120), |group| {
            // No partial sum of these is a bf16.
            let value = |rank| if rank == 0 { 256.0 } else { 0.75 };
            let total: f32 = (0..hosts.len()).map(value).sum();
            let (own, mean) = (value(group.rank()), total / hosts.len() as f32);
            for count in [3, 50_000] {
                let average = |it| group.allreduce(it, ReduceOp::Average);
                let narrow = after(vec![bf16::from_f32(own); count], average);
                assert_eq!(narrow, vec![bf16::from_f32(mean); count]);
                assert_eq!(after(vec![own; count], average), vec![mean; count]);
                assert_eq!(after(vec![i8::MAX; count], average), vec![i8::MAX; count]);
            }
        });
    }
}

#[test]
fn ranks_that_choose_different_algorithms_all_fail_and_write_nothing() {
    for hosts in &layouts()[..3] {
        for (odd, count) in (0..hosts.len()).flat_map(|odd| [(odd, 9), (odd, 100_000)]) {
            on_ranks(hosts, Duration::from_secs(120), |group| {
                let own = values(group.rank(), if group.rank() == odd { count } else { 8 });
                let (array, loan) = Array::lend(own.clone());
                let error = group.allreduce(array, ReduceOp::Sum).unwrap().wait().unwrap_err();
                let both = ["allreduce(8 x i32, sum)", &format!("allreduce({count} x i32, sum)")];
                assert!(both.iter().all(|call| error.message().contains(call)), "{error}");
                assert_eq!(loan.take_back().unwrap(), own);
            });
        }
    }
}

#[test]
fn a_rank_that_stays_away_is_blamed_through_the_tree() {
    let all_have_failed = std::sync::Barrier::new(4);
    on_ranks(&[0, 0, 1, 1], Duration::from_secs(3), |group| {
        let outcome = (group.rank() != 3).then(|| group.barrier().unwrap().wait());
        all_have_failed.wait();
        if let Some(error) = outcome.map(Result::unwrap_err) {
            assert!(error.message().ends_with("for rank 3"), "{error}");
        }
    });
}
