//! An OpenAI-compatible server that does what a test tells it to, and keeps a record.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::net::UnixListener,
    path::Path,
    sync::{Arc, Mutex},
    time::Instant,
};

use serde_json::{Value, json};

pub enum Answer {
    /// A status, header lines and a body.
    Http(u16, &'static str, String),
    /// Closes the connection without a word.
    HangUp,
}

pub fn completion(message: Value, finish_reason: &str) -> Answer {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 3 });
    Answer::Http(
        200,
        "",
        json!({ "choices": [{ "message": message, "finish_reason": finish_reason }], "usage": usage }).to_string(),
    )
}

pub fn says(content: &str) -> Answer {
    completion(json!({ "content": content }), "stop")
}

pub fn error(status: u16, message: &str) -> Answer {
    Answer::Http(status, "", json!({ "error": { "message": message } }).to_string())
}

#[derive(Clone)]
pub struct Call {
    pub request: Value,
    pub prompt: String,
    pub key: String,
    /// How many calls had this listing's first title before.
    pub before: usize,
    pub came: Instant,
    pub left: Instant,
}

type Script = dyn Fn(&Call) -> Answer + Send + Sync;

#[derive(Clone)]
pub struct ScriptedServer {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    /// What `/v1/models` gives as the weights' folder.
    pub root: Arc<Mutex<String>>,
    script: Arc<Script>,
}

impl Call {
    /// The title of the group's first listing.
    pub fn title(&self) -> &str {
        self.prompt.split_once("\"title\": \"").and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default()
    }
}

impl ScriptedServer {
    /// It serves the model `tiny`, on loopback.
    pub fn start(script: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let server = Self {
            url,
            calls: Arc::default(),
            root: Arc::new(Mutex::new("/weights/first".into())),
            script: Arc::new(script),
        };
        server.accept(move || listener.accept().unwrap().0);
        server
    }

    pub fn also_on_socket(&self, path: &Path) {
        let listener = UnixListener::bind(path).unwrap();
        self.accept(move || listener.accept().unwrap().0);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    fn accept<S: Read + Write + Send + 'static>(&self, next: impl Fn() -> S + Send + 'static) {
        let server = self.clone();
        std::thread::spawn(move || {
            for stream in std::iter::repeat_with(next) {
                let (server, mut stream) = (server.clone(), BufReader::new(stream));
                std::thread::spawn(move || while server.serve(&mut stream).is_some() {});
            }
        });
    }

    fn serve(&self, stream: &mut BufReader<impl Read + Write>) -> Option<()> {
        let head: Vec<String> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_string();
        let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
        stream.read_exact(&mut body).ok()?;
        let answer = match head.first()?.split(' ').nth(1)? {
            "/health" => Answer::Http(200, "", String::new()),
            "/v1/models" => Answer::Http(
                200,
                "",
                json!({ "data": [{ "id": "tiny", "root": *self.root.lock().unwrap() }] }).to_string(),
            ),
            _ => self.complete(serde_json::from_slice(&body).unwrap(), header("authorization: Bearer ")),
        };
        let Answer::Http(status, headers, body) = answer else { return None };
        stream
            .get_mut()
            .write_all(
                format!("HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
            )
            .ok()
    }

    fn complete(&self, request: Value, key: String) -> Answer {
        let (prompt, now) = (request["messages"][0]["content"].as_str().unwrap().to_string(), Instant::now());
        let mut call = Call { request, prompt, key, before: 0, came: now, left: now };
        let mut calls = self.calls.lock().unwrap();
        // The few latest are enough, and a long test stays quick.
        call.before = calls.iter().rev().take(200).filter(|earlier| earlier.title() == call.title()).count();
        let at = calls.len();
        calls.push(call.clone());
        drop(calls);
        let answer = (self.script)(&call);
        self.calls.lock().unwrap()[at].left = Instant::now();
        answer
    }
}
