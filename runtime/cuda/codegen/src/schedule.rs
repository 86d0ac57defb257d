//! What the host must do to run a compiled program.

use ferrule_core::collective::Exchange;
use ferrule_ir::op::Transposition;
use ferrule_ir::{ElementType, OpKind, Shape};

/// What the start of every [`Base`] must be a multiple of.
pub const ALIGNMENT: usize = 16;

/// What NVRTC must be told, beside the architecture. The source spells out each fused
/// multiply-add, so that a value has the same bits in every kernel that computes it.
pub const NVRTC_OPTIONS: &[&str] =
    &["--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// A program, ready for NVRTC and a stream.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// Every kernel, in the subset of CUDA C that the [crate](crate) describes. Empty if there
    /// are none.
    pub source: String,
    /// The kernels that `source` defines.
    pub kernels: Vec<Kernel>,
    /// The work, in the order of one stream.
    pub steps: Vec<Step>,
    /// The contents of [`Base::Constants`].
    pub constants: Vec<u8>,
    /// The size of [`Base::Temp`].
    pub temp_bytes: usize,
}

/// An `extern "C" __global__` function whose parameters are all `char *`.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its symbol.
    pub name: String,
    /// How many pointers it takes: 512 at most.
    pub parameters: usize,
    /// `blockDim.x`: a multiple of 32, and 1024 at most.
    pub threads: u32,
    /// Whether its threads wait for each other, at barriers or shuffles.
    pub synchronizes: bool,
}

/// A block of device memory. Positions count tensors, as in
/// [`Alias`](ferrule_core::host::Alias).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// A parameter, which is never written. One that is aliased appears only as its result.
    Parameter(usize),
    /// A result: its parameter's memory if it is aliased, and otherwise fresh, with any contents.
    Result(usize),
    /// This run's own, with any contents.
    Temp,
    /// Filled once for each device, and never written.
    Constants,
}

/// A byte of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The block.
    pub base: Base,
    /// Bytes from its start.
    pub offset: usize,
}

impl Place {
    /// The place that is `bytes` further on.
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// One piece of work. No launch, copy or product is empty.
#[derive(Clone, Debug)]
pub enum Step {
    /// Runs a kernel on a grid of one dimension, with no dynamic shared memory.
    Launch {
        /// Its position in [`Schedule::kernels`].
        kernel: usize,
        /// `gridDim.x`, which is below 2³¹.
        blocks: u32,
        /// One for each parameter.
        arguments: Vec<Place>,
    },
    /// Copies between ranges that do not overlap.
    Copy {
        /// The first byte to read.
        from: Place,
        /// The first byte to write.
        to: Place,
        /// How many.
        bytes: usize,
    },
    /// One call of `cublasLtMatmul`.
    Product(Box<Product>),
    /// Runs `body` a fixed number of times. The host need not wait for the device.
    Repeat {
        /// How often.
        trips: u64,
        /// What.
        body: Vec<Step>,
    },
    /// Runs `condition`, and then, if the byte at `predicate` is not 0, `body` and all again.
    While {
        /// Computes the predicate.
        condition: Vec<Step>,
        /// Where `condition` leaves its answer.
        predicate: Place,
        /// One turn.
        body: Vec<Step>,
    },
    /// Runs the branch that the `u32` at `index` names, or else the last.
    Case {
        /// Where the choice is.
        index: Place,
        /// The alternatives.
        branches: Vec<Vec<Step>>,
    },
    /// An op that reaches outside the program: a feed, a send or receive, a custom call, a
    /// collective, or a question about which replica or partition this is.
    External(Box<External>),
}

/// `D = op(A) · op(B)` for each entry of a batch, in cuBLASLt's own terms: matrices are
/// column-major, `op(A)` is `m × k`, `op(B)` is `k × n`, and C is D.
///
/// Sizes and leading dimensions are from 1 to 2³¹ - 1, and `batch` is 65,535 at most. Sums are in
/// `CUBLAS_COMPUTE_64F` for f64 and c128, and otherwise in `CUBLAS_COMPUTE_32F`.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are cuBLASLt's")]
pub struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub a: Matrix,
    pub b: Matrix,
    /// Never transposed.
    pub d: Matrix,
    /// The type of A and B: f16, bf16, f32, f64, c64 or c128.
    pub operands: ElementType,
    /// The type of D: that of the operands, or f32 if they are f16 or bf16.
    pub result: ElementType,
    /// Whether the product is taken from what D holds (alpha -1, beta 1), rather than replacing
    /// it (alpha 1, beta 0).
    pub subtracts: bool,
}

/// One side of a [`Product`].
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// Its first element. It may be aligned to no more than one element.
    pub place: Place,
    /// `op`: `CUBLAS_OP_N`, `_T` or `_C`.
    pub transposition: Transposition,
    /// Elements from one stored column to the next, which is no less than the stored rows.
    pub leading: usize,
    /// Elements from one entry of the batch to the next. That of A or B may be 0.
    pub batch_stride: usize,
}

/// An op that the runtime carries out, on dense tensors in device memory.
#[derive(Clone, Debug)]
pub struct External {
    /// Which.
    pub kind: OpKind,
    /// What it asks of a communicator, if it is a collective.
    pub exchange: Option<Exchange>,
    /// What it reads.
    pub operands: Vec<(Place, Shape)>,
    /// What it fills. These overlap neither each other nor the operands.
    pub results: Vec<(Place, Shape)>,
}
