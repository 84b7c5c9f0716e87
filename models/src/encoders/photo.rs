//! From an image file to the pixels that a vision model expects.

use std::io::Cursor;

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage, codecs::jpeg::JpegEncoder};
use serde::Deserialize;

use super::ModelFiles;
use crate::{Error, Result};

const FILE: &str = "preprocessor_config.json";

/// More than any phone's usual photo. An image with 16 bits a channel may have only half as many.
const MOST_PIXELS: u64 = 120_000_000;

/// The decoder would fill the rest of such a file with grey. Its segments are skipped up to the picture itself, since they
/// may hold a whole thumbnail.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return false };
    while let [0xff, 0xc0..=0xd9 | 0xdb..=0xfe, high, low, ..] = rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == b"\xff\xd9")
}

/// The picture that a person sees: turned as its EXIF says, with transparency on white.
fn decode(bytes: &[u8]) -> Result<RgbImage, Box<dyn std::error::Error>> {
    if bytes.is_empty() || is_cut_off_jpeg(bytes) {
        return Err("the file is empty or cut off".into());
    }
    let format = image::guess_format(bytes).map_err(|_| "it is no JPEG, PNG, WebP or GIF; it may be a web page")?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if (u64::from(width) * u64::from(height)).max(decoder.total_bytes() / 4) > MOST_PIXELS {
        return Err(
            format!("its {width} × {height} pixels are past the limit of {} million", MOST_PIXELS / 1_000_000).into()
        );
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    if !image.has_alpha() {
        return Ok(image.into_rgb8());
    }
    let image = image.into_rgba8();
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}

/// A small JPEG of an image file, or `None` if it cannot be read.
pub fn thumbnail(bytes: &[u8], side: u32) -> Option<Vec<u8>> {
    let mut jpeg = Vec::new();
    let small = DynamicImage::from(decode(bytes).ok()?).thumbnail(side, side);
    small.write_with_encoder(JpegEncoder::new_with_quality(&mut jpeg, 80)).ok().map(|()| jpeg)
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Size {
    Side(u32),
    Shortest { shortest_edge: u32 },
    Exact { height: u32, width: u32 },
}

#[derive(Deserialize)]
struct Stated {
    size: Size,
    crop_size: Size,
    image_mean: [f32; 3],
    image_std: [f32; 3],
    resample: Option<u8>,
    rescale_factor: Option<f32>,
    do_resize: Option<bool>,
    do_center_crop: Option<bool>,
    do_rescale: Option<bool>,
    do_normalize: Option<bool>,
}

/// Resize, crop the centre, normalise: what `transformers` does for CLIP and DINOv2.
pub struct Preprocessing {
    size: Size,
    /// The side of the square crop.
    pub side: usize,
    filter: FilterType,
    /// Each channel's model input for each byte value.
    levels: [[f32; 256]; 3],
}

impl Preprocessing {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let stated: Stated = files.json(FILE)?;
        let (side, other_side) = match stated.crop_size {
            Size::Side(side) | Size::Shortest { shortest_edge: side } => (side, side),
            Size::Exact { height, width } => (height, width),
        };
        let shortest = match stated.size {
            Size::Side(side) | Size::Shortest { shortest_edge: side } => side,
            Size::Exact { height, width } => height.min(width),
        };
        let switches = [stated.do_resize, stated.do_center_crop, stated.do_rescale, stated.do_normalize];
        if switches.contains(&Some(false)) || side != other_side || side == 0 || side > shortest {
            return Err(Error::unusable(
                FILE,
                "it must resize, crop a square out of the centre, rescale and normalise",
            ));
        }
        let filter = match stated.resample.unwrap_or(3) {
            2 => FilterType::Bilinear,
            3 => FilterType::CatmullRom,
            other => return Err(Error::unusable(FILE, format!("resampling filter {other} is not supported"))),
        };
        let factor = stated.rescale_factor.unwrap_or(1.0 / 255.0);
        let levels = [0, 1, 2].map(|channel| {
            std::array::from_fn(|byte| (byte as f32 * factor - stated.image_mean[channel]) / stated.image_std[channel])
        });
        Ok(Self { size: stated.size, side: side as usize, filter, levels })
    }

    /// The crop cut into squares, as `[patches, channel × row × column]`; or why the file is no image.
    pub fn patches(&self, bytes: &[u8], patch: usize) -> Result<Vec<f32>, String> {
        let crop = self.crop(&decode(bytes).map_err(|error| error.to_string())?).map_err(|error| error.to_string())?;
        let (pixels, across) = (crop.pixels(), self.side / patch);
        let mut values = Vec::with_capacity(3 * pixels.len());
        for corner in (0..across * across).map(|at| (at / across * self.side + at % across) * patch) {
            for (channel, levels) in self.levels.iter().enumerate() {
                for row in 0..patch {
                    values.extend(
                        pixels[corner + row * self.side..][..patch]
                            .iter()
                            .map(|pixel| levels[usize::from(pixel.0[channel])]),
                    );
                }
            }
        }
        Ok(values)
    }

    /// Resamples only what the crop keeps, so that a very long image needs no very long copy.
    fn crop(&self, image: &RgbImage) -> Result<TypedImage<'static, U8x3>, Box<dyn std::error::Error>> {
        let source = [image.width(), image.height()].map(f64::from);
        let resized = match self.size {
            Size::Exact { height, width } => [width, height].map(f64::from),
            Size::Side(edge) | Size::Shortest { shortest_edge: edge } => {
                source.map(|length| (f64::from(edge) * length / source[0].min(source[1])).floor())
            }
        };
        let side = self.side as f64;
        let [(left, width), (top, height)] = [0, 1].map(|axis| {
            let (scale, start) = (source[axis] / resized[axis], ((resized[axis] - side) / 2.0).floor());
            (start * scale, (side * scale).min(source[axis] - start * scale))
        });
        // Across first and then down, rounding to bytes in between, exactly as Pillow does it: DINOv2
        // notices the other order. The first pass keeps only the rows that the second can reach.
        let reach = (2.0 * height / side).max(2.0) + 1.0;
        let (first, last) = ((top - reach).floor().max(0.0), (top + height + reach).ceil().min(source[1]));
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(self.filter));
        let whole = TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), image)?;
        let mut band = TypedImage::<U8x3>::new(self.side as u32, (last - first) as u32);
        let (mut crop, mut resizer) = (TypedImage::new(self.side as u32, self.side as u32), Resizer::new());
        resizer.resize_typed(&whole, &mut band, &options.crop(left, first, width, last - first))?;
        resizer.resize_typed(&band, &mut crop, &options.crop(0.0, top - first, side, height.min(last - top)))?;
        Ok(crop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_saving_gives_the_picture_that_a_person_sees() {
        let files = Vec::from_iter(std::fs::read_dir("tests/fixtures/saved_photos").unwrap().flatten());
        assert_eq!(files.len(), 8);
        for file in files {
            let picture = decode(&std::fs::read(file.path()).unwrap()).unwrap();
            let [left, right] = [4, 28].map(|x| picture.get_pixel(x, 8).0);
            assert!(picture.dimensions() == (32, 16) && left.iter().all(|value| *value < 8), "{file:?}");
            assert!(right.iter().all(|value| *value > 247), "{file:?}");
        }
    }

    #[test]
    fn a_broken_or_oversized_file_is_refused_with_its_cause() {
        let jpeg = std::fs::read("tests/fixtures/photos/large.jpg").unwrap();
        let mut huge = std::fs::read("tests/fixtures/saved_photos/gif.jpg").unwrap();
        huge[6..10].fill(0xff);
        for (bytes, cause) in
            [(&jpeg[..jpeg.len() - 20], "cut off"), (b"", "empty"), (b"<html>", "web page"), (&huge, "limit")]
        {
            assert!(decode(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
