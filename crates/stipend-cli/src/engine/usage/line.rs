//! The stored form of usage: a line of text for one key, rule and billing period.
//!
//! A line is `KEY RULE START END`, and then a word for each hour or day that has usage. So lines
//! sort by key, and a period that starts within an hour divides that hour.

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::Offset;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

pub const HOUR: i64 = 3_600;
pub const DAY: i64 = 24 * HOUR;

/// The size at which a record takes no more lines. A page of them must not delay decisions.
pub const RECORD_BYTES: usize = 8_000;

/// More are written as a further line, so that a record stays within the store's limit.
const MAX_CELLS: usize = 500;

/// In the year 2286. It keeps the arithmetic on stored times far from an overflow.
const MAX_TIME: i64 = 10_000_000_000;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The usage of one hour or one day of UTC. A correction makes the numbers negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub start: i64,
    /// [`HOUR`] or [`DAY`].
    pub length: i64,
    pub requests: i64,
    pub cost: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// As [`series`] makes it.
    pub series: String,
    pub period: Range<i64>,
    pub cells: Vec<Cell>,
    /// What was spent of the quota and its size, if it is nearly spent. Only the journal has it.
    pub quota: Option<(u64, u64)>,
}

pub fn escape(key: &str) -> String {
    utf8_percent_encode(key, ESCAPED).collect()
}

pub fn unescape(key: &str) -> String {
    percent_decode_str(key).decode_utf8_lossy().into()
}

/// The start of a line.
pub fn series(key: &str, rule: &str, period: &Range<i64>) -> String {
    format!("{} {rule} {} {}", escape(key), period.start, period.end)
}

/// The escaped key and the rule of a line or a series.
pub fn key_and_rule(series: &str) -> (&str, &str) {
    let mut words = series.split(' ');
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}

/// The hour or the day that contains `at`.
pub fn unit(at: i64, length: i64) -> Range<i64> {
    let start = at - at.rem_euclid(length);
    start..start + length
}

/// The month of UTC that contains `at`.
pub fn month(at: i64) -> Range<i64> {
    let date = Offset::UTC.to_datetime(Timestamp::from_second(at).unwrap_or_default()).date();
    let start = unit(at, DAY).start - i64::from(date.day() - 1) * DAY;
    start..start + i64::from(date.days_in_month()) * DAY
}

impl Cell {
    /// The part of its hour or day that is in the period.
    pub fn span(&self, period: &Range<i64>) -> Range<i64> {
        self.start.max(period.start)..(self.start + self.length).min(period.end)
    }

    /// `hN:REQUESTS:COST` is hour N, counted from the one in which the period starts, and `dN` is a
    /// day. The cost is left out if it equals the requests.
    pub fn write(&self, period_start: i64, text: &mut String) {
        let letter = if self.length == DAY { 'd' } else { 'h' };
        let number = self.start / self.length - period_start / self.length;
        let _ = write!(text, " {letter}{number}:{}", self.requests);
        if self.cost != self.requests {
            let _ = write!(text, ":{}", self.cost);
        }
    }
}

impl Line {
    /// `None` if it is damaged.
    pub fn parse(text: &str) -> Option<Self> {
        let time = |word: &str| word.parse().ok().filter(|time| (0..MAX_TIME).contains(time));
        let mut parts = text.splitn(5, ' ');
        let period = time(parts.nth(2)?)?..time(parts.next()?)?;
        let words = parts.next()?;
        let series = text[..text.len() - words.len() - 1].to_owned();
        let mut line = Self { series, period, cells: Vec::new(), quota: None };
        for word in words.split_ascii_whitespace() {
            let (letter, numbers) = word.split_at_checked(1)?;
            let (first, rest) = split_at_colon(numbers)?;
            let length = match letter {
                "h" => HOUR,
                "d" => DAY,
                "q" => {
                    line.quota = Some((first.parse().ok()?, rest.parse().ok()?));
                    continue;
                }
                _ => return None,
            };
            let (requests, cost) = split_at_colon(rest).unwrap_or((rest, rest));
            let start =
                (line.period.start / length + i64::from(first.parse::<u32>().ok()?)) * length;
            let (requests, cost) = (requests.parse().ok()?, cost.parse().ok()?);
            (start < line.period.end)
                .then(|| line.cells.push(Cell { start, length, requests, cost }))?;
        }
        Some(line)
    }

    /// Adds another line of the same series.
    pub fn add(&mut self, other: Self) {
        self.cells.extend(other.cells);
        self.quota = self.quota.max(other.quota);
    }

    /// Sorts the cells, and adds up those of the same time. Hours before `days_until` become days.
    pub fn roll_up(&mut self, days_until: i64) {
        for cell in self.cells.iter_mut().filter(|cell| cell.start < days_until) {
            (cell.start, cell.length) = (unit(cell.start, DAY).start, DAY);
        }
        self.cells.sort_by_key(|cell| (cell.start, cell.length));
        self.cells.dedup_by(|next, sum| {
            let is_same = (next.start, next.length) == (sum.start, sum.length);
            if is_same {
                sum.requests = sum.requests.saturating_add(next.requests);
                sum.cost = sum.cost.saturating_add(next.cost);
            }
            is_same
        });
        self.cells.retain(|cell| cell.requests != 0 || cell.cost != 0);
    }

    /// The lines of text that hold it.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.cells.chunks(MAX_CELLS).map(|cells| {
            let mut text = self.series.clone();
            cells.iter().for_each(|cell| cell.write(self.period.start, &mut text));
            text + "\n"
        })
    }
}

/// On a few bytes, this is several times faster than `split_once`.
fn split_at_colon(text: &str) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == b':')?;
    Some((&text[..at], &text[at + 1..]))
}
