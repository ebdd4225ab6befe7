//! Moves the clock through the log, and stands in for the server's timers: responses that end, and
//! requests that `wait`.
//!
//! The limiter makes every decision, and says how long a refused request would pause, and for which
//! key. A test holds the order of the tries equal to the limiter's own.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use stipend::policy::{Bill, Match, Outcome, Policy};
use stipend::{Error, Limit, LimitKind, Limiter, ManualClock};

use super::input::Place;
use super::log::{Entry, Micros, Response};
use super::queue::{Line, Queue, Waiter};
use super::roster::UserNumber;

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

pub struct Schedule {
    clock: ManualClock,
    limiter: Limiter,
    has_waits: bool,
    /// Admitted requests that hold a slot or an estimate, by their end and their number.
    in_flight: BTreeMap<(Micros, u64), (Arrival, Outcome)>,
    queue: Queue,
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
            queue: Queue::default(),
        }
    }

    #[inline]
    pub fn arrive(&mut self, arrival: Arrival, bill: Result<Bill, Error>, tell: &mut Tell<'_>) {
        let now = arrival.time;
        self.run_until(now, tell);
        self.set_clock(now);
        match bill {
            Ok(bill) if self.has_waits && can_fit(&bill) => self.wait(arrival, bill, tell),
            bill => {
                let outcome = bill.and_then(|bill| bill.take_now(&self.limiter));
                self.conclude(arrival, outcome, now, tell);
            }
        }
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
            let next_try = self.queue.next_try().filter(|&next_try| next_try <= time);
            let ending = self.in_flight.first_entry();
            if let Some(ending) = ending.filter(|end| end.key().0 <= next_try.unwrap_or(time)) {
                let ((now, _), (arrival, outcome)) = ending.remove_entry();
                self.set_clock(now);
                self.end(&arrival, outcome, now);
            } else if let Some(now) = next_try {
                self.set_clock(now);
                self.retry(now, tell);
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
            let freed = waiting_matches(outcome.bill())
                .filter(|found| found.limits().iter().any(is_concurrent));
            freed.for_each(|found| self.queue.wake_first(&Line::of(found), now));
        }
    }

    /// A new request jumps no line that it belongs in.
    fn wait(&mut self, arrival: Arrival, bill: Bill, tell: &mut Tell<'_>) {
        let now = arrival.time;
        let ahead = waiting_matches(&bill).map(Line::of).find(|line| self.queue.has(line));
        if let Some(line) = ahead {
            return self.join(Waiter { arrival, bill, line }, 0, now, tell);
        }
        let outcome = bill.clone().take_now(&self.limiter);
        match pause(&outcome, 0) {
            Some((pause, line)) => self.join(Waiter { arrival, bill, line }, pause, now, tell),
            None => self.conclude(arrival, outcome, now, tell),
        }
    }

    /// Behind others, a request tries only once it is first or its time is up.
    fn join(&mut self, waiter: Waiter, pause: Micros, now: Micros, tell: &mut Tell<'_>) {
        if !self.queue.has_room(&waiter.line) {
            return self.conclude(waiter.arrival, waiter.bill.take_now(&self.limiter), now, tell);
        }
        let patience = waiting_matches(&waiter.bill).map(|found| found.rule().wait()).max();
        let deadline = waiter.arrival.time + patience.map_or(0, micros);
        let next_try = if self.queue.has(&waiter.line) { deadline.max(now) } else { now + pause };
        self.queue.join(waiter, next_try);
    }

    /// One that now waits for another key moves to that key's line, or it would hold up this one.
    fn retry(&mut self, now: Micros, tell: &mut Tell<'_>) {
        let Some((waiter, is_first)) = self.queue.call() else { return };
        let outcome = waiter.bill.clone().take_now(&self.limiter);
        match pause(&outcome, now - waiter.arrival.time).filter(|_| is_first) {
            Some((pause, line)) if line == waiter.line => self.queue.stay(waiter, now + pause),
            Some((pause, line)) => {
                self.queue.leave(&waiter, now);
                self.join(Waiter { line, ..waiter }, pause, now, tell);
            }
            None => {
                self.queue.leave(&waiter, now);
                self.conclude(waiter.arrival, outcome, now, tell);
            }
        }
    }
}

fn pause(outcome: &Result<Outcome, Error>, waited: Micros) -> Option<(Micros, Line)> {
    let (pause, found) = outcome.as_ref().ok()?.pause(Duration::from_micros(waited))?;
    Some((micros(pause), Line::of(found)))
}

fn enforced(bill: &Bill) -> impl Iterator<Item = &Match> {
    bill.matches().filter(|found| !found.rule().is_shadow())
}

fn waiting_matches(bill: &Bill) -> impl Iterator<Item = &Match> {
    enforced(bill).filter(|found| !found.rule().wait().is_zero() && !found.limits().is_empty())
}

/// A request that a full allowance would refuse stands in no line.
fn can_fit(bill: &Bill) -> bool {
    !enforced(bill).flat_map(Match::charges).any(|charge| charge.can_never_fit())
}

fn is_concurrent(limit: &Limit) -> bool {
    limit.kind() == LimitKind::Concurrent
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}
