//! The journal has the usage that is not in a segment yet. Each process numbers its own records.

use std::collections::BTreeMap;

use stipend::Error;
use stipend::internal::Page;

use super::line::Line;
use crate::engine::support::record_store::RecordStore;

pub(super) const LIST: &str = "usage-1/journal";

pub(super) struct Entry {
    pub writer: String,
    pub number: u64,
    pub text: String,
}

pub(super) fn key(writer: &str, number: u64) -> String {
    format!("{writer}.{number:012}")
}

/// Shows `visit` each record in the order of its writer and number, until that returns false.
pub(super) async fn read(
    records: &RecordStore,
    mut visit: impl FnMut(Entry) -> bool,
) -> Result<(), Error> {
    let mut next = Some(Page::ALL_KEYS.start.to_owned());
    while let Some(from) = next {
        let page = records.raw_page(LIST, &from..Page::ALL_KEYS.end).await?;
        for (key, text) in page.records {
            let Some((writer, Ok(number))) = key.split_once('.').map(|(a, b)| (a, b.parse()))
            else {
                continue;
            };
            if !visit(Entry { writer: writer.to_owned(), number, text }) {
                return Ok(());
            }
        }
        next = page.next;
    }
    Ok(())
}

/// Sorted lines, with one for each series, and whether any was damaged.
pub(super) async fn add_up(entries: &[Entry]) -> (Vec<Line>, bool) {
    let (mut sums, mut is_damaged) = (BTreeMap::<&str, Line>::new(), false);
    for entry in entries {
        for text in entry.text.lines() {
            let Some(line) = Line::parse(text) else {
                is_damaged = true;
                continue;
            };
            let series = &text[..line.series.len()];
            match sums.get_mut(series) {
                Some(sum) => sum.add(line),
                None => drop(sums.insert(series, line)),
            }
        }
        tokio::task::yield_now().await;
    }
    (sums.into_values().collect(), is_damaged)
}
