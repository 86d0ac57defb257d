//! `libferrule_pjrt_plugin.so`, for callers in C. The wheel's library exports the same symbol.

#![forbid(unsafe_code)]

pub use ferrule_pjrt::GetPjrtApi;
