//! Devices, streams, and the running of their work, as late as can be.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult::{self, *};

use crate::driver::Objects;
use crate::memory::{Access, Heap};
use crate::races::{Clock, History, Stamp};
use crate::{complain, require};

/// How long no event is complete, so that the host gets ahead of the device.
const LATENCY: Duration = Duration::from_micros(100);

/// The name of any object. None is used twice, so a stale one is noticed.
pub type Handle = usize;

/// Why work failed. As on a real device, that spoils its context for good.
#[derive(Clone)]
pub struct Fault(pub CUresult, pub String);

pub enum Progress {
    Done,
    /// It waits for another device's work, and has done nothing.
    Blocked,
}

/// What a stream or a graph's node does.
#[derive(Clone)]
pub struct Work {
    pub what: &'static str,
    run: Arc<Run>,
}

type Run = dyn Fn(&mut Access<'_>) -> Result<Progress, Fault> + Send + Sync;

impl Work {
    pub fn new(
        what: &'static str,
        run: impl Fn(&mut Access<'_>) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Self {
        Self::blocking(what, move |access| run(access).map(|()| Progress::Done))
    }

    pub fn blocking(
        what: &'static str,
        run: impl Fn(&mut Access<'_>) -> Result<Progress, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { what, run: Arc::new(run) }
    }
}

/// The work of a stream up to some point.
#[derive(Clone)]
pub struct Mark {
    pub stream: Handle,
    clock: Clock,
    made: Instant,
}

enum Task {
    Work(Work),
    Wait(Mark),
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    clock: Clock,
    waiting: VecDeque<(Stamp, Task)>,
    pub capture: Option<Capture>,
    pub destroyed: bool,
}

/// What a stream has been given since it began to capture.
pub struct Capture {
    pub thread: std::thread::ThreadId,
    /// `None` once a rule has been broken.
    pub nodes: Option<Vec<Work>>,
}

/// A mistake to make on the back end's behalf, to show that it would be caught.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Plant {
    #[default]
    Nothing = 0,
    /// `cuStreamWaitEvent` does nothing, as if it had not been called.
    MissingWait = 1,
    /// Events seem complete at once, so the host frees memory that a stream has yet to use.
    EarlyFree = 2,
    /// Kernels get addresses that lie 16 bytes further on.
    StrayKernel = 3,
}

#[derive(Default)]
pub struct Device {
    /// How often its primary context is retained.
    pub holders: usize,
    pub fault: Option<Fault>,
    pub legacy_stream: Handle,
    pub paused: bool,
    pub plant: Plant,
    pub calls: HashMap<&'static str, usize>,
}

#[derive(Default)]
pub struct World {
    pub initialized: bool,
    pub devices: Vec<Device>,
    pub streams: BTreeMap<Handle, Stream>,
    pub heap: Heap,
    pub objects: Objects,
    history: History,
    /// Counts handles, submissions and the host's observations.
    time: u64,
}

thread_local! {
    /// The devices whose contexts this thread has pushed.
    pub static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// A number from the environment.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

pub fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(|| {
        let devices = (0..setting("FERRULE_SIMULATOR_DEVICES", 8)).map(|_| Device::default());
        Mutex::new(World { devices: devices.collect(), time: 0x100, ..World::default() })
    });
    WORLD.lock().expect("a panic here ends the process")
}

impl World {
    pub fn new_handle(&mut self) -> Handle {
        self.time += 1;
        self.time as Handle
    }

    pub fn new_stream(&mut self, device: usize) -> Handle {
        let handle = self.new_handle();
        self.streams.insert(handle, Stream { device, ..Stream::default() });
        handle
    }

    /// The device of this thread's context, unless that has faulted.
    pub fn current(&self) -> Result<usize, CUresult> {
        let pushed = CONTEXTS.with_borrow(|pushed| pushed.last().copied());
        let Some(device) = pushed.filter(|&device| self.devices[device].holders > 0) else {
            return Err(complain(CUDA_ERROR_INVALID_CONTEXT, "no live context is current"));
        };
        self.check(device).map(|()| device)
    }

    fn check(&self, device: usize) -> Result<(), CUresult> {
        match &self.devices[device].fault {
            Some(Fault(status, why)) => Err(complain(*status, why)),
            None => Ok(()),
        }
    }

    /// A stream of the current context, with the legacy stream's names resolved.
    pub fn stream(&self, handle: Handle) -> Result<Handle, CUresult> {
        let device = self.current()?;
        let handle = if handle <= 2 { self.devices[device].legacy_stream } else { handle };
        let is_ours = |stream: &Stream| stream.device == device && !stream.destroyed;
        require!(
            self.streams.get(&handle).is_some_and(is_ours),
            CUDA_ERROR_INVALID_HANDLE,
            "that is not a stream of the current context"
        );
        Ok(handle)
    }

    /// Like [`stream`](Self::stream), for a call that a graph cannot hold.
    pub fn live_stream(&mut self, handle: Handle) -> Result<Handle, CUresult> {
        let handle = self.stream(handle)?;
        if let Some(capture) = &mut self.stream_mut(handle).capture {
            capture.nodes = None;
            return Err(complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing"));
        }
        Ok(handle)
    }

    /// Refuses a call that might synchronize, if this thread is capturing.
    pub fn forbid_capture(&mut self) -> Result<(), CUresult> {
        let mut captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        let Some(capture) = captures.find(|each| each.thread == std::thread::current().id()) else {
            return Ok(());
        };
        capture.nodes = None;
        Err(complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this thread is capturing"))
    }

    pub fn stream_mut(&mut self, handle: Handle) -> &mut Stream {
        self.streams.get_mut(&handle).expect("the handle was checked")
    }

    /// Adds work to a stream of the current context, or to the graph that it is capturing.
    pub fn submit(&mut self, stream: Handle, work: Work) -> Result<(), CUresult> {
        let stream = self.stream(stream)?;
        match &mut self.stream_mut(stream).capture {
            Some(Capture { nodes: Some(nodes), .. }) => nodes.push(work),
            Some(_) => {
                return Err(complain(
                    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                    "an earlier call failed",
                ));
            }
            None => self.enqueue(stream, work.what, Task::Work(work)),
        }
        Ok(())
    }

    pub fn wait_for(&mut self, stream: Handle, mark: Mark) {
        self.stream_mut(stream).clock.join(&mark.clock);
        self.enqueue(stream, "a wait", Task::Wait(mark));
    }

    fn enqueue(&mut self, handle: Handle, what: &'static str, task: Task) {
        let submitted = self.new_handle() as u64;
        let stream = self.stream_mut(handle);
        stream.clock.tick(handle);
        let stamp = Stamp { what, stream: handle, clock: stream.clock.clone(), submitted };
        stream.waiting.push_back((stamp, task));
    }

    pub fn mark(&self, stream: Handle) -> Mark {
        Mark { stream, clock: self.streams[&stream].clock.clone(), made: Instant::now() }
    }

    /// Runs the work before a mark, and what that waits for. Tells whether it got there.
    fn run_to(&mut self, mark: &Mark) -> bool {
        let handle = mark.stream;
        let is_due = |(stamp, _): &mut (Stamp, _)| stamp.clock.at(handle) <= mark.clock.at(handle);
        while let Some(stream) = self.streams.get_mut(&handle)
            && let Some((stamp, task)) = stream.waiting.pop_front_if(is_due)
        {
            let device = stream.device;
            let is_done = !self.devices[device].paused
                && match &task {
                    _ if self.devices[device].fault.is_some() => true,
                    Task::Wait(other) => self.run_to(other),
                    Task::Work(work) => self.run(device, &stamp, work),
                };
            if !is_done {
                self.stream_mut(handle).waiting.push_front((stamp, task));
                return false;
            }
        }
        true
    }

    fn run(&mut self, device: usize, stamp: &Stamp, work: &Work) -> bool {
        let mut access = Access { heap: &mut self.heap, device, touches: Vec::new() };
        let fault = match (work.run)(&mut access) {
            Ok(Progress::Blocked) => return false,
            Ok(Progress::Done) => {
                let race = self.history.add(stamp, access.touches).err();
                race.map(|why| Fault(CUDA_ERROR_LAUNCH_FAILED, why))
            }
            Err(Fault(status, why)) => Some(Fault(status, format!("{}: {why}", work.what))),
        };
        if let Some(Fault(_, why)) = &fault {
            // The back end may have no event left to report it on.
            eprintln!("simulated device {device}: {why}");
        }
        self.devices[device].fault = fault;
        true
    }

    /// Whether the work before a mark has ended, which the host then knows.
    pub fn reach(&mut self, mark: &Mark) -> Result<bool, CUresult> {
        let Some(device) = self.streams.get(&mark.stream).map(|stream| stream.device) else {
            return Ok(true);
        };
        if !self.run_to(mark) {
            // A collective waits for its peers, for which the host may never wait.
            let others: Vec<_> = self.streams.keys().map(|&stream| self.mark(stream)).collect();
            for other in others.iter().filter(|_| !self.devices[device].paused).collect::<Vec<_>>()
            {
                self.run_to(other);
            }
            return Ok(false);
        }
        self.check(device)?;
        let now = self.new_handle() as u64;
        let fronts = self.streams.values().filter_map(|stream| stream.waiting.front());
        let oldest = fronts.map(|(stamp, _)| stamp.submitted).min().unwrap_or(u64::MAX);
        self.history.observe(&mark.clock, now, oldest);
        self.streams.retain(|_, stream| !(stream.destroyed && stream.waiting.is_empty()));
        Ok(true)
    }

    /// Destroys a device's context, and all that was made in it.
    pub fn reset(&mut self, device: usize) {
        self.streams.retain(|_, stream| stream.device != device);
        self.heap.allocations.retain(|_, allocation| allocation.device != device);
        self.objects.forget(device);
        self.devices[device].fault = None;
    }
}

impl Mark {
    /// How much longer an event with this mark is incomplete, whatever its work.
    pub fn latency(&self) -> Duration {
        LATENCY.saturating_sub(self.made.elapsed())
    }

    /// Blocks until the work before it has ended.
    pub fn synchronize(&self) -> Result<(), CUresult> {
        while !world().reach(self)? {
            std::thread::sleep(LATENCY);
        }
        Ok(())
    }
}
