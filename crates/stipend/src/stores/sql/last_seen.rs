//! What this process last saw of the rows and of the server's clock. These are only guesses: the
//! conditional write checks each of them.

use std::collections::HashMap;

use tokio::time::Instant;

use crate::model::time::{MILLISECOND, Micros, Timestamp, micros};

/// The size of each of two generations, at about 200 bytes a key.
const MAX_KEYS: usize = 50_000;

/// The most by which the time of a decision may be behind the server's clock.
pub(super) const MAX_LAG: Micros = 20 * MILLISECOND;
/// A decision must not be ahead of the server's clock, so it stays this far behind the estimate.
const MARGIN: Micros = MILLISECOND;
/// A statement that arrives late moves the estimate by only this much, since it was likely delayed.
const MAX_DRIFT: Micros = MILLISECOND / 10;

/// The states of recently used keys, each with its expiry.
#[derive(Default)]
pub(super) struct States {
    current: HashMap<String, (String, Timestamp)>,
    previous: HashMap<String, (String, Timestamp)>,
}

impl States {
    /// Empty for a full allowance, which is also the guess for a key that is not known.
    pub(super) fn guess(&self, key: &str, now: Timestamp) -> &str {
        let known = self.current.get(key).or_else(|| self.previous.get(key));
        known.filter(|(_, expiry)| *expiry > now).map_or("", |(state, _)| state)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.current.contains_key(key) || self.previous.contains_key(key)
    }

    pub(super) fn remember(&mut self, key: String, state: String, expiry: Timestamp) {
        if self.current.len() >= MAX_KEYS {
            self.previous = std::mem::take(&mut self.current);
        }
        self.current.insert(key, (state, expiry));
    }
}

/// Estimates the server's time from the arrival of earlier statements. So it is as good for a
/// distant server as for a near one.
#[derive(Clone, Copy)]
pub(super) struct ServerClock {
    sent: Instant,
    /// When a statement that was sent at `sent` arrives, if nothing delays it.
    arrival: Timestamp,
}

impl ServerClock {
    fn arrival_of(&self, sent: Instant) -> Timestamp {
        self.arrival.plus(micros(sent.saturating_duration_since(self.sent)))
    }

    /// The time for a decision that is sent `now`.
    pub(super) fn time(&self, now: Instant) -> Timestamp {
        self.arrival_of(now).minus(MARGIN)
    }

    pub(super) fn updated(clock: Option<Self>, sent: Instant, arrival: Timestamp) -> Self {
        let expected = clock.map(|clock| clock.arrival_of(sent));
        let arrival = match expected.filter(|&expected| arrival.since(expected) < MAX_LAG) {
            Some(expected) => arrival.min(expected.plus(MAX_DRIFT)),
            None => arrival,
        };
        Self { sent, arrival }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_estimate_ignores_a_delay_and_follows_a_step_in_either_direction() {
        let (start, mut clock) = (Instant::now(), None);
        // In milliseconds: when a statement is sent, its arrival, and the time of a decision 5 ms later.
        for (sent, arrival, expected) in [
            (0, 5_000, 5_004.0),
            (10, 5_013, 5_014.1),
            (20, 5_020, 5_024.0),
            (30, 9_030, 9_034.0),
            (40, 1_040, 1_044.0),
        ] {
            let at = |time| start + Duration::from_millis(time);
            let arrival = Timestamp::from_micros(arrival * MILLISECOND);
            let time = clock.insert(ServerClock::updated(clock, at(sent), arrival));
            assert_eq!(time.time(at(sent + 5)).micros() as f64 / 1e3, expected);
        }
    }

    #[test]
    fn only_the_newest_states_are_kept() {
        let (mut states, now) = (States::default(), Timestamp::default());
        (0..=2 * MAX_KEYS)
            .for_each(|key| states.remember(key.to_string(), "1".into(), now.plus(1)));
        let guesses = [0, MAX_KEYS].map(|key| states.guess(&key.to_string(), now));
        assert_eq!((guesses, states.guess(&MAX_KEYS.to_string(), now.plus(1))), (["", "1"], ""));
    }
}
