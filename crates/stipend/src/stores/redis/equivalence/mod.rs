//! Checks on a real server that both scripts give the same results as the Rust arithmetic.

mod cases;

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use stipend_testkit::redis::{Lua54, Redis};

use super::{RedisStore, Scripts, pack_takes};
use crate::model::Calendar;
use crate::model::time::{DAY, MILLISECOND, SECOND, Timestamp};
use crate::stores::Batch;
use cases::{Case, setup, step};

/// Makes the script read the time from a key, and record each expiry instead of setting it. 0 is none.
const HARNESS: &str = "
local server = redis
local redis = { pcall = server.pcall }
function redis.call(name, key, text, _, lifetime)
  if name == 'TIME' then return server.call('HMGET', 'time', 'seconds', 'microseconds') end
  if name == 'DEL' then return server.call('DEL', key) end
  server.call('HSET', 'lifetimes', key, lifetime or 0)
  return server.call('SET', key, text)
end
";

fn answers(batch: &Batch) -> String {
    format!("{:#?}", batch.calls.iter().map(|call| &call.answer).collect::<Vec<_>>())
}

fn script_equals_arithmetic(server: &Redis, url: &str, seed: u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let store = RedisStore::new(&format!("{url}?prefix=")).unwrap();
    let (scripts, short_batches) = (Scripts::after(HARNESS), std::cell::Cell::new(0));
    let connection = std::cell::RefCell::new(server.connection());
    let calendars = [
        Calendar::UTC,
        Calendar::in_zone("Europe/Berlin").unwrap().starting("2024-01-31").unwrap(),
        Calendar::in_zone("Australia/Lord_Howe").unwrap().starting("2020-02-29 02:15").unwrap(),
    ];

    let start = (1_700_000_000..4_000_000_000u64, prop_oneof![Just(DAY), Just(1)]);
    let cases = ([setup(), setup(), setup()], start, prop::collection::vec(step(), 1..40));
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::with_cases(300)
    };
    let outcome = TestRunner::new(config).run(&cases, |(setups, (second, unit), steps)| {
        let connection = &mut *connection.borrow_mut();
        let now = Timestamp::from_micros(second * SECOND / unit * unit);
        let mut case = Case { setups, calendars: &calendars, now, leases: 0 };
        let mut model = HashMap::new();
        redis::cmd("FLUSHALL").exec(connection)?;
        for (index, setup) in case.setups.iter().enumerate() {
            if let Some(stored) = setup.stored {
                let key = case.charge(index, 0).stored_key();
                redis::cmd("SET").arg(&key).arg(stored).exec(connection)?;
                model.insert(key, stored.to_owned());
            }
        }

        for step in &steps {
            case.now = case.time_of(step);
            let (now, leases) = (case.now, case.leases);
            let mut in_rust = case.batch(step);
            case.leases = leases;
            let mut in_lua = case.batch(step);
            let time =
                [("seconds", now.micros() / SECOND), ("microseconds", now.micros() % SECOND)];
            redis::cmd("HSET").arg("time").arg(&time).exec(connection)?;
            short_batches.update(|count| count + u32::from(pack_takes(&in_lua).is_some()));
            runtime.block_on(store.decide(&mut in_lua, &scripts))?;

            let stored: Vec<_> = in_rust.keys().iter().map(|key| model.get(key).cloned()).collect();
            for write in in_rust.decide(now.into(), stored) {
                let Some(state) = write.state else {
                    model.remove(&write.key);
                    continue;
                };
                let kept: u64 =
                    redis::cmd("HGET").arg("lifetimes").arg(&write.key).query(connection)?;
                let needed = Timestamp::from(write.expires_at).since(now);
                let needed = match state.starts_with("1 t") {
                    true => 0..1,
                    false => needed..needed + 3 * MILLISECOND,
                };
                prop_assert!(needed.contains(&(kept * MILLISECOND)));
                model.insert(write.key, state);
            }
            prop_assert_eq!(answers(&in_lua), answers(&in_rust));
            for key in in_rust.keys() {
                let stored: Option<String> = redis::cmd("GET").arg(key).query(connection)?;
                prop_assert_eq!(stored.as_ref(), model.get(key), "{} at {:?}", key, now);
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure:?}"));
    assert!(short_batches.get() > 500, "only {short_batches:?} batches tried `take.lua`");
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_equals_the_arithmetic_on_redis() {
    let server = Redis::start(&[]);
    script_equals_arithmetic(&server, &server.url(), 1);
}

#[test]
#[ignore = "needs valkey-server"]
fn the_script_equals_the_arithmetic_on_valkey() {
    let server = Redis::start_valkey(&[]);
    script_equals_arithmetic(&server, &server.url(), 2);
}

#[test]
#[ignore = "needs redis-server, lua5.4 and lua-socket"]
fn the_script_equals_the_arithmetic_in_lua_5_4() {
    let server = Redis::start(&[]);
    script_equals_arithmetic(&server, &Lua54::before(&server).url, 3);
}
