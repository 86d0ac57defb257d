//! The coordination service, its client and preemption sync.
