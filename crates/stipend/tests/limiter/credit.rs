//! Total limits and grants.

use futures_util::FutureExt;
use stipend::{Charge, ErrorKind, Limiter};

use crate::support::{Rig, charge, limit, remaining, seconds};

const DAY: u64 = 86_400;

#[test]
fn credit_never_refills_or_expires() {
    let (rig, credit) = (Rig::new(), charge("1k requests total"));
    assert_eq!(credit.limit().to_string(), "1000 total");
    assert!(rig.take(credit.cost(990)).is_allowed());
    rig.clock.advance(seconds(100 * 366 * DAY));
    assert_eq!(rig.passed(credit, 20), 10);
    assert_eq!(
        remaining(&rig.peek(charge("1500 total"))),
        500,
        "a larger plan keeps what was spent"
    );
}

#[test]
fn a_flood_of_keys_evicts_no_credit() {
    let rig = Rig { limiter: Limiter::builder().max_keys(50).build(), ..Rig::new() };
    let ids: Vec<_> = (0..200).map(|id| id.to_string()).collect();
    let credits = || ids.iter().map(|id| Charge::new(id, limit("0 total")));
    credits().for_each(|credit| assert!(rig.grant(credit, 9, None)));
    for id in 0..5_000 {
        assert!(rig.take(Charge::new(&id.to_string(), limit("1/day"))).is_allowed());
        assert!(!rig.take(Charge::new(&format!("new {id}"), limit("0 total"))).is_allowed());
    }
    assert!(credits().all(|credit| remaining(&rig.peek(credit)) == 9));
    assert!(rig.limiter.keys_in_memory() < 1_000);
}

#[test]
fn a_grant_to_a_quota_ends_with_its_period() {
    let (rig, quota) = (Rig::at("2024-03-30T12:00:00Z"), charge("10/month"));
    assert!(rig.take(quota.cost(25)).can_never_fit());
    rig.grant(quota, 20, None);
    let allowance = *rig.take(quota.cost(25)).allowance().unwrap();
    assert_eq!((allowance.limit().capacity(), allowance.remaining()), (30, 5));
    assert_eq!(rig.take(quota.cost(6)).retry_after(), Some(seconds(DAY * 3 / 2)));
    rig.clock.advance(seconds(2 * DAY));
    assert_eq!(rig.passed(quota, 40), 10);
}

#[test]
fn a_grant_is_named_for_one_key_and_rule_and_a_year() {
    let (rig, credit) = (Rig::new(), charge("0 total"));
    for charge in [credit, credit.rule("other"), Charge::new("bob", credit.limit())] {
        assert!(rig.grant(charge, 1, Some("order-1")));
    }
    rig.clock.advance(seconds(365 * DAY));
    assert!(!rig.grant(credit, 1, Some("order-1")));
    assert_eq!(remaining(&rig.peek(credit)), 1);
}

#[test]
fn a_grant_needs_a_limit_that_can_hold_it() {
    for (text, amount) in [("9/day", 1), ("0/month", 1), ("9 concurrent", 1), ("0 total", i64::MIN)]
    {
        let error = Limiter::new().grant(charge(text), amount, None).now_or_never().unwrap();
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Input, "{text}");
    }
}
