//! The store on a real S3 server.

use std::{
    net::TcpStream,
    process::{Command, Stdio},
};

use crate::{
    faults::{slow_rig, wait_for_training},
    rig::{Process, Rig, S3_PASSWORD, S3_USER, computed, fail, model, succeed, wait_until},
};

const STORE: &str = "--store s3://bucket/some/prefix";

/// `MINIO` names the program, if it is not on the path.
fn start_minio(rig: &Rig) -> Process {
    std::fs::create_dir_all(rig.path("minio/bucket")).unwrap();
    let mut command = Command::new(std::env::var("MINIO").unwrap_or("minio".into()));
    command
        .args(["server", "--address", &rig.s3_address.to_string(), "--certs-dir"])
        .arg(rig.path("certs"))
        .arg(rig.path("minio"));
    command.envs([("MINIO_ROOT_USER", S3_USER), ("MINIO_ROOT_PASSWORD", S3_PASSWORD)]);
    command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
    let server = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("MinIO is not installed"));
    wait_until("MinIO listens", || TcpStream::connect(rig.s3_address).is_ok());
    wait_until("MinIO answers", || {
        fail(&mut rig.command("status --store s3://bucket/none")).contains("there is no store")
    });
    server
}

#[test]
#[ignore = "needs MinIO"]
fn a_study_on_s3_waits_out_a_killed_server() {
    let rig = slow_rig();
    let server = start_minio(&rig);
    let mut run = rig.spawn(&format!("run catalog --out out --local-workers 2 {STORE}"), "run.log");
    wait_for_training(&rig, "run.log");
    drop(server);
    wait_until("a task finds the store away", || rig.read("run.log").contains("attempt: the store does not answer"));
    let _server = start_minio(&rig);
    assert_eq!(run.exit_code(), Some(0), "{}", rig.read("run.log"));
    rig.assert_same_predictions("calm", "out");
    assert_eq!(computed(&rig.run("again", STORE), ""), [""; 0]);
    assert!(!rig.path(".twinset").exists() && !rig.read("run.log").contains(S3_PASSWORD));
}

#[test]
#[ignore = "needs MinIO"]
fn large_artifacts_arrive_whole_and_a_wrong_bucket_or_key_is_named() {
    let rig = Rig::new();
    let _server = start_minio(&rig);
    // 200,000 vectors of 24 floats are three parts.
    rig.write(
        "table.csv",
        (0..200_000).fold(String::from("title\n"), |table, row| table + &format!("item {}\n", row % 977)),
    );
    for (out, store) in [("s3.npy", STORE), ("local.npy", "")] {
        succeed(rig.command(&format!("embed table.csv --column title --out {out} {store} --model")).arg(model("bert")));
    }
    assert!(std::fs::read(rig.path("s3.npy")).unwrap() == std::fs::read(rig.path("local.npy")).unwrap());
    assert!(fail(&mut rig.command("run catalog --store s3://nowhere")).contains("NoSuchBucket"));
    assert!(
        fail(rig.command(&format!("run catalog {STORE}")).env("AWS_SECRET_ACCESS_KEY", "wrong"))
            .contains("SignatureDoesNotMatch")
    );
}
