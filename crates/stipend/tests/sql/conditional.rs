//! PostgreSQL's conditional write, which decides on guesses that the server then checks.

use std::sync::atomic::Ordering::SeqCst;

use stipend::{ErrorKind, Limiter, ManualClock};
use stipend_testkit::{Database, PATIENCE};

use crate::wire::Wire;
use crate::{charge, eventually, left, limiter, store, take};

crate::test_on!(
    postgres,
    Postgres,
    [ignore = "needs PostgreSQL"],
    a_call_takes_one_round_trip_or_two_after_another_process,
    a_wrong_guess_for_one_key_charges_no_other_twice,
    a_retry_on_time_passes_whatever_our_clock_shows,
    a_deleted_or_damaged_row_is_noticed
);

async fn a_call_takes_one_round_trip_or_two_after_another_process(database: Database) {
    let ((wire, relayed), other) = (Wire::store(&database).await, limiter(store(&database)));
    let (limiter, mut expected) = (limiter(relayed), 1_000_000);
    let both = ["7", "8"].map(|id| charge(id, "1000000 total"));
    for (charges, has_other, round_trips) in
        [(&both[..1], false, 1), (&both, false, 1), (&both[..1], true, 2), (&both, true, 2)]
    {
        // On a loaded machine a statement can come too late to apply.
        eventually(&format!("a call took {round_trips} round trips"), async || {
            if has_other {
                expected = take(&other, both[0]).await;
            }
            wire.round_trips.store(0, SeqCst);
            expected -= 1;
            assert_eq!(left(&limiter.take(charges).await.unwrap()), expected);
            wire.round_trips.load(SeqCst) == round_trips
        })
        .await;
    }
}

async fn a_wrong_guess_for_one_key_charges_no_other_twice(database: Database) {
    let [one, other] = [(); 2].map(|()| limiter(store(&database)));
    for round in 1..=20 {
        let (shared, new) = (charge("shared", "100/300d"), round.to_string());
        let charges = [charge("own", "100/300d"), shared, charge(&new, "100/300d")];
        let decision = one.take(charges).await.unwrap();
        let remaining: Vec<_> = decision.allowances().iter().map(|it| it.remaining()).collect();
        assert_eq!(remaining, [100 - round, 101 - 2 * round, 99]);
        assert_eq!(take(&other, shared).await, 100 - 2 * round);
    }
}

async fn a_retry_on_time_passes_whatever_our_clock_shows(database: Database) {
    let builder = Limiter::builder().store(store(&database)).timeout(PATIENCE);
    let (limiter, charge) = (builder.clock(ManualClock::default()).build(), charge("7", "1/50ms"));
    let mut refusals = 0;
    while refusals < 10 {
        if let Some(wait) = limiter.peek(charge).await.unwrap().retry_after() {
            std::thread::sleep(wait);
            refusals += 1;
        }
        take(&limiter, charge).await;
    }
}

async fn a_deleted_or_damaged_row_is_noticed(database: Database) {
    let (limiter, charge) = (limiter(store(&database)), charge("7", "10/300d"));
    assert_eq!([take(&limiter, charge).await, take(&limiter, charge).await], [9, 8]);
    database.run("DELETE FROM stipend_allowances").await;
    assert_eq!(take(&limiter, charge).await, 9);

    database.run(r#"UPDATE stipend_allowances SET state = '\''","}\'"#).await;
    for _ in 0..2 {
        assert_eq!(limiter.take(charge).await.unwrap_err().kind(), ErrorKind::Unreadable);
    }
    database.run("DELETE FROM stipend_allowances").await;
    assert_eq!(take(&limiter, charge).await, 9);
}
