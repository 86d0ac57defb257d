//! The stand-alone binary runs a job with no Python to be found.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ferrule::Code;
use ferrule::distributed::{Client, PreemptionSync};

const PATIENCE: Duration = Duration::from_secs(60);

fn ferrule(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.args(arguments).env_clear().env("PATH", "/nonexistent").stdout(Stdio::piped());
    command
}

fn output(arguments: &[&str]) -> String {
    let output = ferrule(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn it_serves_reports_and_preempts() {
    let serve = ferrule(&["serve", "--bind", "127.0.0.1:0", "--num-nodes", "2"]).spawn();
    let mut server = Killed(serve.unwrap());
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap();
    let [first, second] = std::thread::scope(|scope| {
        let join = |node| scope.spawn(move || Client::connect(address, node, Default::default()));
        [0, 1].map(join).map(|thread| thread.join().unwrap().unwrap())
    });
    assert!(output(&["status", address]).starts_with("2 nodes: 2 running"));

    let syncs = [&first, &second].map(|client| PreemptionSync::new(client).unwrap());
    assert!(syncs.iter().all(|sync| !sync.reached_sync_point(4).unwrap()));
    output(&["preempt", address]);
    for node in 0..2 {
        first.get(&format!("PREEMPTION_CURRENT_COUNTER/{node}"), PATIENCE).unwrap();
    }
    assert!(syncs.iter().all(|sync| sync.reached_sync_point(5).unwrap()));

    second.abort("out of memory").unwrap();
    let error = first.barrier("step", PATIENCE).unwrap_err();
    assert_eq!(error.code(), Code::Aborted);
    assert!(error.message().ends_with("node 1 failed: out of memory"), "{error}");
}

#[test]
fn it_launches() {
    let script = "echo $FERRULE_NODE_ID of $FERRULE_NUM_NODES";
    assert_eq!(output(&["launch", "-n", "1", "/bin/sh", "-c", script]), "[0] 0 of 1\n");
}
