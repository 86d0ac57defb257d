//! Mutual TLS, with the same files and rules as jaxlib.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

/// PEM files by which two ends prove who they are. They are read again when they change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MutualTls {
    /// This process's certificate chain.
    pub cert_file: PathBuf,
    /// Its private key.
    pub key_file: PathBuf,
    /// The authorities that peers' certificates must come from.
    pub ca_file: PathBuf,
    /// If set, a peer needs a URI name that starts with this, and host names are not checked.
    /// It must end with `/`.
    pub peer_uri_prefix: Option<String>,
}

impl MutualTls {
    /// With host names checked.
    pub fn new(
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
        ca_file: impl Into<PathBuf>,
    ) -> Self {
        let (cert_file, key_file, ca_file) = (cert_file.into(), key_file.into(), ca_file.into());
        Self { cert_file, key_file, ca_file, peer_uri_prefix: None }
    }

    fn changed_at(&self) -> [Option<SystemTime>; 3] {
        let files = [&self.cert_file, &self.key_file, &self.ca_file];
        files.map(|file| file.metadata().and_then(|about| about.modified()).ok())
    }

    fn load(&self) -> Result<Configs> {
        if let Some(prefix) = self.peer_uri_prefix.as_ref().filter(|text| !text.ends_with('/')) {
            let text = format!("the peer URI prefix {prefix:?} must end with a slash");
            return Err(Error::invalid_argument(text));
        }
        let chain = certificates(&self.cert_file)?;
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key_file)?);
        let key = key.map_err(|error| bad(&self.key_file, format!("no private key: {error}")))?;
        let mut roots = RootCertStore::empty();
        for root in certificates(&self.ca_file)? {
            roots.add(root).map_err(|error| bad(&self.ca_file, error))?;
        }
        #[expect(deprecated, reason = "the post-quantum provider is a large C library to build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let roots = Arc::new(roots);
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let clients = clients.build().map_err(|error| bad(&self.ca_file, error))?;
        let servers = Arc::new(CoordinatorVerifier::new(roots, &provider, self));

        let unusable = |error| bad(&self.key_file, error);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(unusable)?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(servers)
            .with_client_auth_cert(chain, key)
            .map_err(unusable)?;
        let http = Arc::new(server.clone());
        server.alpn_protocols = vec![b"h2".into()];
        client.alpn_protocols = vec![b"h2".into()];
        Ok(Configs { grpc: Arc::new(server), http, client: Arc::new(client) })
    }
}

fn bad(file: &Path, cause: impl Display) -> Error {
    Error::invalid_argument(format!("{}: {cause}", file.display()))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(file).map_err(|error| bad(file, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(bad(file, "it holds no PEM certificate")),
        result => result.map_err(|error| bad(file, error)),
    }
}

#[derive(Clone)]
pub(crate) struct Configs {
    pub grpc: Arc<ServerConfig>,
    pub http: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

/// The files, and what was last read from them.
pub(crate) struct Credentials {
    files: MutualTls,
    loaded: Mutex<([Option<SystemTime>; 3], Configs)>,
}

impl Credentials {
    pub fn load(files: &MutualTls) -> Result<Self> {
        let loaded = Mutex::new((files.changed_at(), files.load()?));
        Ok(Self { files: files.clone(), loaded })
    }

    pub fn current(&self) -> Configs {
        let (changed_at, mut loaded) = (self.files.changed_at(), self.loaded.lock());
        if changed_at != loaded.0 {
            loaded.0 = changed_at;
            match self.files.load() {
                Ok(configs) => loaded.1 = configs,
                Err(error) => tracing::warn!("keeping the earlier certificates: {error}"),
            }
        }
        loaded.1.clone()
    }

    /// Whether a client whose chain has been verified also has the name that is asked for.
    pub fn admits(&self, chain: Option<&[CertificateDer<'_>]>) -> bool {
        let Some(prefix) = &self.files.peer_uri_prefix else { return true };
        chain.and_then(<[_]>::first).is_some_and(|certificate| has_uri(certificate, prefix))
    }
}

fn has_uri(certificate: &CertificateDer<'_>, prefix: &str) -> bool {
    webpki::EndEntityCert::try_from(certificate)
        .is_ok_and(|parsed| parsed.valid_uri_names().any(|uri| uri.starts_with(prefix)))
}

/// The usual check of a server's chain, then of its host name or its URI.
#[derive(Debug)]
struct CoordinatorVerifier {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    uri_prefix: Option<String>,
}

impl CoordinatorVerifier {
    fn new(roots: Arc<RootCertStore>, provider: &CryptoProvider, files: &MutualTls) -> Self {
        let algorithms = provider.signature_verification_algorithms;
        Self { roots, algorithms, uri_prefix: files.peer_uri_prefix.clone() }
    }
}

impl ServerCertVerifier for CoordinatorVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let all = self.algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)?;
        match &self.uri_prefix {
            None => verify_server_name(&parsed, name)?,
            Some(prefix) if has_uri(certificate, prefix) => {}
            Some(prefix) => {
                let text = format!("its certificate has no URI that starts with {prefix}");
                return Err(rustls::Error::General(text));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
