//! Numbers, spans and strangers' text, for people to read.

use crate::replay::log::{Micros, SECOND};

/// As in `1,234,567`.
pub fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// As in `1 request` and `2 requests`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// It never rounds some to none, or nearly all to all.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        share => format!("{:.1}%", share.min(99.9)),
    }
}

/// In its two largest units, as in `2h 5m`.
pub fn span(span: Micros) -> String {
    if (1..SECOND).contains(&span) {
        return format!("{}ms", span.div_ceil(1_000));
    }
    let seconds = (span + SECOND / 2) / SECOND;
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

/// Spells out what would move a terminal's cursor or reverse a line's direction.
pub fn printable(text: &str) -> String {
    let spell = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// A user's name, short enough for a table.
pub fn name(name: &str) -> String {
    let name = printable(name);
    match name.char_indices().nth(44) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}
