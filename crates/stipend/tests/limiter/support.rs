use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stipend::{Charge, Decision, Limit, Limiter, ManualClock};

pub fn limit(text: &str) -> Limit {
    text.parse().unwrap()
}

pub fn charge(text: &str) -> Charge<'static> {
    Charge::new("alice", limit(text))
}

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn instant(rfc_3339: &str) -> SystemTime {
    rfc_3339.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

pub fn remaining(decision: &Decision) -> u64 {
    decision.allowance().unwrap().remaining()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(429), failure_persistence: None, ..Config::default() }
}

/// From 1 to `most`, with every order of magnitude as likely as another, and `most` itself often.
pub fn magnitude(most: u64) -> impl Strategy<Value = u64> {
    let spread = (0..=most.ilog2(), any::<u64>())
        .prop_map(move |(bits, noise)| ((1 << bits) | (noise % (1 << bits))).min(most));
    prop_oneof![9 => spread, 1 => Just(most)]
}

pub struct Rig {
    pub clock: ManualClock,
    pub limiter: Limiter,
}

impl Rig {
    pub fn new() -> Self {
        let clock = ManualClock::default();
        Self { limiter: Limiter::builder().clock(clock.clone()).build(), clock }
    }

    pub fn at(rfc_3339: &str) -> Self {
        let rig = Self::new();
        rig.clock.set(instant(rfc_3339));
        rig
    }

    pub fn take<'a>(&self, charges: impl AsRef<[Charge<'a>]>) -> Decision {
        self.limiter.take_now(charges).unwrap()
    }

    /// In memory every future is ready at once, with no runtime.
    pub fn peek(&self, charge: Charge<'_>) -> Decision {
        self.limiter.peek(charge).now_or_never().unwrap().unwrap()
    }

    pub fn settle(&self, decision: &Decision, cost: u64) {
        decision.receipt().unwrap().settle(cost).now_or_never().unwrap().unwrap();
    }

    pub fn grant(&self, charge: Charge<'_>, amount: i64, once: Option<&str>) -> bool {
        self.limiter.grant(charge, amount, once).now_or_never().unwrap().unwrap()
    }

    pub fn passed<'a>(&self, charges: impl AsRef<[Charge<'a>]>, calls: usize) -> usize {
        (0..calls).filter(|_| self.take(&charges).is_allowed()).count()
    }

    /// How many pass of one call after each pause.
    pub fn passed_after(&self, charge: Charge<'_>, pauses: impl IntoIterator<Item = u64>) -> usize {
        let passes = |&pause: &u64| {
            self.clock.advance(seconds(pause));
            self.take(charge).is_allowed()
        };
        pauses.into_iter().filter(passes).count()
    }

    pub fn step_back(&self, by: Duration) {
        self.clock.set(self.clock.now() - by);
    }
}
