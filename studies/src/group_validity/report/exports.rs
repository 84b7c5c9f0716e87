//! The result folder's smaller tables.

use twinset_common::{Failure, TaskContext};
use twinset_toolkit::export::Csv;

use super::evidence::{Evidence, read_groups};
use crate::group_validity::names::Method;

pub fn write(context: &dyn TaskContext, evidence: &Evidence) -> Result<(), Failure> {
    context.write("thresholds.csv", thresholds(evidence)?)?;
    if !evidence.curves.is_empty() {
        context.write("training.csv", training(evidence)?)?;
    }
    if evidence.runs.contains_key(&Method::Attention) {
        context.write("attention_weights.csv", attention(evidence)?)?;
    }
    if !evidence.unreadable.is_empty() {
        let mut csv = Csv::new(["itemId", "cause"])?;
        evidence.unreadable.iter().try_for_each(|(id, cause)| csv.row([id, cause]))?;
        context.write("unreadable_images.csv", csv.finish()?)?;
    }
    for set in &evidence.params.sampled {
        let (groups, labels) = read_groups(context, *set)?;
        let mut csv = Csv::new((1..=set.split.size()).map(|number| format!("item{number}")).chain(["label".into()]))?;
        for (group, label) in groups.iter().zip(labels) {
            csv.row(group.iter().map(|member| member.of(&evidence.ids).as_str()).chain([if label {
                "1"
            } else {
                "0"
            }]))?;
        }
        context.write(&format!("groups/{set}.csv"), csv.finish()?)?;
    }
    Ok(())
}

fn thresholds(evidence: &Evidence) -> Result<Vec<u8>, Failure> {
    let mut csv = Csv::new(["method", "split", "seed", "threshold", "tuned_on", "tuning_f1"])?;
    for (method, runs) in evidence.runs.iter().filter(|(method, _)| !method.is_llm()) {
        for (at, split) in evidence.params.splits.iter().enumerate() {
            let tuning = evidence.params.protocol.tuning(*method, *split);
            for (seed, run) in runs {
                let (threshold, f1) =
                    (run.splits[at].threshold.to_string(), format!("{:.6}", run.splits[at].tuning_f1));
                csv.row([method.to_string(), split.to_string(), seed.to_string(), threshold, tuning.to_string(), f1])?;
            }
        }
    }
    Ok(csv.finish()?)
}

fn training(evidence: &Evidence) -> Result<Vec<u8>, Failure> {
    let mut csv = Csv::new(["method", "network", "seed", "epoch", "train_loss", "val_loss"])?;
    for ((method, network), curves) in &evidence.curves {
        for (seed, curve) in curves {
            for (number, epoch) in (1u32..).zip(curve) {
                let val_loss = epoch.val_loss.map(|loss| loss.to_string()).unwrap_or_default();
                csv.row([
                    method.to_string(),
                    network.to_string(),
                    seed.to_string(),
                    number.to_string(),
                    epoch.train_loss.to_string(),
                    val_loss,
                ])?;
            }
        }
    }
    Ok(csv.finish()?)
}

fn attention(evidence: &Evidence) -> Result<Vec<u8>, Failure> {
    let modalities = evidence.params.modalities.iter().map(|(name, _)| name.as_str());
    let mut csv = Csv::new(["seed", "itemId"].into_iter().chain(modalities))?;
    for (seed, run) in &evidence.runs[&Method::Attention] {
        for (id, weights) in
            evidence.test_ids().iter().zip(run.attention.chunks_exact(evidence.params.modalities.len()))
        {
            csv.row(
                [seed.to_string(), id.clone()].into_iter().chain(weights.iter().map(|weight| format!("{weight:.5}"))),
            )?;
        }
    }
    Ok(csv.finish()?)
}
