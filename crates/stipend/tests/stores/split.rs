//! Decisions in two places: a user's allowance in the application's storage, and a team's in memory.

use stipend::{Charge, KeyKind, Limiter, ManualClock};

use crate::users::Users;
use crate::{charge, ms, remaining};

fn limiter(users: &Users) -> Limiter {
    Limiter::builder().allowance_storage(users.clone()).clock(ManualClock::default()).build()
}

fn team(limit: &str) -> Charge<'static> {
    charge("acme", limit).key_kind(KeyKind::Group)
}

#[tokio::test(start_paused = true)]
async fn an_earlier_part_is_refunded_when_a_later_one_refuses() {
    let limiter = limiter(&Users::default());
    let (alice, team) = (charge("alice", "10/h"), team("1/h"));
    assert!(limiter.take([team, alice]).await.unwrap().is_allowed());
    let refusal = limiter.take([team, alice]).await.unwrap();
    let figures: Vec<_> =
        refusal.allowances().iter().map(|one| (one.is_refused(), one.remaining())).collect();
    assert_eq!(figures, [(true, 0), (false, 9)]);
    assert_eq!(remaining(&limiter, alice).await, 9);
}

#[tokio::test(start_paused = true)]
async fn the_narrower_key_goes_first_and_the_wait_covers_both() {
    let limiter = limiter(&Users::default());
    let (alice, team) = (charge("alice", "1/m"), team("2/h"));
    assert!(limiter.take([team, alice]).await.unwrap().is_allowed());
    assert!(!limiter.take([team, alice.cost(2)]).await.unwrap().is_allowed());
    assert!(limiter.take(team).await.unwrap().is_allowed(), "the refusal cost the team nothing");
    assert_eq!(limiter.take([team, alice]).await.unwrap().retry_after(), Some(ms(1_800_000)));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_between_parts_is_refunded() {
    let limiter = limiter(&Users::default());
    let (in_memory, stored) = (charge("alice", "10/h strict"), charge("alice", "10/h"));
    assert!(futures_util::FutureExt::now_or_never(limiter.take([stored, in_memory])).is_none());
    assert_eq!([remaining(&limiter, in_memory).await, remaining(&limiter, stored).await], [10, 10]);
}
