//! What the `stipend` binary needs and the library does not promise. Any version may change it.

#[cfg(feature = "conformance")]
pub use crate::conformance::check_records;
#[cfg(feature = "http")]
pub use crate::http::{
    decision_log::{DECISION_TARGET, DecisionFields, DecisionReport},
    headers::whole_seconds,
    log_sampler::{DEFAULT_LINES_PER_MINUTE, LogSampler, SAMPLER as LOG_SAMPLER},
    request_ids::{REQUEST_ID, TRACE_PARENT, TraceParent},
    writer::{ResponseWriter, UNAVAILABLE},
};
pub use crate::limiter::{LimiterParts, Timer};
pub use crate::model::parse_duration;
#[cfg(feature = "http")]
pub use crate::policy::internal::*;
pub use crate::stores::budget::Budget;
pub use crate::stores::records::{Page, Record, Records};
#[cfg(feature = "redis")]
pub use crate::stores::redis::is_redis_url;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub use crate::stores::sql::{is_sql_url, split_time_zone, sql_url};
pub use crate::system::Throttle;

use std::sync::Arc;

use crate::limiter::LimiterBuilder;
use crate::model::Limit;

/// Makes calls that wait sleep on this timer, in place of Tokio's.
pub fn with_timer(mut builder: LimiterBuilder, timer: Arc<dyn Timer>) -> LimiterBuilder {
    builder.timer = Some(timer);
    builder
}

/// Tells `listener` of each take and settlement under a fixed or total limit. It must not block.
pub fn with_budget_listener(
    mut builder: LimiterBuilder,
    listener: impl Fn(Budget<'_>) + Send + Sync + 'static,
) -> LimiterBuilder {
    builder.budget_listener = Some(crate::stores::budget::BudgetListener(Arc::new(listener)));
    builder
}

/// Whether it is a total limit, or a fixed one above 0.
pub fn is_budget(limit: &Limit) -> bool {
    limit.is_budget()
}

/// Whether it counts over a day or longer.
pub fn is_quota(limit: &Limit) -> bool {
    limit.is_quota()
}

/// Reports a request that failed before it reached the limiter, so that it is counted.
#[cfg(feature = "http")]
pub fn report_undecided(limiter: &crate::limiter::Limiter, error: &crate::model::Error) {
    limiter.report_request(error);
}

/// For shutdown: each call that waits is decided at once, unless its turn can come `within` this time.
pub fn close_wait_queues(limiter: &crate::limiter::Limiter, within: std::time::Duration) {
    limiter.close_wait_queues(within);
}

/// Makes the limiter talk to its shared store from `runtime`, where no flood of requests delays it.
pub fn run_store_on(limiter: &crate::limiter::Limiter, runtime: tokio::runtime::Handle) {
    limiter.run_store_on(runtime);
}

/// Makes a real decision and stores a record, under names of its own, and then deletes both.
///
/// # Errors
///
/// If the store fails at any step.
pub async fn try_store(limiter: &crate::limiter::Limiter) -> Result<(), crate::model::Error> {
    limiter.try_store().await
}

/// Whether the two columns of a user table can hold this limit's state.
pub fn fits_two_columns(limit: &Limit) -> bool {
    limit.fits_two_columns()
}

/// The charge that the key of `found` would have under `limit`.
#[cfg(feature = "http")]
pub fn charge_under(found: &crate::policy::Match, limit: Limit) -> crate::model::Charge<'_> {
    found.charge(limit)
}

/// The names of these headers, in lower case.
#[cfg(feature = "http")]
pub fn header_names(headers: crate::http::Headers) -> impl Iterator<Item = &'static str> {
    headers.names()
}

/// The `maxmemory-policy` of a Redis server that evicts keys, if one does.
///
/// # Errors
///
/// If a server does not answer, or does not report its policy.
#[cfg(feature = "redis")]
pub async fn eviction_policy(
    store: &crate::stores::RedisStore,
) -> Result<Option<String>, crate::model::Error> {
    store.eviction_policy().await
}

/// Starts to give back all that an admitted request was charged.
#[cfg(feature = "tower")]
pub fn refund(outcome: &crate::policy::Outcome, limiter: &crate::limiter::Limiter) {
    outcome.refund(limiter);
}

/// The charges that an outcome decided, so that they can be peeked at again.
#[cfg(feature = "tower")]
pub fn charges_of(outcome: &crate::policy::Outcome) -> crate::policy::Charges {
    let mut charges = crate::policy::Charges::default();
    outcome.matches().for_each(|found| charges.add(found.clone()));
    charges
}

/// A body that forwards `body`, and holds the outcome's concurrent slots until it ends.
#[cfg(feature = "tower")]
pub fn forward_body<B>(
    body: B,
    outcome: crate::policy::Outcome,
) -> crate::http::tower::ResponseBody<B> {
    crate::http::tower::ResponseBody::forwarding(body, outcome)
}
