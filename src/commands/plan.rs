//! `twinset plan`: what would run, what is cached, and why.

use anyhow::Result;
use twinset_coordinator::{Explanation, explain};
use twinset_studies::STUDIES;

use super::start::request;
use crate::{
    cli::StudyArgs,
    progress::print,
    session::{Role, Session},
    site::Site,
};

const MOST_REASONS: usize = 20;

pub fn plan(args: StudyArgs, site: &Site) -> Result<()> {
    let request = request(&args)?;
    let Explanation { stages, estimates, compared_with, reasons } =
        Session::open(site, Role::Guest)?.work(move |store| {
            let study = STUDIES.named(&args.study)?;
            explain(store, study, &study.take_in(&request, store)?)
        })?;
    print(format_args!("{:<8}{:>8}{:>8}{:>8}\n", "stage", "tasks", "cached", "to run"));
    for stage in &stages {
        print(format_args!("{:<8}{:>8}{:>8}{:>8}\n", stage.name, stage.total, stage.done, stage.total - stage.done));
    }
    if !estimates.is_empty() {
        print(format_args!("\n{}\n", estimates.join("\n")));
    }
    if reasons.is_empty() {
        return Ok(());
    }
    print(compared_with.map_or("\nWhy:\n".into(), |id| format!("\nWhy, compared with the study {id}:\n")));
    for (reason, tasks) in reasons.iter().take(MOST_REASONS) {
        let others = if tasks.len() > 1 { format!(" (and {} more)", tasks.len() - 1) } else { String::new() };
        print(format_args!("  {}{others}: {reason}\n", tasks[0]));
    }
    if reasons.len() > MOST_REASONS {
        print(format_args!("  and {} more reasons\n", reasons.len() - MOST_REASONS));
    }
    let explained: usize = reasons.iter().map(|(_, tasks)| tasks.len()).sum();
    if let later @ 1.. =
        stages.iter().map(|stage| (stage.total - stage.done) as usize).sum::<usize>().saturating_sub(explained)
    {
        print(format_args!("  {later} later tasks wait for these, and run unless their inputs turn out as before\n"));
    }
    Ok(())
}
