//! Sort and top-k.
//!
//! A comparator of a known form becomes a list of 32-bit words whose order as unsigned integers is
//! the comparator's. Rows are sorted by the first word, packed with each element's position so that
//! ties keep their order, and only ties look at later words. Short rows go through a sorting
//! network and long ones through a radix sort.

mod comparator;
mod items;
mod kernel;
mod key;
mod lanes;
mod long;
mod merge;
mod network;
mod radix;
mod rows;

pub use kernel::{sort, top_k};
