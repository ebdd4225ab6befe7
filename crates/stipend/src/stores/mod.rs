//! Where allowances are kept: in memory, or in a store that several processes share.
//!
//! A store supplies only atomicity and time. It locks the states of some keys, lets the arithmetic
//! decide, and saves the changes.

pub(crate) mod application;
pub(crate) mod batch;
pub(crate) mod budget;
mod encoding;
pub(crate) mod memory;
pub(crate) mod records;
#[cfg(feature = "redis")]
pub(crate) mod redis;
pub(crate) mod shared;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub(crate) mod sql;

use std::pin::Pin;
use std::sync::Arc;

#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
pub use application::{AllowanceStorage, SavedAllowance};
pub use batch::{Batch, Change};
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub use sql::{SqlStore, UserTable};

use crate::model::{Charge, Error};
use records::Records;

/// What a [`Store`]'s methods return.
pub type StoreFuture<'a, T = ()> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// State that several processes share.
///
/// The limiter batches calls, applies the time-out, notices an outage and repeats refusals, so a
/// store does none of that. A built-in store may be boxed or shared, but not wrapped in a store of
/// your own: that would lose its routing and its user table.
pub trait Store: Send + Sync + 'static {
    /// As one atomic step: locks [`Batch::keys`], reads their state and then the time, calls
    /// [`Batch::decide`], and saves what that returns.
    ///
    /// Keys that have no state yet must be locked too. The future is dropped at the time-out.
    /// Never repeat a write that may have been applied.
    ///
    /// # Errors
    ///
    /// Return [`Busy`](crate::ErrorKind::Busy) if the store is up but these keys are contended. After any
    /// other error, the store counts as down until a later call succeeds.
    fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a>;

    /// Reaches the store and checks its settings, for [`Limiter::connect`](crate::Limiter::connect).
    /// `transact` must work whether or not this was called.
    ///
    /// # Errors
    ///
    /// Return [`Setup`](crate::ErrorKind::Setup) for a wrong setting, and
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the store does not answer.
    fn connect(&self) -> StoreFuture<'_> {
        Box::pin(async { Ok(()) })
    }

    /// The routing and the records of a built-in store. A store of your own keeps this default.
    fn capabilities(&self) -> &dyn Capabilities {
        &DefaultCapabilities
    }
}

macro_rules! impl_store_for_pointer {
    ($pointer:ident) => {
        impl<S: Store + ?Sized> Store for $pointer<S> {
            fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a> {
                S::transact(self, batch)
            }

            fn connect(&self) -> StoreFuture<'_> {
                S::connect(self)
            }

            fn capabilities(&self) -> &dyn Capabilities {
                S::capabilities(self)
            }
        }
    };
}

impl_store_for_pointer!(Box);
impl_store_for_pointer!(Arc);

/// What a built-in store can do beyond [`Store`]. Other crates cannot name this trait.
pub trait Capabilities: Send + Sync {
    /// Where `charges[index]` is decided. `None` keeps it in this process's memory.
    fn placement(&self, _charges: &[Charge<'_>], _index: usize) -> Option<Placement> {
        Some(Placement::default())
    }

    /// The server that a queue sends to, in a store whose servers can fail separately.
    fn server(&self, _queue: u64) -> u64 {
        0
    }

    /// Whether each queue can fail by itself, so that a failure is not an outage of the others.
    fn fails_by_queue(&self) -> bool {
        false
    }

    /// Storage for what is not an allowance. `None` keeps that in memory.
    fn records(&self) -> Option<Arc<dyn Records>> {
        None
    }

    /// Checks every server, in a store where one decision reaches only some.
    fn check_all_servers(&self) -> StoreFuture<'_> {
        Box::pin(async { Ok(()) })
    }

    /// Deletes an allowance and a list of records, without waiting for them to expire.
    fn remove<'a>(&'a self, _key: &'a str, _list: &'a str) -> StoreFuture<'a> {
        Box::pin(async { Ok(()) })
    }
}

struct DefaultCapabilities;

impl Capabilities for DefaultCapabilities {}

/// Where in a shared store a charge is decided.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// The charges of one partition are decided atomically.
    pub(crate) partition: u64,
    /// Each queue has one batch in flight. A call joins the queue of its first charge.
    pub(crate) queue: u64,
}
