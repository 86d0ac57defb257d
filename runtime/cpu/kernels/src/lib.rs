//! CPU kernels for the ops that are not loops or products.
