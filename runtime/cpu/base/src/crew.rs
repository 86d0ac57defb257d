//! A pool's workers, and how they claim tasks.
//!
//! Each thread has a share: a range of unclaimed tasks in one atomic word. A thread may look at
//! the job only after it has taken a task from a share, and the job lasts until every task is
//! reported done. So a worker that is late, asleep or gone holds nobody up.

use std::any::Any;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Condvar, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ferrule_core::sync::Mutex;

use crate::placement::{current_cpu, leave_cpu};

/// The most tasks in a job: both ends of a share fit one word.
pub const MOST_TASKS: usize = u32::MAX as usize;

/// How long a thread spins before it sleeps. It spans the serial steps between a program's kernels.
const SPIN: Duration = Duration::from_micros(100);

/// The least time between a worker's moves, which cannot help when threads outnumber processors.
const SETTLE: Duration = Duration::from_millis(10);

/// How many others each thread wakes, so that no one thread makes all the system calls.
const FAN_OUT: usize = 4;

/// The number of forks between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

type Panic = Box<dyn Any + Send>;

/// Running workers.
pub struct Crew {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    forks: usize,
}

/// What all the threads see.
struct Board {
    shares: Box<[Share]>,
    progress: Progress,
    panic: Mutex<Option<Panic>>,
    dismissed: AtomicBool,
}

/// Aligned so that no two share a cache line, or a pair of lines that are fetched together.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The first unclaimed task in the low half, and the end in the high half.
    range: AtomicU64,
    job: AtomicPtr<()>,
    /// The processor that the last job came from.
    leader_cpu: AtomicUsize,
    owner: Sleeper,
}

#[derive(Default)]
#[repr(align(128))]
struct Progress {
    /// The tasks that workers have done, over all jobs. It wraps.
    done: AtomicUsize,
    leader: Sleeper,
}

struct Job<'a> {
    work: &'a (dyn Fn(usize, usize) + Sync),
    /// The number of threads that take part.
    threads: usize,
}

impl Crew {
    /// Starts all but one of `threads`. Any that the system refuses leave their tasks to the rest.
    pub fn start(threads: usize) -> Self {
        count_forks();
        let cpu = current_cpu().unwrap_or(usize::MAX);
        let board = Arc::new(Board {
            shares: (0..threads)
                .map(|_| Share { leader_cpu: cpu.into(), ..Share::default() })
                .collect(),
            progress: Progress::default(),
            panic: Mutex::new(None),
            dismissed: AtomicBool::new(false),
        });
        let spawn = |thread| {
            let board = Arc::clone(&board);
            let builder = thread::Builder::new().name(format!("ferrule-cpu-{thread}"));
            builder.spawn(move || board.serve(thread)).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        Self { board, workers, forks: FORKS.load(Relaxed) }
    }

    /// Whether the workers were started by an ancestor of this process, and so do not exist here.
    pub fn lost_in_fork(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    /// Does from 1 to [`MOST_TASKS`] tasks, with the caller as thread 0.
    pub fn run(&mut self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) -> Result<(), Panic> {
        let board = &*self.board;
        let job = Job { work, threads: tasks.min(self.workers.len() + 1) };
        let cpu = current_cpu().unwrap_or(usize::MAX);
        let done_before = board.progress.done.load(Relaxed);
        let bound = |thread: usize| tasks as u64 * thread as u64 / job.threads as u64;
        for (thread, share) in board.shares[..job.threads].iter().enumerate().rev() {
            share.leader_cpu.store(cpu, Relaxed);
            share.job.store((&raw const job).cast_mut().cast(), Relaxed);
            share.range.store(bound(thread) | bound(thread + 1) << 32, Release);
        }
        fence(SeqCst);
        let done_here = board.take_part(0, &job, None);
        let done_after = done_before.wrapping_add(tasks - done_here);
        board.progress.leader.wait(|| board.progress.done.load(SeqCst) == done_after);
        board.panic.lock().take().map_or(Ok(()), Err)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let workers = std::mem::take(&mut self.workers);
        if self.lost_in_fork() {
            return std::mem::forget(workers);
        }
        self.board.dismissed.store(true, SeqCst);
        self.board.shares.iter().for_each(|share| share.owner.wake());
        for worker in workers {
            // Tasks' panics are caught, so there is none to pass on.
            let _ = worker.join();
        }
    }
}

impl Board {
    /// A worker's life.
    fn serve(&self, thread: usize) {
        let share = &self.shares[thread];
        let mut last_move: Option<Instant> = None;
        while !self.dismissed.load(SeqCst) {
            let leader_cpu = share.leader_cpu.load(Relaxed);
            if current_cpu() == Some(leader_cpu) && last_move.is_none_or(|at| at.elapsed() > SETTLE)
            {
                leave_cpu(leader_cpu);
                last_move = Some(Instant::now());
            }
            if let Some(task) = share.claim(End::Front) {
                // SAFETY: the job was stored before the range that the task came from, and `run`
                // neither returns nor stores another until the task is counted below.
                let job = unsafe { &*share.job.load(Relaxed).cast::<Job<'_>>() };
                let done = self.take_part(thread, job, Some(task));
                self.progress.done.fetch_add(done, SeqCst);
                self.progress.leader.wake();
            }
            share.owner.wait(|| share.has_tasks() || self.dismissed.load(SeqCst));
        }
    }

    /// Does `claimed`, then the thread's own share, then what is left of the others'. Returns the
    /// number of tasks done.
    fn take_part(&self, thread: usize, job: &Job<'_>, claimed: Option<usize>) -> usize {
        let shares = &self.shares[..job.threads];
        shares.iter().skip(thread * FAN_OUT + 1).take(FAN_OUT).for_each(|share| share.owner.wake());
        let mut done = 0;
        let mut perform = |task| {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.work)(task, thread))) {
                self.panic.lock().get_or_insert(panic);
            }
            done += 1;
        };
        claimed.into_iter().for_each(&mut perform);
        while let Some(task) = shares[thread].claim(End::Front) {
            perform(task);
        }
        for other in shares[thread + 1..].iter().chain(&shares[..thread]) {
            while let Some(task) = other.claim(End::Back) {
                perform(task);
            }
        }
        done
    }
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Share {
    fn has_tasks(&self) -> bool {
        let (first, end) = halves(self.range.load(SeqCst));
        first < end
    }

    fn claim(&self, from: End) -> Option<usize> {
        let mut range = self.range.load(Relaxed);
        loop {
            let (task, rest) = match (halves(range), from) {
                ((first, end), _) if first == end => return None,
                ((first, _), End::Front) => (first, range + 1),
                ((_, end), End::Back) => (end - 1, range - (1 << 32)),
            };
            match self.range.compare_exchange_weak(range, rest, Acquire, Relaxed) {
                Ok(_) => return Some(task),
                Err(changed) => range = changed,
            }
        }
    }
}

fn halves(range: u64) -> (usize, usize) {
    (range as u32 as usize, (range >> 32) as usize)
}

/// Where one thread waits. The standard library's locks keep no global table for a fork to break.
#[derive(Default)]
struct Sleeper {
    asleep: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Sleeper {
    /// Returns once `ready`, which must load with `SeqCst`. Spins first, and after each waking:
    /// tasks that others took in the meantime are a sign of more to come.
    fn wait(&self, ready: impl Fn() -> bool) {
        while !spin_until(&ready) {
            let bed = self.bed.lock();
            self.asleep.store(true, SeqCst);
            if !ready() {
                drop(self.alarm.wait_while(bed, |()| self.asleep.load(SeqCst)));
            }
            self.asleep.store(false, SeqCst);
        }
    }

    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            // The sleeper holds the lock from its last look until it can hear the alarm.
            drop(self.bed.lock());
            self.alarm.notify_one();
        }
    }
}

fn spin_until(ready: &impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if ready() {
                return true;
            }
            spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}

fn count_forks() {
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler only changes an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
    });
}
