//! The standard library with loom's atomics and locks, so that the product's files need no `cfg`.

#![forbid(unsafe_code)]

pub use std::*;

pub mod sync;

pub mod time {
    pub use std::time::Duration;

    /// A second has always passed, which ends a spin at once and leaves an endless wait endless.
    pub struct Instant;

    impl Instant {
        pub fn now() -> Self {
            Self
        }

        pub fn elapsed(&self) -> Duration {
            Duration::from_secs(1)
        }
    }
}
