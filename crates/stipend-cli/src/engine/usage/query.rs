//! What a report asks for.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use stipend::internal::RuleSpec;

use super::line;
use crate::config::Config;

/// What each row of a report covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Per {
    /// All of the report's time.
    #[default]
    Key,
    Hour,
    Day,
    Month,
    Period,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// In Unix seconds. They select the hours and days that start at `from` or later, and before `to`.
    /// With [`Per::Period`], they select the whole periods that end after `from`, and by `to`.
    pub from: i64,
    pub to: i64,
    /// A rule's stored name.
    pub rule: Option<String>,
    pub key: Option<String>,
    pub per: Per,
    /// The last page's [`next`](super::Report::next).
    pub after: Option<String>,
    /// A page ends with the key that brings it to this many rows.
    pub rows: usize,
}

impl Default for Query {
    fn default() -> Self {
        let (rule, key, after) = (None, None, None);
        Self { from: 0, to: i64::MAX, rule, key, per: Per::Key, after, rows: Self::MAX_ROWS }
    }
}

impl Query {
    pub const MAX_ROWS: usize = 10_000;

    /// The range of text in which the query's lines are.
    pub(super) fn lines(&self) -> std::ops::Range<String> {
        // A space follows a line's key, and `!` is the next character.
        let after = self.after.as_ref().map(|key| line::escape(key) + "!").unwrap_or_default();
        match self.key.as_deref().map(line::escape) {
            Some(key) => after.max(format!("{key} "))..key + "!",
            None => after.."\x7f".into(),
        }
    }
}

impl std::str::FromStr for Per {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "hour" => Self::Hour,
            "day" => Self::Day,
            "month" => Self::Month,
            "period" => Self::Period,
            _ => return Err("write `hour`, `day`, `month` or `period`"),
        })
    }
}

/// Reads `now`, an RFC 3339 time, or the start of a day or a month of UTC, as Unix seconds.
pub fn parse_time(text: &str, now: Timestamp) -> Result<i64, &'static str> {
    let start_of =
        |day: &str| Offset::UTC.to_timestamp(Date::strptime("%F", day).ok()?.into()).ok();
    let time = (text == "now").then_some(now).or_else(|| text.parse().ok());
    let time = time.or_else(|| start_of(text)).or_else(|| start_of(&format!("{text}-01")));
    time.map(Timestamp::as_second)
        .ok_or("write `now`, `2026-01`, `2026-01-31` or `2026-01-31T14:00:00Z`")
}

/// The name of the rule that is stored as `stored`. A rule that was removed has no other.
pub fn rule_name<'a>(config: &'a Config, stored: &'a str) -> &'a str {
    let rule = config.own_rules().find(|rule| rule.meter && rule.stored_name() == stored);
    rule.map_or(stored, |rule: &RuleSpec| &rule.name)
}
