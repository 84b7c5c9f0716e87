//! The overview as Prometheus metrics.

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::Overview;

type Labels = Vec<(&'static str, String)>;

impl Overview {
    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("twinset");
        let totals = self.totals;
        for (name, help, count) in [
            ("commits", "Tasks committed under this coordinator", totals.commits),
            ("checkpoints", "Checkpoints saved under this coordinator", totals.checkpoints),
            ("failed_attempts", "Attempts that failed and were counted", totals.failed_attempts),
            ("tasks_given_up", "Tasks that failed for good", totals.tasks_given_up),
        ] {
            registry.register(name, help, ConstCounter::new(count));
        }
        let mut gauges = |name, help| {
            let family = Family::<Labels, Gauge>::default();
            registry.register(name, help, family.clone());
            move |labels: Labels, value: u64| family.get_or_create(&labels).set(value as i64)
        };
        let (workers, slots) = (gauges("workers", "Connected workers"), gauges("slots", "Their slots"));
        for (device, gpu) in [("cpu", false), ("cuda", true)] {
            let these = || self.workers.values().filter(|worker| worker.gpu == gpu);
            let labels = |more: Labels| [vec![("device", device.into())], more].concat();
            let busy: u64 = these().map(|worker| worker.tasks.len() as u64).sum();
            let all: u64 = these().map(|worker| u64::from(worker.slots)).sum();
            workers(labels(Vec::new()), these().count() as u64);
            slots(labels(vec![("state", "busy".into())]), busy);
            slots(labels(vec![("state", "free".into())]), all.saturating_sub(busy));
        }
        let tasks = gauges("tasks", "The tasks of the studies under way");
        let queued = gauges("queued_tasks", "Tasks that wait for nothing but a worker");
        let left = gauges("seconds_left", "An estimate of the time until a study ends");
        for (id, study) in &self.studies {
            let labels = |more: Labels| [vec![("study", id.to_string())], more].concat();
            for stage in &study.stages {
                let to_do = stage.total.saturating_sub(stage.done + stage.failed);
                for (state, count) in [("done", stage.done), ("failed", stage.failed), ("to_do", to_do)] {
                    tasks(labels(vec![("stage", stage.name.clone()), ("state", state.into())]), count.into());
                }
            }
            queued(
                labels(Vec::new()),
                self.backlog.get(id).map_or(0, |backlog| backlog.cpu + backlog.gpu + backlog.llm) as u64,
            );
            study.seconds_left.map(|seconds| left(labels(Vec::new()), seconds));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        encode(&mut text, &registry).ok();
        text
    }
}
