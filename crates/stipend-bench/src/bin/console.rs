//! The time to render the console's pages, with 100,000 users and 10,000 overrides.
//!
//! Arguments choose among the stores.

use std::io::Write;
use std::time::Instant;

use stipend_bench::server::Stipend;
use stipend_testkit::http::{Call, connect, read_response};
use stipend_testkit::redis::Redis;
use stipend_testkit::{Database, Engine, free_port};

const USERS: u32 = 100_000;
const OVERRIDES: u32 = 10_000;
const VIEWS: u32 = 200;
const CONNECTIONS: usize = 32;
const TOKEN: &str = "only-for-this-benchmark";
const RULES: &str = "rule = [
    { name = 'api', limit = '2/day', plans.pro = '3/day' },
    { name = 'team', by = 'user.org', limit = '20/day', plans.pro = '500/day' },
    { name = 'office', by = 'ip', limit = '1000000/day' },
]";

/// Sends `count` requests over several connections, so that the store gets them in batches.
fn send_all(port: u16, count: u32, request: impl Fn(u32) -> String, statuses: &[u16]) {
    let mut connections: Vec<_> = (0..CONNECTIONS).map(|_| connect(port)).collect();
    for first in (0..count).step_by(CONNECTIONS) {
        for (number, connection) in (first..count).zip(&mut connections) {
            connection.get_mut().write_all(request(number).as_bytes()).unwrap();
        }
        for (_, connection) in (first..count).zip(&mut connections) {
            let reply = read_response(connection).unwrap();
            assert!(statuses.contains(&reply.status), "{reply:?}");
        }
    }
}

fn measure(name: &str, store: &str) {
    let user =
        |id| format!("{{ id = '{id}', token = 't{id}', plan = 'pro', org = 'o{}' }},\n", id / 10);
    let (users, port): (String, _) = ((0..USERS).map(user).collect(), free_port());
    let mut stipend = Stipend::start(&format!(
        "listen = PORT\nstore = {{ url = '{store}', timeout = '10s' }}\nlog.level = 'warn'\n{RULES}
         admin = {{ listen = '127.0.0.1:{port}', token = '{TOKEN}' }}\nusers.list = [{users}]"
    ));
    stipend.process.wait_for_port(port);

    let body = r#"{"rule": "api", "limit": "4/day"}"#;
    let head =
        format!("Host: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}", body.len());
    let set = |id| format!("POST /v1/users/{id}/set HTTP/1.1\r\n{head}\r\n\r\n{body}");
    send_all(port, OVERRIDES, set, &[200]);
    // Every user has an allowance, and those whose pages are viewed have refusals too.
    let get = |id| format!("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer t{id}\r\n\r\n");
    send_all(stipend.port, USERS, get, &[200]);
    send_all(stipend.port, VIEWS * 6, |number| get(number % VIEWS), &[200, 429]);

    let sign_in = Call::new(port, "POST", "/sign-in").body(format!("token={TOKEN}"));
    let reply = sign_in.header("Content-Type", "application/x-www-form-urlencoded").send();
    let cookie = reply.header("set-cookie").unwrap().split(';').next().unwrap();
    let time = |path: fn(u32) -> String, text: &str| {
        let view = |id| {
            let target = format!("{}{}", reply.header("location").unwrap(), path(id));
            let (call, began) =
                (Call::new(port, "GET", &target).header("Cookie", cookie), Instant::now());
            assert!(call.send().body.contains(text), "{target}");
            began.elapsed().as_secs_f64() * 1e3
        };
        let mut times: Vec<_> = (0..VIEWS).map(view).collect();
        times.sort_by(f64::total_cmp);
        format!("{:.1} ms, {:.1} ms", times[times.len() / 2], times[times.len() * 99 / 100])
    };
    let user = time(|id| format!("users/user={id}"), "Limit reached");
    let group = time(|id| format!("users/user.org=o{id}"), "500 per day");
    println!(
        "| {name} | {user} | {group} | {} |",
        time(|id| format!("changes?overrides={id}"), "4/day")
    );
}

fn main() {
    println!("| Store | A user | An organisation | Changes |\n|---|--:|--:|--:|");
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|one| one == name);
    if is_chosen("memory") {
        measure("Memory", "memory");
    }
    if is_chosen("redis") {
        measure("Redis", &Redis::start(&[]).url());
    }
    if is_chosen("postgres") {
        measure("PostgreSQL", &Database::start(Engine::Postgres).url());
    }
}
