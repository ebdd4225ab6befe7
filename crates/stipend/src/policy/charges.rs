//! The charges of one request, and the step that takes them from a limiter.

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::{Match, Outcome, lockout};
use crate::arithmetic::Operation;
use crate::limiter::{Decision, Limiter};
use crate::model::{Charge, Error};

/// The rules that apply to one request, before it is decided. It can outlive the request.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Charges {
    pub(super) enforced: SmallVec<[Match; 1]>,
    pub(super) shadow: Vec<Match>,
    pub(super) is_free_preflight: bool,
}

impl Charges {
    #[inline]
    pub(crate) fn add(&mut self, found: Match) {
        if found.rule.is_shadow() { self.shadow.push(found) } else { self.enforced.push(found) }
    }

    /// The rules that apply, with shadow rules last.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        self.enforced.iter().chain(&self.shadow)
    }

    /// The match at this position of [`matches`](Self::matches).
    pub(super) fn at(&self, position: usize) -> &Match {
        self.enforced.get(position).unwrap_or_else(|| &self.shadow[position - self.enforced.len()])
    }

    /// Charges every enforced rule or none, and waits where a rule says so.
    ///
    /// If the request is admitted, each shadow rule is then charged in a decision of its own.
    ///
    /// # Errors
    ///
    /// If the store is overloaded, or it fails and a rule fails closed. See [`Limiter::take`].
    pub async fn take(self, limiter: &Limiter) -> Result<Outcome, Error> {
        if self.is_immediate(limiter) {
            return self.take_now(limiter);
        }
        let decided = Box::pin(self.decide(limiter, Operation::Take)).await;
        match &decided {
            Ok(outcome) => outcome.report(limiter),
            Err(error) => limiter.report_request(error),
        }
        decided
    }

    /// Charges from memory without a future, and never waits.
    ///
    /// # Errors
    ///
    /// If the limiter has a shared store.
    #[inline]
    pub fn take_now(self, limiter: &Limiter) -> Result<Outcome, Error> {
        limiter.require_memory()?;
        let decision = take_in_memory(limiter, &self.enforced);
        let shadows = (self.shadows_after(&decision).iter())
            .map(|found| Some(take_in_memory(limiter, std::slice::from_ref(found))))
            .collect();
        let outcome = Outcome::new(self, decision, shadows, Some(limiter));
        outcome.report(limiter);
        Ok(outcome)
    }

    /// Says what [`take`](Self::take) would, and deducts nothing.
    ///
    /// # Errors
    ///
    /// The same as for [`take`](Self::take).
    pub async fn peek(self, limiter: &Limiter) -> Result<Outcome, Error> {
        self.decide(limiter, Operation::Peek).await
    }

    /// Whether [`take_now`](Self::take_now) does all that `take` would.
    pub(crate) fn is_immediate(&self, limiter: &Limiter) -> bool {
        !limiter.is_shared() && self.enforced.iter().all(|found| found.rule.spec.wait.is_zero())
    }

    async fn decide(self, limiter: &Limiter, operation: Operation) -> Result<Outcome, Error> {
        let decision = decide(limiter, operation, &self.enforced).await?;
        let mut deciding = Vec::new();
        for found in self.shadows_after(&decision) {
            deciding.push(decide(limiter, operation, std::slice::from_ref(found)));
        }
        let shadows = futures_util::future::join_all(deciding).await;
        let shadows = shadows.into_iter().map(Result::ok).collect();
        Ok(Outcome::new(self, decision, shadows, (operation == Operation::Take).then_some(limiter)))
    }

    /// The shadow rules to charge. A refused request costs nothing under them either.
    #[inline]
    fn shadows_after(&self, decision: &Decision) -> &[Match] {
        if decision.is_allowed() { &self.shadow } else { &[] }
    }
}

/// Removes the rules for which `keep` is false.
pub fn retain_matches(charges: &mut Charges, mut keep: impl FnMut(&Match) -> bool) {
    charges.enforced.retain(|found| keep(found));
    charges.shadow.retain(keep);
}

#[inline]
fn take_in_memory(limiter: &Limiter, matches: &[Match]) -> Decision {
    match matches {
        _ if matches.iter().any(|found| found.lockout().is_some()) => {
            take_with_lockouts(limiter, matches)
        }
        // Most requests have one charge, which needs no list.
        [only] if only.limits().len() == 1 => {
            limiter.take_in_memory(&[only.charge(only.limits()[0])])
        }
        _ => limiter.take_in_memory(&flatten(matches)),
    }
}

fn take_with_lockouts(limiter: &Limiter, matches: &[Match]) -> Decision {
    let mut charges = flatten(matches);
    charges.extend(lockout::checks(matches));
    let mut decision = limiter.take_in_memory(&charges);
    lockout::apply(limiter, Operation::Take, matches, &mut decision).now_or_never();
    decision
}

/// Rules have distinct names and a rule's limits distinct shapes, so these need no validation.
pub(super) fn flatten(matches: &[Match]) -> SmallVec<[Charge<'_>; 2]> {
    let mut charges = SmallVec::new();
    for found in matches {
        found.charges().for_each(|charge| charges.push(charge));
    }
    charges
}

async fn decide(
    limiter: &Limiter,
    operation: Operation,
    matches: &[Match],
) -> Result<Decision, Error> {
    let mut charges = flatten(matches);
    let own = charges.len();
    charges.extend(lockout::checks(matches));
    let mut decision = match operation {
        Operation::Take => limiter.take_validated(&charges).await?,
        _ => limiter.route(operation, &charges).await?,
    };
    if charges.len() > own {
        Box::pin(lockout::apply(limiter, operation, matches, &mut decision)).await;
    }
    Ok(decision)
}

/// What one rule would decide, whether or not it is a shadow rule.
///
/// # Errors
///
/// As for [`Charges::peek`].
pub async fn peek_match(limiter: &Limiter, found: &Match) -> Result<Decision, Error> {
    let alone = Charges { enforced: [found.clone()].into(), ..Charges::default() };
    Ok(alone.peek(limiter).await?.decision().clone())
}
