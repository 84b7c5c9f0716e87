//! The study's vocabulary: methods, protocols, parts and splits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Shows a plain variant by the name that it has in a study file.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Method, Protocol, Part, Feature);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Random,
    Cosine,
    Projection,
    Attention,
    CrossEncoder,
    LlmNone,
    LlmLow,
    Matcher,
}

impl Method {
    /// The others take far longer, so they run only on request.
    pub const USUAL: [Self; 4] = [Self::Random, Self::Cosine, Self::Projection, Self::Attention];

    pub fn is_trained(self) -> bool {
        matches!(self, Self::Projection | Self::Attention | Self::CrossEncoder | Self::Matcher)
    }

    /// It answers yes or no, and so has no threshold and names no pair.
    pub fn is_llm(self) -> bool {
        matches!(self, Self::LlmNone | Self::LlmLow)
    }

    /// It judges a group by its best pair of listings.
    pub fn compares_pairs(self) -> bool {
        self != Self::Random && !self.is_llm()
    }

    /// The tables of settings that are other methods'.
    pub fn ignored_tables(self) -> &'static [&'static str] {
        match self {
            Self::Random | Self::Cosine | Self::LlmNone | Self::LlmLow => {
                &["projection", "attention", "pairs", "cross_encoder", "matcher"]
            }
            Self::Projection => &["attention", "pairs", "cross_encoder", "matcher"],
            Self::Attention => &["projection", "cross_encoder", "matcher"],
            Self::CrossEncoder => &["projection", "attention", "pairs", "matcher"],
            Self::Matcher => &["projection", "attention", "pairs", "cross_encoder"],
        }
    }

    /// It runs once, and its repeats resample the test groups.
    pub fn is_bootstrapped(self) -> bool {
        matches!(self, Self::Cosine | Self::CrossEncoder)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Thresholds from validation groups of each split's kind; training fitted to the catalog.
    Default,
    Original,
}

impl Protocol {
    /// The groups that set a method's threshold for a split.
    pub fn tuning(self, method: Method, split: Split) -> GroupSet {
        let by_size = Split::Size(split.size());
        match (self, method) {
            (Self::Default, _) => GroupSet { part: Part::Val, split },
            (Self::Original, Method::Attention | Method::Matcher) => GroupSet { part: Part::Val, split: by_size },
            (Self::Original, _) => GroupSet { part: Part::Train, split: by_size },
        }
    }

    /// How many even thresholds to try. `None` tries every gap between scores.
    pub fn grid(self, method: Method) -> Option<usize> {
        match (self, method) {
            (Self::Original, Method::Cosine) => Some(500),
            (Self::Original, Method::Projection) => Some(100),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Train,
    Val,
    Test,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Train, Self::Val, Self::Test];

    /// The parts whose listings this part's groups may hold.
    pub fn pool(self) -> &'static [Self] {
        match self {
            Self::Train => &[Self::Train, Self::Val],
            Self::Val => &[Self::Val],
            Self::Test => &[Self::Test],
        }
    }
}

/// A kind of group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Split {
    Size(usize),
    Hard,
    Category,
}

impl Split {
    pub fn size(self) -> usize {
        if let Self::Size(size) = self { size } else { 5 }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => write!(f, "{size}"),
            Self::Hard => f.write_str("hard_5"),
            Self::Category => f.write_str("category_5"),
        }
    }
}

/// One file's worth of groups. It is shown as that file's name, less the extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupSet {
    pub part: Part,
    pub split: Split,
}

impl GroupSet {
    pub fn test(split: Split) -> Self {
        Self { part: Part::Test, split }
    }
}

impl fmt::Display for GroupSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Part::Test => write!(f, "groups_{}", self.split),
            part => write!(f, "{part}_groups_{}", self.split),
        }
    }
}

/// What a listing can have: three modalities, then the side features.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feature {
    Title,
    Description,
    Image,
    Price,
    Market,
    Colour,
    Department,
}

impl Feature {
    pub const MODALITIES: [Self; 3] = [Self::Title, Self::Description, Self::Image];
    pub const TEXTS: [Self; 2] = [Self::Title, Self::Description];
    pub const SIDE: [Self; 4] = [Self::Price, Self::Market, Self::Colour, Self::Department];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::MODALITIES.into_iter().chain(Self::SIDE)
    }
}
