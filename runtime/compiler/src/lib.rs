//! The passes that back ends share.

#![forbid(unsafe_code)]

pub mod scalar;
