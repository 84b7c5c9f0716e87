//! Numbers in settings that check their own range, so that an error names its line.

use serde::{Deserialize, Serialize};

macro_rules! bounded {
    ($name:ident($number:ty as $text:literal), $rule:literal, $holds:expr) => {
        #[doc = concat!("A number that is ", $rule, ".")]
        #[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
        #[serde(try_from = $text)]
        pub struct $name(pub $number);

        impl TryFrom<$number> for $name {
            type Error = String;

            fn try_from(value: $number) -> Result<Self, String> {
                if $holds(value) { Ok(Self(value)) } else { Err(format!("{value} must be {}", $rule)) }
            }
        }
    };
}

bounded!(Count(usize as "usize"), "from 1 to 1,000,000", |value| (1..=1_000_000).contains(&value));
bounded!(Positive(f64 as "f64"), "above 0", |value: f64| value > 0.0 && value.is_finite());
bounded!(Weight(f64 as "f64"), "0 or more", |value: f64| value >= 0.0 && value.is_finite());
bounded!(Share(f32 as "f32"), "at least 0 and below 1", |value| (0.0..1.0).contains(&value));
