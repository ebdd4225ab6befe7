//! The admin API and its document.

use serde_json::{Value, json};
use stipend_testkit::Certificates;

use super::{Instance, TOKEN, TWO_A_DAY};
use crate::support::{Stipend, binary, port_after, run};

#[test]
fn every_documented_call_answers_with_its_documented_fields() {
    let instance = Instance::start(TWO_A_DAY);
    let document = instance.admin("GET", "/openapi.json").send().json();
    let schemas = &document["components"]["schemas"];
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(schemas[reference.split('"').next().unwrap()].is_object(), "{reference:.30}");
    }

    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 12);
    for (path, methods) in paths {
        let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
        let target = path.replace("{user}", "7").replace("{action}", "reset");
        let body = if path == "/v1/lookup" { r#"{"text": "7"}"# } else { "" };
        let reply = instance.admin(&method.to_uppercase(), &target).body(body).send();
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);

        let schema = &operation["responses"]["200"]["content"]["application/json"]["schema"];
        if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
            let keys = |object: &Value| -> std::collections::BTreeSet<_> {
                object.as_object().unwrap().keys().cloned().collect()
            };
            assert_eq!(keys(&reply.json()), keys(&schemas[name]["properties"]), "{path}");
        }
        let is_open = instance.visit(&method.to_uppercase(), &target).status() != 401;
        assert_eq!(is_open, ["/healthz", "/readyz"].contains(&path.as_str()), "{path}");
    }
}

#[test]
fn a_bad_call_gets_json_that_names_the_field() {
    let instance = Instance::start(TWO_A_DAY);
    let huge = json!({ "note": "n".repeat(20_000) }).to_string();
    for (target, body, field) in [
        ("/v1/users/7/set", r#"{"limit": "100/M"}"#, "limit"),
        ("/v1/users/7/set", "", "limit"),
        ("/v1/users/7/set", r#"{"limit": "5/s", "for": "0s"}"#, "for"),
        ("/v1/users/7/set", r#"{"limit": "5/s", "fore": "1h"}"#, "body"),
        ("/v1/users/7/reset", r#"{"limit": "5/s"}"#, "limit"),
        ("/v1/users/7/reset", "{", "body"),
        ("/v1/users/7/delete", "", "path"),
        ("/v1/users/%FF/reset", "", "path"),
    ] {
        let reply = instance.admin("POST", target).body(body).send();
        assert_eq!(
            (reply.status, &reply.json()["field"]),
            (400, &json!(field)),
            "{target} {body:.40}"
        );
    }
    for (method, target, body, status) in [
        ("GET", "/v1/nothing", "", 404),
        ("GET", "/v1/users/7/reset", "", 405),
        ("POST", "/v1/users/7/reset", &huge, 413),
    ] {
        let reply = instance.admin(method, target).body(body).send();
        assert_eq!((reply.status, reply.json()["error"].is_string()), (status, true));
    }
    assert_eq!(instance.admin("GET", "/v1/audit").send().json()["audit"], json!([]));
}

#[test]
fn null_is_the_same_as_absent() {
    let body = json!({"limit": "5/s", "for": null, "rule": null, "note": null, "author": null});
    let instance = Instance::start(TWO_A_DAY);
    let reply = instance.admin("POST", "/v1/users/7/set").body(body.to_string()).send();
    assert_eq!(reply.json()["seconds"], 86_400, "{}", reply.body);
}

#[test]
fn the_command_reaches_a_listener_with_tls_if_it_trusts_it() {
    let files = Certificates::generate();
    let server = Stipend::start(&format!(
        "{TWO_A_DAY}\n[admin]\nlisten = '127.0.0.1:0'\ntoken = '{TOKEN}'\ntls = {{ cert = '{}', key = '{}' }}",
        files.certificate, files.key
    ));
    let url = format!("https://localhost:{}", port_after("are at https", &server.log()).unwrap());
    for (authority, status) in [(&files.authority, 0), (&Certificates::generate().authority, 1)] {
        let mut command = binary();
        command.args(["user", "show", "7", "--admin", &url, "--admin-ca", authority]);
        let run = run(command.env("STIPEND_ADMIN_TOKEN", TOKEN));
        assert_eq!(run.status, Some(status), "{}", run.stderr);
    }
}
