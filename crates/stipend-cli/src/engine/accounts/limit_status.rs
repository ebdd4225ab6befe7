//! Reads what is left of each limit of a match. It charges nothing.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use stipend::internal::{RuleSpec, Subject, peek_match, whole_seconds};
use stipend::policy::Match;
use stipend::{Decision, Error, Limit, LimitKind, Limiter};
use utoipa::ToSchema;

use crate::engine::support::history::Source;

/// One limit, and what is left of it. The numbers are null for `unlimited`, and where they are `unknown`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LimitStatus {
    pub rule: String,
    /// Whose allowance it is: the user's own, or one that they share.
    pub key: String,
    #[schema(example = "100/10m")]
    pub limit_text: String,
    /// The capacity, with what was granted.
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    /// Seconds until it is full.
    pub reset: Option<u64>,
    /// Seconds until a request fits, if none does now.
    pub retry_after: Option<u64>,
    /// It would refuse the next request. With no `retry_after`, that can never fit.
    #[serde(default)]
    pub refuses: bool,
    /// The key is locked out, so no request fits until `retry_after`.
    #[serde(default)]
    pub locked_out: bool,
    pub source: Source,
    /// The plan that the limit was worked out for.
    pub plan: Option<String>,
    pub shadow: bool,
    /// The store did not answer.
    pub fallback: bool,
    /// What is not known, if anything.
    pub unknown: Option<Unknown>,
}

/// `usage`: the store did not say what is left. `limit`: that depends on a plan or fields that are not
/// known, and `limit_text` is the rule's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unknown {
    Usage,
    Limit,
}

pub(super) fn is_credit(limit_text: &str) -> bool {
    limit_text.parse().is_ok_and(|limit: Limit| limit.kind() == LimitKind::Total)
}

impl LimitStatus {
    /// One for each limit of `found`. With no decision, what is left is unknown.
    pub(super) fn each(found: &Match, decision: Option<&Decision>) -> Vec<Self> {
        let longest_wait = RuleSpec::of(found.rule()).wait;
        let status = |(index, limit): (usize, Option<&Limit>)| {
            let mut allowances = decision.iter().flat_map(|decision| decision.allowances());
            let allowance = allowances.find(|allowance| allowance.charge_index() == index);
            let wait = allowance.and_then(|allowance| allowance.retry_after());
            let locked_out = allowance.is_some_and(|allowance| allowance.is_locked_out());
            Self {
                rule: found.rule().name().to_owned(),
                key: Subject::of(found).to_string(),
                limit_text: limit.unwrap_or(&Limit::UNLIMITED).to_string(),
                limit: (allowance.map(|it| it.limit()).or(limit.copied())).map(|it| it.capacity()),
                remaining: allowance.map(|allowance| allowance.remaining()),
                reset: allowance.map(|allowance| whole_seconds(allowance.reset_after())),
                retry_after: wait.map(whole_seconds),
                refuses: allowance.is_some_and(|allowance| allowance.is_refused())
                    && wait.is_none_or(|wait| wait > longest_wait || locked_out),
                locked_out,
                source: found.limit_source().into(),
                plan: None,
                shadow: found.rule().is_shadow(),
                fallback: decision.is_none_or(Decision::is_fallback),
                unknown: (decision.is_none() && limit.is_some()).then_some(Unknown::Usage),
            }
        };
        let limits =
            found.limits().iter().map(Some).chain(found.limits().is_empty().then_some(None));
        limits.enumerate().map(status).collect()
    }

    pub fn is_credit(&self) -> bool {
        is_credit(&self.limit_text)
    }

    /// Whether it stops the next request.
    pub fn blocks(&self) -> bool {
        self.refuses && !self.shadow
    }

    /// Orders refusals by their wait. One that can never fit has the longest.
    pub fn wait(&self) -> u64 {
        self.retry_after.unwrap_or(u64::MAX)
    }
}

/// What is left of each limit. During an outage, the numbers are those that this instance decides by.
pub async fn limit_statuses(
    limiter: &Limiter,
    matches: &[Match],
) -> Result<Vec<LimitStatus>, Error> {
    let of_rule = async |found: &Match| match peek_match(limiter, found).await {
        Err(_) if limiter.outage().is_some() => Ok(LimitStatus::each(found, None)),
        decided => Ok::<_, Error>(LimitStatus::each(found, Some(&decided?))),
    };
    let peeks: Vec<_> = matches.iter().map(of_rule).collect();
    Ok(try_join_all(peeks).await?.concat())
}
