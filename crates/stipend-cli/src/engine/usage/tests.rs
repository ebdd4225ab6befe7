//! Metering from a decision to a report, on a manual clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use stipend::internal::{Meter, Page, RuleSpec, Template, start_metering};
use stipend::policy::{Policy, Request, User};
use stipend::{Limiter, ManualClock};

use super::compactor::Round;
use super::counters::MAX_BUFFERED;
use super::line::{DAY, HOUR, Line};
use super::manifest::Manifest;
use super::query::{Per, Query};
use super::*;

struct Scene {
    clock: ManualClock,
    limiter: Limiter,
    policy: Policy,
    records: RecordStore,
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn per(per: Per) -> Query {
    Query { per, ..Query::default() }
}

impl Scene {
    fn new(now: &str, limit: &str) -> Self {
        let clock = ManualClock::new(UNIX_EPOCH + time(now).as_duration().unsigned_abs());
        let limiter = Limiter::builder().clock(clock.clone()).build();
        let rule = RuleSpec {
            limit: Some(limit.parse().unwrap()),
            period_start: Some(Template::of_date("{start}").unwrap()),
            meter: true,
            ..RuleSpec::default()
        };
        let policy = Policy::builder().rule(rule.build().unwrap()).build().unwrap();
        Self { clock, records: RecordStore::new(limiter.clone()), limiter, policy }
    }

    fn instance(&self) -> Arc<Usage> {
        Usage::new(self.records.clone(), UsageConfig::default())
    }

    fn advance(&self, seconds: i64) {
        self.clock.advance(Duration::from_secs(seconds as u64));
    }

    /// Periods start on the 15th at 10:30. Returns what is left of the quota.
    fn request(&self, usage: &Usage, id: &str, cost: u64) -> Option<u64> {
        let user = User::new(id).with_field("start", "2025-01-15T10:30:00Z");
        let request = Request::new("GET", "/").with_user(&user).with_cost(cost);
        let outcome = self.policy.assess(&request).unwrap().take_now(&self.limiter).unwrap();
        let meter: Arc<dyn Meter> = usage.counters.clone();
        start_metering(&outcome, &meter, &self.clock.clone().into());
        Some(outcome.allowance()?.1.remaining())
    }

    async fn count(&self, list: &str) -> usize {
        self.records.raw_page(list, Page::ALL_KEYS).await.unwrap().records.len()
    }
}

async fn settle_down(usage: &Usage) {
    usage.flush().await.unwrap();
    while usage.compact().await.unwrap() != Round::Idle {}
}

async fn rows(usage: &Usage, mut query: Query) -> Vec<Row> {
    let mut rows = Vec::new();
    loop {
        let page = usage.report(&query).await.unwrap();
        assert!(!page.incomplete);
        rows.extend(page.usage);
        query.after = page.next;
        if query.after.is_none() {
            return rows;
        }
    }
}

async fn shown(usage: &Usage, query: Query) -> Vec<String> {
    let show = |row: Row| {
        let [from, to] = [row.from, row.to].map(|time| time.strftime("%m-%d %H:%M"));
        format!("{from} to {to}: {} {}", row.requests, row.cost)
    };
    rows(usage, query).await.into_iter().map(show).collect()
}

#[tokio::test]
async fn a_period_that_starts_at_half_past_agrees_with_its_quota_also_after_the_roll_up() {
    let scene = Scene::new("2026-03-15T10:29:59Z", "100/month");
    let usage = scene.instance();
    assert_eq!([30, 30, 50].map(|cost| scene.request(&usage, "7", cost)), [70, 40, 40].map(Some));
    scene.advance(1);
    assert_eq!(scene.request(&usage, "7", 7), Some(93));
    usage.flush().await.unwrap();

    let periods = ["02-15 10:30 to 03-15 10:30: 2 60", "03-15 10:30 to 04-15 10:30: 1 7"];
    assert_eq!(shown(&usage, per(Per::Period)).await, periods);
    assert_eq!(shown(&usage, per(Per::Hour)).await, ["03-15 10:00 to 03-15 11:00: 3 67"]);
    assert_eq!(shown(&usage, per(Per::Month)).await, ["03-01 00:00 to 04-01 00:00: 3 67"]);

    settle_down(&usage).await;
    scene.advance(20 * DAY);
    settle_down(&usage).await;
    assert_eq!(shown(&usage, per(Per::Period)).await, periods);
    assert_eq!(shown(&usage, per(Per::Hour)).await, ["03-15 00:00 to 03-16 00:00: 3 67"]);
    let [from, to] = ["2026-03-01T00:00Z", "2026-04-01T00:00Z"].map(|at| time(at).as_second());
    assert_eq!(shown(&usage, Query { from, to, ..per(Per::Period) }).await, periods[..1]);
    assert_eq!(shown(&usage, Query { from: to, ..per(Per::Period) }).await, periods[1..]);
    assert!(shown(&usage, Query { from: to, ..per(Per::Day) }).await.is_empty());
}

#[tokio::test]
async fn instances_that_merge_at_once_report_what_a_plain_sum_has() {
    let scene = Scene::new("2026-01-20T00:00:00Z", "unlimited");
    let instances = [(); 3].map(|()| scene.instance());
    let (mut expected, mut seed) = (BTreeMap::<_, (u64, u64)>::new(), 1u64);
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    // Some keys differ only past the indexed part, and some have characters that are escaped.
    let name = |n: u64| format!("{}{n}", ["", "é %\n", &"x".repeat(120)][n as usize % 3]);
    let figures = |rows: Vec<Row>| -> BTreeMap<_, _> {
        let entry = |row: &Row| ((row.key.clone(), row.from.as_second()), (row.requests, row.cost));
        let figures: BTreeMap<_, _> = rows.iter().map(entry).collect();
        assert_eq!(figures.len(), rows.len());
        figures
    };
    for step in 0..40 {
        for _ in 0..150 {
            let (id, cost) = (name(random(900)), random(4));
            scene.request(&instances[random(3) as usize], &id, cost);
            let day = line::unit(instances[0].now(), DAY).start;
            let sum = expected.entry((format!("user={id}"), day)).or_default();
            *sum = (sum.0 + 1, sum.1 + cost);
        }
        for usage in &instances {
            usage.flush().await.unwrap();
        }
        // One is cancelled part of the way, as in a crash.
        let [one, two, three] = &instances;
        let crashing = async {
            let mut merging = Box::pin(three.compact());
            for _ in 0..random(12) {
                if futures_util::FutureExt::now_or_never(&mut merging).is_some() {
                    break;
                }
                tokio::task::yield_now().await;
            }
        };
        let reading = async {
            if step % 8 == 7 {
                assert_eq!(
                    figures(rows(one, Query { rows: 700, ..per(Per::Day) }).await),
                    expected
                );
            }
        };
        let (first, second, (), ()) = tokio::join!(one.compact(), two.compact(), crashing, reading);
        first.and(second).unwrap();
        scene.advance(random(60) as i64 * HOUR);
    }

    settle_down(&instances[0]).await;
    for key in (0..900).step_by(31).map(|n| format!("user={}", name(n))) {
        let own = expected.clone().into_iter().filter(|((own, _), _)| *own == key).collect();
        let query = Query { key: Some(key), ..per(Per::Day) };
        assert_eq!(figures(rows(&instances[1], query).await), own);
    }
    let segments = Manifest::load(&scene.records).await.unwrap().segments;
    assert!(segments.len() < 7 && segments.iter().any(|it| it.chunks > 4), "{segments:?}");
    assert_eq!(scene.count("usage-1/segments").await, segments.len());
    assert_eq!((scene.count(journal::LIST).await, scene.count("usage-1/manifest").await), (0, 1));
}

#[tokio::test]
async fn a_write_that_is_repeated_after_its_merge_counts_once() {
    let scene = Scene::new("2026-03-01T00:00:00Z", "unlimited");
    let usage = scene.instance();
    scene.request(&usage, "7", 5);
    usage.flush().await.unwrap();
    let (key, text) =
        scene.records.raw_page(journal::LIST, Page::ALL_KEYS).await.unwrap().records.remove(0);
    settle_down(&usage).await;
    for _ in 0..2 {
        let again = record(journal::LIST, key.clone(), text.clone(), Duration::from_secs(60));
        scene.records.put(vec![again]).await.unwrap();
        assert_eq!(shown(&usage, per(Per::Key)).await, ["03-01 00:00 to 03-01 01:00: 1 5"]);
        settle_down(&usage).await;
    }
}

#[tokio::test]
async fn a_key_that_calls_every_day_takes_under_seven_kilobytes_a_year_and_then_expires() {
    let scene = Scene::new("2026-01-01T12:00:00Z", "unlimited");
    let usage = scene.instance();
    for _ in 0..365 {
        (0..100).for_each(|_| assert_eq!(scene.request(&usage, "1234567", 1_000), None));
        settle_down(&usage).await;
        scene.advance(DAY);
    }
    let segments = Manifest::load(&scene.records).await.unwrap().segments;
    let bytes: usize = segments.iter().map(|segment| segment.bytes).sum();
    assert!(segments.len() == 12 && bytes < 7_000, "{bytes} in {segments:?}");

    scene.advance(390 * DAY);
    assert_eq!(shown(&usage, per(Per::Month)).await, ["12-22 00:00 to 01-01 00:00: 1000 1000000"]);
    scene.advance(11 * DAY);
    settle_down(&usage).await;
    assert!(rows(&usage, per(Per::Key)).await.is_empty());
    assert_eq!(scene.count("usage-1/segments").await, 0);
}

#[tokio::test]
async fn a_longer_retention_applies_to_what_is_stored() {
    let scene = Scene::new("2026-03-01T00:00:00Z", "unlimited");
    let usage = scene.instance();
    usage.config.lock().retention = Duration::from_hours(24);
    scene.request(&usage, "7", 5);
    settle_down(&usage).await;
    let usage = scene.instance();
    settle_down(&usage).await;
    scene.advance(300 * DAY);
    assert_eq!(rows(&usage, per(Per::Key)).await.len(), 1);
}

#[tokio::test]
async fn a_report_says_that_the_store_has_lost_usage_also_after_the_next_merge() {
    let scene = Scene::new("2026-03-01T00:00:00Z", "unlimited");
    let usage = scene.instance();
    scene.request(&usage, "7", 5);
    settle_down(&usage).await;
    let id = &Manifest::load(&scene.records).await.unwrap().segments[0].id;
    let lost = removal(&format!("usage-1/segment.{id}"), "c00000000".into());
    scene.records.put(vec![lost]).await.unwrap();
    assert!(usage.report(&Query::default()).await.unwrap().incomplete);

    scene.request(&usage, "8", 5);
    settle_down(&usage).await;
    let report = usage.report(&Query::default()).await.unwrap();
    assert_eq!((report.incomplete, report.usage.len()), (true, 1));
}

#[tokio::test]
async fn a_key_is_near_its_quota_until_it_has_room_again_or_its_period_ends() {
    let scene = Scene::new("2026-03-01T00:00:00Z", "100/month");
    let usage = scene.instance();
    let near = async || {
        settle_down(&usage).await;
        let all = usage.near_quota().await.unwrap().into_iter();
        all.map(|near| format!("{} {}", near.key, near.spent)).collect::<Vec<_>>()
    };
    for (id, cost) in [("a", 79), ("b", 80), ("c", 95)] {
        scene.request(&usage, id, cost);
    }
    assert_eq!(near().await, ["user=c 95", "user=b 80"]);
    let upgraded =
        Scene { policy: Scene::new("2026-03-01T00:00:00Z", "900/month").policy, ..scene };
    upgraded.request(&usage, "c", 1);
    assert_eq!(near().await, ["user=b 80"]);
    upgraded.advance(15 * DAY);
    assert!(near().await.is_empty());
}

#[test]
fn a_full_buffer_drops_new_keys_and_keeps_corrections_that_lower() {
    let usage = Scene::new("2026-03-01T00:00:00Z", "unlimited").instance();
    let correct = |hour: usize, requests| {
        let (key, rule, at) = (Some("k".into()), "r".into(), hour as i64 * HOUR);
        let change =
            stipend::internal::Correction { key, rule, period: 0..1, at, requests, cost: 0 };
        usage.counters.correct(change);
    };
    (0..MAX_BUFFERED + 3).for_each(|hour| correct(hour, 1));
    correct(0, 1);
    correct(MAX_BUFFERED + 9, -1);
    assert_eq!(
        (usage.dropped(), usage.counters.buffer.lock().amounts.len()),
        (3, MAX_BUFFERED + 1)
    );
}

#[test]
fn a_line_has_its_documented_form_and_a_damaged_one_is_refused() {
    let text = "user=7 api 1767225600 1769904000 d0:120:4800 h745:3";
    assert_eq!(Line::parse(text), None, "the hour is past the period");
    let text = text.replace("745", "30");
    let line = Line::parse(&text).unwrap();
    let cells: Vec<_> = line
        .cells
        .iter()
        .map(|it| (it.start - 1_767_225_600, it.length, it.requests, it.cost))
        .collect();
    assert_eq!(cells, [(0, DAY, 120, 4800), (30 * HOUR, HOUR, 3, 3)]);
    assert_eq!(line.texts().collect::<String>(), text + "\n");
    for damaged in [
        "",
        "a b 1 2",
        "a b 1 x h0:1",
        "a b -1 2 h0:1",
        "a b 1 2 é",
        "a b 1 2 h-1:1",
        "a b 1 2 h0:1:",
    ] {
        assert_eq!(Line::parse(damaged), None, "{damaged}");
    }
}
