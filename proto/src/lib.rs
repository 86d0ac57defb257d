//! Wire messages and gRPC methods of the coordinator, generated from the `.proto` files.

#![forbid(unsafe_code)]

mod method;

pub use method::{Method, Request, Response};

/// JAX's protocol.
#[expect(missing_docs, reason = "generated")]
pub mod xla {
    pub mod coordination {
        include!(concat!(env!("OUT_DIR"), "/xla.coordination.rs"));
    }
}

/// Ferrule's additions, and its stored format.
#[expect(missing_docs, reason = "generated")]
pub mod ferrule {
    pub mod coordination {
        include!(concat!(env!("OUT_DIR"), "/ferrule.coordination.rs"));
    }
    pub mod journal {
        include!(concat!(env!("OUT_DIR"), "/ferrule.journal.rs"));
    }
}
