//! 512-bit vectors, for register tiles. The routines that wait on memory stay with AVX2.

use std::arch::x86_64::*;

use super::avx2::vector;
use super::{Routine, Vector};

vector!(F32x16(__m512) = [f32; 16] with "avx512f":
    _mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps);
vector!(F64x8(__m512d) = [f64; 8] with "avx512f":
    _mm512_set1_pd, _mm512_add_pd, _mm512_fmadd_pd);
