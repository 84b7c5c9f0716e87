//! The study's settings, with their defaults. `docs/settings.md` explains each.

mod training;

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use twinset_common::{Failure, Request};
use twinset_toolkit::{settings::Source, suggestion};

use super::{
    llm::LlmSettings,
    names::{Feature, Method, Protocol, Split},
};
use crate::embedding::folder_or_hub_name;
pub use training::{CrossEncoderSettings, EncoderSettings, MatcherSettings, PairSettings};

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub encoding: String,
    pub methods: Option<Vec<Method>>,
    pub seeds: u32,
    pub protocol: Protocol,
    pub group_sizes: Vec<usize>,
    pub custom_splits: bool,
    pub n_thresholds: Option<usize>,
    pub text_model: String,
    pub image_model: String,
    pub cross_encoder_model: String,
    pub max_rows: Option<usize>,
    pub model_dir: Option<PathBuf>,
    pub leave_out: Vec<String>,
    pub export_embeddings: bool,
    pub columns: Columns,
    /// For ready-made embeddings: each modality's first column, and the one past its last.
    pub modalities: BTreeMap<String, [usize; 2]>,
    pub split: Shares,
    pub sampling: Sampling,
    pub projection: EncoderSettings,
    pub attention: EncoderSettings,
    pub pairs: PairSettings,
    pub cross_encoder: CrossEncoderSettings,
    pub matcher: MatcherSettings,
    pub llm: LlmSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: ".".into(),
            encoding: "utf-8".into(),
            methods: None,
            seeds: 10,
            protocol: Protocol::Default,
            group_sizes: (5..=10).collect(),
            custom_splits: true,
            n_thresholds: None,
            text_model: "sentence-transformers/LaBSE".into(),
            image_model: "patrickjohncyh/fashion-clip".into(),
            cross_encoder_model: "cross-encoder/ms-marco-MiniLM-L6-v2".into(),
            max_rows: None,
            model_dir: None,
            leave_out: Vec::new(),
            export_embeddings: true,
            columns: Columns::default(),
            modalities: BTreeMap::new(),
            split: Shares::default(),
            sampling: Sampling::default(),
            projection: EncoderSettings::default(),
            attention: EncoderSettings::default(),
            pairs: PairSettings::default(),
            cross_encoder: CrossEncoderSettings::default(),
            matcher: MatcherSettings::default(),
            llm: LlmSettings::default(),
        }
    }
}

/// A column named here must exist. The others have their usual names, and most may be absent.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    pub id: Option<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    pub image: Option<String>,
    pub price: Option<String>,
    pub market: Option<String>,
    pub colour: Option<String>,
    pub department: Option<String>,
    pub label: Option<String>,
}

/// The shares of products that one `items.csv` gives to validation and test.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shares {
    pub val: f64,
    pub test: f64,
}

impl Default for Shares {
    fn default() -> Self {
        Self { val: 0.2, test: 0.2 }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    pub test_groups: usize,
    pub tuning_groups: usize,
    pub positive_share: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { test_groups: 4000, tuning_groups: 2000, positive_share: 0.2 }
    }
}

impl Settings {
    /// The study file and the flags, checked, with every path absolute.
    pub fn read(request: &Request) -> Result<Self, Failure> {
        let source = Source::at(&request.source, request.study_file.as_deref())?;
        let mut settings: Self = source.read(&request.overrides)?;
        settings.data_dir = source.resolve(&settings.data_dir);
        settings.model_dir = settings.model_dir.map(|folder| source.resolve(&folder));
        for path in [&mut settings.llm.prompt, &mut settings.llm.weights, &mut settings.llm.image].into_iter().flatten()
        {
            *path = source.resolve(path);
        }
        for model in [&mut settings.text_model, &mut settings.image_model, &mut settings.cross_encoder_model] {
            *model = folder_or_hub_name(model, |path| source.resolve(path));
        }
        settings.group_sizes.sort_unstable();
        settings.group_sizes.dedup();
        if let Some(methods) = &mut settings.methods {
            methods.sort_unstable();
            methods.dedup();
        }
        settings.check().map_err(Failure::Permanent)?;
        [&settings.data_dir]
            .into_iter()
            .chain(&settings.model_dir)
            .try_for_each(|input| request.spare_from_out(input))?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        let require = |holds: bool, name: &str, rule: &str| {
            holds.then_some(()).ok_or_else(|| format!("the setting `{name}` must be {rule}"))
        };
        let positive = |value: f64, name: &str| require(value > 0.0 && value.is_finite(), name, "above 0");
        let share = |value: f64, name: &str| require(value > 0.0 && value < 1.0, name, "between 0 and 1");
        let rate = |value: f64, name: &str| require((0.0..1.0).contains(&value), name, "at least 0 and below 1");
        positive(self.seeds.into(), "seeds")?;
        require(self.methods.as_ref().is_none_or(|methods| !methods.is_empty()), "methods", "a list of at least one")?;
        require(self.group_sizes.iter().all(|size| *size >= 2), "group_sizes", "2 or more each")?;
        require(
            self.n_thresholds.is_none_or(|count| (2..=1_000_000).contains(&count)),
            "n_thresholds",
            "from 2 to 1,000,000",
        )?;
        share(self.split.val, "split.val")?;
        share(self.split.test, "split.test")?;
        require(self.split.val + self.split.test < 1.0, "split", "two shares that leave some for training")?;
        share(self.sampling.positive_share, "sampling.positive_share")?;
        require(
            self.sampling.test_groups.min(self.sampling.tuning_groups) >= 2,
            "sampling",
            "at least 2 groups of each part",
        )?;
        for (table, encoder) in [("projection", self.projection), ("attention", self.attention)] {
            let name = |setting| format!("{table}.{setting}");
            positive(encoder.output as f64, &name("output"))?;
            positive(encoder.epochs as f64, &name("epochs"))?;
            positive(encoder.temperature.into(), &name("temperature"))?;
            positive(encoder.learning_rate.unwrap_or(1.0), &name("learning_rate"))?;
            require(encoder.batch_size.is_none_or(|size| size >= 4), &name("batch_size"), "4 or more")?;
            rate(encoder.dropout.into(), &name("dropout"))?;
            rate(encoder.weight_decay, &name("weight_decay"))?;
        }
        positive(self.attention.hidden as f64, "attention.hidden")?;
        positive(self.pairs.hidden as f64, "pairs.hidden")?;
        positive(self.pairs.epochs as f64, "pairs.epochs")?;
        positive(self.pairs.batch_size as f64, "pairs.batch_size")?;
        positive(self.pairs.learning_rate, "pairs.learning_rate")?;
        rate(self.pairs.dropout.into(), "pairs.dropout")?;
        rate(self.pairs.weight_decay, "pairs.weight_decay")?;
        let (cross, llm) = (self.cross_encoder, &self.llm);
        positive(cross.max_pairs as f64, "cross_encoder.max_pairs")?;
        require(cross.max_tokens >= 8, "cross_encoder.max_tokens", "8 or more")?;
        positive(cross.batch_size as f64, "cross_encoder.batch_size")?;
        positive(cross.learning_rate, "cross_encoder.learning_rate")?;
        rate(cross.dropout.into(), "cross_encoder.dropout")?;
        rate(cross.weight_decay, "cross_encoder.weight_decay")?;
        positive(self.max_rows.unwrap_or(1) as f64, "max_rows")?;
        positive(llm.workers as f64, "llm.workers")?;
        positive(llm.timeout_seconds as f64, "llm.timeout_seconds")?;
        positive(llm.max_chars as f64, "llm.max_chars")?;
        positive(llm.answer_tokens.into(), "llm.answer_tokens")?;
        require((1..=100).contains(&llm.tries), "llm.tries", "from 1 to 100")?;
        require((0.0..=2.0).contains(&llm.temperature), "llm.temperature", "from 0 to 2")?;
        require(llm.top_p.is_none_or(|top_p| top_p > 0.0 && top_p <= 1.0), "llm.top_p", "above 0, and at most 1")?;
        let features = Feature::all().map(|feature| feature.to_string());
        let known: Vec<String> = features.chain(self.modalities.keys().cloned()).collect();
        match self.leave_out.iter().find(|name| !known.contains(name)) {
            Some(name) => Err(format!(
                "`leave_out` names `{name}`, which is none of {}{}",
                known.join(", "),
                suggestion(name, known.iter().map(String::as_str))
            )),
            None => Ok(()),
        }
    }

    pub fn uses(&self, feature: impl ToString) -> bool {
        !self.leave_out.contains(&feature.to_string())
    }

    /// What the cross-encoder reads of a listing.
    pub fn text_features(&self) -> Vec<Feature> {
        Feature::TEXTS.into_iter().filter(|feature| self.uses(feature)).collect()
    }

    /// What the matcher reads besides vectors.
    pub fn matcher_features(&self) -> Vec<Feature> {
        Feature::TEXTS.into_iter().chain(Feature::SIDE).filter(|feature| self.uses(feature)).collect()
    }

    pub fn splits(&self) -> Vec<Split> {
        let custom = [Split::Hard, Split::Category].into_iter().filter(|_| self.custom_splits);
        self.group_sizes.iter().copied().map(Split::Size).chain(custom).collect()
    }

    /// Fills in the batch size, rate and patience that were left open.
    pub fn fit_to_catalog(&mut self, train_listings: usize) {
        // The batch grows with the catalog, at 16 to 32 steps an epoch, up to the original's.
        let fitted = (((train_listings / 32).next_power_of_two()).clamp(1024, 16_384), 1e-3, 5);
        let projection = if self.protocol == Protocol::Original { (16_384, 1e-4, 0) } else { fitted };
        for (encoder, (batch_size, learning_rate, patience)) in
            [(&mut self.projection, projection), (&mut self.attention, fitted)]
        {
            encoder.batch_size.get_or_insert(batch_size);
            encoder.learning_rate.get_or_insert(learning_rate);
            encoder.patience.get_or_insert(patience);
        }
    }
}
