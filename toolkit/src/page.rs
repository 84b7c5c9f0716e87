//! The frame of a self-contained report.

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn page(title: &str, body: Markup) -> String {
    page_with_script(title, body, None)
}

/// The script comes with a nonce that no text in `body` can know.
pub fn page_with_script(title: &str, body: Markup, script: Option<(&'static str, &str)>) -> String {
    let allowed = script.map(|(_, nonce)| format!("; script-src 'nonce-{nonce}'")).unwrap_or_default();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                // The page holds users' text, so it may run no other script and fetch nothing.
                meta http-equiv="Content-Security-Policy" content={ "default-src 'none'; style-src 'unsafe-inline'; img-src data:" (allowed) };
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main { h1 { (title) } (body) }
                @if let Some((script, nonce)) = script { script nonce=(nonce) { (PreEscaped(script)) } }
            }
        }
    };
    page.into_string()
}

/// Charts side by side.
pub fn figures(charts: &[String]) -> Markup {
    html! { div.tiles { @for svg in charts { figure { (PreEscaped(svg)) } } } }
}

pub fn failed_runs(runs: &[String]) -> Markup {
    html! { @if !runs.is_empty() {
        div.warning { strong { "These runs failed, and are missing from every figure:" } ul { @for run in runs { li { (run) } } } }
    } }
}
