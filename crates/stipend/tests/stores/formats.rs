//! Keys and states as earlier versions stored them. A fixture is never edited, only added.

use std::collections::BTreeMap;
use std::time::Duration;

use stipend::{Charge, KeyKind};

use crate::{charge, ms, on_a_map};

const VERSION_1: &str = include_str!("../fixtures/allowances-1.txt");
const CREDIT: &str = include_str!("../fixtures/allowances-credit.txt");

const LONG_ID: &str = "an id that takes more than sixty-four bytes once it is encoded";

fn stored(fixture: &str) -> impl Iterator<Item = (String, String)> {
    let lines = fixture.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap()).map(|(key, state)| (key.into(), state.into()))
}

/// Every form of key, each with a cost of its own.
fn keys() -> impl Iterator<Item = (Charge<'static>, u64)> {
    let of = |id| charge(id, "100/h");
    let charges = [
        of("7").rule("api.v2"),
        of("7").rule("api.v2").action("GET /users/{id}"),
        of("7").key_kind(KeyKind::Group),
        of("192.0.2.1").key_kind(KeyKind::Address),
        of("").key_kind(KeyKind::Global),
        of("zoë-1_2@example.com }:#%"),
        of(LONG_ID),
    ];
    charges.into_iter().zip(1..)
}

/// Instances of two versions share a store during an upgrade, so the older must read the newer.
#[tokio::test]
async fn version_1_is_written_as_it_first_was() {
    let (limiter, map, clock) = on_a_map();
    let mut held = Vec::new();
    for (pause, limit, cost) in [
        (0, "10/m strict", 4),
        (29_000, "7/10s", 5),
        (1_000, "7/10s", 1),
        (0, "10/m strict", 5),
        (0, "10/h fixed", 3),
        (0, "10/3months", 2),
        (0, "2 concurrent", 1),
    ] {
        clock.advance(ms(pause));
        held.push(limiter.take(charge("7", limit).cost(cost)).await.unwrap());
    }
    for (charge, cost) in keys() {
        held.push(limiter.take(charge.cost(cost)).await.unwrap());
    }

    // A lease's id is random.
    let comparable = |(key, state): (String, String)| match state.strip_prefix("1 c ") {
        Some(lease) => (key, format!("1 c ID {}", lease.split_once(' ').unwrap().1)),
        None => (key, state),
    };
    let written: BTreeMap<_, _> = map.inside().states.drain().map(comparable).collect();
    assert_eq!(written, stored(VERSION_1).map(comparable).collect());
}

#[tokio::test]
async fn version_1_means_what_it_did() {
    let (limiter, map, clock) = on_a_map();
    map.inside().states.extend(stored(VERSION_1));
    let start = clock.now();
    let at = async |second, charge| {
        clock.set(start + Duration::from_secs(second));
        *limiter.peek(charge).await.unwrap().allowance().unwrap()
    };

    for (charge, spent) in keys() {
        assert_eq!(at(30, charge).await.remaining(), 100 - spent, "{charge:?}");
    }
    // The second, the limit, what remains, and the milliseconds until it is full.
    for (second, limit, remaining, until_full) in [
        (30, "7/10s", 1, 7_571),
        (31, "7/10s", 2, 6_571),
        (30, "70/10s", 64, 757),
        // The stored rate applies until this call, and the new one from then on.
        (36, "3/10s", 1, 3_666),
        (59, "10/m strict", 1, 31_000),
        (60, "10/m strict", 5, 30_000),
        (3_599, "10/h fixed", 7, 1_000),
        (3_600, "10/h fixed", 10, 0),
        (90 * 86_400, "10/3months", 8, 86_400_000),
    ] {
        let allowance = at(second, charge("7", limit)).await;
        let found = (allowance.remaining(), allowance.reset_after().as_millis());
        assert_eq!(found, (remaining, until_full), "{limit} at {second}");
    }
    for (second, free) in [(39, 1), (40, 2)] {
        assert_eq!(at(second, charge("7", "2 concurrent")).await.remaining(), free);
    }
}

#[tokio::test]
async fn credit_is_written_as_it_first_was_and_means_what_it_did() {
    let [(writer, written, _), (reader, read, _)] = [on_a_map(), on_a_map()];
    read.inside().states.extend(stored(CREDIT));
    for (limit, once, remaining) in [("10 total", "a", 11), ("10/h fixed", "b", 11)] {
        let charge = charge("7", limit);
        assert!(writer.take(charge.cost(4)).await.unwrap().is_allowed());
        assert!(writer.grant(charge, 7, Some(once)).await.unwrap());
        assert!(writer.take(charge.cost(2)).await.unwrap().is_allowed());

        assert!(!reader.grant(charge, 7, Some(once)).await.unwrap());
        assert_eq!(reader.peek(charge).await.unwrap().allowance().unwrap().remaining(), remaining);
    }
    let written: BTreeMap<_, _> = written.inside().states.drain().collect();
    assert_eq!(written, stored(CREDIT).collect());
}
