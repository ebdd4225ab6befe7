//! Adds to an allowance.
//!
//! The call also takes a marker: a limit of 1 under a key of its own. Both change in one atomic step,
//! so a grant that is repeated under the same marker applies once.

use super::{Limiter, check_cost};
use crate::arithmetic::Operation;
use crate::model::time::{DAY, SECOND};
use crate::model::{Charge, Error, ErrorKind, Limit, LimitKind};
use crate::system::random;

/// No rule of a policy can have this name.
const MARKER_RULE: &str = "stipend:granted";

impl Limiter {
    /// Adds `amount` to a total limit's allowance, or to a fixed limit's until its period ends. A
    /// negative amount is charged, and may leave a debt. The charge's own cost is not used.
    ///
    /// `once` names the grant, as an order's number does. For 366 days, another grant with that name,
    /// key and rule changes nothing and returns `false`. A key holds at most 3 × 10<sup>12</sup> in grants.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), stipend::Error> {
    /// let limiter = stipend::Limiter::new();
    /// let prepaid = stipend::Charge::new("alice", "0 total".parse()?);
    /// assert!(limiter.grant(prepaid, 500, Some("order-1")).await?);
    /// assert!(!limiter.grant(prepaid, 500, Some("order-1")).await?);
    /// assert_eq!(limiter.take(prepaid).await?.allowance().unwrap().remaining(), 499);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Input`](ErrorKind::Input) for another kind of limit, or an amount beyond 10<sup>12</sup>.
    /// Otherwise the store's error, after which the grant may or may not have been made: repeat it
    /// with the same `once`. [`OnError`](crate::OnError) does not apply.
    pub async fn grant(
        &self,
        charge: Charge<'_>,
        amount: i64,
        once: Option<&str>,
    ) -> Result<bool, Error> {
        check_cost(amount.unsigned_abs())?;
        let (key, limit) = (charge.key, charge.limit());
        if !limit.is_budget() {
            let message = format!("`{limit}` takes no grant; only a total or fixed limit does");
            return Err(Error::new(ErrorKind::Input, message));
        }
        let (name, lifetime) = match once {
            Some(once) => (format!("{}:{once}", key.rule()), 366 * DAY),
            None => (format!("{:016x}", random()), SECOND),
        };
        // The same kind and id put the marker on the same node of a cluster.
        let marker = Charge::new(key.id, Limit::of(LimitKind::Strict, 1, lifetime));
        let marker = marker.key_kind(key.kind).rule(MARKER_RULE).action(&name);
        let charges = [marker, charge.cost(amount.unsigned_abs())];
        let operation = if amount < 0 { Operation::SettleOnce } else { Operation::Grant };
        let submitted = self.submit(operation, self.placement(&charges, 1), &charges);
        Ok(submitted.verdict().await?.allowed)
    }
}
