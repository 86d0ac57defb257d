//! Collective operations and messages among a group of processes.

use std::fmt;
use std::time::Duration;

use ferrule_collectives::{self as inner, Array, Loan, Parts, ReduceOp};
use ferrule_coordination::{Purpose, Secret};
use ferrule_transport::Settings;

use crate::{Element, Error, Event, KeyValueStore, Result};

/// How a [`ProcessGroup`] is made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupOptions {
    /// The longest that making the group, and then each operation, may take: 30 minutes.
    pub timeout: Duration,
    /// Keeps apart groups of different processes that use one store.
    pub name: String,
    /// The job's secret. With none, that in `FERRULE_TOKEN`, or else in `~/.ferrule/token`.
    pub token: Option<Secret>,
    /// The name or address of the store's host. TCP uses the interface that reaches it.
    pub store_host: Option<String>,
    /// The name or address of the interface for TCP, in place of `FERRULE_INTERFACE`.
    pub interface: Option<String>,
}

impl Default for GroupOptions {
    fn default() -> Self {
        let (name, token, store_host, interface) = Default::default();
        Self { timeout: Duration::from_secs(30 * 60), name, token, store_host, interface }
    }
}

impl GroupOptions {
    /// Makes the group underneath, for a binding that has arrays and signals of its own.
    /// Not part of the stable API.
    #[doc(hidden)]
    pub fn connect(
        &self,
        store: &dyn KeyValueStore,
        place: (usize, usize),
        interruption: &dyn Fn() -> Result<()>,
    ) -> Result<inner::ProcessGroup> {
        let key = self.token.clone().map_or_else(Secret::of_job, Ok)?.key(Purpose::Transport);
        let (host, interface) = (self.store_host.as_deref(), self.interface.as_deref());
        let settings = Settings::new(key.as_bytes(), host, interface)?;
        inner::ProcessGroup::new(store, &self.name, place, settings, self.timeout, interruption)
    }
}

/// An operation under way, which completes whether or not it is waited for. It has the vectors that
/// it was given, and [`wait`](Self::wait) hands back the one with the result.
#[must_use = "the result and any failure come from `wait`"]
pub struct Work<T> {
    work: inner::Work,
    result: Box<dyn FnOnce() -> Result<T> + Send>,
}

impl<T> Work<T> {
    fn new(work: inner::Work, result: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self { work, result: Box::new(result) }
    }

    /// The operation's end, which can be polled, awaited, or waited for with a timeout.
    pub fn event(&self) -> &Event {
        self.work.event()
    }

    /// Whether the operation has ended, well or not.
    pub fn is_completed(&self) -> bool {
        self.event().is_complete()
    }

    /// Whether the operation has ended well.
    pub fn is_success(&self) -> bool {
        matches!(self.event().outcome(), Some(Ok(())))
    }

    /// The error that the operation has ended with.
    pub fn exception(&self) -> Option<Error> {
        self.event().outcome()?.err()
    }

    /// The sender of the message that a receive has matched.
    pub fn source_rank(&self) -> Option<usize> {
        self.work.source_rank()
    }

    /// Blocks until the operation has ended, and gives its result.
    pub fn wait(self) -> Result<T> {
        self.work.wait()?;
        (self.result)()
    }
}

impl<T> fmt::Debug for Work<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Work").field(self.event()).finish()
    }
}

fn on_vector<T: Element>(
    vector: Vec<T>,
    start: impl FnOnce(Array) -> Result<inner::Work>,
) -> Result<Work<Vec<T>>> {
    let (array, loan) = Array::lend(vector);
    Ok(Work::new(start(array)?, || loan.take_back()))
}

fn on_vectors<T: Element>(
    vectors: Vec<Vec<T>>,
    start: impl FnOnce(Vec<Array>) -> Result<inner::Work>,
) -> Result<Work<Vec<Vec<T>>>> {
    let (arrays, loans): (_, Vec<_>) = vectors.into_iter().map(Array::lend).unzip();
    Ok(Work::new(start(arrays)?, || loans.into_iter().map(Loan::take_back).collect()))
}

fn input<T: Element>(vector: Vec<T>) -> Array {
    Array::lend(vector).0
}

fn inputs<T: Element>(vectors: Vec<Vec<T>>) -> Vec<Array> {
    vectors.into_iter().map(input).collect()
}

fn unless_empty(arrays: Vec<Array>) -> Option<Parts> {
    (!arrays.is_empty()).then_some(Parts::List(arrays))
}

/// One rank of a group of processes: on shared memory within a host, and on TCP between hosts.
///
/// All ranks must call the same collectives in the same order. An operation fails at once if its
/// own arguments are wrong. Any later failure ends the group on every rank. Dropping the group
/// closes it, once the work that it was given is done.
///
/// ```
/// use ferrule::distributed::{Client, GroupOptions, ProcessGroup, ReduceOp, Secret, Service};
///
/// # let service = Service::start("127.0.0.1:0", 1, Default::default())?;
/// # let client = Client::connect(&service.address().to_string(), 0, Default::default())?;
/// # let (rank, size) = (0, 1);
/// let mut options = GroupOptions::default();
/// options.store_host = Some("127.0.0.1".into());
/// options.token = Some(Secret::new("the same on every rank")?);
/// let group = ProcessGroup::new(&client, rank, size, &options)?;
/// let total = group.allreduce(vec![1.0_f32, 2.0], ReduceOp::Sum)?.wait()?;
/// assert_eq!(total, [size as f32, 2.0 * size as f32]);
/// # Ok::<(), ferrule::Error>(())
/// ```
pub struct ProcessGroup(inner::ProcessGroup);

impl ProcessGroup {
    /// Meets the other ranks through the store, and returns when all are connected.
    pub fn new(
        store: &dyn KeyValueStore,
        rank: usize,
        size: usize,
        options: &GroupOptions,
    ) -> Result<Self> {
        options.connect(store, (rank, size), &|| Ok(())).map(Self)
    }

    /// This process's number in the group.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Completes once every rank has called it.
    pub fn barrier(&self) -> Result<Work<()>> {
        Ok(Work::new(self.0.barrier()?, || Ok(())))
    }

    /// Gives every rank the root's data.
    pub fn broadcast<T: Element>(&self, data: Vec<T>, root: usize) -> Result<Work<Vec<T>>> {
        on_vector(data, |data| self.0.broadcast(data, root))
    }

    /// Gives every rank the reduction of all ranks' data.
    pub fn allreduce<T: Element>(&self, data: Vec<T>, op: ReduceOp) -> Result<Work<Vec<T>>> {
        on_vector(data, |data| self.0.allreduce(data, op))
    }

    /// Like [`allreduce`](Self::allreduce) on each vector, as one operation.
    pub fn allreduce_coalesced<T: Element>(
        &self,
        data: Vec<Vec<T>>,
        op: ReduceOp,
    ) -> Result<Work<Vec<Vec<T>>>> {
        on_vectors(data, |data| self.0.allreduce_coalesced(data, op))
    }

    /// Gives the root the reduction of all ranks' data, and the others their own data back.
    pub fn reduce<T: Element>(
        &self,
        data: Vec<T>,
        root: usize,
        op: ReduceOp,
    ) -> Result<Work<Vec<T>>> {
        on_vector(data, |data| self.0.reduce(data, root, op))
    }

    /// Fills `outputs[r]` with the data of rank `r`. The lengths may differ by rank.
    pub fn allgather<T: Element>(
        &self,
        outputs: Vec<Vec<T>>,
        data: Vec<T>,
    ) -> Result<Work<Vec<Vec<T>>>> {
        on_vectors(outputs, |outputs| self.0.allgather(Parts::List(outputs), input(data)))
    }

    /// Fills the output with every rank's data, end to end.
    pub fn allgather_into<T: Element>(&self, output: Vec<T>, data: Vec<T>) -> Result<Work<Vec<T>>> {
        on_vector(output, |output| self.0.allgather(Parts::Even(output), input(data)))
    }

    /// Fills the root's `outputs[r]` with the data of rank `r`. The others give no outputs.
    pub fn gather<T: Element>(
        &self,
        outputs: Vec<Vec<T>>,
        data: Vec<T>,
        root: usize,
    ) -> Result<Work<Vec<Vec<T>>>> {
        on_vectors(outputs, |outputs| self.0.gather(unless_empty(outputs), input(data), root))
    }

    /// Fills the output of rank `r` with the root's `data[r]`. The others give no data.
    pub fn scatter<T: Element>(
        &self,
        output: Vec<T>,
        data: Vec<Vec<T>>,
        root: usize,
    ) -> Result<Work<Vec<T>>> {
        on_vector(output, |output| self.0.scatter(output, unless_empty(inputs(data)), root))
    }

    /// Fills the output of rank `r` with the reduction of all ranks' `data[r]`.
    pub fn reduce_scatter<T: Element>(
        &self,
        output: Vec<T>,
        data: Vec<Vec<T>>,
        op: ReduceOp,
    ) -> Result<Work<Vec<T>>> {
        on_vector(output, |output| self.0.reduce_scatter(output, Parts::List(inputs(data)), op))
    }

    /// Fills `outputs[r]` with what rank `r` has at this rank's place in its data.
    pub fn alltoall<T: Element>(
        &self,
        outputs: Vec<Vec<T>>,
        data: Vec<Vec<T>>,
    ) -> Result<Work<Vec<Vec<T>>>> {
        on_vectors(outputs, |it| self.0.alltoall(Parts::List(it), Parts::List(inputs(data))))
    }

    /// Sends the data to the destination's first receive for this tag, and then hands it back.
    pub fn send<T: Element>(
        &self,
        data: Vec<T>,
        destination: usize,
        tag: i64,
    ) -> Result<Work<Vec<T>>> {
        on_vector(data, |data| self.0.send(data, destination, tag))
    }

    /// Fills the output with the source's first message with this tag, which must be as long.
    pub fn recv<T: Element>(
        &self,
        output: Vec<T>,
        source: usize,
        tag: i64,
    ) -> Result<Work<Vec<T>>> {
        on_vector(output, |output| self.0.recv(output, Some(source), tag))
    }

    /// Like [`recv`](Self::recv) from any rank, which comes with the result.
    pub fn recv_anysource<T: Element>(
        &self,
        output: Vec<T>,
        tag: i64,
    ) -> Result<Work<(Vec<T>, usize)>> {
        let (array, loan) = Array::lend(output);
        let work = self.0.recv(array, None, tag)?;
        Ok(Work::new(work.clone(), move || {
            let source = work.source_rank().ok_or_else(|| Error::internal("there is no sender"))?;
            Ok((loan.take_back()?, source))
        }))
    }

    /// A collective that makes a group of the ranks with each `color`, in the order of their keys
    /// and then of their ranks here. A rank with no color gets none. It blocks.
    pub fn split(&self, color: Option<i64>, key: i64) -> Result<Option<Self>> {
        Ok(self.0.split(color, key, &|| Ok(()))?.map(Self))
    }

    /// Fails all unfinished and later work, on every rank.
    pub fn abort(&self) {
        self.0.abort();
    }
}
