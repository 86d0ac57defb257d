//! What both ends agree on beside the messages: the codec, and our additions in metadata.

use std::time::Duration;

use ferrule_proto::{Method, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::{MetadataMap, MetadataValue};

use crate::machine::Ticket;

/// On every call of a Ferrule client: the version of these additions.
pub(crate) const CLIENT: &str = "ferrule-client";
/// `SLOT.SEQUENCE`, on a call that must take effect once.
pub(crate) const TICKET: &str = "ferrule-request";
/// Milliseconds that the caller will wait to join or leave.
pub(crate) const PATIENCE: &str = "ferrule-patience-ms";
/// The job's name, when joining.
pub(crate) const JOB_NAME: &str = "ferrule-job-bin";
const HEARTBEAT_TIMEOUT: &str = "ferrule-heartbeat-timeout-ms";
const RECONNECT_GRACE: &str = "ferrule-reconnect-grace-ms";
const DURABLE: &str = "ferrule-durable";

/// Large enough that flow control never holds a value back on a fast network.
pub(crate) const WINDOW_BYTES: u32 = 16 << 20;
pub(crate) const FRAME_BYTES: u32 = 256 << 10;

/// A connection, with or without TLS.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(crate) fn number(metadata: &MetadataMap, name: &'static str) -> Option<u64> {
    metadata.get(name)?.to_str().ok()?.parse().ok()
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl Ticket {
    pub(crate) fn write(self, metadata: &mut MetadataMap) {
        let text = format!("{}.{}", self.slot, self.sequence);
        let mut value = MetadataValue::try_from(text).expect("digits are valid metadata");
        // It never repeats, so it should not push useful entries out of HTTP/2's header table.
        value.set_sensitive(true);
        metadata.insert(TICKET, value);
    }

    pub(crate) fn read(metadata: &MetadataMap) -> Result<Option<Self>, Status> {
        let Some(value) = metadata.get(TICKET) else { return Ok(None) };
        let ticket = value.to_str().ok().and_then(|text| {
            let (slot, sequence) = text.split_once('.')?;
            Some(Self { slot: slot.parse().ok()?, sequence: sequence.parse().ok()? })
        });
        ticket.map(Some).ok_or_else(|| Status::invalid_argument("ferrule-request is malformed"))
    }
}

/// What a Ferrule service tells a node that joins. jaxlib's service sends none of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub heartbeat_timeout: Duration,
    pub reconnect_grace: Duration,
    /// Whether the service can come back after it dies.
    pub durable: bool,
}

impl Terms {
    pub fn write(self, metadata: &mut MetadataMap) {
        metadata.insert(HEARTBEAT_TIMEOUT, millis(self.heartbeat_timeout).into());
        metadata.insert(RECONNECT_GRACE, millis(self.reconnect_grace).into());
        metadata.insert(DURABLE, u32::from(self.durable).into());
    }

    pub fn read(metadata: &MetadataMap) -> Option<Self> {
        Some(Self {
            heartbeat_timeout: Duration::from_millis(number(metadata, HEARTBEAT_TIMEOUT)?),
            reconnect_grace: Duration::from_millis(number(metadata, RECONNECT_GRACE)?),
            durable: number(metadata, DURABLE)? != 0,
        })
    }
}

macro_rules! codec {
    ($(#[$doc:meta])* $name:ident writes $out:ident reads $in:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name(pub Method);

        impl Codec for $name {
            type Encode = $out;
            type Decode = $in;
            type Encoder = Self;
            type Decoder = Self;

            fn encoder(&mut self) -> Self {
                *self
            }

            fn decoder(&mut self) -> Self {
                *self
            }
        }

        impl Encoder for $name {
            type Item = $out;
            type Error = Status;

            fn encode(&mut self, message: $out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
                buffer.reserve(message.encoded_len());
                message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
            }

            fn buffer_settings(&self) -> BufferSettings {
                small_buffers()
            }
        }

        impl Decoder for $name {
            type Item = $in;
            type Error = Status;

            fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<$in>, Status> {
                let message = $in::decode(self.0, buffer).map(Some);
                message.map_err(|error| Status::invalid_argument(error.to_string()))
            }

            fn buffer_settings(&self) -> BufferSettings {
                small_buffers()
            }
        }
    };
}

codec!(
    /// The service's end of a method.
    ServiceCodec writes Response reads Request
);
codec!(
    /// The client's end of a method.
    ClientCodec writes Request reads Response
);

/// Most messages are a few dozen bytes, and tonic would allocate 8 KiB for each.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}
