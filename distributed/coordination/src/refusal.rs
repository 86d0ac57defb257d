//! Errors as they cross the wire: a status, and payloads that tell the client what to do next.

use std::borrow::Cow;
use std::sync::Arc;

use ferrule_core::{Code, Error};
use ferrule_proto::ferrule::journal::Failure;
use ferrule_proto::xla::coordination::{
    BarrierError, CoordinationServiceError, ServiceMismatchError, StatusPayloads,
};
use prost::Message;
use tonic::Status;

const VERDICT: &str = "type.googleapis.com/tensorflow.CoordinationServiceError";
const BARRIER: &str = "type.googleapis.com/tensorflow.BarrierError";
const MISMATCH: &str = "type.googleapis.com/tensorflow.ServiceMismatchError";
/// Of the 8 KiB that gRPC's clients allow for trailers, what a message may take once escaped.
const MAX_ESCAPED_MESSAGE_BYTES: usize = 5500;

/// An error, and what it says beyond its code.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub error: Error,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Detail {
    /// Not a decision of the service: the call may never have reached it.
    None,
    /// The service's decision.
    Verdict,
    /// This node reported the error.
    ReportedBy(i32),
    /// This use of this barrier failed.
    Barrier(Arc<str>, i64),
    /// The service has this incarnation, and the caller named another.
    OtherJob(u64),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, detail: Detail::Verdict }
    }
}

impl From<&Failure> for Refusal {
    fn from(failure: &Failure) -> Self {
        let error = Error::new(Code::from_number(failure.code), failure.message.clone());
        Self { error, detail: failure.reporter.map_or(Detail::Verdict, Detail::ReportedBy) }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl From<Refusal> for Status {
    fn from(Refusal { error, detail }: Refusal) -> Self {
        let verdict = (VERDICT, Vec::new());
        let payloads = match detail {
            Detail::None => vec![],
            Detail::Verdict => vec![verdict],
            Detail::ReportedBy(source_task_id) => {
                let payload = CoordinationServiceError { is_reported_error: true, source_task_id };
                vec![(VERDICT, payload.encode_to_vec())]
            }
            Detail::Barrier(name, counter) => {
                let payload = BarrierError { barrier_id: name.to_string(), counter };
                vec![verdict, (BARRIER, payload.encode_to_vec())]
            }
            Detail::OtherJob(service_incarnation) => {
                let payload = ServiceMismatchError { service_incarnation };
                vec![verdict, (MISMATCH, payload.encode_to_vec())]
            }
        };
        let payloads = payloads.into_iter().map(|(url, bytes)| (url.into(), bytes.into()));
        let details = StatusPayloads { payloads: payloads.collect() }.encode_to_vec();

        let mut escaped = 0;
        let fits = error.message().bytes().take_while(|byte| {
            escaped += if byte.is_ascii_alphanumeric() { 1 } else { 3 };
            escaped <= MAX_ESCAPED_MESSAGE_BYTES
        });
        let message = shorten(error.message(), fits.count());
        Status::with_details((error.code() as i32).into(), message, details.into())
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let payloads = StatusPayloads::decode(status.details()).unwrap_or_default().payloads;
        let detail = if let Some(bytes) = payloads.get(MISMATCH) {
            let payload = ServiceMismatchError::decode(&**bytes).unwrap_or_default();
            Detail::OtherJob(payload.service_incarnation)
        } else if let Some(bytes) = payloads.get(BARRIER) {
            let payload = BarrierError::decode(&**bytes).unwrap_or_default();
            Detail::Barrier(payload.barrier_id.into(), payload.counter)
        } else if let Some(bytes) = payloads.get(VERDICT) {
            match CoordinationServiceError::decode(&**bytes).unwrap_or_default() {
                payload if payload.is_reported_error => Detail::ReportedBy(payload.source_task_id),
                _ => Detail::Verdict,
            }
        } else {
            Detail::None
        };
        Self {
            error: Error::new(Code::from_number(status.code().into()), status.message()),
            detail,
        }
    }
}

/// At most `limit` bytes of `text`, and a mark if that is not all.
pub(crate) fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit)]).into()
}

/// A key or a barrier's name, fit for a message or a terminal.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, 200))
}
