//! Cutting rows into shards, and embedding one.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Digest, Failure, Manifest, Planner, Resource, Store, Task, TaskContext};
use twinset_models::encoders::{ImageEncoder, Medium, TextEncoder};

use super::{
    STAGE,
    model::{Model, Recipe},
};
use crate::compute;

pub const KIND: &str = "embed-shard";
const VERSION: u32 = 3;
/// The least shard is a few seconds' work on a laptop. A larger one checkpoints after as much.
const TEXT_BYTES: usize = 96 << 10;
const IMAGES: usize = 192;
const IMAGE_BYTES: usize = 128 << 20;
/// Shards grow where there would be more than this many, since clusters limit the number of files.
const MOST_SHARDS: usize = 1000;

/// A row's work, in shards of the least size. A text's follows its length up to where models cut it.
fn work(medium: Medium, bytes: usize) -> f64 {
    match medium {
        Medium::Text => (bytes.min(1500) + 8) as f64 / TEXT_BYTES as f64,
        Medium::Image => (1.0 / IMAGES as f64).max(bytes as f64 / IMAGE_BYTES as f64),
    }
}

/// Cuts rows into runs of about `size` work each.
fn cut<T>(rows: &[T], size: f64, work: impl Fn(&T) -> f64) -> impl Iterator<Item = &[T]> {
    let mut filled = 0.0;
    rows.chunk_by(move |row, _| {
        filled = if filled + work(row) < size { filled + work(row) } else { 0.0 };
        filled > 0.0
    })
}

#[derive(Clone, Copy)]
pub enum Row<'a> {
    Text(&'a str),
    File(&'a Path, Artifact),
}

impl<'a> Row<'a> {
    /// Files as rows. `folder` names the set, so that unchanged files are not read again.
    pub fn files(store: &Store, folder: &Path, paths: &[Option<&'a Path>]) -> Result<Vec<Option<Self>>, Failure> {
        let present: Vec<PathBuf> = paths.iter().flatten().map(PathBuf::from).collect();
        let mut artifacts = store.hash_files(folder, &present)?.into_iter();
        Ok(paths.iter().map(|path| Some(Self::File((*path)?, artifacts.next()?))).collect())
    }

    pub fn digest(&self) -> Digest {
        match self {
            Self::Text(text) => Digest::of(text),
            Self::File(_, file) => file.digest,
        }
    }

    fn work(&self) -> f64 {
        match self {
            Self::Text(text) => work(Medium::Text, text.len()),
            Self::File(_, file) => work(Medium::Image, file.size as usize),
        }
    }

    fn bytes(&self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Text(text) => Ok(text.as_bytes().to_vec()),
            Self::File(path, file) => Ok(Store::read_hashed(path, file.digest)?),
        }
    }
}

/// A model, and the packs of rows whose shards hold all that a study needs of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Embedding {
    pub model: Model,
    pub packs: Vec<Artifact>,
    device: Resource,
}

#[derive(Serialize, Deserialize)]
struct Params {
    recipe: Recipe,
    revision: String,
    width: usize,
}

/// A shard's output. An unreadable row's vector is zeros.
#[derive(Default, Serialize, Deserialize)]
pub struct Vectors {
    pub rows: Vec<Digest>,
    pub values: Vec<f32>,
    pub unreadable: Vec<(Digest, String)>,
}

pub fn unpack(pack: &[u8]) -> Result<Vec<&[u8]>, Failure> {
    Ok(postcard::from_bytes(pack)?)
}

impl Embedding {
    /// Also returns which of the packs holds each row.
    pub fn take_in<'a>(
        store: &Store,
        model: Model,
        device: Resource,
        rows: impl Iterator<Item = Row<'a>>,
    ) -> Result<(Self, HashMap<Digest, Artifact>), Failure> {
        let mut embedding = Self { model, packs: Vec::new(), device };
        let mut wanted = HashSet::new();
        let rows: Vec<(Digest, Row)> =
            rows.map(|row| (row.digest(), row)).filter(|(digest, _)| wanted.insert(*digest)).collect();
        let (topic, mut homes) = (format!("shards/{}", embedding.task_without_rows().key()), HashMap::new());
        for name in store.note_names(&topic)? {
            let Some((pack, held)) = store.note::<(Artifact, Vec<Digest>)>(&topic, &name)? else { continue };
            let useful: Vec<_> =
                held.into_iter().filter(|row| wanted.contains(row) && !homes.contains_key(row)).collect();
            if !useful.is_empty() && store.current(embedding.task(pack).key())?.1.is_some() && store.has_blob(pack)? {
                homes.extend(useful.into_iter().map(|row| (row, pack)));
                embedding.packs.push(pack);
            }
        }
        // The size follows from all the rows, so a stopped run cuts the rest into the same shards again.
        let size = (rows.iter().map(|(_, row)| row.work()).sum::<f64>() / MOST_SHARDS as f64).max(1.0);
        let missing: Vec<_> = rows.into_iter().filter(|(digest, _)| !homes.contains_key(digest)).collect();
        for shard in cut(&missing, size, |(_, row)| row.work()) {
            let pack = store.put_value(&shard.iter().map(|(_, row)| row.bytes()).collect::<Result<Vec<_>, _>>()?)?;
            let held: Vec<Digest> = shard.iter().map(|(digest, _)| *digest).collect();
            store.put_note(&topic, &pack.digest.to_string(), &(pack, &held))?;
            homes.extend(held.into_iter().map(|row| (row, pack)));
            embedding.packs.push(pack);
        }
        // The same packs give the same plan, whether they were found or made.
        embedding.packs.sort();
        Ok((embedding, homes))
    }

    fn task_without_rows(&self) -> Task {
        let params = Params {
            recipe: self.model.recipe.clone(),
            revision: self.model.revision.clone(),
            width: self.model.width,
        };
        self.model
            .with_files(Task::new(KIND, VERSION, json!(params)))
            .on(self.device)
            .near(Digest::of(&self.model.revision))
    }

    fn task(&self, pack: Artifact) -> Task {
        self.task_without_rows().input("rows", pack)
    }

    pub fn announce(&self, planner: &mut Planner) {
        planner.announce(STAGE, json!([self.model.revision, self.packs]), self.packs.len());
    }

    /// Plans every shard. `followed_by` is the length of the longest chain of tasks that waits for them.
    pub fn plan(&self, planner: &mut Planner, followed_by: u32) -> Result<Vec<Arc<Manifest>>, Blocked> {
        let label = |at: usize| format!("embed shard {} with {}", at + 1, self.model.name);
        planner.need_all(
            self.packs
                .iter()
                .enumerate()
                .map(|(at, pack)| self.task(*pack).shown_as(STAGE, label(at)).followed_by(followed_by)),
        )
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (params, pack): (Params, _) = (context.task().params()?, context.read("rows")?);
    let contents = unpack(&pack)?;
    let pieces: Vec<_> = cut(&contents, 1.0, |row| work(params.recipe.medium, row.len())).collect();
    let saved = if pieces.len() > 1 { context.last_checkpoint()? } else { None };
    let (first, mut vectors): (usize, Vectors) =
        saved.map_or(Ok(Default::default()), |saved| postcard::from_bytes(&saved))?;
    for (at, piece) in pieces.iter().enumerate().skip(first) {
        let going_on =
            vectors.extend(context, &params, piece, |done| context.progress((at as f32 + done) / pieces.len() as f32));
        let done = at + usize::from(going_on.is_ok());
        if done > first && done < pieces.len() && (going_on.is_err() || context.wants_checkpoint()) {
            context.save_checkpoint(done as u64, postcard::to_vec(&(done, &vectors))?)?;
        }
        going_on?;
    }
    context.write_value("vectors", &vectors)?;
    Ok(json!({ "rows": vectors.rows.len() }))
}

impl Vectors {
    /// Adds all of `contents` or, if it fails, none.
    fn extend(
        &mut self,
        context: &dyn TaskContext,
        Params { recipe, revision, width }: &Params,
        contents: &[&[u8]],
        progress: impl Fn(f32) -> Result<(), Failure> + Sync,
    ) -> Result<(), Failure> {
        let key = json!([revision, context.task().needs]);
        match recipe.medium {
            Medium::Text => {
                let encoder = context
                    .warm(key, || Ok(TextEncoder::load(&recipe.open(context)?, &compute::backend(context)?)?))?;
                let texts = contents.iter().map(|bytes| str::from_utf8(bytes)).collect::<Result<Vec<_>, _>>()?;
                self.values.extend(encoder.embed(&texts, progress)?);
            }
            Medium::Image => {
                let encoder = context
                    .warm(key, || Ok(ImageEncoder::load(&recipe.open(context)?, &compute::backend(context)?)?))?;
                for (content, vector) in contents.iter().zip(encoder.embed(contents, progress)?) {
                    self.values.extend(vector.unwrap_or_else(|cause| {
                        self.unreadable.push((Digest::of(content), cause));
                        vec![0.0; *width]
                    }));
                }
            }
        }
        self.rows.extend(contents.iter().map(Digest::of));
        Ok(())
    }
}
