//! Language models: this GPU's own server, the clients to it and to endpoints, and who has the GPU.

mod ask;
mod client;
mod gate;
mod limit;
mod server;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use twinset_common::{
    Digest, Failure,
    llm::{Server, Service},
};

pub use ask::Asker;
pub use client::Client;
use client::Readiness;
use server::OwnServer;

/// A GPU runs Candle's tasks or one server, never both.
#[derive(Default)]
enum Tenant {
    #[default]
    Nobody,
    Candle,
    Server(Digest, OwnServer),
}

/// The GPU stays with its tenant while any of these lives.
pub type Tenancy = Arc<()>;

#[derive(Default)]
pub struct Desk {
    gpu: Mutex<(Tenant, Tenancy)>,
    /// Kept apart from `gpu`, whose lock is held while a server stops and must not delay a heartbeat.
    clients: Mutex<HashMap<Digest, Arc<Client>>>,
}

/// What changing the GPU's tenant takes.
pub struct Change<'a> {
    pub runtime: &'a Handle,
    pub unload_candle: &'a dyn Fn(),
    /// Ends the wait for the other tenant's tasks by failing.
    pub progress: &'a dyn Fn() -> Result<(), Failure>,
}

impl Desk {
    pub fn client(&self, service: &Service, change: Change) -> Result<(Arc<Client>, Option<Tenancy>), Failure> {
        let tenancy =
            matches!(service.server, Server::Own(_)).then(|| self.occupy(Some(service), change)).transpose()?;
        let mut clients = self.clients.lock();
        let client =
            clients.get(&service.digest()).cloned().map_or_else(|| Client::new(service, None).map(Arc::new), Ok)?;
        clients.insert(service.digest(), client.clone());
        Ok((client, tenancy))
    }

    /// Takes the GPU for a server or, without one, for Candle. The scheduler keeps the two apart, so this seldom waits.
    pub fn occupy(&self, service: Option<&Service>, change: Change) -> Result<Tenancy, Failure> {
        let wanted = service.map(Service::digest);
        loop {
            let mut gpu = self.gpu.lock();
            match &gpu.0 {
                Tenant::Candle if wanted.is_none() => return Ok(gpu.1.clone()),
                Tenant::Server(running, _) if wanted == Some(*running) => return Ok(gpu.1.clone()),
                _ if Arc::strong_count(&gpu.1) == 1 => {}
                _ => {
                    drop(gpu);
                    std::thread::sleep(Duration::from_millis(100));
                    (change.progress)()?;
                    continue;
                }
            }
            match std::mem::take(&mut gpu.0) {
                Tenant::Nobody => {}
                Tenant::Candle => (change.unload_candle)(),
                Tenant::Server(running, server) => {
                    self.clients.lock().remove(&running);
                    change.runtime.block_on(server.stop());
                }
            }
            gpu.0 = match service {
                Some(service @ Service { server: Server::Own(vllm), .. }) => {
                    let server = OwnServer::start(service, vllm, change.runtime)?;
                    self.clients.lock().insert(service.digest(), server.client.clone());
                    Tenant::Server(service.digest(), server)
                }
                _ => Tenant::Candle,
            };
        }
    }

    /// How many calls these services' servers take at once.
    pub fn limit(&self, services: impl Iterator<Item = Digest>) -> usize {
        let clients = self.clients.lock();
        services.filter_map(|service| Some(clients.get(&service)?.gate.limit())).sum()
    }

    /// Why this worker cannot run its server, if it cannot.
    pub fn unfit(&self) -> Option<String> {
        self.clients.lock().values().find_map(|client| match &*client.readiness.borrow() {
            Readiness::Unfit(cause) => Some(cause.clone()),
            _ => None,
        })
    }

    pub async fn close(&self) {
        let tenant = self.gpu.try_lock().map(|mut gpu| std::mem::take(&mut gpu.0));
        if let Some(Tenant::Server(_, server)) = tenant {
            server.stop().await;
        }
    }
}
