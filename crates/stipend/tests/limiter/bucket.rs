//! Faults that other limiters have had, each with the right result.

use std::iter::repeat_n;
use std::thread;
use std::time::Duration;

use stipend::{Charge, ErrorKind, KeyKind, Limit};

use crate::support::{Rig, charge, limit, remaining, seconds};

#[test]
fn polling_every_second_for_an_hour_gets_all_that_it_earns() {
    assert_eq!(Rig::new().passed_after(charge("100/600s"), repeat_n(1, 3600)), 699);
}

#[test]
fn a_client_under_its_limit_is_never_refused() {
    let ten_hours = repeat_n([10, 5, 5], 1800).flatten();
    assert_eq!(Rig::new().passed_after(charge("100/600s"), ten_hours), 5400);
}

#[test]
fn a_partial_refill_is_kept() {
    let (rig, slow) = (Rig::new(), charge("2/120s"));
    assert_eq!(rig.passed_after(slow, repeat_n(59, 20)), 20);
    rig.passed(slow, 5);
    for _ in 0..5 {
        assert_eq!(rig.passed_after(slow, repeat_n(1, 60)), 1);
    }
}

#[test]
fn the_first_call_reports_its_own_cost() {
    let decision = Rig::new().take(charge("2/10s"));
    let allowance = decision.allowance().unwrap();
    assert_eq!(
        (allowance.limit().capacity(), allowance.remaining(), allowance.reset_after()),
        (2, 1, seconds(5))
    );
}

#[test]
fn a_retry_passes_at_the_promised_time_and_no_sooner() {
    let (rig, charge) = (Rig::new(), charge("2/5s"));
    assert_eq!(rig.passed(charge, 9), 2);
    assert_eq!(rig.take(charge).retry_after(), Some(Duration::from_millis(2500)));
    rig.clock.advance(Duration::from_micros(2_499_999));
    assert!(!rig.take(charge).is_allowed());
    rig.clock.advance(Duration::from_micros(1));
    assert!(rig.take(charge).is_allowed());
}

#[test]
fn a_burst_is_held_and_the_rate_refills_it() {
    let (rig, charge) = (Rig::new(), charge("10/s burst 50"));
    assert_eq!(rig.passed(charge, 99), 50);
    rig.clock.advance(seconds(2));
    assert_eq!(rig.passed(charge, 99), 20);
}

#[test]
fn zero_refuses_everything_and_unlimited_counts_nothing() {
    let rig = Rig::new();
    assert!(
        rig.take(charge("0/s")).can_never_fit() && rig.take(charge("0/s").cost(0)).can_never_fit()
    );
    let free = rig.take(charge("unlimited").cost(10u64.pow(12)));
    assert!(free.is_allowed() && free.allowance().is_none());
    assert_eq!(rig.limiter.keys_in_memory(), 0);
}

#[test]
fn a_cost_that_can_never_fit_charges_nothing_and_has_no_retry_time() {
    let rig = Rig::new();
    let answers = [5, 100, 5].map(|cost| rig.take(charge("10/m").cost(cost)));
    assert_eq!(answers.each_ref().map(|decision| decision.is_allowed()), [true, false, true]);
    assert!(answers[1].can_never_fit() && answers[1].retry_after().is_none());
}

#[test]
fn an_absurd_cost_or_a_repeated_allowance_is_an_input_error() {
    let (rig, charge) = (Rig::new(), charge("10/m"));
    let twin = Charge::new("alice", limit("20/60s"));
    for charges in [
        &[charge.cost(u64::MAX)][..],
        &[charge, charge.rule("other").cost(10u64.pow(12) + 1)],
        &[charge, twin],
    ] {
        assert_eq!(rig.limiter.take_now(charges).unwrap_err().kind(), ErrorKind::Input);
    }
    assert_eq!(remaining(&rig.peek(charge)), 10);
}

#[test]
fn a_clock_that_steps_back_neither_takes_allowance_nor_freezes_it() {
    let (rig, charge) = (Rig::new(), charge("10/10s"));
    assert_eq!(rig.passed(charge, 3), 3);
    rig.step_back(seconds(3600));
    assert_eq!(remaining(&rig.peek(charge)), 7);
    assert_eq!(rig.passed_after(charge, repeat_n(2, 100)), 100);

    rig.passed(charge, 10);
    rig.step_back(seconds(3600));
    assert_eq!(rig.take(charge).retry_after(), Some(seconds(1)));
    assert_eq!(rig.passed_after(charge, [1]), 1);
}

#[test]
fn two_skewed_clocks_do_not_earn_an_interval_twice() {
    let (rig, charge) = (Rig::new(), charge("10/10s"));
    let mut passed = 0;
    for _ in 0..50 {
        passed += rig.passed(charge, 1);
        rig.step_back(seconds(3));
        passed += rig.passed(charge, 1);
        rig.clock.advance(seconds(3));
    }
    assert_eq!(passed, 10);
}

#[test]
fn a_refusal_by_one_limit_charges_no_other() {
    let rig = Rig::new();
    let overall = Charge::new("", limit("10/h")).key_kind(KeyKind::Global);
    let passed = |user, calls| rig.passed([overall, Charge::new(user, limit("2/h"))], calls);
    assert_eq!(passed("a", 20), 2);
    assert_eq!(["b", "c", "d", "e", "f"].map(|user| passed(user, 2)), [2, 2, 2, 2, 0]);
    assert_eq!(remaining(&rig.peek(Charge::new("f", limit("2/h")))), 2);
}

#[test]
fn several_limits_report_the_least_remaining_or_the_longest_wait() {
    let (rig, both) = (Rig::new(), [charge("2/s"), charge("3/h")]);
    let index = |decision: stipend::Decision| decision.allowance().unwrap().charge_index();
    assert_eq!(index(rig.take(both)), 0);
    rig.clock.advance(seconds(1));
    assert_eq!(rig.passed(both, 2), 2);
    assert_eq!((index(rig.take(both)), rig.take(both).retry_after()), (1, Some(seconds(1199))));
}

#[test]
fn an_upgrade_keeps_what_was_spent() {
    let rig = Rig::new();
    assert_eq!(rig.passed(charge("100/10m"), 500), 100);
    assert_eq!(rig.passed(charge("1000/10m"), 2000), 900);
}

#[test]
fn a_call_under_a_small_limit_does_not_wipe_a_large_debt() {
    let rig = Rig::new();
    assert_eq!(rig.passed(charge("1000/10m"), 600), 600);
    let refusal = rig.take(charge("100/10m"));
    assert_eq!(remaining(&rig.peek(charge("1000/10m"))), 400);
    rig.clock.advance(refusal.retry_after().unwrap() - Duration::from_micros(1));
    assert!(!rig.take(charge("100/10m")).is_allowed());
    rig.clock.advance(Duration::from_micros(1));
    assert!(rig.take(charge("100/10m")).is_allowed());
}

#[test]
fn every_part_of_a_key_keeps_allowances_apart() {
    let rig = Rig::new();
    let one = |id| Charge::new(id, Limit::per_hour(1));
    let distinct = [
        one("ab"),
        one("ab").key_kind(KeyKind::Address),
        one("b").rule("a"),
        one("b").action("a"),
        one("").rule("a").action("b"),
        one("").rule("ab"),
        Charge::new("ab", limit("1/h strict")),
        Charge::new("ab", limit("1/31d fixed")),
        Charge::new("ab", limit("1/month")),
    ];
    assert_eq!(distinct.map(|charge| rig.passed(charge, 2)), [1; 9]);
    assert_eq!(rig.passed(one("ab").rule("default"), 1), 0);
}

#[test]
fn threads_that_race_on_overlapping_keys_admit_exactly_the_limit() {
    let rig = Rig::new();
    let keys = ["a", "b", "c"].map(|id| Charge::new(id, limit("5000/day")));
    let passed: usize = thread::scope(|scope| {
        let orders =
            [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]].map(|order| order.map(|at| keys[at]));
        let rig = &rig;
        orders
            .map(|charges| scope.spawn(move || rig.passed(charges, 3000)))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert_eq!(passed, 5000);
}
