//! Decides a batch in one round trip, where the database has a statement for that.
//!
//! The batch is decided on the states and the time that `last_seen` guesses, and one statement writes
//! the result if the guesses hold. If they do not, it returns the true ones, for a second attempt.
//! Rows that change even then are contended, and `transact` locks them.

use std::fmt::{Display, Write};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::databases::Row;
use super::dialect::{Dialect, next_item};
use super::error::{Cause, Failure};
use super::last_seen::{MAX_LAG, ServerClock, States};
use super::schema::VERSION;
use super::session::{Session, Timeouts};
use crate::model::time::{Timestamp, micros};
use crate::model::{Error, ErrorKind};
use crate::stores::{Batch, Change};

pub(super) const STATEMENT: &str = "conditional_write";
const ATTEMPTS: usize = 2;

/// After this many wrong guesses in a row, other processes use the same keys, and locking is quicker.
const MAX_MISSES: u32 = 3;
/// How long batches lock their rows after a conflict.
const CONFLICT_PAUSE: Duration = Duration::from_secs(1);
/// The same after the server rejected the statement, as it does behind a pooler of transactions.
const REJECTION_PAUSE: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct ConditionalWriter(Mutex<Known>);

#[derive(Default)]
struct Known {
    states: States,
    clock: Option<ServerClock>,
    /// The last time that the server reported. No state that it showed is newer.
    reported: Timestamp,
    /// How many batches in a row began with a wrong guess.
    misses: u32,
    paused_until: Option<Instant>,
}

impl Known {
    fn count_attempts(&mut self, failed: usize) {
        self.misses = if failed == 0 { 0 } else { self.misses.saturating_add(1) };
        if self.misses >= MAX_MISSES {
            self.paused_until = Some(Instant::now() + CONFLICT_PAUSE);
        }
    }
}

/// One decision of a batch, which the server has yet to confirm.
struct Proposal {
    time: Timestamp,
    /// These two are arrays in SQL, with an item for each key.
    keys: String,
    guesses: String,
    changes: Vec<Option<Change>>,
    /// It changes one key, which likely has a row.
    is_one_update: bool,
}

impl ConditionalWriter {
    /// Returns the time of the decision, or `None` if nothing was applied and the rows must be locked.
    pub(super) async fn decide(
        &self,
        session: &mut Session<'_>,
        batch: &mut Batch,
        timeouts: Timeouts,
    ) -> Result<Option<Timestamp>, Failure> {
        let is_paused = self.0.lock().paused_until.is_some_and(|end| session.started < end);
        if is_paused || !session.dialect().has(STATEMENT) {
            return Ok(None);
        }
        // The batch must still have time for the two round trips with locks.
        let has_time = |started: Instant| started.elapsed() < timeouts.client / 4;
        let mut pause = CONFLICT_PAUSE;
        for attempt in 0..ATTEMPTS {
            let mut proposal = self.propose(session.dialect(), batch);
            proposal.is_one_update &= attempt == 0;
            if has_near_refusal(batch) {
                return Ok(None);
            }
            match self.send(session, &proposal, timeouts).await {
                Ok(rows) if summary(&rows, 0) == "applied" => {
                    self.remember_written(proposal.changes.into_iter().flatten());
                    self.0.lock().count_attempts(attempt);
                    return Ok(Some(proposal.time));
                }
                Ok(rows) => self.remember_read(batch.keys(), &rows),
                // The server may only have closed an idle connection. Rows that are still as they
                // were guessed show that the write did not apply.
                Err(failure) if failure.cause == Cause::Outage => {
                    proposal.changes.fill_with(|| None);
                    proposal.is_one_update = false;
                    match self.send(session, &proposal, timeouts).await {
                        Ok(rows) if summary(&rows, 0) != "changed" => break,
                        _ => return Err(failure),
                    }
                }
                Err(failure) => {
                    batch.is_contended |= failure.is_transient();
                    if failure.cause == Cause::Setup {
                        pause = REJECTION_PAUSE;
                    }
                    break;
                }
            }
            if !has_time(session.started) {
                break;
            }
        }
        self.0.lock().paused_until = Some(Instant::now() + pause);
        if has_time(session.started) {
            return Ok(None);
        }
        // Its calls go into the next batch.
        let error = Error::new(ErrorKind::Busy, "another process has changed the allowance");
        Err(Failure { cause: Cause::LostRace, error })
    }

    /// Learns what a batch wrote under locks, at this time of the server.
    pub(super) fn observe(&self, dialect: &Dialect, changes: Vec<Change>, now: Timestamp) {
        if dialect.has(STATEMENT) {
            self.0.lock().reported = now;
            self.remember_written(changes.into_iter());
        }
    }

    fn remember_written(&self, changes: impl Iterator<Item = Change>) {
        let states = &mut self.0.lock().states;
        for Change { key, state, expires_at } in changes {
            states.remember(key, state.unwrap_or_default(), expires_at.into());
        }
    }

    fn remember_read(&self, keys: &[String], rows: &[Row]) {
        let (states, missing) = (&mut self.0.lock().states, keys.iter().map(|key| (&**key, "")));
        let found = rows.iter().filter(|row| row.text(0) == "allowance");
        for (key, state) in missing.chain(found.map(|row| (row.text(1), row.text(2)))) {
            states.remember(key.into(), state.into(), Timestamp::MAX);
        }
    }

    fn propose(&self, dialect: &Dialect, batch: &mut Batch) -> Proposal {
        let known = self.0.lock();
        let time = known.clock.map_or(batch.local_time().into(), |it| it.time(Instant::now()));
        let time = time.max(known.reported);
        let guesses: Vec<_> =
            batch.keys().iter().map(|key| known.states.guess(key, time)).collect();
        let states = guesses.iter().enumerate().map(|(at, guess)| batch.decode(at, Some(guess)));
        let (states, mut changes) = (states.collect(), Vec::new());
        changes.resize_with(guesses.len(), || None);
        for (position, state) in batch.decide_states(time, states) {
            changes[position] = Some(batch.write(position, &state, time));
        }
        let keys = text_array(dialect, batch.keys().iter().map(|key| Some(key.as_str())));
        let is_one_update = matches!(changes[..], [Some(_)]) && known.states.has(&batch.keys()[0]);
        let guesses = text_array(dialect, guesses.into_iter().map(Some));
        Proposal { time, keys, guesses, changes, is_one_update }
    }

    async fn send(
        &self,
        session: &mut Session<'_>,
        Proposal { time, keys, guesses, changes, is_one_update }: &Proposal,
        timeouts: Timeouts,
    ) -> Result<Vec<Row>, Failure> {
        let (dialect, mut expiries) = (session.dialect(), String::new());
        for change in changes {
            let expiry =
                change.as_ref().map_or(*time, |it| Timestamp::from(it.expires_at).max(*time));
            let _ = write!(next_item(&mut expiries), "{}", expiry.micros());
        }
        let states =
            changes.iter().map(|it| Some(it.as_ref()?.state.as_deref().unwrap_or_default()));
        let script = {
            let (states, expiries) = (text_array(dialect, states), format!("'{{{expiries}}}'"));
            let values: [(&str, &dyn Display); 6] = [
                ("rows", if *is_one_update { &"one" } else { &"all" }),
                ("keys", keys),
                ("guesses", guesses),
                ("states", &states),
                ("expiries", &expiries),
                ("time", &time.micros()),
            ];
            timeouts.sql(dialect, STATEMENT, &values)
        };
        let preparation = || {
            let values: [(&str, &dyn Display); 2] = [("version", &VERSION), ("max_lag", &MAX_LAG)];
            timeouts.sql(dialect, "prepare_conditional_write", &values)
        };
        let (sent, rows) = session.run_prepared(preparation, script).await?;
        let [arrival, reported] =
            [1, 2].map(|at| Timestamp::from_micros(summary(&rows, at).parse().unwrap_or_default()));
        let known = &mut *self.0.lock();
        known.clock = Some(ServerClock::updated(known.clock, sent, arrival));
        known.reported = reported;
        Ok(rows)
    }
}

/// A column of the one row that is not an allowance.
fn summary(rows: &[Row], column: usize) -> &str {
    rows.iter().find(|row| row.text(0) != "allowance").map_or("", |row| row.text(column))
}

/// Whether a call is refused that might fit by the server's own time, as after a retry on time.
fn has_near_refusal(batch: &Batch) -> bool {
    let verdicts = batch.calls.iter().filter_map(|call| call.answer.as_ref()?.as_ref().ok());
    let mut refusals = verdicts.filter(|verdict| !verdict.allowed);
    refusals.any(|it| {
        it.tightest().and_then(|it| it.retry_after()).is_some_and(|it| micros(it) <= MAX_LAG)
    })
}

/// The literal of an array, which PostgreSQL reads faster than a list of values.
fn text_array<'a>(dialect: &Dialect, items: impl Iterator<Item = Option<&'a str>>) -> String {
    let mut list = String::new();
    for item in items {
        let list = next_item(&mut list);
        match item {
            None => list.push_str("NULL"),
            // Only a damaged state has these.
            Some(text) if text.bytes().any(|byte| matches!(byte, b'"' | b'\\')) => {
                list.extend(["\"", &text.replace('\\', r"\\").replace('"', "\\\""), "\""]);
            }
            Some(text) => list.extend(["\"", text, "\""]),
        }
    }
    dialect.text(&format!("{{{list}}}"))
}
