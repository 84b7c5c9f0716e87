//! The methods `llm-none` and `llm-low`: a language model judges each test group. See `docs/llm.md`.
//!
//! One task sorts the groups into buckets by their content. A task for each mode and bucket asks about its groups,
//! and has one shelf of replies. A group thus meets its earlier replies whatever else a later study changes.

pub mod ask;
pub mod buckets;
pub mod collect;
mod identity;
mod prompt;
mod settings;
mod verdict;

use serde::{Deserialize, Serialize};
use serde_json::json;
use twinset_common::{
    Artifact, Blocked, Check, Digest, Failure, Planned, Planner, Store, Task,
    llm::{LlmHints, Server, Service},
};

pub use settings::LlmSettings;
pub use verdict::Lack;

use super::{
    brief::Brief,
    catalog::Listing,
    data::Group,
    names::{GroupSet, Method},
    settings::Settings,
};
use ask::Questions;
use prompt::Card;

pub const STAGE: &str = "llm";
const CARDS: &str = "cards/test";
/// Of English text, for estimates.
const CHARS_IN_A_TOKEN: f64 = 3.5;

#[derive(Serialize, Deserialize)]
pub struct LlmBrief {
    service: Service,
    /// What tells this model's replies from another's: its name, revision and quantisation.
    pub identity: String,
    template: String,
    /// How many groups and listings the prompts will have together, and a listing's mean length.
    groups: usize,
    members: usize,
    listing_chars: f64,
}

/// An endpoint must answer now, even if the store remembers it.
pub fn check(settings: &LlmSettings, store: &Store) -> Check {
    let found = || {
        if let Server::Endpoint { base_url } = settings.service()?.server {
            identity::list_models(&base_url)
                .map_err(|cause| Failure::permanent(format!("cannot reach {base_url}: {cause}")))?;
        }
        Ok(LlmBrief::new(settings, store)?.identity)
    };
    let mend = "start the server, and check --base-url, --model and TWINSET_LLM_API_KEY; docs/llm.md has the rest";
    Check { what: "language model".into(), found: found(), mend }
}

impl LlmBrief {
    /// Goes first in taking a study in, so that a wrong model or key shows at once.
    pub fn new(settings: &LlmSettings, store: &Store) -> Result<Self, Failure> {
        let (service, template) = (settings.service()?, prompt::template(settings.prompt.as_deref())?);
        let identity = identity::of(&service, settings, store)?;
        Ok(Self { service, identity, template, groups: 0, members: 0, listing_chars: 0.0 })
    }

    /// `sizes` holds each split's number of test groups, and their size.
    pub fn take_in(
        mut self,
        listings: &[Listing],
        sizes: &[(usize, usize)],
        store: &Store,
        brief: &mut Brief,
    ) -> Result<(), Failure> {
        let cards: Vec<Card> = listings.iter().map(|listing| Card::of(listing, &brief.settings)).collect();
        if cards.iter().all(|card| card.chars() == 0) {
            return Err(Failure::permanent(
                "a language model needs listings with titles or other text, and these have none",
            ));
        }
        self.listing_chars =
            cards.iter().map(|card| card.line(usize::MAX).len() as f64).sum::<f64>() / cards.len() as f64;
        (self.groups, self.members) =
            sizes.iter().fold((0, 0), |(groups, members), (count, size)| (groups + count, members + count * size));
        brief.inputs.insert(CARDS.into(), store.put_value(&cards)?);
        brief.llm = Some(self);
        Ok(())
    }

    pub fn has_own_server(&self) -> bool {
        matches!(self.service.server, Server::Own(_))
    }

    fn questions(&self, settings: &Settings, method: Method) -> Questions {
        let llm = &settings.llm;
        Questions {
            identity: self.identity.clone(),
            model: self.service.model.clone(),
            template: self.template.clone(),
            thinking_budget: (method == Method::LlmLow).then_some(llm.thinking_budget),
            runs: settings.seeds,
            tries: llm.tries,
            max_chars: llm.max_chars,
            max_model_len: llm.max_model_len,
            answer_tokens: llm.answer_tokens,
            temperature: llm.temperature,
            top_p: llm.top_p,
        }
    }

    fn shelf(&self, method: Method, bucket: u8) -> Digest {
        Digest::of_json(json!([self.identity, self.template, method, bucket]))
    }

    pub fn announce(&self, method: Method, planner: &mut Planner) {
        // How many buckets that many groups are likely to reach.
        let buckets = 256.0 * (1.0 - (255.0f64 / 256.0).powf(self.groups as f64));
        planner.announce(STAGE, json!("buckets"), 1);
        planner.announce(STAGE, json!(method), 1 + (0.9 * buckets) as usize);
    }

    /// Plans one mode, and gives its outputs. `input` finds what the study's earlier tasks made.
    pub fn plan(
        &self,
        brief: &Brief,
        method: Method,
        input: impl Fn(&str) -> Result<Artifact, Blocked>,
        planner: &mut Planner,
    ) -> Result<Vec<(String, Artifact)>, Blocked> {
        let mut task = Task::new(buckets::KIND, buckets::VERSION, json!(brief.splits)).input(CARDS, input(CARDS)?);
        for name in brief.splits.iter().map(|split| format!("members/{}", GroupSet::test(*split))) {
            task = task.input(&name, input(&name)?);
        }
        let sorted = planner.need(task.shown_as(STAGE, "sort the groups for the language model").followed_by(3))?;
        let (sizes, questions) =
            (Vec::<(u8, u32)>::deserialize(&sorted.summary)?, json!(self.questions(&brief.settings, method)));
        let asks = sizes.iter().map(|(bucket, groups)| {
            let hints = LlmHints {
                service: self.service.clone(),
                mode: method.to_string(),
                pinned: brief.settings.llm.pin_modes,
                shelf: self.shelf(method, *bucket),
                calls: groups * brief.settings.seeds,
            };
            let task = Task::new(ask::KIND, ask::VERSION, questions.clone())
                .input("groups", sorted.output(&bucket.to_string())?);
            Ok(task.asking(hints).shown_as(STAGE, format!("ask {method}, bucket {bucket}")).followed_by(2))
        });
        let asked = planner.need_all(asks.collect::<Result<Vec<_>, Failure>>()?)?;
        let params = collect::Params { splits: brief.splits.clone(), runs: brief.settings.seeds };
        let mut task =
            Task::new(collect::KIND, collect::VERSION, json!(params)).input("order", sorted.output("order")?);
        for ((bucket, _), manifest) in sizes.iter().zip(asked) {
            task = task.input(format!("verdicts/{bucket}"), manifest.output("verdicts")?);
        }
        let collected =
            planner.need(task.shown_as(STAGE, format!("collect the answers of {method}")).followed_by(1))?;
        let named = |(name, artifact): (&String, &Artifact)| match name.split_once('/') {
            Some(("scores", run)) => (format!("scores/{method}/{run}"), *artifact),
            Some(_) => (format!("answers/{method}/{name}"), *artifact),
            None => (format!("{name}/{method}"), *artifact),
        };
        Ok(collected.outputs.iter().map(named).collect())
    }

    /// A line for `twinset plan`. Once the groups are known, it counts exactly the calls that have no reply yet.
    pub fn estimate(&self, brief: &Brief, method: Method, tasks: &[Planned], store: &Store) -> Result<String, Failure> {
        let (questions, all) = (self.questions(&brief.settings, method), self.groups * brief.settings.seeds as usize);
        let (mut calls, mut chars) = (0, 0.0);
        if let Some(Planned { task, .. }) = tasks.iter().find(|planned| planned.task.kind == buckets::KIND) {
            let read = |name: &str| {
                store
                    .blob(*task.inputs.get(name).ok_or(Failure::permanent("a task lacks an input"))?)
                    .map_err(Failure::from)
            };
            let members =
                |split| Ok(postcard::from_bytes::<Vec<Group>>(&read(&format!("members/{}", GroupSet::test(split)))?)?);
            let groups = brief.splits.iter().copied().map(members).collect::<Result<Vec<_>, Failure>>()?;
            for (bucket, groups) in buckets::sort(&postcard::from_bytes::<Vec<Card>>(&read(CARDS)?)?, &groups).buckets {
                let shelf = store.shelf(self.shelf(method, bucket))?;
                for call in
                    questions.first_calls(&groups).iter().filter(|call| !shelf.replies.contains_key(&call.key()))
                {
                    (calls, chars) =
                        (calls + 1, chars + call.request["messages"][0]["content"].as_str().map_or(0, str::len) as f64);
                }
            }
        } else {
            let listings =
                (self.listing_chars * self.members as f64 / self.groups as f64).min(questions.max_chars as f64);
            (calls, chars) = (all, all as f64 * (self.template.len() as f64 + listings));
        }
        let (prompt_tokens, most) = (chars / CHARS_IN_A_TOKEN, calls as u64 * u64::from(questions.max_tokens(0)));
        Ok(format!(
            "{method}: {calls} of {all} calls to make, with about {prompt_tokens:.0} prompt tokens and at most {most} in reply"
        ))
    }
}
