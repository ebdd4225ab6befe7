//! The outcome of a request: its decision, the rules behind it, and their settlement.

use std::slice;
use std::sync::{Arc, OnceLock};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::charges::flatten;
use super::metered::{Meter, Metered, Used};
use super::stated_cost::{RuleCosts, cost_for};
use super::{Charges, Match, RuleSpec};
use crate::arithmetic::{Allowance, Fit};
use crate::limiter::{Decision, Limiter, Receipt, check_cost};
use crate::model::{Error, Limit};
use crate::system::Clock;

/// What a [`Policy`](super::Policy) decided for one request. Clones are cheap.
///
/// The layer puts it into the request, so an axum handler can take `Extension<Outcome>`. It holds
/// the request's concurrent slots until its last clone is dropped.
///
/// Without the layer, the application passes the response to its outcome:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), stipend::BoxError> {
/// use stipend::policy::{Policy, Request, Rule};
///
/// let rule = Rule::builder().by("global").limit("1/h").refund("5xx").build()?;
/// let (policy, limiter) = (Policy::builder().rule(rule).build()?, stipend::Limiter::new());
///
/// let outcome = policy.assess(&Request::new("GET", "/"))?.take(&limiter).await?;
/// if outcome.has_estimates() {
///     outcome.settle_by_response(http::StatusCode::BAD_GATEWAY, &http::HeaderMap::new()).await;
/// }
/// assert_eq!(outcome.allowance().unwrap().1.remaining(), 1);
/// assert!(!outcome.holds_slots());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an outcome may be a refusal"]
pub struct Outcome(
    Arc<Inner>,
    /// The outcome of the middleware around the one that made this. It is not in `Inner`, which
    /// that outcome holds in turn.
    Option<Arc<Outcome>>,
);

#[derive(Debug)]
struct Inner {
    charges: Charges,
    decision: Decision,
    /// One for each shadow rule, or none at all on a refusal. `None` where the store failed.
    shadow_decisions: Vec<Option<Decision>>,
    /// Where the charges were taken. A peek took none.
    limiter: Option<Limiter>,
    /// For each decision, a receipt for the charges that were not estimates. They are made at the
    /// first settlement of such a charge, so that other requests do not pay for them.
    late_receipts: OnceLock<Box<[Receipt]>>,
    metered: OnceLock<Box<Mutex<Metered>>>,
    /// The outcome of middleware that runs inside the one that made this.
    #[cfg(any(feature = "tower", feature = "actix"))]
    nested: OnceLock<Outcome>,
}

impl Drop for Inner {
    #[inline]
    fn drop(&mut self) {
        if let Some(metered) = self.metered.get_mut() {
            metered.get_mut().report(|position| self.charges.at(position), |_, _, _| {});
        }
    }
}

/// The match that the charge at `position` belongs to.
#[inline]
fn owner(matches: &[Match], mut position: usize) -> Option<&Match> {
    matches.iter().find(|found| {
        let is_owner = position < found.limits().len();
        position = position.saturating_sub(found.limits().len());
        is_owner
    })
}

/// A cost that can never fit an override or a block may fit when that ends.
fn wait_for_ends(matches: &[Match], refusal: &mut Decision) {
    for allowance in refusal.verdict.allowances.iter_mut().filter(|one| one.fit == Fit::Never) {
        if let Some(ends) = owner(matches, allowance.charge).and_then(|found| found.ends) {
            allowance.refuse_for(ends.since(allowance.at));
        }
    }
}

impl Outcome {
    #[inline(always)]
    pub(super) fn new(
        charges: Charges,
        mut decision: Decision,
        shadow_decisions: Vec<Option<Decision>>,
        limiter: Option<&Limiter>,
    ) -> Self {
        if !decision.is_allowed() {
            wait_for_ends(&charges.enforced, &mut decision);
        }
        let inner = Inner {
            charges,
            decision,
            shadow_decisions,
            limiter: limiter.cloned(),
            late_receipts: OnceLock::new(),
            metered: OnceLock::new(),
            #[cfg(any(feature = "tower", feature = "actix"))]
            nested: Default::default(),
        };
        Self(Arc::new(inner), None)
    }

    /// Tells the limiter's listener about this take, and logs what shadow rules would have refused.
    #[inline]
    pub(super) fn report(&self, limiter: &Limiter) {
        for (found, decision) in self.shadows() {
            if let Some(allowance) = decision.allowance().filter(|allowance| allowance.is_refused())
                && let Some(count) = found.rule.shadow_log.due_at(allowance.at)
            {
                let (rule, key, limit) = (found.rule.name(), found.key().id(), allowance.limit());
                tracing::info!(rule, count, latest_key = ?key, %limit, "a shadow rule would have refused");
            }
        }
        limiter.report_request(self);
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.0.decision.is_allowed()
    }

    /// Whether the request was a free CORS preflight, whose answer must have no body.
    #[inline]
    pub(crate) fn is_free_preflight(&self) -> bool {
        self.0.charges.is_free_preflight
    }

    /// The decision on the enforced rules, as it was made.
    pub fn decision(&self) -> &Decision {
        &self.0.decision
    }

    /// The rules that applied to the request, with shadow rules last.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        self.0.charges.matches()
    }

    /// Each enforced allowance with its rule, as any settlement has left it. It leaves out a quota
    /// whose state is not known because the store is down.
    pub fn allowances(&self) -> impl Iterator<Item = (&Match, Allowance)> + Clone {
        let (mut matches, decision) = (&self.0.charges.enforced[..], &self.0.decision);
        // Both lists are in the order of the charges, so one pass pairs them.
        let mut passed = 0;
        decision.allowances().iter().filter(|one| !one.is_unknown).filter_map(move |allowance| {
            while let [first, rest @ ..] = matches
                && allowance.charge >= passed + first.limits().len()
            {
                (matches, passed) = (rest, passed + first.limits().len());
            }
            let late = self.0.late_receipts.get().and_then(|receipts| receipts.first());
            let settled = (decision.receipt.iter().chain(late))
                .find_map(|receipt| receipt.settled_allowance(allowance.charge));
            Some((matches.first()?, settled.unwrap_or(*allowance)))
        })
    }

    /// The allowance that matters most, with its rule: on a refusal the one with the longest wait,
    /// otherwise the one with the least remaining. `None` if no limit applied.
    pub fn allowance(&self) -> Option<(&Match, Allowance)> {
        Allowance::tightest(self.allowances(), |(_, allowance)| allowance)
    }

    /// Each rule that refused and each shadow rule that would have, with the allowance that has
    /// the longest wait.
    pub fn refusals(&self) -> impl Iterator<Item = (&Match, Allowance)> {
        let refused = self.decisions().filter(|(_, decision)| !decision.is_allowed());
        refused.flat_map(|(matches, decision)| {
            let mut next = 0;
            matches.iter().filter_map(move |found| {
                let own = next..next + found.limits().len();
                next = own.end;
                let all = decision.allowances();
                let [start, end] =
                    [own.start, own.end].map(|at| all.partition_point(|it| it.charge < at));
                let refusing = all[start..end].iter().filter(|allowance| allowance.is_refused());
                Some((found, *Allowance::tightest(refusing, |allowance| allowance)?))
            })
        })
    }

    /// What each shadow rule would have decided.
    pub fn shadows(&self) -> impl Iterator<Item = (&Match, &Decision)> {
        let decisions = self.0.charges.shadow.iter().zip(&self.0.shadow_decisions);
        decisions.filter_map(|(found, decision)| Some((found, decision.as_ref()?)))
    }

    /// Replaces the estimate of every rule that has [`settle`](super::RuleBuilder::settle) with
    /// the true cost, also in the layers around this one. If none has, it replaces the cost of
    /// each of this outcome's rules that takes a [stated cost](super::RuleBuilder::stated_cost).
    ///
    /// Each rule is settled once: by this or by the response, whichever comes first.
    ///
    /// # Errors
    ///
    /// If the cost is above 10<sup>12</sup>, or the store fails.
    pub async fn settle(&self, true_cost: u64) -> Result<(), Error> {
        check_cost(true_cost)?;
        let layers = std::iter::successors(Some(self), |outcome| outcome.1.as_deref());
        let mut enforced = layers.clone().flat_map(|outcome| &outcome.0.charges.enforced);
        let settles_all = !enforced.any(|found| found.rule.spec.settle.is_some());
        let mut settling = Vec::new();
        if settles_all {
            self.make_late_receipts();
            settling.push(self.settle_rules(|rule| rule.stated_cost.then_some(true_cost)));
        }
        for outcome in layers {
            settling.push(outcome.settle_rules(|rule| rule.settle.as_ref().map(|_| true_cost)));
        }
        futures_util::future::try_join_all(settling).await.map(drop)
    }

    fn make_late_receipts(&self) {
        let Some(limiter) = self.0.limiter.as_ref().filter(|_| self.is_allowed()) else { return };
        let receipt = |(matches, decision): (&[Match], &Decision)| {
            let mut charges = flatten(matches);
            for charge in &mut charges {
                // The decision's own receipt has the estimates and the slots.
                charge.terms.is_estimate = decision.is_allowed() && !charge.needs_receipt();
                if charge.holds_slot() {
                    charge.terms.limit = Limit::UNLIMITED;
                }
            }
            Receipt::new(limiter, &charges, &decision.verdict)
        };
        self.0.late_receipts.get_or_init(|| self.decisions().map(receipt).collect());
    }

    /// Whether [`settle_by_response`](Self::settle_by_response) might do anything.
    #[inline]
    pub fn has_estimates(&self) -> bool {
        self.has_receipt(Receipt::has_estimates)
            // An unlimited plan has no receipt, but its usage is settled.
            || (self.0.metered.get().is_some() && self.matches().any(|found| found.is_estimate))
    }

    /// Whether the outcome must be kept until the response's body ends.
    #[inline]
    pub fn holds_slots(&self) -> bool {
        self.has_receipt(Receipt::holds_slots)
    }

    #[inline]
    fn has_receipt(&self, test: fn(&Receipt) -> bool) -> bool {
        let has_one = |decision: &Decision| decision.receipt.as_ref().is_some_and(test);
        has_one(&self.0.decision) || self.0.shadow_decisions.iter().flatten().any(has_one)
    }

    /// Applies each rule's `refund` and `settle` to a response. If the store fails, the estimate
    /// stands. The work starts at once, and goes on even if the future is dropped.
    pub fn settle_by_response(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> impl Future<Output = ()> + Send + use<> {
        self.refund_usage(|rule| rule.refunds(status));
        let settling = self.settle_rules(|rule| rule.true_cost(status, headers));
        async move {
            if let Err(error) = settling.await {
                tracing::debug!(%error, "a settlement failed, so its estimate stands");
            }
        }
    }

    fn settle_rules(
        &self,
        true_cost: impl Fn(&RuleSpec) -> Option<u64>,
    ) -> std::pin::Pin<Box<dyn Future<Output = Result<(), Error>> + Send>> {
        if let Some(metered) = self.0.metered.get() {
            metered.lock().settle(|position| self.0.charges.at(position), &true_cost);
        }
        let late = self.0.late_receipts.get().map_or(&[][..], |receipts| receipts);
        let mut settling = self.decisions().enumerate().map(|(index, (matches, decision))| {
            let cost_at = |position| true_cost(&owner(matches, position)?.rule.spec);
            [decision.receipt.as_ref(), late.get(index)]
                .map(|receipt| receipt.map(|receipt| receipt.settle_each(&cost_at)))
        });
        let enforced = settling.next();
        // A shadow rule's settlement runs in the background, so that it does not delay the response.
        settling.for_each(drop);
        Box::pin(async move {
            for settlement in enforced.into_iter().flatten().flatten() {
                settlement.await?;
            }
            Ok(())
        })
    }

    fn refund_usage(&self, refunds: impl Fn(&RuleSpec) -> bool) {
        if let Some(metered) = self.0.metered.get() {
            metered.lock().refund(|position| self.0.charges.at(position), refunds);
        }
    }

    /// Reports the usage now, for a request that a receipt settles.
    pub(super) fn report_usage(&self, each: impl FnMut(&Match, Used, bool)) {
        if let Some(metered) = self.0.metered.get() {
            metered.lock().report(|position| self.0.charges.at(position), each);
        }
    }

    /// Whether a rule's usage is to be reported.
    pub(super) fn is_metered(&self) -> bool {
        self.0.metered.get().is_some()
    }

    /// The enforced decision first, each with the matches whose charges it decided.
    pub(super) fn decisions(&self) -> impl Iterator<Item = (&[Match], &Decision)> {
        let shadows = self.shadows().map(|(found, decision)| (slice::from_ref(found), decision));
        [(&self.0.charges.enforced[..], &self.0.decision)].into_iter().chain(shadows)
    }
}

/// Has `meter` told what an admitted request used, once that is final. It does nothing for a refusal,
/// or if no rule of the request is metered.
#[inline]
pub fn start_metering(outcome: &Outcome, meter: &Arc<dyn Meter>, clock: &Clock) {
    let Inner { charges, decision, shadow_decisions, .. } = &*outcome.0;
    if !decision.is_allowed() || !charges.matches().any(|found| found.rule.spec.meter) {
        return;
    }
    let (mut metered, now, mut passed) = (Metered::new(meter.clone()), clock.timestamp(), 0);
    for (position, found) in charges.matches().enumerate() {
        let place = match position.checked_sub(charges.enforced.len()) {
            None => (passed, Some(decision)),
            Some(shadow) => (0, shadow_decisions.get(shadow).and_then(Option::as_ref)),
        };
        passed += found.limits.len();
        if found.rule.spec.meter {
            metered.add((position, found), place, now);
        }
    }
    let _ = outcome.0.metered.set(Box::new(metered.into()));
}

/// Settles each named rule at its true cost.
///
/// # Errors
///
/// If the store fails.
pub async fn settle_rule_costs(outcome: &Outcome, true_costs: &RuleCosts) -> Result<(), Error> {
    outcome.make_late_receipts();
    outcome.settle_rules(|rule| cost_for(true_costs, rule)).await
}

#[cfg(any(feature = "tower", feature = "actix"))]
impl Outcome {
    pub(crate) fn nest(&self, inner: &mut Self) {
        let _ = self.0.nested.set(inner.clone());
        inner.1 = Some(Arc::new(self.clone()));
    }

    /// This outcome, then those of the middleware inside it.
    pub(crate) fn with_nested(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::successors(Some(self), |outcome| outcome.0.nested.get())
    }

    /// Gives back all that was charged.
    pub(crate) fn refund(&self, limiter: &Limiter) {
        self.refund_usage(|_| true);
        for (matches, decision) in self.decisions().filter(|(_, decision)| decision.is_allowed()) {
            limiter.refund(&flatten(matches), decision);
        }
    }
}
