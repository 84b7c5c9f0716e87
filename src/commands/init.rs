//! `twinset init`: a commented study file for a data folder.

use std::{fs::File, io::Write, path::absolute};

use anyhow::{Context, Error, Result, ensure};
use twinset_studies::STUDIES;

use crate::{
    cli::InitArgs,
    progress::{print, tell},
};

pub fn init(InitArgs { folder, study, out, encoding }: InitArgs) -> Result<()> {
    ensure!(folder.is_dir(), "{} is no folder", folder.display());
    let studies = study
        .map_or(Ok(STUDIES.0.to_vec()), |name| STUDIES.named(&name).map(|study| vec![study]))
        .map_err(Error::msg)?;
    let mut drafts =
        studies.iter().map(|study| study.draft(&folder, &encoding).map(|draft| Some((study.name(), draft?))));
    let (name, draft) = drafts
        .find_map(Result::transpose)
        .with_context(|| {
            format!(
                "{} holds no data that is laid out for a study; a table of listings must be named items.csv",
                folder.display()
            )
        })?
        .map_err(Error::msg)?;
    let file = out.clone().unwrap_or_else(|| folder.join("study.toml"));
    let data_dir =
        out.map(|_| anyhow::Ok(format!("data_dir = {}\n", serde_json::to_string(&absolute(&folder)?)?))).transpose()?;
    let text = format!(
        "# Settings for `twinset run --study {name}`, which docs/{name}.md explains.\n\
         # A line that begins with `#` shows a default; remove that sign to change it.\n\n{}{draft}",
        data_dir.unwrap_or_default()
    );
    let written = File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes()));
    written
        .with_context(|| format!("cannot write {}; no file is replaced, and --out names another", file.display()))?;
    print(format_args!("{}\n", file.display()));
    tell(format_args!("Look it over, and then: twinset run {} --study {name}", file.display()));
    Ok(())
}
