//! `twinset slurm`: leaves an order in the store, and queues a coordinator job to see it through.

use std::{
    env,
    path::{Path, PathBuf, absolute},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use twinset_common::{Digest, Request, Store, StudyId, Submission};
use twinset_coordinator::slurm::{Chain, Launch, Order, Report, Settings, Slurm};
use twinset_toolkit::settings::Source;

use super::start::{fetch_models, request};
use crate::{
    cli::{Device, SlurmArgs},
    output::Destination,
    progress::{print, tell},
    session::{self, Role, Session},
    site::Site,
};

/// A small catalog is taken in here, so that a fault in it shows at once. A large one is left to the job.
const INTAKE_HERE: Duration = Duration::from_secs(25);

struct Scripts {
    coordinator: String,
    worker: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Submitting {
    Usual,
    DryRun,
    /// Only ask Slurm whether it would accept the jobs.
    Trial,
    IntakeInJob,
}

pub fn launch(SlurmArgs { study, out, dry_run, intake_in_job }: SlurmArgs, site: &Site) -> Result<()> {
    let how = match (dry_run, intake_in_job) {
        (true, _) => Submitting::DryRun,
        (_, true) => Submitting::IntakeInJob,
        _ => Submitting::Usual,
    };
    order(
        &study.study,
        request(&study)?,
        study.device,
        how,
        || Destination::folder(out.or(study.graphs.folders().0)),
        site,
    )
}

pub fn order(
    study: &str,
    mut request: Request,
    device: Option<Device>,
    how: Submitting,
    claim: impl FnOnce() -> Result<Destination>,
    site: &Site,
) -> Result<()> {
    let (start, dry_run) = (Instant::now(), how == Submitting::DryRun);
    let source = Source::at(&request.source, None)?;
    let mut settings: Settings = source.table("slurm")?;
    for path in [&mut settings.image, &mut settings.cuda_binary].into_iter().flatten() {
        *path = source.resolve(path);
        ensure!(dry_run || path.exists(), "in [slurm]: there is no {}", path.display());
    }
    let cuda = device.map_or(settings.gpu_count()? > 0, |device| device == Device::Cuda);
    ensure!(!cuda || settings.gpu_count()? > 0, "--device cuda needs `gpus` under [slurm] in the study file");
    if dry_run {
        let (store, chain) = place(site)?;
        let Scripts { coordinator, worker } = scripts(&settings, &store, &chain, cuda, false)?;
        print(format_args!("# The coordinator's job, which queues its own successor:\n{coordinator}\n"));
        print(format_args!("# A worker job, of which it asks for up to {}:\n{worker}", settings.max_jobs));
        return Ok(());
    }

    let (destination, session) = (claim()?, Session::open(site, Role::Guest)?);
    let ((location, chain), slurm, store) = (place(site)?, Slurm(site.runtime.clone()), &session.store);
    let version = env!("CARGO_PKG_VERSION").to_string();
    if let Some((id, other)) = Order::open(store)?.into_iter().find(|(_, order)| order.version != version) {
        bail!(
            "the study {id} runs on Twinset {}, and versions do not mix; wait for it, cancel it, or use another store",
            other.version
        );
    }
    let Scripts { coordinator, worker } = scripts(&settings, &location, &chain, cuda, true)?;
    let pool = format!("{:.6}", Digest::of(&worker));
    // A rejected script must not replace the one that a running chain uses.
    let draft = chain.folder.join("draft.sbatch");
    for (role, script) in [("worker", &worker), ("coordinator", &coordinator)] {
        chain.write(&draft, script.as_bytes())?;
        slurm
            .check(&draft, &chain.name)
            .with_context(|| format!("the {role} job was not accepted (see {})", draft.display()))?;
    }
    std::fs::remove_file(draft).ok();
    if how == Submitting::Trial {
        return Ok(());
    }

    (request.source, request.study_file) = (absolute(&request.source)?, Some(source.text));
    request.device = if cuda { Device::Cuda } else { Device::Cpu }.into();
    destination.note_in(&mut request);
    let limit = (how != Submitting::IntakeInJob).then_some(start + INTAKE_HERE);
    let (id, submission) = submit(&session, study, &request, limit)?;
    let order = Order { request, chain: chain.clone(), pool, limits: settings.limits(cuda)?, version, closed: false };
    check_means(&order, &submission)?;
    chain.write(&chain.worker_script(&order.pool), worker.as_bytes())?;
    chain.write(&chain.coordinator_script(), coordinator.as_bytes())?;
    place_order(store, id, &order, &submission)?;
    let job = chain.renew(&slurm).or_else(|error| {
        store.cancel(id, Some(&error.to_string()))?;
        store.remove_slurm_order(id)?;
        Err(error)
    })?;

    print(format_args!("{id}\n"));
    if submission.brief.is_null() {
        tell("The job will take the data in; leave its files as they are until `twinset status` lists tasks.");
    }
    tell(format_args!(
        "Queued, with the coordinator job {job}. You can log out; `twinset status` shows how far it is."
    ));
    tell(format_args!("Results will go to {destination}, and logs to {}.", chain.folder.display()));
    destination.keep();
    Ok(())
}

/// The store as a job names it, and its chain.
fn place(site: &Site) -> Result<(PathBuf, Chain)> {
    let real = |path: &Path| path.canonicalize().or_else(|_| absolute(path));
    if let Some(url) = site.location.to_str().filter(|location| location.starts_with("s3://")) {
        let endpoint = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL"].map(|name| env::var(name).unwrap_or_default()).concat();
        let name = Chain::name_for(format!("{endpoint}{}", url.trim_end_matches('/')).as_ref());
        return Ok((url.into(), Chain { folder: real(".".as_ref())?.join(".twinset-jobs").join(&name), name }));
    }
    let store = real(&site.location)?;
    Ok((store.clone(), Chain { name: Chain::name_for(&store), folder: store.join("jobs") }))
}

fn scripts(settings: &Settings, store: &Path, chain: &Chain, cuda: bool, copy_binaries: bool) -> Result<Scripts> {
    let binary = chain.pin(&env::current_exe()?, copy_binaries)?;
    let worker_binary = match (&settings.cuda_binary, &settings.image) {
        (Some(cuda_binary), _) if cuda => Some(chain.pin(cuda_binary, copy_binaries)?),
        (_, Some(_)) if cuda => None,
        _ if cuda && !cfg!(feature = "cuda") && copy_binaries => {
            bail!(
                "GPU workers need a CUDA build of Twinset: set `image` or `cuda_binary` under [slurm], or give --device cpu"
            )
        }
        _ => Some(binary.clone()),
    };
    let launch = Launch { settings, chain, store, binary: &binary, worker_binary: worker_binary.as_deref(), cuda };
    Ok(Scripts { coordinator: launch.coordinator_script()?, worker: launch.worker_script()? })
}

/// The brief is null if the inputs were not taken in by `limit`.
fn submit(session: &Session, study: &str, request: &Request, limit: Option<Instant>) -> Result<(StudyId, Submission)> {
    // Compute nodes may have no internet. This also checks the settings.
    let (fetched, id, time) = (fetch_models(session, study, request), StudyId::random(), SystemTime::now());
    if let Some(limit) = limit {
        let (study, request, left) =
            (study.to_string(), request.clone(), limit.saturating_duration_since(Instant::now()));
        let take_in = move |store: &Store| session::submit(store, id, &study, &request, time);
        // If that succeeds, a model that could not be fetched was not needed.
        if let Some(submission) = session.within(left.max(INTAKE_HERE / 5), take_in)? {
            return Ok((id, submission));
        }
    }
    fetched?;
    let submission = Submission { study: study.into(), brief: serde_json::Value::Null, time };
    session.store.submit(id, &submission)?;
    Ok((id, submission))
}

/// Fails if the study would wait for ever for a GPU.
pub fn check_means(order: &Order, Submission { study, brief, .. }: &Submission) -> Result<()> {
    let needs_gpu = twinset_studies::STUDIES.named(study).is_ok_and(|study| study.needs_own_server(brief));
    ensure!(
        !needs_gpu || order.limits.gpus > 0,
        "the language model's server needs `gpus` under [slurm], or give --base-url"
    );
    Ok(())
}

fn place_order(store: &Store, id: StudyId, order: &Order, submission: &Submission) -> Result<()> {
    let open = Order::open(store)?;
    if open.is_empty() {
        store.put_slurm_report(&Report {
            chain: order.chain.clone(),
            lines: vec!["the coordinator job is starting".into()],
        })?;
    }
    // The same study again, with other Slurm settings, must not keep both kinds of job.
    for (earlier, old) in open {
        if (&old.request.out, &old.request.files) == (&order.request.out, &order.request.files) {
            // Whichever ended last would write over the other's results.
            tell(format_args!("This replaces the study {earlier}, whose results had the same place."));
            store.cancel(earlier, None)?;
            Order::close(store, earlier)?;
        } else if old.request.source == order.request.source && old.request.device == order.request.device {
            store.put_slurm_order(earlier, &Order { request: old.request, ..order.clone() })?;
        }
    }
    order.chain.set_setbacks(&order.pool, 0)?;
    order.chain.set_fruitless_starts(0)?;
    store.put_slurm_order(id, order)?;
    if !submission.brief.is_null() {
        store.enqueue(id)?;
    }
    Ok(())
}
