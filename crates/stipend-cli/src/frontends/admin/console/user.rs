//! The page of a user or another key.

use askama::Template;
use axum::extract::Path;
use axum::response::Response;
use http::{StatusCode, Uri};
use jiff::Timestamp;
use jiff::civil::DateTime;
use stipend::internal::is_budget;

use super::chart::{Bar, Chart};
use super::context::{PageContext, parameter, render, sentence};
use super::usage::UsageCharts;
use crate::engine::accounts::account::Account;
use crate::engine::accounts::limit_status::{LimitStatus, Unknown};
use crate::engine::accounts::refusals::Refusals;
use crate::engine::accounts::standing::{Obstacle, State};
use crate::engine::accounts::words;
use crate::engine::support::audit::Action;

const MAX_GAUGES: usize = 50;
const PAGE_ROWS: usize = 30;
const MAX_AUDIT_ROWS: usize = 50;

/// The chart has a day of half hours.
const BAR_SECONDS: i64 = 1800;
const BARS: usize = 48;

const FORM_TIME: &str = "%Y-%m-%dT%H:%M";

#[derive(Template)]
#[template(path = "console/user.html")]
struct Page<'a> {
    context: &'a PageContext,
    account: Account,
    usage: UsageCharts<'a>,
    can_block: bool,
    /// The last minute of the timeline, unless that is now.
    until: Option<Timestamp>,
}

pub async fn show(context: PageContext, Path(user): Path<String>, uri: Uri) -> Response {
    let until = Some(parameter(&uri, "until")).filter(|until| !until.is_empty()).map(|until| {
        let local: DateTime = until.parse().ok()?;
        context.session.zone.to_timestamp(local).ok()
    });
    if until == Some(None) {
        let cause = "Write a date and a time, as in 2026-01-31T14:03.";
        return context.error(StatusCode::BAD_REQUEST, "That is not a time", cause);
    }
    let subject = match context.accounts().find(None, &user).await {
        Ok(named) => named.subject,
        Err(problem) => return context.error(problem.status(), "Not found", &sentence(&problem)),
    };
    let (context, until) = (&context, until.flatten());
    let account = context.accounts().account(&subject, until).await;
    let is_missing = account.standing.state == State::NotFound;
    let status = if is_missing { StatusCode::NOT_FOUND } else { StatusCode::OK };
    let can_block =
        context.may(Action::Block) && context.accounts().why_not_block(&subject).is_none();
    let usage = UsageCharts::read(context, &account).await;
    render(status, &Page { context, account, usage, can_block, until })
}

impl Page<'_> {
    /// The state in a word or two, and its colour.
    fn verdict(&self) -> (&'static str, &'static str) {
        match self.account.standing.state {
            State::Blocked if self.account.blocks.is_empty() => ("Limit reached", "bad"),
            State::Blocked => ("Blocked", "bad"),
            State::Allowed if self.account.limits.is_empty() => ("No limits known", ""),
            State::Allowed => ("Within limits", "good"),
            State::Unknown => ("Unknown", "warn"),
            State::NotFound => ("Not found", "warn"),
            State::NeverSeen => ("Never seen", "warn"),
        }
    }

    /// The search box keeps a key of which nothing is known, so that it can be corrected.
    fn search_text(&self) -> &str {
        if self.account.is_seen { "" } else { &self.account.key }
    }

    /// The limit that refuses this key for longest, if it is another key's.
    fn foreign_obstacle(&self) -> Option<&Obstacle> {
        let is_limit =
            self.account.standing.state == State::Blocked && self.account.blocks.is_empty();
        self.account.standing.obstacle.as_ref().filter(|it| is_limit && it.key != self.account.key)
    }

    /// Where there are too many, those that refuse or are in use.
    fn gauges(&self) -> Vec<&LimitStatus> {
        let mut gauges: Vec<_> = self.account.limits.iter().collect();
        if gauges.len() > MAX_GAUGES {
            gauges.sort_by_key(|limit| (!limit.refuses, limit.reset <= Some(0)));
            gauges.truncate(MAX_GAUGES);
        }
        gauges
    }

    fn own_limits(&self) -> impl DoubleEndedIterator<Item = &LimitStatus> {
        self.account.limits.iter().filter(|limit| limit.key == self.account.key)
    }

    /// The rules under which this key has an allowance of its own.
    fn own_rules(&self) -> Vec<&str> {
        let mut own: Vec<_> = self.own_limits().collect();
        own.sort_by_key(|limit| limit.shadow);
        own.dedup_by_key(|limit| &limit.rule);
        own.into_iter().map(|limit| limit.rule.as_str()).collect()
    }

    /// Those of them that can take a grant.
    fn rules_for_grants(&self) -> Vec<&str> {
        let takes_grant = |it: &LimitStatus| it.limit_text.parse().is_ok_and(|it| is_budget(&it));
        let mut rules = self.own_rules();
        rules.retain(|rule| self.own_limits().any(|it| it.rule == *rule && takes_grant(it)));
        rules
    }

    /// The rule that a form starts with: the one with the longest wait, or else the one that refused
    /// last, or else the one that takes longest to refill. Empty text stands for all.
    fn chosen_rule(&self, action: &str) -> &str {
        if self.context.submission.fields.get("action") == action {
            return self.context.typed(action, "rule");
        }
        let last = self.account.standing.obstacle.as_ref().map(|obstacle| &obstacle.rule);
        let need = |limit: &&LimitStatus| {
            let wait = limit.blocks().then(|| limit.wait());
            (wait, !limit.shadow, Some(&limit.rule) == last, limit.reset)
        };
        self.own_limits().rev().max_by_key(need).map_or("", |limit| &limit.rule)
    }

    /// This page's rows and the older ones. A minute is never split between them.
    fn rows(&self) -> (&[Refusals], &[Refusals]) {
        let all = &self.account.refusals;
        let last = all.get(PAGE_ROWS - 1).map_or(Timestamp::MIN, |row| row.minute);
        all.split_at(all.partition_point(|row| row.minute >= last))
    }

    fn days(&self) -> Vec<(String, &[Refusals])> {
        let day = |row: &Refusals| self.context.local(&row.minute, "%A %-d %B %Y");
        self.rows().0.chunk_by(|a, b| day(a) == day(b)).map(|rows| (day(&rows[0]), rows)).collect()
    }

    /// `None` if the day has no refusal.
    fn chart(&self) -> Option<Chart> {
        let now = self.context.gate.now().as_second() / BAR_SECONDS;
        let mut counts = [0u64; BARS];
        for row in self.account.refusals.iter().filter(|row| !row.shadow) {
            let age = (now - row.minute.as_second() / BAR_SECONDS).max(0) as usize;
            if let Some(count) = counts.get_mut(age) {
                *count = count.saturating_add(row.count);
            }
        }
        let total = counts.into_iter().fold(0, u64::saturating_add);
        let bars = counts.into_iter().enumerate().rev().map(|(age, refused)| {
            let start =
                Timestamp::from_second((now - age as i64) * BAR_SECONDS).unwrap_or_default();
            let title = format!(
                "{} refused from {}",
                words::number(refused),
                self.context.local(&start, "%H:%M")
            );
            Bar { allowed: 0, refused, title }
        });
        let summary = format!("{} in the last 24 hours", words::counted(total, "refusal"));
        (total > 0 && self.until.is_none())
            .then(|| Chart::new(summary, bars.collect(), ["24 h ago", "12 h ago", "now"]))
    }
}
