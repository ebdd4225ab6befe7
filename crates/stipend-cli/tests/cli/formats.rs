//! What earlier versions stored still means the same. The fixtures are never edited, only added.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use stipend_testkit::redis::Redis;
use stipend_testkit::{Database, Engine};

use crate::support::{Call, Reply, Stipend, port_after, run, sql, test_on_databases};

test_on_databases!(opens_version_1, leaves_newer_tables_alone);

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/1").join(name)
}

fn fixture(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// Today's binary, on a store that an earlier one filled.
struct Upgraded {
    server: Stipend,
    receipts: Value,
}

impl Upgraded {
    fn start(store: &str, url: &str, more_config: &str) -> Self {
        let config = fixture("stipend.toml").replace("${STORE}", url) + more_config;
        let receipts = serde_json::from_str(&fixture(&format!("{store}-receipts.json"))).unwrap();
        Self { server: Stipend::start(&config), receipts }
    }

    fn on_database(database: &Database) -> Self {
        let store = match database.engine {
            Engine::Sqlite => "sqlite",
            Engine::Postgres => "postgres",
            Engine::MariaDb | Engine::MySql => "mysql",
        };
        sql(database, &fixture(&format!("{store}.sql")));
        Self::start(store, &database.url(), &fixture("user-table.toml"))
    }

    fn call(&self, listener: &str, method: &str, target: &str) -> Call {
        Call::new(port_after(listener, &self.server.log()).unwrap(), method, target)
    }

    fn decide(&self, path: &str, body: &Value) -> Reply {
        self.call("API listens on", "POST", path).body(body.to_string()).send()
    }

    fn settle(&self, receipt: &Value, cost: u64) -> Reply {
        self.decide("/v1/settle", &json!({ "receipt": receipt, "cost": cost }))
    }

    fn admin(&self, method: &str, target: &str) -> Call {
        self.call("admin API are at", method, target).bearer("correct-horse-battery")
    }

    /// These fields of each item of a list in the admin API's answer.
    fn listed(&self, target: &str, list: &str, fields: &[&str]) -> Value {
        let answer = self.admin("GET", target).send().json();
        let items = answer[list].as_array();
        let pick = |item: &Value| Value::from_iter(fields.iter().map(|&field| item[field].clone()));
        items.unwrap_or_else(|| panic!("{answer}")).iter().map(pick).collect()
    }

    fn assert_all_is_kept(&self) {
        self.assert_history_is_kept();
        self.assert_allowances_are_kept();
        self.assert_receipts_settle_once();
        self.assert_overrides_are_kept();
    }

    fn assert_allowances_are_kept(&self) {
        let of_7 = |path| json!({ "user": "7", "fields": { "since": "2020-03-31" }, "path": path });
        let in_parts = json!({
            "user": "7",
            "fields": { "org": "a,b\\c" },
            "headers": { "Host": "api.example", "X-Key": "k" },
            "path": "/parts?key=q",
        });
        for (request, spent) in [
            (of_7("/bucket"), 3),
            (of_7("/strict"), 3),
            (of_7("/fixed"), 3),
            (of_7("/month"), 3),
            (of_7("/columns"), 3),
            (json!({ "path": "/everybody" }), 3),
            (json!({ "user": "Zoë {1}:%", "path": "/bucket" }), 5),
            (json!({ "user": "x".repeat(300), "path": "/bucket" }), 6),
            (json!({ "ip": "192.0.2.1", "path": "/address" }), 2),
            (json!({ "ip": "2001:db8:0:ff::2", "path": "/address" }), 3),
            (json!({ "ip": "192.0.2.1", "path": "/bucket" }), 7),
            (in_parts, 8),
            (json!({ "user": "settled", "path": "/bucket" }), 4),
        ] {
            assert_eq!(self.decide("/v1/check", &request).quota(), (10, 9 - spent), "{request}");
        }
        let drained = json!({ "user": "9", "plan": "pro", "path": "/bucket" });
        let refusal = self.decide("/v1/check", &drained);
        assert_eq!((refusal.status, refusal.quota()), (429, (20, 0)));
    }

    fn assert_receipts_settle_once(&self) {
        // Of 10, the first took 6 and the second 2. The third holds one of two slots taken of 3.
        for (name, true_cost, remaining) in [("bucket", 2, 8), ("month", 5, 5), ("slot", 1, 2)] {
            let settled = self.settle(&self.receipts[name], true_cost);
            assert_eq!(settled.json()["remaining"], remaining, "{name}: {}", settled.body);
            assert_eq!(self.settle(&self.receipts[name], 0).status, 409, "{name}");
        }
        assert_eq!(self.settle(&self.receipts["settled"], 0).status, 409);
    }

    fn assert_history_is_kept(&self) {
        let fields = ["rule", "count", "limit_text", "source", "plan", "shadow", "route", "cost"];
        let mut refusals = self.listed("/v1/users/9", "refusals", &fields);
        refusals.as_array_mut().unwrap().sort_by_key(Value::to_string);
        assert_eq!(
            refusals,
            json!([
                ["bucket", 2, "20/day", "plan", "pro", false, "GET /bucket", 20],
                ["trial", 2, "1/day", "default", "pro", true, "GET /trial", 1],
            ])
        );
        let minutes = self.listed("/v1/users/9", "refusals", &["minute"]);
        assert!(minutes[0][0].as_str().unwrap().starts_with("2200-01-15T12:0"), "{minutes}");
        assert_eq!(
            self.listed("/v1/status", "most_refused", &["key", "rule", "count"]),
            json!([["user=9", "bucket", 2]])
        );

        let fields = ["action", "key", "rules", "limit", "seconds", "note", "author"];
        let changes = [
            json!(["reset", "user=10", ["fixed"], null, null, "", ""]),
            json!(["unset", "user=8", ["strict"], "unlimited", null, "", ""]),
            json!(["set", "user=8", ["strict"], "unlimited", 86_400, "", ""]),
            json!(["set", "user=8", ["bucket"], "50/day", 172_800, "Präsentation", "support"]),
        ];
        assert_eq!(self.listed("/v1/audit", "audit", &fields), json!(changes));
        assert_eq!(self.listed("/v1/users/8", "audit", &fields), json!(changes[1..]));
    }

    fn assert_overrides_are_kept(&self) {
        let overrides =
            || self.listed("/v1/overrides", "overrides", &["key", "rule", "limit", "note"]);
        let limit = || self.decide("/v1/check", &json!({ "user": "8", "path": "/bucket" })).quota();
        assert_eq!(overrides(), json!([["user=8", "bucket", "50/day", "Präsentation"]]));
        assert_eq!(limit(), (50, 49));

        // Removing it needs the key that it was stored under.
        assert_eq!(self.admin("POST", "/v1/users/8/unset").body("").status(), 200);
        assert_eq!((overrides(), limit()), (json!([]), (10, 8)));
    }
}

fn opens_version_1(database: Database) {
    Upgraded::on_database(&database).assert_all_is_kept();
    assert_eq!(sql(&database, "SELECT allowance FROM people"), ["6"]);
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn redis_and_valkey_open_version_1() {
    for server in [Redis::start(&[]), Redis::start_valkey(&[])] {
        let commands = File::open(path("redis.txt")).unwrap();
        let port = server.port.to_string();
        let loaded = run(Command::new("redis-cli").args(["-p", &port]).stdin(commands));
        assert!(loaded.status == Some(0) && !loaded.stdout.contains("ERR"), "{}", loaded.stdout);
        let upgraded = Upgraded::start("redis", &server.url(), "");
        upgraded.assert_all_is_kept();

        // This fixture has no source of users, so it counted a token. That needs an upgrade step.
        let rule = "rule = { name = 'bucket', by = 'token', limit = '10/day' }";
        let config = format!("api.listen = '127.0.0.1:0'\nstore.url = '{}'\n{rule}", server.url());
        let by_token = Upgraded { server: Stipend::start(&config), ..upgraded };
        assert_eq!(by_token.decide("/v1/check", &json!({ "token": "a token" })).quota(), (10, 5));
    }
}

/// No decision comes between, so only the change itself can notice the new version.
fn leaves_newer_tables_alone(database: Database) {
    let upgraded = Upgraded::on_database(&database);
    let records = || sql(&database, "SELECT count(*), sum(expires_at) FROM stipend_records");
    let before = records();
    sql(&database, "UPDATE stipend_schema SET version = 2");

    let refusal = upgraded.admin("POST", "/v1/users/8/unset").body("").send();
    assert!(refusal.status == 503 && refusal.body.contains("a newer Stipend"), "{refusal:?}");
    assert_eq!(records(), before);
}

#[test]
fn credit_usage_blocks_and_events_of_set_2_open() {
    let (database, fixture) =
        (Database::start(Engine::Sqlite), |it| fixture(&format!("../2/{it}")));
    sql(&database, &fixture("sqlite.sql"));
    let config = (fixture("stipend.toml").replace("${STORE}", &database.url()))
        .replace("${RECEIVER}", &format!("http://127.0.0.1:{}", stipend_testkit::free_port()));
    let receipts = serde_json::from_str(&fixture("sqlite-receipts.json")).unwrap();
    let upgraded = Upgraded { server: Stipend::start(&config), receipts };

    // User 7 has one request in a segment, and one in the journal, which the receipt corrects.
    let usage = || upgraded.listed("/v1/usage", "usage", &["key", "from", "requests", "cost"]);
    let hour = "2200-01-15T12:00:00Z";
    assert_eq!(usage(), json!([["user=7", hour, 2, 7], ["user=Zoë %", hour, 1, 9]]));
    assert_eq!(upgraded.settle(&upgraded.receipts["month"], 6).status, 200);
    assert_eq!(usage()[0], json!(["user=7", hour, 2, 9]));

    let order = r#"{"rule": "credit", "amount": 10, "once": "order-1"}"#;
    let granted = upgraded.admin("POST", "/v1/users/7/grant").body(order).send();
    assert_eq!(granted.json()["grant"]["repeated"], true);
    let check = |user, path| upgraded.decide("/v1/check", &json!({ "user": user, "path": path }));
    assert_eq!(check("7", "/credit").quota(), (10, 1));
    assert_eq!(check("7", "/month").quota(), (15, 5));
    assert_eq!(check("8", "/month").quota(), (50, 49));
    assert_eq!(check("9", "/month").json()["rule"], "stipend:block");

    // The event of 80% still waits, and that of 50% is not made again.
    stipend_testkit::wait_until("one event waits", || {
        let webhook = &upgraded.admin("GET", "/v1/status").send().json()["webhook"];
        assert_eq!(webhook["failed"], 0);
        webhook["pending"] == 1 && webhook["last_error"].is_string()
    });
}

#[test]
fn a_newer_record_is_passed_over_and_kept() {
    let database = Database::start(Engine::Sqlite);
    let upgraded = Upgraded::on_database(&database);
    sql(&database, "UPDATE stipend_records SET value = CAST(replace(value, 'v1', 'v2') AS BLOB)");

    let order = r#"{"rule": "fixed", "limit": "5/day"}"#;
    assert_eq!(upgraded.admin("POST", "/v1/users/8/set").body(order).status(), 200);
    assert_eq!(upgraded.listed("/v1/users/8", "overrides", &["rule"]), json!([["fixed"]]));
    assert_eq!(upgraded.listed("/v1/users/8", "audit", &["rules"]), json!([[["fixed"]]]));
    let newer = "SELECT CAST(list AS TEXT), count(*) FROM stipend_records
                 WHERE CAST(value AS TEXT) LIKE '{_v2%' AND CAST(list AS TEXT) IN ('audit', 'overrides')
                 GROUP BY 1";
    assert_eq!(sql(&database, newer), ["audit|4", "overrides|1"]);
    upgraded.server.wait_for_log("a newer Stipend wrote them", 1);
    assert_eq!(upgraded.server.log().matches("a newer Stipend wrote them").count(), 1);
}

#[test]
fn a_newer_receipt_is_refused_and_not_used_up() {
    let database = Database::start(Engine::Sqlite);
    let upgraded = Upgraded::on_database(&database);
    let receipt = &upgraded.receipts["bucket"];
    let signed = URL_SAFE_NO_PAD.decode(receipt.as_str().unwrap()).unwrap();
    let text = signed.split_last_chunk::<32>().unwrap().0;

    // Each of the first two lines starts with a version.
    for version_at in [0, 1 + text.iter().position(|&byte| byte == b'\n').unwrap()] {
        let mut newer = text.to_vec();
        newer[version_at] = b'9';
        let signer = Hmac::<Sha256>::new_from_slice(b"the key of these receipts").unwrap();
        newer.extend(signer.chain_update(&newer).finalize().into_bytes());
        let refusal = upgraded.settle(&URL_SAFE_NO_PAD.encode(newer).into(), 0);
        assert!(refusal.status == 400 && refusal.body.contains("another version"), "{refusal:?}");
    }
    assert_eq!(upgraded.settle(receipt, 2).json()["remaining"], 8);
}
