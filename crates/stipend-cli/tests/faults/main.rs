//! Three instances under load, and what they admit while things go wrong.
//!
//! docs/internals/faults.md has the method and the results. Each trial prints its row of that table.

mod load;
mod metering;
mod overload;
mod redis;
mod sql;
#[allow(dead_code, unused_imports, unused_macros, reason = "it is written for the other tests")]
#[path = "../cli/support/mod.rs"]
mod support;
mod tally;
mod trial;

use std::time::Duration;

use stipend_testkit::{Relay, Replies};

use trial::{Effect, Store};

/// How strict and how long the trials are.
struct Form {
    /// The instances' `store.timeout`.
    timeout: Duration,
    /// The same, where nothing at all may be mistaken for an outage.
    patient_timeout: Duration,
    /// How much longer than the time-out a request may take.
    margin: Duration,
    /// The least that a fault lasts.
    hold: Duration,
    /// Whether the machine is trusted never to stall.
    is_quiet: bool,
}

impl Form {
    const LONG: Self = Self {
        timeout: Duration::from_millis(250),
        patient_timeout: Duration::from_millis(250),
        margin: Duration::from_millis(100),
        hold: Duration::from_secs(3),
        is_quiet: true,
    };
    const SHORT: Self = Self {
        timeout: Duration::from_millis(500),
        patient_timeout: Duration::from_secs(60),
        margin: Duration::from_secs(10),
        hold: Duration::from_millis(700),
        is_quiet: false,
    };

    fn chosen() -> Self {
        match std::env::var("STIPEND_FAULTS").as_deref() {
            Ok("long") => Self::LONG,
            Ok("short") | Err(_) => Self::SHORT,
            Ok(other) => panic!("STIPEND_FAULTS is {other:?}, and not `short` or `long`"),
        }
    }
}

/// What every store must do while it is healthy.
fn stays_exact(store: &Store) {
    let trial = store.trial("None", Effect::Nothing);
    trial.endure();
    trial.finish();

    let mut trial = store.trial("One instance killed, another reloaded", Effect::Crash);
    trial.replace(0, |instance| instance.process.kill());
    trial.keep_reloading(1);
    trial.finish();
}

fn survives_a_pause(store: &Store) {
    let mut trial = store.trial("One instance paused", Effect::Pause);
    trial.keep_pausing(0);
    trial.finish();
}

/// `store` is behind `relay`, and takes `round_trips` to decide a batch.
fn survives_a_bad_network(store: &Store, relay: &Relay, round_trips: u32) {
    let timeout = Form::chosen().timeout;
    for (fault, replies, effect) in [
        ("Replies slow", Replies::Delayed(timeout * 7 / 10 / round_trips), Effect::Blip),
        ("Replies too late", Replies::Delayed(timeout * 6 / 5), Effect::Outage),
        ("Replies dropped", Replies::Dropped, Effect::Outage),
    ] {
        let trial = store.trial(fault, effect);
        relay.treat(replies);
        trial.endure();
        relay.treat(Replies::Passed);
        trial.finish();
    }
}
