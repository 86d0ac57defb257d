//! A group of threads, through the coordinator and the public interface.

use std::time::Duration;

use ferrule::distributed::{Client, GroupOptions, ProcessGroup, ReduceOp, Secret, Service};
use ferrule::narrow::F8E4M3FN;
use ferrule::{Code, Result};

const SIZE: usize = 3;

fn exercise(group: &ProcessGroup) -> Result<()> {
    let rank = group.rank();
    let (own, zeros) = (rank as i32, || vec![vec![0]; SIZE]);
    let for_each = || (0..SIZE as i32).map(|peer| vec![10 * own + peer]).collect::<Vec<_>>();
    let at_root = |parts: Vec<Vec<i32>>| if rank == 1 { parts } else { Vec::new() };

    let large = group.allreduce(vec![rank as f32; 1 << 20], ReduceOp::Average)?;
    assert_eq!(group.broadcast(vec![own], 2)?.wait()?, [2]);
    assert!(large.is_success() && large.wait()?.iter().all(|&mean| mean == 1.0));
    let eighths = group.allreduce(vec![F8E4M3FN::from_f64(0.125)], ReduceOp::Sum)?.wait()?;
    assert_eq!(eighths[0].to_f64(), 0.375);
    let flags = vec![vec![rank == 0], vec![false; 2]];
    let flags = group.allreduce_coalesced(flags, ReduceOp::Or)?.wait()?;
    assert_eq!(flags, [vec![true], vec![false; 2]]);
    assert_eq!(group.reduce(vec![own], 1, ReduceOp::Sum)?.wait()?, [[0, 3, 2][rank]]);
    assert_eq!(group.allgather(zeros(), vec![own])?.wait()?, [[0], [1], [2]]);
    assert_eq!(group.allgather_into(vec![0; SIZE], vec![own])?.wait()?, [0, 1, 2]);
    let gathered = group.gather(at_root(zeros()), vec![own], 1)?.wait()?;
    assert_eq!(gathered, at_root(vec![vec![0], vec![1], vec![2]]));
    assert_eq!(group.scatter(vec![0], at_root(for_each()), 1)?.wait()?, [10 + own]);
    assert_eq!(group.reduce_scatter(vec![0], for_each(), ReduceOp::Max)?.wait()?, [20 + own]);
    assert_eq!(group.alltoall(zeros(), for_each())?.wait()?, [[own], [10 + own], [20 + own]]);

    let (next, previous) = ((rank + 1) % SIZE, (rank + SIZE - 1) % SIZE);
    let sends = [group.send(vec![own], next, 1)?, group.send(vec![-own], next, 2)?];
    assert_eq!(group.recv(vec![0], previous, 2)?.wait()?, [-(previous as i32)]);
    assert_eq!(group.recv_anysource(vec![0], 1)?.wait()?, (vec![previous as i32], previous));
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;

    let pair = group.split((rank != 1).then_some(0), -i64::from(own))?;
    let place = pair.map(|pair| (pair.rank(), pair.size()));
    assert_eq!(place, [Some((1, 2)), None, Some((0, 2))][rank]);

    group.barrier()?.wait()?;
    let work = group.allreduce(vec![0_u8; 1 + rank], ReduceOp::Sum)?;
    assert!(work.event().wait().is_err() && work.is_completed() && !work.is_success());
    let error = work.exception().unwrap();
    assert_eq!(error.code(), Code::InvalidArgument);
    Ok(())
}

#[test]
fn every_operation_hands_back_its_result() -> Result<()> {
    let service = Service::start("127.0.0.1:0", SIZE as u32, Default::default())?;
    let mut options = GroupOptions::default();
    options.timeout = Duration::from_secs(60);
    options.token = Some(Secret::new("for this test")?);
    options.store_host = Some("127.0.0.1".into());
    let run = |rank: usize| {
        let address = service.address().to_string();
        let client = Client::connect(&address, rank as u32, Default::default())?;
        exercise(&ProcessGroup::new(&client, rank, SIZE, &options)?)?;
        client.shutdown()
    };
    std::thread::scope(|scope| {
        let ranks: [_; SIZE] = std::array::from_fn(|rank| scope.spawn(move || run(rank)));
        ranks.into_iter().try_for_each(|rank| rank.join().unwrap())
    })
}
