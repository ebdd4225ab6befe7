//! Reads one page of a report from the segments and the journal.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stipend::Error;
use utoipa::ToSchema;

use super::Usage;
use super::journal::{self, Entry};
use super::line::{self, DAY, Line, key_and_rule};
use super::manifest::{Manifest, NearQuota};
use super::query::{Per, Query};
use super::segment::{Merge, Segment};
use crate::engine::support::rfc3339;

/// A page also ends after this many lines, so that it takes little time however few are selected.
const MAX_LINES: usize = 50_000;

/// A merge may delete a segment while it is read.
const ATTEMPTS: usize = 5;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = UsageReport)]
pub struct Report {
    /// By key, rule and time.
    pub usage: Vec<Row>,
    /// Unless it is null, pass it as `after` to get the next page.
    pub next: Option<String>,
    /// Whether the store has lost some usage of this time, so that the figures may be too low.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = UsageRow)]
pub struct Row {
    #[schema(example = "user=7")]
    pub key: String,
    pub rule: String,
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    /// The first moment that the row does not cover.
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub to: Timestamp,
    pub requests: u64,
    pub cost: u64,
}

/// A row of one key while it is added up.
struct Sum {
    /// The hour, day, month or period of the row.
    unit: Range<i64>,
    /// From its first cell to its last.
    span: Range<i64>,
    requests: i64,
    cost: i64,
}

impl Sum {
    fn add(&mut self, other: &Self) {
        self.span = self.span.start.min(other.span.start)..self.span.end.max(other.span.end);
        self.requests = self.requests.saturating_add(other.requests);
        self.cost = self.cost.saturating_add(other.cost);
    }
}

/// Makes the rows of one key and rule at a time.
struct Rows<'a> {
    query: &'a Query,
    /// Usage that ended by this time has expired.
    oldest: i64,
    sums: Vec<Sum>,
}

impl Rows<'_> {
    fn add(&mut self, line: &Line) {
        let (Query { from, to, per, .. }, period) = (self.query, &line.period);
        if *per == Per::Period && (period.end <= *from || period.end > *to) {
            return;
        }
        for cell in &line.cells {
            let span = cell.span(period);
            if span.end <= self.oldest
                || (*per != Per::Period && !(from..to).contains(&&span.start))
            {
                continue;
            }
            let last = self.sums.last_mut();
            let unit = match per {
                Per::Key => 0..i64::MAX,
                Per::Hour => line::unit(cell.start, cell.length),
                Per::Day => line::unit(cell.start, DAY),
                Per::Month => (last.as_ref().map(|last| last.unit.clone()))
                    .filter(|month| month.contains(&cell.start))
                    .unwrap_or_else(|| line::month(cell.start)),
                Per::Period => period.clone(),
            };
            let sum = Sum { unit, span, requests: cell.requests, cost: cell.cost };
            match last {
                Some(last) if last.unit == sum.unit => last.add(&sum),
                _ => self.sums.push(sum),
            }
        }
    }

    fn finish(&mut self, series: &str, rows: &mut Vec<Row>) {
        self.sums.sort_by_key(|sum| (sum.unit.start, sum.unit.end));
        self.sums.dedup_by(|next, sum| (next.unit == sum.unit).then(|| sum.add(next)).is_some());
        let ((key, rule), per) = (key_and_rule(series), self.query.per);
        let asked = if per == Per::Period { 0..i64::MAX } else { self.query.from..self.query.to };
        // A correction may be stored before its request, or without it after a crash.
        for sum in self.sums.drain(..).filter(|sum| sum.requests > 0 || sum.cost > 0) {
            // A row that lacks a part of its unit says which part it has.
            let lacks_start = per == Per::Key || asked.start.max(self.oldest) > sum.unit.start;
            let from = if lacks_start { sum.span.start } else { sum.unit.start };
            let to = if per == Per::Key || asked.end < sum.unit.end {
                sum.span.end
            } else {
                sum.unit.end
            };
            let [from, to] =
                [from, to].map(|time| Timestamp::from_second(time).unwrap_or_default());
            let [requests, cost] = [sum.requests, sum.cost].map(|it| it.max(0).unsigned_abs());
            rows.push(Row {
                key: line::unescape(key),
                rule: rule.into(),
                from,
                to,
                requests,
                cost,
            });
        }
    }
}

impl Usage {
    /// One page. Its rows have their rules' stored names.
    pub async fn report(&self, query: &Query) -> Result<Report, Error> {
        let (range, mut entries) = (query.lines(), Vec::new());
        // Before the manifest, which then contains each record that is deleted in the meantime.
        journal::read(&self.records, |entry| {
            let is_asked = |line: &&str| (&*range.start..&*range.end).contains(line);
            let text = entry.text.split_inclusive('\n').filter(is_asked).collect();
            entries.push(Entry { text, ..entry });
            true
        })
        .await?;
        self.report_with(query, entries).await
    }

    pub(super) async fn report_with(
        &self,
        query: &Query,
        mut entries: Vec<Entry>,
    ) -> Result<Report, Error> {
        let (mut manifest, mut attempts) = (Manifest::load(&self.records).await?, 0);
        loop {
            entries.retain(|entry| !entry.text.is_empty() && !manifest.contains(entry));
            let report = self.read_page(query, &manifest, &entries).await?;
            attempts += 1;
            if !report.incomplete || attempts == ATTEMPTS {
                return Ok(report);
            }
            let latest = Manifest::load(&self.records).await?;
            if std::mem::replace(&mut manifest, latest).version == manifest.version {
                return Ok(report);
            }
        }
    }

    async fn read_page(
        &self,
        query: &Query,
        manifest: &Manifest,
        entries: &[Entry],
    ) -> Result<Report, Error> {
        let (now, retention) = (self.now(), self.config().retention.as_secs() as i64);
        let is_needed = |segment: &&Segment| {
            let end = if query.per == Per::Period { segment.periods_to } else { segment.to };
            !segment.has_expired(now, retention) && end > query.from && segment.from < query.to
        };
        let segments: Vec<_> = manifest.segments.iter().filter(is_needed).cloned().collect();
        let (lines, is_damaged) = journal::add_up(entries).await;
        let mut merge = Merge::new(&self.records, &segments, lines, query.lines()).await?;

        let mut rows = Rows { query, oldest: now - retention, sums: Vec::new() };
        let (mut report, mut last, mut count) = (Report::default(), String::new(), 0);
        while let Some(line) = merge.next().await? {
            let ((key, rule), (last_key, last_rule)) =
                (key_and_rule(&line.series), key_and_rule(&last));
            if (key, rule) != (last_key, last_rule) {
                rows.finish(&last, &mut report.usage);
            }
            if key != last_key && (report.usage.len() >= query.rows || count >= MAX_LINES) {
                report.next = Some(line::unescape(last_key));
                break;
            }
            if query.rule.as_ref().is_none_or(|asked| asked == rule) {
                rows.add(&line);
            }
            (last, count) = (line.series, count + 1);
        }
        rows.finish(&last, &mut report.usage);
        report.incomplete =
            is_damaged || merge.is_damaged() || segments.iter().any(|it| it.is_damaged);
        Ok(report)
    }

    /// The keys that have spent the most of their quota, with their rules' stored names.
    pub async fn near_quota(&self) -> Result<Vec<NearQuota>, Error> {
        let mut near = Manifest::load(&self.records).await?.near;
        near.retain(|near| near.until > self.now());
        Ok(near)
    }
}
