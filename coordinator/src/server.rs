//! Starting and stopping a coordinator.

use std::{
    net::{IpAddr, TcpListener},
    sync::mpsc,
    thread::{self, JoinHandle},
};

use tokio::{runtime::Handle, sync::oneshot};
use tonic::transport::Server;
use twinset_common::{Endpoint, Store, Studies};
use twinset_proto::SERVER_NAME;
use uuid::Uuid;

use crate::{
    Error, dispatcher, door,
    overview::Board,
    ownership,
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
    pub(crate) board: Board,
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
        // Workers ask for the first name; the others let browsers and Prometheus check the certificate too.
        let names =
            [SERVER_NAME.into(), "localhost".into(), listen.host.clone().unwrap_or(listen.interface.to_string())];
        let keys = rcgen::generate_simple_self_signed(names)?;
        let endpoint = Endpoint {
            epoch,
            address: match &listen.host {
                Some(host) => format!("{host}:{}", listener.local_addr()?.port()),
                None => listener.local_addr()?.to_string(),
            },
            certificate: keys.cert.pem(),
            token: format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()),
        };
        let acceptor = door::acceptor(&keys)?;
        if !store.claim(&endpoint)? {
            return Ok(None);
        }

        let (inputs, events) = tokio::sync::mpsc::unbounded_channel();
        let ((news, inbox), board) = (mpsc::channel(), Board::default());
        let planning = Planning::new(store, epoch, studies, inputs.clone(), board.clone());
        thread::Builder::new().name("planning".into()).spawn(|| planning.run(inbox))?;

        let news = NewsSender(news);
        let service = Service { inputs, news: news.clone(), connections: 0.into(), board: board.clone() };
        // Pings end the stream of a worker whose node vanished.
        let mut server = Server::builder().accept_http1(true).http2_keepalive_interval(Some(SILENCE_LIMIT));
        let router = server.add_routes(door::routes(service, &endpoint.token));
        let dispatching = dispatcher::dispatch(events, news, board.clone());
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (owning, ownership_ended) = oneshot::channel::<()>();
        runtime.spawn(async move {
            // Ending the dispatcher closes every stream, so workers and watchers look for the next owner.
            tokio::select! {
                Err(error) = router.serve_with_incoming(door::connections(listener, acceptor)) => tracing::error!("{error}"),
                () = dispatching => {}
                _ = ownership_ended => {}
            }
        });

        let (store, (stop, stopped)) = (store.clone(), mpsc::channel());
        let holder = thread::Builder::new().name("pulse".into()).spawn(move || {
            ownership::hold(&store, epoch, &stopped);
            drop(owning);
        })?;
        Ok(Some(Self { endpoint, board, holder: Some((stop, holder)) }))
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
