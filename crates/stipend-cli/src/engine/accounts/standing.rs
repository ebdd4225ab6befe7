//! Whether a key's next request would be refused, by what, and until when.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stipend::internal::{BlockRule, RuleSpec};
use stipend::policy::Rule;
use stipend::{Limit, LimitKind};
use utoipa::ToSchema;

use super::account::Account;
use super::limit_status::Unknown;
use super::{Accounts, words};
use crate::engine::support::history::{HistoryEntry, Source};
use crate::engine::support::rfc3339;

/// A sentence names at most this many routes.
const MAX_ROUTES: usize = 3;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    pub state: State,
    /// What refuses the key for longest or, if nothing does, what refused it last.
    pub obstacle: Option<Obstacle>,
}

/// `blocked`: a limit or a block would refuse the next request. `not_found`: the source of users lacks
/// the key. `never_seen`: no source can tell, and nothing is stored of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Allowed,
    Blocked,
    #[default]
    Unknown,
    NotFound,
    NeverSeen,
}

/// A limit or a block that refuses requests.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Obstacle {
    pub rule: String,
    /// The key to boost, reset or unblock.
    pub key: String,
    /// The requests that it applies to.
    #[schema(example = "requests to POST /exports")]
    pub requests: String,
    #[schema(example = "the limit of 100 per day for user 7")]
    pub cause: String,
    /// When it last refused this key, if the history has that.
    #[serde(with = "rfc3339::optional")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_refused: Option<Timestamp>,
    /// When the next request will pass. Null if waiting does not help, or it no longer refuses.
    #[serde(with = "rfc3339::optional")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

/// Whether a rule applies to only some of the requests that have its key.
pub(super) fn has_scope(rule: &Rule) -> bool {
    let RuleSpec { only, except, when, unless, exempt, .. } = RuleSpec::of(rule);
    !(only.is_empty()
        && except.is_empty()
        && when.is_empty()
        && unless.is_empty()
        && exempt.is_empty())
}

fn requests(rule: Option<&Rule>, source: Source) -> String {
    let requests = if source == Source::Anonymous { "anonymous requests" } else { "requests" };
    match rule.filter(|rule| has_scope(rule)).map(|rule| &RuleSpec::of(rule).only[..]) {
        None => requests.to_owned(),
        Some(only) if (1..=MAX_ROUTES).contains(&only.len()) => {
            let routes: Vec<_> = only.iter().map(ToString::to_string).collect();
            format!("{requests} to {}", routes.join(" or "))
        }
        Some(_) => format!("some {requests}"),
    }
}

fn cause(key: &str, limit: &str, source: Source, is_locked_out: bool) -> String {
    let is_credit = super::limit_status::is_credit(limit);
    let (who, limit) = (words::key(key), words::limit(limit));
    match source {
        Source::Block => format!("a block on {who}"),
        _ if is_locked_out => format!("a lockout for going over the limit of {limit} for {who}"),
        _ if is_credit => format!("a lack of credit for {who}"),
        _ => format!("the limit of {limit} for {who}"),
    }
}

fn time(second: u64) -> Option<Timestamp> {
    Timestamp::from_second(second.try_into().ok()?).ok()
}

impl Accounts<'_> {
    /// The standing that follows from an account's limits and blocks.
    pub(super) fn standing(&self, account: &Account, history: &[HistoryEntry]) -> Standing {
        let enforced = history.iter().filter(|entry| !entry.cause.shadow);
        let last_refused = |rule: &str, key: &str| {
            let same = enforced.clone().filter(|it| it.cause.rule == rule && it.cause.key == key);
            time(same.map(|entry| entry.last_second).max()?)
        };
        let rule = |name: &str| self.gate.config.policy.rules().find(|rule| rule.name() == name);
        // Times are shown in whole seconds, and never before the request fits.
        let round_up = |time: Timestamp| {
            time.as_second().unsigned_abs() + u64::from(time.subsec_nanosecond() > 0)
        };
        let now = round_up(self.gate.now());

        let of_limits = account.limits.iter().filter(|limit| limit.blocks()).map(|limit| {
            let mut cause = cause(&limit.key, &limit.limit_text, limit.source, limit.locked_out);
            let parsed = limit.limit_text.parse::<Limit>().ok();
            if limit.retry_after.is_none() && limit.limit != Some(0) && !limit.is_credit() {
                cause += ", which their cost is above";
            } else if parsed.is_some_and(|limit| limit.kind() == LimitKind::Concurrent) {
                cause += ", while that many are open";
            }
            Obstacle {
                rule: limit.rule.clone(),
                key: limit.key.clone(),
                requests: requests(rule(&limit.rule), limit.source),
                cause,
                last_refused: last_refused(&limit.rule, &limit.key),
                until: limit.retry_after.and_then(|wait| time(now.saturating_add(wait))),
            }
        });
        let of_block = account.blocks.last().map(|block| Obstacle {
            rule: BlockRule::NAME.into(),
            key: block.key.clone(),
            requests: requests(None, Source::Block),
            cause: cause(&block.key, "", Source::Block, false),
            last_refused: last_refused(BlockRule::NAME, &block.key),
            until: block.until.and_then(|until| time(round_up(until))),
        });
        // Of equal waits the first rule's is named, as in a refusal.
        let obstacles = of_limits.rev().chain(of_block);
        if let Some(longest) = obstacles.max_by_key(|one| one.until.unwrap_or(Timestamp::MAX)) {
            return Standing { state: State::Blocked, obstacle: Some(longest) };
        }

        let is_unknown = !account.unread.is_empty()
            || account.limits.iter().any(|limit| !limit.shadow && limit.unknown.is_some());
        let last =
            enforced.clone().filter(|it| !it.cause.outranked).max_by_key(|it| it.last_second);
        let obstacle = last.map(|HistoryEntry { cause: last, last_second, .. }| Obstacle {
            rule: last.rule.clone(),
            key: last.key.clone(),
            requests: requests(rule(&last.rule), last.source),
            cause: cause(&last.key, &last.limit, last.source, last.locked_out),
            last_refused: time(*last_second),
            until: None,
        });
        Standing { state: if is_unknown { State::Unknown } else { State::Allowed }, obstacle }
    }
}

impl Account {
    /// One sentence that can be sent to the customer. It has no note, and no other key's traffic.
    pub fn summary_in(&self, zone: &TimeZone) -> String {
        let time = |time: Timestamp| {
            time.to_zoned_datetime(zone.clone()).strftime("%-d %b %Y at %H:%M:%S %Z").to_string()
        };
        let (who, obstacle) = (words::key(&self.key), self.standing.obstacle.as_ref());
        let earlier = obstacle.and_then(|last| {
            let when = time(last.last_refused?);
            Some(format!("; the last refusal was on {when}, because of {}", last.cause))
        });
        let earlier = earlier.unwrap_or_default();
        let is_unread = !self.unread.is_empty()
            || self.limits.iter().any(|limit| limit.unknown == Some(Unknown::Usage));
        words::capitalised(&match (self.standing.state, obstacle) {
            (State::Blocked, Some(Obstacle { requests, cause, last_refused, until, .. })) => {
                let last = last_refused.map(|last| format!(", most recently on {}", time(last)));
                let end = match until {
                    Some(until) => format!("will be accepted again on {}", time(*until)),
                    None => "will be until that is changed".to_owned(),
                };
                let last = last.unwrap_or_default();
                format!("{requests} are refused because of {cause}{last}, and {end}.")
            }
            (State::Allowed, _) => {
                format!("no known limit or block is refusing {who} now{earlier}.")
            }
            (State::NotFound, _) => format!("{who} was not found in the source of users."),
            (State::NeverSeen, _) => format!(
                "{who} was never seen, or not lately: there is no usage, refusal or change on record."
            ),
            _ => {
                let what = if is_unread {
                    "its usage could not be read"
                } else {
                    "its limit is not known"
                };
                format!("it is not known whether {who} is being refused, because {what}{earlier}.")
            }
        })
    }
}
