//! Sends each charge to where its state is.
//!
//! Usually that is one place, and the decision is atomic. Otherwise the places are charged in
//! turn, narrowest key first, and refunded if a later one refuses. That can briefly refuse too
//! much, and never admits too much.

use smallvec::SmallVec;

use super::Limiter;
use crate::arithmetic::Operation;
use crate::store::place::Place;
use crate::store::shared::Submitted;
use crate::{Charge, Decision, Error};

/// The charges that one place decides atomically.
struct Part<'a> {
    /// `None` is this process's memory.
    place: Option<Place>,
    charges: SmallVec<[Charge<'a>; 2]>,
    positions: SmallVec<[usize; 2]>,
}

/// Parts of one operation that are on their way. They go ahead even if this is dropped.
pub(super) struct Dispatched(Vec<(Submitted, SmallVec<[usize; 2]>)>);

impl Dispatched {
    pub(super) async fn answer(self) -> Result<Decision, Error> {
        let mut whole = Decision::unlimited();
        for (submitted, positions) in self.0 {
            whole.absorb(submitted.answer().await?, &positions);
        }
        Ok(whole)
    }
}

impl Limiter {
    pub(super) fn place(&self, charges: &[Charge<'_>], index: usize) -> Option<Place> {
        let shared = self.0.shared.as_ref().filter(|_| charges[index].limit().has_state())?;
        shared.store.place(charges, index)
    }

    pub(super) async fn apply(
        &self,
        operation: Operation,
        charges: &[Charge<'_>],
    ) -> Result<Decision, Error> {
        let places = (0..charges.len()).map(|index| self.place(charges, index));
        let parts = split(charges, places);
        match (operation, &parts[..]) {
            (_, [only]) => self.submit(operation, only.place, charges).answer().await,
            (Operation::Take, _) if charges.iter().any(Charge::can_never_fit) => {
                self.dispatch_parts(Operation::Peek, parts).answer().await
            }
            (Operation::Take, _) => self.take_part_by_part(parts).await,
            _ => self.dispatch_parts(operation, parts).answer().await,
        }
    }

    /// Starts an operation whose parts do not depend on each other.
    pub(super) fn dispatch(
        &self,
        operation: Operation,
        charges: &[Charge<'_>],
        places: impl Iterator<Item = Option<Place>>,
    ) -> Dispatched {
        self.dispatch_parts(operation, split(charges, places))
    }

    fn dispatch_parts(&self, operation: Operation, parts: Vec<Part<'_>>) -> Dispatched {
        let submit =
            |part: Part<'_>| (self.submit(operation, part.place, &part.charges), part.positions);
        Dispatched(parts.into_iter().map(submit).collect())
    }

    fn submit(
        &self,
        operation: Operation,
        place: Option<Place>,
        charges: &[Charge<'_>],
    ) -> Submitted {
        match self.0.shared.as_ref().zip(place) {
            Some((shared, place)) => shared.submit(operation, charges, place.lane),
            None => Submitted::Answered(Ok(self.0.memory.apply(operation, charges))),
        }
    }

    async fn take_part_by_part(&self, mut parts: Vec<Part<'_>>) -> Result<Decision, Error> {
        parts.sort_by_key(|part| {
            (part.charges.iter().map(|charge| charge.key.kind).min(), part.place.is_some())
        });
        let mut whole = Decision::unlimited();
        let mut paid = Paid { limiter: self, refunds: Vec::new() };
        let mut parts = parts.into_iter();
        for mut part in parts.by_ref() {
            let decision = self.submit(Operation::Take, part.place, &part.charges).answer().await?;
            let taken_at =
                decision.allowances.first().map(|allowance| allowance.at).unwrap_or_default();
            whole.absorb(decision, &part.positions);
            if !whole.allowed {
                break;
            }
            part.charges.iter_mut().for_each(|charge| *charge = charge.settlement(taken_at, 0));
            paid.refunds.push(part);
        }
        let refunds = std::mem::take(&mut paid.refunds);
        if !whole.allowed {
            // The parts not yet asked may have a longer wait, and the retry time must be true.
            let mut rest = self.dispatch_parts(Operation::Settle, refunds);
            rest.0.extend(self.dispatch_parts(Operation::Peek, parts.collect()).0);
            for (submitted, positions) in rest.0 {
                if let Ok(decision) = submitted.answer().await {
                    whole.absorb(decision, &positions);
                }
            }
        }
        Ok(whole)
    }
}

/// Refunds the parts taken so far if a later one fails or the caller leaves.
struct Paid<'l, 'a> {
    limiter: &'l Limiter,
    refunds: Vec<Part<'a>>,
}

impl Drop for Paid<'_, '_> {
    fn drop(&mut self) {
        self.limiter.dispatch_parts(Operation::Settle, std::mem::take(&mut self.refunds));
    }
}

fn split<'a>(charges: &[Charge<'a>], places: impl Iterator<Item = Option<Place>>) -> Vec<Part<'a>> {
    let group = |place: Option<Place>| place.map(|place| place.group);
    let mut parts = Vec::<Part<'a>>::with_capacity(1);
    for (position, (&charge, place)) in charges.iter().zip(places).enumerate() {
        let at =
            parts.iter().position(|part| group(part.place) == group(place)).unwrap_or_else(|| {
                parts.push(Part { place, charges: SmallVec::new(), positions: SmallVec::new() });
                parts.len() - 1
            });
        parts[at].charges.push(charge);
        parts[at].positions.push(position);
    }
    parts
}
