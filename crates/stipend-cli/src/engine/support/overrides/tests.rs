//! Two instances' overrides on one store, with clocks that the tests move.

use std::collections::BTreeSet;
use std::time::SystemTime;

use jiff::SignedDuration;
use stipend::{Limiter, ManualClock};

use super::*;
use crate::engine::support::audit::Action;
use crate::engine::support::notices::{MAX_NOTICES, NOTICE_LIFETIME};
use crate::engine::support::record_store::{record as new_record, unique};

fn instances(clock: &ManualClock) -> [Arc<Overrides>; 2] {
    let records = RecordStore::new(Limiter::builder().clock(clock.clone()).build());
    [(); 2].map(|()| Arc::new(Overrides::new(records.clone())))
}

fn change(overrides: &Overrides, user: usize) -> (Override, Change) {
    let (time, key) = (overrides.records.now(), format!("user={user}"));
    let until = time + SignedDuration::from_hours(24);
    let [rule, limit, note, author, address] = ["api", "5/s", "", "", ""].map(String::from);
    let one = Override {
        key: key.clone(),
        rule,
        limit,
        until: Some(until),
        note: note.clone(),
        author: author.clone(),
        raise: false,
        no_effect: None,
    };
    let (action, rules, limit, seconds) = (Action::Set, Vec::new(), None, None);
    (
        one,
        Change {
            grant: None,
            time,
            action,
            key,
            rules,
            limit,
            seconds,
            note,
            author,
            on_behalf_of: None,
            address,
            warning: None,
        },
    )
}

async fn set(overrides: &Overrides, user: usize) {
    let (one, change) = change(overrides, user);
    overrides.set(one, &change).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn overrides_follow_a_clock_that_steps_forward_and_back() {
    let clock = ManualClock::default();
    let ([overrides, restarted], start) = (instances(&clock), clock.now());
    tokio::spawn({
        let overrides = overrides.clone();
        async move { overrides.keep_current().await }
    });
    let count_at = async |time: SystemTime| {
        clock.set(time);
        tokio::time::sleep(2 * PROPAGATION_TIME).await;
        overrides.count()
    };
    set(&overrides, 7).await;
    assert_eq!(count_at(start + Duration::from_hours(40 * 24)).await, 0);
    // A write makes the store drop the record, and a read then finds none.
    let (other, change) = change(&overrides, 8);
    overrides.remove(&[other], &change).await.unwrap();
    overrides.refresh().await;

    assert_eq!(count_at(start).await, 1);
    restarted.refresh().await;
    assert_eq!(restarted.of("user=7").len(), 1, "the store has it again");
    assert_eq!(count_at(start + Duration::from_hours(24)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn an_instance_catches_up_however_many_changes_it_missed() {
    let clock = ManualClock::default();
    let [writer, reader] = instances(&clock);
    reader.refresh().await;
    let mut users = 0..;
    for (changes, pause) in [(3, POLL), (MAX_NOTICES + 5, POLL), (3, 2 * NOTICE_LIFETIME)] {
        for user in users.by_ref().take(changes) {
            clock.advance(Duration::from_micros(1));
            set(&writer, user).await;
        }
        let (last, change) = change(&writer, users.start - 2);
        writer.remove(&[last], &change).await.unwrap();
        clock.advance(pause);
        tokio::time::advance(pause).await;
        reader.refresh().await;
        let keys = |of: &Overrides| {
            BTreeSet::from_iter(of.cache.list(all_keys()).iter().map(|one| one.key.clone()))
        };
        assert_eq!(keys(&reader), keys(&writer), "{changes} changes");
    }
    assert_eq!(reader.count(), MAX_NOTICES + 8);
}

#[tokio::test]
async fn a_change_by_version_0_1_0_is_noticed() {
    let [writer, reader] = instances(&ManualClock::default());
    reader.refresh().await;
    let edition = new_record(NOTICES.into(), "latest".into(), &unique(), FULL_READ);
    let stored = change(&writer, 7).0.record(writer.records.now());
    writer.records.put(vec![stored, Record { keep: 1, ..edition }]).await.unwrap();
    reader.refresh().await;
    assert_eq!(reader.count(), 1);
}
