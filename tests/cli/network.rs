//! The coordinator answers only over TLS and, health aside, only to its token.

use std::fs;

use tonic::{
    Code,
    transport::{Certificate, Channel, ClientTlsConfig},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use twinset_common::Endpoint;
use twinset_proto::{
    CollectRequest, LookRequest, MAX_MESSAGE_BYTES, WatchRequest, connect, coordinator_client::CoordinatorClient,
};

use crate::rig::{Rig, S3_PASSWORD, wait_until};

fn endpoint(rig: &Rig) -> Endpoint {
    wait_until("the coordinator is up", || rig.path(".twinset/epochs/1").exists());
    serde_json::from_str(&rig.read(".twinset/epochs/1")).unwrap()
}

#[tokio::test]
async fn only_the_token_opens_the_door() {
    let rig = Rig::new();
    let mut run = rig.spawn("run catalog --out out --local-workers 0", "run.log");
    let Endpoint { address, certificate, token, .. } = endpoint(&rig);
    assert!(address.starts_with("127.0.0.1:"));
    let watch = |id: String| WatchRequest { study_id: id, damaged: Vec::new() };
    let mut owner = connect(&address, &certificate, &token).await.unwrap();
    assert_eq!(owner.watch(watch("no id".into())).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(owner.watch(watch("x".repeat(MAX_MESSAGE_BYTES))).await.unwrap_err().code(), Code::OutOfRange);
    for guess in [&token[1..], ""] {
        let mut stranger = connect(&address, &certificate, guess).await.unwrap();
        let refusals = [
            stranger.watch(watch("no id".into())).await.unwrap_err(),
            stranger.work(tokio_stream::empty()).await.unwrap_err(),
            stranger.look(LookRequest {}).await.unwrap_err(),
            stranger.collect(CollectRequest::default()).await.unwrap_err(),
        ];
        assert_eq!(refusals.map(|refusal| refusal.code()), [Code::Unauthenticated; 4]);
    }
    if let Ok(mut plain) = CoordinatorClient::connect(format!("http://{address}")).await {
        let code = plain.watch(watch("no id".into())).await.unwrap_err().code();
        assert!(![Code::InvalidArgument, Code::Unauthenticated].contains(&code), "it answered without TLS");
    }
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&certificate));
    let channel =
        Channel::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap().connect().await.unwrap();
    let health = HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);

    let worker = rig.spawn("worker", "worker.log");
    let arguments = [&run, &worker].map(|process| fs::read(format!("/proc/{}/cmdline", process.0.id())).unwrap());
    assert_eq!(run.exit_code(), Some(0));
    let logs = ["run.log", "worker.log"].map(|log| rig.read(log).into_bytes());
    for bytes in rig.files("out").into_values().chain(logs).chain(arguments) {
        assert!([&token, S3_PASSWORD].iter().all(|secret| !String::from_utf8_lossy(&bytes).contains(*secret)));
    }
}

#[tokio::test]
async fn the_page_and_the_metrics_show_a_study_to_the_token_alone() {
    let rig = Rig::new();
    rig.settings("methods = ['cosine', 'projection', 'attention']", "epochs = 10000000\npatience = 0");
    rig.write(
        "catalog/study.toml",
        rig.read("catalog/study.toml").replace("[projection]", "[projection]\nlearning_rate = 1e38"),
    );
    let _run = rig.spawn("run catalog --out out --local-workers 0", "run.log");
    let (Endpoint { address, .. }, _worker) = (endpoint(&rig), rig.spawn("worker --slots 5", "worker.log"));
    wait_until("runs are done, failed and running", || {
        let study = &rig.status()["studies"][0];
        let rows = ["done", "failed", "failed", "running", "running"].into_iter().enumerate();
        rows.clone().all(|(at, state)| !study["matrix"]["rows"][at][1][state].is_null())
            && study["seconds_left"].is_u64()
    });
    let (token, certificate) = (rig.printed("status --token"), rig.printed("status --certificate"));
    assert!(!rig.printed("status").contains(&token) && !rig.printed("status --json").contains(&token));
    let client = reqwest::Client::builder().no_proxy().http1_only();
    let client =
        client.tls_certs_only([reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap()]).build().unwrap();
    let get = |path: &str| client.get(format!("https://{address}/{path}"));
    for path in ["", "metrics", "anything"] {
        for request in [get(path), get(path).basic_auth(&token, Some("guess"))] {
            assert_eq!(request.send().await.unwrap().status(), 401);
        }
    }
    let page = get("").basic_auth("me", Some(&token)).send().await.unwrap().text().await.unwrap();
    for expected in ["hard_5", "cosine, seed 0", "train attention, seed 1", "diverged", " left", "2 of 5"] {
        assert!(page.contains(expected), "{expected}: {page}");
    }
    let metrics = get("metrics").bearer_auth(&token).send().await.unwrap().text().await.unwrap();
    for expected in
        ["twinset_workers{device=\"cpu\"} 1", "stage=\"train\",state=\"failed\"} 2", "twinset_tasks_given_up_total 2"]
    {
        assert!(metrics.contains(expected), "{expected}: {metrics}");
    }
}
