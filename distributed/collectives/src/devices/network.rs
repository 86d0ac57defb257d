//! Messages between the processes of a job.

use std::sync::Arc;
use std::time::Duration;

use ferrule_core::collective::{Team, Topology};
use ferrule_core::{Code, Error, Result};
use ferrule_ir::{ElementType, Shape};

use crate::array::Access;
use crate::driver::Driver;
use crate::engine::{Engine, Fault, Job};
use crate::messages::post;
use crate::{Array, ProcessGroup, Work};

/// A group whose ranks are the nodes. A node may also send to a receive of its own.
pub(super) struct Network {
    driver: Arc<Driver>,
    group: Option<ProcessGroup>,
}

impl Network {
    pub(super) fn among(group: ProcessGroup) -> Self {
        let driver = group.driver().clone();
        // A buffer may be awaited for any time, and collectives keep their own clocks.
        driver.set_timeout(Duration::MAX);
        Self { driver, group: Some(group) }
    }

    pub(super) fn alone() -> Result<Self> {
        let driver = Driver::start(Engine::new(0, vec![Vec::new()], Duration::MAX), true)?;
        Ok(Self { driver, group: None })
    }

    pub(super) fn send(&self, array: Array, node: usize, tag: i64) -> Result<Work> {
        let is_own = node == self.group.as_ref().map_or(0, ProcessGroup::rank);
        let job = |message| if is_own { Job::Fill(message) } else { Job::Send(node, message) };
        post(&self.driver, array, Access::Read, Some(node), tag, job)
    }

    pub(super) fn receive(&self, array: Array, node: Option<usize>, tag: i64) -> Result<Work> {
        post(&self.driver, array, Access::Write, node, tag, Job::Receive)
    }

    /// Fails all unfinished and later messages, on every node, and returns once none has any memory.
    pub(super) fn fail(&self, error: Error) {
        self.driver.stop(error.into());
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // The last holder may be a send, which lets go on the thread that has the engine.
        self.driver.stop_soon(Fault::Closed);
    }
}

/// Plain bytes, as a message's array.
///
/// # Safety
/// As for [`Array::new`].
pub(super) unsafe fn bytes(
    data: *mut u8,
    len: usize,
    is_writable: bool,
    owner: impl Send + Sync + 'static,
) -> Array {
    // SAFETY: the caller's promise.
    unsafe {
        Array::new(Shape::new(ElementType::U8, &[len]), data, None, is_writable, Box::new(owner))
    }
}

/// Puts the group's news of a lost rank in the job's terms: a node, and what it was running.
pub(super) fn explain(error: Error, topology: &Topology, team: Option<&Team>) -> Error {
    let lost = error.message().strip_prefix("rank ").and_then(|rest| rest.split_once(' '));
    let Some((Ok(node), what)) = lost.map(|(number, what)| (number.parse::<usize>(), what)) else {
        return error;
    };
    let first = team.and_then(|team| {
        let rank = team.devices.iter().position(|&id| topology.process_of(id) == node)?;
        Some(format!(", which runs {},", team.grid.name(rank)))
    });
    let what = what.replace("closed the group", "closed its client");
    Error::new(Code::Unavailable, format!("node {node}{} {what}", first.unwrap_or_default()))
}
