//! A scratch copy of the example catalog, and ways to run the binary on it and read what it wrote.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

use serde_json::Value;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
pub const SMALL: &str = "
[sampling]
test_groups = 200
tuning_groups = 150
[projection]
hidden = 32
output = 16
epochs = 8
batch_size = 64
[pairs]
hidden = 16
epochs = 2
[attention]
hidden = 32
output = 16
batch_size = 64
";

pub type Row = HashMap<String, String>;

pub const S3_USER: &str = "twinset";
pub const S3_PASSWORD: &str = "only-for-tests";

pub struct Rig {
    folder: tempfile::TempDir,
    /// A free loopback port, where a test may start a server.
    pub free_address: SocketAddr,
    /// For commands without `--store`.
    pub store: Option<String>,
    user: Option<u32>,
}

pub fn model(name: &str) -> String {
    format!("{REPOSITORY}/models/tests/fixtures/{name}")
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("twinset tëst ").tempdir().unwrap();
        let rig = Self {
            folder,
            free_address: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(),
            store: None,
            user: None,
        };
        copy(&Path::new(REPOSITORY).join("data/example"), &rig.path("catalog"));
        rig.settings("", "epochs = 8");
        rig
    }

    /// Rewrites the study file. `attention` goes at the end, in that method's table.
    pub fn settings(&self, top: &str, attention: &str) {
        let models = format!("text_model = '{}'\nimage_model = '{}'", model("bert"), model("clip"));
        self.write(
            "catalog/study.toml",
            format!("{models}\nseeds = 2\ngroup_sizes = [5, 8]\n{top}\n{SMALL}{attention}\n"),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_reader(self.read(name).as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    /// Rewrites a table's rows, which `edit` gets without the header.
    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<Vec<String>>)) {
        let text = self.read(name);
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let (mut rows, mut writer) =
            (reader.deserialize().map(Result::unwrap).collect(), csv::Writer::from_path(self.path(name)).unwrap());
        edit(&mut rows);
        writer.write_record(reader.headers().unwrap()).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
    }

    /// Turns `items.csv` into the three split files, and adds the groups that a run sampled.
    pub fn with_split_files_and_groups(self) -> Self {
        let items = self.read("catalog/items.csv");
        for (part, remainders) in [("train", &[0, 1, 2][..]), ("val", &[3]), ("test", &[4])] {
            let name = format!("catalog/{part}_split.csv");
            self.write(&name, &items);
            self.edit(&name, |rows| rows.retain(|row| remainders.contains(&(row[7].parse::<u32>().unwrap() % 5))));
        }
        fs::remove_file(self.path("catalog/items.csv")).unwrap();
        self.run("sampled", "--methods random --store first-store");
        copy(&self.path("sampled/groups"), &self.path("catalog"));
        self
    }

    /// From here on commands run as `nobody`, and use the copy of the binary in the rig's folder.
    pub fn hand_to_an_ordinary_user(&mut self) {
        succeed(Command::new("chown").args(["-R", "65534:65534"]).arg(self.path("")));
        self.user = Some(65534);
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.program(
            if self.user.is_some() { self.path("twinset") } else { env!("CARGO_BIN_EXE_twinset").into() },
            arguments,
        )
    }

    /// `arguments` are split at spaces. No test reaches the hub, or a user's own store or cache.
    pub fn program(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command
            .env_remove("TWINSET_STORE")
            .env_remove("TWINSET_LOG")
            .envs(self.store.iter().map(|store| ("TWINSET_STORE", store)));
        command.env_remove("OPENAI_API_KEY").env_remove("TWINSET_LLM_API_KEY").env("NO_PROXY", "127.0.0.1");
        command.env("TWINSET_LISTEN", "127.0.0.1").env("TWINSET_NODE_CACHE", self.path("node-cache"));
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("HOME", self.path(""));
        }
        // Static credentials, or an S3 client would ask the cloud's metadata address for some.
        command.envs([
            ("AWS_ACCESS_KEY_ID", S3_USER),
            ("AWS_SECRET_ACCESS_KEY", S3_PASSWORD),
            ("AWS_ALLOW_HTTP", "true"),
        ]);
        command
            .env("AWS_ENDPOINT", format!("http://{}", self.free_address))
            .env_remove("AWS_ENDPOINT_URL")
            .env_remove("AWS_ENDPOINT_URL_S3");
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub")).stdin(Stdio::null());
        command
    }

    /// Runs the catalog into `out`, and gives its `run.json`.
    #[track_caller]
    pub fn run(&self, out: &str, flags: &str) -> Value {
        succeed(&mut self.command(&format!("run catalog --out {out} {flags}")));
        self.record(out)
    }

    #[track_caller]
    pub fn printed(&self, arguments: &str) -> String {
        String::from_utf8(succeed(&mut self.command(arguments)).stdout).unwrap().trim().to_string()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.printed("status --json")).unwrap()
    }

    pub fn coordinator(&self, log: &str) -> Process {
        self.spawn("coordinator", log)
    }

    pub fn record(&self, out: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{out}/run.json"))).unwrap()
    }

    /// Starts a command whose standard error goes to the file `log`.
    pub fn spawn(&self, arguments: &str, log: &str) -> Process {
        let mut command = self.command(arguments);
        command
            .env("TWINSET_LOG", "twinset=info")
            .stdout(Stdio::null())
            .stderr(fs::File::create(self.path(log)).unwrap());
        Process(command.spawn().unwrap())
    }

    /// Every file below a folder, by relative path.
    pub fn files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let root = self.path(folder);
        let files: BTreeMap<_, _> = walk(&root)
            .into_iter()
            .map(|path| (path.strip_prefix(&root).unwrap().into(), fs::read(&path).unwrap()))
            .collect();
        assert!(!files.is_empty(), "{folder} is empty");
        files
    }

    #[track_caller]
    pub fn assert_same_predictions(&self, a: &str, b: &str) {
        assert!(
            self.files(&format!("{a}/predictions")) == self.files(&format!("{b}/predictions")),
            "the predictions in {a} and {b} differ"
        );
    }
}

impl Drop for Rig {
    /// A failed test shows the end of each log.
    fn drop(&mut self) {
        for log in walk(self.folder.path())
            .iter()
            .filter(|path| std::thread::panicking() && path.extension() == Some("log".as_ref()))
        {
            let text = fs::read_to_string(log).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("== {}\n{}", log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

pub fn signal(name: &str, process: u32) {
    succeed(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]));
}

impl Process {
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_at_most(Duration::from_mins(2), what, condition);
}

#[track_caller]
pub fn wait_at_most(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

/// Gives the standard error of a command that must fail with exit code 1.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{command:?}: {errors}");
    errors
}

/// The labels of the tasks of a kind that a run had to compute. An empty kind matches all.
pub fn computed(record: &Value, kind: &str) -> Vec<String> {
    let tasks = record["tasks"].as_array().unwrap().iter();
    let fresh = tasks.filter(|task| task["cached"] == false && task["kind"].as_str().unwrap().starts_with(kind));
    fresh.map(|task| task["label"].as_str().unwrap().to_string()).collect()
}

pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
}

pub fn copy(from: &Path, to: &Path) {
    for path in walk(from) {
        let target = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(path, target).unwrap();
    }
}
