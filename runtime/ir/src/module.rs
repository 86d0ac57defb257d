//! The structure of a program: functions of regions of ops.

use smallvec::SmallVec;

use crate::sharding::Sharding;
use crate::{Grid, IdMap, Location, OpKind, Shape, Type, define_id};

define_id! {
    /// A value of one [`Function`]: a region's parameter or an op's result.
    pub ValueId
}

define_id! {
    /// A function of one [`Module`].
    pub FunctionId
}

/// A short list of values.
pub type Values = SmallVec<[ValueId; 4]>;

/// A whole program.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// The name, which may be empty.
    pub name: String,
    /// Every function.
    pub functions: IdMap<FunctionId, Function>,
    /// The function that an execution calls.
    pub entry: FunctionId,
    /// `mhlo.num_replicas`, if stated.
    pub num_replicas: Option<usize>,
    /// `mhlo.num_partitions`, if stated.
    pub num_partitions: Option<usize>,
    /// The source files that the locations of a program read from bytecode name.
    pub files: Vec<String>,
}

impl Module {
    /// The devices that run it. A count that is not stated is 1.
    pub fn grid(&self) -> Grid {
        Grid {
            replicas: self.num_replicas.unwrap_or(1),
            partitions: self.num_partitions.unwrap_or(1),
        }
    }
}

/// A named region, and the types of all values in it at any depth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// The name, without the `@`.
    pub name: String,
    /// The type of each value.
    pub types: IdMap<ValueId, Type>,
    /// The code.
    pub body: Region,
    /// The parameters, by position, whose memory the caller gives up.
    pub donations: Vec<(usize, Donation)>,
    /// Where its parameters and results are to be.
    pub annotations: Annotations,
    /// Where it starts.
    pub location: Location,
}

impl Function {
    /// The shape of a value that is known to be a tensor.
    ///
    /// # Panics
    /// If it is a token or a tuple.
    pub fn shape(&self, value: ValueId) -> &Shape {
        self.types[value].as_tensor().expect("the verifier checked that this is a tensor")
    }
}

/// What a function states of some of its parameters and results, by position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    /// The shardings of parameters. They are kept only if the program has several partitions.
    pub parameter_shardings: Vec<(usize, Sharding)>,
    /// Likewise those of results.
    pub result_shardings: Vec<(usize, Sharding)>,
    /// `mhlo.memory_kind`, such as `pinned_host`.
    pub result_memory_kinds: Vec<(usize, String)>,
}

/// What a donated parameter's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Donation {
    /// `tf.aliasing_output`: the result at this position.
    ToResult(usize),
    /// `jax.buffer_donor`: any result that fits.
    Anywhere,
}

/// Straight-line code. It may use any value defined before it in an enclosing region.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    /// The values that it receives.
    pub parameters: Values,
    /// The ops, each after those whose results it uses.
    pub ops: Vec<Op>,
    /// The values that it returns.
    pub results: Values,
}

/// One operation. Operands, results and regions are in the order of StableHLO's specification.
#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    /// What it does, with its attributes.
    pub kind: OpKind,
    /// The values that it reads.
    pub operands: Values,
    /// The values that it defines.
    pub results: Values,
    /// The code that it holds.
    pub regions: Vec<Region>,
    /// Where it stands in the text.
    pub location: Location,
}
