//! CLIP's image tower, and DINOv2.

use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::{
    ModelFiles, map_chunks,
    photo::Preprocessing,
    pretrained::Pretrained,
    text::to_host,
    transformer::{Family, Norm, Shape, Transformer},
};
use crate::{
    Backend, Error, Result,
    kernels::Activation,
    memory::in_halves,
    ops::{Linear, Ops},
};

/// A family's weights outside its layers.
struct Tower {
    family: Family,
    patches: &'static str,
    class_token: &'static str,
    positions: &'static str,
    first_norm: Option<&'static str>,
    last_norm: &'static str,
}

const CLIP: Tower = Tower {
    family: Family {
        layers: "vision_model.encoder.layers",
        qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        expand: "mlp.fc1",
        outputs: ["self_attn.out_proj", "mlp.fc2"],
        norms: ["layer_norm1", "layer_norm2"],
        scales: None,
        norm_first: true,
    },
    patches: "vision_model.embeddings.patch_embedding",
    class_token: "vision_model.embeddings.class_embedding",
    positions: "vision_model.embeddings.position_embedding.weight",
    // The checkpoints spell it so.
    first_norm: Some("vision_model.pre_layrnorm"),
    last_norm: "vision_model.post_layernorm",
};

const DINOV2: Tower = Tower {
    family: Family {
        layers: "encoder.layer",
        qkv: ["attention.attention.query", "attention.attention.key", "attention.attention.value"],
        expand: "mlp.fc1",
        outputs: ["attention.output.dense", "mlp.fc2"],
        norms: ["norm1", "norm2"],
        scales: Some(["layer_scale1.lambda1", "layer_scale2.lambda1"]),
        norm_first: true,
    },
    patches: "embeddings.patch_embeddings.projection",
    class_token: "embeddings.cls_token",
    positions: "embeddings.position_embeddings",
    first_norm: None,
    last_norm: "layernorm",
};

pub(super) struct VisionConfig {
    tower: &'static Tower,
    shape: Shape,
    patch: usize,
    /// The width that CLIP projects to.
    projection: Option<usize>,
    preprocessing: Preprocessing,
}

impl VisionConfig {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let config: Value = files.json("config.json")?;
        let unusable = |cause: String| Error::unusable("config.json", cause);
        let projection = Some(config["projection_dim"].as_u64().unwrap_or(512) as usize);
        let (tower, vision, projection) = match config["model_type"].as_str().unwrap_or_default() {
            "clip" => (&CLIP, &config["vision_config"], projection),
            "clip_vision_model" => (&CLIP, &config, projection),
            "dinov2" if config["use_swiglu_ffn"] == true => {
                return Err(unusable("DINOv2 with SwiGLU layers is not supported".into()));
            }
            "dinov2" => (&DINOV2, &config, None),
            other => {
                return Err(unusable(format!("it is of the kind `{other}`, and image models must be clip or dinov2")));
            }
        };
        let shape = Shape::deserialize(vision).map_err(|error| unusable(error.to_string()))?;
        shape.check()?;
        let (patch, preprocessing) =
            (vision["patch_size"].as_u64().unwrap_or(32) as usize, Preprocessing::read(files)?);
        if !(1..=preprocessing.side).contains(&patch) {
            return Err(unusable("its patches do not fit its images".into()));
        }
        Ok(Self { tower, shape, patch, projection, preprocessing })
    }

    pub fn width(&self) -> usize {
        self.projection.unwrap_or(self.shape.hidden_size)
    }
}

pub struct ImageEncoder {
    ops: Arc<dyn Ops>,
    config: VisionConfig,
    patches: Box<dyn Linear>,
    /// `[1 + patches, width]`. The class token is added into the first row.
    positions: Tensor,
    first_norm: Option<Norm>,
    transformer: Transformer,
    last_norm: Norm,
    projection: Option<Box<dyn Linear>>,
}

impl ImageEncoder {
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let (ops, config) = (backend.ops(), VisionConfig::read(files)?);
        let (tower, width) = (config.tower, config.shape.hidden_size);
        let weights = Pretrained::open(files, "model.safetensors", tower.class_token)?;
        let linear = |name| weights.linear(name).and_then(|(weight, bias)| Ok(ops.linear(&weight, bias.as_ref())?));
        let norm = |name| Norm::load(&ops, &weights, name, &config.shape);
        let stored = weights.tensor(tower.positions)?.reshape(((), width))?;
        let class = (stored.narrow(0, 0, 1)? + weights.tensor(tower.class_token)?.reshape((1, width))?)?;
        let grid = resize_grid(&stored.narrow(0, 1, stored.dim(0)? - 1)?, config.preprocessing.side / config.patch)?;
        Ok(Self {
            patches: linear(tower.patches)?,
            positions: ops.place(&Tensor::cat(&[class, grid], 0)?)?,
            first_norm: tower.first_norm.map(norm).transpose()?,
            transformer: Transformer::load(&ops, &weights, &tower.family, &config.shape)?,
            last_norm: norm(tower.last_norm)?,
            projection: config.projection.map(|_| linear("visual_projection")).transpose()?,
            ops,
            config,
        })
    }

    /// For each file its vector, or why it is no image.
    pub fn embed<E: From<Error> + Send>(
        &self,
        files: &[&[u8]],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<Result<Vec<f32>, String>>, E> {
        let tokens = self.positions.dims()[0];
        let chunks: Vec<_> = files.chunks((self.ops.chunk_tokens() / tokens).max(1)).collect();
        let encode = |files: &&[&[u8]]| {
            let photos: Vec<_> =
                files.par_iter().map(|bytes| self.config.preprocessing.patches(bytes, self.config.patch)).collect();
            let vectors =
                in_halves(&Vec::from_iter(photos.iter().flatten().map(Vec::as_slice)), &|photos| self.encode(photos))?;
            let mut vectors = vectors.chunks_exact(self.config.width());
            Ok(photos
                .into_iter()
                .map(|photo| photo.map(|_| vectors.next().unwrap_or_default().to_vec()))
                .collect::<Vec<_>>())
        };
        Ok(map_chunks(&chunks, &progress, encode)?.concat())
    }

    fn encode(&self, photos: &[&[f32]]) -> Result<Vec<f32>> {
        if photos.is_empty() {
            return Ok(Vec::new());
        }
        let (count, (tokens, width)) = (photos.len(), self.positions.dims2()?);
        let pixels = self.ops.place(&Tensor::from_vec(photos.concat(), (count * (tokens - 1), ()), &Device::Cpu)?)?;
        let patches = self.patches.apply(&pixels, Activation::None, None)?.reshape((count, tokens - 1, width))?;
        let mut x =
            patches.pad_with_zeros(1, 1, 0)?.broadcast_add(&self.positions)?.reshape((count * tokens, width))?;
        if let Some(norm) = &self.first_norm {
            x = norm.apply(&x)?;
        }
        x = self.last_norm.apply(&self.transformer.forward(x, &vec![tokens; count], true, Default::default())?)?;
        if let Some(projection) = &self.projection {
            x = projection.apply(&x, Activation::None, None)?;
        }
        to_host(&x)
    }
}

/// Resamples a square grid of positions, `[side², width]`, as PyTorch's bicubic `interpolate` does.
fn resize_grid(grid: &Tensor, to: usize) -> Result<Tensor> {
    const SHARPNESS: f32 = -0.75;
    let (from, width) = (grid.dim(0)?.isqrt(), grid.dim(1)?);
    let cubic = |distance: f32| match distance.abs() {
        near @ ..=1.0 => ((SHARPNESS + 2.0) * near - (SHARPNESS + 3.0)) * near * near + 1.0,
        far => SHARPNESS * (((far - 5.0) * far + 8.0) * far - 4.0),
    };
    let taps = |target: usize| {
        let centre = (target as f32 + 0.5) * from as f32 / to as f32 - 0.5;
        [-1.0, 0.0, 1.0, 2.0].map(|offset| {
            ((centre.floor() + offset).clamp(0.0, from as f32 - 1.0) as usize, cubic(centre.floor() + offset - centre))
        })
    };
    let (stored, mut resized) = (grid.to_vec2::<f32>()?, vec![0.0; to * to * width]);
    for (at, out) in resized.chunks_exact_mut(width).enumerate() {
        for (row, down) in taps(at / to) {
            for (column, across) in taps(at % to) {
                out.iter_mut().zip(&stored[row * from + column]).for_each(|(out, value)| *out += down * across * value);
            }
        }
    }
    Ok(Tensor::from_vec(resized, (to * to, width), &Device::Cpu)?)
}
