//! Formats a user's limits, overrides, refusals and changes for the terminal.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::engine::accounts::account::Account;
use crate::engine::accounts::limit_status::{LimitStatus, Unknown};
use crate::engine::accounts::standing::State;
use crate::engine::accounts::words;

/// `--json` has the rest.
const MAX_ROWS: usize = 10;

pub fn account(account: &Account, zone: &TimeZone) -> String {
    let time =
        |time: Timestamp| time.to_zoned_datetime(zone.clone()).strftime("%F %H:%M %Z").to_string();
    let end =
        |until: Option<_>| until.map_or("for ever".into(), |it| format!("until {}", time(it)));
    let plan = account.plan.iter().map(|plan| format!(", on the {plan} plan"));
    let mut lines = vec![words::title(&account.key) + &plan.collect::<String>()];
    // An earlier version sends no standing.
    lines.extend((!account.summary.is_empty()).then(|| account.summary_in(zone)));
    if account.standing.state == State::NotFound {
        return lines.iter().map(|line| words::printable(line) + "\n").collect();
    }
    lines.extend(account.blocks.iter().map(|block| {
        format!("blocked: {}, {}{}", words::key(&block.key), end(block.until), note(&block.note))
    }));
    lines.extend(account.limits.iter().filter(|limit| limit.locked_out).map(|limit| {
        let (who, wait) = (words::key(&limit.key), words::span(limit.retry_after.unwrap_or(0)));
        let verb = if limit.shadow { "would be locked out" } else { "locked out" };
        format!("{verb}: {who}, under rule {}; the next request fits in {wait}", limit.rule)
    }));
    lines.extend(account.notices.iter().map(|notice| format!("note: {notice}")));
    lines.extend(words::unchecked(&account.unchecked_rules).map(|rules| format!("note: {rules}")));
    if !account.limits.is_empty() {
        lines.push(String::new());
        lines.extend(limits(account));
    }

    let overrides = account.overrides.iter().map(|one| {
        format!(
            "  {} under rule {}, {}{}{}{}",
            one.limit,
            one.rule,
            end(one.until),
            one.no_effect.as_ref().map_or(String::new(), |why| format!(" (no effect: {why})")),
            if one.author.is_empty() { String::new() } else { format!(", by {}", one.author) },
            note(&one.note)
        )
    });
    let refusals = account.refusals.iter().map(|row| {
        let such_as = if row.route.is_empty() { "" } else { " Such as: " };
        format!("  {}  {}{such_as}{}", time(row.minute), row.explanation, row.route)
    });
    let changes = account.audit.iter().map(|change| {
        let author =
            if change.author.is_empty() { change.address.clone() } else { words::author(change) };
        format!(
            "  {}  {}, by {author}{}",
            time(change.time),
            words::change(change),
            note(&change.note)
        )
    });
    lines.extend(section("Overrides", overrides, account.is_unread("overrides")));
    lines.extend(section("Refusals", refusals, account.is_unread("refusals")));
    lines.extend(section("Changes", changes, account.is_unread("audit")));
    lines.iter().map(|line| words::printable(line) + "\n").collect()
}

fn note(note: &str) -> String {
    if note.is_empty() { String::new() } else { format!(": {note}") }
}

fn section(
    name: &str,
    rows: impl ExactSizeIterator<Item = String>,
    is_unread: bool,
) -> Vec<String> {
    let heading = match rows.len() {
        0 if is_unread => format!("{name}: unknown"),
        0 => format!("{name}: none"),
        1..=MAX_ROWS => name.to_owned(),
        all => format!("{name}: {MAX_ROWS} of {all}; --json prints all"),
    };
    [String::new(), heading].into_iter().chain(rows.take(MAX_ROWS)).collect()
}

fn limits(account: &Account) -> Vec<String> {
    let row = |limit: &LimitStatus| {
        let mut source = match limit.unknown {
            Some(Unknown::Limit) => {
                format!("their plan or fields; the rule's own is {}", limit.limit_text)
            }
            _ => words::source(limit.source, limit.plan.as_deref().or(account.plan.as_deref())),
        };
        let missing = || if limit.unknown.is_some() { "unknown" } else { "-" }.to_owned();
        if limit.key != account.key {
            source += &format!(", shared by {}", limit.key);
        }
        [
            limit.rule.clone() + if limit.shadow { " (shadow)" } else { "" },
            if limit.unknown == Some(Unknown::Limit) {
                missing()
            } else {
                limit.limit_text.clone()
            },
            limit.remaining.map_or_else(missing, words::number),
            limit.reset.filter(|&reset| reset > 0).map_or_else(missing, words::span),
            source,
        ]
    };
    let heading = ["RULE", "LIMIT", "LEFT", "FULL IN", "SOURCE"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(account.limits.iter().map(row)).collect();
    crate::text::table(rows.iter().map(|row| &row[..]), |column| column == 2)
}
