//! The studies. A new one is a module here and a line in [`STUDIES`].

mod compute;
mod duplicates;
mod embed;
mod embedding;
mod frame;
mod graphs;
mod group_validity;
mod matching;
mod paraphrase;
mod size_fit;
mod sweep;
mod value_grouping;

use std::marker::PhantomData;

pub use embedding::folder_or_hub_name;
use frame::Framed;
pub use graphs::set_of;
pub use group_validity::Evaluation;
pub use paraphrase::evaluate_pairs;
use twinset_common::Studies;
pub use twinset_models::{cpu_name, gpu_name, release_gpu};

pub const STUDIES: Studies = Studies(&[
    &group_validity::GroupValidity,
    &Framed::<paraphrase::Paraphrase>(PhantomData),
    &Framed::<value_grouping::ValueGrouping>(PhantomData),
    &Framed::<size_fit::SizeFit>(PhantomData),
    &Framed::<graphs::Graphs>(PhantomData),
    &embed::Embed,
    &duplicates::Train,
    &duplicates::Check,
    &duplicates::Dedupe,
]);
