//! The lines in which requests `wait`, as in the limiter's waiting room: one for each key, in which
//! only the first tries.

use std::collections::{BTreeMap, HashMap, VecDeque};

use stipend::KeyKind;
use stipend::internal::{MAX_WAITING, MAX_WAITING_PER_KEY};
use stipend::policy::{Bill, Match};

use super::log::Micros;
use super::schedule::Arrival;

/// A rule's name and a key in it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Line(String, KeyKind, String);

impl Line {
    pub fn of(found: &Match) -> Self {
        let key = found.key();
        Self(key.rule().to_owned(), key.kind(), key.id().to_owned())
    }
}

pub struct Waiter {
    pub arrival: Arrival,
    pub bill: Bill,
    pub line: Line,
}

/// When a waiter tries next, and its number.
type Alarm = (Micros, u64);

#[derive(Default)]
pub struct Queue {
    waiters: BTreeMap<Alarm, Waiter>,
    lines: HashMap<Line, VecDeque<Alarm>>,
}

impl Queue {
    pub fn has(&self, line: &Line) -> bool {
        self.lines.contains_key(line)
    }

    pub fn has_room(&self, line: &Line) -> bool {
        self.waiters.len() < MAX_WAITING
            && self.lines.get(line).map_or(0, VecDeque::len) < MAX_WAITING_PER_KEY
    }

    #[inline]
    pub fn next_try(&self) -> Option<Micros> {
        self.waiters.keys().next().map(|alarm| alarm.0)
    }

    pub fn join(&mut self, waiter: Waiter, next_try: Micros) {
        let alarm = (next_try, waiter.arrival.number);
        self.lines.entry(waiter.line.clone()).or_default().push_back(alarm);
        self.waiters.insert(alarm, waiter);
    }

    /// The waiter whose try is next, and whether it is first in its line. It keeps its place until
    /// it [stays](Self::stay) or [leaves](Self::leave).
    pub fn call(&mut self) -> Option<(Waiter, bool)> {
        let (alarm, waiter) = self.waiters.pop_first()?;
        let is_first = self.lines.get(&waiter.line).and_then(VecDeque::front) == Some(&alarm);
        Some((waiter, is_first))
    }

    /// For the first in a line.
    pub fn stay(&mut self, waiter: Waiter, next_try: Micros) {
        if let Some(first) = self.lines.get_mut(&waiter.line).and_then(VecDeque::front_mut) {
            first.0 = next_try;
            self.waiters.insert(*first, waiter);
        }
    }

    pub fn leave(&mut self, waiter: &Waiter, now: Micros) {
        let Some(line) = self.lines.get_mut(&waiter.line) else { return };
        let place = line.iter().position(|&(_, number)| number == waiter.arrival.number);
        place.map(|place| line.remove(place));
        if line.is_empty() {
            self.lines.remove(&waiter.line);
        } else if place == Some(0) {
            self.wake_first(&waiter.line, now);
        }
    }

    pub fn wake_first(&mut self, line: &Line, now: Micros) {
        let first = self.lines.get(line).and_then(VecDeque::front);
        if let Some(waiter) = first.and_then(|first| self.waiters.remove(first)) {
            self.stay(waiter, now);
        }
    }
}
