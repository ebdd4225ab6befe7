//! A segment is a sorted run of lines that never changes. It is a list of numbered chunks, each with
//! a small index record by which a key is found.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stipend::Error;
use stipend::internal::{Page, Record};

use super::line::{HOUR, Line, RECORD_BYTES};
use super::{manifest, record, removal};
use crate::engine::support::record_store::{RecordStore, unique};

/// Names every segment that was begun, so that an unfinished one can be deleted too.
const REGISTER: &str = "usage-1/segments";

const CHUNKS_PER_WRITE: usize = 16;
const MAX_CHUNKS_PER_READ: u64 = 32;

/// How much of a line is in the key of an index record.
const INDEXED_BYTES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Segment {
    /// The version of the manifest that it was written for, and a random part.
    pub id: String,
    /// The start of the month of UTC in which its usage was first merged.
    pub month: i64,
    pub chunks: u64,
    pub bytes: usize,
    /// The first cell's start, the last cell's end, and the last end of a billing period.
    pub from: i64,
    pub to: i64,
    pub periods_to: i64,
    /// The `retention` that its records' lifetime was set by, in seconds.
    pub retention: i64,
    pub has_hours: bool,
    /// Some of the usage that it should have was lost.
    pub is_damaged: bool,
}

fn list(id: &str) -> String {
    format!("usage-1/segment.{id}")
}

fn chunk_key(number: u64) -> String {
    format!("c{number:08}")
}

fn indexed(text: &str) -> String {
    hex::encode(&text.as_bytes()[..text.len().min(INDEXED_BYTES)])
}

/// The number of the chunk that an index record is for.
fn chunk_of(index_key: &str) -> Option<u64> {
    index_key.rsplit_once('.')?.1.parse().ok()
}

/// Deletes the segments that `manifest` does not name, and that no later version can.
pub(super) async fn delete_unused(
    records: &RecordStore,
    manifest: &manifest::Manifest,
) -> Result<(), Error> {
    let (end, mut next) = (format!("{:012x}", manifest.version + 1), Some(String::new()));
    while let Some(from) = next {
        let page = records.raw_page(REGISTER, &from..&end).await?;
        for (id, _) in page.records {
            if !manifest.segments.iter().any(|segment| segment.id == id) {
                delete(records, id).await?;
            }
        }
        next = page.next;
    }
    Ok(())
}

async fn delete(records: &RecordStore, id: String) -> Result<(), Error> {
    let (list, mut next) = (list(&id), Some("i".to_owned()));
    while let Some(from) = next {
        let page = records.raw_page(&list, &from..Page::ALL_KEYS.end).await?;
        let keys = page
            .records
            .into_iter()
            .flat_map(|(key, _)| chunk_of(&key).map(chunk_key).into_iter().chain([key]));
        records.put(keys.map(|key| removal(&list, key)).collect()).await?;
        next = page.next;
    }
    records.put(vec![removal(REGISTER, id)]).await
}

pub(super) struct Builder<'a> {
    records: &'a RecordStore,
    segment: Segment,
    lifetime: Duration,
    chunk: String,
    /// Where the chunk's last line starts.
    last_line: usize,
    /// The indexed part of the last line of the chunk before.
    previous: String,
    unsent: Vec<Record>,
}

impl<'a> Builder<'a> {
    /// `settings` has the month and the retention.
    pub async fn start(
        records: &'a RecordStore,
        version: u64,
        settings: Segment,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let id = format!("{version:012x}{}", &unique()[..8]);
        let segment = Segment { id, from: i64::MAX, ..settings };
        let (chunk, previous, unsent) = Default::default();
        let builder = Self { records, segment, lifetime, chunk, last_line: 0, previous, unsent };
        builder.register().await.map(|()| builder)
    }

    async fn register(&self) -> Result<(), Error> {
        let id = self.segment.id.clone();
        self.records.put(vec![record(REGISTER, id, "1".into(), manifest::LIFETIME)]).await
    }

    /// Lines must come in order.
    pub async fn add(&mut self, line: &Line) -> Result<(), Error> {
        let segment = &mut self.segment;
        for cell in &line.cells {
            segment.from = segment.from.min(cell.start);
            segment.to = segment.to.max(cell.start + cell.length);
            segment.periods_to = segment.periods_to.max(line.period.end);
            segment.has_hours |= cell.length == HOUR;
        }
        for text in line.texts() {
            self.last_line = self.chunk.len();
            self.chunk.push_str(&text);
            if self.chunk.len() >= RECORD_BYTES {
                self.end_chunk();
            }
        }
        if self.unsent.len() >= 2 * CHUNKS_PER_WRITE {
            self.records.put(std::mem::take(&mut self.unsent)).await?;
        }
        Ok(())
    }

    fn end_chunk(&mut self) {
        let (list, number) = (list(&self.segment.id), self.segment.chunks);
        let (chunk, lifetime) = (std::mem::take(&mut self.chunk), self.lifetime);
        let last = indexed(&chunk[self.last_line..]);
        let index_key = format!("i{last}.{number:08}");
        let previous = std::mem::replace(&mut self.previous, last);
        self.segment.chunks += 1;
        self.segment.bytes += chunk.len();
        self.unsent.push(record(&list, index_key, format!(".{previous}"), lifetime));
        self.unsent.push(record(&list, chunk_key(number), chunk, lifetime));
    }

    pub async fn finish(mut self) -> Result<Segment, Error> {
        if !self.chunk.is_empty() {
            self.end_chunk();
        }
        self.records.put(std::mem::take(&mut self.unsent)).await?;
        // Again, since another instance may have merged first and deleted the start of this one.
        self.register().await.map(|()| self.segment)
    }
}

/// Reads the lines of a range of one segment.
struct Cursor<'a> {
    records: &'a RecordStore,
    list: String,
    unread: Range<u64>,
    /// It doubles, since the lines of one key need few chunks and a report needs all.
    chunks_per_read: u64,
    lines: VecDeque<Line>,
    is_damaged: bool,
}

impl Cursor<'_> {
    async fn seek(&mut self, start: &str) -> Result<(), Error> {
        if start.is_empty() || self.unread.end <= self.chunks_per_read {
            return Ok(());
        }
        let start = indexed(start);
        let page =
            self.records.raw_page(&self.list, &format!("i{start}")..Page::ALL_KEYS.end).await?;
        self.unread.start = match page.records.first() {
            // Its value shows whether an index record before it is missing.
            Some((key, previous)) if previous.trim_start_matches('.') < &*start => {
                chunk_of(key).unwrap_or(0)
            }
            Some(_) => 0,
            // This finds out whether the segment is still there.
            None => self.unread.end - 1,
        };
        Ok(())
    }

    /// Afterwards, `lines` is empty only at the end of the range.
    async fn fill(&mut self, range: &Range<String>) -> Result<(), Error> {
        while self.lines.is_empty() && !self.unread.is_empty() {
            let (first, end) = (self.unread.start, self.unread.end);
            let end = end.min(first + self.chunks_per_read);
            let page =
                self.records.raw_page(&self.list, &chunk_key(first)..&chunk_key(end)).await?;
            self.is_damaged |= page.records.len() as u64 != end - first;
            self.unread.start = end;
            self.chunks_per_read = MAX_CHUNKS_PER_READ.min(self.chunks_per_read * 2);
            for text in page.records.iter().flat_map(|(_, chunk)| chunk.lines()) {
                if text >= range.end.as_str() {
                    self.unread.start = self.unread.end;
                } else if text >= range.start.as_str() {
                    let line = Line::parse(text);
                    self.is_damaged |= line.is_none();
                    self.lines.extend(line);
                }
            }
        }
        Ok(())
    }
}

/// The lines of several segments and of the journal, in order and with one for each series.
pub(super) struct Merge<'a> {
    cursors: Vec<Cursor<'a>>,
    range: Range<String>,
}

impl<'a> Merge<'a> {
    /// `journal` must be sorted, and within the range.
    pub async fn new(
        records: &'a RecordStore,
        segments: &[Segment],
        journal: Vec<Line>,
        range: Range<String>,
    ) -> Result<Self, Error> {
        let cursor = |id: &str, chunks, lines: Vec<Line>| Cursor {
            records,
            list: list(id),
            unread: 0..chunks,
            chunks_per_read: 2,
            lines: lines.into(),
            is_damaged: false,
        };
        let mut cursors = vec![cursor("", 0, journal)];
        for segment in segments {
            let mut cursor = cursor(&segment.id, segment.chunks, Vec::new());
            cursor.seek(&range.start).await?;
            cursors.push(cursor);
        }
        Ok(Self { cursors, range })
    }

    pub async fn next(&mut self) -> Result<Option<Line>, Error> {
        let mut sum: Option<Line> = None;
        loop {
            for cursor in self.cursors.iter_mut().filter(|cursor| cursor.lines.is_empty()) {
                cursor.fill(&self.range).await?;
            }
            let queues = self.cursors.iter_mut().map(|cursor| &mut cursor.lines);
            let first = (queues.filter(|lines| !lines.is_empty()))
                .min_by(|one, other| one[0].series.cmp(&other[0].series))
                .filter(|lines| sum.as_ref().is_none_or(|sum| sum.series == lines[0].series));
            match (first.and_then(VecDeque::pop_front), &mut sum) {
                (None, _) => return Ok(sum),
                (Some(line), Some(sum)) => sum.add(line),
                (line, None) => sum = line,
            }
        }
    }

    /// Whether a chunk was missing or damaged. That also happens if a later merge has deleted it.
    pub fn is_damaged(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.is_damaged)
    }
}
