//! One worker process, with all that it starts.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Leads the worker's process group and sends it the signals whose names it reads. Its input ends
/// when the launcher does, even by SIGKILL, and then it kills the whole group.
///
/// Its first line of input is the worker's id, which names a second group if the worker starts
/// one, as `timeout` and `setsid` do. It does not stop with a worker that touches the terminal.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo
read -r worker || kill -s KILL 0
send() { kill -s "$1" -- "-$worker"; kill -s "$1" 0; }
while read -r name; do send "$name"; done; send KILL"#;
/// Longer lines are split.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How often a relay is found waiting for more, once all workers have ended, before it is left.
const LAST_LOOKS: u32 = 400;

pub struct Worker {
    process: Child,
    keeper: Child,
}

impl Worker {
    pub fn start(mut command: Command, node: u32, output: &mut Vec<Relay>) -> io::Result<Self> {
        let mut keeper = Command::new("/bin/sh")
            .args(["-c", KEEPER])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        // Until it has spoken, a signal to the group would end it.
        keeper.stdout.take().expect("it is piped").read_exact(&mut [0])?;

        command.process_group(keeper.id() as i32);
        let process =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut worker = Self { process: process?, keeper };
        worker.tell_keeper(worker.process.id());
        let (stdout, stderr) = (worker.process.stdout.take(), worker.process.stderr.take());
        output.push(Relay::start(node, stdout.expect("it is piped"), io::stdout())?);
        output.push(Relay::start(node, stderr.expect("it is piped"), io::stderr())?);
        Ok(worker)
    }

    /// Sends the signal with this name, such as `TERM`, to the worker and its descendants.
    pub fn signal(&mut self, name: &str) {
        self.tell_keeper(name);
        if name == "KILL" {
            // The worker itself may be in neither group.
            let _ = self.process.kill();
        }
    }

    fn tell_keeper(&self, word: impl Display) {
        // If the keeper is gone, it has killed the group.
        let _ = self.keeper.stdin.as_ref().map(|mut keeper| writeln!(keeper, "{word}"));
    }

    /// The exit status as a shell gives it, once there is one.
    pub fn status(&mut self) -> io::Result<Option<u8>> {
        let status = self.process.try_wait()?;
        Ok(status.map(|s| s.code().unwrap_or_else(|| 128 + s.signal().unwrap_or(0)) as u8))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.signal("KILL");
        let _ = (self.keeper.wait(), self.process.wait());
    }
}

/// Copies a worker's output, in whole lines that start with its id.
pub struct Relay {
    thread: JoinHandle<()>,
    is_writing: Arc<AtomicBool>,
}

impl Relay {
    fn start(
        node: u32,
        from: impl Read + Send + 'static,
        mut to: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let is_writing = Arc::new(AtomicBool::new(false));
        let (flag, mut from) = (is_writing.clone(), BufReader::new(from));
        let thread = thread::Builder::new().spawn(move || {
            loop {
                let mut line = format!("[{node}] ").into_bytes();
                if !matches!((&mut from).take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..))
                {
                    return;
                }
                if !line.ends_with(b"\n") {
                    line.push(b'\n');
                }
                flag.store(true, Ordering::Relaxed);
                // A reader that has left, such as `head`, must not stop the job.
                let _ = to.write_all(&line);
                flag.store(false, Ordering::Relaxed);
            }
        })?;
        Ok(Self { thread, is_writing })
    }

    /// Waits for the last lines, however slowly they are taken, but not for a daemon that has left
    /// the group with the pipe.
    pub fn finish_all(relays: Vec<Self>) {
        let mut relays: Vec<_> = relays.into_iter().map(|relay| (relay, LAST_LOOKS)).collect();
        while !relays.is_empty() {
            thread::sleep(Duration::from_millis(5));
            relays.retain_mut(|(relay, looks)| {
                *looks -= u32::from(!relay.is_writing.load(Ordering::Relaxed));
                *looks > 0 && !relay.thread.is_finished()
            });
        }
    }
}
