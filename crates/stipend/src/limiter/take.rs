//! The steps of a take, in the order in which they run:
//!
//! 1. `take_validated` waits and retries, if a charge allows that.
//! 2. `take_once` adds a receipt to an admission that must be settled later.
//! 3. `route` splits the charges if they are not all in one partition of the store.
//! 4. `decide_or_fall_back` asks the store, and applies `OnError` if that fails.
//!
//! A limiter that counts in memory needs only `take_in_memory`. A peek starts at `route`.

use futures_util::future::join_all;

use super::parts::{Part, partition};
use super::settle::{Paid, Undo};
use super::{Decision, Limiter, Receipt};
use crate::arithmetic::{Operation, Verdict};
use crate::model::{Charge, Error, ErrorKind, OnError};
use crate::stores::Placement;
use crate::system::random;

impl Limiter {
    /// Takes charges that are known to be distinct and within bounds.
    pub(crate) async fn take_validated(&self, charges: &[Charge<'_>]) -> Result<Decision, Error> {
        let can_wait = charges.iter().any(|charge| charge.terms.wait > 0)
            && !charges.iter().any(Charge::can_never_fit);
        // The slower paths are boxed here and below, so that the future of the usual one is small.
        if can_wait {
            Box::pin(self.0.wait_queues.retry(charges, || self.take_once(charges))).await
        } else if self.is_shared() {
            Box::pin(self.take_once(charges)).await
        } else {
            Ok(self.take_in_memory(charges))
        }
    }

    async fn take_once(&self, charges: &[Charge<'_>]) -> Result<Decision, Error> {
        if !self.is_shared() {
            return Ok(self.take_in_memory(charges));
        }
        if !charges.iter().any(Charge::needs_receipt) {
            return self.route(Operation::Take, charges).await;
        }
        let mut charges = charges.to_vec();
        let lease = Some(random() >> 11);
        charges.iter_mut().for_each(|charge| charge.terms.lease = lease);

        // If the caller leaves or the take fails, the store may still have granted the slots.
        // Freeing a lease that was never granted does nothing.
        let slots = (0..charges.len()).filter(|&index| charges[index].holds_slot());
        let undo = Undo::new(self, slots.map(|index| Paid::unconfirmed(self, &charges, index)));
        let mut decision = self.route(Operation::Take, &charges).await?;
        undo.cancel();
        self.add_receipt(&charges, &mut decision);
        Ok(decision)
    }

    /// Takes or peeks. If one partition fails, the charges in the others are still counted exactly.
    pub(crate) async fn route(
        &self,
        operation: Operation,
        charges: &[Charge<'_>],
    ) -> Result<Decision, Error> {
        let Some(shared) = &self.0.shared else {
            return Ok(Decision::new(self.0.memory.decide(operation, charges)));
        };
        // A cached refusal or a fallback is ready at once. Without this yield, callers that loop on
        // those would starve the tasks that talk to the store, until it seemed to be down.
        tokio::task::coop::consume_budget().await;

        let mut placements = (0..charges.len()).map(|index| self.placement(charges, index));
        let first = placements.next().flatten();
        if placements.all(|other| partition(other) == partition(first)) {
            return self.decide_or_fall_back(operation, first, charges).await;
        }
        // A grant may have made room, and only the store knows of that.
        let is_refused =
            |charge: &Charge<'_>| charge.can_never_fit() && !charge.limit().is_budget();
        if operation == Operation::Peek || charges.iter().any(is_refused) {
            return Box::pin(self.peek_parts(charges)).await;
        }
        match shared.cached_refusal(charges) {
            Some(refusal) => Ok(Decision::new(refusal)),
            None => Box::pin(self.take_parts(charges)).await,
        }
    }

    async fn decide_or_fall_back(
        &self,
        operation: Operation,
        placement: Option<Placement>,
        charges: &[Charge<'_>],
    ) -> Result<Decision, Error> {
        match self.submit(operation, placement, charges).verdict().await {
            Ok(verdict) => Ok(Decision::new(verdict)),
            Err(error) => self.fall_back(operation, placement, charges, error),
        }
    }

    /// Applies each charge's [`OnError`], since the store could not decide them.
    fn fall_back(
        &self,
        operation: Operation,
        placement: Option<Placement>,
        charges: &[Charge<'_>],
        error: Error,
    ) -> Result<Decision, Error> {
        // An outage is logged once, when it begins.
        if self.outage().is_none()
            && let Some(count) = self.0.error_log.due_at(self.0.clock.timestamp())
        {
            let cause = format!("{error:#}");
            tracing::warn!(?cause, count, "the store could not decide some calls");
        }

        let on_error = |charge: &Charge<'_>| charge.terms.on_error.unwrap_or(self.0.on_error);
        if error.kind() == ErrorKind::Busy
            || charges.iter().any(|one| on_error(one) == OnError::Deny)
        {
            return Err(error);
        }
        let (positions, local): (Vec<_>, Vec<_>) = (charges.iter().copied().enumerate())
            .filter(|(_, charge)| on_error(charge) == OnError::Local)
            .unzip();
        let Some((shared, placement)) = self.0.shared.as_ref().zip(placement) else {
            return Err(error);
        };
        let mut verdict = shared.decide_locally(operation, &local, placement.queue, error)?;
        verdict.renumber(&positions);
        Ok(Decision { is_fallback: true, ..Decision::new(verdict) })
    }

    /// Takes one partition after another, narrowest key first, and refunds them if a later one
    /// refuses. That can briefly refuse too much, but never admits too much.
    async fn take_parts(&self, charges: &[Charge<'_>]) -> Result<Decision, Error> {
        let mut parts = self.split(charges);
        parts.sort_by_key(|part| {
            (part.charges.iter().map(|charge| charge.key.kind).min(), part.placement.is_some())
        });
        let mut whole = Decision::new(Verdict::UNLIMITED);
        let mut undo = Undo::new(self, []);
        for (index, part) in parts.iter().enumerate() {
            let decision = self.decide_part(Operation::Take, part).await?;
            whole.merge(&decision);
            if !decision.is_allowed() {
                // The remaining parts may have a longer wait, which the retry time must include.
                let mut pending = undo.run();
                pending.append(self.submit_parts(Operation::Peek, &parts[index + 1..]));
                pending.each().await.iter().flatten().for_each(|one| whole.verdict.merge(one));
                return Ok(whole);
            }
            undo.extend(self.paid(charges, &decision.verdict));
        }
        undo.cancel();
        Ok(whole)
    }

    async fn peek_parts(&self, charges: &[Charge<'_>]) -> Result<Decision, Error> {
        let parts = self.split(charges);
        let peeks = parts.iter().map(|part| self.decide_part(Operation::Peek, part));
        let mut whole = Decision::new(Verdict::UNLIMITED);
        for peek in join_all(peeks).await {
            whole.merge(&peek?);
        }
        Ok(whole)
    }

    async fn decide_part(&self, operation: Operation, part: &Part<'_>) -> Result<Decision, Error> {
        let mut decision =
            self.decide_or_fall_back(operation, part.placement, &part.charges).await?;
        decision.verdict.renumber(&part.positions);
        Ok(decision)
    }

    #[inline(always)]
    pub(crate) fn take_in_memory(&self, charges: &[Charge<'_>]) -> Decision {
        match charges {
            [only] if only.is_plain_bucket() => self.take_one_bucket(only),
            _ => self.take_any_charges(charges),
        }
    }

    /// The fast path in memory, which most decisions use.
    #[inline(always)]
    pub(super) fn take_one_bucket(&self, charge: &Charge<'_>) -> Decision {
        Decision::new(self.0.memory.take_from_bucket(charge))
    }

    pub(super) fn take_any_charges(&self, charges: &[Charge<'_>]) -> Decision {
        let mut decision = Decision::new(self.0.memory.decide(Operation::Take, charges));
        if charges.iter().any(Charge::needs_receipt) {
            self.add_receipt(charges, &mut decision);
        }
        decision
    }

    fn add_receipt(&self, charges: &[Charge<'_>], decision: &mut Decision) {
        match decision.is_allowed() {
            true => decision.receipt = Some(Receipt::new(self, charges, &decision.verdict)),
            false => self.0.unsettled.shorten_waits(charges, &mut decision.verdict),
        }
    }
}
