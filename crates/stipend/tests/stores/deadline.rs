//! A decision ends by its deadline, and fails open only if no client can have made it late.

use std::time::Duration;

use futures_util::future::join_all;
use stipend::{
    AllowanceStorage, BoxError, ErrorKind, Key, Limiter, ManualClock, OnError, SavedAllowance,
};
use tokio::time::{Instant, advance, sleep};

use crate::users::Users;
use crate::{charge, ms, on_a_map, remaining};

/// The default time-out, and a tenth.
const DEADLINE: Duration = Duration::from_millis(275);

#[tokio::test(start_paused = true)]
async fn a_call_behind_a_slow_batch_follows_on_error_and_is_refunded() {
    for (on_error, expected) in
        [(OnError::Local, Ok(true)), (OnError::Deny, Err(ErrorKind::Unavailable))]
    {
        let (limiter, map, _) = on_a_map();
        map.inside().delay = ms(200);
        let alice = charge("alice", "10/h").on_error(on_error);
        let behind = async {
            sleep(ms(10)).await;
            let start = Instant::now();
            let answer = limiter.take(alice).await;
            (answer.map(|one| one.is_fallback()).map_err(|error| error.kind()), start.elapsed())
        };
        let (first, behind) = tokio::join!(limiter.take(alice), behind);
        assert!(!first.unwrap().is_fallback());
        assert_eq!(behind, (expected, DEADLINE));
        assert!(limiter.outage().is_none());
        sleep(ms(1000)).await;
        assert_eq!(remaining(&limiter, alice).await, 9);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_flood_makes_late_is_busy_and_pays_nothing() {
    let (limiter, map, _) = on_a_map();
    map.inside().delay = ms(200);
    let alice = charge("alice", "10/h").on_error(OnError::Allow);
    for _ in 0..512 {
        let limiter = limiter.clone();
        tokio::spawn(async move { limiter.take(charge("mallory", "1000/h")).await });
    }
    sleep(ms(10)).await;
    let start = Instant::now();
    assert_eq!(limiter.take(alice).await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(start.elapsed(), DEADLINE);
    sleep(ms(1000)).await;
    assert_eq!(remaining(&limiter, alice).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_keeps_falling_behind_waits_for_the_store() {
    let (limiter, map, _) = on_a_map();
    map.inside().delay = ms(200);
    let takes = [0, 10].map(async |delay| {
        sleep(ms(delay)).await;
        limiter.take(charge("alice", "10/h")).await.unwrap().is_fallback()
    });
    let stalls = async {
        sleep(ms(240)).await;
        for _ in 0..4 {
            advance(ms(60)).await;
            tokio::task::yield_now().await;
        }
    };
    assert_eq!(tokio::join!(join_all(takes), stalls).0, [false; 2]);
}

/// Takes 100 ms to load.
struct Slow(Users);

impl AllowanceStorage for Slow {
    async fn load_allowance(&self, key: Key<'_>) -> Result<Option<SavedAllowance>, BoxError> {
        sleep(ms(100)).await;
        self.0.load_allowance(key).await
    }

    async fn save_allowance(
        &self,
        key: Key<'_>,
        loaded: Option<SavedAllowance>,
        new: SavedAllowance,
    ) -> Result<bool, BoxError> {
        self.0.save_allowance(key, loaded, new).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_a_decision_share_one_deadline() {
    let builder = Limiter::builder().allowance_storage(Slow(Users::default()));
    let limiter = builder.clock(ManualClock::default()).build();
    let start = Instant::now();
    let decision = limiter.take(["a", "b", "c", "d"].map(|id| charge(id, "10/h"))).await.unwrap();
    assert!(decision.is_allowed() && decision.is_fallback());
    assert_eq!(start.elapsed(), DEADLINE + ms(25), "a part that starts late still gets a tenth");
}
