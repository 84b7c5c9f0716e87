//! `twinset llm` against a scripted endpoint, and `twinset evaluate`.

use std::{
    collections::HashMap,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{
    rig::{Process, Rig, fail, succeed, wait_at_most, wait_until},
    scripted_server::{Answer, Call, ScriptedServer, completion, error, says},
};

/// A catalog with a group of two for each title. The first group is negative, and the others are positive.
pub fn rig_with_groups(titles: &[impl AsRef<str>], settings: &str) -> Rig {
    let rig = Rig::new();
    let rows = || titles.iter().map(AsRef::as_ref).enumerate();
    let items: String =
        rows().map(|(at, title)| format!("secret-id-{at}a,{title},\nsecret-id-{at}b,other,\n")).collect();
    let groups: String =
        rows().map(|(at, _)| format!("secret-id-{at}a,secret-id-{at}b,{}\n", u8::from(at > 0))).collect();
    rig.write("groups/items.csv", format!("itemId,title,label\n{items}"));
    rig.write("groups/groups_2.csv", format!("item1,item2,label\n{groups}"));
    rig.write(
        "groups/study.toml",
        format!("group_sizes = [2]\ncustom_splits = false\n[llm]\nmodel = 'tiny'\n{settings}\n"),
    );
    rig
}

pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("thing {number}")).collect()
}

pub fn answers(rig: &Rig, file: &str) -> Vec<Value> {
    rig.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn endpoint(server: &ScriptedServer) -> String {
    format!("base_url = '{}'", server.url)
}

fn misbehave(call: &Call) -> Answer {
    match (call.title(), call.before) {
        ("plain", _) => says("No."),
        ("null at first", 0) | ("always null", _) => completion(json!({ "content": null, "reasoning": "no" }), "stop"),
        ("cut off", _) if call.request["max_tokens"].as_u64() < Some(200) => {
            completion(json!({ "content": "No, unless" }), "length")
        }
        ("always cut off", _) => completion(json!({ "content": "{\"answer\": \"no" }), "length"),
        ("aborted", 0..4) => completion(json!({ "content": "No" }), "abort"),
        ("blanks", 0) => completion(json!({ "content": " \n\n " }), "stop"),
        ("rambles", _) => says("It depends on the colour."),
        ("reasoning", _) => completion(json!({ "content": "yes", "reasoning": "No? no." }), "stop"),
        ("old reasoning", _) => completion(json!({ "content": "yes", "reasoning_content": "No? no." }), "stop"),
        ("thinks aloud", _) => says("<think>No. They look different, so the answer is no.</think>\nYes"),
        ("thinks as gemma", _) => says("<|channel>thought\nNo. They look different, so no.<channel|>yes"),
        ("never stops thinking", _) => says("<think>So the answer is no"),
        ("overloaded", 0..3) => error(503, "the engine is dead"),
        ("limited", 0) => Answer::Http(429, "retry-after: 2\r\n", String::new()),
        ("broken", 0..2) => error(500, "oops"),
        ("proxied", 0) => Answer::Http(200, "", "<html>Please wait</html>".into()),
        ("dropped", 0..2) => Answer::HangUp,
        ("slow", 0) => (sleep(Duration::from_secs(2)), says("no")).1,
        (long, _) if long.len() > 1000 => error(400, "This model's maximum context length is 6144 tokens."),
        _ => says("yes"),
    }
}

#[test]
fn each_way_that_a_server_misbehaves_has_its_outcome() {
    let long = "long ".repeat(700);
    let cases = [
        ("plain", json!(0), 1),
        ("null at first", json!(1), 2),
        ("always null", json!("empty"), 3),
        ("cut off", json!(1), 2),
        ("always cut off", json!("cut_off"), 3),
        ("blanks", json!(1), 2),
        ("aborted", json!(1), 5),
        ("rambles", json!("unreadable"), 3),
        ("reasoning", json!(1), 1),
        ("old reasoning", json!(1), 1),
        ("thinks aloud", json!(1), 1),
        ("thinks as gemma", json!(1), 1),
        ("never stops thinking", json!("empty"), 3),
        ("overloaded", json!(1), 4),
        ("limited", json!(1), 2),
        ("broken", json!(1), 3),
        ("proxied", json!(1), 2),
        ("dropped", json!(1), 3),
        ("slow", json!(1), 2),
        (long.trim(), json!(1), 1),
    ];
    let server = ScriptedServer::start(misbehave);
    let rig = rig_with_groups(
        &cases.each_ref().map(|(title, ..)| *title),
        &format!("{}\ntimeout_seconds = 1", endpoint(&server)),
    );
    let printed = rig.printed("llm groups --modes none --n-runs 1 --output out");
    let (found, calls) = (answers(&rig, "out/llm-none/run_0/groups_2.jsonl"), server.calls());
    let of = |title: &str| Vec::from_iter(calls.iter().filter(|call| call.title() == title));
    for (row, (title, outcome, count)) in cases.iter().enumerate() {
        let field = if outcome.is_string() { "no_answer" } else { "pred" };
        assert_eq!((&found[row]["i"], &found[row][field], of(title).len()), (&json!(row), outcome, *count), "{title}");
    }
    assert!(of("limited")[1].came - of("limited")[0].came >= Duration::from_secs(2));
    assert!(
        calls.iter().all(|call| !call.prompt.contains("secret-id")
            && call.request["chat_template_kwargs"]["enable_thinking"] == false)
    );

    let usage = &rig.table("out/llm.csv")[0];
    let figures = ["no_answer", "shortened", "with_thoughts", "f1_where_answered"].map(|name| &*usage[name]);
    assert_eq!(figures, ["4", "1", "5", "1.000"]);
    // Fifteen positives are found, and the four without an answer are misses.
    assert_eq!(rig.table("out/summary.csv")[0]["f1_mean"], "0.882353");
    assert!(
        printed.contains("No answer, counted as wrong: 4")
            && rig.read("out/predictions/llm-none/2.csv").contains("\n0,2,,,1\n")
    );
    assert!(
        rig.printed("evaluate out").contains("0.882 ± 0.000")
            && rig.printed("evaluate out/llm-none --data-dir groups").contains("0.882 ± 0.000")
    );
}

#[test]
fn a_prompt_that_never_fits_is_no_answer() {
    let server = ScriptedServer::start(|_| error(400, "the request exceeds the available context size"));
    let rig = rig_with_groups(&["first ".repeat(50), "second ".repeat(50)], &endpoint(&server));
    rig.printed("llm groups --modes none --n-runs 1 --output out");
    assert_eq!((&*rig.table("out/llm.csv")[0]["too_long"], server.count()), ("2", 2 * 6));
}

#[test]
fn only_what_is_missing_is_asked_and_other_weights_are_asked_anew() {
    let server = ScriptedServer::start(|call| says(if call.request["seed"] == 0 { "yes" } else { "no" }));
    let rig = rig_with_groups(&numbered(30), &endpoint(&server));
    let calls_of = |flags: &str| {
        let before = server.count();
        rig.printed(&format!("llm groups --output out {flags}"));
        server.count() - before
    };
    assert_eq!(calls_of("--modes none --n-runs 2 --max-rows 10"), 20);
    let plan = rig.printed("plan groups --methods llm-none,llm-low --seeds 3");
    assert!(plan.contains("llm-none: 70 of 90 calls") && plan.contains("llm-low: 90 of 90 calls"), "{plan}");
    assert_eq!(calls_of("--n-runs 3"), 70 + 90);
    let low = server.calls().into_iter().filter(|call| call.request["reasoning_effort"] == "low");
    assert_eq!(
        low.filter(|call| call.request["thinking_token_budget"] == 1024
            && call.request["chat_template_kwargs"]["enable_thinking"] == true)
            .count(),
        90
    );
    assert_eq!(
        [0, 2].map(|run| answers(&rig, &format!("out/llm-low/run_{run}/groups_2.jsonl"))[29]["pred"].clone()),
        [1, 0]
    );

    // Without their tasks, the replies are read again, as by a better parser.
    let first = rig.files("out/predictions");
    rig.printed("gc --older-than 0s");
    assert_eq!((calls_of("--n-runs 3"), rig.files("out/predictions")), (0, first));
    *server.root.lock().unwrap() = "/weights/second".into();
    assert_eq!(calls_of("--modes none --n-runs 1"), 30);
    rig.write("groups/prompt.txt", "Same?\n{listings}");
    rig.write("groups/study.toml", rig.read("groups/study.toml") + "prompt = 'prompt.txt'");
    assert_eq!(calls_of("--modes none --n-runs 1"), 30);
    assert!(server.calls().pop().unwrap().prompt.starts_with("Same?\n{\"title\": \"thing"));
}

#[test]
fn a_wrong_key_or_model_stops_at_once_and_the_key_stays_secret() {
    let server = ScriptedServer::start(|call| {
        if call.key == "right-key" { says("no") } else { error(401, &format!("bad key {}", call.key)) }
    });
    let rig = rig_with_groups(&numbered(500), &endpoint(&server));
    assert!(
        fail(&mut rig.command("llm groups --model huge")).contains("has no model `huge`; --model can name one of tiny")
    );
    let refusal = fail(rig.command("llm groups").env("OPENAI_API_KEY", "wrong-key"));
    assert!(
        refusal.contains("status 401: bad key [the key]") && refusal.lines().count() < 10 && server.count() < 100,
        "{refusal}"
    );
    assert!(!fail(&mut rig.command("llm groups --base-url http://me:hunter2@127.0.0.1:1/v1")).contains("hunter2"));
    succeed(rig.command("llm groups --max-rows 5 --output out").env("TWINSET_LLM_API_KEY", "right-key"));
    let stored = rig.files("out").into_values().chain(rig.files(".twinset").into_values());
    assert!(stored.into_iter().all(|bytes| !String::from_utf8_lossy(&bytes).contains("right-key")));
}

#[test]
fn the_cap_holds_for_all_workers_and_a_field_that_the_server_lacks_is_dropped() {
    let server = ScriptedServer::start(|call| match call.request.get("thinking_token_budget") {
        Some(_) => error(400, "thinking_token_budget is set but reasoning_config is not configured"),
        None => (sleep(Duration::from_millis(20)), says("no")).1,
    });
    let rig = rig_with_groups(&numbered(20), &endpoint(&server));
    rig.printed("llm groups --workers 5 --local-workers 3 --output out");
    let calls = server.calls();
    let at_once =
        calls.iter().map(|call| calls.iter().filter(|other| (other.came..other.left).contains(&call.came)).count());
    assert_eq!((at_once.max(), &*rig.table("out/llm.csv")[1]["no_answer"]), (Some(5), "0"));
}

#[test]
#[ignore = "takes a minute"]
fn through_random_kills_only_the_last_two_seconds_are_paid_twice() {
    let server = ScriptedServer::start(|_| (sleep(Duration::from_millis(80)), says("yes")).1);
    // Few groups and many runs make tasks that last far longer than two seconds.
    let (rig, mut rng) =
        (rig_with_groups(&numbered(4), &format!("{}\nworkers = 32", endpoint(&server))), ChaCha8Rng::seed_from_u64(4));
    let mut waiting = rig.spawn("submit groups --methods llm-none --seeds 2500 --wait --out out", "waiting.log");
    let (mut coordinator, mut kills) = (rig.coordinator("coordinator.log"), Vec::new());
    for round in 0..5 {
        let (worker, before) = (rig.spawn("worker", "worker.log"), server.count());
        wait_until("calls are made", || server.count() > before + 32);
        sleep(Duration::from_millis(rng.random_range(1200..2000)));
        if round % 2 == 1 {
            drop(coordinator);
            coordinator = rig.coordinator("coordinator.log");
        }
        sleep(Duration::from_millis(rng.random_range(1200..2000)));
        drop(worker);
        kills.push(Instant::now());
    }
    let _worker = rig.spawn("worker", "worker.log");
    assert!(server.count() < 10_000 && waiting.exit_code() == Some(0));
    assert_eq!(rig.table("out/predictions/llm-none/2.csv").iter().filter(|row| row["pred"] == "1").count(), 10_000);
    assert_eq!(rig.table("out/llm.csv")[0]["calls"], "10000");
    let mut paid = HashMap::new();
    for call in server.calls() {
        if let Some(earlier) = paid.insert(call.request.to_string(), call) {
            let was_at_risk = |kill: &Instant| {
                earlier.came < *kill + Duration::from_millis(100) && *kill < earlier.left + Duration::from_secs(2)
            };
            assert!(kills.iter().any(was_at_risk));
        }
    }
    assert_eq!(paid.len(), 10_000);
}

#[test]
fn evaluate_joins_the_originals_runs_to_the_group_files() {
    let rig = rig_with_groups(&numbered(4), "");
    rig.write(
        "runs/none/run_1/groups_2.jsonl",
        "{\"i\": 3, \"pred\": 1}\n{\"i\": 0, \"pred\": 0}\n{\"i\": 1, \"pred\": 1}\n{\"i\": 2, \"pred\": 1}\n",
    );
    rig.write("runs/none/run_2/groups_2.jsonl", "\u{feff}{\"i\": 0, \"pred\": 1}\r\n\r\n{\"i\": 1, \"pred\": true}\r\n{\"i\": 1, \"pred\": 1}\r\n{\"i\": 3, \"pred\": 0}");
    // F1 is 1 in the first run. The second has a hit, a false alarm, a miss and a row that it lacks: 0.4.
    let printed = rig.printed("evaluate runs --data-dir groups");
    assert!(printed.contains("0.700 ± 0.300") && printed.contains("1 of 8"), "{printed}");
    assert!(fail(&mut rig.command("evaluate runs")).contains("--data-dir"));
    for (line, expected) in [
        ("{\"i\": 4, \"pred\": 1}", "`i` = 4"),
        ("{\"i\": 0, \"pred\": 2}", "line 1: `pred` is 2"),
        ("{\"i\": 0, \"pr", "line 1"),
    ] {
        rig.write("runs/none/run_3/groups_2.jsonl", line);
        assert!(fail(&mut rig.command("evaluate runs --data-dir groups")).contains(expected), "{line}");
    }
}

#[test]
#[ignore = "needs llama-server in LLAMA_SERVER, and in LLAMA_MODEL the file of tests/make_gguf.py"]
fn a_run_against_llama_server_outlives_the_server_and_the_worker() {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let rig = rig_with_groups(&numbered(12), "answer_tokens = 8\nworkers = 4");
    let serve = || {
        let mut server = Command::new(variable("LLAMA_SERVER"));
        server.args(["--model", &variable("LLAMA_MODEL"), "--port", &rig.free_address.port().to_string()]);
        server.args(
            "--alias tiny --host 127.0.0.1 --offline --no-ui --threads 1 --parallel 2 --ctx-size 4096".split(' '),
        );
        Process(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    let (server, worker) = (serve(), rig.spawn("worker", "worker.log"));
    let flags = format!("llm groups --base-url http://{} --n-runs 2 --local-workers 0 --output out", rig.free_address);
    let mut run = rig.spawn(&flags, "run.log");
    let commits = || rig.read("worker.log").matches("committed").count();
    // A real model on a core that other tests share takes seconds for each call.
    let limit = Duration::from_mins(15);
    let wait_for_commits = |count| wait_at_most(limit, "answers come", || commits() >= count);
    wait_for_commits(8);
    drop(server);
    sleep(Duration::from_secs(2));
    let _server = serve();
    wait_for_commits(17);
    drop(worker);
    let _worker = rig.spawn("worker", "second.log");
    wait_at_most(limit, "the run ends", || run.0.try_wait().unwrap().is_some());
    assert_eq!(run.exit_code(), Some(0));
    for usage in rig.table("out/llm.csv") {
        let figure = |name: &str| usage[name].parse::<u32>().unwrap();
        assert!(
            figure("questions") == 24 && figure("no_answer") < 24 && figure("prompt_tokens") > 24 * 100,
            "{usage:?}"
        );
    }
    assert!(rig.read("second.log").contains("ask llm-"));
    assert!(fail(&mut rig.command(&format!("{flags} --model other"))).contains("has no model `other`"));
}
