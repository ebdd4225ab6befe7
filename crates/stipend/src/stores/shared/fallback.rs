//! Counts in this process while the store fails, for `OnError::Local`.
//!
//! After each batch, the states that the store returned are copied to memory, so counting can go
//! on from them. A journal keeps what is admitted meanwhile, for `write_back`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::SharedStore;
use super::write_back::WriteBack;
use crate::arithmetic::{Allowance, Allowances, MAX_SPENT, Operation, State, Verdict};
use crate::model::time::Timestamp;
use crate::model::{Charge, Error, Limit, OnError, OwnedCharge};
use crate::stores::Batch;
use crate::stores::memory::MemoryStore;

/// The keys in the journal. Rates may use half, so that new addresses leave room for quotas.
const MAX_ENTRIES: usize = 100_000;
/// A quota whose state is not known admits this fraction of its capacity.
const UNKNOWN_SHARE: u64 = 100;

pub(super) struct Fallback {
    pub(super) memory: Arc<MemoryStore>,
    on_error: OnError,
    pub(super) journal: Mutex<Journal>,
    /// Whether the journal has entries and a task is writing them back. It is read without the lock.
    pub(super) is_active: AtomicBool,
}

#[derive(Default)]
pub(super) struct Journal {
    pub(super) entries: HashMap<String, Entry>,
    /// The names of the entries, in the order in which they are written back.
    pub(super) order: VecDeque<String>,
}

/// What one key was admitted under one rule.
pub(super) struct Entry {
    /// One for each limit, in the order of the charges, by which a user table chooses its limit.
    pub(super) lines: Vec<Line>,
    pub(super) queue: u64,
    /// What has been sent to the store, which has not confirmed it yet.
    pub(super) sent: Option<WriteBack>,
}

pub(super) struct Line {
    pub(super) charge: OwnedCharge,
    pub(super) unsent: u64,
    /// The state in memory is not the store's: it started with only a small share left.
    pub(super) is_unknown: bool,
}

pub(super) fn entry_name(charge: &Charge<'_>) -> String {
    charge.key.stored(&Limit::UNLIMITED)
}

/// A concurrent slot ends with its request, so there is nothing to write back.
fn is_journaled(charge: &Charge<'_>) -> bool {
    charge.limit().has_state() && !charge.holds_slot()
}

impl Journal {
    fn line(&mut self, charge: &Charge<'_>) -> Option<&mut Line> {
        let mut lines = self.entries.get_mut(&entry_name(charge))?.lines.iter_mut();
        lines.find(|line| line.charge.borrow().limit().shape() == charge.limit().shape())
    }
}

impl Fallback {
    pub(super) fn new(memory: Arc<MemoryStore>, on_error: OnError) -> Self {
        Self { memory, on_error, journal: Mutex::default(), is_active: false.into() }
    }

    #[inline]
    pub(super) fn has_entries(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Whether these settlements are for admissions that the store has not been told of.
    pub(super) fn has_unsent(&self, settlements: &[Charge<'_>]) -> bool {
        let mut journal = self.journal.lock();
        settlements.iter().all(|charge| {
            let paid = charge.terms.paid;
            paid.is_local && journal.line(charge).is_some_and(|line| line.unsent >= paid.cost)
        })
    }

    /// What the state in memory has spent, including any debt.
    pub(super) fn spent(&self, charge: Charge<'_>) -> u64 {
        self.spent_and_granted(charge).0
    }

    fn spent_and_granted(&self, mut charge: Charge<'_>) -> (u64, u64) {
        charge.terms.limit.capacity = MAX_SPENT;
        let verdict = self.memory.decide(Operation::Peek, &[charge.cost(0)]);
        verdict.allowances.first().map_or((0, 0), |allowance| {
            let capacity = allowance.limit.capacity;
            (capacity - allowance.remaining(), capacity - MAX_SPENT)
        })
    }

    /// Adds `cost` to the state in memory, whether or not it fits.
    pub(super) fn force(&self, charge: Charge<'_>, cost: u64) {
        self.memory
            .decide(Operation::Settle, &[charge.cost(0).settlement(Timestamp::default(), cost)]);
    }

    /// The charge's line, which is added if it is missing. `None` if the journal is full.
    fn open_line<'j>(
        &self,
        journal: &'j mut Journal,
        charge: &Charge<'_>,
        queue: u64,
    ) -> Option<&'j mut Line> {
        if journal.line(charge).is_none() {
            let (name, limit) = (entry_name(charge), charge.limit());
            if !journal.entries.contains_key(&name) {
                if journal.entries.len() >= MAX_ENTRIES / if limit.is_quota() { 1 } else { 2 } {
                    return None;
                }
                journal.order.push_back(name.clone());
            }
            let is_unknown = limit.is_quota() && self.spent_and_granted(*charge) == (0, 0);
            if is_unknown {
                let share = (limit.capacity / UNKNOWN_SHARE).max(charge.terms.cost);
                self.force(*charge, limit.capacity.saturating_sub(share));
            }
            let entry = Entry { lines: Vec::new(), queue, sent: None };
            let line = Line { charge: charge.into(), unsent: 0, is_unknown };
            journal.entries.entry(name).or_insert(entry).lines.push(line);
        }
        journal.line(charge)
    }

    /// What has refilled, or belongs to an earlier period, is not owed to the store.
    fn add_unsent(&self, journal: &mut Journal, charge: &Charge<'_>, cost: u64) {
        if let Some(line) = journal.line(charge).filter(|_| is_journaled(charge)) {
            line.unsent = (line.unsent + cost).min(self.spent(*charge));
        }
    }
}

impl SharedStore {
    /// Copies the states of a batch that the store has decided.
    pub(super) fn remember_states(&self, batch: &mut Batch) {
        let (fallback, now) = (&self.fallback, self.clock.timestamp());
        // A peek succeeds on storage that rejects writes, and would erase the local count.
        let skips_peeks = fallback.has_entries();
        for call in batch.calls.iter().rev().filter(|call| matches!(call.answer, Some(Ok(_)))) {
            let guards =
                usize::from(matches!(call.operation, Operation::SettleOnce | Operation::Grant));
            for (charge, &position) in call.charges.iter().zip(&call.positions).skip(guards) {
                let charge = charge.borrow();
                if charge.terms.on_error.unwrap_or(fallback.on_error) == OnError::Local
                    && is_journaled(&charge)
                    && !(skips_peeks && call.operation == Operation::Peek)
                    && let Some(state) = batch.states.get_mut(position).and_then(Option::take)
                {
                    let state = match state {
                        State::Columns(columns) => {
                            State::Bucket(columns.to_bucket(&charge.limit()))
                        }
                        state => state,
                    };
                    fallback.memory.replace(&charge, state, now);
                }
            }
        }
    }

    /// Takes or peeks in memory. Returns `error` where the answer depends on a state that is not known.
    pub(crate) fn decide_locally(
        self: &Arc<Self>,
        operation: Operation,
        charges: &[Charge<'_>],
        queue: u64,
        error: Error,
    ) -> Result<Verdict, Error> {
        let (fallback, mut journal) = (&self.fallback, self.fallback.journal.lock());
        let mut is_unknown = vec![false; charges.len()];
        for (charge, is_unknown) in
            charges.iter().zip(&mut is_unknown).filter(|it| is_journaled(it.0))
        {
            match fallback.open_line(&mut journal, charge, queue) {
                Some(line) => (*is_unknown, line.charge) = (line.is_unknown, charge.into()),
                None if charge.limit().is_quota() => return Err(error),
                None => {}
            }
        }
        let mut verdict = fallback.memory.decide(operation, charges);
        if verdict.allowed && operation == Operation::Take {
            charges
                .iter()
                .for_each(|charge| fallback.add_unsent(&mut journal, charge, charge.terms.cost));
        }
        self.start_writing_back(journal);
        for allowance in verdict.allowances.iter_mut() {
            allowance.is_fallback = true;
            allowance.is_unknown =
                is_unknown[allowance.charge] && !charges[allowance.charge].can_never_fit();
        }
        if verdict.allowed && operation == Operation::Take {
            return Ok(verdict);
        }
        // A refusal by a known state is true whatever the others are.
        let (listed, mut known) = (verdict.allowances.len(), Allowances::new_const());
        verdict.allowances.iter().filter(|one| !one.is_unknown).for_each(|one| known.push(*one));
        match known.len() == listed || known.iter().any(|allowance| allowance.is_refused()) {
            true => Ok(Verdict { allowed: verdict.allowed, allowances: known }),
            false => Err(error),
        }
    }

    /// Adds a cost above the estimate to the journal. A refund applies only to what is in the
    /// journal, so an estimate that the store counted stays charged.
    pub(super) fn settle_locally(
        self: &Arc<Self>,
        settlements: &[Charge<'_>],
        queue: u64,
    ) -> Verdict {
        let (fallback, mut journal) = (&self.fallback, self.fallback.journal.lock());
        let mut whole = Verdict::UNLIMITED;
        for (position, charge) in settlements.iter().enumerate().filter(|it| is_journaled(it.1)) {
            let (cost, paid) = (charge.terms.cost, charge.terms.paid);
            if (cost > paid.cost || paid.is_local)
                && let Some(line) = fallback.open_line(&mut journal, &charge.cost(0), queue)
            {
                let (is_unknown, before) = (line.is_unknown, fallback.spent(*charge));
                let verdict = fallback.memory.decide(Operation::Settle, &[*charge]);
                let refunded = before.saturating_sub(fallback.spent(*charge));
                line.unsent = line.unsent.saturating_sub(refunded);
                fallback.add_unsent(&mut journal, charge, cost.saturating_sub(paid.cost));
                for &allowance in verdict.allowances.iter() {
                    whole.allowances.push(Allowance {
                        charge: position,
                        is_fallback: true,
                        is_unknown,
                        ..allowance
                    });
                }
            }
        }
        self.start_writing_back(journal);
        whole
    }
}
