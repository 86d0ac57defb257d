//! One gRPC connection.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrule_core::Error;
use ferrule_proto::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::server::{Grpc, UnaryService};
use tonic::{Code, Status};

use super::Shared;
use super::listener::Peer;
use crate::machine::{Call, ConnectionId, Ticket};
use crate::refusal::{Refusal, quote};
use crate::secret::is_key;
use crate::wire::{self, ServiceCodec};

/// Room in a message beside its value: a key, or a list of all nodes.
const ENVELOPE_BYTES: usize = 4 << 20;

struct Connection {
    shared: Arc<Shared>,
    id: ConnectionId,
    refusal: Option<&'static str>,
    is_closed: AtomicBool,
}

pub(super) async fn serve(shared: Arc<Shared>, id: ConnectionId, peer: Peer) {
    let Peer { stream, refusal } = peer;
    let state = Arc::new(Connection { shared, id, refusal, is_closed: AtomicBool::new(false) });
    let (hub, patience) = (&state.shared.hub, state.shared.options.heartbeat_timeout);
    let service = service_fn(|request| respond(state.clone(), request));
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(wire::WINDOW_BYTES)
            .initial_connection_window_size(wire::WINDOW_BYTES)
            .max_frame_size(wire::FRAME_BYTES)
            // The limit on waiters bounds streams, and says so; a get that times out is a reset.
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(1 << 16)
            .max_local_error_reset_streams(None)
            // Frees what a peer that was cut off left waiting, well after it was found dead.
            .keep_alive_interval(patience.max(Duration::from_secs(30)))
            .keep_alive_timeout(patience.max(Duration::from_secs(30)))
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        _ = &mut connection => {}
        () = hub.stopping() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
    state.is_closed.store(true, Ordering::Relaxed);
    hub.disconnect(id);
}

async fn respond(
    connection: Arc<Connection>,
    request: http::Request<Incoming>,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let shared = connection.shared.clone();
    if let Some(reason) = connection.reason_to_refuse(request.headers()) {
        shared.hub.counters.count_stranger();
        return Ok(verdict(Error::unauthenticated(reason)).into_http());
    }
    let Some(method) = Method::from_path(request.uri().path()) else {
        let text = format!("there is no method {}", quote(request.uri().path()));
        return Ok(Status::unimplemented(text).into_http());
    };
    let limit = shared.options.max_value_bytes;
    let mut handler = Handler { connection, was_called: false };
    let response = Grpc::new(ServiceCodec(method))
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(limit + ENVELOPE_BYTES)
        .unary(&mut handler, request)
        .await;

    // tonic has its own words for a message that is too long, as sent or as gzip expands it.
    let code = response.extensions().get::<Status>().map(Status::code);
    if !handler.was_called && matches!(code, Some(Code::OutOfRange | Code::ResourceExhausted)) {
        let text = format!("the request holds more than the limit of {limit} bytes for a value");
        return Ok(verdict(Error::resource_exhausted(text)).into_http());
    }
    Ok(response)
}

fn verdict(error: Error) -> Status {
    Refusal::from(error).into()
}

impl Connection {
    fn reason_to_refuse(&self, headers: &http::HeaderMap) -> Option<&'static str> {
        let (None, Some(key)) = (self.refusal, &self.shared.grpc_key) else { return self.refusal };
        let shown = headers.get(http::header::AUTHORIZATION);
        match shown.and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")) {
            Some(shown) if is_key(shown, key) => None,
            Some(_) => Some("the token is not this job's"),
            None => Some("this coordinator requires the job's token; set FERRULE_TOKEN"),
        }
    }

    async fn call(&self, request: tonic::Request<Request>) -> Result<Response, Status> {
        let (metadata, _, request) = request.into_parts();
        let mut call = Call {
            connection: self.id,
            reconnects: metadata.contains_key(wire::CLIENT),
            ticket: Ticket::read(&metadata)?,
            ..Call::default()
        };
        if matches!(request, Request::RegisterTask(_) | Request::ShutdownTask(_)) {
            self.check_job_name(&metadata)?;
            call.patience = patience(&metadata);
        }
        drop(metadata);
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Status::unavailable("the connection has closed"));
        }
        let (hub, method) = (&self.shared.hub, request.method());
        let reply = hub.call(call, request).await;
        hub.counters.count_call(method, reply.as_ref().err().map(|refusal| refusal.error.code()));
        Ok(reply?)
    }

    fn check_job_name(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let theirs = metadata.get_bin(wire::JOB_NAME).and_then(|name| name.to_bytes().ok());
        match (&self.shared.options.job_name, theirs) {
            (Some(ours), Some(theirs)) if ours.as_bytes() != theirs => {
                Err(verdict(Error::failed_precondition(format!(
                    "this coordinator serves job {}, and the caller belongs to job {}",
                    quote(ours),
                    quote(&String::from_utf8_lossy(&theirs))
                ))))
            }
            _ => Ok(()),
        }
    }
}

/// How long to hold a call. A JAX client is told who is missing just before it would give up.
fn patience(metadata: &MetadataMap) -> Option<Duration> {
    if let Some(millis) = wire::number(metadata, wire::PATIENCE) {
        return Some(Duration::from_millis(millis));
    }
    let text = metadata.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    let timeout = unit * count.parse().ok()?;
    Some(timeout - (timeout / 5).min(Duration::from_secs(2)))
}

struct Handler {
    connection: Arc<Connection>,
    was_called: bool,
}

impl UnaryService<Request> for &mut Handler {
    type Response = Response;
    type Future = Pin<Box<dyn Future<Output = Result<tonic::Response<Response>, Status>> + Send>>;

    fn call(&mut self, request: tonic::Request<Request>) -> Self::Future {
        self.was_called = true;
        let connection = self.connection.clone();
        Box::pin(async move {
            let mut response = tonic::Response::new(connection.call(request).await?);
            if let Response::RegisterTask(_) = response.get_ref() {
                connection.shared.terms.write(response.metadata_mut());
            }
            Ok(response)
        })
    }
}
