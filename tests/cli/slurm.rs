//! `twinset slurm`. The tests named `cluster_…` need `tests/with-slurm`, and run one at a time.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    faults::slow_rig,
    rig::{REPOSITORY, Rig, fail, model, succeed, wait_until, walk},
};

fn with_slurm_table(rig: &Rig, table: &str) {
    let study = rig.read("catalog/study.toml");
    rig.write("catalog/study.toml", format!("{}[slurm]\n{table}\n", study.split("[slurm]").next().unwrap()));
}

#[test]
fn a_dry_run_prints_scripts_in_which_text_stays_text() {
    let rig = Rig::new();
    with_slurm_table(
        &rig,
        "account = 'a b\"$(x)'\ngpus = 'l40s:2'\ntime = 90\nimage = '$HOME.sif'\nbinds = ['/a b']\noptions = ['--exclusive']",
    );
    let scripts = rig.printed("slurm catalog --dry-run");
    let (coordinator, worker) = scripts.split_once("# A worker job").unwrap();
    assert!(!coordinator.contains("gres") && !coordinator.contains("exclusive") && coordinator.contains("--time=90"));
    for expected in [
        r#"--account="a b\"$(x)""#,
        "--gres=gpu:l40s:2",
        "#SBATCH --exclusive",
        "exec apptainer exec --nv",
        "--bind '/a b'",
        "$HOME.sif' twinset worker",
        "--device cuda --processes 2",
    ] {
        assert!(worker.contains(expected), "{expected}: {worker}");
    }
    assert!(!rig.path(".twinset").exists() && !rig.path("results").exists());
    assert!(
        succeed(rig.command("slurm --dry-run").arg(format!("{REPOSITORY}/deploy/two-nodes-l40s.toml")))
            .stdout
            .starts_with(b"#")
    );

    for (table, expected) in [
        ("partion = 'a'", "unknown setting `partion`; did you mean `partition`?"),
        ("account = \"a\\nrm -rf x\"", "holds a line break"),
        ("options = ['--job-name=mine']", "`--job-name` cannot be used"),
        ("time = '4h'", "`time` is `4h`"),
    ] {
        with_slurm_table(&rig, table);
        let error = fail(&mut rig.command("slurm catalog --dry-run"));
        assert!(error.contains(expected), "{error}");
    }
    with_slurm_table(&rig, "");
    assert!(!rig.printed("slurm catalog --dry-run").contains("gres"));
}

fn slurm(command: &str) -> String {
    assert!(std::env::var_os("TWINSET_TEST_CLUSTER").is_some(), "run this test under tests/with-slurm");
    String::from_utf8(succeed(Command::new("sh").args(["-c", command])).stdout).unwrap().trim().into()
}

/// The state of the latest study, once no job is left.
fn await_the_end(rig: &Rig) -> Value {
    let start = Instant::now();
    while !slurm("squeue --noheader").is_empty() {
        assert!(start.elapsed() < Duration::from_secs(900), "{}", rig.printed("status"));
        std::thread::sleep(Duration::from_millis(500));
    }
    rig.status()["studies"].as_array().unwrap().last().unwrap().clone()
}

fn jobs(rig: &Rig, role: &str, state: &str) -> Vec<Value> {
    let all = rig.status()["slurm"]["jobs"].as_array().unwrap().clone();
    all.into_iter().filter(|job| job["role"] == role && job["state"] == state).collect()
}

fn logs(rig: &Rig) -> String {
    let files = walk(&rig.path(".twinset/jobs")).into_iter();
    files
        .filter(|path| path.extension().is_some_and(|end| end == "log"))
        .map(|log| fs::read_to_string(log).unwrap())
        .collect()
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_a_study_outlives_a_preemption_a_time_limit_and_a_cancelled_coordinator() {
    slurm("sinfo");
    let rig = Rig::new();
    rig.settings("methods = ['cosine', 'attention']", "epochs = 30000\npatience = 0");
    rig.run("calm", "--seeds 4 --store calm-store");
    with_slurm_table(
        &rig,
        "gpus = 1\ncpus = 2\nmax_jobs = 3\ntime = 1\nidle_seconds = 5\n[slurm.coordinator]\ntime = 30",
    );
    succeed(rig.command("slurm catalog --seeds 4 --device cpu --out out").env("TWINSET_CHECKPOINT_SECONDS", "2"));
    fs::remove_dir_all(rig.path("catalog")).unwrap();
    wait_until("both nodes train", || {
        let workers = rig.status()["workers"].as_array().unwrap().clone();
        let trains_on = |node| {
            workers.iter().any(|worker| {
                worker["name"].to_string().contains(node) && worker["tasks"].to_string().contains("train")
            })
        };
        trains_on("n1") && trains_on("n2")
    });
    slurm("sbatch --partition=urgent --nodelist=n2 --cpus-per-task=4 --output=/dev/null --wrap='sleep 2'");
    wait_until("a worker is preempted", || !jobs(&rig, "worker", "PREEMPTED").is_empty());
    wait_until("a coordinator runs", || !jobs(&rig, "coordinator", "RUNNING").is_empty());
    slurm(&format!("scancel {}", jobs(&rig, "coordinator", "RUNNING")[0]["id"]));
    // Only the signal ahead of its time limit lets a worker job complete while there is work.
    wait_until("a worker drains ahead of its time limit", || !jobs(&rig, "worker", "COMPLETED").is_empty());
    assert_eq!(await_the_end(&rig)["state"], "finished");
    rig.assert_same_predictions("calm", "out");
    let logs = logs(&rig);
    assert!(logs.contains("going on from a checkpoint") && logs.matches("Coordinating at").count() >= 2, "{logs}");
    assert!(jobs(&rig, "worker", "TIMEOUT").is_empty());
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_a_model_is_trained_and_a_table_deduplicated_at_once() {
    slurm("sinfo");
    let rig = Rig::new();
    with_slurm_table(&rig, "cpus = 2\nmax_jobs = 2\nidle_seconds = 5");
    rig.printed("train catalog --out here.model --store calm-store");
    rig.printed("dedupe catalog/items.csv --model here.model --out here.csv --store calm-store");
    rig.printed("train catalog --out there.model --slurm");
    rig.printed("dedupe catalog/items.csv --model here.model --out there.csv --slurm");
    assert_eq!(await_the_end(&rig)["state"], "finished");
    assert!(fs::read(rig.path("here.model")).unwrap() == fs::read(rig.path("there.model")).unwrap());
    assert_eq!(rig.read("here.csv"), rig.read("there.csv"));
}

/// The least that Twinset needs around it: a shell, certificates, and this machine's C library.
fn make_base_image(rig: &Rig) {
    let script = "for file in /bin/sh /etc/ssl/certs/ca-certificates.crt $(ldd ./twinset /bin/sh | grep -o ' /[^ ]*\\|\t/[^ ]*'); do
        mkdir -p base${file%/*} && cp -L $file base$file; done; mkdir -p base/tmp base/var/tmp base/usr/local/bin base/root";
    succeed(Command::new("sh").args(["-ec", script]).current_dir(rig.path("")));
}

#[test]
#[ignore = "needs tests/with-slurm and Apptainer"]
fn cluster_workers_run_in_an_apptainer_image_and_a_job_takes_the_data_in() {
    slurm("sinfo");
    let mut rig = slow_rig();
    for name in ["bert", "clip"] {
        crate::rig::copy(Path::new(&model(name)), &rig.path(name));
    }
    rig.write("catalog/study.toml", rig.read("catalog/study.toml").replace(&model(""), "../"));
    with_slurm_table(&rig, "cpus = 2\nimage = '../twinset.sif'\nsetup = ['echo set up by $(id -u)']");
    fs::copy(env!("CARGO_BIN_EXE_twinset"), rig.path("twinset")).unwrap();
    fs::copy(format!("{REPOSITORY}/deploy/twinset-cpu.def"), rig.path("twinset.def")).unwrap();
    make_base_image(&rig);
    rig.hand_to_an_ordinary_user();
    let arguments = "build --ignore-fakeroot-command --build-arg bootstrap=localimage --build-arg base=base --build-arg binary=twinset twinset.sif twinset.def";
    succeed(&mut rig.program("apptainer", arguments));

    succeed(rig.command("slurm catalog --out out --intake-in-job").env("APPTAINER_UNSQUASH", "1"));
    assert_eq!(await_the_end(&rig)["state"], "finished", "{}", logs(&rig));
    rig.assert_same_predictions("calm", "out");
    assert!(logs(&rig).contains("set up by 65534") && logs(&rig).contains("Converting SIF file"), "{}", logs(&rig));
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_a_task_that_always_kills_its_worker_fails_alone() {
    slurm("sinfo");
    let rig = Rig::new();
    rig.run("calm", "--methods cosine,projection --seeds 1 --store calm-store");
    // No machine can allocate these weights, and failing to ends the process.
    rig.write(
        "catalog/study.toml",
        rig.read("catalog/study.toml").replace("[attention]\nhidden = 32", "[attention]\nhidden = 1000000000000000"),
    );
    with_slurm_table(&rig, "cpus = 2");
    rig.printed("slurm catalog --methods cosine,projection,attention --seeds 1 --out out");
    let study = await_the_end(&rig);
    assert_eq!((&study["state"], study["failures"].as_array().unwrap().len()), (&"incomplete".into(), 1), "{study}");
    assert!(study["failures"][0].to_string().contains("train attention, seed 0: 5 workers died"), "{study}");
    rig.assert_same_predictions("calm", "out");
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_rejections_are_reported_and_cancel_leaves_no_job() {
    slurm("scontrol create PartitionName=brief Nodes=n2");
    let rig = Rig::new();
    with_slurm_table(&rig, "partition = 'nowhere'");
    assert!(fail(&mut rig.command("slurm catalog")).contains("invalid partition"));
    assert!(slurm("squeue --noheader").is_empty() && rig.status()["studies"] == serde_json::json!([]));

    with_slurm_table(&rig, "partition = 'brief'\n[slurm.coordinator]\npartition = 'main'\noptions = ['--hold']");
    rig.printed("slurm catalog --out out --seeds 1");
    rig.printed("slurm catalog --out out");
    assert_eq!(rig.status()["studies"][0]["state"], "cancelled");
    let job = jobs(&rig, "coordinator", "PENDING");
    assert!(rig.printed("status").contains("not submitting until Slurm starts the coordinator job"));
    slurm(&format!("scontrol delete PartitionName=brief && scontrol release {}", job[0]["id"]));
    wait_until("status tells why", || {
        let status = rig.printed("status");
        status.contains("pausing after failed try 2 of 6") && status.contains("invalid partition")
    });
    slurm(&format!("scancel --signal=STOP --batch {}", job[0]["id"]));
    rig.printed("cancel");
    assert_eq!(await_the_end(&rig)["state"], "cancelled");
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_three_starts_without_progress_end_the_chain() {
    slurm("sinfo");
    let rig = Rig::new();
    // The coordinator cannot listen on an address that its node does not have.
    succeed(rig.command("slurm catalog").env("TWINSET_LISTEN", "192.0.2.1"));
    let study = await_the_end(&rig);
    assert!(
        study["state"] == "failed" && study["failures"][0].to_string().contains("3 coordinator jobs in a row"),
        "{study}"
    );
    assert_eq!(logs(&rig).matches("cannot listen").count(), 3);
}

#[test]
#[ignore = "needs tests/with-slurm"]
fn cluster_the_plain_scripts_run_a_study() {
    slurm("sinfo");
    let rig = slow_rig();
    let binaries = Path::new(env!("CARGO_BIN_EXE_twinset")).parent().unwrap().display();
    for role in ["coordinator", "worker"] {
        let mut sbatch = rig.program("sbatch", "--cpus-per-task=2");
        sbatch
            .env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()))
            .env("TWINSET_STORE", rig.path(".twinset"));
        succeed(sbatch.arg(format!("{REPOSITORY}/deploy/{role}.sbatch")));
    }
    assert_eq!(rig.spawn("submit catalog --wait --out out", "waiting.log").exit_code(), Some(0));
    rig.assert_same_predictions("calm", "out");
    slurm("scancel --partition=main");
    await_the_end(&rig);
}
