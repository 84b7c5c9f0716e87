//! The studies. A new one is a module here and a line in [`STUDIES`].

mod compute;
mod duplicates;
mod embed;
mod embedding;
mod group_validity;
mod matching;
mod sweep;

pub use embedding::folder_or_hub_name;
pub use group_validity::Evaluation;
use twinset_common::Studies;
pub use twinset_models::{cpu_name, gpu_name, release_gpu};

pub const STUDIES: Studies = Studies(&[
    &group_validity::GroupValidity,
    &embed::Embed,
    &duplicates::Train,
    &duplicates::Check,
    &duplicates::Dedupe,
]);
