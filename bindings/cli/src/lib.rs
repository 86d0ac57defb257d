//! The ferrule command.
