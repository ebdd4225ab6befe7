//! The limiter: it checks a list of charges, sends them to a store and returns the decision.
//!
//! This file has its public methods. `take` has the steps of a decision, and `settle` the
//! corrections that follow one.

mod builder;
mod decision;
mod grant;
mod leases;
mod parts;
mod receipt;
mod settle;
mod take;
mod unsettled;
mod wait;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use builder::LimiterBuilder;
pub use decision::Decision;
pub use receipt::Receipt;
pub(crate) use settle::Paid;
pub use wait::Timer;

use crate::arithmetic::Operation;
use crate::model::{Charge, Error, ErrorKind, LimitKind, MAX_COUNT, OnError};
use crate::stores::memory::MemoryStore;
use crate::stores::records::Records;
use crate::stores::shared::SharedStore;
use crate::system::{Clock, Throttle};
use leases::Leases;
use unsettled::Unsettled;
use wait::WaitQueues;

const MAX_CHARGES: usize = 256;

/// Decides whether charges fit their limits.
///
/// A key gets exactly what its limit earns: never more under concurrency, and never less under
/// retries, since a refusal costs nothing. When a key's limit changes its count, what was spent
/// stays spent. Several charges in one call are all taken, or none.
///
/// | To | Call |
/// |---|---|
/// | Decide, with any store | [`take`](Self::take) |
/// | Decide in memory, with no runtime | [`take_now`](Self::take_now) |
/// | Ask, without paying | [`peek`](Self::peek) |
/// | Forget what was spent | [`reset`](Self::reset) |
/// | Add credit | [`grant`](Self::grant) |
///
/// Clones are cheap and share their state.
///
/// ```
/// use stipend::{Charge, Limit, Limiter};
///
/// let limiter = Limiter::new();
/// let own = Charge::new("alice", Limit::per_minute(2));
/// let team = Charge::new("acme", Limit::per_minute(100)).rule("team");
///
/// assert!(limiter.take_now([own, team])?.is_allowed());
/// assert!(limiter.take_now([own, team])?.is_allowed());
/// let refusal = limiter.take_now([own, team])?;
/// assert!(refusal.retry_after().is_some_and(|wait| wait.as_secs() <= 30));
/// # Ok::<(), stipend::Error>(())
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    memory: Arc<MemoryStore>,
    shared: Option<Arc<SharedStore>>,
    records: Arc<dyn Records>,
    clock: Clock,
    on_error: OnError,
    wait_queues: WaitQueues,
    leases: Leases,
    unsettled: Unsettled,
    error_log: Throttle,
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only policies report requests"))]
    request_listener: Option<RequestListener>,
}

/// Receives each request's outcome or error from a policy. The limiter only keeps it, and the
/// argument is `Any` because those types belong to a higher layer.
pub(crate) type RequestListener = Box<dyn Fn(&dyn Any) + Send + Sync>;

impl Limiter {
    /// A limiter that counts in memory, for up to ten million keys.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Chooses the store, the clock and the bounds.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::default()
    }

    /// Takes one [`Charge`], or an array or slice of up to 256.
    ///
    /// In memory, and unless a charge [waits](Charge::wait), the future is ready at once and
    /// needs no runtime. Otherwise it needs Tokio.
    ///
    /// # Errors
    ///
    /// - [`Input`](ErrorKind::Input) if there are too many charges, a cost is above 10<sup>12</sup>, or two
    ///   charges have the same key, kind of limit and window.
    /// - [`Busy`](ErrorKind::Busy) if the store is overloaded.
    /// - The store's error, if it fails and a charge has [`OnError::Deny`], or is a quota whose state
    ///   this process does not know.
    pub async fn take<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<Decision, Error> {
        let charges = charges.as_ref();
        validate(charges)?;
        self.take_validated(charges).await
    }

    /// Takes charges from memory without a future. It never waits, and allocates nothing for one
    /// known key.
    ///
    /// # Errors
    ///
    /// [`Input`](ErrorKind::Input) as for [`take`](Self::take), and [`Setup`](ErrorKind::Setup) if the
    /// limiter has a shared store.
    #[inline(always)]
    pub fn take_now<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<Decision, Error> {
        let charges = charges.as_ref();
        validate(charges)?;
        self.require_memory()?;
        // This repeats `take_in_memory`, because wrapping its result in `Ok` would copy the decision.
        match charges {
            [only] if only.is_plain_bucket() => Ok(self.take_one_bucket(only)),
            _ => Ok(self.take_any_charges(charges)),
        }
    }

    /// Says whether [`take`](Self::take) would admit the charges, and deducts nothing.
    ///
    /// # Errors
    ///
    /// The same as for [`take`](Self::take).
    pub async fn peek<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<Decision, Error> {
        let charges = charges.as_ref();
        validate(charges)?;
        self.route(Operation::Peek, charges).await
    }

    /// Makes the charges' allowances full. What was [granted](Self::grant) stays.
    ///
    /// # Errors
    ///
    /// [`Input`](ErrorKind::Input) as for [`take`](Self::take), or the store's error. [`OnError`] does
    /// not apply.
    pub async fn reset<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Result<(), Error> {
        let charges = charges.as_ref();
        validate(charges)?;
        let pending = self.submit_parts(Operation::Reset, &self.split(charges));
        pending.verdict().await.map(drop)
    }

    /// Reaches the store now rather than at the first decision, so that a wrong setting shows
    /// at start-up.
    ///
    /// # Errors
    ///
    /// [`Setup`](ErrorKind::Setup) for a wrong setting, and [`Unavailable`](ErrorKind::Unavailable) if
    /// the store does not answer. After that the limiter still works, and follows [`OnError`].
    pub async fn connect(&self) -> Result<(), Error> {
        match &self.0.shared {
            Some(shared) => shared.connect().await,
            None => Ok(()),
        }
    }

    pub(crate) async fn try_store(&self) -> Result<(), Error> {
        match &self.0.shared {
            Some(shared) => shared.trial().await,
            None => Ok(()),
        }
    }

    /// Waits until the store has the settlements and releases that are still queued, and what was
    /// admitted during an outage. Call it before the process exits. It gives up if the store is down.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # let limiter = stipend::Limiter::new();
    /// let _ = tokio::time::timeout(std::time::Duration::from_secs(5), limiter.flush()).await;
    /// # }
    /// ```
    pub async fn flush(&self) {
        if let Some(shared) = &self.0.shared {
            shared.flush().await;
        }
    }

    /// Why the shared store is down, if it is.
    pub fn outage(&self) -> Option<Error> {
        self.0.shared.as_ref()?.outage()
    }

    /// How many allowances this process holds in memory.
    pub fn keys_in_memory(&self) -> usize {
        self.0.memory.len()
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn report_request(&self, outcome_or_error: &dyn Any) {
        if let Some(listener) = &self.0.request_listener {
            listener(outcome_or_error);
        }
    }

    /// Whether one is a clone of the other.
    #[cfg(any(feature = "tower", feature = "actix"))]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(any(feature = "tower", feature = "actix"))]
    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn close_wait_queues(&self, within: std::time::Duration) {
        self.0.wait_queues.close(within);
    }

    pub(crate) fn run_store_on(&self, runtime: tokio::runtime::Handle) {
        if let Some(shared) = &self.0.shared {
            shared.run_on(runtime);
        }
    }

    /// Whether allowances are kept in a store, rather than in this process's memory.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.0.shared.is_some()
    }

    #[inline]
    pub(crate) fn require_memory(&self) -> Result<(), Error> {
        if self.is_shared() {
            return Err(Error::new(
                ErrorKind::Setup,
                "`take_now` works only in memory; use `take`",
            ));
        }
        Ok(())
    }
}

/// The parts of a limiter that the binary also uses.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a store may hold a password")]
pub struct LimiterParts {
    /// The limiter's clock.
    pub clock: Clock,
    /// The expiring records that are kept in the same store as the allowances.
    pub records: Arc<dyn Records>,
    /// Whether the limiter has a store, and does not count only in memory.
    pub is_shared: bool,
    /// What happens while the store is down, unless a charge says otherwise.
    pub on_error: OnError,
}

impl LimiterParts {
    /// The parts of `limiter`.
    pub fn of(limiter: &Limiter) -> Self {
        let Inner { clock, records, on_error, .. } = &*limiter.0;
        let is_shared = limiter.is_shared();
        Self { clock: clock.clone(), records: records.clone(), is_shared, on_error: *on_error }
    }
}

impl Default for Limiter {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("is_shared", &self.0.shared.is_some())
            .finish_non_exhaustive()
    }
}

#[inline(always)]
fn validate(charges: &[Charge<'_>]) -> Result<(), Error> {
    match charges {
        [only] => check_cost(only.terms.cost),
        _ => validate_several(charges),
    }
}

fn validate_several(charges: &[Charge<'_>]) -> Result<(), Error> {
    if charges.len() > MAX_CHARGES {
        return Err(Error::new(
            ErrorKind::Input,
            format!("one decision takes at most {MAX_CHARGES} charges"),
        ));
    }
    for (index, charge) in charges.iter().enumerate() {
        check_cost(charge.terms.cost)?;
        let shape = charge.limit().shape();
        let is_same =
            |other: &Charge<'_>| other.limit().shape() == shape && other.key == charge.key;
        if charge.limit().kind != LimitKind::Unlimited
            && let Some(first) = charges[..index].iter().position(is_same)
        {
            let message = format!(
                "charges {first} and {index} name one allowance: the same key, kind and window; \
                 add their costs, or give one a rule of its own"
            );
            return Err(Error::new(ErrorKind::Input, message));
        }
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn check_cost(cost: u64) -> Result<(), Error> {
    if cost > MAX_COUNT {
        return Err(Error::new(
            ErrorKind::Input,
            "a cost is a whole number from 0 to 1000000000000",
        ));
    }
    Ok(())
}
