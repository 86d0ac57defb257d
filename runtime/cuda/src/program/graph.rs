//! Replaying a straight run of commands as a CUDA graph.
//!
//! A graph holds its addresses, and those of a launch's buffers may differ from the last one's. So
//! a graph is made when a set of addresses comes round a second time, which in a loop they all do.

use std::collections::VecDeque;
use std::ffi::c_uint;
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUgraph_st, CUgraphExec_st, CUgraphExecUpdateResultInfo};
use ferrule_core::Result;

use crate::api::Handle;
use crate::context::{Context, Stream};

/// How many sets of addresses have a graph, and how many more are remembered.
const GRAPHS: usize = 8;
const REMEMBERED: usize = 32;

/// The graphs of one run of commands. Each list has the most recent last.
#[derive(Default)]
pub(super) struct Graphs {
    ready: VecDeque<(u128, Executable)>,
    seen: VecDeque<u128>,
    /// Set when the driver would not make one, after which commands are issued one by one.
    is_refused: bool,
}

struct Graph(Arc<Context>, Handle<CUgraph_st>);

struct Executable(Arc<Context>, Handle<CUgraphExec_st>);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        self.0.clean_up(|driver| unsafe { driver.cuGraphDestroy(self.1.0) }.ignore());
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: this is its last use. The driver lets its launches finish.
        self.0.clean_up(|driver| unsafe { driver.cuGraphExecDestroy(self.1.0) }.ignore());
    }
}

impl Graphs {
    /// Puts what `issue` would on `stream`. `addresses` is a digest of all that that depends on.
    pub fn replay(
        &mut self,
        addresses: u128,
        stream: &Stream,
        capture: &Stream,
        issue: impl Fn(&Stream) -> Result<()>,
    ) -> Result<()> {
        let known = self.ready.iter().rposition(|&(key, _)| key == addresses);
        let executable = match known.and_then(|at| self.ready.remove(at)) {
            Some((_, executable)) => executable,
            None if self.is_refused || !self.has_seen(addresses) => return issue(stream),
            None => match record(capture, &issue).and_then(|graph| self.instantiate(&graph)) {
                Ok(executable) => executable,
                Err(why) => {
                    // A failure that is not the graph's own comes up again here.
                    issue(stream)?;
                    tracing::warn!("a program will run without its CUDA graph: {why}");
                    self.is_refused = true;
                    return Ok(());
                }
            },
        };
        // SAFETY: it has the same addresses as `issue`, and so the same right to them.
        let launched =
            unsafe { stream.driver().cuGraphLaunch(executable.1.0, stream.raw()) }.check();
        self.ready.push_back((addresses, executable));
        launched
    }

    /// Remembers a set of addresses, or else forgets it and says that it came before.
    fn has_seen(&mut self, addresses: u128) -> bool {
        if let Some(at) = self.seen.iter().rposition(|&seen| seen == addresses) {
            return self.seen.remove(at).is_some();
        }
        if self.seen.len() == REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back(addresses);
        false
    }

    /// Once there are enough, the stalest is given the new addresses, which is quicker.
    fn instantiate(&mut self, Graph(context, graph): &Graph) -> Result<Executable> {
        let (driver, is_full) = (&context.driver, self.ready.len() == GRAPHS);
        if let Some((_, old)) = self.ready.pop_front_if(|_| is_full) {
            let mut info = std::mem::MaybeUninit::<CUgraphExecUpdateResultInfo>::zeroed();
            // SAFETY: it writes the info. Launches that have been made are not changed.
            let code: c_uint =
                unsafe { driver.cuGraphExecUpdate_v2(old.1.0, graph.0, info.as_mut_ptr()) }.code;
            if code == 0 {
                return Ok(old);
            }
        }
        // SAFETY: it writes one handle.
        let handle =
            Handle::made(|it| unsafe { driver.cuGraphInstantiateWithFlags(it, graph.0, 0) })?;
        Ok(Executable(context.clone(), handle))
    }
}

fn record(capture: &Stream, issue: impl Fn(&Stream) -> Result<()>) -> Result<Graph> {
    let driver = capture.driver();
    // SAFETY: the stream is this thread's for now. The mode leaves other threads free to allocate.
    unsafe { driver.cuStreamBeginCapture_v2(capture.raw(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) }
        .check()?;
    let issued = ferrule_core::catch_panic(|| issue(capture));
    // SAFETY: this thread began the capture, and it writes one handle.
    let graph = Handle::made(|it| unsafe { driver.cuStreamEndCapture(capture.raw(), it) });
    issued.and(graph.map(|graph| Graph(capture.context.clone(), graph)))
}
