//! One method with one seed, at one point of a sweep.

use super::{
    brief::Brief,
    names::{Method, Protocol},
    settings::Settings,
};
use crate::sweep::Point;

pub struct Run<'a> {
    pub method: Method,
    pub seed: u32,
    pub settings: &'a Settings,
    /// Whose groups set its thresholds.
    pub protocol: Protocol,
    /// The values of a sweep that bear on this method.
    pub point: Point,
}

impl<'a> Run<'a> {
    pub fn all(brief: &Brief, settings: &'a Settings, protocol: Protocol, point: &Point) -> Vec<Self> {
        let runs = brief.methods.iter().flat_map(|(method, seeds)| seeds.iter().map(move |seed| (*method, *seed)));
        runs.map(|(method, seed)| Self {
            method,
            seed,
            settings,
            protocol,
            point: point.without(method.ignored_tables()),
        })
        .collect()
    }

    pub fn label(&self, what: impl std::fmt::Display) -> String {
        format!("{what}, seed {}{}{}", self.seed, if self.point.0.is_empty() { "" } else { ", " }, self.point)
    }

    /// The labels of its training tasks.
    pub fn trainings(&self) -> Vec<String> {
        let encoder = Self { point: self.point.without(&["pairs", "n_thresholds"]), ..*self };
        let pairs = Self { point: self.point.without(&["n_thresholds"]), ..*self };
        let pairs = (self.method == Method::Attention).then(|| pairs.label("train the pair classifier"));
        [encoder.label(format!("train {}", self.method))].into_iter().chain(pairs).collect()
    }
}
