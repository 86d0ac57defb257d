//! Wire messages and gRPC services of the coordinator.
