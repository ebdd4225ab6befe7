//! Takes the server to its limits under a memory cap, while another client keeps calling it.
//!
//! It fails if the server outgrows the cap or that client is not served. Linux only.
//! Arguments choose among the [`PARTS`].

mod http;
mod trial;

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use stipend_testkit::http::skip_response;
use stipend_testkit::wait_until;
use trial::{OTHER_CLIENT, Trial};

/// It takes the line of configuration that names the upstream.
type Part = fn(&str);

const PARTS: [(&str, Part); 6] = [
    ("idle", idle_connections),
    ("slow", slow_clients),
    ("bodies", large_bodies),
    ("configuration", large_configuration),
    ("few-keys", |_| one_off_keys("`max_keys = 1_000_000`", "store.max_keys = 1_000_000", 250)),
    ("keys", |_| one_off_keys("the default `max_keys`", "", 1_000)),
];

const HIGH_LIMIT: &str =
    "store.url = 'memory'\nrule = { by = 'header:X-Api-Key', limit = '1000000/day' }";

/// The time for the server to read what was sent, and for its buffers to fill.
const FILL_TIME: Duration = Duration::from_secs(1);

fn idle_connections(upstream: &str) {
    for (name, cap, open_files) in [
        ("10,000 idle connections", 500, None),
        ("The same, with 1,024 open files", 250, Some(1024)),
    ] {
        let mut idle = Vec::new();
        Trial::start(cap, open_files, &format!("{upstream}\n{HIGH_LIMIT}")).run(name, |server| {
            for _ in 0..5_000 {
                let mut connection = http::connect(server.port).unwrap();
                assert_eq!(http::call(&mut connection, &http::request("/2", "a")).unwrap(), 200);
                idle.push(connection.into_inner());
            }
            thread::sleep(FILL_TIME);
        });
    }
}

fn slow_clients(upstream: &str) {
    let unfinished = format!("GET / HTTP/1.1\r\nX-Large: {}", "a".repeat(60_000));
    for (name, count, request) in [
        ("2,000 senders that stop after 60 KB of head", 2_000, unfinished),
        ("100 readers that read nothing of 5 GB", 100, http::request("/5000000000", "a")),
    ] {
        let mut slow = Vec::new();
        Trial::start(500, None, &format!("{upstream}\n{HIGH_LIMIT}")).run(name, |server| {
            for _ in 0..count / 2 {
                let mut stream = http::connect(server.port).unwrap().into_inner();
                stream.write_all(request.as_bytes()).unwrap();
                slow.push(stream);
            }
            thread::sleep(FILL_TIME);
        });
    }
}

fn large_bodies(upstream: &str) {
    const LENGTH: usize = 5_000_000_000;
    let mut heads = [
        (format!("PUT /0 HTTP/1.1\r\nHost: api\r\nContent-Length: {LENGTH}\r\n\r\n"), LENGTH),
        (http::request(&format!("/{LENGTH}"), "a"), 0),
    ]
    .into_iter();
    let trial = Trial::start(100, None, &format!("{upstream}\n{HIGH_LIMIT}"));
    trial.run("A 5 GB upload, then a 5 GB download", |server| {
        let ((head, length), mut connection) =
            (heads.next().unwrap(), http::connect(server.port).unwrap());
        connection.get_mut().write_all(head.as_bytes()).unwrap();
        http::write_zeros(connection.get_mut(), length).unwrap();
        assert_eq!(skip_response(&mut connection).unwrap(), 200);
    });
}

fn large_configuration(upstream: &str) {
    let user =
        |id| format!("{{ id = '{id}', token = 'token-{id:032}', plan = 'pro', org = 'o{id}' }},\n");
    let rule = |id| {
        format!(
            "[[rule]]\nname = 'r{id}'\nonly = ['/{id}', 'POST /v1/things{id}/*']\n\
             limit = '1000/s'\nplans.pro = '5000/s'\n"
        )
    };
    let users: String = (1..100_000).map(user).collect();
    let rules: String = (0..1_000).map(rule).collect();
    let last = format!("{{ id = '0', token = '{OTHER_CLIENT}' }}");
    let start = Instant::now();
    let trial =
        Trial::start(1_000, None, &format!("{upstream}\nusers.list = [{users}{last}]\n{rules}"));
    let took = start.elapsed().as_secs_f64();
    let name = format!("100,000 users and 1,000 rules, read in {took:.1} s, then 10 reloads");
    trial.run(&name, |server| {
        for _ in 0..5 {
            let seen = server.process.log().len();
            server.process.signal("HUP");
            wait_until("a reload", || server.process.log()[seen..].contains("reloaded the"));
        }
        thread::sleep(FILL_TIME);
    });
}

/// Each key spends one request of an allowance that stays in use for the whole trial.
fn one_off_keys(bound: &str, setting: &str, cap: u64) {
    const BATCH: usize = 500;
    let config = format!(
        "store.url = 'memory'\n{setting}\n[[rule]]\nby = 'header:X-Api-Key'\nlimit = '100/366d'\n\
         except = '/0'\ncosts = {{ '/all' = 100 }}"
    );
    let mut keys = 0..;
    Trial::start(cap, None, &config).run(&format!("10,000,000 one-off keys, {bound}"), |server| {
        let mut connection = http::connect(server.port).unwrap();
        let drain = http::request("/all", "drained");
        http::call(&mut connection, &drain).unwrap();
        for _ in 0..5_000_000 / BATCH {
            let request = |key: usize| http::request("/", &key.to_string());
            let batch: String = keys.by_ref().take(BATCH).map(request).collect();
            connection.get_mut().write_all(batch.as_bytes()).unwrap();
            (0..BATCH).for_each(|_| assert_eq!(skip_response(&mut connection).unwrap(), 200));
        }
        assert_eq!(http::call(&mut connection, &drain).unwrap(), 429, "a drained key was freed");
    });
}

fn main() {
    let open_files = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(open_files >= 15_000, "the hard limit of open files must be 15,000 or more");
    let (upstream, chosen) = (http::start_upstream(), std::env::args().skip(1).collect::<Vec<_>>());
    println!("{}", trial::HEADER);
    for (name, part) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            part(&upstream);
        }
    }
}
