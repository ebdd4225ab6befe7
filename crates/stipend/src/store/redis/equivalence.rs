//! Holds `decide.lua` equal to the Rust arithmetic, on a real server.

use std::collections::HashMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use stipend_testkit::redis::Redis;

use super::{DECIDE_SOURCE, RedisStore, Script};
use crate::arithmetic::Operation;
use crate::charge::Payment;
use crate::limit::MAX_COUNT;
use crate::store::batch::{Batch, Call};
use crate::time::{DAY, HOUR, MILLISECOND, SECOND, Timestamp};
use crate::{Calendar, Charge, Limit, ManualClock};

/// Takes the time from a key, and writes each expiry down rather than let it pass.
const HARNESS: &str = "
local server = redis
local redis = { pcall = server.pcall }
function redis.call(name, key, text, _, lifetime)
  if name == 'TIME' then return server.call('HMGET', 'time', 'seconds', 'microseconds') end
  if name == 'DEL' then return server.call('DEL', key) end
  server.call('HSET', 'lifetimes', key, lifetime)
  return server.call('SET', key, text)
end
";

const KEYS: usize = 3;

/// How one key is limited throughout a case. Its count changes from call to call.
#[derive(Clone, Debug)]
struct Shape {
    kind: u8,
    window: u64,
    counts: [(u64, u64); 2],
    /// What is stored at first.
    stored: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct Item {
    is_used: bool,
    count: usize,
    calendar: usize,
    cost: Amount,
    paid: Amount,
    paid_ago: Span,
}

#[derive(Clone, Debug)]
enum Amount {
    Exactly(u64),
    Hundredths(u64),
}

/// Hundredths of a window, and microseconds more.
type Span = (i64, i64);

#[derive(Clone, Debug)]
struct Step {
    /// In windows of this key.
    key: usize,
    elapsed: Span,
    /// How far the client's clock is from the server's.
    skew: i64,
    calls: Vec<(Operation, usize, [Item; KEYS])>,
}

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![1..12u64, 1..400_000u64, 1..=MAX_COUNT, MAX_COUNT - 2..=MAX_COUNT]
}

fn shape() -> impl Strategy<Value = Shape> {
    let longest = 366 * DAY / MILLISECOND;
    let usual = select(vec![1, 1000, 60_000, 3_600_000, 3_600_001, 86_400_000, longest]);
    let window = prop_oneof![usual, 1..20_000u64, 1..=longest].prop_map(|ms| ms * MILLISECOND);
    let stored = select(vec![
        "",
        "1",
        "2 b 1 0 1 0",
        "2",
        "junk\n1 c",
        "1 b 1 0 0 0",
        "1 b 1 0 1 0 ",
        "01 b 04000000000000 999 1000000000000 9007199254740991",
        "1 b 4000000000001 0 1 0",
        "1 b 1 31622400000000 1 0",
        "1 b 1 0 1 9007199254740992",
        "1 b 1e3 0 1 0",
        "1 s",
        "1 s 5",
        "1 s 9 1 8 1",
        "1 s 1 4000000000001",
        "1 s 5 0 9007199254740991 4000000000000",
        "1 f 4000000000000 9007199254740991 9007199254740991",
        "1 f 4000000000001 0 0",
        "1 f -1 0 0",
        "1 c 7 9007199254740991 8 1",
        "1 c 7 99999999999999999999999",
        "1 cc",
    ]);
    let counts = [(count(), count()), (count(), count())];
    (0..7u8, window, counts, prop::option::weighted(0.15, stored))
        .prop_map(|(kind, window, counts, stored)| Shape { kind, window, counts, stored })
}

fn amount() -> impl Strategy<Value = Amount> {
    prop_oneof![
        4 => (0..4u64).prop_map(Amount::Exactly),
        4 => (0..=101u64).prop_map(Amount::Hundredths),
        1 => count().prop_map(Amount::Exactly),
    ]
}

fn span() -> impl Strategy<Value = Span> {
    let hundredths =
        prop_oneof![3 => Just(0), 6 => 0..8i64, 2 => -250..250i64, 1 => select(vec![-100, 100])];
    (hundredths, prop_oneof![-1..=1i64, 0..1_000_000i64])
}

fn step() -> impl Strategy<Value = Step> {
    use Operation::{Peek, Renew, Reset, Settle, Take};
    let item = || {
        let calendar = prop_oneof![9 => Just(0), 1 => 0..3usize];
        (any::<bool>(), 0..2usize, calendar, amount(), amount(), span()).prop_map(
            |(is_used, count, calendar, cost, paid, paid_ago)| Item {
                is_used,
                count,
                calendar,
                cost,
                paid,
                paid_ago,
            },
        )
    };
    let operation = prop_oneof![
        12 => Just(Take), 6 => Just(Settle), 2 => Just(Peek), 2 => Just(Renew), 1 => Just(Reset),
    ];
    let call = (operation, prop_oneof![3 => Just(1), 1 => 2..5usize], [item(), item(), item()]);
    let skew = select(vec![0, 0, 0, 0, 0, 0, HOUR as i64, -400 * DAY as i64]);
    (0..KEYS, span(), skew, prop::collection::vec(call, 1..4))
        .prop_map(|(key, elapsed, skew, calls)| Step { key, elapsed, skew, calls })
}

impl Shape {
    fn limit(&self, which: usize) -> Limit {
        let ((count, burst), window) = (self.counts[which], Duration::from_micros(self.window));
        match self.kind {
            0 | 1 => Limit::new(count, window),
            2 => Limit::new(count, window).and_then(|limit| limit.with_burst(burst)),
            3 => Limit::strict(count, window),
            4 => Limit::fixed(count, window),
            5 => Limit::per_months(count, self.window / MILLISECOND % 12 + 1),
            _ => Limit::concurrent(count % 6 + 1),
        }
        .unwrap()
    }

    fn after(&self, time: Timestamp, (hundredths, more): Span) -> Timestamp {
        let window = self.limit(0).window().map_or(10 * SECOND, |window| window.as_micros() as u64);
        let span = window as i64 / 100 * hundredths + more % (window as i64 / 50);
        Timestamp::from_micros(time.micros().saturating_add_signed(span))
    }
}

impl Amount {
    fn of(&self, limit: &Limit) -> u64 {
        match self {
            Self::Exactly(amount) => *amount,
            Self::Hundredths(share) => (limit.capacity * share / 100).min(MAX_COUNT),
        }
    }
}

struct Case<'a> {
    shapes: [Shape; KEYS],
    calendars: &'a [Calendar; 3],
    now: Timestamp,
    leases: u64,
}

impl<'a> Case<'a> {
    fn charge(&self, key: usize, count: usize) -> Charge<'a> {
        Charge::new(["a", "b", "c"][key], self.shapes[key].limit(count))
    }

    /// Each take has a new lease, and other operations name a recent one.
    fn call(&mut self, operation: Operation, items: &[Item; KEYS]) -> Call {
        self.leases += u64::from(operation == Operation::Take);
        let mut charges = Vec::new();
        for (key, item) in items.iter().enumerate().filter(|(_, item)| item.is_used) {
            let charge = self.charge(key, item.count);
            let mut charge = (charge.cost(item.cost.of(&charge.limit())))
                .calendar(&self.calendars[(key + item.calendar) % 3]);
            let age = if operation == Operation::Take { 0 } else { charge.terms.cost % 4 };
            charge.terms.lease = Some((1 << 53) - 9 - self.leases + age);
            if operation == Operation::Settle {
                let at = self.shapes[key].after(self.now, (-item.paid_ago.0, -item.paid_ago.1));
                charge.terms.paid = Payment { cost: item.paid.of(&charge.limit()), at };
            }
            if operation != Operation::Renew || charge.holds_slot() {
                charges.push(charge);
            }
        }
        Call::new(operation, &charges)
    }

    fn batch(&mut self, step: &Step) -> Batch {
        let mut calls = Vec::new();
        for (operation, times, items) in &step.calls {
            calls.extend((0..*times).map(|_| self.call(*operation, items)));
        }
        calls.retain(|call| !call.keys.is_empty());
        let local = Timestamp::from_micros(self.now.micros().saturating_add_signed(step.skew));
        Batch::new(calls, ManualClock::new(local.into()).into())
    }
}

fn answers(batch: &Batch) -> String {
    format!("{:#?}", batch.calls.iter().map(|call| &call.answer).collect::<Vec<_>>())
}

fn script_equals_arithmetic(server: &Redis, seed: u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let store = RedisStore::new(&format!("{}?prefix=", server.url())).unwrap();
    let script = Script::new(&format!("{HARNESS}{DECIDE_SOURCE}"));
    let connection = std::cell::RefCell::new(server.connection());
    let calendars = [
        Calendar::UTC,
        Calendar::in_zone("Europe/Berlin").unwrap().starting("2024-01-31").unwrap(),
        Calendar::in_zone("Australia/Lord_Howe").unwrap().starting("2020-02-29 02:15").unwrap(),
    ];

    let start = (1_700_000_000..4_000_000_000u64, prop_oneof![Just(DAY), Just(1)]);
    let cases = ([shape(), shape(), shape()], start, prop::collection::vec(step(), 1..40));
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::with_cases(250)
    };
    let outcome = TestRunner::new(config).run(&cases, |(shapes, (second, unit), steps)| {
        let connection = &mut *connection.borrow_mut();
        let now = Timestamp::from_micros(second * SECOND / unit * unit);
        let mut case = Case { shapes, calendars: &calendars, now, leases: 0 };
        let mut model = HashMap::new();
        redis::cmd("FLUSHALL").exec(connection)?;
        for (index, shape) in case.shapes.iter().enumerate() {
            if let Some(stored) = shape.stored {
                let key = case.charge(index, 0).stored_key();
                redis::cmd("SET").arg(&key).arg(stored).exec(connection)?;
                model.insert(key, stored.to_owned());
            }
        }

        for step in &steps {
            case.now = case.shapes[step.key].after(case.now, step.elapsed);
            let (now, leases) = (case.now, case.leases);
            let mut ours = case.batch(step);
            case.leases = leases;
            let mut theirs = case.batch(step);
            let time =
                [("seconds", now.micros() / SECOND), ("microseconds", now.micros() % SECOND)];
            redis::cmd("HSET").arg("time").arg(&time).exec(connection)?;
            runtime.block_on(store.decide(&mut theirs, &script))?;

            let stored: Vec<_> = ours.keys().iter().map(|key| model.get(key).cloned()).collect();
            for write in ours.decide(now.into(), stored) {
                let Some(state) = write.state else {
                    model.remove(&write.key);
                    continue;
                };
                let kept: u64 =
                    redis::cmd("HGET").arg("lifetimes").arg(&write.key).query(connection)?;
                let needed = Timestamp::from(write.expires).since(now);
                prop_assert!((needed..needed + 3 * MILLISECOND).contains(&(kept * MILLISECOND)));
                model.insert(write.key, state);
            }
            prop_assert_eq!(answers(&theirs), answers(&ours));
            for key in ours.keys() {
                let stored: Option<String> = redis::cmd("GET").arg(key).query(connection)?;
                prop_assert_eq!(stored.as_ref(), model.get(key), "{} at {:?}", key, now);
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure:?}"));
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_equals_the_arithmetic_on_redis() {
    script_equals_arithmetic(&Redis::start(&[]), 1);
}

#[test]
#[ignore = "needs valkey-server"]
fn the_script_equals_the_arithmetic_on_valkey() {
    script_equals_arithmetic(&Redis::start_valkey(&[]), 2);
}
