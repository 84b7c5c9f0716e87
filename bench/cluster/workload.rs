//! The tasks that `studies/src/group_validity/plan.rs` makes of the original's catalog, whose test groups are files.

use std::sync::Arc;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use twinset_common::{
    Digest, Job, Resource, Task,
    llm::{LlmHints, Server, Service, Vllm},
};

use crate::assumed::*;

const CHECKPOINT_EVERY: f64 = 20.0;

/// What stays loaded between tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warm {
    TextModel,
    ImageModel,
    Vectors,
    Server,
}

impl Warm {
    pub fn seconds(self) -> f64 {
        match self {
            Self::TextModel | Self::ImageModel => LOAD_MODEL,
            Self::Vectors => LOAD_VECTORS,
            Self::Server => START_SERVER,
        }
    }
}

/// A task loads, computes on a core, and then on the GPU. Only the last is checkpointed.
#[derive(Clone, Copy)]
pub struct Cost {
    pub loads: Option<Warm>,
    pub cpu: f64,
    pub gpu: f64,
    pub saved_every: f64,
}

impl Cost {
    fn new(loads: impl Into<Option<Warm>>, cpu: f64, gpu: f64) -> Self {
        Self { loads: loads.into(), cpu, gpu, saved_every: CHECKPOINT_EVERY }
    }
}

pub struct Step {
    pub job: Job,
    pub task: Arc<Task>,
    pub cost: Cost,
    /// The earlier steps that must commit before it is planned.
    pub after: Vec<usize>,
}

pub fn plan(with_cross_encoder: bool, rng: &mut ChaCha8Rng) -> Vec<Step> {
    let mut plan = Plan { steps: Vec::new(), rng };
    let embedded = plan.embed();
    let sample = |split| {
        let is_hard = split == 0;
        plan.add(Resource::Cpu, 4, Cost::new(is_hard.then_some(Warm::Vectors), SMALL_TASK, 0.0), &embedded)
    };
    let sampled: Vec<_> = (0..SPLITS).map(sample).collect();
    for loads in (0..SEEDS).map(|_| None).chain([Some(Warm::Vectors)]) {
        plan.add(Resource::Cpu, 1, Cost::new(loads, SMALL_TASK, 0.0), &sampled);
    }
    // Each trained method's chain: a task's `followed_by`, and its seconds on a core and on the GPU.
    let methods: [(u32, &[_]); 3] = [
        (SEEDS, &[(2, 0.0, ENCODER)]),
        (SEEDS, &[(3, 0.0, ENCODER), (2, MINING_ENCODED, PAIR_CLASSIFIER)]),
        (with_cross_encoder.into(), &[(4, MINING_RAW, CROSS_ENCODER)]),
    ];
    for chain in methods.into_iter().flat_map(|(seeds, chain)| (0..seeds).map(move |_| chain)) {
        let trained = chain.iter().fold(embedded.clone(), |after, &(path, cpu, gpu)| {
            vec![plan.add(Resource::Gpu, path, Cost::new(Warm::Vectors, cpu, gpu), &after)]
        });
        plan.add(Resource::Gpu, 1, Cost::new(Warm::Vectors, 0.0, SMALL_TASK), &[trained, sampled.clone()].concat());
    }
    plan.ask(&sampled);
    plan.add(Resource::Cpu, 0, Cost::new(None, SMALL_TASK, 0.0), &Vec::from_iter(0..plan.steps.len()));
    plan.steps
}

/// The seconds that the longest chain takes with a GPU for each task, no preemption, and nothing loaded twice.
pub fn critical_path(steps: &[Step]) -> f64 {
    let mut ends: Vec<(f64, Option<Warm>)> = Vec::new();
    for Step { cost, after, .. } in steps {
        let before = after.iter().map(|step| ends[*step]).max_by(|a, b| a.0.total_cmp(&b.0));
        let (start, warm) = before.unwrap_or((SLURM_WAIT * (1.0 - SPREAD), None));
        let loading = cost.loads.filter(|loads| Some(*loads) != warm).map_or(0.0, Warm::seconds);
        ends.push((start + loading + cost.cpu + cost.gpu, cost.loads.or(warm)));
    }
    ends.into_iter().map(|(end, _)| end).fold(0.0, f64::max)
}

pub fn varied(seconds: f64, rng: &mut ChaCha8Rng) -> f64 {
    seconds * rng.random_range(1.0 - SPREAD..1.0 + SPREAD)
}

struct Plan<'a> {
    steps: Vec<Step>,
    rng: &'a mut ChaCha8Rng,
}

impl Plan<'_> {
    fn task(&self, path: u32) -> Task {
        Task::new("simulated", 1, json!(self.steps.len())).followed_by(path)
    }

    fn add(&mut self, needs: Resource, path: u32, cost: Cost, after: &[usize]) -> usize {
        self.push(self.task(path).on(needs), cost, after)
    }

    fn push(&mut self, task: Task, cost: Cost, after: &[usize]) -> usize {
        let cost = Cost { cpu: varied(cost.cpu, self.rng), gpu: varied(cost.gpu, self.rng), ..cost };
        let job = Job { key: task.key(), generation: 0 };
        self.steps.push(Step { job, task: Arc::new(task), cost, after: after.into() });
        self.steps.len() - 1
    }

    fn embed(&mut self) -> Vec<usize> {
        let mut shards = Vec::new();
        for (name, model) in [("text", Warm::TextModel), ("image", Warm::ImageModel)] {
            for _ in 0..SHARDS {
                let task = self.task(5).on(Resource::Gpu).near(Digest::of(name));
                shards.push(self.push(task, Cost::new(model, 0.0, SHARD), &[]));
            }
        }
        GATHER.map(|seconds| self.add(Resource::Cpu, 4, Cost::new(None, seconds, 0.0), &shards)).into()
    }

    fn ask(&mut self, after: &[usize]) {
        let small = Cost::new(None, SMALL_TASK, 0.0);
        let (sorted, mut buckets) = (self.add(Resource::Cpu, 3, small, after), [0; 256]);
        (0..SPLITS * TEST_GROUPS).for_each(|_| buckets[usize::from(self.rng.random::<u8>())] += 1);
        let vllm = Vllm { weights: "weights".into(), image: None, options: Vec::new(), start_seconds: 1800 };
        let service =
            Service { server: Server::Own(vllm), model: String::new(), most_in_flight: 4096, timeout_seconds: 600 };
        for (mode, seconds) in CALLS {
            let ask = |(bucket, groups): (usize, &u32)| {
                let (shelf, calls) = (Digest::of(format!("{mode} {bucket}")), groups * SEEDS);
                let hints = LlmHints { service: service.clone(), mode: mode.into(), pinned: false, shelf, calls };
                // Replies are kept as they come, so a preemption loses only the batch under way.
                let cost = Cost::new(Warm::Server, 0.0, f64::from(calls) * seconds);
                self.push(self.task(2).asking(hints), Cost { saved_every: SERVER_BATCH * seconds, ..cost }, &[sorted])
            };
            let asked: Vec<_> = buckets.iter().enumerate().map(ask).collect();
            self.add(Resource::Cpu, 1, small, &asked);
        }
    }
}
