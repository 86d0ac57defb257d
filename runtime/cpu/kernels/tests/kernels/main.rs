//! Holds every kernel to the interpreter, on seeded random cases.

mod case;
mod indexing;
mod numeric;
mod regions;
mod sort;
mod values;
mod window;
