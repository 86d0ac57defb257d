//! One worker process, with all that it starts.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Leads the worker's process group and sends it the signals whose names it reads. Its input ends
/// when the launcher does, even by SIGKILL, and then it kills the whole group.
const KEEPER: &str = "trap '' HUP INT QUIT TERM USR1 USR2; echo
while read -r name; do kill -s \"$name\" 0; done; kill -s KILL 0";
/// Longer lines are split.
const MAX_LINE_BYTES: u64 = 1 << 20;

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
        let (stdout, stderr) = (worker.process.stdout.take(), worker.process.stderr.take());
        output.push(Relay::start(node, stdout.expect("it is piped"), io::stdout())?);
        output.push(Relay::start(node, stderr.expect("it is piped"), io::stderr())?);
        Ok(worker)
    }

    /// Sends the signal with this name, such as `TERM`, to the worker and its descendants.
    pub fn signal(&mut self, name: &str) {
        // If the keeper is gone, it has killed the group.
        let _ = self.keeper.stdin.as_ref().map(|mut keeper| writeln!(keeper, "{name}"));
        if name == "KILL" {
            // The worker itself may have moved to a group of its own.
            let _ = self.process.kill();
        }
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
    /// Odd while a line is being written.
    progress: Arc<AtomicU64>,
}

impl Relay {
    fn start(
        node: u32,
        from: impl Read + Send + 'static,
        mut to: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let progress = Arc::new(AtomicU64::new(0));
        let (counter, mut from) = (progress.clone(), BufReader::new(from));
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
                counter.fetch_add(1, Ordering::Relaxed);
                // A reader that has left, such as `head`, must not stop the job.
                let _ = to.write_all(&line);
                counter.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        Ok(Self { thread, progress })
    }

    /// Waits for the last lines, but not for a daemon that has left the group with the pipe.
    pub fn finish(self) {
        let (mut seen, mut idle) = (0, 0);
        while !self.thread.is_finished() && idle < 400 {
            thread::sleep(Duration::from_millis(5));
            let progress = self.progress.load(Ordering::Relaxed);
            idle = if progress == seen && progress.is_multiple_of(2) { idle + 1 } else { 0 };
            seen = progress;
        }
    }
}
