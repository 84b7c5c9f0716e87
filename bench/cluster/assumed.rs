//! Every size and time that the simulation assumes, in seconds. `docs/performance.md` says where each comes from.

pub const SEEDS: u32 = 10;
pub const SPLITS: u32 = 8;
pub const TEST_GROUPS: u32 = 4000;
/// For each of the text and the image model: the most that the planner makes.
pub const SHARDS: u32 = 1000;

/// Each task's time, and each wait for Slurm, varies evenly by this share either way.
pub const SPREAD: f64 = 0.2;

// On a GPU that the task has to itself.
pub const SHARD: f64 = 1.3;
pub const ENCODER: f64 = 570.0;
pub const PAIR_CLASSIFIER: f64 = 150.0;
pub const CROSS_ENCODER: f64 = 160.0;
pub const CALLS: [(&str, f64); 2] = [("llm-none", 0.02), ("llm-low", 0.2)];

// On one core.
pub const GATHER: [f64; 3] = [64.0, 21.0, 21.0];
pub const MINING_ENCODED: f64 = 15.0;
pub const MINING_RAW: f64 = 140.0;

/// Sampling, sorting, scoring, collecting and the report.
pub const SMALL_TASK: f64 = 10.0;

// Paid once, until the GPU changes between Candle and a server.
pub const LOAD_MODEL: f64 = 10.0;
pub const LOAD_VECTORS: f64 = 45.0;
pub const START_SERVER: f64 = 180.0;

/// The calls that a server works on at once.
pub const SERVER_BATCH: f64 = 256.0;
/// From a commit until the scheduler has the next plan.
pub const PLANNING: f64 = 2.0;
pub const SLURM_WAIT: f64 = 120.0;
pub const PREEMPTED_AN_HOUR: f64 = 0.05;
