//! The commands that take a study in and go on with it here: `run`, `llm`, `submit`, `fetch` and `embed`.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use twinset_common::{Request, StudyId};
use twinset_studies::{STUDIES, folder_or_hub_name};

use crate::{
    cli::{Device, EmbedArgs, LlmArgs, LocalArgs, ModelArgs, RunArgs, StudyArgs, SubmitArgs},
    output::Destination,
    progress::{print, tell},
    session::{Role, Session},
    site::Site,
    stop::Interrupted,
};

/// A model named in a flag is relative to the working folder, not to the study file.
fn model(name: &str) -> String {
    folder_or_hub_name(name, |path| absolute(path).unwrap_or_else(|_| path.into()))
}

pub fn model_overrides(args: &ModelArgs) -> Value {
    json!({
        "text_model": args.text_model.as_deref().map(model), "image_model": args.image_model.as_deref().map(model),
        "leave_out": args.leave_out, "encoding": args.encoding,
    })
}

pub fn request(args: &StudyArgs) -> Result<Request> {
    let text = |path: &PathBuf| anyhow::Ok(absolute(path)?.to_str().context("a path is not UTF-8")?.to_string());
    let mut overrides = json!({
        "methods": args.methods, "seeds": args.seeds, "protocol": args.protocol,
        "group_sizes": args.groups.group_sizes, "custom_splits": args.groups.no_custom.then_some(false),
        "n_thresholds": args.n_thresholds, "data_dir": args.groups.data_dir.as_ref().map(text).transpose()?,
        "max_rows": args.groups.max_rows, "llm.base_url": args.base_url, "llm.model": args.model, "llm.workers": args.workers,
        "model_dir": args.model_dir.as_ref().or(args.graphs.folders().1.as_ref()).map(text).transpose()?,
        "cross_encoder_model": args.cross_encoder_model.as_deref().map(model),
        "test_path": args.graphs.test_path.as_ref().map(text).transpose()?,
        "train_path": args.graphs.train_path.as_ref().map(text).transpose()?,
        "pretrained_path": args.graphs.pretrained.as_ref().map(text).transpose()?,
    });
    model_overrides(&args.models)
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| overrides[name] = value.clone());
    let beside_the_test_file = || Some(absolute(args.graphs.test_path.as_ref()?).ok()?.parent()?.into());
    let source = args
        .source
        .clone()
        .or(args.groups.data_dir.clone())
        .or_else(beside_the_test_file)
        .context("name a study file or a data folder")?;
    Ok(Request { device: args.device.unwrap_or_default().into(), ..Request::new(source, overrides) })
}

pub fn finish(session: Session, id: StudyId, destination: &Destination) -> Result<()> {
    let (merged, failures) = session.complete(id, |store, merged| destination.write(store, id, merged))?;
    destination.announce(&merged, &failures)
}

pub fn run_here(
    study: &str,
    mut request: Request,
    device: Option<Device>,
    local: LocalArgs,
    destination: Destination,
    site: &Site,
) -> Result<()> {
    let device = device.unwrap_or_default();
    request.device = device.into();
    destination.note_in(&mut request);
    let mut session = Session::open(site, Role::Host { workers: local.local_workers, device })?;
    let id = session.submit(study, request)?;
    finish(session, id, &destination)
}

pub fn run(RunArgs { study, out, local }: RunArgs, site: &Site) -> Result<()> {
    run_here(
        &study.study,
        request(&study)?,
        study.device,
        local,
        Destination::folder(out.or(study.graphs.folders().0))?,
        site,
    )
}

pub fn llm(LlmArgs { modes, run: mut args }: LlmArgs, site: &Site) -> Result<()> {
    args.study.methods.get_or_insert_with(|| modes.iter().map(|mode| format!("llm-{mode}")).collect());
    run(args, site)
}

pub fn submit(SubmitArgs { study, wait, out }: SubmitArgs, site: &Site) -> Result<()> {
    let (folder, mut request) =
        (wait.then(|| Destination::folder(out.or(study.graphs.folders().0))).transpose()?, request(&study)?);
    folder.iter().for_each(|folder| folder.note_in(&mut request));
    let mut session = Session::open(site, Role::Guest)?;
    let id = session.submit(&study.study, request)?;
    session.store.enqueue(id)?;
    let Some(folder) = folder else {
        print(format_args!("{id}\n"));
        return Ok(());
    };
    tell(format_args!("Queued as {id}."));
    finish(session, id, &folder).map_err(|error| match error.is::<Interrupted>() {
        true => error.context(format!("No longer waiting. The study stays queued; `twinset cancel {id}` stops it.")),
        false => error,
    })
}

/// Gives the models' names.
pub fn fetch_models(session: &Session, study: &str, request: &Request) -> Result<Vec<String>> {
    let (study, request) = (study.to_string(), request.clone());
    session.work(move |store| store.safe_from_collection(|| STUDIES.named(&study)?.fetch(&request, store)))
}

pub fn fetch(args: StudyArgs, site: &Site) -> Result<()> {
    let models = fetch_models(&Session::open(site, Role::Guest)?, &args.study, &request(&args)?)?;
    models.iter().for_each(|model| print(format_args!("{model}\n")));
    tell(if models.is_empty() {
        "The study needs no pretrained model."
    } else {
        "Workers can now get these from the store."
    });
    Ok(())
}

pub fn embed(args: EmbedArgs, site: &Site) -> Result<()> {
    let overrides = json!({ "column": args.column, "model": model(&args.model), "encoding": args.encoding });
    let destination = Destination::files([("vectors.npy", &args.out)])?;
    run_here("embed", Request::new(args.table, overrides), Some(args.device), args.local, destination, site)
}
