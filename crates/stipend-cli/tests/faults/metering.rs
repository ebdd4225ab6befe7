//! Three metered instances under load, and what they report beside what the upstream received.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use stipend_testkit::http::skip_response;
use stipend_testkit::redis::{Cluster, Redis};
use stipend_testkit::{Database, Engine, PATIENCE, Relay, Replies, wait_until};

use crate::Form;
use crate::support::{Call, Stipend, Upstream, port_after};

const TOKEN: &str = "only-for-these-trials";
const USERS: usize = 200;
const CALLERS: usize = 3;

/// The requests and the cost of each key.
type Figures = BTreeMap<String, (u64, u64)>;

#[derive(Default)]
struct Load {
    ports: [AtomicU16; 3],
    sent: AtomicUsize,
    is_over: AtomicBool,
}

struct Trial {
    upstream: Upstream,
    config: String,
    instances: [Stipend; 3],
    load: Arc<Load>,
    callers: Vec<JoinHandle<()>>,
}

impl Load {
    /// Some requests are refunded, and the others settle below their estimate.
    fn call(&self) {
        let number = self.sent.fetch_add(1, SeqCst);
        let port = self.ports[number % 3].load(SeqCst);
        let status = if number.is_multiple_of(11) { 500 } else { 200 };
        let request = format!(
            "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-Api-Key: t{}\r\n\
             Want-Status: {status}\r\nWant-Header: X-Cost={}\r\n\r\n",
            number % USERS,
            number % 7
        );
        // An instance that is being replaced gets no new requests, and may not answer its last ones.
        if port != 0
            && let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port))
        {
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = stream
                .write_all(request.as_bytes())
                .and_then(|()| skip_response(&mut BufReader::new(stream)));
        }
    }
}

impl Trial {
    /// Half of the users are unlimited. The others have a quota that is soon spent.
    fn start(store: &str, timeout: Duration) -> Self {
        let upstream = Upstream::start();
        let user = |id| {
            format!("{{ id = '{id}', token = 't{id}', plan = '{}' }},", ["free", "pro"][id % 2])
        };
        let config = format!(
            "upstream = '{}'\nadmin = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}
             store = {{ url = '{store}', timeout = '{}ms' }}\nusers.list = [{}]
             [[rule]]\nlimit = '20/month'\nplans = {{ free = '20/month', pro = 'unlimited' }}\ncost = 10
             settle = 'header:X-Cost'\nrefund = '5xx'\nmeter = true",
            upstream.url(),
            timeout.as_millis(),
            (0..USERS).map(user).collect::<String>(),
        );
        let (instances, load) = ([(); 3].map(|()| Stipend::start(&config)), Arc::<Load>::default());
        instances.iter().zip(&load.ports).for_each(|(it, port)| port.store(it.port, SeqCst));
        let caller = |load: Arc<Load>| {
            let end = Instant::now() + PATIENCE * 3;
            thread::spawn(move || {
                while !load.is_over.load(SeqCst) && Instant::now() < end {
                    load.call();
                    thread::sleep(Duration::from_millis(5));
                }
            })
        };
        let callers = (0..CALLERS).map(|_| caller(load.clone())).collect();
        let trial = Self { upstream, config, instances, load, callers };
        trial.let_requests_pass();
        trial
    }

    /// Waits until each instance has had requests, and has tried to write them.
    fn let_requests_pass(&self) {
        let (sent, end) =
            (self.load.sent.load(SeqCst) + 90, Instant::now() + Duration::from_millis(1_200));
        wait_until("more requests are sent", || {
            self.load.sent.load(SeqCst) > sent && Instant::now() > end
        });
    }

    fn replace(&mut self, instance: usize) {
        self.load.ports[instance].store(0, SeqCst);
        self.instances[instance].process.stop("TERM");
        self.instances[instance] = Stipend::start(&self.config);
        self.load.ports[instance].store(self.instances[instance].port, SeqCst);
    }

    fn stop_load(&mut self) {
        self.load.is_over.store(true, SeqCst);
        self.callers.drain(..).for_each(|caller| caller.join().unwrap());
    }

    fn received(&self) -> Figures {
        let mut figures = Figures::new();
        for head in self.upstream.seen().iter().filter(|head| head.headers["want-status"] == "200")
        {
            let [token, cost] =
                ["x-api-key", "want-header"].map(|name| head.headers[name].to_str().unwrap());
            let sum = figures.entry(format!("user={}", &token[1..])).or_default();
            *sum = (sum.0 + 1, sum.1 + cost["X-Cost=".len()..].parse::<u64>().unwrap());
        }
        figures
    }

    /// `None` while the store is down. No key may ever have more than the upstream received.
    fn reported(&self, instance: usize) -> Option<Figures> {
        let port = port_after("admin API are at", &self.instances[instance].log()).unwrap();
        let reply = Call::new(port, "GET", "/v1/usage").bearer(TOKEN).send();
        let (report, received) = ((reply.status == 200).then(|| reply.json())?, self.received());
        assert!(report["next"].is_null() && report["incomplete"] == false, "{report}");
        let figures = report["usage"].as_array().unwrap().iter().map(|row| {
            let [requests, cost] = ["requests", "cost"].map(|name| row[name].as_u64().unwrap());
            let key = row["key"].as_str().unwrap().to_owned();
            assert!(
                requests <= received[&key].0 && cost <= received[&key].1,
                "{row} is over {:?}",
                received[&key]
            );
            (key, (requests, cost))
        });
        Some(figures.collect())
    }

    /// Stops the load, and waits until every instance reports exactly what the upstream received.
    fn finish(mut self, name: &str) {
        self.stop_load();
        let received = self.received();
        wait_until("the reports are exact", || {
            (0..3).all(|at| self.reported(at).as_ref() == Some(&received))
        });
        println!("| {name} | {} | 0 |", requests(&received));
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.load.is_over.store(true, SeqCst);
        if thread::panicking() {
            self.instances.iter().for_each(|it| println!("An instance's log:\n{}", it.log()));
        }
    }
}

fn requests(figures: &Figures) -> u64 {
    figures.values().map(|(requests, _)| requests).sum()
}

fn restarts_lose_nothing(name: &str, store: &str) {
    let mut trial = Trial::start(store, Form::SHORT.patient_timeout);
    for instance in 0..3 {
        trial.replace(instance);
        trial.let_requests_pass();
        trial.reported(instance).unwrap();
    }
    trial.finish(&format!("{name}: instances restarted in turn"));
}

/// The store takes writes whose replies are lost, so they are repeated. Then it takes none.
fn an_outage_loses_nothing(name: &str, relay: &Relay, store: &str) {
    let trial = Trial::start(store, Form::chosen().timeout * 4);
    for replies in [Replies::Cut, Replies::Passed, Replies::Dropped] {
        relay.treat(replies);
        trial.let_requests_pass();
    }
    relay.treat(Replies::Cut);
    trial.let_requests_pass();
    wait_until("the outage is felt", || trial.reported(0).is_none());
    relay.treat(Replies::Passed);
    trial.finish(&format!("{name}: replies lost, then an outage"));
}

#[test]
fn sqlite() {
    restarts_lose_nothing("SQLite", &Database::start(Engine::Sqlite).url());
}

#[test]
#[ignore = "needs Redis"]
fn redis() {
    restarts_lose_nothing("Redis", &Redis::start(&[]).url());
    restarts_lose_nothing("Redis Cluster", &Cluster::start(&[]).url());
    let redis = Redis::start(&[]);
    let relay = Relay::to(redis.port);
    an_outage_loses_nothing("Redis", &relay, &format!("redis://127.0.0.1:{}", relay.port));
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn sql_servers() {
    for (name, engine) in [("PostgreSQL", Engine::Postgres), ("MariaDB", Engine::MariaDb)] {
        restarts_lose_nothing(name, &Database::start(engine).url());
        let database = Database::start(engine);
        let relay = Relay::to(database.port);
        an_outage_loses_nothing(name, &relay, &database.url_through(relay.port));
    }
}

#[test]
#[ignore = "needs Redis"]
fn a_crash_loses_only_the_last_second_and_never_overcounts() {
    let redis = Redis::start(&[]);
    let mut trial = Trial::start(&redis.url(), Form::SHORT.patient_timeout);
    let earlier = trial.received();
    thread::sleep(Duration::from_secs(1) + Form::chosen().margin);
    trial.load.is_over.store(true, SeqCst);
    trial.instances.iter_mut().for_each(|instance| instance.process.kill());
    trial.stop_load();
    trial.instances[0] = Stipend::start(&trial.config);
    let reported = trial.reported(0).unwrap();
    for (key, (requests, cost)) in &earlier {
        assert!(reported[key].0 >= *requests && reported[key].1 >= *cost, "{key}");
    }
    let received = requests(&trial.received());
    println!("| Redis: all instances killed | {received} | {} |", received - requests(&reported));
}
