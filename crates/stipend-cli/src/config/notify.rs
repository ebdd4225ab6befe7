//! A rule's `notify`.

use std::str::FromStr;

use super::error::ConfigError;
use super::value::Parsed;

const MAX_THRESHOLDS: usize = 10;

/// A share of a limit, as in `80%`.
pub(super) struct Threshold(u8);

impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.trim().strip_suffix('%').and_then(|it| it.trim_end().parse().ok());
        (percent.filter(|percent| (1..=100).contains(percent)).map(Self))
            .ok_or("a threshold is a whole percentage from `1%` to `100%`, as in `80%`")
    }
}

/// The percentages of `notify`, in order.
pub(super) fn thresholds(list: &[Parsed<Threshold>]) -> Result<Vec<u8>, ConfigError> {
    let mut percents: Vec<u8> = list.iter().map(|threshold| threshold.0.0).collect();
    percents.sort_unstable();
    percents.dedup();
    if percents.len() > MAX_THRESHOLDS {
        let cause = format!("a rule has at most {MAX_THRESHOLDS} thresholds");
        return Err(ConfigError::at("notify", cause));
    }
    Ok(percents)
}
