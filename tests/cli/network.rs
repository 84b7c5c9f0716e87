//! The coordinator answers only over TLS, and only to its token.

use tonic::Code;
use twinset_common::Endpoint;
use twinset_proto::{WatchRequest, connect, coordinator_client::CoordinatorClient};

use crate::rig::{Rig, wait_until};

#[tokio::test]
async fn only_the_token_opens_the_door() {
    let rig = Rig::new();
    let mut run = rig.spawn("run catalog --out out --local-workers 0", "run.log");
    wait_until("the coordinator is up", || rig.path(".twinset/epochs/1").exists());
    let Endpoint { address, certificate, token, .. } = serde_json::from_str(&rig.read(".twinset/epochs/1")).unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let nonsense = || WatchRequest { study_id: "no id".into(), damaged: Vec::new() };
    for (given, code) in
        [(&token[..], Code::InvalidArgument), (&token[1..], Code::Unauthenticated), ("", Code::Unauthenticated)]
    {
        let mut client = connect(&address, &certificate, given).await.unwrap();
        assert_eq!(client.watch(nonsense()).await.unwrap_err().code(), code);
    }
    let mut stranger = connect(&address, &certificate, "guess").await.unwrap();
    assert_eq!(stranger.work(tokio_stream::empty()).await.unwrap_err().code(), Code::Unauthenticated);
    if let Ok(mut plain) = CoordinatorClient::connect(format!("http://{address}")).await {
        let code = plain.watch(nonsense()).await.unwrap_err().code();
        assert!(![Code::InvalidArgument, Code::Unauthenticated].contains(&code), "it answered without TLS");
    }

    let _worker = rig.spawn("worker", "worker.log");
    assert_eq!(run.exit_code(), Some(0));
    let written = rig.files("out").into_values().chain(["run.log", "worker.log"].map(|log| rig.read(log).into_bytes()));
    assert!(written.into_iter().all(|bytes| !String::from_utf8_lossy(&bytes).contains(&token)));
}
