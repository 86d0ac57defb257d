//! Seeded random products, held to plain loops on every instruction set and number of threads.

mod convolution;
mod dot;
mod harness;
