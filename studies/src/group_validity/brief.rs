//! All that planning knows of a study: its settings, and its inputs in the store.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twinset_common::{Artifact, Failure, Resource, Store};
use twinset_toolkit::export::Csv;

use super::{
    catalog::Catalog,
    data::Modality,
    llm::LlmBrief,
    names::{GroupSet, Method, Part, Split},
    settings::Settings,
};
use crate::embedding::{Embedding, Model};

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub settings: Settings,
    pub device: Resource,
    /// The prepared catalog, by the input name that tasks know it by: `ids/train`, `members/groups_5`, …
    pub inputs: BTreeMap<String, Artifact>,
    /// The parts that are in the store.
    pub parts: Vec<Part>,
    /// The number of listings in each part.
    pub listings: [usize; 3],
    /// Every modality in the vectors, those that are left out included.
    pub modalities: Vec<Modality>,
    /// One for each model. There are none if the vectors came ready-made.
    pub embeddings: Vec<Embedding>,
    /// For each modality, which of `embeddings` makes it.
    pub embedded_by: Vec<usize>,
    /// The model that `cross-encoder` starts from.
    pub cross_encoder: Option<Model>,
    pub llm: Option<LlmBrief>,
    /// Each method with its seeds; a bootstrapped one has only seed 0.
    pub methods: Vec<(Method, Vec<u32>)>,
    pub splits: Vec<Split>,
    /// The group sets that have no file.
    pub sampled: Vec<GroupSet>,
    /// What a reader of the results should know.
    pub notes: Vec<String>,
    /// The user's files, by name.
    pub sources: BTreeMap<String, Artifact>,
    /// Files of the result folder that need no task.
    pub exports: BTreeMap<String, Artifact>,
}

impl Brief {
    /// With nothing in the store yet. It takes the catalog's notes.
    pub fn new(
        settings: Settings,
        device: Resource,
        methods: Vec<(Method, Vec<u32>)>,
        catalog: &mut Catalog,
        store: &Store,
    ) -> Result<Self, Failure> {
        let names =
            catalog.files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let (inputs, exports, modalities, embeddings, embedded_by, splits, sampled) = Default::default();
        let mut brief = Self {
            sources: names.zip(store.hash_files(&settings.data_dir, &catalog.files)?).collect(),
            settings,
            device,
            inputs,
            parts: Part::ALL.into(),
            listings: Part::ALL.map(|part| catalog.listings[part as usize].len()),
            modalities,
            embeddings,
            embedded_by,
            cross_encoder: None,
            llm: None,
            methods,
            splits,
            sampled,
            notes: std::mem::take(&mut catalog.notes),
            exports,
        };
        brief.settings = brief.fitted(brief.settings.clone());
        if !catalog.missing_images.is_empty() {
            let mut csv = Csv::new(["itemId", "cause"])?;
            catalog.missing_images.iter().try_for_each(|row| csv.row(row))?;
            brief.exports.insert("missing_images.csv".into(), store.put_blob(csv.finish()?)?);
        }
        Ok(brief)
    }

    pub fn runs(&self, wanted: Method) -> bool {
        self.methods.iter().any(|(method, _)| *method == wanted)
    }

    /// Only networks gain from a GPU.
    pub fn device_for(&self, method: Method) -> Resource {
        if method.is_trained() && method != Method::Matcher { self.device } else { Resource::Cpu }
    }

    pub fn input(&self, name: &str) -> Result<Artifact, Failure> {
        self.inputs.get(name).copied().ok_or_else(|| Failure::permanent(format!("the brief lacks `{name}`")))
    }

    /// Settings with what they left open filled in, so that `run.json` shows it.
    pub fn fitted(&self, mut settings: Settings) -> Settings {
        settings.fit_to_catalog(self.listings[0]);
        Settings { methods: Some(self.methods.iter().map(|(method, _)| *method).collect()), ..settings }
    }

    pub fn modalities_in_use(&self) -> Vec<Modality> {
        self.modalities.iter().filter(|modality| self.settings.uses(&modality.name)).cloned().collect()
    }

    pub fn samples_hard_groups(&self) -> bool {
        self.sampled.iter().any(|set| set.split == Split::Hard)
    }

    pub fn needs_vectors(&self) -> bool {
        self.samples_hard_groups() || self.methods.iter().any(|(method, _)| method.compares_pairs())
    }

    pub fn exports_embeddings(&self) -> bool {
        self.settings.export_embeddings && !self.embeddings.is_empty()
    }
}
