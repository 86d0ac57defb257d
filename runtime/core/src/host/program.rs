//! The synchronous half of a host back end. Memory, ordering and queues are provided around it.

use ferrule_ir::op::CustomCall;
use ferrule_ir::{Module, Shape};

use crate::collective::Exchange;
use crate::{Cancel, Error, Result};

/// Turns verified modules into programs that run in host memory.
pub trait HostCompiler: Send + Sync {
    /// Compiles a verified module with static shapes, polling `cancel` as it goes.
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        cancel: &Cancel,
    ) -> Result<Box<dyn HostProgram>>;
}

/// A result that lives in the memory of a parameter of the same size.
///
/// Here and in [`Frame`], positions count the tensors of the entry function's signature: tuples
/// are flattened and tokens are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias {
    /// The parameter's position.
    pub parameter: usize,
    /// The result's position.
    pub result: usize,
}

/// What a caller must know to run a [`HostProgram`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramInfo {
    /// The size of [`Frame::temp`].
    pub temp_bytes: usize,
    /// The size of the machine code and constants.
    pub code_bytes: usize,
    /// A rough run time in nanoseconds, if it is bounded and there are no effects.
    pub cost: Option<u64>,
}

/// A compiled program. Any number of threads may run it at once.
pub trait HostProgram: Send + Sync {
    /// What it needs and costs.
    fn info(&self) -> ProgramInfo;

    /// Runs to completion on this thread and any helpers of its own.
    ///
    /// # Safety
    /// The pointers in `frame` must be as its fields say, until this returns.
    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()>;
}

/// The memory and surroundings of one run. Tensors are dense, and aligned to their element (or to
/// its real part).
pub struct Frame<'a> {
    /// One tensor for each parameter, which nothing else writes.
    pub parameters: &'a [*const u8],
    /// Room for each result, aligned to 16, which nothing else reads or writes. It is the parameter's
    /// own memory where an [`Alias`] says so, and overlaps nothing otherwise.
    pub results: &'a [*mut u8],
    /// [`ProgramInfo::temp_bytes`] of this run's own, aligned to 64, with any contents.
    pub temp: *mut u8,
    /// Polled by loops.
    pub cancel: &'a Cancel,
    /// The world outside the program.
    pub effects: &'a dyn Effects,
}

/// A tensor that an effect reads.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Its type.
    pub shape: &'a Shape,
    /// Its elements, in row-major order.
    pub bytes: &'a [u8],
}

/// A tensor that an effect fills.
#[derive(Debug)]
pub struct TensorMut<'a> {
    /// Its type.
    pub shape: &'a Shape,
    /// Its elements, in row-major order.
    pub bytes: &'a mut [u8],
}

/// The ops that reach outside a program. Each may block, and returns when the run is cancelled.
pub trait Effects: Sync {
    /// The device's place in the program's [`Grid`](ferrule_ir::Grid).
    fn rank(&self) -> usize {
        0
    }

    /// Runs a collective with the program's other devices.
    ///
    /// # Safety
    /// The pointers must be as in [`Operands`](crate::collective::Operands).
    unsafe fn exchange(&self, exchange: &Exchange, _: &[*const u8], _: &[*mut u8]) -> Result<()> {
        Err(Error::unimplemented(format!(
            "{}: this device cannot reach others",
            exchange.pattern.name()
        )))
    }

    /// Takes the next entry of the device's infeed queue.
    fn infeed(&self, results: &mut [TensorMut<'_>]) -> Result<()>;

    /// Adds an entry to the device's outfeed queue.
    fn outfeed(&self, operands: &[Tensor<'_>]) -> Result<()>;

    /// Hands tensors to the host's end of a channel.
    fn send(&self, channel: i64, operands: &[Tensor<'_>]) -> Result<()>;

    /// Asks the host's end of a channel for tensors.
    fn recv(&self, channel: i64, results: &mut [TensorMut<'_>]) -> Result<()>;

    /// Calls a registered target.
    fn custom_call(
        &self,
        call: &CustomCall,
        operands: &[Tensor<'_>],
        results: &mut [TensorMut<'_>],
    ) -> Result<()>;
}
