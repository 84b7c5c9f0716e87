//! What the coordinator, the workers and the studies all speak: tasks, artifacts, the store,
//! and the traits that let a study run on the engine.

mod digest;
mod failure;
pub mod llm;
mod planner;
pub mod retry;
mod store;
mod study;
mod task;

pub use digest::{Artifact, Digest};
pub use failure::Failure;
pub use planner::{Blocked, Known, Planned, Planner, Scoreboard, ScoreboardRow};
pub use store::{
    CANCELLED, Collected, Endpoint, NodeCache, Outcome, Pins, Pulse, Shelf, Store, StoreError, Submission, Submitted,
    Tally,
};
pub use study::{Check, Merged, OnReply, Request, Shared, Studies, Study, StudyId, TaskContext};
pub use task::{Hints, Job, Manifest, Resource, Task, TaskKey};
