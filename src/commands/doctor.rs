//! `twinset doctor`: tries each thing that a study needs, and says how to mend what fails.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use twinset_common::{Request, Store};
use twinset_coordinator::slurm::Settings;
use twinset_studies::{STUDIES, cpu_name, gpu_name};
use twinset_toolkit::settings::Source;

use super::{
    slurm::{self, Submitting},
    start::request,
};
use crate::{
    cli::{Device, StudyArgs},
    output::Destination,
    progress::print,
    session::{Role, Session},
    site::Site,
};

#[derive(Default)]
struct Findings {
    faults: usize,
}

impl Findings {
    fn note(&mut self, what: &str, found: Result<String>, mend: &str) {
        match found {
            Ok(found) => print(format_args!("ok    {what}: {found}\n")),
            Err(cause) => {
                self.faults += 1;
                print(format_args!("FAIL  {what}: {cause:#}\n      To mend it, {mend}.\n"));
            }
        }
    }
}

pub fn doctor(args: StudyArgs, site: &Site) -> Result<()> {
    let (study, request, mut findings) =
        (STUDIES.named(&args.study).map_err(anyhow::Error::msg)?, request(&args)?, Findings::default());
    findings.note("processor", Ok(cpu_name()), "");
    let store = site.store().and_then(|store| Ok(store.put_blob(&b"written by twinset doctor"[..]).map(|_| store)?));
    let verdict = store.as_ref().map(|_| format!("{} can be written", site.location.display()));
    let mend = "give --store a folder that you may write, or for S3 check the bucket and the AWS_ variables";
    findings.note("store", verdict.map_err(|error| anyhow!("{error:#}")), mend);

    // The rest is still worth knowing if the store is not there.
    let session = Session::on(store.unwrap_or_else(|_| Store::in_memory(site.runtime.clone())), site, Role::Guest);
    let (asked, before) = (request.clone(), findings.faults);
    for check in session.work(move |store| Ok(study.check(&asked, store)))? {
        findings.note(&check.what, check.found.map_err(|failure| anyhow!("{failure}")), check.mend);
    }
    if findings.faults == before {
        let asked = request.clone();
        let read = session.work(move |store| study.take_in(&asked, store)).map(|_| "it can be read".into());
        findings.note("data", read, "correct the file that is named, or map its columns; `twinset init` drafts that");
    }
    let source = Source::at(&request.source, None).ok();
    match source.filter(|source| source.has_table("slurm")) {
        Some(source) => check_cluster(&args, request, &source, site, &mut findings),
        None if args.device == Some(Device::Cuda) => {
            let mend = "use a binary from deploy/cargo-cuda.sh on a machine where nvidia-smi lists a GPU";
            findings.note("GPU", gpu_name().map_err(Into::into), mend);
        }
        None => print("      No GPU and no cluster were asked for, by --device cuda or by [slurm].\n"),
    }
    ensure!(findings.faults == 0, "{} of the checks failed", findings.faults);
    Ok(())
}

fn check_cluster(args: &StudyArgs, request: Request, source: &Source, site: &Site, findings: &mut Findings) {
    let nowhere = || Ok(Destination::Files(Default::default()));
    let trial = slurm::order(&args.study, request, args.device, Submitting::Trial, nowhere, site);
    let mend =
        "run this on a login node, and compare [slurm] with `sinfo`; `twinset slurm --dry-run` prints the scripts";
    findings.note("Slurm", trial.map(|()| "it would accept the jobs, with the GPUs that they ask for".into()), mend);
    if let Ok(Settings { image: Some(image), setup, .. }) = source.table("slurm") {
        // As a job does it: `setup` may be what puts Apptainer on the path.
        let script = format!("set -e\n{}\napptainer inspect \"$0\"", setup.join("\n"));
        let ran = Command::new("bash").args(["-c", &script]).arg(source.resolve(&image)).stdin(Stdio::null()).output();
        let found = ran.context("cannot run bash").and_then(|ran| {
            ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr).trim());
            Ok(format!("it reads {}", image.display()))
        });
        findings.note(
            "Apptainer",
            found,
            "load it under `setup` in [slurm], and build the image as deploy/README.md says",
        );
    }
}
