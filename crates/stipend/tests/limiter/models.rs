//! Each kind against a slow model that is plainly right.

use std::time::{Duration, SystemTime};

use num_bigint::BigInt;
use num_rational::BigRational;
use proptest::collection::vec;
use proptest::prelude::*;
use stipend::{Charge, Decision, Limit};

use crate::support::{Rig, magnitude, remaining, seeded};

const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_WINDOW_MS: u64 = 366 * 86_400_000;

fn exact(number: u64) -> BigRational {
    BigInt::from(number).into()
}

fn whole(number: BigRational) -> u64 {
    number.to_integer().max(0.into()).try_into().unwrap_or(u64::MAX)
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

fn now(rig: &Rig) -> u64 {
    micros(rig.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap())
}

/// A bucket's level in exact fractions. A debt is a level below zero.
struct Bucket {
    level: BigRational,
    capacity: BigRational,
    per_microsecond: BigRational,
}

impl Bucket {
    fn add(&mut self, amount: BigRational) {
        self.level = (&self.level + amount).min(self.capacity.clone());
    }

    fn wait_for(&self, level: &BigRational) -> Duration {
        Duration::from_micros(whole(((level - &self.level) / &self.per_microsecond).ceil()))
    }
}

/// A pause, in 64ths of some span; a cost, in 64ths of the capacity; a true cost likewise.
fn steps() -> impl Strategy<Value = Vec<(u64, u64, u64, Option<u64>)>> {
    vec(
        (
            prop_oneof![Just(0), 0..80u64],
            0..3u64,
            prop_oneof![Just(0), 0..70u64],
            prop::option::weighted(0.3, 0..70u64),
        ),
        1..40,
    )
}

fn share(total: u64, sixty_fourths: u64) -> u64 {
    (u128::from(total) * u128::from(sixty_fourths) / 64) as u64
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_bucket_equals_exact_fractions(
        count in magnitude(MAX_COUNT),
        burst in prop::option::of(magnitude(MAX_COUNT)),
        window in magnitude(MAX_WINDOW_MS),
        pace in 0..24u32,
        steps in steps(),
    ) {
        let (rig, capacity) = (Rig::new(), burst.unwrap_or(count));
        let limit = Limit::new(count, Duration::from_millis(window))?.with_burst(capacity)?;
        let per_microsecond = exact(count) / exact(window * 1000);
        let mut model = Bucket { level: exact(capacity), capacity: exact(capacity), per_microsecond };
        for (pause, jitter, cost, true_cost) in steps {
            let pause = share((window * 1000) >> (pace / 4 * pace / 4), pause) + jitter;
            rig.clock.advance(Duration::from_micros(pause));
            model.add(exact(pause) * &model.per_microsecond);

            let cost = (share(capacity, cost) + jitter).min(MAX_COUNT);
            let decision = rig.take(Charge::new("key", limit).estimate(cost));
            let fits = model.level >= exact(cost);
            let wait = (!fits && cost <= capacity).then(|| model.wait_for(&exact(cost)));
            if fits {
                model.add(-exact(cost));
            }
            prop_assert_eq!((decision.is_allowed(), decision.retry_after()), (fits, wait));
            prop_assert_eq!(remaining(&decision), whole(model.level.floor()));
            prop_assert_eq!(decision.allowance().unwrap().reset_after(), model.wait_for(&model.capacity));

            if let (true, Some(true_cost)) = (fits, true_cost.map(|cost| share(capacity, cost).min(MAX_COUNT))) {
                rig.settle(&decision, true_cost);
                model.add(exact(cost) - exact(true_cost));
            }
        }
    }

    #[test]
    fn alternating_limits_admit_no_more_than_the_larger_alone_and_keep_their_promises(
        counts in (1..50u64, 1..50u64),
        window in 1..100_000u64,
        calls in vec((0..20u64, any::<bool>(), any::<bool>()), 1..200),
    ) {
        let rig = Rig::new();
        let (start, larger) = (now(&rig), counts.0.max(counts.1));
        let mut admitted_at = Vec::new();
        for (pause, is_first, retries) in calls {
            rig.clock.advance(Duration::from_micros(window * pause));
            let count = if is_first { counts.0 } else { counts.1 };
            let charge = Charge::new("key", Limit::new(count, Duration::from_millis(window))?);
            let mut decision = rig.take(charge);
            if let (Some(wait), true) = (decision.retry_after(), retries) {
                rig.clock.advance(wait);
                decision = rig.take(charge);
                prop_assert!(decision.is_allowed());
            }
            admitted_at.extend(decision.is_allowed().then(|| now(&rig) - start));
            for (later, first) in admitted_at.iter().rev().enumerate() {
                let earned = larger + (now(&rig) - start - first) * larger / (window * 1000);
                prop_assert!((later as u64) < earned);
            }
        }
    }

    #[test]
    fn strict_never_admits_too_many_and_refuses_at_most_a_slot_early(
        count in magnitude(MAX_COUNT),
        window in magnitude(MAX_WINDOW_MS),
        pace in 0..8u32,
        steps in steps(),
    ) {
        let (rig, limit) = (Rig::new(), Limit::strict(count, Duration::from_millis(window))?);
        let window = window * 1000;
        let mut admitted: Vec<(u64, u64)> = Vec::new();
        for (pause, jitter, cost, refund) in steps {
            rig.clock.advance(Duration::from_micros(share(window >> pace, pause) + jitter));
            let charge = Charge::new("key", limit).estimate((share(count, cost / 2) + jitter).min(count));
            let cost = (share(count, cost / 2) + jitter).min(count);
            let spent_within = |admitted: &[(u64, u64)], span: u64| -> u64 {
                admitted.iter().filter(|(at, _)| at + span > now(&rig)).map(|(_, cost)| cost).sum()
            };
            let mut decision = rig.take(charge);
            if let Some(wait) = decision.retry_after() {
                prop_assert!(spent_within(&admitted, window + window.div_ceil(60)) + cost > count);
                rig.clock.advance(wait - Duration::from_micros(1));
                prop_assert!(!rig.peek(charge).is_allowed());
                rig.clock.advance(Duration::from_micros(1));
                decision = rig.take(charge);
            }
            prop_assert!(decision.is_allowed());
            prop_assert!(spent_within(&admitted, window) + cost + remaining(&decision) <= count);
            let true_cost = refund.map_or(cost, |refund| share(cost, refund).min(MAX_COUNT));
            rig.settle(&decision, true_cost);
            admitted.push((now(&rig), true_cost));
        }
    }

    #[test]
    fn fixed_equals_a_count_per_period(count in magnitude(MAX_COUNT), window in magnitude(MAX_WINDOW_MS), steps in steps()) {
        let (rig, limit) = (Rig::new(), Limit::fixed(count, Duration::from_millis(window))?);
        // The manual clock starts on the default calendar's first boundary.
        let (origin, window) = (now(&rig), window * 1000);
        let (mut period, mut spent) = (0, 0u64);
        let mut unsettled: Option<(Decision, u64, u64)> = None;
        for (pause, jitter, cost, true_cost) in steps {
            rig.clock.advance(Duration::from_micros(share(window / 2, pause) + jitter));
            if (now(&rig) - origin) / window != period {
                (period, spent) = ((now(&rig) - origin) / window, 0);
            }
            if let (Some(true_cost), Some((earlier, paid, paid_in))) = (true_cost, unsettled.take()) {
                let true_cost = share(count, true_cost).min(MAX_COUNT);
                rig.settle(&earlier, true_cost);
                spent = if paid_in == period { spent + true_cost - paid } else { spent + true_cost.saturating_sub(paid) };
            }
            let cost = (share(count, cost / 2) + jitter).min(count);
            let decision = rig.take(Charge::new("key", limit).estimate(cost));
            let fits = spent + cost <= count;
            spent += if fits { cost } else { 0 };
            let until_end = Duration::from_micros(origin + (period + 1) * window - now(&rig));
            prop_assert_eq!((decision.is_allowed(), remaining(&decision)), (fits, count.saturating_sub(spent)));
            prop_assert_eq!(decision.retry_after(), (!fits).then_some(until_end));
            unsettled = fits.then_some((decision, cost, period));
        }
    }

    #[test]
    fn a_total_equals_a_balance(
        count in prop_oneof![Just(0), magnitude(MAX_COUNT / 40)],
        scale in magnitude(MAX_COUNT / 40),
        steps in steps(),
        grants in vec(prop::option::weighted(0.4, (-20..70i64, 0..12u8)), 40),
    ) {
        let (rig, charge) = (Rig::new(), Charge::new("key", Limit::total(count)?));
        let (mut balance, mut names) = (count as i64, std::collections::HashSet::new());
        let mut unsettled: Option<(Decision, u64)> = None;
        for ((pause, jitter, cost, true_cost), grant) in steps.into_iter().zip(grants) {
            rig.clock.advance(Duration::from_secs(pause * 3600));
            if let Some((amount, name)) = grant {
                let (amount, is_new) = (amount * scale as i64 / 64, names.insert(name));
                prop_assert_eq!(rig.grant(charge, amount, Some(&name.to_string())), is_new);
                balance += if is_new { amount } else { 0 };
            }
            if let (Some(true_cost), Some((earlier, paid))) = (true_cost, unsettled.take()) {
                rig.settle(&earlier, share(scale, true_cost));
                balance += paid as i64 - share(scale, true_cost) as i64;
            }
            let cost = share(scale, cost / 2) + jitter;
            let (decision, fits) = (rig.take(charge.estimate(cost)), cost as i64 <= balance);
            balance -= if fits { cost as i64 } else { 0 };
            prop_assert_eq!((decision.is_allowed(), remaining(&decision)), (fits, balance.max(0) as u64));
            prop_assert_eq!(decision.can_never_fit(), !fits);
            unsettled = fits.then_some((decision, cost));
        }
    }

    #[test]
    fn concurrent_equals_the_decisions_still_held(count in 0..6u64, steps in vec(prop::option::of(0..6usize), 1..60)) {
        let (rig, mut held) = (Rig::new(), Vec::new());
        for release in steps {
            rig.clock.advance(Duration::from_secs(3600));
            if let Some(at) = release.filter(|&at| at < held.len()) {
                drop(held.swap_remove(at));
                continue;
            }
            let decision = rig.take(Charge::new("key", Limit::concurrent(count)?).cost(9));
            prop_assert_eq!(decision.is_allowed(), (held.len() as u64) < count);
            held.extend(decision.is_allowed().then(|| decision.clone()));
            prop_assert_eq!(remaining(&decision), count - held.len() as u64);
        }
    }
}
