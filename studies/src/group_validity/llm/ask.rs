//! Asking about one bucket's groups in one mode. With a new version, this reads the stored replies anew and makes no call.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Digest, Failure, TaskContext, llm::Call};

use super::{
    buckets::Bucket,
    prompt::{self, Card},
    verdict::{self, Lack},
};

pub const KIND: &str = "ask-llm";
pub const VERSION: u32 = 1;
/// How often a prompt that the server finds too long is cut to half.
const HALVINGS: u32 = 5;
const KEPT_CHARS: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct Questions {
    pub identity: String,
    pub model: String,
    pub template: String,
    /// `None` for no reasoning.
    pub thinking_budget: Option<u32>,
    pub runs: u32,
    pub tries: u32,
    pub max_chars: usize,
    /// With more room, prompts that were too long are tried again.
    pub max_model_len: u32,
    pub answer_tokens: u32,
    pub temperature: f64,
    pub top_p: Option<f64>,
}

/// What came of one group in one run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub answer: Result<bool, Lack>,
    pub text: String,
    pub has_thoughts: bool,
    pub shortened: bool,
    /// The rest is over all of its calls.
    pub tokens: [u64; 2],
    pub seconds: Vec<f32>,
    pub server_seconds: f64,
}

/// The output `verdicts`: for each group, run by run.
pub type Verdicts = Vec<(Digest, Vec<Verdict>)>;

#[derive(Clone, Copy, Default)]
struct Try {
    number: u32,
    halvings: u32,
}

impl Questions {
    /// Each further try has more room, in case the last was cut off.
    pub fn max_tokens(&self, number: u32) -> u32 {
        self.thinking_budget.unwrap_or(0).saturating_add(self.answer_tokens.saturating_mul(1 + 3 * number))
    }

    /// A group's runs follow each other, so that the server reads their prompt once.
    pub fn first_calls(&self, groups: &Bucket) -> Vec<Call> {
        (0..groups.len() * self.runs as usize).map(|tag| self.call(groups, tag, Try::default())).collect()
    }

    fn room(&self, group: &[Card], halvings: u32) -> (usize, bool) {
        let chars = group.iter().map(Card::chars).sum::<usize>();
        let room = chars.min(self.max_chars) >> halvings;
        (room, room < chars)
    }

    fn call(&self, groups: &Bucket, tag: usize, Try { number, halvings }: Try) -> Call {
        let ((_, group), run) = (&groups[tag / self.runs as usize], tag as u32 % self.runs);
        let mut request = json!({
            "model": self.model,
            "messages": [{ "role": "user", "content": prompt::render(&self.template, group, self.room(group, halvings).0) }],
            "max_tokens": self.max_tokens(number),
            "temperature": self.temperature,
            "seed": u64::from(run) + 1_000_000 * u64::from(number),
            // Servers differ in which of these two they heed, and a model's own default may be to think.
            "reasoning_effort": if self.thinking_budget.is_some() { "low" } else { "none" },
            "chat_template_kwargs": { "enable_thinking": self.thinking_budget.is_some() },
        });
        self.thinking_budget.inspect(|budget| request["thinking_token_budget"] = json!(budget));
        self.top_p.inspect(|top_p| request["top_p"] = json!(top_p));
        Call { tag, repeat: [run, number], request }
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (questions, groups): (Questions, Bucket) = (context.task().params()?, context.read_value("groups")?);
    let (calls, (text, has_thoughts, shortened, tokens, seconds, server_seconds)) =
        (questions.first_calls(&groups), Default::default());
    let open = Verdict { answer: Err(Lack::Empty), text, has_thoughts, shortened, tokens, seconds, server_seconds };
    let (mut verdicts, mut tries) = (vec![open; calls.len()], vec![Try::default(); calls.len()]);
    context.ask(calls, &mut |tag, reply| {
        let (verdict, next, reading) = (&mut verdicts[tag], &mut tries[tag], verdict::read(reply));
        (verdict.answer, verdict.has_thoughts) = (reading.answer, reading.has_thoughts);
        verdict.text = reading.text.chars().take(KEPT_CHARS).collect();
        verdict.shortened = questions.room(&groups[tag / questions.runs as usize].1, next.halvings).1;
        verdict.tokens = [0, 1].map(|kind| verdict.tokens[kind].saturating_add(reading.tokens[kind]));
        verdict.seconds.push(reply.seconds as f32);
        verdict.server_seconds += reply.server_seconds;
        match reading.answer {
            Ok(_) => return None,
            Err(Lack::TooLong) => next.halvings += 1,
            Err(_) => next.number += 1,
        }
        (next.number < questions.tries && next.halvings <= HALVINGS).then(|| questions.call(&groups, tag, *next))
    })?;
    let by_group =
        groups.iter().map(|(digest, _)| *digest).zip(verdicts.chunks(questions.runs as usize).map(Vec::from));
    context.write_value("verdicts", &by_group.collect::<Verdicts>())?;
    Ok(Value::Null)
}
