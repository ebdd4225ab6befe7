//! Total limits, grants, and overrides that never end.

use serde_json::json;
use stipend_testkit::redis::{Cluster, Redis};
use stipend_testkit::{Database, wait_until};

use super::session::{Session, assert_has};
use super::{Instance, column};
use crate::manual::{page, toml_blocks};
use crate::support::{Folder, mistake, test_on_databases};

const USERS: &str = "users.list = [
    { id = '7', token = 'a', org = 'acme', since = '2024-01-17' },
    { id = '8', token = 'b', org = 'acme', since = '2024-01-17' },
]";

fn start(rules: &str) -> Instance {
    Instance::start(&format!("{USERS}\nrule = [{rules}]"))
}

test_on_databases!(keep_grants);

fn keep_grants(database: Database) {
    assert_grants_are_shared_and_kept(&database.url());
}

#[test]
#[ignore = "needs Redis"]
fn redis_keeps_grants_with_no_expiry() {
    let redis = Redis::start(&[]);
    assert_grants_are_shared_and_kept(&redis.url());
    assert_eq!(redis.run::<i64>("TTL stipend:{g:acme}:credit::t0"), -1);
    assert_grants_are_shared_and_kept(&Cluster::start(&[]).url());
}

fn assert_grants_are_shared_and_kept(url: &str) {
    let config = format!(
        "store = {{ url = '{url}', timeout = '60s' }}\n{USERS}
         rule = [{{ name = 'credit', by = 'user.org', limit = '0 total' }}, {{ name = 'quota', limit = '2/year' }}]"
    );
    let mut instances = [Instance::start(&config), Instance::start(&config)];
    let made: Vec<bool> = std::thread::scope(|scope| {
        let grant = |turn: usize| {
            let call = instances[turn % 2].admin("POST", "/v1/users/user.org=acme/grant");
            let call = call.body(r#"{"amount": 7, "once": "order-1"}"#);
            scope.spawn(move || call.send().json()["grant"]["repeated"] == false)
        };
        Vec::from_iter((0..6).map(grant)).into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(made.iter().filter(|&&is_new| is_new).count(), 1);
    instances[0].user(&["grant", "7", "3"]);
    assert_eq!(instances[1].get("/").bearer("a").passed(9), 5, "the quota of 2, and 3 more");

    instances.iter_mut().for_each(|instance| instance.server.process.stop("TERM"));
    let restarted = Instance::start(&config);
    restarted.user(&["grant", "user.org=acme", "7", "--once", "order-1"]);
    restarted.user(&["grant", "8", "50"]);
    assert_eq!(restarted.get("/").bearer("b").passed(9), 2, "what the organisation has left");
}

#[test]
fn the_manuals_prepaid_credit_is_granted_once_and_audited() {
    let text = page("docs/reference/credit.md");
    let instance = Instance::start(toml_blocks(&text).next().unwrap());
    let call = instance.get("/").bearer("a-token");
    let refusal = call.send();
    assert_eq!((refusal.status, refusal.header("retry-after")), (402, None));
    assert_has(&instance.user(&["show", "7"]), &["a lack of credit for user 7"]);

    let grant = |amount| instance.try_user(&["grant", "7", amount, "--once", "order-1"]);
    assert_has(&text, &[&grant("5000").stdout]);
    assert_has(&grant("5000").stdout, &["this one changed nothing"]);
    assert_has(&grant("6").stderr, &["the first grant with this name was of 5000"]);
    assert_eq!(call.send().quota(), (5000, 4999));
    assert_has(&instance.user(&["grant", "7", "-4997"]), &["Took back 4,997"]);
    assert_eq!(call.statuses(3), [200, 200, 402]);

    let audit = instance.show("7")["audit"].take();
    let grants = [
        json!({ "amount": -4997, "once": null, "repeated": false }),
        json!({ "amount": 5000, "once": "order-1", "repeated": false }),
    ];
    assert_eq!(column(&audit, "grant"), grants.each_ref());
}

#[test]
fn a_grant_tops_up_the_longest_period_in_the_users_own_calendar() {
    let instance = start("{ limit = '50/day fixed, 1/year', period_start = '{since}' }");
    let call = instance.get("/").bearer("a");
    assert_eq!(call.passed(3), 1);
    let end = call.send().number("retry-after");
    assert_has(&instance.user(&["grant", "7", "2"]), &["for the current period"]);
    assert_eq!(call.passed(5), 2);
    assert!(end.abs_diff(call.send().number("retry-after")) < 60);
    assert_eq!(column(&instance.show("7")["limits"], "limit"), [50, 3]);
}

#[test]
fn a_reset_refills_no_credit() {
    let instance =
        start("{ name = 'credit', limit = '3 total' }, { name = 'day', limit = '2/day' }");
    let call = instance.get("/").bearer("a");
    assert_eq!(call.passed(5), 2);
    assert_has(&instance.try_user(&["reset", "7"]).stderr, &["credit is never refilled"]);
    assert_eq!(call.passed(5), 1);
    assert_eq!(instance.try_user(&["reset", "7", "--rule", "credit"]).status, Some(2));
}

#[test]
fn a_grant_that_is_unclear_changes_nothing_and_says_why() {
    let instance = start(
        "{ name = 'a', limit = '0 total' }, { name = 'b', limit = '9/month' }, { name = 'c', limit = '9/day' }",
    );
    for (arguments, cause) in [
        ("7 5", "--rule: several rules could take it; name one of `a`, `b`"),
        ("7 5 --rule c", "a grant needs a total, fixed or calendar limit"),
        ("7 0 --rule a", "AMOUNT: write a whole number"),
        ("7 1000000000001 --rule a", "AMOUNT: write a whole number"),
        ("7 5 --rule a --once=", "--once: write 1 to 200 characters"),
        ("9 5 --rule a", "was not found"),
    ] {
        let run =
            instance.try_user(&Vec::from_iter(["grant"].into_iter().chain(arguments.split(' '))));
        assert_ne!(run.status, Some(0), "{arguments}");
        assert_has(&run.stderr, &[cause]);
    }
    assert_eq!(instance.admin("GET", "/v1/audit").send().json()["audit"], json!([]));

    let stated = Instance::start(
        "api.listen = '127.0.0.1:0'\nrule = { by = 'user', limit = '9/month', period_start = '{since}' }",
    );
    assert_has(&stated.try_user(&["grant", "7", "5"]).stderr, &["the period depends on"]);
}

#[test]
fn the_console_grants() {
    let instance =
        start("{ name = 'rate', limit = '9/s' }, { name = 'credit', limit = '0 total' }");
    let session = Session::begin(&instance);
    let grant = |amount| {
        session.submit("/users/7", &[("action", "grant"), ("rule", "credit"), ("amount", amount)]).1
    };
    assert_has(&session.page("/users/7"), &[r#"<input type="hidden" name="rule" value="credit">"#]);
    assert_has(&grant("many"), &[r#"id="grant-amount-help" class="error""#]);
    assert_has(
        &grant("1,500"),
        &["Granted 1,500 under rule credit", "<strong>1,500</strong> left"],
    );
}

#[test]
#[ignore = "needs Redis"]
fn in_an_outage_known_credit_is_spent_and_unknown_credit_is_not_called_empty() {
    let mut redis = Redis::start(&["appendonly yes", "appendfsync always"]);
    let config = format!("store.url = '{}'\n{USERS}\nrule.limit = '0 total'", redis.url());
    let (first, second) = (Instance::start(&config), Instance::start(&config));
    wait_until("the grant", || {
        first.try_user(&["grant", "7", "5", "--once", "1"]).status == Some(0)
    });
    redis.process.kill();
    assert_eq!(first.get("/").bearer("a").passed(2), 2);
    assert_eq!(second.get("/").bearer("a").status(), 503);
    assert_eq!(first.try_user(&["grant", "7", "5"]).status, Some(1));
    redis.restart();
    wait_until("the write-back", || second.show("7")["limits"][0]["remaining"] == 3);
}

#[test]
fn credit_is_a_quota_and_strangers_get_it_only_with_a_warning() {
    let check =
        |rule: &str| Folder::with_config(format!("{USERS}\nrule = {rule}")).run(&["check"]).stdout;
    assert_has(&check("{ limit = '9 total' }"), &["stipend.db", "anybody can get `9 total`"]);
    assert!(!check("{ limit = '9 total', anonymous = '0/s' }").contains("warning"));
    assert_has(&mistake("rule = { limit = '9 total', lockout = '1m' }"), &["and then refills"]);
}

#[test]
fn an_override_can_last_for_ever() {
    let folder = Folder::empty();
    let store =
        format!("store = {{ url = 'sqlite://{}/a.db', timeout = '60s' }}", folder.path().display());
    let config = format!("{store}\n{USERS}\nrule.limit = '2/day'");
    let done = Instance::start(&config).user(&["set", "7", "--limit", "0/s", "--for", "forever"]);
    assert_has(&done, &["for ever"]);

    let restarted = Instance::start(&config);
    let refusal = restarted.get("/").bearer("a").send();
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, None));
    assert_eq!(column(&restarted.show("7")["overrides"], "until"), [&json!(null)]);
    assert_has(&Session::begin(&restarted).page("/users/7"), &["Until it is removed"]);
    restarted.user(&["unset", "7"]);
    assert_eq!(restarted.get("/").bearer("a").status(), 200);
}
