//! The way to a coordinator: dialling it when there is no connection, and one try of one call.
//!
//! It dials directly. Proxy variables are meant for the web, and are not read.

use std::error::Error as _;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use ferrule_proto::{Request, Response};
use http::Uri;
use http::uri::PathAndQuery;
use rustls::pki_types::ServerName;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::codec::CompressionEncoding;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};

use super::link::Link;
use crate::options::split_address;
use crate::os::Unshared;
use crate::refusal::{Detail, Refusal};
use crate::tls::Credentials;
use crate::wire::{self, ClientCodec, Stream};
use crate::{ClientOptions, Purpose, Secret};

const DIAL_TIME: Duration = Duration::from_secs(10);
/// The head start that each address of a name gets over the next.
const STAGGER: Duration = Duration::from_millis(100);
const COMPRESS_FROM_BYTES: usize = 1 << 10;

pub(crate) struct DialFailure {
    /// `UNAVAILABLE` if trying again may help.
    pub error: Error,
    /// Whether the host is there and nothing listens.
    pub is_refused: bool,
}

pub(crate) struct Channel {
    pub address: String,
    host: String,
    port: u16,
    origin: Uri,
    authorization: Option<AsciiMetadataValue>,
    credentials: Option<Credentials>,
    compression: bool,
    is_node: bool,
    link: Mutex<Option<Link>>,
    dialling: tokio::sync::Mutex<()>,
}

impl Channel {
    pub fn new(address: &str, options: &ClientOptions) -> Result<Self> {
        let (address, (host, port)) = (address.trim(), split_address(address)?);
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let origin = format!("{scheme}://{address}").parse().map_err(|error| {
            Error::invalid_argument(format!("{address:?} is not an address: {error}"))
        })?;
        let authorization = Secret::or_env(options.token.as_ref())?.map(|secret| {
            let key = secret.key(Purpose::Coordinator);
            format!("Bearer {key}").try_into().expect("a key is hexadecimal")
        });
        Ok(Self {
            address: address.into(),
            host: host.into(),
            port,
            origin,
            authorization,
            credentials: options.tls.as_ref().map(Credentials::load).transpose()?,
            compression: options.compression,
            is_node: true,
            link: Mutex::new(None),
            dialling: tokio::sync::Mutex::new(()),
        })
    }

    /// For a caller that is no node of the job.
    pub fn into_outsider(self) -> Self {
        Self { is_node: false, ..self }
    }

    pub fn open_link(&self) -> Option<Link> {
        self.link.lock().as_ref().filter(|link| !link.is_closed()).cloned()
    }

    pub fn hang_up(&self) {
        if let Some(link) = self.link.lock().take() {
            link.close();
        }
    }

    /// The open connection, or one try at a new one.
    pub async fn link(&self) -> Result<Link, DialFailure> {
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        let _one_at_a_time = self.dialling.lock().await;
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        let dialled = Box::pin(timeout(DIAL_TIME, self.dial())).await;
        let link = dialled.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            let address = &self.address;
            let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
            let error = match error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) {
                true => Error::unauthenticated(format!("TLS with {address} failed: {error}")),
                false => Error::unavailable(format!("cannot connect to {address}: {error}")),
            };
            DialFailure { error, is_refused }
        })?;
        Ok(self.link.lock().insert(link).clone())
    }

    async fn dial(&self) -> io::Result<Link> {
        let addresses = match self.host.parse::<IpAddr>() {
            Ok(ip) => vec![(ip, self.port).into()],
            Err(_) => tokio::net::lookup_host((&*self.host, self.port)).await?.collect(),
        };
        let stream = connect_to_any(addresses).await?;
        let stream: Box<dyn Stream> = match &self.credentials {
            None => Box::new(stream),
            Some(credentials) => {
                let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
                let connector = TlsConnector::from(credentials.current().client);
                let mut stream = connector.connect(name, stream).await?;
                // In TLS 1.3 a server's refusal of our certificate comes in place of its greeting.
                if let Ok(greeting) = timeout(Duration::from_secs(1), stream.fill_buf()).await {
                    greeting?;
                }
                Box::new(stream)
            }
        };
        Link::open(stream).await.map_err(io::Error::other)
    }

    /// A failure of the connection is `UNAVAILABLE` with no detail.
    pub async fn call(
        &self,
        link: &Link,
        request: Request,
        mut metadata: MetadataMap,
    ) -> Result<tonic::Response<Response>, Refusal> {
        if self.is_node {
            metadata.insert(wire::CLIENT, AsciiMetadataValue::from_static("1"));
        }
        if let Some(authorization) = &self.authorization {
            metadata.insert("authorization", authorization.clone());
        }
        let mut grpc = tonic::client::Grpc::with_origin(link.clone(), self.origin.clone())
            .max_decoding_message_size(usize::MAX);
        if self.compression {
            grpc = grpc.accept_compressed(CompressionEncoding::Gzip);
            if request.encoded_len() >= COMPRESS_FROM_BYTES {
                grpc = grpc.send_compressed(CompressionEncoding::Gzip);
            }
        }
        let method = request.method();
        let request = tonic::Request::from_parts(metadata, Default::default(), request);
        let reply =
            grpc.unary(request, PathAndQuery::from_static(method.path()), ClientCodec(method));
        reply.await.map_err(|status| match status.source() {
            Some(cause) => {
                let text = format!("the connection to {} broke: {cause}", self.address);
                Refusal { error: Error::unavailable(text), detail: Detail::None }
            }
            None => status.into(),
        })
    }
}

/// Tries all addresses, and takes the first that answers.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<Unshared<TcpStream>> {
    let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(connect(address));
        }
        match timeout(STAGGER, attempts.join_next()).await {
            Ok(None) => return Err(failure),
            Ok(Some(ended)) => match ended? {
                Ok(stream) => return Ok(stream),
                Err(_) if failure.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => failure = error,
            },
            Err(_) => {}
        }
    }
}

async fn connect(address: SocketAddr) -> io::Result<Unshared<TcpStream>> {
    let stream = Unshared::new(TcpStream::connect(address).await?);
    if stream.local_addr()? == stream.peer_addr()? {
        // Dialling a free local port again and again ends, by chance, in a call to oneself.
        // A reset leaves the port free for the coordinator.
        stream.set_zero_linger()?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_address_of_a_name_is_tried() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let unheard = tokio::net::TcpSocket::new_v4().unwrap();
        unheard.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (open, closed) = (listener.local_addr().unwrap(), unheard.local_addr().unwrap());
        let stream = connect_to_any(vec![closed, closed, open]).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), open);
        let error = connect_to_any(vec![closed]).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
