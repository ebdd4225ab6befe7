//! `meter = true`, `stipend usage` and `GET /v1/usage`.

use serde_json::{Value, json};
use stipend_testkit::{Database, Engine, free_port, redis, wait_until};

use super::session::{Session, assert_has};
use super::{Instance, TOKEN, column};
use crate::support::{Call, Folder, Upstream, mistake, port_after};

const USERS: &str =
    "users.list = [{ id = '7', token = 'a' }, { id = '8', token = 'b', plan = 'pro' }]";
const API: &str = "api.listen = '127.0.0.1:0'";

impl Instance {
    /// Each row as `KEY RULE REQUESTS COST`.
    #[track_caller]
    fn usage(&self, flags: &[&str]) -> Vec<String> {
        let printed = self.command(&[&["usage", "--json"], flags].concat());
        let report: Value = serde_json::from_str(&printed).unwrap();
        let show = |row: &Value| {
            let [key, rule] = ["key", "rule"].map(|name| row[name].as_str().unwrap());
            format!("{key} {rule} {} {}", row["requests"], row["cost"])
        };
        report["usage"].as_array().unwrap().iter().map(show).collect()
    }

    fn wait_for_usage(&self, rows: &[&str]) {
        wait_until(&format!("the usage is {rows:?}"), || self.usage(&[]) == rows);
    }

    fn decide(&self, call: &str, body: Value) -> Value {
        let port = port_after("decision API", &self.log()).unwrap();
        let call = Call::new(port, "POST", &format!("/v1/{call}"));
        let reply = call.header("Content-Type", "application/json").body(body.to_string()).send();
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }
}

#[test]
fn the_proxy_meters_the_settled_cost_of_what_it_admits_on_every_plan() {
    let upstream = Upstream::start();
    let instance = Instance::start(&format!(
        "upstream = '{}'\n{USERS}
         [[rule]]\nname = 'api'\nlimit = '50/month'\nplans.pro = 'unlimited'\ncost = 10
         settle = 'header:X-Cost'\nrefund = '5xx'\nmeter = true
         [[rule]]\nname = 'body'\nlimit = 'unlimited'\nonly = '/body'\nsettle = 'body:n'\nmeter = true
         [[rule]]\nname = 'trial'\nlimit = '1/day'\nonly = '/'\nshadow = true\nmeter = true
         [[rule]]\nname = 'unmetered'\nlimit = '100/day'",
        upstream.url()
    ));
    for token in ["a", "b"] {
        let call = instance.get("/").bearer(token);
        assert_eq!(call.clone().header("Want-Status", "500").status(), 500);
        assert_eq!(call.clone().header("Want-Header", "X-Cost=0").status(), 200);
        assert_eq!(call.clone().header("Want-Header", "X-Cost=35").status(), 200);
        assert_eq!(call.passed(3), if token == "a" { 1 } else { 3 });
    }
    assert_eq!(instance.call("POST", "/body").bearer("b").body(r#"{"n": 42}"#).status(), 200);
    instance.wait_for_usage(&[
        "user=7 api 3 45",
        "user=7 trial 4 4",
        "user=8 api 6 75",
        "user=8 body 1 42",
        "user=8 trial 6 6",
    ]);
    assert_eq!(instance.show("7")["limits"][0]["remaining"], 5);
}

#[test]
fn a_request_that_never_reached_the_upstream_adds_nothing() {
    let rule = "rule = { limit = '9/month', by = 'global', meter = true }";
    let instance =
        Instance::start(&format!("upstream = 'http://127.0.0.1:{}'\n{rule}", free_port()));
    assert_eq!(instance.get("/").status(), 502);
    assert!(instance.command(&["usage"]).starts_with("No usage was found."));
    assert!(instance.usage(&[]).is_empty());
}

#[test]
fn another_instance_settles_or_refunds_a_receipt_and_a_crash_then_leaves_no_estimate() {
    let database = Database::start(Engine::Sqlite);
    let config = format!(
        "{API}\napi.secret = '{TOKEN}'\nstore = {{ url = '{}', timeout = '30s' }}
         rule = {{ name = 'api', limit = '1000/month', plans.pro = 'unlimited', refund = '5xx', meter = true }}",
        database.url()
    );
    let (first, mut second) = (Instance::start(&config), Instance::start(&config));
    let mut receipts = Vec::new();
    for (user, plan) in [("7", "free"), ("8 %x", "pro")] {
        let check = json!({ "user": user, "plan": plan, "cost": 200 });
        receipts.extend([(); 4].map(|()| first.decide("check", check.clone())["receipt"].clone()));
    }
    first.wait_for_usage(&["user=7 api 4 800", "user=8 %x api 4 800"]);
    for own in receipts.chunks(4) {
        second.decide("settle", json!({ "receipt": own[0], "cost": 250 }));
        second.decide("settle", json!({ "receipt": own[1], "status": 503 }));
        second.decide("settle", json!({ "receipt": own[2], "cost": 42 }));
    }
    second.server.process.kill();
    assert_eq!(first.usage(&[]), ["user=7 api 3 492", "user=8 %x api 3 492"]);
    assert_eq!(
        first.decide("check", json!({ "user": "7", "peek": true }))["remaining"],
        1000 - 492
    );
}

#[test]
fn a_report_is_filtered_paged_and_printed_in_each_form() {
    let instance = Instance::start(&format!(
        "{API}\nrule = [{{ name = 'api', stored_as = 'old', limit = 'unlimited', meter = true }},
                 {{ name = '-x', only = '/x', limit = 'unlimited', meter = true }}]"
    ));
    for (user, path) in [("1", "/"), ("10", "/"), ("2", "/"), ("=1+1;=2,\"", "/x")] {
        instance.decide("check", json!({ "user": user, "path": path, "cost": 1500 }));
    }
    assert_eq!(instance.usage(&["--user", "1"]), ["user=1 api 1 1500"]);
    assert_eq!(instance.usage(&["--rule", "api", "--per", "period", "--from", "now"]).len(), 4);
    assert!(instance.usage(&["--to", "2020-01"]).is_empty());
    let table = instance.command(&["usage"]);
    assert!(table.starts_with("KEY ") && table.ends_with("  1  1,500\n"), "{table}");

    let csv = instance.command(&["usage", "--csv", "--per", "day"]);
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!((lines.len(), lines[0]), (6, "key,rule,from,to,requests,cost"));
    assert!(lines[4].starts_with(r#""user==1+1;=2,""",'-x,20"#), "{csv}");
    assert_eq!(instance.admin("GET", "/v1/usage?format=csv&per=day&limit=1").send().body, csv);

    let page = instance.admin("GET", "/v1/usage?limit=1&after=user%3D1").send().json();
    assert_eq!(
        (column(&page["usage"], "key"), &page["next"]),
        (vec![&json!("user=10")], &json!("user=10"))
    );
    assert_eq!(instance.visit("GET", "/v1/usage").status(), 401);
    for (query, field) in [
        ("from=yesterday", "from"),
        ("from=2026-02&to=2026-01-31", "to"),
        ("per=week", "per"),
        ("rule=apj", "rule"),
        ("limit=0", "limit"),
        ("format=xml", "format"),
        ("form=2026-01", "query"),
        ("per=day&per=hour", "query"),
    ] {
        let reply = instance.admin("GET", &format!("/v1/usage?{query}")).send();
        assert_eq!((reply.status, &reply.json()["field"]), (400, &json!(field)), "{query}");
    }
    let run = instance.try_command(&["usage", "--csv", "--from", "soon"]);
    assert_eq!((run.status, &*run.stdout), (Some(2), ""));
    assert!(run.stderr.contains("--from: write `now`"), "{}", run.stderr);
}

#[test]
fn invented_keys_past_the_limit_are_added_up_and_users_keep_their_own() {
    let instance = Instance::start(&format!(
        "{API}\nusage.max_unverified_keys = 2\nrule = {{ name = 'api', limit = 'unlimited', meter = true }}"
    ));
    let check =
        |host| instance.decide("check", json!({ "ip": format!("192.0.2.{host}"), "cost": 5 }));
    let receipts = [1, 2, 3, 1, 4].map(|host| check(host)["receipt"].clone());
    instance.decide("settle", json!({ "receipt": receipts[4], "cost": 1 }));
    instance.decide("check", json!({ "user": "7" }));
    let rows = ["ip=192.0.2.1 api 2 10", "ip=192.0.2.2 api 1 5", "other api 2 6", "user=7 api 1 1"];
    assert_eq!(instance.usage(&[]), rows);
    assert_eq!(instance.metric("stipend_usage_unattributed_total"), 2.0);
}

#[test]
fn a_reload_starts_metering_and_callers_read_their_own_period() {
    let config = format!("usage_path = '/me'\n{USERS}\n[[rule]]\nlimit = 'unlimited'\ncost = 3\n");
    let mut instance = Instance::start(&config);
    assert_eq!(instance.get("/").bearer("a").passed(1), 1);
    assert_eq!(instance.get("/me").bearer("a").send().json().get("usage"), None);
    instance.rewrite(&super::with_admin(&(config + "meter = true")));
    instance.server.process.signal("HUP");
    instance.wait_for_log("reloaded the configuration", 1);

    assert_eq!(instance.get("/").bearer("a").passed(2), 2);
    let own = |token| instance.get("/me").bearer(token).send().json()["usage"][0].clone();
    wait_until("the usage shows", || own("a")["cost"] == 6);
    assert_eq!((&own("a")["requests"], &own("b")["requests"]), (&json!(2), &json!(0)));
    assert!(own("b")["from"].as_str().unwrap().ends_with("-01T00:00:00Z"));
}

#[test]
fn the_console_charts_a_keys_usage_and_lists_who_is_near_their_quota() {
    let instance = Instance::start(&format!(
        "{API}\nrule = {{ name = 'api', limit = '1000/month', plans.pro = 'unlimited', meter = true }}"
    ));
    for (user, plan, cost) in [("<b>", "free", 900), ("low", "free", 700), ("8", "pro", 1234)] {
        instance.decide("check", json!({ "user": user, "plan": plan, "cost": cost }));
    }
    let session = Session::begin(&instance);
    wait_until("the overview lists a key", || session.page("/").contains("900 of 1,000"));
    let overview = session.page("/");
    assert_has(&overview, &["Near their quota", "90.0%"]);
    assert!(!overview.contains("<b>") && !overview.contains("700 of"), "{overview}");
    wait_until("the page has the usage", || {
        session.page("/users/8").contains("1 request, cost 1,234")
    });
    let page = session.page("/users/8");
    assert_has(&page, &[r#"<g transform="translate(29.1 100)"#]);
    assert!(!page.contains("Never seen"), "{page}");
}

/// One request is still open when the time for stopping runs out.
fn a_stop_loses_nothing(store: &str) {
    let upstream = Upstream::start();
    let config = format!(
        "upstream = '{}'\nshutdown.timeout = '1s'\nstore = {{ url = '{store}', timeout = '30s' }}
         rule = {{ limit = '9/month', by = 'global', meter = true }}",
        upstream.url()
    );
    let mut instance = Instance::start(&config);
    assert_eq!(instance.get("/").passed(2), 2);
    let _open = instance.get("/").header("Want-Hold", "1").open();
    upstream.wait_for_requests(3);
    instance.server.process.stop("TERM");
    assert_eq!(Instance::start(&config).usage(&[]), ["global default 3 3"], "{}", instance.log());
}

#[test]
fn a_stop_loses_nothing_in_sqlite() {
    a_stop_loses_nothing(&Database::start(Engine::Sqlite).url());
}

#[test]
#[ignore = "needs Redis, PostgreSQL and MariaDB"]
fn a_stop_loses_nothing_on_a_server() {
    a_stop_loses_nothing(&redis::Redis::start(&[]).url());
    a_stop_loses_nothing(&Database::start(Engine::Postgres).url());
    a_stop_loses_nothing(&Database::start(Engine::MariaDb).url());
}

#[test]
#[ignore = "needs Redis"]
fn a_metered_request_makes_no_round_trip() {
    let mut redis = redis::Redis::start(&[]);
    let rule = "rule = { limit = 'unlimited', by = 'global', meter = true }";
    let instance =
        Instance::start(&format!("store = {{ url = '{}', timeout = '10m' }}\n{rule}", redis.url()));
    redis.process.freeze();
    assert_eq!(instance.get("/").passed(50), 50);
    redis.process.thaw();
    wait_until("the store answers", || instance.admin("GET", "/v1/usage").status() == 200);
    instance.wait_for_usage(&["global default 50 50"]);
}

#[test]
fn metering_counts_as_a_quota_and_its_settings_are_checked() {
    let rule = "rule = { limit = '1/s', meter = true, timezone = 'Asia/Kolkata' }";
    let described = Folder::with_config(rule).run(&["check"]).stdout;
    assert!(
        described.contains("stipend.db, for allowances") && described.contains("meter"),
        "{described}"
    );
    for (setting, cause) in [
        ("retention = '1h'", "1 to 2557 days"),
        ("retention = '3000d'", "1 to 2557 days"),
        ("hourly = '500d'", "longer than `usage.retention`"),
        ("max_unverified_keys = 99_000_000", "at most 10000000"),
    ] {
        assert!(mistake(&format!("{rule}\nusage.{setting}")).contains(cause), "{setting}");
    }
    let unused = Folder::with_config("rule.limit = '1/s'\nusage.retention = '9d'").run(&["check"]);
    assert!((unused.stdout + &unused.stderr).contains("[usage] needs a rule with `meter = true`"));
}
