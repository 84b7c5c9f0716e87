//! Starting and stopping a coordinator.

use std::{
    net::{IpAddr, TcpListener},
    sync::mpsc,
    thread::{self, JoinHandle},
};

use subtle::ConstantTimeEq;
use tokio::{runtime::Handle, sync::oneshot};
use tonic::{
    Request, Status,
    service::interceptor::InterceptedService,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use twinset_common::{Endpoint, Store, Studies};
use twinset_proto::{MAX_MESSAGE_BYTES, SERVER_NAME, coordinator_server::CoordinatorServer};
use uuid::Uuid;

use crate::{
    Error, dispatcher, ownership,
    planning::{NewsSender, Planning},
    scheduler::SILENCE_LIMIT,
    service::Service,
};

/// Where a coordinator listens.
pub struct Listen {
    pub interface: IpAddr,
    /// The name that others reach it by, if not the interface's address.
    pub host: Option<String>,
}

/// A running coordinator. Dropping it releases the store to the next.
pub struct Coordinator {
    pub endpoint: Endpoint,
    holder: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Coordinator {
    /// Claims `epoch` and serves on a free port. `None` if a rival claimed it first.
    pub fn start(
        store: &Store,
        studies: Studies,
        epoch: u64,
        listen: &Listen,
        runtime: &Handle,
    ) -> Result<Option<Self>, Error> {
        let listener = TcpListener::bind((listen.interface, 0))?;
        listener.set_nonblocking(true)?;
        let keys = rcgen::generate_simple_self_signed([SERVER_NAME.to_string()])?;
        let endpoint = Endpoint {
            epoch,
            address: match &listen.host {
                Some(host) => format!("{host}:{}", listener.local_addr()?.port()),
                None => listener.local_addr()?.to_string(),
            },
            certificate: keys.cert.pem(),
            token: format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()),
        };
        let identity = Identity::from_pem(&endpoint.certificate, keys.signing_key.serialize_pem());
        // Pings end the stream of a worker whose node vanished.
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(SILENCE_LIMIT))
            .tls_config(ServerTlsConfig::new().identity(identity))?;
        if !store.claim(&endpoint)? {
            return Ok(None);
        }

        let (inputs, events) = tokio::sync::mpsc::unbounded_channel();
        let (news, inbox) = mpsc::channel();
        let planning = Planning::new(store.clone(), studies, inputs.clone());
        thread::Builder::new().name("planning".into()).spawn(|| planning.run(inbox))?;

        let service =
            Service { inputs, news: NewsSender(news.clone()), connections: 0.into(), roster: Default::default() };
        let service = CoordinatorServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let router = server.add_service(InterceptedService::new(service, require_token(&endpoint.token)));
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (owning, ownership_ended) = oneshot::channel::<()>();
        runtime.spawn(async move {
            // Ending the dispatcher closes every stream, so workers and watchers look for the next owner.
            tokio::select! {
                Err(error) = router.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))) => tracing::error!("{error}"),
                () = dispatcher::dispatch(events, NewsSender(news)) => {}
                _ = ownership_ended => {}
            }
        });

        let (store, (stop, stopped)) = (store.clone(), mpsc::channel());
        let holder = thread::Builder::new().name("pulse".into()).spawn(move || {
            ownership::hold(&store, epoch, &stopped);
            drop(owning);
        })?;
        Ok(Some(Self { endpoint, holder: Some((stop, holder)) }))
    }

    /// False once a successor has taken the store.
    pub fn owns_the_store(&self) -> bool {
        self.holder.as_ref().is_some_and(|(_, holder)| !holder.is_finished())
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        if let Some((stop, holder)) = self.holder.take() {
            drop(stop);
            holder.join().ok();
        }
    }
}

fn require_token(token: &str) -> impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone + use<> {
    let expected = format!("Bearer {token}");
    move |request| match request.metadata().get("authorization") {
        Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => Ok(request),
        _ => Err(Status::unauthenticated("the token is missing or wrong")),
    }
}
