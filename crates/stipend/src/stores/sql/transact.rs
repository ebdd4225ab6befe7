//! Decides one batch in two round trips: lock and read, then write and commit. Where it can, it
//! first tries `conditional`, which takes one.
//!
//! A missing row cannot be locked, so a new key is added with a plain `INSERT`. If another process
//! added it first, the insert fails and the batch is decided again.
//!
//! A locked row must delay only the calls that need it. The main queue waits briefly, then decides
//! the calls whose rows it can lock, and moves the others to the waiting queue.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::databases::Row;
use super::dialect::{Dialect, next_item};
use super::error::{Cause, Failure};
use super::schema::check_version;
use super::session::{Session, Timeouts};
use super::user_rows::UserRows;
use super::{Driver, MAIN_QUEUE, WAITING_QUEUE};
use crate::arithmetic::State;
use crate::model::time::Timestamp;
use crate::model::{Error, ErrorKind, KeyKind};
use crate::stores::batch::{Batch, Call, Change};

/// Long enough for another process to finish a batch, and too short for a client to notice.
const MAIN_QUEUE_WAIT: Duration = Duration::from_millis(20);

/// MySQL's time-out for locks is one for the whole statement, which takes longer with more keys.
const WAIT_PER_KEY: Duration = Duration::from_micros(100);

/// How an attempt handles locks. The strategies are tried in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Strategy {
    Wait,
    SkipLockedRows,
    /// For when the whole user table is locked, for example by a migration.
    SkipUserTable,
}

/// The result of trying to lock and read one row, in Stipend's table or the user table.
#[derive(Clone, Copy, Debug)]
pub(super) enum RowStatus<T> {
    Missing,
    /// The row exists, but another transaction has locked it.
    Blocked,
    Locked(T),
}

pub(super) fn blocked_error() -> Error {
    Error::new(ErrorKind::Busy, "another transaction has locked the row of this allowance")
}

impl Driver {
    pub(super) async fn transact(self: &Arc<Self>, batch: &mut Batch) -> Result<(), Error> {
        let slot = if batch.queue == MAIN_QUEUE { &self.main_slot } else { &self.waiting_slot };
        let mut session = self.session(slot).await;
        batch.is_contended = batch.queue == WAITING_QUEUE;
        let decided = self.decide(&mut session, batch).await;
        let outcome = self.file_lock.detect_outage(&mut session, decided).await;
        self.maintain();
        match outcome {
            Ok(now) => self.prune_if_due(now),
            Err(failure) if failure.cause == Cause::Rejected && self.user_table.is_some() => {
                isolate_rejected_user(batch, &failure);
                return Ok(());
            }
            Err(failure) if failure.is_transient() || failure.cause == Cause::Expired => {
                batch.fail_calls(&failure.error);
                batch.calls.iter_mut().for_each(|call| call.next_queue = Some(batch.queue));
                return Ok(());
            }
            Err(failure) => return Err(self.on_failure(failure)),
        }
        for call in batch.calls.iter_mut() {
            if matches!(&call.answer, Some(Err(error)) if error.kind() == ErrorKind::Busy) {
                call.next_queue = Some(WAITING_QUEUE);
            }
        }
        Ok(())
    }

    /// Stops waiting for locks well before the time-out, because a time-out counts as an outage.
    async fn decide(
        &self,
        session: &mut Session<'_>,
        batch: &mut Batch,
    ) -> Result<Timestamp, Failure> {
        let dialect = self.dialect();
        let (started, timeout) = (session.started, batch.timeout);
        let deadline = started + timeout * 3 / 4;
        session.deadline = deadline;
        let schema = self.schema(session).await?;
        let mut users = UserRows::new(schema.user_table.as_ref(), batch);
        let wait_until = match (dialect.has_row_locks, batch.queue) {
            (false, _) => deadline,
            (true, MAIN_QUEUE) => {
                started
                    + (MAIN_QUEUE_WAIT + WAIT_PER_KEY * batch.keys().len() as u32).min(timeout / 8)
            }
            (true, _) => started + timeout / 2,
        };
        let tables = if users.is_empty() { 1 } else { 2 };

        // A probe must test a write, and the application changes its own rows unseen.
        if batch.queue == MAIN_QUEUE && !batch.is_probe && users.is_empty() {
            let timeouts =
                Timeouts { lock: wait_until - started, statement: timeout, client: timeout };
            if let Some(now) = self.conditional.decide(session, batch, timeouts).await? {
                return Ok(now);
            }
        }

        let mut strategy = Strategy::Wait;
        loop {
            let (lock, statement) = match strategy {
                Strategy::Wait => {
                    let left = wait_until.saturating_duration_since(Instant::now());
                    (left / tables, timeout / 2 / tables)
                }
                _ => (timeout / 6, timeout * 2),
            };
            let timeouts = Timeouts { lock, statement, client: timeout };
            let attempt = Attempt { dialect, strategy, timeouts };
            let failure = match attempt.run(session, batch, &mut users).await {
                Ok((now, written)) => {
                    self.conditional.observe(dialect, written, now);
                    if strategy != Strategy::Wait {
                        self.blocked.remember(users.blocked_ids());
                    }
                    return Ok(now);
                }
                Err(failure) => failure,
            };
            batch.is_contended |= failure.is_transient();
            let now = Instant::now();
            strategy = match (failure.cause, strategy) {
                _ if !failure.is_transient() || now >= deadline => return Err(failure),
                (Cause::LostRace, _) => strategy,
                (_, Strategy::Wait) if now < wait_until => Strategy::Wait,
                (_, Strategy::Wait) => Strategy::SkipLockedRows,
                (_, Strategy::SkipLockedRows) if !users.is_empty() => Strategy::SkipUserTable,
                _ => return Err(failure),
            };
        }
    }
}

/// A constraint that rejects one user's row must fail only that user. The error does not say whose
/// row it is, so the batch is split in two, into queues of their own, until one user is left.
fn isolate_rejected_user(batch: &mut Batch, failure: &Failure) {
    batch.fail_calls(&Error::new(ErrorKind::Unreadable, failure.error.to_string()));
    let user = |call: &Call| {
        let mut keys = call.charges.iter().map(|charge| charge.borrow().key);
        keys.find(|key| key.kind == KeyKind::User).map(|key| key.id.to_owned())
    };
    let mut users: Vec<_> = batch.calls.iter().map(user).collect();
    users.sort_unstable();
    users.dedup();
    for call in batch.calls.iter_mut().filter(|_| users.len() > 1) {
        let half = u64::from(user(call) >= users[users.len() / 2]);
        call.next_queue = Some(batch.queue.wrapping_mul(2).wrapping_add(2 + half));
    }
}

struct Attempt {
    dialect: &'static Dialect,
    strategy: Strategy,
    timeouts: Timeouts,
}

impl Attempt {
    async fn run(
        &self,
        session: &mut Session<'_>,
        batch: &mut Batch,
        users: &mut UserRows<'_>,
    ) -> Result<(Timestamp, Vec<Change>), Failure> {
        let rows = session.begin(self.timeouts, &self.reads(batch, users)).await?;
        let clock = rows.last().filter(|row| row.text(0) == "clock");
        check_version(clock.map_or("", |row| row.text(2)))?;
        let server_time = clock.and_then(|row| row.text(1).parse().ok());
        let now = server_time.map_or_else(|| batch.local_time().into(), Timestamp::from_micros);

        let stored = allowance_rows(batch.keys(), &rows);
        let mut states: Vec<_> = (stored.iter().enumerate())
            .map(|(position, status)| match status {
                RowStatus::Missing => Ok(State::Full),
                RowStatus::Blocked => Err(blocked_error()),
                RowStatus::Locked(state) => batch.decode(position, Some(state)),
            })
            .collect();
        match self.strategy {
            Strategy::SkipUserTable => users.assume_blocked(),
            _ => users.read(&rows),
        }
        users.append_states(batch, &mut states);

        let mut changes = batch.decide_states(now, states);
        users.add_debts(batch, &mut changes);
        let (key_changes, user_changes) =
            changes.split_at(changes.partition_point(|(at, _)| *at < stored.len()));
        let written =
            Vec::from_iter(key_changes.iter().map(|(at, state)| batch.write(*at, state, now)));
        let statuses = key_changes.iter().map(|(at, _)| stored[*at]);
        let mut writes =
            users.writes(self.dialect, user_changes) + &self.writes(statuses.zip(&written), now);
        if batch.is_probe {
            writes += &self.timeouts.sql(self.dialect, "check_write", &[]);
        }
        if writes.is_empty() {
            session.rollback().await?;
        } else {
            session.commit(writes).await?;
        }
        Ok((now, written))
    }

    /// Locks user rows first, to hold no lock on Stipend's rows while waiting for the application.
    fn reads(&self, batch: &Batch, users: &UserRows<'_>) -> String {
        let mut keys = String::with_capacity(batch.keys().len() * 48);
        for key in batch.keys() {
            (self.dialect.push_text)(next_item(&mut keys), key);
        }
        let (lock_users, lock_keys) = match self.strategy {
            Strategy::Wait => (Some("lock_users"), "lock_allowances"),
            Strategy::SkipLockedRows => (Some("lock_available_users"), "lock_available_allowances"),
            Strategy::SkipUserTable => (None, "lock_available_allowances"),
        };
        let mut reads = lock_users
            .map_or_else(String::new, |name| users.reads(self.dialect, self.timeouts, name));
        reads += &self.timeouts.sql(self.dialect, lock_keys, &[("keys", &keys)]);
        self.dialect.push_sql(&mut reads, "read_clock", &[]);
        reads
    }

    fn writes<'a>(
        &self,
        changes: impl Iterator<Item = (RowStatus<&'a str>, &'a Change)>,
        now: Timestamp,
    ) -> String {
        let (mut changed, mut added) = (String::new(), String::new());
        for (status, write) in changes {
            // A full allowance keeps its row until pruning, so that the next use has one to lock.
            let rows = match (status, &write.state) {
                (RowStatus::Locked(_), _) => next_item(&mut changed),
                (_, Some(_)) => next_item(&mut added),
                (_, None) => continue,
            };
            rows.push('(');
            (self.dialect.push_text)(rows, &write.key);
            rows.push(',');
            (self.dialect.push_text)(rows, write.state.as_deref().unwrap_or_default());
            let _ = write!(rows, ",{})", Timestamp::from(write.expires_at).max(now).micros());
        }
        let statements = [("add_allowances", added), ("change_allowances", changed)];
        (statements.iter().filter(|(_, rows)| !rows.is_empty()))
            .map(|(name, rows)| self.timeouts.sql(self.dialect, name, &[("rows", rows)]))
            .collect()
    }
}

fn allowance_rows<'a>(keys: &[String], rows: &'a [Row]) -> Vec<RowStatus<&'a str>> {
    let mut statuses = vec![RowStatus::Missing; keys.len()];
    for row in rows {
        let status = match row.text(0) {
            "allowance exists" => RowStatus::Blocked,
            "allowance" => RowStatus::Locked(row.text(2)),
            _ => continue,
        };
        if let Ok(position) = keys.binary_search_by(|key| key.as_str().cmp(row.text(1))) {
            statuses[position] = status;
        }
    }
    statuses
}
