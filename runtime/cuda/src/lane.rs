//! A stream, with the order of its work and the events for it.
//!
//! Work has two moments. It is *issued* once it is all on the stream, behind waits for the markers
//! of its inputs, and from then on other work can be issued after it. It is *done* once the stream
//! has passed its own marker, and only then does its event complete. Work that needs nothing from
//! the host is issued by its caller. The rest goes to a queue, so that no caller blocks.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use ferrule_core::host::Queue;
use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Cancel, Event, Producer, Promise, Result, catch_panic, with_waiter};

use crate::context::{Marker, Stream};

/// How much issued work may be unfinished before the next launch waits.
const IN_FLIGHT: usize = 32;
/// How long a waiter polls the device itself, which spares it two threads' wake-ups.
const SPIN: Duration = Duration::from_micros(300);
/// How long the thread that watches markers outlives its work.
const LINGER: Duration = Duration::from_secs(5);

/// What issuing some work asks of the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// A few calls that do not wait.
    Brief,
    /// Copying of about this length.
    Copying(Duration),
    /// It waits for the device, the user or a peer. It keeps its order, and can be interrupted.
    Unbounded,
}

/// The issuing of one piece of work, with the stream's context entered.
pub(crate) struct Issue<'a> {
    pub stream: &'a Stream,
    /// The work's own event.
    pub done: &'a Event,
    pub cancel: &'a Cancel,
    holds: Vec<Box<dyn Send>>,
    finish: Option<Finish>,
}

type Finish = Box<dyn FnOnce() -> Result<()> + Send>;

impl Issue<'_> {
    /// Keeps something until the stream is past this work, however that ends.
    pub fn hold(&mut self, value: impl Send + 'static) {
        self.holds.push(Box::new(value));
    }

    /// Gives the host a last step, for when the stream's part has succeeded.
    pub fn finish_with(&mut self, finish: impl FnOnce() -> Result<()> + Send + 'static) {
        self.finish = Some(Box::new(finish));
    }
}

/// What an event of a lane knows of its work.
struct Fence {
    lane: Weak<Lane>,
    /// Set before the event is handed out.
    issued: OnceLock<Event>,
    /// Set before `issued` succeeds.
    marker: OnceLock<Arc<Marker>>,
}

fn fence_of(event: &Event) -> Option<&Fence> {
    event.fence()?.downcast_ref().filter(|_| !event.is_complete())
}

/// The event after which a stream can be made to [`follow`] this one.
pub(crate) fn issued(event: &Event) -> Event {
    fence_of(event).and_then(|fence| fence.issued.get()).unwrap_or(event).clone()
}

/// Puts a stream's later work after an event whose work has been [`issued`].
pub(crate) fn follow(stream: &Stream, event: &Event) -> Result<()> {
    let Some(fence) = fence_of(event) else { return event.wait() };
    match fence.marker.get() {
        Some(_) if fence.lane.upgrade().is_some_and(|it| std::ptr::eq(&it.stream, stream)) => {
            Ok(())
        }
        Some(marker) => stream.wait_for(marker),
        None => event.wait(),
    }
}

impl Producer for Fence {
    fn interrupt(&self) {
        self.issued.get().inspect(|issued| issued.interrupt());
    }

    fn help(&self, event: &Event, time: Duration) {
        let (start, Some(lane)) = (Instant::now(), self.lane.upgrade()) else { return };
        while !event.is_complete() && start.elapsed() < SPIN.min(time) {
            // Never later work: that may wait for an event which this very thread is to complete.
            let Some(marker) = self.marker.get().and_then(|own| lane.oldest_up_to(own)) else {
                return;
            };
            match marker.is_reached() {
                Ok(false) => std::hint::spin_loop(),
                reached => lane.retire(&marker, reached.map(drop)),
            }
        }
    }

    fn fence(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// Work that is issued and not yet done.
struct Flight {
    marker: Arc<Marker>,
    issuing: Result<()>,
    /// Those that were not done when it was submitted. It fails if they do.
    inputs: Vec<Event>,
    holds: Vec<Box<dyn Send>>,
    finish: Option<Finish>,
    promise: Promise,
    done: Event,
}

#[derive(Default)]
struct Flights {
    list: VecDeque<Flight>,
    is_watched: bool,
    is_closed: bool,
}

/// Work on its way to the stream.
struct Ticket {
    fence: Arc<Fence>,
    inputs: Vec<Event>,
    /// Taken by whoever settles its fate.
    promise: Arc<Mutex<Option<Promise>>>,
    done: Event,
}

impl Ticket {
    /// Takes the event for the work's issuing, and gives its own. Work that never reaches the
    /// stream ends as its issuing did.
    fn receipt(&self) -> impl FnOnce(Event) -> Event + use<> {
        let (fence, promise, done) = (self.fence.clone(), self.promise.clone(), self.done.clone());
        move |issued| {
            fence.issued.get_or_init(|| issued).on_complete(move |outcome| {
                let unissued = promise.lock().take();
                unissued.into_iter().for_each(|promise| promise.complete(outcome.clone()));
            });
            done
        }
    }
}

pub(crate) struct Lane {
    pub stream: Stream,
    queue: Queue,
    /// Held while issuing.
    turn: Mutex<()>,
    flights: Mutex<Flights>,
    changed: Condvar,
}

impl Lane {
    /// Its owner must [`close`](Self::close) it.
    pub fn new(stream: Stream) -> Arc<Self> {
        let (turn, flights, changed) = Default::default();
        Arc::new(Self { stream, queue: Queue::new("ferrule-issue"), turn, flights, changed })
    }

    /// Stops unbounded work, and ends the threads after the rest.
    pub fn close(&self) {
        self.queue.close();
        self.flights.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Waits until there is room for more work.
    pub fn admit(&self) -> Result<()> {
        self.queue.admit()?;
        let flights = self.flights.lock();
        let excess = flights.list.len().checked_sub(IN_FLIGHT);
        let blocker = excess.map(|at| flights.list[at].done.clone());
        drop(flights);
        // Its outcome is for its own waiters.
        blocker.map_or(Ok(()), |blocker| blocker.settle().map(drop))
    }

    fn ticket(self: &Arc<Self>, inputs: Vec<Event>) -> Ticket {
        let (lane, issued, marker) = (Arc::downgrade(self), OnceLock::new(), OnceLock::new());
        let fence = Arc::new(Fence { lane, issued, marker });
        let (promise, done) = Event::pending(Some(fence.clone()));
        Ticket { fence, inputs, promise: Arc::new(Mutex::new(Some(promise))), done }
    }

    /// Starts work that comes after `inputs`, and fails without being issued if one of them has.
    pub fn submit(
        self: &Arc<Self>,
        mut inputs: Vec<Event>,
        effort: Effort,
        work: impl FnOnce(&mut Issue<'_>) -> Result<()> + Send + 'static,
    ) -> Event {
        inputs.retain(|input| input.outcome() != Some(Ok(())));
        let gates: Arc<[Event]> = inputs.iter().map(issued).collect();
        let ticket = self.ticket(inputs);
        let receipt = ticket.receipt();
        let is_open =
            effort == Effort::Brief && gates.iter().all(|it| it.outcome() == Some(Ok(())));
        let issued = if let Some(_turn) = is_open.then(|| self.turn.try_lock()).flatten() {
            Event::completed(with_waiter(None, || self.issue(ticket, &Cancel::default(), work)))
        } else {
            let cost = match effort {
                Effort::Brief => Some(Duration::ZERO),
                Effort::Copying(time) => Some(time),
                Effort::Unbounded => None,
            };
            let lane = self.clone();
            let job = Box::new(move |cancel: &Cancel| {
                let _turn = lane.turn.lock();
                lane.issue(ticket, cancel, work)
            });
            let pushed = self.queue.open().map(|queue| queue.push(gates, cost, job));
            pushed.unwrap_or_else(|error| Event::completed(Err(error)))
        };
        receipt(issued)
    }

    /// The event for all that the stream has been given, by anyone. It keeps `held` until then.
    pub fn catch_up(self: &Arc<Self>, held: impl Send + 'static) -> Event {
        let ticket = self.ticket(Vec::new());
        let receipt = ticket.receipt();
        let outcome = self.issue(ticket, &Cancel::default(), |issue| {
            issue.hold(held);
            Ok(())
        });
        receipt(Event::completed(outcome))
    }

    fn issue(
        self: &Arc<Self>,
        Ticket { fence, inputs, promise, done }: Ticket,
        cancel: &Cancel,
        work: impl FnOnce(&mut Issue<'_>) -> Result<()>,
    ) -> Result<()> {
        let stream = &self.stream;
        let _entered = stream.context.enter()?;
        let mut issue = Issue { stream, done: &done, cancel, holds: Vec::new(), finish: None };
        let issuing = catch_panic(|| {
            inputs.iter().try_for_each(|input| follow(stream, input))?;
            work(&mut issue)
        });
        let Issue { holds, finish, .. } = issue;
        // Work that failed halfway has a marker too, since its first half may still be running.
        let marker = match stream.mark() {
            Ok(marker) => fence.marker.get_or_init(|| Arc::new(marker)).clone(),
            Err(error) => return stream.synchronize().and(issuing).and(Err(error)),
        };
        let promise = promise.lock().take().expect("work is issued once");
        let outcome = issuing.clone();
        self.watch(Flight { marker, issuing, inputs, holds, finish, promise, done });
        outcome
    }

    fn watch(self: &Arc<Self>, flight: Flight) {
        let mut flights = self.flights.lock();
        flights.list.push_back(flight);
        if !flights.is_watched {
            let lane = self.clone();
            let thread = std::thread::Builder::new().name("ferrule-watch".into());
            flights.is_watched = thread.spawn(move || lane.serve()).is_ok();
        }
        let is_watched = flights.is_watched;
        drop(flights);
        self.changed.notify_all();
        // With no thread to be had, the caller does its job.
        while let Some(marker) = (!is_watched).then(|| self.oldest()).flatten() {
            self.retire(&marker, marker.wait());
        }
    }

    fn serve(&self) {
        loop {
            let is_idle = |flights: &mut Flights| flights.list.is_empty() && !flights.is_closed;
            let mut flights = self.changed.wait_while(self.flights.lock(), LINGER, is_idle);
            let Some(marker) = flights.list.front().map(|flight| flight.marker.clone()) else {
                flights.is_watched = false;
                return;
            };
            drop(flights);
            self.retire(&marker, marker.wait());
        }
    }

    fn oldest(&self) -> Option<Arc<Marker>> {
        self.flights.lock().list.front().map(|flight| flight.marker.clone())
    }

    /// The oldest marker, unless `last` has been retired.
    fn oldest_up_to(&self, last: &Arc<Marker>) -> Option<Arc<Marker>> {
        let list = &self.flights.lock().list;
        list.iter().any(|it| Arc::ptr_eq(&it.marker, last)).then(|| list[0].marker.clone())
    }

    /// Completes the work of a marker that has been reached, unless another thread has.
    fn retire(&self, marker: &Arc<Marker>, reached: Result<()>) {
        let flight = self.flights.lock().list.pop_front_if(|it| Arc::ptr_eq(&it.marker, marker));
        let Some(Flight { issuing, inputs, holds, finish, promise, .. }) = flight else { return };
        promise.complete(catch_panic(move || {
            let _holds = holds;
            issuing.and(reached)?;
            // The device is past these too, so their own lanes are about to complete them.
            with_waiter(None, || inputs.iter().try_for_each(Event::wait))?;
            finish.map_or(Ok(()), |finish| finish())
        }));
    }
}
