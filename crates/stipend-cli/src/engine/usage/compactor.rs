//! Merges the journal into segments, rolls old hours up into days, and drops what has expired.
//!
//! A lease keeps instances from doing the same work. Nothing else depends on it: a merge takes
//! effect only through the [`Manifest`].

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use stipend::Error;
use stipend::internal::Page;
use tokio::time::{sleep, timeout};

use super::journal::{self, Entry};
use super::line::{self, DAY, Line};
use super::manifest::Manifest;
use super::segment::{self, Builder, Merge, Segment};
use super::{Usage, record, removal};

const LEASE_LIST: &str = "usage-1/lease";
const LEASE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_secs(5);

/// Without traffic, figures still have to be rolled up and dropped.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// The most of the journal that one round takes. The manifest remembers more writers than this.
const MAX_JOURNAL_BYTES: usize = 8 << 20;
const MAX_WRITERS: usize = 400;

/// A smaller segment is always merged with what is new.
const SMALL_BYTES: usize = 32_000;

#[derive(Debug, PartialEq)]
pub(super) enum Round {
    Idle,
    /// The next round deletes what this one replaced, which gives reports time to finish with it.
    Worked,
    /// The journal has more.
    Behind,
}

impl Usage {
    pub(super) async fn keep_compacting(self: Arc<Self>) {
        let is_failing = AtomicBool::new(false);
        loop {
            let round = self.compact_under_lease().await;
            match round {
                Ok(Round::Behind) => {}
                Ok(Round::Idle) => drop(timeout(LONGEST_PAUSE, self.written.notified()).await),
                _ => sleep(PAUSE).await,
            }
            self.records.log_failure(&is_failing, "usage could not be merged", round.map(drop));
        }
    }

    async fn compact_under_lease(&self) -> Result<Round, Error> {
        let lease = || record(LEASE_LIST, "lease".into(), self.writer.id.clone(), LEASE);
        self.records.put_if_absent(lease()).await?;
        let holders = self.records.raw_page(LEASE_LIST, Page::ALL_KEYS).await?.records;
        if holders.iter().any(|(_, holder)| *holder != self.writer.id) {
            return Ok(Round::Worked);
        }
        let renewing = async {
            loop {
                let _ = self.records.put(vec![lease()]).await;
                sleep(PAUSE).await;
            }
        };
        let round = tokio::select! {
            round = self.compact() => round?,
            never = renewing => never,
        };
        if round == Round::Idle {
            self.records.put(vec![removal(LEASE_LIST, "lease".into())]).await?;
        }
        Ok(round)
    }

    pub(super) async fn compact(&self) -> Result<Round, Error> {
        let mut manifest = Manifest::load(&self.records).await?;
        segment::delete_unused(&self.records, &manifest).await?;
        let mut round = self.merge_journal(&mut manifest).await?;
        if self.tidy(&manifest).await? && round == Round::Idle {
            round = Round::Worked;
        }
        Ok(round)
    }

    async fn merge_journal(&self, manifest: &mut Manifest) -> Result<Round, Error> {
        let (mut merged, mut entries, mut writers) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut bytes, mut is_behind) = (0, false);
        journal::read(&self.records, |entry| {
            if manifest.contains(&entry) {
                merged.push(Entry { text: String::new(), ..entry });
            } else {
                bytes += entry.text.len();
                writers.insert(entry.writer.clone());
                entries.push(entry);
            }
            is_behind = bytes >= MAX_JOURNAL_BYTES || writers.len() >= MAX_WRITERS;
            !is_behind
        })
        .await?;
        // First, since the next manifest may no longer remember their writer.
        self.delete_entries(merged.iter()).await?;
        if entries.is_empty() {
            return Ok(Round::Idle);
        }

        let (lines, is_damaged) = journal::add_up(&entries).await;
        let (now, mut next) = (self.now(), manifest.clone());
        next.mark_merged(&entries);
        next.update_near(&lines, now);
        // Each segment of a month is over twice the size of the next, so there are few, and each
        // line is written again only a few times.
        let newest = next.segments.last().map_or(0, |segment| segment.month);
        let (month, end) = (line::month(now).start.max(newest), next.segments.len());
        let mut first = end;
        while let Some(older) = next.segments[..first].last()
            && older.month == month
            && older.bytes <= SMALL_BYTES.max(2 * bytes)
        {
            (first, bytes) = (first - 1, bytes.max(older.bytes) + bytes.min(older.bytes) / 2);
        }
        let settings = Segment { month, is_damaged, ..Segment::default() };
        *manifest = self.replace(next, first..end, lines, settings).await?;
        self.delete_entries(entries.iter().filter(|entry| manifest.contains(entry))).await?;
        Ok(if is_behind { Round::Behind } else { Round::Worked })
    }

    async fn delete_entries(&self, entries: impl Iterator<Item = &Entry>) -> Result<(), Error> {
        let keys = entries.map(|entry| journal::key(&entry.writer, entry.number));
        let removals: Vec<_> = keys.map(|key| removal(journal::LIST, key)).collect();
        for part in removals.chunks(Page::SIZE) {
            self.records.put(part.to_vec()).await?;
        }
        Ok(())
    }

    /// Writes one month's segments again if that is due, and returns whether it was.
    async fn tidy(&self, manifest: &Manifest) -> Result<bool, Error> {
        let (now, retention) = (self.now(), self.config().retention.as_secs() as i64);
        let (this_month, days_until) = (line::month(now).start, self.days_until());
        let mut first = 0;
        for all in manifest.segments.chunk_by(|one, other| one.month == other.month) {
            let (month, range) = (all[0].month, first..first + all.len());
            first = range.end;
            let is_due = |segment: &Segment| {
                (month < this_month
                    && (all.len() > 1 || (segment.has_hours && segment.to <= days_until)))
                    || segment.retention < retention
                    || segment.has_expired(now, retention)
            };
            if all.iter().any(is_due) {
                let settings = Segment { month, ..Segment::default() };
                self.replace(manifest.clone(), range, Vec::new(), settings).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Hours before this time are rolled up.
    fn days_until(&self) -> i64 {
        line::unit(self.now() - self.config().hourly.as_secs() as i64, DAY).start
    }

    /// Replaces some segments with one that also has `lines`. Returns the manifest that then counts.
    async fn replace(
        &self,
        mut next: Manifest,
        old: Range<usize>,
        lines: Vec<Line>,
        settings: Segment,
    ) -> Result<Manifest, Error> {
        let (now, retention) = (self.now(), self.config().retention.as_secs() as i64);
        let mut inputs = next.segments[old.clone()].to_vec();
        inputs.retain(|segment| !segment.has_expired(now, retention));
        next.version += 1;
        // A day longer than any cell of the month is kept, for clocks that differ.
        let last_end =
            inputs.iter().map(|it| it.to).fold(line::month(settings.month).end, i64::max);
        let lifetime =
            Duration::from_secs((last_end + retention + DAY - now).max(DAY).unsigned_abs());
        let settings = Segment { retention, ..settings };
        let mut builder = Builder::start(&self.records, next.version, settings, lifetime).await?;
        let everything = String::new()..Page::ALL_KEYS.end.to_owned();
        let mut merge = Merge::new(&self.records, &inputs, lines, everything).await?;
        let days_until = self.days_until();
        while let Some(mut line) = merge.next().await? {
            line.roll_up(days_until);
            line.cells.retain(|cell| cell.start + cell.length > now - retention);
            builder.add(&line).await?;
        }
        let mut segment = builder.finish().await?;
        let is_new_damage = segment.is_damaged || merge.is_damaged();
        segment.is_damaged = is_new_damage || inputs.iter().any(|input| input.is_damaged);
        if segment.is_damaged {
            // The lost usage may have been at any time of the segments that were merged.
            segment.from = inputs.iter().map(|it| it.from).fold(segment.from.min(now), i64::min);
            segment.to = inputs.iter().map(|it| it.to).fold(segment.to, i64::max);
            segment.periods_to =
                (inputs.iter().map(|it| it.periods_to)).fold(segment.periods_to, i64::max);
        }
        let id = segment.id.clone();
        next.segments.splice(old, (segment.to > 0).then_some(segment));
        let latest = next.commit(&self.records).await?;
        if is_new_damage && latest.segments.iter().any(|segment| segment.id == id) {
            tracing::error!("the store has lost or damaged some usage, so reports are incomplete");
        }
        Ok(latest)
    }
}

impl Segment {
    /// Its records have expired by their own retention too, if that was shorter.
    pub(super) fn has_expired(&self, now: i64, retention: i64) -> bool {
        self.to + self.retention.min(retention) <= now
    }
}
