//! Reading yes or no out of a reply. What is not clearly one of them is no answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use twinset_common::llm::Reply;

/// How models open and close their thoughts, where no parser of the server's has taken them out.
const THOUGHTS: [(&str, &str); 2] = [("<think>", "</think>"), ("<|channel>", "<channel|>")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    Empty,
    CutOff,
    Unreadable,
    TooLong,
}

pub struct Reading {
    pub answer: Result<bool, Lack>,
    /// Without the thoughts.
    pub text: String,
    pub has_thoughts: bool,
    /// Of the prompt and of the completion.
    pub tokens: [u64; 2],
}

pub fn read(reply: &Reply) -> Reading {
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let (choice, tokens) = (
        &body["choices"][0],
        ["prompt_tokens", "completion_tokens"].map(|kind| body["usage"][kind].as_u64().unwrap_or(0)),
    );
    let content = match &choice["message"]["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().to_string(),
    };
    let text = THOUGHTS.iter().fold(&*content, |text, (open, close)| {
        let after = text.rsplit(close).next().unwrap_or(text);
        after.split(open).next().unwrap_or(after)
    });
    let in_a_field = ["reasoning", "reasoning_content"]
        .iter()
        .any(|field| choice["message"][field].as_str().is_some_and(|text| !text.trim().is_empty()));
    let answer = match text.trim() {
        _ if reply.status != 200 => Err(Lack::TooLong),
        _ if choice["finish_reason"] == "length" => Err(Lack::CutOff),
        "" => Err(Lack::Empty),
        text => yes_or_no(text).ok_or(Lack::Unreadable),
    };
    Reading {
        answer,
        text: text.trim().into(),
        has_thoughts: in_a_field || content.len() - text.len() > 32 || text.starts_with("thought\n"),
        tokens,
    }
}

/// The verdict opens the text or closes it, and the two ends must not disagree.
fn yes_or_no(text: &str) -> Option<bool> {
    let text = text.to_lowercase();
    let text = text.trim_matches(|letter: char| !letter.is_alphanumeric() && letter != '?');
    let meaning = |word: &str| match word {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        "1" | "0" if word == text => Some(word == "1"),
        _ => None,
    };
    let first = text.split(|letter: char| !letter.is_alphanumeric()).next()?;
    let last = text.rsplit(|letter: char| !letter.is_alphanumeric()).next()?;
    let (after, before) = (
        text[first.len()..].trim_start_matches([' ', '*']),
        text[..text.len() - last.len()].trim_end_matches([' ', '*', '"', '\'', '`']),
    );
    // "No idea", "yes or no" and "yes/no" are no verdicts.
    let stands_alone = after.is_empty()
        || after.starts_with([',', '.', '!', ':', ';', '\n', '\r', '(', '—', '–', '"'])
        || after.starts_with("- ");
    let is_concluded = before.ends_with(['\n', ':', '.', ',', '=', '{', '—']) || before.ends_with("answer is");
    match (meaning(first).filter(|_| stands_alone), meaning(last).filter(|_| is_concluded)) {
        (Some(first), Some(last)) => (first == last).then_some(first),
        (first, last) => first.or(last),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_verdict_counts() {
        let yes = [
            "yes",
            "**Yes**.",
            "Yes, 1 and 3 have no difference",
            "{\"answer\": \"yes\"}",
            "Is it no? No doubt.\nAnswer: YES",
            "1",
        ];
        let no = [
            "No.",
            "no - they differ",
            "The answer is no.",
            "thought\nMaybe yes, the first two.\nno",
            "{\"duplicate\": false}",
        ];
        let neither = [
            "No idea",
            "yes or no",
            "yes/no",
            "I cannot say yes or no",
            "Yes.\nNo.",
            "1 and 2",
            "eyes",
            "Nothing",
            "yes?",
            "not yes",
            "?",
        ];
        for (texts, expected) in [(&yes[..], Some(true)), (&no, Some(false)), (&neither, None)] {
            texts.iter().for_each(|text| assert_eq!(yes_or_no(text), expected, "{text}"));
        }
    }
}
