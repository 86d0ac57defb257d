//! Runs the op files and the random programs on every back end in the workspace.

mod cpu;
mod every_type;
mod expansion;
mod gpu;
mod interpreter;
mod reach;
mod special_functions;
