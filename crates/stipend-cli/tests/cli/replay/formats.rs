//! Every format gives the same request.

use serde_json::json;

use super::{MIDNIGHT, Replay, assert_has, json_lines};

/// Only alice's failed `POST /v1/a`, from this network, is charged and then refunded.
const RULE: &str = "by = ['user', 'ip']\nlimit = '1/h'\nonly = 'POST /v1/a'\nrefund = '5xx'";

#[track_caller]
fn assert_reads(line: &str, flags: &[&str]) {
    let replay = Replay::rule(RULE, format!("{line}\n{line}\n"));
    let report = replay.report(flags);
    assert_eq!(report["from"], "2025-05-12T00:00:01Z", "{line}");
    assert_eq!(
        (&report["allowed"], &report["rules"][0]["judged"]),
        (&json!(2), &json!(2)),
        "{report}"
    );
    assert_eq!(report["notes"], json!([]), "{line}");
    assert_eq!(replay.each("user", flags), json!(["alice", "alice"]), "{line}");
}

#[test]
fn common_and_combined_lines_in_their_usual_variations() {
    let time = "[12/May/2025:00:00:01 +0000]";
    let request = r#""POST /v1/a?b=c HTTP/1.1" 503"#;
    for line in [
        format!("192.0.2.1 - alice {time} {request} -"),
        format!(r#"192.0.2.1 - alice {time} {request} 5 "-" "a \"b\" [c] " rt=0.1 "x""#),
        format!("api.example:443 192.0.2.1 - alice {time} {request} 5"),
        format!("api.example client.example - alice {time} {request} 5"),
        format!("client.example identd alice {time} {request} 5"),
        format!("2001:db8::1 - alice {time} {request} 5"),
        format!("::ffff:192.0.2.1 - \\x61lice {time} {request} 5"),
        format!("192.0.2.1, 10.0.0.1 - alice {time} {request} 5"),
        format!("192.0.2.1 - alice [11/May/2025:18:30:01 -0530] {request} 5"),
        format!(r#"192.0.2.1 - alice {time} "POST /v1/a?q=\"x y\\ HTTP/2.0" 503 5"#),
        format!(r#"192.0.2.1 - alice {time} "POST http://api.example/v1/a" 503 5"#),
    ] {
        assert_reads(&line, &[]);
    }
}

#[test]
fn caddy_traefik_and_json_lines() {
    let request = json!({"remote_addr": "[2001:db8::1]:4711", "method": "POST", "uri": "/v1/a?b"});
    for line in [
        json!({"logger": "http.log.access.log0", "ts": MIDNIGHT as f64 + 1.0, "request": request,
               "user_id": "alice", "duration": 0, "status": 503, "level": "error", "msg": "handled request"}),
        json!({"ClientHost": "192.0.2.1", "ClientUsername": "alice", "DownstreamStatus": 503, "Duration": 0,
               "RequestMethod": "POST", "RequestPath": "/v1/a?b", "StartUTC": "2025-05-12T00:00:01Z",
               "level": "info", "msg": "", "time": "2025-05-12T00:00:02Z"}),
        json!({"time": "2025-05-12T02:00:01+02:00", "user": "alice", "ip": "192.0.2.1", "method": "post",
               "path": "/v1/a", "status": 503}),
    ] {
        assert_reads(&line.to_string(), &[]);
    }
}

#[test]
fn caddy_has_every_header_and_writes_when_a_request_ends() {
    let line = |end: f64, duration: f64, headers| {
        let request = json!({"remote_ip": "10.0.0.1", "client_ip": "192.0.2.1", "uri": "/", "headers": headers});
        json!({"ts": end, "duration": duration, "request": request, "resp_headers": {"X-Cost": ["7"]}})
    };
    let log = json_lines([
        line(20.5, 2.5e-5, json!({"X-Tenant": ["a"]})),
        line(21.5, 20.0, json!({"X-Tenant": ["a"]})),
        line(30.5, 0.5, json!({"X-Tenant": ["a"]})),
        line(31.5, 0.5, json!({})),
        line(32.5, 0.5, json!({"X-Tenant": ["REDACTED"]})),
    ]);
    let rule =
        "by = 'header:X-Tenant'\nlimit = '20/day'\nanonymous = '5/day'\nsettle = 'header:X-Cost'";
    let replay = Replay::rule(rule, log);
    assert_eq!(replay.each("line", &[]), json!([2, 1, 3, 4, 5]));
    assert_eq!(replay.each("remaining", &[]), json!([19, 18, 5, 4, null]));
    assert_eq!(replay.each("user", &[])[3], "192.0.2.1");
}

#[test]
fn an_nginx_format_may_be_bare_or_the_whole_directive() {
    for (format, line) in [
        (
            "$remote_addr|$remote_user|$msec|$request_method|$uri$is_args$args|$status|$request_time",
            "192.0.2.1|alice|1747008001.000|POST|/v1/a?b|503|0.000",
        ),
        (
            "log_format main escape=default '$time_local $http_x_forwarded_for $remote_addr '\n\
             \t\"$request ${status}x\\t\\\"$remote_user\\\"\";",
            "12/May/2025:00:00:01 +0000 10.0.0.1, 10.0.0.2 192.0.2.1 POST /v1/a HTTP/1.1 503x\t\"alice\"",
        ),
        (
            r#"{"t":"$time_iso8601","a":"$http_user_agent","u":"$remote_user","c":"$remote_addr","r":"$request_method $scheme://$host$request_uri","s":$status}"#,
            r#"{"t":"2025-05-12T00:00:01+00:00","a":"\",\"u\":\"bob","u":"alice","c":"::1","r":"POST https://a.example/v1/a","s":503}"#,
        ),
    ] {
        assert_reads(line, &["--log-format", format]);
    }
    let replay = Replay::rule(RULE, "1747008001.000 alice\n");
    assert_has(&replay.error(&["--log-format", " - []"]), "single quotes");
    assert_has(&replay.error(&["--log-format", "$msec $status$pid"]), "nothing separates");
    assert_has(&replay.error(&["--log-format", "$msec $status"]), "$status: the status is not");
}

#[test]
fn the_fields_of_other_json_can_be_named() {
    let line = json!({"@t": (MIDNIGHT + 1) * 1000, "who": {"id": "alice", "net.ip": "192.0.2.1"},
                      "req": "POST /v1/a", "code": "503", "other": [1]});
    let fields = "time=@t,user=who.id,ip=who.net.ip,request=req";
    assert_reads(&line.to_string(), &["--field", fields, "--field", "status=code"]);
    let ended = json!({"t": MIDNIGHT as f64 + 91.5, "took": "1m30.5s"}).to_string();
    let report = Replay::rule(RULE, ended).report(&["--field", "end=t,duration=took"]);
    assert_eq!(report["from"], "2025-05-12T00:00:01Z");
    let replay = Replay::rule(RULE, line.to_string());
    assert_has(&replay.error(&["--field", "ip=a"]), "time=KEY");
    assert_has(&replay.error(&["--field", "when=a"]), "header:NAME");
}

#[test]
fn a_user_name_that_looks_like_a_time_does_not_hide_its_request() {
    let format = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent"#;
    for user in ["a [b", "a [01/May/2025:13:55:36 +0000]"] {
        let log = super::line("192.0.2.1", user, 1, "GET /", 200);
        let replay = Replay::rule("by = 'user'\nlimit = '1/h'", log);
        assert_eq!(replay.report(&["--log-format", format])["from"], "2025-05-12T00:00:01Z");
        assert_eq!(replay.each("user", &["--log-format", format]), replay.each("user", &[]));
    }
}
