//! The vLLM server that a worker runs itself. A shell script stands in for it, and passes its socket to a scripted server.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::sleep,
    time::Duration,
};

use crate::{
    llm::{numbered, rig_with_groups},
    rig::{Process, Rig, fail, signal, succeed, wait_until},
    scripted_server::{ScriptedServer, says},
};

/// Like vLLM, it has an engine in a process of its own. Each start adds a line to `starts`.
const STAND_IN: &str = r#"
for socket; do :; done
sleep 600 &
echo "$$ $! $(stat -c %a "${socket%/*}") gpu=$CUDA_VISIBLE_DEVICES nccl=$NCCL_NET_PLUGIN $*" >> starts
ln -s "$PWD/socket" "$socket"
wait"#;

fn rig_with_program(name: &str, script: &str, settings: &str) -> Rig {
    let rig = rig_with_groups(&numbered(40), &format!("weights = '../weights'\n{settings}"));
    rig.write("weights/model.safetensors", "first weights");
    rig.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(rig.path(&format!("bin/{name}")), PermissionsExt::from_mode(0o755)).unwrap();
    rig.write("starts", "");
    rig
}

fn llm(rig: &Rig, flags: &str) -> Command {
    let mut command = rig.command(&format!("llm groups --output out --n-runs 2 {flags}"));
    command
        .env("PATH", format!("{}:{}", rig.path("bin").display(), std::env::var("PATH").unwrap()))
        .env("CUDA_VISIBLE_DEVICES", "3");
    command
}

/// Each start's server and engine.
fn processes(rig: &Rig) -> Vec<[u32; 2]> {
    rig.read("starts").lines().map(|line| [0, 1].map(|at| line.split(' ').nth(at).unwrap().parse().unwrap())).collect()
}

fn wait_until_none_is_left(rig: &Rig) {
    let lives =
        |process: &u32| fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|state| !state.contains(") Z"));
    wait_until("no server is left", || !processes(rig).iter().flatten().any(lives));
}

fn slow_server(rig: &Rig) -> ScriptedServer {
    let server = ScriptedServer::start(|_| (sleep(Duration::from_millis(100)), says("yes")).1);
    server.also_on_socket(&rig.path("socket"));
    server
}

#[test]
fn each_gpu_gets_a_private_server_with_the_recipe_and_a_replay_needs_none() {
    let rig = rig_with_program("vllm", STAND_IN, "workers = 8");
    let server = slow_server(&rig);
    succeed(llm(&rig, "").env("CUDA_VISIBLE_DEVICES", "2,5"));
    let starts = rig.read("starts");
    assert!(
        starts.lines().count() == 2 && starts.contains("700 gpu=2 nccl=none serve") && starts.contains("700 gpu=5 "),
        "{starts}"
    );
    for part in [
        "--quantization fp8 --kv-cache-dtype fp8",
        "--max-model-len 6144 --enforce-eager",
        "--reasoning-parser gemma4",
        "--tensor-parallel-size 1 --uds",
    ] {
        assert!(starts.contains(part), "{part}: {starts}");
    }
    wait_until_none_is_left(&rig);
    assert!(server.count() == 160 && rig.table("out/llm.csv")[0]["gpu_hours"].parse::<f64>().unwrap() > 0.0);

    rig.printed("gc --older-than 0s");
    succeed(&mut llm(&rig, ""));
    assert_eq!((rig.read("starts"), server.count()), (starts, 160));
    rig.write("weights/model.safetensors", "tuned weights");
    succeed(&mut llm(&rig, "--modes none --max-rows 2"));
    rig.write("groups/study.toml", rig.read("groups/study.toml") + "quantization = ''");
    succeed(&mut llm(&rig, "--modes none --max-rows 2"));
    assert_eq!(server.count(), 168);
}

#[test]
fn in_an_image_it_gets_the_gpu_its_weights_and_the_settings_for_nccl() {
    let rig = rig_with_program("apptainer", STAND_IN, "image = 'vllm.sif'");
    let _server = slow_server(&rig);
    succeed(&mut llm(&rig, "--modes none"));
    let starts = rig.read("starts");
    for part in [
        "exec --nv --env NCCL_NET_PLUGIN=none --env NCCL_IB_DISABLE=1",
        "weights\" --mount type=bind",
        "groups/vllm.sif vllm serve",
    ] {
        assert!(starts.contains(part), "{part}: {starts}");
    }
}

#[test]
fn a_server_that_dies_or_hangs_is_started_again_and_one_whose_worker_is_killed_ends() {
    let (rig, hangs) =
        (rig_with_program("vllm", STAND_IN, "workers = 2\ntimeout_seconds = 12"), Arc::new(AtomicBool::new(false)));
    let hanging = hangs.clone();
    let server = ScriptedServer::start(move |_| {
        sleep(Duration::from_millis(50));
        wait_until("the hang is over", || !hanging.load(Relaxed));
        says("yes")
    });
    server.also_on_socket(&rig.path("socket"));
    let mut run = Process(
        llm(&rig, "").stdout(Stdio::null()).stderr(fs::File::create(rig.path("run.log")).unwrap()).spawn().unwrap(),
    );
    let wait_for = |starts: usize| {
        wait_until("the server is started", || processes(&rig).len() == starts);
        hangs.store(false, Relaxed);
        let before = server.count();
        wait_until("it is called", || server.count() > before + 8);
    };
    wait_for(1);
    signal("KILL", processes(&rig)[0][0]);
    wait_for(2);
    hangs.store(true, Relaxed);
    wait_for(3);
    let status = fs::read_to_string(Path::new("/proc").join(processes(&rig)[2][0].to_string()).join("status")).unwrap();
    signal("KILL", status.split("PPid:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap());
    assert_eq!(run.exit_code(), Some(0));
    assert!(rig.read("run.log").contains("it ended (signal: 9") && rig.read("run.log").contains("it answered no call"));
    assert_eq!((processes(&rig).len(), &*rig.table("out/llm.csv")[1]["no_answer"]), (4, "0"));
    wait_until_none_is_left(&rig);
}

#[test]
fn a_server_that_will_not_start_shows_the_end_of_its_log() {
    let rig = rig_with_program("vllm", "echo try >> starts; seq 1000 >&2; echo 'CUDA out of memory' >&2; exit 1", "");
    let error = fail(&mut llm(&rig, ""));
    assert!(error.contains("CUDA out of memory"), "{error}");
    assert!(
        error.contains("started 3 times in vain")
            && !error.contains("  900\n")
            && rig.read("starts").lines().count() == 3,
        "{error}"
    );
}
