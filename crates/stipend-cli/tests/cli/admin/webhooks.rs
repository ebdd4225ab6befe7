//! The events of `notify`, and their delivery. `clients/tests` verifies their signatures.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stipend_testkit::redis::{Cluster, Redis};
use stipend_testkit::{Database, wait_until};
use tokio::runtime::Runtime;

use super::Instance;
use super::session::{Session, assert_has};
use crate::manual::{page, toml_blocks};
use crate::support::{Folder, Stipend, Upstream, mistake, run, test_on_databases};

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const USERS: &str =
    "users.list = [{ id = '7', token = 'a', org = 'acme' }, { id = '8', token = 'b' }]";
/// As a receiver's status: it gives no answer until the status is changed.
const SILENT: u16 = 0;

struct Receiver {
    url: String,
    status: Arc<AtomicU16>,
    /// The id and the body of each call.
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    _runtime: Runtime,
}

impl Receiver {
    fn start(status: u16) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/hook?key=hidden", listener.local_addr().unwrap());
        let (status, calls) = (Arc::new(AtomicU16::new(status)), Arc::<Mutex<Vec<_>>>::default());
        let shared = (status.clone(), calls.clone());
        let answer = move |headers: HeaderMap, body: String| async move {
            let ((status, calls), id) =
                (shared, headers["webhook-id"].to_str().unwrap().to_owned());
            calls.lock().push((id, serde_json::from_str(&body).unwrap()));
            while status.load(SeqCst) == SILENT {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            (StatusCode::from_u16(status.load(SeqCst)).unwrap(), [("location", "/elsewhere")])
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, status, calls, _runtime: runtime }
    }

    fn config(&self, rest: &str) -> String {
        format!("webhook = {{ url = '{}', secret = '{SECRET}' }}\n{USERS}\n{rest}", self.url)
    }

    #[track_caller]
    fn wait_for(&self, count: usize) -> Vec<(String, Value)> {
        wait_until("calls of the webhook", || self.calls.lock().len() >= count);
        self.calls.lock().clone()
    }

    /// Each event as `KEY THRESHOLD USED/LIMIT`, sorted, once these instances have no more to send.
    #[track_caller]
    fn events(&self, instances: &[&Instance]) -> Vec<String> {
        for instance in instances {
            wait_until("an empty queue", || instance.metric("stipend_webhook_pending") == 0.0);
        }
        let describe = |(_, event): &(String, Value)| {
            let [key, threshold, used, limit] =
                ["key", "threshold", "used", "limit"].map(|it| &event["data"][it]);
            format!("{} {threshold} {used}/{limit}", key.as_str().unwrap())
        };
        let mut events: Vec<_> = self.calls.lock().iter().map(describe).collect();
        events.sort();
        events
    }
}

test_on_databases!(announce_each_threshold_once);

fn announce_each_threshold_once(database: Database) {
    assert_announced_once(&database.url());
}

#[test]
#[ignore = "needs Redis"]
fn instances_on_redis_announce_each_threshold_once() {
    assert_announced_once(&Redis::start(&[]).url());
    assert_announced_once(&Cluster::start(&[]).url());
}

fn assert_announced_once(url: &str) {
    let receiver = Receiver::start(204);
    let config = receiver.config(&format!(
        "store = {{ url = '{url}', timeout = '60s' }}
         rule = {{ by = 'user.org', limit = '20/year', notify = ['80%', '100%'] }}"
    ));
    let mut servers = [(); 3].map(|()| Stipend::start(&config));
    std::thread::scope(|scope| {
        for call in servers.each_ref().map(|server| server.get("/").bearer("a")) {
            scope.spawn(move || call.passed(15));
        }
    });
    receiver.wait_for(2);
    servers.iter_mut().for_each(|server| server.process.stop("TERM"));

    let restarted = Instance::start(&config);
    assert_eq!(restarted.get("/").bearer("a").status(), 429);
    let events = receiver.events(&[&restarted]);
    assert_eq!(events.len(), 2, "{events:?}");
    assert!(events[0] == "user.org=acme 100 20/20" && events[1].starts_with("user.org=acme 80 "));
}

#[test]
fn a_settled_cost_and_a_refusal_reach_thresholds() {
    let (receiver, upstream) = (Receiver::start(200), Upstream::start());
    let instance = Instance::start(&receiver.config(&format!(
        "upstream = '{}'
         rule = {{ limit = '10/h fixed, 100/year', cost = 6, settle = 'header:X-Cost', notify = ['5%', '100%'] }}",
        upstream.url()
    )));
    assert_eq!(instance.get("/").bearer("a").header("Want-Header", "X-Cost=130").status(), 200);
    receiver.wait_for(2);
    assert_eq!(receiver.events(&[&instance]), ["user=7 100 100/100", "user=7 5 6/100"]);

    let receiver = Receiver::start(200);
    let instance = Instance::start(
        &receiver.config("rule = { limit = '10/year', cost = 3, notify = '100%' }"),
    );
    assert_eq!(instance.get("/").bearer("a").passed(5), 3);
    receiver.wait_for(1);
    assert_eq!(receiver.events(&[&instance]), ["user=7 100 9/10"]);
}

#[test]
fn each_period_and_each_grant_has_its_own_events() {
    let receiver = Receiver::start(200);
    let instance =
        Instance::start(&receiver.config("rule = { limit = '0 total', notify = ['50%'] }"));
    assert_eq!(instance.get("/").bearer("b").status(), 429, "no credit, and so no event");
    for round in 1..=2 {
        instance.user(&["grant", "7", "4"]);
        assert_eq!(instance.get("/").bearer("a").passed(6), 4);
        receiver.wait_for(round);
    }
    assert_eq!(receiver.events(&[&instance]), ["user=7 50 2/4"; 2]);

    let receiver = Receiver::start(200);
    let server =
        Stipend::start(&receiver.config("rule = { limit = '1/s fixed', notify = '100%' }"));
    wait_until("two periods", || {
        server.get("/").bearer("a").status() > 0 && receiver.calls.lock().len() > 1
    });
    let calls = receiver.wait_for(2);
    assert!(
        calls[0].0 != calls[1].0
            && calls[0].1["data"]["period_end"] != calls[1].1["data"]["period_end"]
    );
}

#[test]
fn a_failed_event_shows_and_is_sent_again_under_its_id_after_a_restart() {
    let (receiver, folder) = (Receiver::start(302), Folder::empty());
    let config = receiver.config(&format!(
        "store = {{ url = 'sqlite://{}/a.db', timeout = '60s' }}\nrule = {{ limit = '1/year', notify = '100%' }}",
        folder.path().display()
    ));
    let mut first = Instance::start(&config);
    assert_eq!(first.get("/").bearer("a").status(), 200);
    wait_until("the failure", || first.metric("stipend_webhook_failures_total") > 0.0);
    let live = Session::begin(&first).page("/live");
    assert_has(&live, &["The webhook is failing", "302 Found"]);
    assert!(!live.contains("key=hidden") && !first.log().contains("hidden"));
    first.server.process.stop("TERM");

    let failed = receiver.calls.lock().len();
    receiver.status.store(200, SeqCst);
    let second = Instance::start(&config);
    wait_until("the delivery", || second.metric("stipend_webhook_delivered_total") == 1.0);
    let calls = receiver.wait_for(failed + 1);
    assert!(calls.iter().all(|call| *call == calls[0]), "{calls:?}");
}

#[test]
fn a_silent_receiver_delays_no_request_and_410_stops_the_calls() {
    let receiver = Receiver::start(SILENT);
    let config = receiver.config("rule = { limit = '2/year', notify = '50%' }");
    let mut instance = Instance::start(&config);
    assert_eq!(instance.get("/").bearer("a").status(), 200);
    receiver.wait_for(1);
    assert_eq!(instance.get("/").bearer("a").statuses(2), [200, 429]);
    assert_eq!(instance.metric("stipend_webhook_failures_total"), 0.0, "the call is still open");

    receiver.status.store(410, SeqCst);
    wait_until("the end", || instance.metric("stipend_webhook_abandoned_total") == 1.0);
    receiver.status.store(200, SeqCst);
    assert_eq!(instance.get("/").bearer("b").status(), 200);
    let status = instance.admin("GET", "/v1/status").send().json()["webhook"].take();
    assert_eq!((&status["stopped"], &status["delivered"]), (&json!(true), &json!(0)));
    instance.server.process.signal("HUP");
    assert_eq!(receiver.wait_for(2)[1].1["data"]["key"], "user=8");
}

#[test]
fn the_manuals_file_sends_a_test_event() {
    let (receiver, text) = (Receiver::start(204), page("docs/reference/webhooks.md"));
    let config = toml_blocks(&text)
        .next()
        .unwrap()
        .replace("https://app.example/hooks/stipend", &receiver.url);
    let folder = Folder::with_config(config);
    let test = || run(folder.command(&["webhook", "test"]).env("WEBHOOK_SECRET", SECRET));
    assert_has(&test().stdout, &["answered 204 No Content"]);
    assert_eq!(receiver.wait_for(1)[0].1["type"], "webhook.test");
    receiver.status.store(500, SeqCst);
    assert_eq!(test().status, Some(1));
    assert_eq!(folder.run(&["check", "--offline", "--strict"]).status, Some(0));
}

#[test]
fn mistakes_name_their_setting_and_no_secret() {
    let hook =
        |url: &str, secret: &str| format!("webhook = {{ url = '{url}', secret = '{secret}' }}");
    let (good, quota) = (hook("http://127.0.0.1/", SECRET), "limit = '9/month'");
    for (webhook, rule, cause) in [
        (String::new(), format!("{quota}, notify = '80%'"), "add [webhook]"),
        (good.clone(), format!("{quota}, notify = '101%'"), "from `1%` to `100%`"),
        (good.clone(), format!("{quota}, notify = 80"), "`80%`"),
        (good, "limit = '9/day', notify = '80%'".into(), "a fixed, calendar or total limit"),
        (hook("hidden.example", SECRET), quota.into(), "webhook.url"),
        (hook("http://127.0.0.1/", "whsec_hidden"), quota.into(), "24 to 64 bytes"),
    ] {
        let error = mistake(&format!("{webhook}\nrule = {{ {rule} }}"));
        assert!(error.contains(cause) && !error.contains("hidden"), "{error}");
    }
}
