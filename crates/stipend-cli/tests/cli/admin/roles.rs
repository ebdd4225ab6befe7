//! Accounts, and what each role may do on every route.

use std::collections::BTreeSet;

use serde_json::json;

use super::session::{Session, assert_has, sign_in};
use super::{Instance, TOKEN, TWO_A_DAY, column};
use crate::support::mistake;

/// From the least to the most.
const ROLES: [&str; 4] = ["metrics", "viewer", "support", "admin"];

/// Each with the lowest role that may do it.
const ACTIONS: [(&str, &str); 7] = [
    ("set", "support"),
    ("unset", "support"),
    ("reset", "support"),
    ("block", "support"),
    ("unblock", "support"),
    ("refresh", "admin"),
    ("grant", "admin"),
];

/// The method, the route and the lowest role, for all but those that take an action.
const CALLS: [(&str, &str, &str); 11] = [
    ("GET", "/metrics", "metrics"),
    ("GET", "/openapi.json", "viewer"),
    ("GET", "/v1/users/{user}", "viewer"),
    ("POST", "/v1/lookup", "viewer"),
    ("GET", "/v1/overrides", "viewer"),
    ("GET", "/v1/blocks", "viewer"),
    ("GET", "/v1/audit", "viewer"),
    ("GET", "/v1/usage", "viewer"),
    ("GET", "/v1/status", "viewer"),
    ("GET", "/v1/rules", "viewer"),
    ("GET", "/v1/{*rest}", "viewer"),
];
const PAGES: [&str; 6] = ["/", "/live", "/rules", "/changes", "/find", "/users/{user}"];

fn token(role: &str) -> String {
    format!("{role}-{TOKEN}")
}

fn config(roles: &[&str]) -> String {
    let account = |role: &&str| {
        format!("{{ name = '{role}-desk', token = '{}', role = '{role}' }}", token(role))
    };
    let accounts = roles.iter().map(account).collect::<Vec<_>>().join(", ");
    let rules = TWO_A_DAY.replace("2/day", "2/year");
    format!(
        "admin = {{ listen = '127.0.0.1:0', token = '{TOKEN}', accounts = [{accounts}] }}\n{rules}"
    )
}

fn may(role: &str, lowest: &str) -> bool {
    ROLES.iter().position(|it| *it == role) >= ROLES.iter().position(|it| *it == lowest)
}

fn changes(instance: &Instance) -> usize {
    instance.admin("GET", "/v1/users/7").send().json()["audit"].as_array().unwrap().len()
}

#[test]
fn the_tests_below_know_every_route_and_action() {
    let sources = [
        include_str!("../../../src/frontends/admin/mod.rs"),
        include_str!("../../../src/frontends/admin/api.rs"),
        include_str!("../../../src/frontends/admin/console/mod.rs"),
    ];
    let routes = sources.iter().flat_map(|source| source.split(".route(").skip(1));
    let routes: BTreeSet<_> = routes.map(|rest| rest.split('"').nth(1).unwrap()).collect();
    let forms = ["/v1/users/{user}/{action}", "/block", "/sign-out"];
    let open = ["/sign-in", "/console.css", "/console.js", "/icon.svg"];
    let known = CALLS.iter().map(|call| call.1).chain(PAGES).chain(forms).chain(open);
    assert_eq!(routes, known.collect());

    let document = Instance::start(TWO_A_DAY).admin("GET", "/openapi.json").send().json();
    assert_eq!(document["components"]["schemas"]["Action"]["enum"], json!(ACTIONS.map(|it| it.0)));
}

#[test]
fn every_call_admits_exactly_the_roles_that_may_make_it() {
    let instance = Instance::start_as_written(&config(&ROLES));
    for role in ROLES {
        for (method, route, lowest) in CALLS {
            let target = route.replace("{user}", "7").replace("{*rest}", "nothing");
            let call = instance.visit(method, &target).body(r#"{"text": "7"}"#);
            assert_eq!(call.status(), 401, "{route}");
            let admitted = if target == "/v1/nothing" { 404 } else { 200 };
            let expected = if may(role, lowest) { admitted } else { 403 };
            assert_eq!(call.bearer(&token(role)).status(), expected, "{role} {route}");
        }
        for (action, lowest) in ACTIONS {
            let (before, is_allowed) = (changes(&instance), may(role, lowest));
            let call =
                instance.visit("POST", &format!("/v1/users/7/{action}")).bearer(&token(role));
            let body = match action {
                "set" => r#"{"limit": "9/day"}"#,
                "grant" => r#"{"amount": 9}"#,
                _ => "",
            };
            let status = call.body(body).status();
            let expected = (if is_allowed { 200 } else { 403 }, before + usize::from(is_allowed));
            assert_eq!((status, changes(&instance)), expected, "{role} {action}");
        }
    }
    let refused = instance.try_as(&token("viewer"), &["user", "reset", "7"]);
    assert_eq!(refused.status, Some(1));
    assert_has(
        &refused.stderr,
        &["viewer-desk has the role `viewer`, and `reset` needs `support`"],
    );
}

#[test]
fn every_page_and_form_admits_exactly_the_roles_that_may_use_it() {
    let instance = Instance::start_as_written(&config(&ROLES));
    let refused = sign_in(&instance, &[("token", &token("metrics"))]);
    assert_eq!((refused.status, refused.header("set-cookie")), (403, None));
    for role in &ROLES[1..] {
        let session = Session::with_token(&instance, &token(role));
        for page in PAGES.map(|route| route.replace("{user}", "7")) {
            assert_eq!(instance.visit("GET", &page).bearer(&token(role)).status(), 401, "{page}");
            let expected = if page == "/find" { 303 } else { 200 };
            assert_eq!(session.call("GET", &page).status(), expected, "{role} {page}");
        }
        assert_eq!(session.submit("/find", &[("text", "7")]).0, "/users/user=7");
        session.submit("/changes", &[("action", "filter"), ("text", "7")]);
        for page in ["/users/7", "/changes"] {
            assert_eq!(session.page(page).contains(r#"value="block""#), may(role, "support"));
        }
        assert_eq!(session.page("/users/7").contains(r#"value="grant""#), may(role, "admin"));
        for target in ["/users/7", "/block"] {
            for (action, lowest) in ACTIONS {
                let (before, is_allowed) = (changes(&instance), may(role, lowest));
                let limit = if action == "set" { "9/day" } else { "" };
                let amount = if action == "grant" { "9" } else { "" };
                let fields =
                    [("action", action), ("user", "7"), ("limit", limit), ("amount", amount)];
                let status = session.post(target, &fields).status();
                let expected =
                    (if is_allowed { 303 } else { 403 }, before + usize::from(is_allowed));
                assert_eq!((status, changes(&instance)), expected, "{role} {target} {action}");
            }
        }
        assert_eq!(session.post("/sign-out", &[]).status(), 303);
    }
}

#[test]
fn every_change_override_and_block_has_an_author_who_cannot_be_another_account() {
    let instance = Instance::start_as_written(&config(&ROLES));
    for (token, stated, author, on_behalf_of) in [
        (token("support"), "", "support-desk", None),
        (token("support"), "admin-desk", "support-desk", Some("admin-desk")),
        (TOKEN.into(), "", "admin", None),
        (TOKEN.into(), "Sam", "Sam", None),
        (TOKEN.into(), "Support-Desk", "admin", Some("Support-Desk")),
    ] {
        let post = |action, body: serde_json::Value| {
            let call = instance.visit("POST", &format!("/v1/users/7/{action}")).bearer(&token);
            call.body(body.to_string()).send().json()
        };
        let change = post("set", json!({ "limit": "9/day", "author": stated }));
        assert_eq!(
            [&change["author"], &change["on_behalf_of"]],
            [&json!(author), &json!(on_behalf_of)]
        );
        post("block", json!({ "author": stated }));
        let account = instance.show("7");
        assert_eq!(column(&account["overrides"], "author"), [author]);
        assert_eq!(column(&account["blocks"], "author"), [author]);
    }
    let session = Session::with_token(&instance, &token("support"));
    session.submit("/users/8", &[("action", "set"), ("limit", "9/day")]);
    assert_has(&session.page("/changes"), &["· <bdi>support-desk</bdi></p>"]);
}

#[test]
fn removing_or_changing_an_account_ends_its_sign_ins_for_good() {
    let instance = Instance::start_as_written(&config(&ROLES));
    let sessions =
        ["viewer", "support", "admin"].map(|role| Session::with_token(&instance, &token(role)));
    instance.rewrite(&config(&["viewer", "admin"]).replace("role = 'admin'", "role = 'viewer'"));
    instance.wait_for_log("reloaded the configuration", 1);
    assert_eq!(instance.visit("GET", "/v1/rules").bearer(&token("support")).status(), 401);
    assert_eq!(instance.visit("POST", "/v1/users/7/reset").bearer(&token("admin")).status(), 403);

    instance.rewrite(&config(&ROLES));
    instance.wait_for_log("reloaded the configuration", 2);
    assert_eq!(sessions.map(|session| session.call("GET", "/").status()), [200, 401, 401]);
}

#[test]
fn an_accounts_token_is_limited_against_guessing_and_needs_no_admin_token() {
    let instance =
        Instance::start_as_written(&config(&ROLES).replace(&format!("token = '{TOKEN}', "), ""));
    let call = |token: &str| instance.visit("GET", "/metrics").bearer(token);
    assert_eq!([call(TOKEN).status(), call(&token("metrics")).status()], [401, 200]);
    // A guess is earned back every six seconds, which a slow machine may take between two calls.
    assert!(
        (0..30).any(|_| call("a-guess").status() == 429 && call(&token("admin")).status() == 429)
    );
}

#[test]
fn a_wrong_account_is_a_mistake_with_its_place_and_without_its_token() {
    let other = "another-secret-token";
    for (account, cause) in [
        (format!("name = 'b', token = '{other}', role = 'root'"), "a role is `metrics`"),
        (format!("name = 'b', token = '{other}'"), "`role`"),
        ("name = 'b', token = 'secret', role = 'admin'".into(), "16 or more"),
        (format!("name = ' ', token = '{other}', role = 'admin'"), "1 to 100"),
        (format!("name = 'Admin', token = '{other}', role = 'admin'"), "admin.token has this name"),
        (format!("name = 'b', token = '{TOKEN}', role = 'viewer'"), "admin.token has this token"),
    ] {
        let said = mistake(&format!(
            "rule.limit = '1/s'\nadmin.token = '{TOKEN}'\nadmin.accounts = [{{ {account} }}]"
        ));
        assert_has(&said, &[cause, ":3:"]);
        assert!(!said.contains("secret") && !said.contains(TOKEN), "{said}");
    }
}
