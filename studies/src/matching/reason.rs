//! Why two listings look alike, for a person to read. It is drawn from the listings, not from the trees.

use itertools::Itertools;
use twinset_toolkit::{clusters::Pair, words::Words};

use super::Listings;

const SHOWN: usize = 4;

impl Listings {
    pub fn reason(&self, pair: Pair) -> String {
        let [a, b] = pair.map(|row| (&self.texts[row as usize], &self.sides[row as usize]));
        let photos = self.photos.and_then(|at| self.vectors[at].cosine(pair[0] as usize, pair[1] as usize));
        let ([one, other], mut parts) = ([a, b].map(|(text, _)| Words::new(&text.title)), Vec::new());
        let codes = [(&one, &other), (&other, &one)]
            .map(|(own, other)| own.codes().map(|span| own.text(&span)).filter(|code| other.joined.contains(code)));
        parts.extend(codes.into_iter().flatten().max_by_key(|code| code.len()).map(|code| format!("both name {code}")));
        let (shared, differing): (Vec<_>, Vec<_>) = one
            .iter()
            .chain(other.iter())
            .unique()
            .partition(|word| one.iter().contains(word) && other.iter().contains(word));
        match (shared.len(), differing.len()) {
            (0, 0) => parts.push("no titles to compare".into()),
            (_, 0) => parts.push("the titles have the same words".into()),
            (0, _) => parts.push("the titles share no word".into()),
            (shared, rest) => parts.push(format!(
                "the titles share {shared} of {} words, and differ in {}{}",
                shared + rest,
                differing.iter().take(SHOWN).join(", "),
                if rest > SHOWN { ", …" } else { "" }
            )),
        }
        if !a.0.description.is_empty() && a.0.description == b.0.description {
            parts.push("the same description".into());
        }
        parts.extend(photos.map(|cosine| format!("photos {:.0}% alike", 100.0 * cosine.max(0.0))));
        if let Some((a, b)) = a.1.price.zip(b.1.price).filter(|_| a.1.market == b.1.market) {
            parts.push(if a == b { "the same price".into() } else { format!("prices {a} and {b}") });
        }
        parts.join("; ")
    }
}
