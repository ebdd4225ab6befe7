//! The time that the tower layer adds to an axum request, beside tower_governor's.
//!
//! Both count by the peer's address, and add their limit headers to each response.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::routing::get;
use stipend::http::RateLimit;
use stipend_bench::Comparison;
use tokio::runtime::Runtime;
use tower::Service;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

const ROUNDS: usize = 151;
const CALLS: u32 = 10_000;
const CLIENTS: u32 = 10_000;

/// Nanoseconds for each request. `header` must be in every response.
fn time(runtime: &Runtime, app: &mut Router, header: &str) -> f64 {
    let started = Instant::now();
    runtime.block_on(async {
        for call in 0..CALLS {
            let peer = SocketAddr::from((Ipv4Addr::from_bits((10 << 24) + call % CLIENTS), 443));
            let request = Request::get("/orders").header("host", "api").header("accept", "*/*");
            let request = request.extension(ConnectInfo(peer)).body(Body::empty()).unwrap();
            let response = app.call(request).await.unwrap();
            assert!(
                response.status() == 200 && (call > 0 || response.headers().contains_key(header))
            );
        }
    });
    started.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let app = || Router::new().route("/orders", get(async || "Hello"));
    let limit = || RateLimit::per_address("1000/h");
    let config = || {
        GovernorConfigBuilder::default()
            .per_millisecond(3_600)
            .burst_size(1_000)
            .use_headers()
            .finish()
    };

    // `with_state` builds the routes once, as `axum::serve` does.
    let added_by = |mut limited: Router, header: &'static str| {
        let (runtime, mut bare) = (&runtime, app().with_state(()));
        limited = limited.with_state(());
        move || time(runtime, &mut limited, header) - time(runtime, &mut bare, "content-type")
    };
    println!("| Time added to a request | Stipend | tower_governor | Ratio |\n|---|--:|--:|---|");
    for (name, limit) in [("By default", limit()), ("`without_outcome`", limit().without_outcome())]
    {
        let ours = added_by(app().layer(limit.build().unwrap()), "x-rate-limit-remaining");
        let peer = app().layer(GovernorLayer::new(config().unwrap()));
        let times = Comparison::run(ROUNDS, ours, added_by(peer, "x-ratelimit-remaining"));
        println!("| {name} | {:.0} ns | {:.0} ns | {times} |", times.ours(), times.peer());
    }
}
