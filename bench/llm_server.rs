//! A simulated language model server for `bench/llm.py`: it answers so many calls at once, each after a fixed time.
//!
//! It takes vLLM's `--uds PATH`, or `--port N`. The environment gives `CAPACITY`, `SECONDS_NONE` and `SECONDS_LOW`;
//! with `REFUSE` set, calls beyond the capacity get status 503 instead of a place in a queue.

use std::{
    env,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use serde_json::json;
use tokio::{
    net::{TcpSocket, UnixListener},
    sync::Semaphore,
};

struct Simulation {
    places: Semaphore,
    seconds: [f64; 2],
    refuses: bool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    first_call: Option<Instant>,
    seconds: f64,
    answered: u64,
    refused: u64,
}

async fn complete(State(simulation): State<Arc<Simulation>>, request: String) -> impl IntoResponse {
    let tally = || simulation.tally.lock().unwrap();
    let first_call = *tally().first_call.get_or_insert_with(Instant::now);
    let place =
        if simulation.refuses { simulation.places.try_acquire().ok() } else { simulation.places.acquire().await.ok() };
    if place.is_none() {
        tally().refused += 1;
        return (StatusCode::SERVICE_UNAVAILABLE, [(CONTENT_TYPE, "application/json")], "{}".into());
    }
    let thinks = request.contains(r#""reasoning_effort":"low""#);
    tokio::time::sleep(Duration::from_secs_f64(simulation.seconds[usize::from(thinks)])).await;
    let mut tally = tally();
    (tally.answered, tally.seconds) = (tally.answered + 1, first_call.elapsed().as_secs_f64());
    let choice = json!({ "index": 0, "finish_reason": "stop", "message": { "role": "assistant", "content": "no" } });
    let reply = json!({ "choices": [choice], "usage": { "prompt_tokens": request.len() / 4, "completion_tokens": 1 } });
    (StatusCode::OK, [(CONTENT_TYPE, "application/json")], reply.to_string())
}

async fn tally(State(simulation): State<Arc<Simulation>>) -> String {
    let Tally { seconds, answered, refused, .. } = *simulation.tally.lock().unwrap();
    json!({ "seconds": seconds, "answered": answered, "refused": refused }).to_string()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let number = |name: &str| anyhow::Ok(env::var(name).with_context(|| format!("set {name}"))?.parse::<f64>()?);
    let flag = |name: &str| env::args().skip_while(|word| word != name).nth(1);
    let simulation = Simulation {
        places: Semaphore::new(number("CAPACITY")? as usize),
        seconds: [number("SECONDS_NONE")?, number("SECONDS_LOW")?],
        refuses: env::var_os("REFUSE").is_some(),
        tally: Mutex::default(),
    };
    let routes = Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/health", get(tally))
        .with_state(Arc::new(simulation));
    if let Some(socket) = flag("--uds") {
        return Ok(axum::serve(UnixListener::bind(socket)?, routes).await?);
    }
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], flag("--port").context("give --port or --uds")?.parse()?).into())?;
    Ok(axum::serve(socket.listen(4096)?, routes).await?)
}
