//! Replay stands in for the limiter's timers. Here the limiter itself waits, on tokio's paused clock.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde_json::json;
use stipend::policy::{Policy, Request, Rule, User};
use stipend::{Limiter, ManualClock};
use tokio::time::{Instant, sleep};

use super::{Replay, json_lines};

/// Each rule's key, limit, and wait in milliseconds.
type Rules = &'static [(&'static str, &'static str, u64)];

/// Times are in milliseconds.
struct Visit {
    time: u64,
    duration: u64,
    user: String,
    cost: u64,
}

fn visits(mut seed: u64) -> Vec<Visit> {
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    let mut time = 0;
    let visit = |_| {
        time += 1 + random(40_000) * random(3);
        let cost = if random(12) == 0 { 9 } else { 1 + random(2) };
        Visit { time, duration: 1 + random(90_000), user: random(3).to_string(), cost }
    };
    (0..60).map(visit).collect()
}

/// Whether each request passed, and after how many milliseconds it was answered.
async fn served(rules: Rules, visits: &[Visit]) -> Vec<(bool, u64)> {
    let policy = rules.iter().fold(Policy::builder(), |policy, &(by, limit, wait)| {
        let rule = Rule::builder().name(by).by(by).limit(limit);
        policy.rule(rule.wait(Duration::from_millis(wait)).build().unwrap())
    });
    let (policy, clock) = (policy.build().unwrap(), ManualClock::new(SystemTime::UNIX_EPOCH));
    let (limiter, start) = (Limiter::builder().clock(clock.clone()).build(), Instant::now());
    let serve = async |visit: &Visit| {
        sleep(Duration::from_millis(visit.time)).await;
        let user = User::new(&visit.user);
        let request = Request::new("GET", "/").with_user(&user).with_cost(visit.cost);
        let outcome = policy.assess(&request).unwrap().take(&limiter).await.unwrap();
        let waited = start.elapsed().as_millis() as u64 - visit.time;
        sleep(Duration::from_millis(visit.duration)).await;
        (outcome.is_allowed(), waited)
    };
    let mut all = pin!(join_all(visits.iter().map(serve)));
    poll_fn(|context| {
        clock.set(SystemTime::UNIX_EPOCH + start.elapsed());
        all.as_mut().poll(context)
    })
    .await
}

fn replayed(rules: Rules, visits: &[Visit]) -> Vec<(bool, u64)> {
    let rule = |(by, limit, wait): &(&str, &str, u64)| {
        format!("[[rule]]\nname = '{by}'\nby = '{by}'\nlimit = '{limit}'\nwait = '{wait}ms'\n")
    };
    let line = |Visit { time, duration, user, cost }: &Visit| json!({"time": *time as f64 / 1e3, "duration": *duration as f64 / 1e3, "user": user, "cost": cost});
    let config: String = rules.iter().map(rule).collect();
    let text = Replay::new(&config, json_lines(visits.iter().map(line))).text(&["--decisions"]);
    let decision = |line| {
        let decision: serde_json::Value = serde_json::from_str(line).unwrap();
        let waited = decision["waited"].as_f64().unwrap_or(0.0);
        (decision["allowed"] == true, (waited * 1e3).round() as u64)
    };
    text.lines().map(decision).collect()
}

#[tokio::test(start_paused = true)]
async fn requests_wait_exactly_as_in_the_limiter() {
    // The periods are odd, since two lines whose turns coincide have no order.
    let configurations: [Rules; 5] = [
        &[("user", "2/240014ms", 250_001)],
        &[("user", "2/240014ms", 290_001), ("global", "3/180051ms", 200_003)],
        &[("user", "2/240014ms", 290_001), ("global", "4/180028ms", 0)],
        &[("user", "2/240014ms", 150_001), ("global", "4/127020ms strict", 100_003)],
        &[("user", "1 concurrent", 20_001), ("global", "4/180028ms", 70_003)],
    ];
    for rules in configurations {
        for seed in 0..3 {
            let visits = visits(seed);
            let served = served(rules, &visits).await;
            assert!(served.iter().any(|&(is_allowed, waited)| is_allowed && waited > 0));
            assert_eq!(replayed(rules, &visits), served, "{rules:?}, seed {seed}");
        }
    }
}
