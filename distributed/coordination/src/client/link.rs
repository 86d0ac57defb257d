//! One HTTP/2 connection, in the form that tonic's client wants.
//!
//! hyper's client would add a task and a channel to every call, and cannot be made to hang up.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::SendRequest;
use hyper::body::{Body, Frame};
use tokio::sync::SetOnce;

use crate::wire::{self, Stream};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Link {
    sender: SendRequest<Bytes>,
    closed: Arc<SetOnce<()>>,
}

impl Link {
    pub async fn open(stream: Box<dyn Stream>) -> Result<Self, h2::Error> {
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(wire::WINDOW_BYTES)
            .initial_connection_window_size(wire::WINDOW_BYTES)
            .max_frame_size(wire::FRAME_BYTES)
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(stream)
            .await?;
        let closed = Arc::new(SetOnce::new());
        let link = Self { sender, closed: closed.clone() };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                _ = closed.wait() => {}
            }
            let _ = closed.set(());
        });
        Ok(link)
    }

    /// Hangs up, which fails the calls in flight.
    pub fn close(&self) {
        let _ = self.closed.set(());
    }

    pub fn is_closed(&self) -> bool {
        self.closed.initialized()
    }

    pub async fn closed(&self) {
        self.closed.wait().await;
    }
}

impl tower_service::Service<http::Request<tonic::body::Body>> for Link {
    type Response = http::Response<Incoming>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let sender = self.sender.clone();
        Box::pin(async move {
            let (head, mut body) = request.into_parts();
            let mut chunks = Vec::new();
            while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
                chunks.extend(frame?.into_data());
            }
            let message = if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() };

            let mut sender = sender.ready().await?;
            let (response, mut stream) =
                sender.send_request(http::Request::from_parts(head, ()), false)?;
            stream.send_data(message, true)?;
            Ok(response.await?.map(Incoming))
        })
    }
}

/// The body of a response.
pub(crate) struct Incoming(h2::RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        if let Some(data) = ready!(self.0.poll_data(cx)).transpose()? {
            self.0.flow_control().release_capacity(data.len())?;
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        self.0
            .poll_trailers(cx)
            .map(|trailers| trailers.map(|t| t.map(Frame::trailers)).transpose())
    }
}
