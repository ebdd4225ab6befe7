//! What a request owes, before it is charged.

use smallvec::SmallVec;

use super::{Match, Outcome};
use crate::arithmetic::Operation;
use crate::{Charge, Decision, Error, Event, Limiter};

/// The rules that one request met. It borrows nothing, so it can outlive the request.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Bill {
    pub(super) enforced: SmallVec<[Match; 1]>,
    pub(super) shadow: Vec<Match>,
}

impl Bill {
    pub(super) fn add(&mut self, found: Match) {
        if found.rule.shadow { self.shadow.push(found) } else { self.enforced.push(found) }
    }

    /// The rules that were met, with shadow rules last.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        self.enforced.iter().chain(&self.shadow)
    }

    /// Leaves out the rules for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&Match) -> bool) {
        self.enforced.retain(|found| keep(found));
        self.shadow.retain(keep);
    }

    /// Charges every enforced rule or none, waiting where a rule says so.
    ///
    /// Each shadow rule is then charged by itself, if the request was admitted.
    pub async fn take(self, limiter: &Limiter) -> Result<Outcome, Error> {
        if self.is_immediate(limiter) {
            return self.take_now(limiter);
        }
        let decided = Box::pin(self.decide(limiter, Operation::Take)).await;
        limiter.tell(decided.as_ref().map_or_else(Event::Undecided, Event::Decided));
        decided
    }

    /// Charges from memory without a future, and never waits. With a shared store it is an error.
    pub fn take_now(self, limiter: &Limiter) -> Result<Outcome, Error> {
        limiter.require_memory()?;
        let decision = limiter.take_in_memory(&charges(&self.enforced));
        let shadows = self
            .shadows_after(&decision)
            .map(|found| Some(limiter.take_in_memory(&charges([found]))));
        let shadows = shadows.collect();
        let outcome = Outcome::new(self, decision, shadows).logging_shadows();
        limiter.tell(Event::Decided(&outcome));
        Ok(outcome)
    }

    /// Says what [`take`](Self::take) would, and deducts nothing.
    pub async fn peek(self, limiter: &Limiter) -> Result<Outcome, Error> {
        self.decide(limiter, Operation::Peek).await
    }

    /// Whether [`take_now`](Self::take_now) does all that `take` would.
    pub(crate) fn is_immediate(&self, limiter: &Limiter) -> bool {
        !limiter.is_shared() && self.enforced.iter().all(|found| found.rule.wait.is_zero())
    }

    async fn decide(self, limiter: &Limiter, operation: Operation) -> Result<Outcome, Error> {
        let decision = decide(limiter, operation, charges(&self.enforced)).await?;
        let mut deciding = Vec::new();
        for found in self.shadows_after(&decision) {
            deciding.push(decide(limiter, operation, charges([found])));
        }
        let shadows =
            futures_util::future::join_all(deciding).await.into_iter().map(Result::ok).collect();
        let outcome = Outcome::new(self, decision, shadows);
        Ok(if operation == Operation::Take { outcome.logging_shadows() } else { outcome })
    }

    /// A refused request costs nothing, under a shadow rule too.
    fn shadows_after(&self, decision: &Decision) -> std::slice::Iter<'_, Match> {
        if decision.allowed { self.shadow.iter() } else { [].iter() }
    }
}

/// Rules have distinct names and a rule's limits distinct shapes, so these need no validation.
pub(super) fn charges<'a>(
    matches: impl IntoIterator<Item = &'a Match>,
) -> SmallVec<[Charge<'a>; 2]> {
    let mut charges = SmallVec::new();
    for found in matches {
        found.charges().for_each(|charge| charges.push(charge));
    }
    charges
}

async fn decide(
    limiter: &Limiter,
    operation: Operation,
    charges: SmallVec<[Charge<'_>; 2]>,
) -> Result<Decision, Error> {
    match operation {
        Operation::Take => limiter.take_valid(&charges).await,
        _ => limiter.judge(operation, &charges).await,
    }
}
