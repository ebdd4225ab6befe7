//! Numbers, spans and strangers' text, for people to read.

use crate::replay::log::{Micros, SECOND};
pub use crate::text::{counted, number, percent, printable};

/// In its two largest units, as in `2h 5m`.
pub fn span(span: Micros) -> String {
    if (1..SECOND).contains(&span) {
        return format!("{}ms", span.div_ceil(1_000));
    }
    let seconds = span.saturating_add(SECOND / 2) / SECOND;
    let units = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let largest = units.iter().skip_while(|(count, _)| *count == 0).take(2);
    let parts: Vec<_> = largest
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

/// A user's name, short enough for a table.
pub fn name(name: &str) -> String {
    let name = printable(name);
    match name.char_indices().nth(44) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}
