//! The page on which a person decides doubtful pairs and clusters.

use std::collections::HashMap;

use itertools::Itertools;
use maud::{Markup, html};
use twinset_common::{Digest, Failure, TaskContext};
use twinset_toolkit::{
    clusters::{Link, Pair, best_chances},
    export::Csv,
    page::page_with_script,
    words::{self, Kind, Words},
};

use crate::{
    group_validity::photos::thumbnails,
    matching::{Side, Text},
};

const MOST_PAIRS: usize = 200;
const MOST_CLUSTERS: usize = 100;
const MOST_MEMBERS: usize = 10;

pub struct Review<'a> {
    pub ids: &'a [String],
    pub texts: &'a [Text],
    pub sides: &'a [Side],
    pub links: &'a [Link],
    pub clusters: &'a [u32],
    pub names: &'a HashMap<u32, String>,
    pub threshold: f32,
}

impl Review<'_> {
    pub fn page(&self, context: &dyn TaskContext) -> Result<String, Failure> {
        let ends = |link: &Link| link.pair.map(|row| self.clusters[row as usize]);
        // The strongest link between two clusters stands for all of them.
        let apart =
            self.links.iter().filter(|link| link.chance >= self.threshold / 4.0 && ends(link)[0] != ends(link)[1]);
        let apart = apart
            .sorted_by(|a, b| b.chance.total_cmp(&a.chance))
            .unique_by(|link| [ends(link), [ends(link)[1], ends(link)[0]]].into_iter().min());
        let doubtful = apart.take(MOST_PAIRS).collect_vec();

        let within = self.links.iter().filter(|link| ends(link)[0] == ends(link)[1]);
        let strengths = best_chances(within, self.ids.len());
        let strength = |row: &u32| strengths[*row as usize];
        let members = (0..self.ids.len() as u32).into_group_map_by(|row| self.clusters[*row as usize]).into_values();
        // Each with its best-linked listing first, and then the least sure.
        let arrange = |mut rows: Vec<u32>| {
            rows.sort_by(|a, b| strength(a).total_cmp(&strength(b)));
            rows.rotate_right(1);
            rows
        };
        let clusters = members.filter(|rows| rows.len() > 1).map(arrange).collect_vec();
        let doubt =
            |rows: &Vec<u32>| (if strength(&rows[1]) > 0.0 { strength(&rows[1]).to_bits() } else { u32::MAX }, rows[0]);
        let shown = clusters.iter().sorted_by_key(|rows| doubt(rows)).take(MOST_CLUSTERS).collect_vec();

        let rows = doubtful
            .iter()
            .flat_map(|link| link.pair)
            .chain(shown.iter().flat_map(|rows| rows.iter().copied().take(MOST_MEMBERS)));
        let photos = thumbnails(context, rows)?;
        let body = html! {
            p {
                "Mark what you are sure of, and save. " code { "twinset train ITEMS --pairs decisions.csv" } " learns from the file. "
                "Words that the other listing lacks are " mark { "marked" } "."
            }
            div.bar { button #save { "Save decisions" } span #count {} }
            h2 { "Doubtful pairs" }
            p { "These were kept apart. The likeliest twins come first." @if doubtful.is_empty() { " There are none." } }
            div.tiles { @for Link { pair: [a, b], chance } in doubtful {
                div.card {
                    small { (format!("{:.0}% likely", 100.0 * chance)) }
                    div.pair { div { (self.listing([*a, *b], &photos)) } div { (self.listing([*b, *a], &photos)) } }
                    (self.choice([*a, *b])?)
                }
            } }
            h2 { "Clusters" }
            p { (shown.len()) " of the " (clusters.len()) " clusters with several listings, the least sure first. Each listing is set against the first." }
            div.tiles { @for rows in shown {
                div.card {
                    button.all { "All the same" }
                    small { "cluster " (self.names[&self.clusters[rows[0] as usize]]) ", " (rows.len()) " listings" }
                    div.pair {
                        div { (self.listing([rows[0], rows[1]], &photos)) }
                        @for row in rows.iter().take(MOST_MEMBERS).skip(1) {
                            div { (self.listing([*row, rows[0]], &photos)) (self.choice([rows[0], *row])?) }
                        }
                    }
                }
            } }
        };
        let nonce = Digest::of(&body.0).to_string();
        Ok(page_with_script("Review the duplicates", body, Some((include_str!("review.js"), &nonce))))
    }

    /// The first of the two, beside the second.
    fn listing(&self, [row, other]: Pair, photos: &HashMap<u32, Markup>) -> Markup {
        let (Text { title, description, in_second_table }, side) =
            (&self.texts[row as usize], &self.sides[row as usize]);
        let theirs = Words::new(&self.texts[other as usize].title);
        let kinds = title
            .chars()
            .chunk_by(|letter| words::kind_of(*letter).map(|kind| (kind, (kind == Kind::Unspaced).then_some(*letter))));
        let pieces = kinds.into_iter().map(|(_, letters)| letters.collect::<String>()).collect_vec();
        let is_own = |piece: &str| {
            let own = Words::new(piece);
            let is_theirs = |(word, text): (&words::Word, &str)| {
                if word.kind == Kind::Unspaced { theirs.joined.contains(text) } else { theirs.iter().contains(&text) }
            };
            !own.words.iter().zip(own.iter()).all(is_theirs)
        };
        html! {
            @if let Some(photo) = photos.get(&row) { (photo) }
            bdi { @for piece in pieces { @if is_own(&piece) { mark { (piece) } } @else { (piece) } } } br;
            small {
                "id " (self.ids[row as usize])
                @if *in_second_table { " in the second table" }
                @if let Some(price) = side.price { " · " (price) }
                @if let Some(market) = &side.market { " · " (market) }
                @if !description.is_empty() { br; bdi { (format!("{description:.160}")) } }
            }
        }
    }

    /// Each choice carries the start of its line in the saved file. Two listings of one of two tables get none.
    fn choice(&self, [a, b]: Pair) -> Result<Markup, Failure> {
        let rows = [a.min(b) as usize, a.max(b) as usize];
        let has_two = self.texts.last().is_some_and(|text| text.in_second_table);
        let is_pair = !has_two || self.texts[rows[0]].in_second_table != self.texts[rows[1]].in_second_table;
        let line = String::from_utf8_lossy(&Csv::new(rows.map(|row| &self.ids[row]))?.finish()?).trim_end().to_string();
        Ok(html! { @if is_pair { div.choice data-pair=(line) {
            @for (value, label) in [("1", "Same"), ("0", "Different"), ("", "Unsure")] {
                label { input type="radio" name={ (a) "-" (b) } value=(value); " " (label) }
            }
        } } })
    }
}
