//! Two nodes each compile a program and run it on their own data, meet at a barrier, and add up
//! their results. The nodes are threads here; separate processes would make the same calls.
//!
//! ```sh
//! cargo run --release --example two_nodes
//! ```

use std::thread;
use std::time::Duration;

use ferrule::distributed::{Client, Service};
use ferrule::{Result, get_cpu_client};

const NUM_NODES: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(60);

const SUM_OF_SQUARES: &str = "
func.func @main(%x: tensor<4xi64>) -> tensor<i64> {
  %sum = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0]
    : (tensor<4xi64>, tensor<4xi64>) -> tensor<i64>
  return %sum : tensor<i64>
}";

/// Does one node's share, and returns the total of all.
fn node(coordinator: &str, node_id: u32) -> Result<i64> {
    let job = Client::connect(coordinator, node_id, Default::default())?;

    let client = get_cpu_client(&Default::default())?;
    let executable = client.compile(SUM_OF_SQUARES, &Default::default())?;
    let numbers = [1, 2, 3, 4].map(|number| number + 4 * i64::from(node_id));
    let results = executable.execute(&[&client.buffer_from_slice(&numbers, &[4])?])?;
    let share = results[0].to_vec::<i64>()?[0];
    println!("node {node_id}: the squares of {numbers:?} add up to {share}");

    job.increment("total", share)?;
    // Past the barrier, every node's share is in the total.
    job.barrier("added", TIMEOUT)?;
    let total = job.increment("total", 0)?;
    job.shutdown()?;
    Ok(total)
}

/// The total that each node sees.
fn run() -> Result<Vec<i64>> {
    let service = Service::start("127.0.0.1:0", NUM_NODES, Default::default())?;
    let address = &service.address().to_string();
    thread::scope(|scope| {
        let nodes: Vec<_> =
            (0..NUM_NODES).map(|id| scope.spawn(move || node(address, id))).collect();
        nodes.into_iter().map(|node| node.join().expect("a node panicked")).collect()
    })
}

fn main() -> Result<()> {
    println!("after the barrier, the nodes see totals of {:?}", run()?);
    Ok(())
}

#[test]
fn both_nodes_see_the_whole_sum() {
    assert_eq!(run().unwrap(), [204, 204]);
}
