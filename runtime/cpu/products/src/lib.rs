//! CPU kernels for dot_general and convolution.
