//! Moves the clock through the log, and stands in for the server's timers: responses that end, and
//! requests that `wait`.
//!
//! The limiter makes every decision, and says how long a refused request would pause. As in the
//! limiter, requests that wait for one key form a line, and only the first in it tries.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use stipend::policy::{Bill, Match, Outcome, Policy};
use stipend::{Error, KeyKind, Limiter, ManualClock};

use super::input::Place;
use super::log::{Entry, Micros, Response};
use super::roster::UserNumber;

/// The limiter's own bounds on waiting.
const MAX_LINE: usize = 1_000;
const MAX_WAITING: usize = 10_000;

#[derive(Clone)]
pub struct Arrival {
    /// Its position in time order.
    pub number: u64,
    pub user: UserNumber,
    pub place: Place,
    pub time: Micros,
    duration: Option<Micros>,
    status: Option<StatusCode>,
    response: Option<Box<Response>>,
}

impl Arrival {
    pub fn new(number: u64, user: UserNumber, entry: &Entry, place: Place) -> Self {
        let Entry { time, duration, status, .. } = *entry;
        Self { number, user, place, time, duration, status, response: entry.response.clone() }
    }
}

pub struct Verdict<'a> {
    pub arrival: &'a Arrival,
    /// When it was decided, which is after any wait.
    pub time: Micros,
    pub outcome: Result<&'a Outcome, &'a Error>,
}

/// A rule's name and a key in it.
type LineKey = (String, KeyKind, String);

struct Waiter {
    arrival: Arrival,
    bill: Bill,
    line: LineKey,
    next_try: Micros,
}

pub struct Schedule {
    clock: ManualClock,
    limiter: Limiter,
    has_waits: bool,
    /// Admitted requests that hold a slot or an estimate, by their end and their number.
    in_flight: BTreeMap<(Micros, u64), (Arrival, Outcome)>,
    /// By their next try and their number.
    waiters: BTreeMap<(Micros, u64), Waiter>,
    /// The keys of `waiters`, in order of arrival.
    lines: HashMap<LineKey, VecDeque<(Micros, u64)>>,
}

type Tell<'t> = dyn FnMut(&Verdict<'_>) + 't;

impl Schedule {
    pub fn new(policy: &Policy) -> Self {
        let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
        Self {
            limiter: Limiter::builder().clock(clock.clone()).build(),
            clock,
            has_waits: policy.rules().any(|rule| !rule.wait().is_zero()),
            in_flight: BTreeMap::new(),
            waiters: BTreeMap::new(),
            lines: HashMap::new(),
        }
    }

    #[inline]
    pub fn arrive(&mut self, arrival: Arrival, bill: Result<Bill, Error>, tell: &mut Tell<'_>) {
        let now = arrival.time;
        self.run_until(now, tell);
        self.set_clock(now);
        if self.has_waits
            && let Ok(bill) = &bill
            && let Some(line) = line_keys(bill).find(|line| self.lines.contains_key(line))
            && self.has_room(&line)
        {
            let deadline = now.saturating_add(patience(bill));
            return self.enqueue(arrival, bill.clone(), line, deadline);
        }
        let outcome = bill.and_then(|bill| bill.take_now(&self.limiter));
        if self.has_waits
            && let Ok(refusal) = &outcome
            && let Some((pause, found)) = refusal.pause(Duration::ZERO)
            && !self.lines.contains_key(&line_key(found))
            && self.has_room(&line_key(found))
        {
            return self.enqueue(
                arrival,
                refusal.bill().clone(),
                line_key(found),
                now + micros(pause),
            );
        }
        self.conclude(arrival, outcome, now, tell);
    }

    pub fn finish(&mut self, tell: &mut Tell<'_>) {
        self.run_until(Micros::MAX, tell);
    }

    fn set_clock(&self, time: Micros) {
        self.clock.set(SystemTime::UNIX_EPOCH + Duration::from_micros(time));
    }

    /// At one instant, responses end first, then waiters try, then new requests arrive.
    #[inline]
    fn run_until(&mut self, time: Micros, tell: &mut Tell<'_>) {
        loop {
            let next_try = self.waiters.keys().next().map_or(Micros::MAX, |key| key.0);
            if let Some(ending) =
                self.in_flight.first_entry().filter(|ending| ending.key().0 <= time.min(next_try))
            {
                let ((now, _), (arrival, outcome)) = ending.remove_entry();
                self.set_clock(now);
                self.end(&arrival, outcome, now);
            } else if let Some(due) = self.waiters.first_entry().filter(|_| next_try <= time) {
                let waiter = due.remove();
                self.retry(waiter, tell);
            } else {
                return;
            }
        }
    }

    #[inline]
    fn conclude(
        &mut self,
        arrival: Arrival,
        outcome: Result<Outcome, Error>,
        now: Micros,
        tell: &mut Tell<'_>,
    ) {
        tell(&Verdict { arrival: &arrival, time: now, outcome: outcome.as_ref() });
        if let Ok(outcome) = outcome
            && (outcome.has_estimates() || outcome.holds_slots())
        {
            let end = now + arrival.duration.unwrap_or(0);
            self.in_flight.insert((end, arrival.number), (arrival, outcome));
        }
    }

    fn end(&mut self, arrival: &Arrival, outcome: Outcome, now: Micros) {
        let silent = Response::default();
        arrival.response.as_deref().unwrap_or(&silent).settle(&outcome, arrival.status);
        if self.has_waits && outcome.holds_slots() {
            line_keys(outcome.bill()).for_each(|line| self.wake_first(&line, now));
        }
    }

    fn has_room(&self, line: &LineKey) -> bool {
        self.waiters.len() < MAX_WAITING && self.lines.get(line).map_or(0, VecDeque::len) < MAX_LINE
    }

    fn enqueue(&mut self, arrival: Arrival, bill: Bill, line: LineKey, next_try: Micros) {
        let key = (next_try, arrival.number);
        self.lines.entry(line.clone()).or_default().push_back(key);
        self.waiters.insert(key, Waiter { arrival, bill, line, next_try });
    }

    /// The first in line may pause again. Any other is here because its time is up.
    fn retry(&mut self, waiter: Waiter, tell: &mut Tell<'_>) {
        let (now, number) = (waiter.next_try, waiter.arrival.number);
        self.set_clock(now);
        let outcome = waiter.bill.clone().take_now(&self.limiter);
        let line = self.lines.entry(waiter.line.clone()).or_default();
        let is_first = line.front() == Some(&(now, number));
        let waited = Duration::from_micros(now - waiter.arrival.time);
        if is_first
            && let Some((pause, _)) =
                outcome.as_ref().ok().and_then(|refusal| refusal.pause(waited))
        {
            let next_try = now + micros(pause);
            line[0].0 = next_try;
            self.waiters.insert((next_try, number), Waiter { next_try, ..waiter });
            return;
        }
        line.retain(|&(_, other)| other != number);
        if line.is_empty() {
            self.lines.remove(&waiter.line);
        } else if is_first {
            self.wake_first(&waiter.line, now);
        }
        self.conclude(waiter.arrival, outcome, now, tell);
    }

    fn wake_first(&mut self, line: &LineKey, now: Micros) {
        if let Some(first) = self.lines.get_mut(line).and_then(VecDeque::front_mut)
            && let Some(waiter) = self.waiters.remove(first)
        {
            first.0 = now;
            self.waiters.insert(*first, Waiter { next_try: now, ..waiter });
        }
    }
}

fn waiting_matches(bill: &Bill) -> impl Iterator<Item = &Match> {
    bill.matches().filter(|found| {
        !found.rule().wait().is_zero() && !found.rule().is_shadow() && !found.limits().is_empty()
    })
}

fn line_keys(bill: &Bill) -> impl Iterator<Item = LineKey> {
    waiting_matches(bill).map(line_key)
}

fn line_key(found: &Match) -> LineKey {
    let key = found.key();
    (key.rule().to_owned(), key.kind(), key.id().to_owned())
}

fn patience(bill: &Bill) -> Micros {
    waiting_matches(bill).map(|found| micros(found.rule().wait())).max().unwrap_or(0)
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}
