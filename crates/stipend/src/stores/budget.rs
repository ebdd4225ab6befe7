//! Reports how much of each fixed or total limit is used, whenever a store charges one.
//!
//! Every take and settlement passes a store, whichever front end or instance began it. What is counted
//! locally during an outage is reported when it is written back.

use std::sync::Arc;
use std::time::SystemTime;

use crate::arithmetic::{Operation, Verdict};
use crate::model::{Charge, Key, Limit};

/// A fixed or total limit's allowance, just after a take or a settlement.
#[derive(Clone, Copy, Debug)]
pub struct Budget<'a> {
    /// Whose it is.
    pub key: Key<'a>,
    /// Its capacity includes what was granted.
    pub limit: Limit,
    /// It is never above the capacity.
    pub used: u64,
    /// It refused a cost that a full allowance would admit.
    pub has_run_out: bool,
    /// The end of a fixed limit's period, or the time of a total limit's last grant.
    pub period_mark: SystemTime,
    /// The store's time.
    pub time: SystemTime,
}

/// It runs on the path of decisions, so it must not block.
#[derive(Clone)]
pub(crate) struct BudgetListener(pub(crate) Arc<dyn Fn(Budget<'_>) + Send + Sync>);

impl BudgetListener {
    pub(super) fn report<'a>(
        &self,
        operation: Operation,
        charge_at: impl Fn(usize) -> Charge<'a>,
        verdict: &Verdict,
    ) {
        if !matches!(operation, Operation::Take | Operation::Settle | Operation::SettleOnce) {
            return;
        }
        for allowance in verdict.allowances.iter().filter(|one| one.limit.is_budget()) {
            let (charge, limit) = (charge_at(allowance.charge), allowance.limit);
            self.0(Budget {
                key: charge.key,
                limit,
                used: limit.capacity - allowance.remaining(),
                has_run_out: operation == Operation::Take
                    && allowance.is_refused()
                    && charge.terms.cost <= limit.capacity,
                period_mark: allowance.period_mark().into(),
                time: allowance.time(),
            });
        }
    }
}
