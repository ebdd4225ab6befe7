//! Allowances that the application keeps, as a count and a Unix time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use proptest::prelude::*;
use stipend::{
    AllowanceStorage, BoxError, Charge, ErrorKind, Key, KeyKind, Limit, Limiter, ManualClock,
    OnError, SavedAllowance,
};
use tokio::task::yield_now;

use crate::support::{charge, limit, remaining, seconds, seeded};

const NOW: i64 = 1_800_000_000;

/// Yields inside every step, so that callers interleave as they would around a database.
#[derive(Clone, Default)]
struct Table {
    rows: Arc<Mutex<HashMap<String, SavedAllowance>>>,
    loses_every_race: Arc<AtomicBool>,
}

fn row_name(key: Key<'_>) -> String {
    [key.id()].into_iter().chain(key.action()).collect::<Vec<_>>().join("/")
}

impl AllowanceStorage for Table {
    async fn load_allowance(&self, key: Key<'_>) -> Result<Option<SavedAllowance>, BoxError> {
        if key.id() == "broken" {
            return Err("no such row".into());
        }
        let row = self.rows.lock().unwrap().get(&row_name(key)).copied();
        yield_now().await;
        Ok(row)
    }

    async fn save_allowance(
        &self,
        key: Key<'_>,
        loaded: Option<SavedAllowance>,
        new: SavedAllowance,
    ) -> Result<bool, BoxError> {
        yield_now().await;
        let mut rows = self.rows.lock().unwrap();
        let still_holds =
            rows.get(&row_name(key)).copied() == loaded && !self.loses_every_race.load(SeqCst);
        if still_holds {
            rows.insert(row_name(key), new);
        }
        Ok(still_holds)
    }
}

struct Application {
    table: Table,
    clock: ManualClock,
}

impl Application {
    fn new() -> Self {
        Self {
            table: Table::default(),
            clock: ManualClock::new(SystemTime::UNIX_EPOCH + seconds(NOW as u64)),
        }
    }

    fn process(&self) -> Limiter {
        let builder =
            Limiter::builder().allowance_storage(self.table.clone()).clock(self.clock.clone());
        builder.timeout(seconds(60)).on_error(OnError::Deny).build()
    }

    fn set(&self, allowance: i64, updated_at: i64) {
        self.table
            .rows
            .lock()
            .unwrap()
            .insert("alice".into(), SavedAllowance { allowance, updated_at });
    }

    fn rows(&self) -> Vec<(String, i64, i64)> {
        let rows = self.table.rows.lock().unwrap();
        let mut rows: Vec<_> = rows
            .iter()
            .map(|(name, row)| (name.clone(), row.allowance, row.updated_at - NOW))
            .collect();
        rows.sort();
        rows
    }
}

async fn passed<'a>(limiter: &Limiter, charges: impl AsRef<[Charge<'a>]>, calls: usize) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += usize::from(limiter.take(charges.as_ref()).await.unwrap().is_allowed());
    }
    passed
}

#[tokio::test(flavor = "multi_thread")]
async fn four_hundred_calls_32_at_a_time_admit_exactly_100() {
    for processes in [1, 4] {
        let application = Application::new();
        let limiters: Vec<_> = (0..processes).map(|_| application.process()).collect();
        let callers = (0..32).map(|caller| {
            let (limiter, calls) =
                (limiters[caller % processes].clone(), if caller < 16 { 13 } else { 12 });
            tokio::spawn(async move { passed(&limiter, charge("100/600s"), calls).await })
        });
        assert_eq!(join_all(callers).await.into_iter().map(Result::unwrap).sum::<usize>(), 100);
        assert_eq!(application.rows(), [("alice".into(), 0, 0)]);
    }
}

#[tokio::test]
async fn polling_and_uneven_calls_get_all_that_they_earn() {
    for (pauses, rounds, earned) in [(&[1][..], 3600, 699), (&[10, 5, 5], 1800, 5400)] {
        let application = Application::new();
        let (limiter, mut admitted) = (application.process(), 0);
        for pause in pauses.repeat(rounds) {
            application.clock.advance(seconds(pause));
            admitted += passed(&limiter, charge("100/600s"), 1).await;
        }
        assert_eq!(admitted, earned);
    }
}

#[tokio::test]
async fn whatever_a_row_holds_is_read_as_yii2_means_it() {
    for (limit, allowance, updated_at, left) in [
        ("1000000/s", 0, 0, Some(999_999)),
        ("10/10s", 5, NOW + 10, Some(4)),
        ("10/10s", 5, i64::MAX, Some(4)),
        ("10/10s", 2, NOW - 3, Some(4)),
        ("10/10s", i64::MAX, NOW, Some(9)),
        ("10/10s", 0, i64::MIN, Some(9)),
        ("10/10s", i64::MIN, NOW, None),
    ] {
        let application = Application::new();
        application.set(allowance, updated_at);
        let decision = application.process().take(charge(limit)).await.unwrap();
        assert_eq!(
            decision.is_allowed().then(|| remaining(&decision)),
            left,
            "{allowance} at {updated_at}"
        );
    }
}

#[tokio::test]
async fn users_and_their_actions_are_saved_and_all_else_stays_in_memory() {
    let application = Application::new();
    let limiter = application.process();
    assert_eq!(passed(&limiter, [charge("10/h"), charge("3/day")], 5).await, 3);
    assert_eq!(passed(&limiter, charge("2/h").action("export"), 5).await, 2);
    assert_eq!(passed(&limiter, charge("1/h").key_kind(KeyKind::Address), 5).await, 1);
    assert_eq!(passed(&limiter, charge("1/h").rule("login"), 5).await, 1);
    assert_eq!(application.rows(), [("alice".into(), 7, 0), ("alice/export".into(), 0, 0)]);
}

#[tokio::test]
async fn one_users_failure_is_no_outage_and_lost_races_never_fail_open() {
    let application = Application::new();
    let limiter = application.process();
    let error = limiter.take(Charge::new("broken", limit("1/s"))).await.unwrap_err();
    assert_eq!(format!("{error:#}"), "`load_allowance` failed: no such row");
    assert_eq!(passed(&limiter, charge("5/h"), 1).await, 1);

    application.table.loses_every_race.store(true, SeqCst);
    let error = limiter.take(charge("5/h").on_error(OnError::Allow)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_hungry_client_gets_the_rate_within_one_seconds_refill(count in 1..40u64, window in 1..40u64, pause in 50..900u64) {
        let application = Application::new();
        let (limiter, limit) = (application.process(), Limit::new(count, seconds(window))?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let (one_second, mut admitted) = (count.div_ceil(window), 0u64);
        for step in 0..200 {
            while runtime.block_on(passed(&limiter, Charge::new("alice", limit), 1)) == 1 {
                admitted += 1;
            }
            let earned = count + step * pause * count / (window * 1000);
            prop_assert!(admitted.abs_diff(earned) <= one_second, "{} of {}", admitted, earned);
            application.clock.advance(Duration::from_millis(pause));
        }
    }
}
