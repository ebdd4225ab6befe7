//! `stipend user set`, `unset` and `reset`.

use serde_json::json;
use stipend_testkit::{free_port, wait_until};

use super::{Instance, TOKEN, TWO_A_DAY, column, with_admin};
use crate::support::{binary, run};

#[test]
fn a_boost_keeps_what_was_spent_and_every_change_is_audited() {
    let instance = Instance::start(TWO_A_DAY);
    let (seven, eight) = (instance.get("/").bearer("a"), instance.get("/").bearer("b"));
    assert_eq!(seven.passed(3), 2);

    let said = instance.user(&[
        "set",
        "7",
        "--limit",
        "5 per day",
        "--for",
        "48h",
        "--note",
        "ticket 4411",
    ]);
    assert_eq!(said, "User 7: Set 5/day under rule api for 2 days.\n");
    assert_eq!((seven.passed(6), eight.passed(6)), (3, 2));
    let table = instance.user(&["show", "7"]);
    for words in
        ["api   5/day     0  ", "an override", "had used up 2 per day", "by dana: ticket 4411"]
    {
        assert!(table.contains(words), "{table}");
    }

    instance.user(&["reset", "7"]);
    assert_eq!(seven.send().quota(), (5, 4));
    instance.user(&["unset", "7", "--author", "Sam"]);
    assert_eq!(seven.send().quota(), (2, 0));

    let account = instance.show("7");
    assert_eq!(column(&account["audit"], "action"), ["unset", "reset", "set"]);
    assert_eq!(column(&account["audit"], "author"), ["Sam", "dana", "dana"]);
    assert_eq!(instance.admin("GET", "/v1/audit").send().json()["audit"], account["audit"]);
    assert_eq!(instance.show("8")["audit"], json!([]));
}

#[test]
fn an_override_outranks_every_source_outlives_a_reload_and_expires() {
    let config = |limit| {
        format!(
            "users.list = {{ id = '7', token = 'a', plan = 'pro', own = 30 }}
             rule = {{ limit = '{limit}', plans.pro = '20/day', user_limit = '{{own}}/day' }}"
        )
    };
    let instance = Instance::start(&config("10/day"));
    let limit = || instance.get("/").bearer("a").send().quota().0;
    assert_eq!(limit(), 30);
    instance.user(&["set", "7", "--limit", "0/s"]);
    instance.rewrite(&with_admin(&config("11/day")));
    instance.wait_for_log("reloaded the configuration", 1);
    assert_eq!(instance.get("/").bearer("a").status(), 429);

    instance.user(&["set", "7", "--limit", "1000/h", "--for", "1s"]);
    wait_until("the override ends", || limit() == 30);
    assert_eq!(instance.show("7")["overrides"], json!([]));
}

#[test]
fn every_kind_of_key_can_be_shown_boosted_and_reset() {
    for (by, typed) in [
        ("'user'", "token=a"),
        ("'ip'", "127.0.0.1"),
        ("'user.org'", "user.org=a/b c"),
        ("'header:X-Key'", "header:x-key=hunter2"),
        ("'query:key'", "query:key=hunter2"),
        ("'global'", "global"),
        ("['user', 'host']", "user,host=7,api.test"),
    ] {
        let instance = Instance::start(&format!(
            "users.list = {{ id = '7', token = 'a', org = 'a/b c' }}
             rule = {{ by = {by}, limit = '1/day' }}"
        ));
        let call = instance.get("/?key=hunter2").bearer("a").header("X-Key", "hunter2");
        assert_eq!(call.passed(2), 1);
        let account = instance.show(typed);
        assert_eq!(account["limits"][0]["remaining"], 0, "{by}");
        assert_eq!(column(&account["refusals"], "count"), [1], "{by}");

        instance.user(&["set", typed, "--limit", "3/day"]);
        assert_eq!(call.passed(4), 2, "{by}");
        instance.user(&["reset", account["key"].as_str().unwrap()]);
        assert_eq!(call.passed(4), 3, "{by}");
        let said = instance.show(typed).to_string() + &instance.log();
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_user_named_like_an_address_is_not_that_address() {
    let instance = Instance::start(
        "users.list = { id = '127.0.0.1', token = 'a' }\nrule = { limit = '1/day' }",
    );
    instance.user(&["set", "127.0.0.1", "--limit", "3/day"]);
    instance.user(&["set", "ip=127.0.0.1", "--limit", "2/day"]);
    assert_eq!((instance.get("/").bearer("a").passed(5), instance.get("/").passed(5)), (3, 2));
}

#[test]
fn a_users_reset_leaves_what_they_share_with_others() {
    let instance = Instance::start(
        "users.list = { id = '7', token = 'a', org = 'acme' }
         rule = [{ name = 'api', limit = ['5/day', '9/week'] }, { name = 'org', by = 'user.org', limit = '3/day' }]",
    );
    assert_eq!(instance.get("/").bearer("a").passed(4), 3);
    instance.user(&["reset", "7"]);
    let limits = &instance.show("7")["limits"];
    assert_eq!(column(limits, "remaining"), [5, 9, 0]);
    assert_eq!(column(limits, "key"), ["user=7", "user=7", "user.org=acme"]);
    assert_eq!(instance.show("user.org=acme")["notices"], json!([]), "its limit is certain");
    assert!(instance.try_user(&["reset", "7", "--rule", "org"]).stderr.contains("user.org=acme"));
}

#[test]
fn a_mistake_is_explained_and_changes_nothing() {
    let instance = Instance::start(
        "users.list = { id = '7', token = 'a' }
         rule = [{ name = 'api', limit = '2/day' }, { name = 'burst', limit = '5/s' }]",
    );
    let note = "n".repeat(501);
    for (arguments, status, words) in [
        (&["set", "7", "--limit", "lots"][..], 2, "--limit: "),
        (&["set", "7", "--limit", "5/s", "--for", "48"], 2, "--for: "),
        (&["set", "7", "--limit", "5/s", "--for", "400d"], 2, "366 days"),
        (&["set", "7", "--limit", "5/s"], 2, "name one of `api`, `burst`"),
        (&["set", "7", "--limit", "5/s", "--rule", "apo"], 2, "use one of `api`, `burst`"),
        (&["reset", "7", "--note", &note], 2, "at most 500"),
        (&["show", "ip=nowhere"], 2, "not an address"),
        (&["show", "7", "--rule", "apo"], 2, "no rule named"),
        (&["show", "token=stranger"], 1, "no user has this token"),
        (&["unset", "7"], 1, "has no override"),
        (&["reset", "host=a.example"], 1, "no rule counts"),
    ] {
        let run = instance.try_user(arguments);
        assert_eq!(run.status, Some(status), "{arguments:?}: {}", run.stderr);
        assert!(run.stderr.contains(words), "{arguments:?}: {}", run.stderr);
    }
    assert_eq!(instance.admin("GET", "/v1/audit").send().json()["audit"], json!([]));
    assert_eq!(instance.admin("GET", "/v1/overrides").send().json()["overrides"], json!([]));
}

#[test]
fn the_command_says_what_is_wrong_with_its_way_to_the_server() {
    let instance = Instance::start(TWO_A_DAY);
    let (closed, front) = (free_port(), instance.port);
    for (url, token, status, words) in [
        (instance.url(), "", 2, "set STIPEND_ADMIN_TOKEN"),
        (instance.url(), "wrong", 1, "is not the admin token"),
        ("127.0.0.1:9090".to_owned(), TOKEN, 2, "as in `http://"),
        (format!("http://127.0.0.1:{closed}"), TOKEN, 1, "cannot reach"),
        (format!("http://127.0.0.1:{front}"), TOKEN, 1, "not as Stipend's admin API"),
    ] {
        let run = run(binary()
            .args(["user", "show", "7", "--admin", &url])
            .env("STIPEND_ADMIN_TOKEN", token));
        assert_eq!(run.status, Some(status), "{}", run.stderr);
        assert!(run.stderr.contains(words) && !run.stderr.contains(TOKEN), "{}", run.stderr);
    }
}
