//! The coordinator's one port: TLS for everything, and the token for everything but health.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{Stream, StreamExt};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{self, ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer},
    server::TlsStream,
};
use tonic::{Status, service::Routes, transport::server::TcpIncoming};
use twinset_proto::{MAX_MESSAGE_BYTES, coordinator_server::CoordinatorServer};

use crate::service::Service;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 512;
const HEALTH: &str = "/grpc.health.v1.Health/";

/// tonic's own acceptor offers HTTP/2 alone, which would turn away many clients of the page and the metrics.
pub fn acceptor(keys: &rcgen::CertifiedKey<rcgen::KeyPair>) -> Result<TlsAcceptor, rustls::Error> {
    let key = PrivateKeyDer::Pkcs8(keys.signing_key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![keys.cert.der().clone()], key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub fn connections(
    listener: TcpListener,
    acceptor: TlsAcceptor,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshake = move |connection: io::Result<TcpStream>| {
        let accepting = connection.map(|connection| tokio::time::timeout(HANDSHAKE_LIMIT, acceptor.accept(connection)));
        async move {
            match accepting {
                Ok(accepting) => accepting.await.ok()?.ok(),
                // Out of file descriptors, most likely: trying again at once would only spin.
                Err(_) => tokio::time::timeout(HANDSHAKE_LIMIT / 10, std::future::pending()).await.ok(),
            }
        }
    };
    let handshakes = TcpIncoming::from(listener).with_nodelay(Some(true)).map(handshake);
    handshakes.buffer_unordered(HANDSHAKES_AT_ONCE).filter_map(|connection| std::future::ready(connection.map(Ok)))
}

pub fn routes(service: Service, token: &str) -> Routes {
    let (for_page, for_metrics) = (service.board.clone(), service.board.clone());
    let page = async move || {
        let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
        let overview = for_page.lock().clone();
        ([(header::CONTENT_SECURITY_POLICY, policy), (header::CACHE_CONTROL, "no-store")], Html(overview.page()))
    };
    let metrics = async move || {
        let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(header::CONTENT_TYPE, format)], for_metrics.lock().metrics())
    };
    let pages = Router::new().route("/", get(page)).route("/metrics", get(metrics));
    let all = Routes::from(pages)
        .add_service(CoordinatorServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(tonic_health::server::health_reporter().1);
    all.into_axum_router().layer(middleware::from_fn_with_state(Arc::from(token), require_token)).into()
}

async fn require_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if request.uri().path().starts_with(HEALTH)
        || given_token(headers).is_some_and(|given| given.ct_eq(token.as_bytes()).into())
    {
        next.run(request).await
    } else if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        Status::unauthenticated("the token is missing or wrong").into_http()
    } else {
        let advice = "The password is the token, which `twinset status --token` prints. Any user name will do.\n";
        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"Twinset\"")], advice).into_response()
    }
}

/// A browser gives it as a password, which keeps it out of addresses and so out of histories.
fn given_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    match headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')? {
        ("Bearer", token) => Some(token.into()),
        ("Basic", login) => BASE64_STANDARD.decode(login).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}
