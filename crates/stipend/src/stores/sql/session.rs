//! Runs transactions that are safe to cancel.
//!
//! A connection returns to its slot only between transactions. Dropping a future in the middle of
//! one closes the connection, and the database rolls back.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::Driver;
use super::databases::{Connection, Row};
use super::dialect::{Dialect, Values};
use super::error::{Cause, Failure};

/// Holds one connection, which is opened on demand and used by one session at a time.
#[derive(Default)]
pub(super) struct ConnectionSlot(pub(super) Mutex<Option<Open>>);

pub(super) struct Open {
    pub(super) connection: Box<dyn Connection>,
    is_prepared: bool,
}

/// The time-outs that the database applies to a transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    /// The wait for one lock.
    pub(super) lock: Duration,
    /// The run time of one statement, including its waits for locks.
    pub(super) statement: Duration,
    /// The wait for this process, which may freeze or lose its network while it holds locks.
    pub(super) client: Duration,
}

impl Timeouts {
    /// Builds a statement with these time-outs. Each is at least 1 ms, since 0 means no time-out.
    pub(super) fn sql(&self, dialect: &Dialect, name: &str, values: &Values<'_>) -> String {
        let [lock, statement, client] =
            [self.lock, self.statement, self.client].map(|wait| wait.as_millis().max(1));
        let client_seconds = client.div_ceil(1_000);
        let limits: &Values<'_> = &[
            ("lock_ms", &lock),
            ("statement_ms", &statement),
            ("client_ms", &client),
            ("client_seconds", &client_seconds),
        ];
        dialect.sql(name, &[values, limits].concat())
    }
}

/// Below the 5 s time-out for connecting and records, so that a lock never counts as an outage.
const EXECUTE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// Exclusive use of one connection slot.
pub(super) struct Session<'a> {
    driver: &'a Driver,
    idle: MutexGuard<'a, Option<Open>>,
    in_transaction: Option<Open>,
    /// When the database may end the open transaction for being idle.
    expires: Instant,
    pub(super) started: Instant,
    /// When `execute` stops waiting for locks.
    pub(super) deadline: Instant,
}

impl Driver {
    pub(super) fn dialect(&self) -> &'static Dialect {
        self.database.dialect()
    }

    pub(super) async fn session<'a>(&'a self, slot: &'a ConnectionSlot) -> Session<'a> {
        let (idle, started) = (slot.0.lock().await, Instant::now());
        let deadline = started + EXECUTE_TIMEOUT;
        Session { driver: self, idle, in_transaction: None, expires: deadline, started, deadline }
    }

    /// Replaces the connection, since its server may be gone or may no longer be the primary.
    pub(super) async fn reopen(&self, slot: &ConnectionSlot) -> Result<(), Failure> {
        let fresh = self.open().await?;
        *slot.0.lock().await = Some(fresh);
        Ok(())
    }

    async fn open(&self) -> Result<Open, Failure> {
        let dialect = self.dialect();
        let opening = async {
            // A user table needs an existing database. Creating a file would hide a wrong path.
            let mut connection = self.database.open(self.user_table.is_none()).await?;
            connection.run(dialect.sql("open", &[])).await?;
            Ok(Open { connection, is_prepared: false })
        };
        opening.await.map_err(|error| Failure::from_sqlx(error, dialect))
    }
}

impl Session<'_> {
    pub(super) fn dialect(&self) -> &'static Dialect {
        self.driver.dialect()
    }

    /// Starts a transaction with statements that change nothing.
    pub(super) async fn begin(
        &mut self,
        timeouts: Timeouts,
        reads: &str,
    ) -> Result<Vec<Row>, Failure> {
        self.expires = Instant::now() + timeouts.client;
        self.start(timeouts.sql(self.dialect(), "begin", &[]) + reads).await
    }

    /// Never retried, because the commit may have succeeded even if its reply was lost.
    pub(super) async fn commit(&mut self, writes: String) -> Result<(), Failure> {
        self.finish(writes + &self.dialect().sql("commit", &[])).await
    }

    pub(super) async fn rollback(&mut self) -> Result<(), Failure> {
        self.finish(self.dialect().sql("rollback", &[])).await
    }

    /// Runs statements outside a transaction. It retries on contention, so they must be idempotent.
    pub(super) async fn execute(&mut self, script: &str) -> Result<Vec<Row>, Failure> {
        loop {
            match self.start(script.to_owned()).await {
                Ok(rows) => {
                    *self.idle = self.in_transaction.take();
                    return Ok(rows);
                }
                Err(failure) if failure.is_transient() && Instant::now() < self.deadline => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Like `execute`, with the server's time-outs, which apply only in a transaction. In SQLite a
    /// transaction would take the write lock, and a read never waits. On PostgreSQL, the rollback
    /// after a failed `execute` would also cause a warning.
    pub(super) async fn read(&mut self, statements: &str) -> Result<Vec<Row>, Failure> {
        match self.dialect().has_row_locks {
            true => self.execute_atomic(statements).await,
            false => self.execute(statements).await,
        }
    }

    /// Like `execute`, but runs the statements as one transaction.
    pub(super) async fn execute_atomic(&mut self, statements: &str) -> Result<Vec<Row>, Failure> {
        let dialect = self.dialect();
        let lock = self.deadline.saturating_duration_since(Instant::now()) / 4;
        let timeouts = Timeouts { lock, statement: EXECUTE_TIMEOUT, client: EXECUTE_TIMEOUT };
        let begin = timeouts.sql(dialect, "begin", &[]);
        self.execute(&(begin + statements + &dialect.sql("commit", &[]))).await
    }

    /// Runs a whole transaction, which is never retried. It needs the statement that `preparation`
    /// makes, once on each connection. It also returns when the transaction was sent.
    pub(super) async fn run_prepared(
        &mut self,
        preparation: impl FnOnce() -> String,
        script: String,
    ) -> Result<(Instant, Vec<Row>), Failure> {
        let open = match self.idle.take_if(|open| open.is_prepared) {
            Some(open) => open,
            None => {
                self.start(preparation()).await?;
                Open { is_prepared: true, ..self.in_transaction.take().expect("it has just run") }
            }
        };
        let sent = (Instant::now(), self.run(open, script).await?);
        *self.idle = self.in_transaction.take();
        Ok(sent)
    }

    async fn start(&mut self, script: String) -> Result<Vec<Row>, Failure> {
        // The server may have closed an idle connection. That is not an outage, so reconnect.
        if let Some(reused) = self.idle.take() {
            match self.run(reused, script.clone()).await {
                Err(failure) if failure.cause == Cause::Outage => {}
                outcome => return outcome,
            }
        }
        let fresh = self.driver.open().await?;
        self.run(fresh, script).await
    }

    async fn finish(&mut self, script: String) -> Result<(), Failure> {
        let connection = self.in_transaction.take().expect("a transaction was begun");
        // Only a pause of this process gets this far, because the batch would have timed out.
        let (expires, has_row_locks) = (self.expires, self.dialect().has_row_locks);
        let has_expired = || has_row_locks && Instant::now() >= expires;
        if has_expired() {
            return Err(Failure::paused(Cause::Expired));
        }
        self.run(connection, script).await.map_err(|failure| match failure.cause {
            Cause::Outage if has_expired() => Failure::paused(Cause::Interrupted),
            _ => failure,
        })?;
        *self.idle = self.in_transaction.take();
        Ok(())
    }

    /// After an error, no transaction is open.
    async fn run(&mut self, mut open: Open, script: String) -> Result<Vec<Row>, Failure> {
        let dialect = self.dialect();
        let failure = match open.connection.run(script).await {
            Ok(rows) => {
                self.in_transaction = Some(open);
                return Ok(rows);
            }
            Err(error) => Failure::from_sqlx(error, dialect),
        };
        if failure.cause != Cause::Outage
            && open.connection.reset(dialect.sql("rollback", &[])).await
        {
            *self.idle = Some(open);
        }
        Err(failure)
    }
}
