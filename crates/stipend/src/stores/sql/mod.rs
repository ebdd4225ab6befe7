//! The SQL store. One driver supports SQLite, PostgreSQL and MySQL.

mod conditional;
mod databases;
mod dialect;
mod error;
mod file_lock;
mod id_type;
mod last_seen;
mod maintenance;
mod prune;
mod records;
mod row_locks;
mod schema;
mod session;
mod transact;
mod url;
mod url_options;
mod user_rows;
mod user_table;

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

pub use url::{is_sql_url, split_time_zone, sql_url};
pub use user_table::UserTable;

use super::records::Records;
use super::{Batch, Capabilities, Placement, Store, StoreFuture};
use crate::model::{Charge, InvalidValue};
use conditional::ConditionalWriter;
use databases::Database;
use file_lock::FileLock;
use maintenance::Maintenance;
use prune::Pruning;
use row_locks::BlockedUsers;
use schema::Schema;
use session::ConnectionSlot;

/// The queue for all calls, unless another transaction has locked a row that they need.
const MAIN_QUEUE: u64 = 0;
/// The queue for calls that wait for a locked row, so that they do not delay other calls.
const WAITING_QUEUE: u64 = 1;

/// Keeps allowances in SQLite, PostgreSQL or MySQL, exactly, for any number of processes.
///
/// ```no_run
/// use stipend::{Limiter, store::SqlStore};
///
/// # async fn start() -> Result<(), stipend::Error> {
/// let store = SqlStore::new("postgres://app:secret@localhost/app")?;
/// let limiter = Limiter::builder().store(store).build();
/// limiter.connect().await?;
/// # Ok(())
/// # }
/// ```
///
/// `SqlStore::from(pool)` takes a sqlx pool instead of a URL. The store detaches up to three
/// connections, which the pool replaces. So the limiter keeps working when the application has used
/// up its pool.
///
/// | | |
/// |---|---|
/// | Tables | `stipend_allowances`, `stipend_records` and `stipend_schema`, which it creates and prunes |
/// | Atomicity | One transaction for each batch of calls |
/// | Clock | The server's; for SQLite, the limiter's |
/// | Round trips | Two for each batch. On PostgreSQL, one if no other process has changed its rows. |
/// | A locked row | Only the calls that need it wait, for up to three seconds; then they fail as [`Busy`](crate::ErrorKind::Busy) |
///
/// With a [`UserTable`], one rule's bucket is stored in the application's own table.
#[derive(Clone)]
pub struct SqlStore(Arc<Driver>);

struct Driver {
    database: Arc<dyn Database>,
    user_table: Option<UserTable>,
    /// `None` until the tables have been checked.
    schema: RwLock<Option<Arc<Schema>>>,
    main_slot: ConnectionSlot,
    waiting_slot: ConnectionSlot,
    /// For records and pruning, which must never delay a decision.
    background_slot: ConnectionSlot,
    conditional: ConditionalWriter,
    blocked: BlockedUsers,
    file_lock: FileLock,
    pruning: Pruning,
    maintenance: Maintenance,
}

impl SqlStore {
    /// A store at `sqlite://PATH`, `postgres://…` or `mysql://…`, or at such a URL as
    /// another framework writes it. It connects on first use; see [`Limiter::connect`](crate::Limiter::connect).
    ///
    /// # Errors
    ///
    /// Fails if the URL is invalid, has an option that would be ignored, names no SQLite file, or
    /// needs a feature that is not enabled.
    pub fn new(url: &str) -> Result<Self, InvalidValue> {
        Ok(Self::with_database(databases::from_url(url)?, None))
    }

    /// Keeps one rule's bucket in two columns of the application's table.
    #[must_use]
    pub fn user_table(self, table: UserTable) -> Self {
        Self::with_database(self.0.database.clone(), Some(table))
    }

    fn with_database(database: Arc<dyn Database>, user_table: Option<UserTable>) -> Self {
        let (schema, main_slot, waiting_slot, background_slot, blocked, file_lock, pruning) =
            Default::default();
        Self(Arc::new(Driver {
            database,
            user_table,
            schema,
            main_slot,
            waiting_slot,
            background_slot,
            conditional: ConditionalWriter::default(),
            blocked,
            file_lock,
            pruning,
            maintenance: Maintenance::default(),
        }))
    }
}

impl Store for SqlStore {
    fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a> {
        Box::pin(self.0.transact(batch))
    }

    fn connect(&self) -> StoreFuture<'_> {
        Box::pin(self.0.connect())
    }

    fn capabilities(&self) -> &dyn Capabilities {
        self
    }
}

impl Capabilities for SqlStore {
    fn placement(&self, charges: &[Charge<'_>], _index: usize) -> Option<Placement> {
        let Driver { user_table, blocked, .. } = &*self.0;
        let is_blocked = user_table.as_ref().is_some_and(|table| {
            charges.iter().any(|charge| table.covers(charge) && blocked.contains(charge.key.id))
        });
        Some(Placement { partition: 0, queue: if is_blocked { WAITING_QUEUE } else { MAIN_QUEUE } })
    }

    fn records(&self) -> Option<Arc<dyn Records>> {
        Some(Arc::new(records::SqlRecords(self.0.clone())))
    }

    fn remove<'a>(&'a self, key: &'a str, list: &'a str) -> StoreFuture<'a> {
        Box::pin(async move {
            let dialect = self.0.dialect();
            let (key, list) = (dialect.text(key), dialect.bytes(list));
            let script = dialect.sql("remove_key_and_list", &[("key", &key), ("list", &list)]);
            self.0.session(&self.0.background_slot).await.execute_atomic(&script).await?;
            Ok(())
        })
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore")
            .field("database", &self.0.database.dialect().name)
            .field("user_table", &self.0.user_table)
            .finish_non_exhaustive()
    }
}
