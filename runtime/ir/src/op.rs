//! Every op and its attributes.
//!
//! Meanings are those of StableHLO's specification, and so are the names of fields, less words
//! that the context supplies. Attributes that cannot change a result (`indices_are_sorted`,
//! `precision_config`, `result_accuracy`, layouts) are dropped on reading: we always compute in
//! the precision of the types.

#![allow(missing_docs, reason = "the specification defines each op and attribute")]

pub use crate::collective::{Collective, CollectiveKind, GroupMode};
use crate::sharding::ShardingOp;
use crate::{Dims, FunctionId, Literal};

/// What an op does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Constant(Literal),
    Iota {
        axis: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// The predicate may be a scalar.
    Select,
    /// Operands are min, value and max; either bound may be a scalar.
    Clamp,
    Fma,
    Convert,
    BitcastConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// An elementwise function from CHLO, which back ends get in terms of the ops above.
    Special(SpecialOp),
    Map,

    /// Operand axis `i` becomes result axis `axes[i]`.
    BroadcastInDim {
        axes: Dims,
    },
    Reshape,
    /// Result axis `i` is operand axis `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    Reverse {
        axes: Dims,
    },
    Slice(Vec<SliceRange>),
    Pad(Vec<Padding>),
    Concatenate {
        axis: usize,
    },
    /// The sizes are the result's.
    DynamicSlice,
    DynamicUpdateSlice,
    Gather {
        axes: Box<IndexingAxes>,
        slice_sizes: Dims,
    },
    Scatter {
        axes: Box<IndexingAxes>,
    },

    DotGeneral(Box<DotAxes>),
    Convolution(Box<Convolution>),
    Reduce {
        axes: Dims,
    },
    ReduceWindow(Vec<WindowAxis>),
    SelectAndScatter(Vec<WindowAxis>),
    /// Always stable.
    Sort {
        axis: usize,
    },
    /// `chlo.top_k` along the last axis: values, then indices. Ties go to the lowest index.
    TopK {
        k: usize,
    },
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    /// A factorization of each matrix in a batch, written as a custom call.
    Linalg(Routine),
    RngBitGenerator(RngAlgorithm),
    Rng(RngDistribution),
    BatchNorm {
        kind: BatchNormKind,
        epsilon_bits: u32,
        feature_axis: usize,
    },

    /// Regions are the condition and the body.
    While,
    If,
    Case,
    Call(FunctionId),
    Composite {
        name: String,
        decomposition: FunctionId,
    },
    Tuple,
    GetTupleElement {
        index: usize,
    },
    OptimizationBarrier,

    AfterAll,
    Infeed,
    Outfeed,
    Send(Channel),
    Recv(Channel),
    CustomCall(Box<CustomCall>),
    ReplicaId,
    PartitionId,
    Collective(Box<Collective>),

    GetDimensionSize {
        axis: usize,
    },
    /// An op whose sizes are operands. Specializing replaces it with its static form.
    Dynamic(Box<DynamicOp>),
    /// An op that says how tensors span the partitions. Partitioning removes it.
    Sharding(Box<ShardingOp>),
}

macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum { $($variant,)* }

        impl $enum {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in the text, without a dialect.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

named! {
    /// An elementwise op with one operand.
    UnaryOp {
        Abs "abs", Cbrt "cbrt", Ceil "ceil", Clz "count_leading_zeros", Cos "cosine",
        Exp "exponential", Expm1 "exponential_minus_one", Floor "floor", Imag "imag",
        IsFinite "is_finite", Log "log", Log1p "log_plus_one", Logistic "logistic",
        Negate "negate", Not "not", Popcnt "popcnt", Real "real", RoundAway "round_nearest_afz",
        RoundEven "round_nearest_even", Rsqrt "rsqrt", Sign "sign", Sin "sine", Sqrt "sqrt",
        Tan "tan", Tanh "tanh", Exp2 "exp2", Log2 "log2",
    }
}

named! {
    /// An elementwise op with two operands of one type.
    BinaryOp {
        Add "add", And "and", Atan2 "atan2", Complex "complex", Divide "divide", Max "maximum",
        Min "minimum", Multiply "multiply", Or "or", Power "power", Remainder "remainder",
        ShiftLeft "shift_left", ShiftRightArithmetic "shift_right_arithmetic",
        ShiftRightLogical "shift_right_logical", Subtract "subtract", Xor "xor",
    }
}

named! {
    /// An elementwise op of the CHLO dialect.
    SpecialOp {
        Acos "acos", Acosh "acosh", Asin "asin", Asinh "asinh", Atan "atan", Atanh "atanh",
        BesselI1e "bessel_i1e", Conj "conj", Cosh "cosh", Digamma "digamma", Erf "erf",
        ErfInv "erf_inv", Erfc "erfc", IsInf "is_inf", IsNegInf "is_neg_inf",
        IsPosInf "is_pos_inf", Lgamma "lgamma", MulHi "mulhi", NextAfter "next_after",
        Polygamma "polygamma", Sinh "sinh", Square "square", Zeta "zeta",
    }
}

named! {
    /// The relation that `compare` tests.
    Direction { Eq "EQ", Ne "NE", Lt "LT", Le "LE", Gt "GT", Ge "GE", }
}

named! {
    /// Which Fourier transform.
    FftKind { Fft "FFT", Ifft "IFFT", Rfft "RFFT", Irfft "IRFFT", }
}

named! {
    /// What `triangular_solve` does to its matrix first.
    Transposition { None "NO_TRANSPOSE", Transpose "TRANSPOSE", Adjoint "ADJOINT", }
}

named! {
    /// What [`OpKind::Linalg`] computes. Operands and results are those of JAX's primitives, and
    /// the name is the custom call's target.
    Routine {
        Lu "ferrule_lu", Qr "ferrule_qr", QrPivoted "ferrule_qr_pivoted",
        HouseholderProduct "ferrule_householder_product",
        HouseholderLeft "ferrule_householder_left",
        HouseholderLeftAdjoint "ferrule_householder_left_adjoint",
        HouseholderRight "ferrule_householder_right",
        HouseholderRightAdjoint "ferrule_householder_right_adjoint",
        EighLower "ferrule_eigh_lower", EighUpper "ferrule_eigh_upper",
        SvdValues "ferrule_svd_values", SvdThin "ferrule_svd_thin", SvdFull "ferrule_svd_full",
        EigValues "ferrule_eig_values", EigLeft "ferrule_eig_left", EigRight "ferrule_eig_right",
        EigBoth "ferrule_eig_both", Schur "ferrule_schur", Hessenberg "ferrule_hessenberg",
        TridiagonalLower "ferrule_tridiagonal_lower", TridiagonalUpper "ferrule_tridiagonal_upper",
        TridiagonalSolve "ferrule_tridiagonal_solve",
        TridiagonalSolvePerturbed "ferrule_tridiagonal_solve_perturbed",
    }
}

named! {
    /// A counter-based generator.
    RngAlgorithm { Default "DEFAULT", ThreeFry "THREE_FRY", Philox "PHILOX", }
}

named! {
    /// What `rng` draws from.
    RngDistribution { Uniform "UNIFORM", Normal "NORMAL", }
}

named! {
    /// One of the three batch normalization ops.
    BatchNormKind {
        Inference "batch_norm_inference", Training "batch_norm_training", Grad "batch_norm_grad",
    }
}

/// One axis of a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceRange {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

impl SliceRange {
    /// A stride past the end picks only the first element, so it is cut to the range's length.
    pub fn new(start: usize, limit: usize, stride: usize) -> Self {
        Self { start, limit, stride: stride.min(limit.saturating_sub(start).max(1)) }
    }
}

/// One axis of a pad. Negative edges cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// One axis of a sliding window. Dilations and strides are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    pub pad_low: i64,
    pub pad_high: i64,
    /// `base_dilations`, or a convolution's `lhs_dilation`.
    pub base_dilation: usize,
    /// `window_dilations`, or a convolution's `rhs_dilation`.
    pub window_dilation: usize,
    /// Convolutions only.
    pub reversed: bool,
}

impl WindowAxis {
    /// A window of one element that visits each in turn.
    pub const UNIT: Self = Self {
        size: 1,
        stride: 1,
        pad_low: 0,
        pad_high: 0,
        base_dilation: 1,
        window_dilation: 1,
        reversed: false,
    };
}

/// How gather and scatter, which mirror each other, relate their three tensors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexingAxes {
    /// `offset_dims` or `update_window_dims`.
    pub window: Dims,
    /// `collapsed_slice_dims` or `inserted_window_dims`.
    pub collapsed: Dims,
    /// `operand_batching_dims` or `input_batching_dims`.
    pub operand_batching: Dims,
    /// `start_indices_batching_dims` or `scatter_indices_batching_dims`.
    pub indices_batching: Dims,
    /// `start_index_map` or `scatter_dims_to_operand_dims`.
    pub indexed: Dims,
    /// `index_vector_dim`.
    pub index_vector: usize,
}

impl IndexingAxes {
    /// What `gather` calls the lists of axes, in order.
    pub(crate) const GATHER_NAMES: [&str; 5] = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];

    /// What `scatter` calls the lists of axes, in order.
    pub(crate) const SCATTER_NAMES: [&str; 5] = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
}

/// The axes that `dot_general` pairs up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotAxes {
    pub lhs_batching: Dims,
    pub rhs_batching: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

/// The attributes of `convolution`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// One entry for each spatial axis; `size` repeats the kernel's.
    pub window: Vec<WindowAxis>,
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Dims,
    pub kernel_input_feature: usize,
    pub kernel_output_feature: usize,
    pub kernel_spatial: Dims,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Dims,
    pub feature_groups: usize,
    pub batch_groups: usize,
}

/// The attributes of `triangular_solve`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposition: Transposition,
}

/// Where `send` and `recv` meet their other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    pub id: i64,
    pub is_host_transfer: bool,
}

/// The attributes of `custom_call`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub target: String,
    pub has_side_effect: bool,
    /// `backend_config`: a string's bytes, or a dictionary's text.
    pub config: Vec<u8>,
    pub called: Vec<FunctionId>,
}

/// The ops of a shape-polymorphic program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DynamicOp {
    BroadcastInDim {
        axes: Dims,
    },
    Convolution(Convolution),
    Gather(IndexingAxes),
    Iota {
        axis: usize,
    },
    Pad,
    Reshape,
    /// `real_dynamic_slice`.
    Slice,
    /// `@stablehlo.dynamic_reduce_window`. Window sizes, strides, base dilations, window dilations
    /// and padding follow the usual operands.
    ReduceWindow {
        reducer: FunctionId,
    },
    /// `@stablehlo.dynamic_rng_bit_generator`. The output's sizes follow the state.
    RngBitGenerator(RngAlgorithm),
    /// `@stablehlo.dynamic_top_k`. `k` follows the input.
    TopK,
    /// `@shape_assertion`. Operands are the condition and the values of `{0}`, `{1}` and so on.
    Assertion {
        message: String,
    },
}
