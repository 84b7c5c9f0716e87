//! What the terminal shows while a study runs: bars for a person, plain lines for a log.

use std::{
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;
use twinset_proto::Stage;

const LOG_EVERY: Duration = Duration::from_secs(10);
const BAR_STEPS: f32 = 1000.0;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with the bars lifted out of the way.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).ok();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line on standard error. Unlike `eprintln!`, it does not panic once a pipe's reader has gone.
pub fn tell(line: impl std::fmt::Display) {
    writeln!(io::stderr(), "{line}").ok();
}

/// The same for standard output, which carries a command's result.
pub fn print(text: impl std::fmt::Display) {
    write!(io::stdout(), "{text}").ok();
}

/// Warnings and notices by default; `TWINSET_LOG=info` or `debug` gives more, with times.
pub fn start_logging() {
    let logger = tracing_subscriber::fmt().with_ansi(false).with_writer(|| AboveBars);
    match EnvFilter::try_from_env("TWINSET_LOG") {
        Ok(filter) => logger.with_env_filter(filter).init(),
        Err(_) => logger
            .with_env_filter("error,twinset=warn,twinset::notice=info")
            .without_time()
            .with_target(false)
            .with_level(false)
            .init(),
    }
}

struct Line {
    bar: ProgressBar,
    /// When the stage's first task began to report, and how much was done by then.
    began: Option<(Instant, f32)>,
    logged: Instant,
    ended: bool,
}

#[derive(Default)]
pub struct Progress(Vec<Line>);

impl Progress {
    pub fn show(&mut self, stages: &[Stage]) {
        for (at, stage) in stages.iter().enumerate() {
            if at == self.0.len() {
                let style = ProgressStyle::with_template("{prefix:>6} [{bar:30}] {msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = BARS
                    .add(ProgressBar::new(BAR_STEPS as u64))
                    .with_style(style.progress_chars("=> "))
                    .with_prefix(stage.name.clone());
                self.0.push(Line { bar, began: None, logged: Instant::now(), ended: false });
            }
            self.0[at].show(stage);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.iter().for_each(|line| line.bar.abandon());
    }
}

impl Line {
    fn show(&mut self, stage: &Stage) {
        let (settled, total) = (stage.done + stage.failed, stage.total);
        let (reached, ended) = (settled as f32 + stage.running, settled == total);
        if self.began.is_none() && (stage.running > 0.0 || stage.done > stage.cached) {
            (self.began, self.logged) = (Some((Instant::now(), reached)), Instant::now());
        }
        let mut message = format!("{}/{total} tasks", stage.done);
        for (count, what) in
            [(stage.cached, "cached"), (stage.failed, "failed")].into_iter().filter(|(count, _)| *count > 0)
        {
            message += &format!(", {count} {what}");
        }
        if let Some((since, from)) =
            self.began.filter(|(since, from)| !ended && reached > *from && since.elapsed().as_secs() >= 2)
        {
            let seconds = since.elapsed().as_secs_f32() * (total as f32 - reached) / (reached - from);
            message += &format!(", about {} left", HumanDuration(Duration::from_secs(seconds.clamp(1.0, 1e9) as u64)));
        }
        let due = if ended { !self.ended } else { self.began.is_some() && self.logged.elapsed() >= LOG_EVERY };
        if due && !io::stderr().is_terminal() {
            tell(format_args!("{}: {message}", stage.name));
            self.logged = Instant::now();
        }
        self.ended = ended;
        self.bar.set_position((BAR_STEPS * reached / total.max(1) as f32) as u64);
        self.bar.set_message(message);
    }
}
