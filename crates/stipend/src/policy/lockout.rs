//! A lockout refuses a key for a while after its rule has refused it.
//!
//! It is kept as an ordinary strict limit whose window is the lockout's length, so every store
//! shares it. Each request checks it with a cost of 0 under a count of 1, in the same atomic call as
//! its other charges. A lockout begins with a cost of 2 under a count of 2: that fits only if none is
//! running, so it is never extended, and every check fails until it leaves the window.

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::Match;
use crate::arithmetic::{Allowance, Allowances, Fit, Operation, Verdict};
use crate::limiter::{Decision, Limiter};
use crate::model::time::micros;
use crate::model::{Charge, InvalidValue, Limit, LimitKind, invalid};

/// The names that the two states are stored under, with the rule's own name as the action.
const LOCKOUTS: &str = "stipend:lockout";
const REFUSALS: &str = "stipend:refusals";

const LONGEST: Duration = Duration::from_hours(366 * 24);

/// A rule's `lockout`.
#[derive(Clone, Copy, Debug)]
pub struct Lockout {
    /// The strict limit of 1.
    check: Limit,
    after: Option<Limit>,
}

impl Lockout {
    /// Lasts for `length`, and begins with the first refusal or the last that fits `after`.
    ///
    /// # Errors
    ///
    /// If the length is out of range, or `after` is not a number of refusals in some time.
    pub fn new(length: Duration, after: Option<Limit>) -> Result<Self, InvalidValue> {
        if !(Duration::from_secs(1)..=LONGEST).contains(&length) {
            return Err(invalid!("a lockout lasts from 1 second to 366 days, not {length:?}"));
        }
        if after.is_some_and(|after| !after.has_state() || after.window().is_none()) {
            return Err(invalid!("`after` is one or more refusals in some time, as in `20/m`"));
        }
        let length = Duration::from_millis(micros(length).div_ceil(1000));
        Ok(Self { check: Limit::strict(1, length)?, after })
    }

    pub(super) fn is_quota(&self) -> bool {
        self.check.is_quota()
    }
}

impl fmt::Display for Lockout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.check.window().unwrap_or_default().as_secs_f64();
        let units = [(86_400.0, "d"), (3_600.0, "h"), (60.0, "m")];
        let (unit, name) = units.into_iter().find(|it| seconds % it.0 == 0.0).unwrap_or((1.0, "s"));
        write!(f, "{}{name}", seconds / unit)?;
        self.after.map_or(Ok(()), |after| write!(f, " after {after}"))
    }
}

impl Match {
    /// A key that has no limit is never locked out.
    #[inline]
    pub(super) fn lockout(&self) -> Option<&Lockout> {
        self.rule.spec.lockout.as_ref().filter(|_| !self.limits.is_empty())
    }

    /// The charges that hold this key's [lockout](super::RuleBuilder::lockout) and its count of
    /// refusals. [`Limiter::reset`] each of them to end it.
    pub fn lockout_charges(&self) -> impl Iterator<Item = Charge<'_>> {
        self.rule.spec.lockout.iter().flat_map(|lockout| {
            let refusals = lockout.after.map(|after| self.lockout_charge(REFUSALS, after));
            refusals.into_iter().chain([self.lockout_charge(LOCKOUTS, lockout.check)])
        })
    }

    fn lockout_charge(&self, name: &'static str, limit: Limit) -> Charge<'_> {
        let rule = &self.rule.spec;
        let mut charge = Charge::new(&self.id, limit).key_kind(self.kind);
        charge.terms.on_error = rule.on_error;
        charge.rule(name).action(rule.stored_name())
    }

    /// Counts a refusal. Returns the lockout's allowance if the key is then locked out.
    async fn count_refusal(&self, limiter: &Limiter, lockout: &Lockout) -> Option<Allowance> {
        // If the store fails, the refusal stands without a lockout.
        let take =
            async |charge| limiter.take_validated(&[charge]).await.ok()?.allowance().copied();
        if let Some(after) = lockout.after
            && take(self.lockout_charge(REFUSALS, after)).await?.remaining() > 0
        {
            return None;
        }
        let begin = Limit::of(LimitKind::Strict, 2, lockout.check.window);
        take(self.lockout_charge(LOCKOUTS, begin).cost(2)).await
    }
}

/// The charges that check for lockouts. They go after those of all the matches.
pub(super) fn checks(matches: &[Match]) -> impl Iterator<Item = Charge<'_>> {
    matches
        .iter()
        .filter_map(|found| Some(found.lockout_charge(LOCKOUTS, found.lockout()?.check).cost(0)))
}

/// Removes the allowances of the [`checks`] from a decision, begins the lockouts that a take has
/// earned, and reports each running one in an allowance of its rule. In memory it is ready at once.
pub(super) async fn apply(
    limiter: &Limiter,
    operation: Operation,
    matches: &[Match],
    decision: &mut Decision,
) {
    let verdict = &mut decision.verdict;
    let mut check: usize = matches.iter().map(|found| found.limits.len()).sum();
    let first_check = verdict.allowances.partition_point(|one| one.charge < check);
    let checks: SmallVec<[_; 1]> = verdict.allowances.drain(first_check..).collect();
    if verdict.allowed {
        return;
    }
    let mut next = 0;
    for found in matches {
        let positions = next..next + found.limits.len();
        next = positions.end;
        let Some(lockout) = found.lockout() else { continue };
        let own = verdict.allowances.iter().filter(|one| positions.contains(&one.charge));
        let tightest = Allowance::tightest(own, |allowance| allowance).copied();
        let running = match checks.iter().find(|one| one.charge == check && one.is_refused()) {
            Some(failed) => Some(*failed),
            // Not for a cost that can never fit, or for a wait that a refund may end at once.
            None if operation == Operation::Take
                && tightest.is_some_and(|it| it.fit == Fit::Later) =>
            {
                found.count_refusal(limiter, lockout).await
            }
            None => None,
        };
        check += 1;
        let Some(running) = running else { continue };
        // A cached refusal has only the allowance that refused.
        let stand_in = Allowance { charge: positions.start, limit: found.limits[0], ..running };
        let mut allowance = Allowance { is_unknown: false, ..tightest.unwrap_or(stand_in) };
        if allowance.fit != Fit::Never {
            let own_wait = tightest.and_then(|it| it.retry_after()).unwrap_or_default();
            allowance.refuse_for(micros(running.reset_after().max(own_wait)));
            allowance.is_locked_out = true;
        }
        verdict.merge(&Verdict { allowed: false, allowances: Allowances::from_const([allowance]) });
    }
}
