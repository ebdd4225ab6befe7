//! The checks that every store must pass. Store authors run them in their own tests.

mod changes;
mod credit;
mod outage;
mod races;
mod records;
mod settlement;
mod single_caller;
mod two_columns;

use std::time::Duration;

use futures_util::future::join_all;

use crate::limiter::{Decision, Limiter, LimiterBuilder};
use crate::model::{Charge, Limit, OnError};
use crate::system::random;
pub use records::check_records;

/// Long enough for a machine that is running many tests at once.
const TIMEOUT: Duration = Duration::from_secs(60);
const USERS: [&str; 4] = ["1", "2", "3", "4"];
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Checks a store through two limiters, as if two processes shared it.
///
/// The checks use the store's own clock, take about two seconds, and need a Tokio runtime. Each run
/// uses new keys, so the store need not be empty. Later versions may add checks.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let in_memory = stipend::Limiter::new();
/// # let with_my_store = |_: stipend::LimiterBuilder| in_memory.clone();
/// use stipend::store::conformance::Suite;
///
/// // In a store's tests: |builder| builder.store(MyStore::new(url)).build()
/// Suite::new(with_my_store).run().await;
/// # }
/// ```
#[derive(Debug)]
pub struct Suite {
    first: Limiter,
    second: Limiter,
    run_id: u64,
}

impl Suite {
    /// The users that [`run_two_columns`](Self::run_two_columns) charges. With a user table, their
    /// rows must exist.
    pub const USER_IDS: &[&str] = &USERS;

    /// Calls `build` twice, with a builder that has a long time-out and `OnError::Deny`. Both
    /// limiters must use the same stored state, preferably through separate connections.
    pub fn new(mut build: impl FnMut(LimiterBuilder) -> Limiter) -> Self {
        let mut limiter = || build(Limiter::builder().timeout(TIMEOUT).on_error(OnError::Deny));
        Self { first: limiter(), second: limiter(), run_id: random() }
    }

    /// Checks every kind of limit and every operation, alone and in races.
    ///
    /// # Panics
    ///
    /// At the first check that fails.
    pub async fn run(&self) {
        // This runs first, so that the limiters also race to connect and to create their tables.
        self.simultaneous_first_use_is_exact().await;
        self.overlapping_charges_are_exact_and_do_not_deadlock().await;
        self.every_kind_admits_its_count().await;
        self.a_refusal_costs_nothing().await;
        self.peeking_deducts_nothing().await;
        self.a_reset_fills_the_allowance().await;
        self.changing_a_limit_keeps_what_was_spent().await;
        self.the_largest_limits_count_exactly().await;
        self.charges_are_taken_all_or_none().await;
        self.a_retry_after_the_wait_is_admitted().await;
        self.different_keys_never_share_state().await;
        self.a_settlement_applies_once().await;
        self.a_cost_above_the_estimate_becomes_a_debt().await;
        self.a_refund_never_exceeds_the_capacity().await;
        self.a_late_refund_returns_nothing_twice().await;
        self.a_lower_rate_applies_from_the_first_call_under_it().await;
        self.a_renewal_starts_one_new_period().await;
        self.a_shared_key_keeps_its_period().await;
        self.a_repeated_write_back_applies_once().await;
        self.a_total_admits_its_count_and_its_grants().await;
        self.a_repeated_grant_applies_once().await;
        self.slots_are_held_until_dropped().await;
    }

    fn id(&self, name: impl std::fmt::Display) -> String {
        format!("{:x}-{name}", self.run_id)
    }

    /// Alternates between the two limiters.
    fn limiter(&self, turn: usize) -> &Limiter {
        [&self.first, &self.second][turn % 2]
    }

    /// Makes `calls` calls at once through both limiters, and returns the admissions.
    async fn race<'a, C: AsRef<[Charge<'a>]>>(
        &self,
        calls: usize,
        charges: impl Fn(usize) -> C,
    ) -> Vec<Decision> {
        let takes = (0..calls).map(|turn| take(self.limiter(turn), charges(turn)));
        join_all(takes).await.into_iter().filter(Decision::is_allowed).collect()
    }
}

fn limit(text: &str) -> Limit {
    text.parse().expect("the suite's limits are valid")
}

async fn take<'a>(limiter: &Limiter, charges: impl AsRef<[Charge<'a>]>) -> Decision {
    let decision = limiter.take(charges).await.unwrap_or_else(|error| panic!("take: {error:#}"));
    assert!(!decision.is_fallback(), "the store failed: {:?}", limiter.outage());
    decision
}

async fn remaining(limiter: &Limiter, charge: Charge<'_>) -> u64 {
    left(&limiter.peek(charge).await.unwrap_or_else(|error| panic!("peek: {error:#}")))
}

fn left(decision: &Decision) -> u64 {
    decision.allowance().expect("a limit applied").remaining()
}

/// Polls for a change that happens in the background, such as the release of a slot.
async fn await_remaining(limiter: &Limiter, charge: Charge<'_>, expected: u64) {
    let polling = async {
        while remaining(limiter, charge).await != expected {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let outcome = tokio::time::timeout(TIMEOUT, polling).await;
    assert!(outcome.is_ok(), "{charge:?} never had {expected} left");
}
