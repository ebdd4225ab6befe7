//! Keys, limits and changes in plain words, for the admin API, the console and the terminal.

use stipend::{Limit, LimitKind};

use crate::engine::support::audit::{Action, Change, Grant};
use crate::engine::support::history::Source;
pub use crate::text::{counted, duration as span, number, percent, printable};

/// A key as in `user 7` or `address 192.0.2.1`.
pub fn key(key: &str) -> String {
    match key.split_once('=') {
        None => "everybody".to_owned(),
        Some(("ip", network)) if network.contains('/') => format!("network {network}"),
        Some(("ip", address)) => format!("address {address}"),
        Some((by, value)) => format!("{} {value}", by.replace("user.", "")),
    }
}

/// A key as a heading.
pub fn title(name: &str) -> String {
    capitalised(&key(name))
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .map(|first| first.to_ascii_uppercase())
        .into_iter()
        .chain(characters)
        .collect()
}

pub fn source(source: Source, plan: Option<&str>) -> String {
    match (source, plan) {
        (Source::Override, _) => "an override".to_owned(),
        (Source::User, _) => "the user's own fields or the application".to_owned(),
        (Source::Plan, Some(plan)) => format!("the {plan} plan"),
        (Source::Plan, None) => "the user's plan".to_owned(),
        (Source::Default, _) => "the rule's default".to_owned(),
        (Source::Anonymous, _) => "the rule's limit for anonymous callers".to_owned(),
        (Source::Block, _) => "a block".to_owned(),
    }
}

/// A limit as in `100 per 10 minutes`.
pub fn limit(text: &str) -> String {
    let Ok(limit) = text.parse::<Limit>() else { return text.to_owned() };
    let period = match (limit.months(), limit.window()) {
        (Some(months), _) => counted(months.into(), "month"),
        (_, Some(window)) if window.subsec_millis() > 0 => format!("{} ms", window.as_millis()),
        (_, window) => span(window.unwrap_or_default().as_secs()),
    };
    let period = period.strip_prefix("1 ").filter(|rest| !rest.contains(' ')).unwrap_or(&period);
    let count = number(limit.count());
    match limit.kind() {
        LimitKind::Unlimited => "no limit".to_owned(),
        LimitKind::Concurrent => format!("{count} at a time"),
        LimitKind::Total => format!("{count} in total"),
        LimitKind::Strict => format!("{count} in any {period}"),
        LimitKind::Fixed => format!("{count} each {period}"),
        _ if limit.capacity() == limit.count() => format!("{count} per {period}"),
        _ => format!("{count} per {period} with bursts of {}", number(limit.capacity())),
    }
}

/// Rewrites limits that are worded as [`limit`] words them into the syntax of a rule. Other text is
/// returned as it is.
pub fn limits_as_written(text: &str) -> String {
    let written = |worded: &str| {
        let worded = worded.trim();
        let lower = worded.to_ascii_lowercase();
        if worded.contains('/') {
            return worded.to_owned();
        }
        let around = |words: &str| {
            let at = lower.find(words)?;
            Some((without_commas(&worded[..at]), without_commas(&worded[at + words.len()..])))
        };
        if lower == "no limit" {
            "unlimited".to_owned()
        } else if let Some((count, rest)) = around(" at a time") {
            format!("{count} concurrent{rest}")
        } else if let Some((count, rest)) = around(" in total") {
            format!("{count} total{rest}")
        } else if let Some((count, period)) = around(" in any ") {
            format!("{count}/{period} strict")
        } else if let Some((count, period)) = around(" each ") {
            format!("{count}/{period} fixed")
        } else if let Some((rate, burst)) = around(" with bursts of ") {
            format!("{rate} burst {burst}")
        } else {
            around(" per ").map_or(worded.to_owned(), |(count, rest)| format!("{count} per {rest}"))
        }
    };
    let parts = text.split(", ").flat_map(|part| part.split(" and ")).flat_map(|it| it.split(';'));
    parts.map(written).collect::<Vec<_>>().join(", ")
}

/// Removes the commas between thousands.
pub fn without_commas(text: &str) -> String {
    let mut groups = text.split(',');
    let first = groups.next().unwrap_or_default().to_owned();
    groups.fold(first, |text, group| match group.bytes().take_while(u8::is_ascii_digit).count() {
        3 => text + group,
        _ => text + "," + group,
    })
}

/// Says which rules a page could not check, if there are any.
pub fn unchecked(rules: &[String]) -> Option<String> {
    const MAX_NAMES: usize = 5;
    let mut names = rules[..rules.len().min(MAX_NAMES)].join(", ");
    if rules.len() > MAX_NAMES {
        names += &format!(" and {} more", number((rules.len() - MAX_NAMES) as u64));
    }
    (!rules.is_empty()).then(|| {
        format!("Not checked: {names}. Such a rule depends on each request, and shows here once it refuses one.")
    })
}

/// Who made a change.
pub fn author(change: &Change) -> String {
    match &change.on_behalf_of {
        Some(name) => format!("{} for {name}", change.author),
        None => change.author.clone(),
    }
}

/// What was done, without by whom or to whom.
pub fn change(change: &Change) -> String {
    let rules = if change.rules.len() == 1 { "rule" } else { "rules" };
    let (names, limit) = (change.rules.join(", "), change.limit.as_deref().unwrap_or_default());
    match change.action {
        Action::Set => {
            let lifetime = change.seconds.map_or("ever".into(), span);
            format!("Set {limit} under {rules} {names} for {lifetime}")
        }
        Action::Grant => {
            let Some(Grant { amount, once, repeated }) = &change.grant else {
                return String::new();
            };
            let verb = if *amount < 0 { "Took back" } else { "Granted" };
            let has_period = limit.parse().is_ok_and(|it: Limit| it.kind() == LimitKind::Fixed);
            format!(
                "{verb} {} under rule {names}{}{}{}",
                number(amount.unsigned_abs()),
                if has_period { " for the current period" } else { "" },
                once.as_ref().map_or(String::new(), |once| format!(", as {}", printable(once))),
                if *repeated { ", at an earlier call; this one changed nothing" } else { "" },
            )
        }
        Action::Unset => format!("Removed the override of {limit} under {rules} {names}"),
        Action::Reset => format!("Reset the allowance under {rules} {names}"),
        Action::Block => format!("Blocked for {}", change.seconds.map_or("ever".into(), span)),
        Action::Unblock => "Lifted the block".to_owned(),
        Action::Refresh => "Had every instance look them up again".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    fn read(text: &str) -> stipend::Limits {
        super::limits_as_written(text).parse().unwrap()
    }

    #[test]
    fn every_kind_of_limit_is_put_into_words_and_read_back() {
        for (text, words) in [
            ("100/10m", "100 per 10 minutes"),
            ("1000/h", "1,000 per hour"),
            ("5/90m", "5 per 1 hour 30 minutes"),
            ("10/s burst 50", "10 per second with bursts of 50"),
            ("1/250ms", "1 per 250 ms"),
            ("100/10m strict", "100 in any 10 minutes"),
            ("1000000/month", "1,000,000 each month"),
            ("7/day fixed", "7 each day"),
            ("1000 total", "1,000 in total"),
            ("20 concurrent", "20 at a time"),
            ("unlimited", "no limit"),
        ] {
            assert_eq!(super::limit(text), words);
            assert_eq!(read(words), read(text), "{words}");
        }
        assert_eq!(read("10 per second and 5,000 each day"), read("10/s, 5000/day fixed"));
        assert_eq!(read("1,5k per 1,5h"), read("1500/90m"));
    }
}
