//! `twinset gc`. It runs in the store's coordinator, which this command becomes if there is none.

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use twinset_common::Tally;
use twinset_coordinator::Collection;
use twinset_proto::{Code, CollectRequest};

use crate::{
    cli::{Device, GcArgs},
    progress::print,
    session::{Role, Session},
    site::Site,
};

pub fn collect(GcArgs { older_than, forget, dry_run }: GcArgs, site: &Site) -> Result<()> {
    let mut session = Session::on(site.existing_store()?, site, Role::Host { workers: Some(0), device: Device::Cpu });
    let request = CollectRequest { older_than_seconds: older_than.as_secs(), forget, dry_run };
    let answer = loop {
        let is_answer = |answer: &Result<_, twinset_proto::Status>| {
            answer.as_ref().err().is_none_or(|status| status.code() == Code::Aborted)
        };
        match session.call(async |mut client| Some(client.collect(request).await).filter(is_answer))? {
            Some(answer) => break answer.map_err(|status| anyhow!("{}", status.message()))?,
            None => session.tell_of_waiting(),
        }
    };
    let Collection { collected, unfinished, recent, old, forgotten } = serde_json::from_str(&answer.into_inner().text)?;
    let amount = |tally: Tally| format!("{} in {} objects", ByteSize(tally.bytes).display().si(), tally.objects);
    let (removed, kept) = (amount(collected.removed), amount(collected.kept));
    print(if dry_run {
        format!("Would remove {removed}, and keep {kept}.\n")
    } else {
        format!("Removed {removed}, and kept {kept}.\n")
    });
    print(format_args!(
        "Studies that keep all that they use: {unfinished} unfinished, {recent} that ended within {older_than}.\n"
    ));
    print(format_args!("Studies that keep only their result folders: {old}. Forgotten: {forgotten}.\n"));
    Ok(())
}
