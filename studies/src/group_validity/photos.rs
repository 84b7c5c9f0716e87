//! Test listings' photos, for pages.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use maud::{Markup, html};
use rayon::prelude::*;
use twinset_common::{Artifact, Digest, Failure, TaskContext};
use twinset_models::encoders::thumbnail;

use super::{data, names::Part};
use crate::embedding::unpack;

const SIDE: u32 = 176;

/// The input `photos/test`: each test listing's photo, and the pack that holds it.
pub type Photos = Vec<Option<(Digest, Artifact)>>;

/// An `<img>` for each of these rows that has a readable photo.
pub fn thumbnails(context: &dyn TaskContext, rows: impl Iterator<Item = u32>) -> Result<HashMap<u32, Markup>, Failure> {
    let photos: Photos = data::read_parts(context, "photos")?.swap_remove(Part::Test as usize);
    let wanted =
        rows.unique().filter_map(|row| photos.get(row as usize)?.map(|(photo, pack)| (pack.digest, (row, photo))));
    let mut images = HashMap::new();
    for (pack, wanted) in wanted.into_group_map() {
        let pack = context.read(&format!("packs/{pack}"))?;
        let files: HashMap<_, _> = unpack(&pack)?.into_iter().map(|file| (Digest::of(file), file)).collect();
        images.par_extend(wanted.into_par_iter().filter_map(|(row, photo)| {
            let jpeg = BASE64_STANDARD.encode(thumbnail(files.get(&photo)?, SIDE)?);
            Some((row, html! { img alt="The listing's photo" src={ "data:image/jpeg;base64," (jpeg) }; }))
        }));
    }
    Ok(images)
}
