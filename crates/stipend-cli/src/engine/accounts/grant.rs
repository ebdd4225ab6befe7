//! Adds credit to a key, or tops up its quota for the current period.

use stipend::internal::{RuleSpec, Subject, charge_under, is_budget, is_quota};
use stipend::policy::Match;
use stipend::{Error, Limit, LimitKind};

use super::change::{chosen, names};
use super::change_request::ChangeRequest;
use super::checks::{Basis, Check};
use super::{Accounts, Problem, words};
use crate::engine::support::audit::{Change, Grant};

/// The limits of a check that could take a grant. If its plan is unknown, those of every plan.
fn budgets(check: &Check) -> Vec<Limit> {
    let of_plans = check.found.rule().limits().filter(|_| check.basis == Basis::Unknown);
    check.found.limits().iter().copied().chain(of_plans).filter(is_budget).collect()
}

/// Credit comes first, and then the longest period.
fn rank(limit: &Limit) -> impl Ord + use<> {
    (limit.kind() == LimitKind::Total, limit.window(), limit.months())
}

impl Accounts<'_> {
    pub(super) async fn grant(
        &self,
        subject: &Subject,
        wanted: &ChangeRequest,
        change: &mut Change,
    ) -> Result<(), Problem> {
        let (found, limit) = self.grant_target(subject, wanted).await?;
        let (amount, once) = (wanted.amount()?, wanted.once()?);
        let granting = self.gate.limiter.grant(charge_under(&found, limit), amount, once);
        let is_new = granting.await.map_err(|error| {
            let advice = match once {
                Some(_) => "repeat it with the same `once`",
                None => "look at what is left before you repeat it",
            };
            Problem::Store(format!(
                "the store failed, so the grant may or may not have been made; {advice}: {error:#}"
            ))
        })?;
        change.rules.push(found.rule().name().to_owned());
        change.limit = Some(limit.to_string());
        change.grant = Some(Grant { amount, once: once.map(str::to_owned), repeated: !is_new });
        Ok(())
    }

    /// A repeat is recorded only if the first grant was not, as when the store's answer was lost.
    pub(super) async fn audit_grant(&self, change: &mut Change) -> Result<(), Error> {
        if let Some(Grant { amount, once, repeated: true }) = &change.grant {
            let trail = self.support.audit.read(Some(&change.key)).await?;
            let of_rule = trail.iter().rev().filter(|earlier| earlier.rules == change.rules);
            let mut grants = of_rule.filter_map(|earlier| earlier.grant.as_ref());
            if let Some(first) = grants.find(|earlier| earlier.once == *once) {
                change.warning = (first.amount != *amount)
                    .then(|| format!("the first grant with this name was of {}", first.amount));
                return Ok(());
            }
        }
        self.support.audit.add(change).await
    }

    /// The one allowance that the request can mean.
    async fn grant_target(
        &self,
        subject: &Subject,
        wanted: &ChangeRequest,
    ) -> Result<(Match, Limit), Problem> {
        let history = self.support.history.of(subject).await?;
        let senders = self.senders(subject, &history).await;
        let named = chosen(self.matches(subject, senders.user(), None), subject, wanted)?;
        // Under an override of `unlimited` or `0/s`, the key's own allowance takes the grant.
        let [in_force, own] = [Some(&**self.support.overrides.table()), None].map(|table| {
            let mut checks = self.checks(&senders, table);
            checks.retain(|check| {
                Subject::of(&check.found) == *subject
                    && named.iter().any(|it| it.rule().name() == check.found.rule().name())
                    && !budgets(check).is_empty()
            });
            checks
        });
        let mut checks = if in_force.is_empty() { own } else { in_force };
        let preferred: [fn(&Check) -> bool; 2] =
            [|it| !it.found.rule().is_shadow(), |it| budgets(it).iter().any(is_quota)];
        for is_preferred in preferred {
            if checks.iter().any(is_preferred) {
                checks.retain(is_preferred);
            }
        }
        let mut rules: Vec<_> = checks.iter().map(|check| check.found.clone()).collect();
        rules.dedup_by(|one, other| one.rule().name() == other.rule().name());
        if rules.len() > 1 {
            let cause = format!("several rules could take it; name one of {}", names(&rules));
            return Err(Problem::input("rule", cause));
        }
        let limits = checks.iter().flat_map(|it| budgets(it).into_iter().map(move |one| (it, one)));
        let Some((check, limit)) = limits.max_by_key(|(_, limit)| rank(limit)) else {
            let cause = format!(
                "a grant needs a total, fixed or calendar limit, as in `0 total` or `1000/month`, \
                 and {} has none under {}",
                words::key(&subject.to_string()),
                names(&named)
            );
            return Err(Problem::input("rule", cause));
        };
        let start = RuleSpec::of(check.found.rule()).period_start.as_ref();
        if check.basis == Basis::Unknown
            && limit.kind() == LimitKind::Fixed
            && (start.is_some_and(|start| start.fields().next().is_some())
                || budgets(check).iter().any(|it| is_quota(it) && rank(it) != rank(&limit)))
        {
            return Err(match &senders.failure {
                Some(error) => Problem::lookup(error),
                None => Problem::input(
                    "user",
                    "the period depends on a plan or fields that are not known until this key has \
                     been refused; set `users.query_by_id`, or use a total limit",
                ),
            });
        }
        Ok((check.found.clone(), limit))
    }
}
