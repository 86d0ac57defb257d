//! Branch-free elementary functions for vector code.
