//! The HTTP port: health, metrics, status and the live page. Nothing here changes the job.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrule_proto::ferrule::coordination::StatusRequest;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{SHA256, digest};

use super::Shared;
use super::listener::Peer;
use crate::machine::Call;
use crate::operator::Status;
use crate::options::split_address;
use crate::secret::is_key;

const PAGE: &str = include_str!("page.html");
const TEXT: &str = "text/plain; charset=utf-8";

/// Lets the page run its own script and reach its own port, and nothing else.
static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let script = PAGE.split("<script>").nth(1).and_then(|rest| rest.split("</script>").next());
    let hash = BASE64_STANDARD.encode(digest(&SHA256, script.unwrap_or_default().as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{hash}'; style-src 'unsafe-inline'; \
         connect-src 'self'; img-src data:"
    );
    policy.try_into().expect("it is ASCII")
});

pub(super) async fn serve(shared: Arc<Shared>, peer: Peer) {
    let service = service_fn(async |request: http::Request<Incoming>| {
        Ok::<_, Infallible>(respond(&shared, peer.refusal, request.into_parts().0).await)
    });
    let mut builder = http1::Builder::new();
    tokio::select! {
        _ = builder.timer(TokioTimer::new()).serve_connection(TokioIo::new(peer.stream), service) => {}
        () = shared.hub.stopping() => {}
    }
}

async fn respond(
    shared: &Shared,
    refusal: Option<&'static str>,
    request: http::request::Parts,
) -> http::Response<String> {
    if let Some(reason) = refusal.or_else(|| foreign_host(shared, &request.headers)) {
        shared.hub.counters.count_stranger();
        return reply(StatusCode::FORBIDDEN, TEXT, format!("{reason}\n"));
    }
    if shared.http_key.as_ref().is_some_and(|key| !shows_key(&request.headers, key)) {
        shared.hub.counters.count_stranger();
        let text = "send the key that `ferrule http-key` prints, as a password or a bearer token\n";
        let mut response = reply(StatusCode::UNAUTHORIZED, TEXT, text.into());
        let challenge = HeaderValue::from_static("Basic realm=\"ferrule\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        return response;
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".into());
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let path = request.uri.path();
    match path {
        "/" => return reply(StatusCode::OK, "text/html; charset=utf-8", PAGE.into()),
        "/healthz" => return reply(StatusCode::OK, TEXT, "ok\n".into()),
        "/metrics" | "/status.json" => {}
        _ => return reply(StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
    }
    match shared.hub.call(Call::default(), StatusRequest {}.into()).await {
        Ok(ferrule_proto::Response::Status(status)) if path == "/metrics" => {
            let format = "text/plain; version=0.0.4; charset=utf-8";
            reply(StatusCode::OK, format, shared.hub.counters.render(&status))
        }
        Ok(ferrule_proto::Response::Status(status)) => {
            reply(StatusCode::OK, "application/json", Status(status).to_json())
        }
        _ => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n".into()),
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> http::Response<String> {
    let mut response = http::Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CONTENT_SECURITY_POLICY, POLICY.clone()),
    ]);
    response
}

fn shows_key(headers: &HeaderMap, key: &str) -> bool {
    let shown = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, text) = value.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("basic") {
            let pair = String::from_utf8(BASE64_STANDARD.decode(text.trim()).ok()?).ok()?;
            return Some(pair.split_once(':')?.1.to_owned());
        }
        scheme.eq_ignore_ascii_case("bearer").then(|| text.trim().to_owned())
    });
    shown.is_some_and(|shown| is_key(shown.as_bytes(), key))
}

/// Where loopback is the only protection, a web site must not get in by pointing its name there.
fn foreign_host(shared: &Shared, headers: &HeaderMap) -> Option<&'static str> {
    let (bound, _) = split_address(shared.options.http.as_ref()?).ok()?;
    let is_loopback =
        bound == "localhost" || bound.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if !is_loopback || shared.http_key.is_some() || shared.credentials.is_some() {
        return None;
    }
    let named = headers.get(header::HOST)?.to_str().unwrap_or_default();
    let host = split_address(named).map_or(named.trim_matches(['[', ']']), |(host, _)| host);
    let is_own = host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok();
    (!is_own).then_some("without a token, this port answers only to localhost and IP addresses")
}
