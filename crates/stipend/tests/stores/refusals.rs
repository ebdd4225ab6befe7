use stipend::Limiter;
use tokio::time::sleep;

use crate::{charge, ms, on_a_map};

#[tokio::test(start_paused = true)]
async fn a_flood_hardly_reaches_the_store_and_still_gets_all_it_earns() {
    for (limit, earned) in [("10/h", 10), ("2/s", 21), ("2/s strict", 20), ("2/s fixed", 20)] {
        let (limiter, map, clock) = on_a_map();
        let (alice, mut admitted) = (charge("alice", limit), 0);
        for _ in 0..10_000 {
            admitted += u32::from(limiter.take(alice).await.unwrap().is_allowed());
            clock.advance(ms(1));
        }
        assert_eq!(admitted, earned, "{limit}");
        assert!(map.inside().batches.len() < 100, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_refusal_has_true_figures() {
    let (limiter, map, clock) = on_a_map();
    let alice = charge("alice", "10/10m");
    assert!(limiter.take(alice.cost(9)).await.unwrap().is_allowed());
    assert_eq!(limiter.take(alice.cost(2)).await.unwrap().retry_after(), Some(ms(60_000)));
    clock.advance(ms(400));
    assert_eq!(limiter.take(alice.cost(3)).await.unwrap().retry_after(), Some(ms(119_600)));
    assert_eq!(map.inside().batches.len(), 2);

    assert!(limiter.take(alice).await.unwrap().is_allowed(), "a lower cost asks the store");
    assert!(!limiter.take(alice).await.unwrap().is_allowed());
    assert!(
        limiter.take(charge("alice", "20/10m")).await.unwrap().is_allowed(),
        "so does an upgrade"
    );
}

#[tokio::test(start_paused = true)]
async fn of_two_remembered_refusals_the_longer_wait_is_given() {
    let (limiter, ..) = on_a_map();
    let both = [charge("alice", "1/m"), charge("alice", "1/h")];
    assert!(limiter.take(both).await.unwrap().is_allowed());
    for one in both {
        assert!(!limiter.take(one).await.unwrap().is_allowed());
    }
    assert_eq!(limiter.take(both).await.unwrap().retry_after(), Some(ms(3_600_000)));
}

#[tokio::test(start_paused = true)]
async fn another_instances_reset_shows_within_a_second() {
    let (limiter, map, clock) = on_a_map();
    let other = Limiter::builder().store(map).clock(clock.clone()).build();
    let alice = charge("alice", "1/h");
    for expected in [true, false] {
        assert_eq!(limiter.take(alice).await.unwrap().is_allowed(), expected);
    }
    other.reset(alice).await.unwrap();
    clock.advance(ms(1000));
    assert!(limiter.take(alice).await.unwrap().is_allowed());
}

#[tokio::test(start_paused = true)]
async fn a_release_outdates_a_refusal_that_is_still_on_its_way() {
    let (limiter, map, _) = on_a_map();
    let slot = charge("alice", "1 concurrent");
    let held = limiter.take(slot).await.unwrap();
    map.inside().delay = ms(10);
    let release = async {
        sleep(ms(5)).await;
        drop(held);
    };
    assert!(!tokio::join!(limiter.take(slot), release).0.unwrap().is_allowed());
    assert!(limiter.take(slot).await.unwrap().is_allowed());
}
