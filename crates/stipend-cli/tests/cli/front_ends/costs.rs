//! Which rules take a stated cost, on the decision API, Envoy's service and in replay.

use serde_json::{Value, json};
use stipend_testkit::wait_until;

use super::api::Api;
use super::envoy_client::{Descriptor, ENVOY, EnvoyClient};
use super::peers::{Kind, Site};
use crate::support::{Call, Folder, mistake, port_after};

/// Each rule also has a path of its own, on which a peek shows what is left under it alone.
fn rules(calls: &str, tokens: &str) -> String {
    format!(
        "[[rule]]\nname = 'calls'\nby = 'user'\nlimit = '100/day'\nexcept = '/tokens'\n{calls}
         [[rule]]\nname = 'tokens'\nby = 'user'\nlimit = '100/day'\nexcept = '/calls'\ncost = 5\n{tokens}"
    )
}

const RULE_PATHS: [&str; 2] = ["/calls", "/tokens"];

fn spent(api: &Api) -> [u64; 2] {
    let peek = |path| api.check(json!({ "user": "7", "path": path, "peek": true }));
    RULE_PATHS.map(|path| 100 - peek(path).quota().1)
}

fn with(mut object: Value, more: &Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// The two rules' settings, the stated costs, and what each rule is then charged.
fn cases() -> Vec<(String, Value, [u64; 2])> {
    let (fixed, settles) = ("stated_cost = false", "settle = 'receipt'");
    vec![
        (rules("", ""), json!({ "cost": 40 }), [40, 40]),
        (rules("", settles), json!({ "cost": 40 }), [1, 40]),
        (rules(fixed, ""), json!({ "cost": 40 }), [1, 40]),
        (rules("", ""), json!({ "costs": { "tokens": 40 } }), [1, 40]),
        (rules("", ""), json!({ "cost": 2, "costs": { "tokens": 0 } }), [2, 0]),
        (rules("", settles), json!({ "cost": 40, "costs": { "calls": 3 } }), [3, 40]),
    ]
}

#[test]
fn a_check_and_a_settlement_charge_the_same_rules() {
    let request = json!({ "user": "7", "path": "/" });
    for (config, costs, charged) in cases() {
        let api = Api::start(&config);
        let first = api.check(with(request.clone(), &costs)).json();
        assert_eq!(spent(&api), charged, "{config} {costs}");
        api.settle(with(json!({ "receipt": first["receipt"] }), &costs));
        assert_eq!(spent(&api), charged, "the estimate was right: {config} {costs}");

        let second = api.check(&request).json();
        assert_eq!(api.settle(with(json!({ "receipt": second["receipt"] }), &costs)).status, 200);
        assert_eq!(spent(&api), charged.map(|cost| 2 * cost), "{config} {costs}");
    }
}

#[test]
fn envoy_charges_the_same_rules() {
    for (config, costs, charged) in cases() {
        let api = Api::start(&format!("{ENVOY}{config}"));
        let (envoy, request) = (EnvoyClient::of(&api.stipend), [("user", "7"), ("path", "/")]);
        let named = costs["costs"].as_object().and_then(|named| named.iter().next());
        let rule = named.map(|(rule, cost)| ([("rule", rule.as_str())], cost.as_u64()));
        let mut descriptors: Vec<Descriptor<'_>> = vec![(&request, costs["cost"].as_u64())];
        descriptors.extend(rule.iter().map(|(entries, hits)| (&entries[..], *hits)));
        envoy.ask(&descriptors).unwrap();
        assert_eq!(spent(&api), charged, "{config} {costs}");
    }
}

#[test]
fn replay_charges_the_same_rules() {
    for (config, costs, charged) in cases() {
        let settled = json!({ "true_cost": costs["cost"], "true_costs": costs["costs"] });
        for stated in [&costs, &settled] {
            let line = |path, more| with(json!({ "time": 1, "user": "7", "path": path }), more);
            let free = json!({ "costs": { "tokens": 0 } });
            let lines = [line("/", stated), line("/calls", &free), line("/tokens", &free)];
            let folder = Folder::with_config(&config);
            std::fs::write(folder.path().join("log"), lines.map(|it| format!("{it}\n")).concat())
                .unwrap();
            let run = folder.run(&["replay", "log", "--decisions"]);
            let left = |line| serde_json::from_str::<Value>(line).unwrap()["remaining"].take();
            let left: Vec<_> = run.stdout.lines().skip(1).map(left).collect();
            assert_eq!(left, [99 - charged[0], 100 - charged[1]], "{config} {stated}");
        }
    }
}

#[test]
fn a_cost_that_no_rule_can_take_is_an_error() {
    let api = Api::start(&rules("stated_cost = false", ""));
    let request = json!({ "user": "7", "path": "/" });
    let receipt = json!({ "receipt": api.check(&request).json()["receipt"] });
    for (costs, cause) in [
        (json!({ "token": 1 }), "no rule has that name"),
        (json!({ "calls": 1 }), "stated_cost = false"),
        (json!({ "tokens": -1 }), "`costs`: `tokens`: expected a whole number"),
    ] {
        let costs = json!({ "costs": costs });
        let (check, settle) = (with(request.clone(), &costs), with(receipt.clone(), &costs));
        for reply in [api.check(check), api.settle(settle)] {
            assert!(reply.status == 400 && reply.body.contains(cause), "{reply:?}");
        }
    }
    assert_eq!((spent(&api), api.settle(receipt).status), ([1, 5], 200));
    assert!(mistake(&rules("", "stated_cost = false\nsettle = 'receipt'")).contains("remove one"));
}

#[test]
fn an_unset_hits_addend_keeps_the_rules_cost() {
    for (hits, charged) in [(0, [1, 5]), (3, [3, 5]), (9, [9, 9])] {
        let api = Api::start(&format!("{ENVOY}{}", rules("", "")));
        let descriptors: [Descriptor<'_>; 2] =
            [(&[("user", "7")], None), (&[("path", "/")], Some(hits))];
        EnvoyClient::of(&api.stipend).ask(&descriptors).unwrap();
        assert_eq!(spent(&api), charged, "{hits}");
    }
}

#[test]
fn reported_usage_is_metered_as_a_cost_with_no_request() {
    let token = "correct-horse-battery";
    let admin = format!("admin = {{ listen = '127.0.0.1:0', token = '{token}' }}");
    let api = Api::start(&format!("{admin}\n{ENVOY}{}", rules("", "meter = true")));
    let envoy = EnvoyClient::of(&api.stipend);
    envoy.ask(&[(&[("user", "7"), ("path", "/")], None)]).unwrap();
    envoy.ask(&[(&[("user", "7"), ("path", "/"), ("report", "usage")], Some(60))]).unwrap();
    let port = port_after("admin API are at", &api.stipend.log()).unwrap();
    let row = &Call::new(port, "GET", "/v1/usage").bearer(token).send().json()["usage"][0];
    assert_eq!((&row["requests"], &row["cost"]), (&json!(1), &json!(spent(&api)[1])));
    assert_eq!(row["cost"], 65);
}

#[test]
fn reported_usage_above_what_is_left_becomes_a_debt() {
    for limit in ["100/day", "100/day strict", "100/year"] {
        let config = rules("stated_cost = false", "").replace("100/day", limit);
        let api = Api::start(&format!("{ENVOY}{config}"));
        let envoy = EnvoyClient::of(&api.stipend);
        let report =
            |hits| envoy.ask(&[(&[("user", "7"), ("path", "/"), ("report", "usage")], hits)]);
        report(Some(60)).unwrap();
        assert_eq!(spent(&api), [0, 60], "{limit}");
        report(Some(60)).unwrap();
        assert_eq!(
            api.check(json!({ "user": "7", "path": "/", "cost": 0 })).status,
            429,
            "{limit}"
        );
        assert!(report(None).unwrap_err().contains("needs a `hits_addend`"));
    }
}

#[test]
#[ignore = "needs Envoy"]
fn the_snippets_report_of_usage_works_in_envoy() {
    let config = "users.list = [{ id = '7', token = 'a' }]
        [[rule]]\nname = 'calls'\nlimit = '1000/day'\n[[rule]]\nname = 'tokens'\nlimit = '100/day'\ncost = 0";
    let site = Site::start_with(Kind::Envoy, config, None, |snippet, _| snippet.replace("#|", ""));
    let call = site.get("/").bearer("a");
    let using = |tokens| call.clone().header("Want-Header", &format!("X-Tokens-Used={tokens}"));
    assert_eq!(using(60).send().quota(), (100, 100));
    wait_until("the usage is charged", || call.send().quota() == (100, 40));
    assert_eq!(using(60).status(), 200);
    wait_until("the debt refuses", || call.status() == 429);
}
