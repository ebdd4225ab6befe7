use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use stipend::store::UserTable;
use stipend::{ErrorKind, Limiter, OnError};
use stipend_testkit::{Database, Engine, PATIENCE};

use crate::wire::Wire;
use crate::{charge, create_users, eventually, limiter, store, take};

crate::test_on!(servers:
    counting_starts_and_resumes_unaided,
    a_batch_takes_two_round_trips,
    a_lost_commit_leaves_no_lock_and_a_lost_reply_is_not_repeated,
);

/// Waits until no batch is in flight. A write-back queues one more call when its reply arrives.
async fn written_back(limiter: &Limiter) {
    assert!(!limiter.peek(charge("other", "1/h")).await.unwrap().is_fallback());
    limiter.flush().await;
}

async fn counting_starts_and_resumes_unaided(mut database: Database) {
    let limiter = Limiter::builder().store(store(&database)).timeout(PATIENCE).build();
    let charge = charge("7", "10/300d");
    let back = async || eventually("the store is back", async || limiter.outage().is_none()).await;

    database.stop();
    assert_eq!(limiter.connect().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(limiter.take(charge).await.unwrap().is_fallback());
    database.resume();
    back().await;
    assert_eq!(take(&limiter, charge).await, 8, "the tables were made when the server appeared");

    written_back(&limiter).await;
    database.stop();
    database.resume();
    assert_eq!(take(&limiter, charge).await, 7, "a restart between calls is no outage");

    database.stop();
    assert!(limiter.take(charge).await.unwrap().is_fallback());
    database.resume();
    back().await;
    assert_eq!(take(&limiter, charge).await, 5, "the local admission was written back");

    written_back(&limiter).await;
    database.run("DROP TABLE stipend_allowances").await;
    assert!(limiter.take(charge).await.unwrap().is_fallback());
    back().await;
    assert_eq!(take(&limiter, charge).await, 8);
}

async fn a_batch_takes_two_round_trips(database: Database) {
    create_users(&database).await;
    let (wire, store) = Wire::store(&database).await;
    let limiter = limiter(store.user_table(UserTable::new("user").rule("api")));
    limiter.connect().await.unwrap();
    let ids: Vec<_> = (0..20).map(|id| id.to_string()).collect();
    let charges: Vec<_> = ids.iter().map(|id| charge(id, "1000000/300d")).collect();
    // On a loaded machine a statement can be slow enough to be tried again.
    eventually("a call on both tables took two round trips", async || {
        wire.round_trips.store(0, SeqCst);
        assert!(limiter.take(&charges).await.unwrap().is_allowed());
        wire.round_trips.load(SeqCst) == 2
    })
    .await;
    eventually("200 calls shared a few batches", async || {
        wire.round_trips.store(0, SeqCst);
        join_all((0..200).map(|_| take(&limiter, charges[0]))).await;
        wire.round_trips.load(SeqCst) <= 20
    })
    .await;
}

async fn a_lost_commit_leaves_no_lock_and_a_lost_reply_is_not_repeated(database: Database) {
    let (wire, relayed) = Wire::store(&database).await;
    let builder = Limiter::builder().store(relayed).on_error(OnError::Deny);
    let (cut_off, other) =
        (builder.timeout(Duration::from_secs(4)).build(), limiter(store(&database)));
    let charge = charge("7", "10/300d");
    assert_eq!(take(&other, charge).await, 9);
    cut_off.connect().await.unwrap();

    for (fault, left) in [(&wire.loses_commit, 7), (&wire.loses_reply, 4)] {
        take(&cut_off, charge).await;
        fault.store(true, SeqCst);
        match cut_off.take(charge).await {
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable),
            // A conditional write that came too late did not apply, which its sender can tell.
            Ok(_) => assert_eq!((database.engine, left), (Engine::Postgres, 4)),
        }
        assert_eq!(take(&other, charge).await, left);
        eventually("the store is back", async || cut_off.outage().is_none()).await;
    }
}
