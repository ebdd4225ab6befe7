//! Strict windows, slots and settlements.

use std::iter::repeat_n;

use futures_util::FutureExt;
use stipend::ErrorKind;

use crate::support::{Rig, charge, remaining, seconds};

#[test]
fn in_one_window_a_bucket_admits_199_and_strict_100() {
    for (limit, most) in [("100/10m", 199), ("100/10m strict", 100)] {
        let rig = Rig::new();
        assert_eq!(
            rig.passed(charge(limit), 100) + rig.passed_after(charge(limit), repeat_n(1, 599)),
            most
        );
    }
}

#[test]
fn every_kind_keeps_what_was_spent_when_its_count_changes() {
    for kind in ["/h", "/h strict", "/h fixed", "/month"] {
        let rig = Rig::new();
        let passed = [3, 10, 2, 11].map(|count| rig.passed(charge(&format!("{count}{kind}")), 20));
        assert_eq!(passed, [3, 7, 0, 1], "{kind}");
    }
}

#[test]
fn no_kind_is_frozen_for_long_by_a_clock_that_steps_back() {
    for limit in ["2/m", "2/m strict", "2/m fixed"] {
        for (step, longest) in [(86_400, 60), (59, 119)] {
            let rig = Rig::at("2024-05-01T12:00:00Z");
            assert_eq!(rig.passed(charge(limit), 2), 2);
            rig.step_back(seconds(step));
            let wait = rig.take(charge(limit)).retry_after().unwrap();
            assert!(wait <= seconds(longest), "{limit}: {wait:?}");
            rig.clock.advance(wait);
            assert!(rig.take(charge(limit)).is_allowed(), "{limit}");
        }
    }
}

#[test]
fn a_refusal_by_another_limit_holds_no_slot() {
    let rig = Rig::new();
    let refusal = rig.take([charge("1 concurrent"), charge("0/s")]);
    assert!(!refusal.is_allowed() && rig.take(charge("1 concurrent")).is_allowed());
}

#[test]
fn a_settlement_applies_once_and_leaves_slots_alone() {
    let (rig, tokens, slot) = (Rig::new(), charge("100/day"), charge("1 concurrent"));
    let decision = rig.take([tokens.estimate(40), slot.estimate(40)]);
    let receipt = decision.receipt().unwrap().clone();
    assert_eq!(
        receipt.settle(u64::MAX).now_or_never().unwrap().unwrap_err().kind(),
        ErrorKind::Input
    );
    for cost in [10, 0, 90] {
        receipt.settle(cost).now_or_never().unwrap().unwrap();
    }
    assert_eq!((remaining(&rig.peek(tokens)), remaining(&rig.peek(slot))), (90, 0));
}

#[test]
fn an_overrun_delays_later_calls() {
    for (limit, wait) in [("10/10s", 21), ("10/10s strict", 10), ("10/10s fixed", 10)] {
        let rig = Rig::new();
        rig.settle(&rig.take(charge(limit).estimate(1)), 30);
        assert_eq!(rig.take(charge(limit)).retry_after(), Some(seconds(wait)), "{limit}");
    }
}

#[test]
fn a_refund_never_credits_a_later_period_or_passes_full() {
    for limit in ["10/10s", "10/10s strict", "10/10s fixed"] {
        let (rig, charge) = (Rig::new(), charge(limit));
        let early = rig.take(charge.estimate(8));
        rig.clock.advance(seconds(11));
        assert_eq!(rig.passed(charge, 6), 6);
        rig.settle(&early, 0);
        assert_eq!(remaining(&rig.peek(charge)), 4, "{limit}");

        let last = rig.take(charge.estimate(4));
        rig.limiter.reset(charge).now_or_never().unwrap().unwrap();
        rig.settle(&last, 0);
        assert_eq!(rig.passed(charge, 20), 10, "{limit}");
    }
}
