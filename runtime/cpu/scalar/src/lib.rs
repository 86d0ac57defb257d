//! Machine code for small loops, comparators and combiners.
