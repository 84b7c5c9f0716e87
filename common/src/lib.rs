//! What the coordinator, the workers and the studies all speak: tasks, artifacts, the store,
//! and the traits that let a study run on the engine.

mod digest;
mod failure;
mod planner;
pub mod retry;
mod store;
mod study;
mod task;

pub use digest::{Artifact, Digest};
pub use failure::Failure;
pub use planner::{Blocked, Known, Planned, Planner};
pub use store::{Endpoint, Outcome, Pulse, Store, StoreError, Submission};
pub use study::{Merged, Request, Shared, Studies, Study, StudyId, TaskContext};
pub use task::{Hints, Job, Manifest, Resource, Task, TaskKey};
