//! `ferrule launch`.

mod worker;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use ferrule::{Error, Result};
use ferrule_coordination::{Service, raise_open_file_limit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;

use self::worker::{Relay, Worker};
use crate::access::seconds;
use crate::serve::{JobFlags, catch};

const POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// How many workers to start.
    #[arg(short, long, value_name = "N")]
    num_nodes: u32,
    /// How often to start again after a failure: all workers, or with --recoverable the failed one.
    #[arg(long, value_name = "K", default_value_t = 0)]
    max_restarts: u32,
    /// After a failure, the others get this long to end, then SIGTERM, and as long again until
    /// SIGKILL.
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    grace: Duration,
    /// Where the coordinator listens.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    bind: String,
    #[command(flatten)]
    job: JobFlags,
    /// A Python script or any program, and its arguments.
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Launcher<'a> {
    arguments: &'a Arguments,
    signals: Signals,
    workers: BTreeMap<u32, Worker>,
    output: Vec<Relay>,
    restarts: u32,
    interrupts: u32,
    /// Whether a signal has asked the job to end, so that nothing is started again.
    is_ending: bool,
}

/// A job that has failed, and whose other workers are being wound down.
struct Failure {
    since: Instant,
    /// A worker's error can reach its peers, and end them, before it has exited itself. So those
    /// that left the job before the first to exit are suspects too, and come first.
    suspects: Vec<u32>,
    statuses: BTreeMap<u32, u8>,
    signals_sent: u32,
}

/// Returns the status of the first worker that failed, or 0.
pub fn run(arguments: &Arguments) -> Result<u8> {
    raise_open_file_limit();
    let mut forwarded = vec![SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    forwarded.extend((!is_under_nohup()).then_some(SIGHUP));
    let mut launcher = Launcher {
        arguments,
        signals: catch(&forwarded)?,
        workers: BTreeMap::new(),
        output: Vec::new(),
        restarts: 0,
        interrupts: 0,
        is_ending: false,
    };
    let status = launcher.run();
    launcher.workers.clear();
    Relay::finish_all(launcher.output);
    status
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

fn say(text: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("ferrule launch: {text}\n").as_bytes());
}

impl Launcher<'_> {
    fn run(&mut self) -> Result<u8> {
        let Arguments { num_nodes, bind, job, .. } = self.arguments;
        let (mut bind, mut options) = (bind.clone(), job.options());
        loop {
            // Each attempt is a new job, at the addresses of the first.
            let service = Service::start(&bind, *num_nodes, options.clone())?;
            bind = service.address().to_string();
            options.http = service.http_address().map(|address| address.to_string());
            let page =
                options.http.iter().map(|address| format!(", status page on http://{address}/"));
            say(format_args!("coordinator on {bind}{}", page.collect::<String>()));

            (0..*num_nodes).try_for_each(|node| self.start(node, &service))?;
            let status = self.supervise(&service)?;
            if status == 0 || !self.take_restart() {
                return Ok(status);
            }
        }
    }

    fn take_restart(&mut self) -> bool {
        let may = !self.is_ending && self.restarts < self.arguments.max_restarts;
        if may {
            self.restarts += 1;
            say(format_args!("restart {} of {}", self.restarts, self.arguments.max_restarts));
        }
        may
    }

    fn start(&mut self, node: u32, service: &Service) -> Result<()> {
        let mut words = self.arguments.command.clone();
        let script = Path::new(&self.arguments.command[0]);
        let is_plain =
            script.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 == 0);
        if is_plain || script.extension().is_some_and(|extension| extension == "py") {
            words.insert(0, env::var_os("FERRULE_PYTHON").unwrap_or_else(|| "python3".into()));
        } else if script.is_file() {
            words[0] = Path::new(".").join(script).into();
        }
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env("FERRULE_COORDINATOR", service.address().to_string())
            .env("FERRULE_NODE_ID", node.to_string())
            .env("FERRULE_NUM_NODES", self.arguments.num_nodes.to_string())
            .env("FERRULE_RESTART_COUNT", self.restarts.to_string())
            .env("PYTHONUNBUFFERED", env::var_os("PYTHONUNBUFFERED").unwrap_or_else(|| "1".into()));
        let worker = Worker::start(command, node, &mut self.output).map_err(|error| {
            Error::invalid_argument(format!("cannot start {}: {error}", words[0].display()))
        })?;
        self.workers.insert(node, worker);
        Ok(())
    }

    /// Runs until every worker has ended.
    fn supervise(&mut self, service: &Service) -> Result<u8> {
        let mut failure: Option<Failure> = None;
        while !self.workers.is_empty() {
            std::thread::sleep(POLL);
            self.forward_signals();
            for (node, status) in self.reap()? {
                if status == 0 {
                    continue;
                }
                say(format_args!("node {node} exited with status {status}"));
                if failure.is_none() && self.arguments.job.recoverable && self.take_restart() {
                    self.start(node, service)?;
                    continue;
                }
                let failure = failure.get_or_insert_with(|| {
                    let earlier = service.departures().into_iter().take_while(|id| *id != node);
                    let suspects = earlier.chain([node]).collect();
                    Failure {
                        since: Instant::now(),
                        suspects,
                        statuses: BTreeMap::new(),
                        signals_sent: 0,
                    }
                });
                if failure.signals_sent == 0 {
                    failure.statuses.insert(node, status);
                }
            }
            if let Some(failure) = &mut failure
                && let Some(name) = ["TERM", "KILL"].get(failure.signals_sent as usize)
                && failure.since.elapsed() / (failure.signals_sent + 1) >= self.arguments.grace
            {
                failure.signals_sent += 1;
                self.signal_all(name);
            }
        }
        let first =
            failure.and_then(|f| f.suspects.iter().find_map(|id| f.statuses.get(id).copied()));
        Ok(first.unwrap_or(0))
    }

    fn reap(&mut self) -> Result<Vec<(u32, u8)>> {
        let mut ended = Vec::new();
        for (node, worker) in &mut self.workers {
            let lost = |error| Error::internal(format!("cannot wait for node {node}: {error}"));
            ended.extend(worker.status().map_err(lost)?.map(|status| (*node, status)));
        }
        self.workers.retain(|node, _| ended.iter().all(|(id, _)| id != node));
        Ok(ended)
    }

    fn forward_signals(&mut self) {
        for signal in self.signals.pending() {
            self.is_ending |= !matches!(signal, SIGUSR1 | SIGUSR2);
            self.interrupts += u32::from(signal == SIGINT);
            let name = signal_name(signal).unwrap_or("SIGTERM").trim_start_matches("SIG");
            self.signal_all(if signal == SIGINT && self.interrupts > 1 { "KILL" } else { name });
        }
    }

    fn signal_all(&mut self, name: &str) {
        self.workers.values_mut().for_each(|worker| worker.signal(name));
    }
}
