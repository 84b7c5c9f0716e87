//! Reaching a coordinator: TLS against its own certificate, and the token on every call.

use std::time::Duration;

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::coordinator_client::CoordinatorClient;

/// The name in every coordinator's certificate. Trust comes from the store, not from the host name.
pub const SERVER_NAME: &str = "twinset";
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub type Client = CoordinatorClient<InterceptedService<Channel, Credentials>>;

#[derive(Clone)]
pub struct Credentials(AsciiMetadataValue);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub async fn connect(address: &str, certificate: &str, token: &str) -> Result<Client, Status> {
    let mut bearer: AsciiMetadataValue =
        format!("Bearer {token}").parse().map_err(|_| Status::invalid_argument("the token is not ASCII"))?;
    bearer.set_sensitive(true);
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificate)).domain_name(SERVER_NAME);
    let channel = async {
        // Pings notice a coordinator that froze, or whose node vanished without closing its sockets.
        Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(tls.timeout(Duration::from_secs(5)))?
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(15))
            .connect()
            .await
    };
    let channel = channel.await.map_err(|error| Status::unavailable(format!("cannot reach {address}: {error}")))?;
    Ok(CoordinatorClient::with_interceptor(channel, Credentials(bearer)).max_decoding_message_size(MAX_MESSAGE_BYTES))
}
