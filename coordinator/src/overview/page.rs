//! The overview as a page that reloads itself and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Matrix, Overview, Run, StudyView};

impl Overview {
    pub fn page(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="refresh" content="3";
                    title { "Twinset" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "Twinset" }
                    @if !self.slurm.is_empty() { h2 { "Slurm" } (list(&self.slurm)) }
                    h2 { "Workers" }
                    (self.workers_table())
                    @if self.studies.is_empty() { p { "No study is under way." } }
                    @for (id, view) in &self.studies { h2 { (view.study) " " small { (id) } } (study(view)) }
                }
            }
        };
        page.into_string()
    }

    fn workers_table(&self) -> Markup {
        html! {
            @if self.workers.is_empty() { p { "None has joined." } } @else { table {
                tr { th { "worker" } th { "Slurm job" } th { "device" } th { "slots" } th { "tasks" } }
                @for worker in self.workers.values() { tr {
                    td { (worker.name) }
                    td { (worker.slurm_job.as_deref().unwrap_or_default()) }
                    td { @if worker.gpu { "GPU" } @else { "CPU" } }
                    td { (worker.tasks.len()) " of " (worker.slots) }
                    td { @for task in &worker.tasks { div { progress value=(task.fraction) {} " " (task.label) } } }
                } }
            } }
        }
    }
}

fn list(lines: &[String]) -> Markup {
    html! { ul { @for line in lines { li { (line) } } } }
}

fn study(view: &StudyView) -> Markup {
    html! {
        p { (view.time_left().unwrap_or("No estimate of the time left yet.".into())) }
        table { @for stage in &view.stages { tr {
            th { (stage.name) }
            td { progress value=((stage.done + stage.failed) as f32 + stage.running) max=(stage.total) {} }
            td { (stage.done) " of " (stage.total) " tasks" @if stage.failed > 0 { ", " (stage.failed) " failed" } }
        } } }
        @if !view.failures.is_empty() { h3 { "Failed" } div.failed { (list(&view.failures)) } }
        @if !view.retries.is_empty() { h3 { "Tried again" } (list(&view.retries)) }
        @if !view.matrix.rows.is_empty() { (matrix(&view.matrix)) }
    }
}

fn matrix(Matrix { caption, columns, rows }: &Matrix) -> Markup {
    let span = columns.len();
    html! {
        h3 { (caption) }
        table {
            tr { th {} @for column in columns { th { (column) } } }
            @for (label, run) in rows { tr {
                th { (label) }
                @match run {
                    Run::Done(figures) => @for at in 0..span {
                        td.done { (figures.get(at).map_or("done".into(), |figure| format!("{figure:.3}"))) }
                    },
                    Run::Running { task, fraction } => td.running colspan=(span) { progress value=(fraction) {} " " (task) },
                    Run::Failed(cause) => td.failed colspan=(span) { (cause) },
                    Run::Waiting => td.waiting colspan=(span) { "waiting" },
                }
            } }
        }
    }
}
