//! How a program is to be compiled.

use crate::{HostCallbacks, Result, stored};

/// The choices that go with a program. Start from `default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// How many copies of the program run together. If it is 1, the program's own count holds.
    pub num_replicas: usize,
    /// How many devices share each copy. If it is 1, the program's own count holds.
    pub num_partitions: usize,
    /// Device ids, by replica and then by partition. With none, a program of one device runs on that
    /// of its arguments, and any other on the client's default assignment.
    pub device_assignment: Option<Vec<Vec<usize>>>,
    /// Whether the parameters form one tuple. Tuples are always passed as their tensors, in order,
    /// so this changes nothing for the caller.
    pub parameter_is_tupled_arguments: bool,
    /// The host's ends of the program's `send` and `recv` channels. They are not serialized.
    pub host_callbacks: HostCallbacks,
}

impl CompileOptions {
    /// The options within a serialized executable.
    #[doc(hidden)]
    pub fn stored_in(serialized: &[u8]) -> Result<Self> {
        Ok(stored::decode(serialized)?.1)
    }
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            num_replicas: 1,
            num_partitions: 1,
            device_assignment: None,
            parameter_is_tupled_arguments: false,
            host_callbacks: HostCallbacks::default(),
        }
    }
}
