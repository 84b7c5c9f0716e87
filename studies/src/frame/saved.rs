//! A framed study's model file: what it is, its format's number, and then the model.

use serde::{Serialize, de::DeserializeOwned};
use twinset_common::{Digest, Failure};

pub trait Saved {
    const WHAT: &str;
    const FORMAT: u32;
}

/// Where a run's models are, within the folder `models`.
pub fn folder(method: impl Serialize, seed: u32) -> String {
    format!("{}/seed_{seed}", super::name_of(method))
}

pub fn write<T: Saved + Serialize>(model: &T) -> Result<Vec<u8>, Failure> {
    let body = postcard::to_vec(model)?;
    Ok([postcard::to_vec(&(T::WHAT, T::FORMAT, Digest::of(&body)))?, body].concat())
}

pub fn read<T: Saved + DeserializeOwned>(file: &[u8]) -> Result<T, Failure> {
    let head = postcard::take_from_bytes::<(&str, u32)>(file).ok().filter(|((what, _), _)| *what == T::WHAT);
    let ((_, format), rest) = head.ok_or_else(|| Failure::permanent(format!("it is no {}", T::WHAT)))?;
    if format > T::FORMAT {
        return Err(Failure::permanent(format!(
            "it has format {format}, and this version of Twinset reads up to {}; upgrade Twinset",
            T::FORMAT
        )));
    }
    match postcard::take_from_bytes::<Digest>(rest) {
        Ok((digest, body)) if digest == Digest::of(body) => Ok(postcard::from_bytes(body)?),
        _ => Err(Failure::permanent("it is damaged or cut short")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Model<const FORMAT: u32>(u32);

    impl<const FORMAT: u32> Saved for Model<FORMAT> {
        const WHAT: &str = "test model";
        const FORMAT: u32 = FORMAT;
    }

    #[test]
    fn a_newer_a_damaged_and_a_foreign_file_are_each_refused_by_name() {
        let (file, refusal) =
            (write(&Model::<1>(7)).unwrap(), |file: &[u8]| read::<Model<1>>(file).unwrap_err().to_string());
        assert_eq!(read(&file), Ok(Model::<1>(7)));
        assert!(refusal(&write(&Model::<2>(7)).unwrap()).contains("upgrade Twinset"));
        assert!(refusal(&[&file[..file.len() - 1], &[8]].concat()).contains("damaged"));
        assert_eq!(refusal(b"id,text"), "it is no test model");
    }
}
