//! The layer in an axum application.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::FutureExt;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use stipend::http::{Headers, RateLimit, RateLimitBuilder};
use stipend::policy::{Outcome, RateLimited, Request, Rule};
use stipend::{InvalidValue, Limit, Limits};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};

use crate::support::Log;

#[derive(Clone)]
struct Customer {
    id: u32,
    count: u64,
    window_hours: u64,
}

impl RateLimited for Customer {
    fn id(&self) -> Cow<'_, str> {
        self.id.to_string().into()
    }

    fn rate_limit(&self, request: &Request<'_>) -> Result<Limits, InvalidValue> {
        match request.route() {
            Some("/exports/{id}") => "1/day".parse(),
            _ => Limit::new(self.count, Duration::from_hours(self.window_hours)).map(Into::into),
        }
    }

    fn action<'a>(&'a self, request: &Request<'a>) -> Option<&'a str> {
        request.route().filter(|route| route.starts_with("/exports"))
    }
}

fn customer(id: u32, count: u64) -> Option<Customer> {
    Some(Customer { id, count, window_hours: 24 })
}

fn routes() -> Router {
    let remaining = async |Extension(outcome): Extension<Outcome>| {
        format!("{:?}", outcome.allowance().map(|(_, left)| left.remaining()))
    };
    let settle = async |Extension(outcome): Extension<Outcome>| outcome.settle(7).await.unwrap();
    Router::new()
        .route("/", any(remaining))
        .route("/health", get(async || "ok"))
        .route("/fail", get(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/settle", get(settle))
        .route("/exports/{id}", get(async || "export"))
}

fn app(builder: RateLimitBuilder) -> Router {
    routes().layer(builder.build().unwrap())
}

fn per_user() -> RateLimitBuilder {
    RateLimit::per_user::<Customer>().anonymous("unlimited")
}

async fn call(app: &Router, path: &str, user: Option<Customer>) -> Response<Body> {
    let mut request =
        http::Request::get(path).extension(ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1))));
    if let Some(user) = user {
        request = request.extension(user);
    }
    app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
}

async fn passed(app: &Router, path: &str, user: Option<Customer>, calls: usize) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += usize::from(call(app, path, user.clone()).await.status() != 429);
    }
    passed
}

fn remaining<B>(response: &Response<B>) -> Option<&str> {
    response.headers().get("x-rate-limit-remaining").map(|value| value.to_str().unwrap())
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().to_vec()).unwrap()
}

#[tokio::test]
async fn each_user_states_a_limit_and_an_action_has_its_own() {
    let app = app(per_user());
    assert_eq!(passed(&app, "/", customer(1, 2), 9).await, 2);
    assert_eq!(passed(&app, "/health", customer(2, 5), 9).await, 5);
    assert_eq!(
        passed(&app, "/exports/1", customer(1, 2), 3).await
            + passed(&app, "/exports/2", customer(1, 2), 3).await,
        1
    );
    assert_eq!(passed(&app, "/", None, 9).await, 9);
}

#[tokio::test]
async fn a_limit_of_zero_refuses_and_a_window_of_zero_falls_back() {
    let (log, app) = (Log::capture(), app(per_user().default_limit("3/day")));
    assert_eq!(passed(&app, "/", customer(1, 0), 5).await, 0);
    assert_eq!(passed(&app, "/", Some(Customer { id: 2, count: 9, window_hours: 0 }), 5).await, 3);
    assert_eq!(passed(&app, "/", customer(3, 4), 5).await, 4);
    assert_eq!((log.count("a user's limit is not valid"), log.count("authentication")), (1, 0));
}

#[tokio::test]
async fn a_layer_before_authentication_treats_all_as_guests_and_says_why_once() {
    let log = Log::capture();
    let app = routes()
        .layer(Extension(customer(1, 9).unwrap()))
        .layer(per_user().anonymous("2/day").build().unwrap());
    assert_eq!(passed(&app, "/", None, 5).await, 2);
    assert_eq!(log.count("authentication must run before the rate limit"), 1);
}

#[tokio::test]
async fn errors_carry_the_headers_and_exceptions_do_not() {
    let app = app(RateLimit::per_address("9/day").except("/health").route_cost("/fail", 3));
    assert_eq!(text(call(&app, "/", None).await).await, "Some(8)");
    assert_eq!(remaining(&call(&app, "/fail", None).await), Some("5"));
    assert_eq!(remaining(&call(&app, "/no-such-page", None).await), Some("4"));
    assert_eq!(remaining(&call(&app, "/health", None).await), None);
}

#[tokio::test]
async fn inside_a_nested_router_a_route_may_be_written_with_its_prefix() {
    for route in ["/api/health", "/health"] {
        let limit = RateLimit::per_address("1/day").only(route).only("/api/*").except("/fail");
        let nested = Router::new().nest("/api", app(limit));
        assert_eq!(passed(&nested, "/api/health", None, 3).await, 1, "{route}");
        assert_eq!(passed(&nested, "/api/fail", None, 3).await, 3);
    }
}

#[tokio::test]
async fn head_on_a_get_rule_costs_one() {
    let app = app(RateLimit::per_address("9/day").only("GET /health"));
    let head = http::Request::head("/health")
        .extension(SocketAddr::from(([192, 0, 2, 1], 1)))
        .body(Body::empty())
        .unwrap();
    assert_eq!(remaining(&app.oneshot(head).await.unwrap()), Some("8"));
}

#[tokio::test]
async fn with_no_peer_address_the_answer_is_a_500_that_names_the_cure() {
    let send = async |app: Router| app.oneshot(http::Request::new(Body::empty())).await.unwrap();
    for limit in [RateLimit::per_address("2/m"), per_user().anonymous("2/m")] {
        let response = send(app(limit)).await;
        assert_eq!(response.status(), 500);
        assert!(text(response).await.contains("into_make_service_with_connect_info"));
    }
    assert_eq!(send(app(per_user())).await.status(), 200);
}

#[tokio::test]
async fn a_user_whose_limit_fails_gets_a_500_unless_there_is_a_default() {
    let broken = Some(Customer { id: 2, count: 9, window_hours: 0 });
    let response = call(&app(per_user()), "/", broken).await;
    assert_eq!(response.status(), 500);
    assert!(text(response).await.contains("default_limit"));
}

#[test]
fn build_asks_what_guests_get_and_who_the_user_is() {
    let bare = RateLimit::per_user::<Customer>;
    let by_user = Rule::builder().name("api").limit("1/s").build().unwrap();
    for (builder, setting) in [
        (bare(), "anonymous"),
        (bare().default_limit("1/s"), "anonymous"),
        (RateLimit::per_address("1/s").rule(by_user), "by"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test]
async fn two_layers_on_one_limiter_never_count_each_others_calls_by_accident() {
    let limiter = stipend::Limiter::new();
    let on_limiter = |limit| RateLimit::per_address(limit).limiter(limiter.clone());
    let general = app(on_limiter("100/h"));
    assert!(on_limiter("5/h").build().unwrap_err().to_string().contains("rule.name("));
    // The same rule again, another window, and sharing that is asked for.
    let shared = on_limiter("5/h").main_rule(|rule| rule.stored_as("default"));
    for builder in [on_limiter("100/h"), on_limiter("5/m"), shared] {
        builder.build().unwrap();
    }
    let login = app(on_limiter("5/h").main_rule(|rule| rule.name("login")));
    assert_eq!((passed(&general, "/", None, 5).await, passed(&login, "/", None, 9).await), (5, 5));
    drop(general);
    on_limiter("5/h").build().unwrap();
}

#[tokio::test]
async fn the_answer_to_a_free_preflight_has_no_body() {
    let preflight = http::Request::options("/").header("origin", "https://app.test");
    let preflight = preflight.header("access-control-request-method", "GET");
    let app = app(RateLimit::per_address("0/s"));
    let response = app.oneshot(preflight.body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(response.status(), 200);
    assert!(response.headers().get("content-length").is_none_or(|length| length == "0"));
    assert_eq!(text(response).await, "");
}

#[tokio::test]
async fn headers_can_be_off_and_a_refusal_the_applications_own() {
    let own = |outcome: &Outcome| {
        let rule = outcome.allowance().unwrap().0.rule().name().to_owned();
        Response::builder().status(503).body(rule).unwrap()
    };
    let app = app(RateLimit::per_address("1/day").headers(Headers::NONE).on_refusal(own));
    assert_eq!(remaining(&call(&app, "/", None).await), None);
    let refusal = call(&app, "/", None).await;
    assert_eq!((refusal.status().as_u16(), remaining(&refusal)), (503, None));
    assert!(refusal.headers().contains_key("retry-after"));
    assert_eq!(text(refusal).await, "default");
}

#[tokio::test]
async fn a_stricter_route_costs_nothing_when_it_refuses_as_a_rule_or_as_a_layer() {
    let strict =
        Rule::builder().name("strict").by("ip").limit("1/day").only("/strict").build().unwrap();
    let as_rule =
        routes().route("/strict", get(async || ())).layer(per_user().rule(strict).build().unwrap());
    let inner = get(async || ()).layer(RateLimit::per_address("1/day").build().unwrap());
    let as_layer = routes().route("/strict", inner).layer(per_user().build().unwrap());
    for app in [as_rule, as_layer] {
        assert_eq!(remaining(&call(&app, "/strict", customer(1, 9)).await), Some("0"));
        let refusal = call(&app, "/strict", customer(1, 9)).await;
        assert_eq!((refusal.status().as_u16(), remaining(&refusal)), (429, Some("0")));
        assert!(refusal.headers().contains_key("retry-after"));
        assert_eq!(remaining(&call(&app, "/", customer(1, 9)).await), Some("7"));
    }
}

#[tokio::test]
async fn the_handler_settles_and_a_failure_is_refunded() {
    let app = app(RateLimit::per_address("100/day")
        .main_rule(|rule| rule.cost(20).settle("receipt").refund("5xx")));
    for (path, left) in [("/settle", "93"), ("/fail", "93"), ("/health", "73")] {
        assert_eq!(remaining(&call(&app, path, None).await), Some(left), "{path}");
    }
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_is_read_or_dropped_and_a_request_may_wait_for_it() {
    let app = app(RateLimit::per_address("1 concurrent"));
    let unread = call(&app, "/health", None).await;
    assert_eq!(passed(&app, "/health", None, 1).await, 0);
    assert_eq!(text(unread).await, "ok");
    assert_eq!(passed(&app, "/health", None, 3).await, 3);

    let app = self::app(
        RateLimit::per_address("1 concurrent").main_rule(|rule| rule.wait(Duration::from_secs(60))),
    );
    let unread = call(&app, "/health", None).await;
    let (waited, ()) = tokio::join!(call(&app, "/health", None), async { drop(unread) });
    assert_eq!(waited.status(), 200);
}

#[tokio::test]
async fn a_plain_tower_service_finds_a_shared_user_and_a_socket_address() {
    let service = ServiceBuilder::new()
        .layer(per_user().anonymous("1/day").build().unwrap())
        .service_fn(async |_: http::Request<String>| Ok::<_, ()>(Response::new(Body::empty())));
    let from = |last| http::Request::builder().extension(SocketAddr::from(([192, 0, 2, last], 1)));
    for (request, status) in [
        (from(1), 200),
        (from(1), 429),
        (from(2), 200),
        (from(1).extension(Arc::new(customer(1, 1).unwrap())), 200),
    ] {
        assert_eq!(
            service.clone().oneshot(request.body(String::new()).unwrap()).await.unwrap().status(),
            status
        );
    }
}

#[test]
fn an_admission_allocates_its_outcome_and_any_extension_that_holds_it() {
    let allocations = |service: &mut dyn FnMut(http::Request<Body>) -> bool| {
        let mut request = http::Request::new(Body::empty());
        request.extensions_mut().insert(SocketAddr::from(([192, 0, 2, 1], 443)));
        allocation_counter::measure(|| assert!(service(request))).count_total
    };
    let mut bare = tower::service_fn(async |_| {
        Response::builder().header("content-type", "text/plain").body(Body::empty())
    });
    let without = allocations(&mut |request| bare.call(request).now_or_never().is_some());
    let builder = || RateLimit::per_address("100/10m");
    for (builder, expected) in [(builder(), 2), (builder().without_outcome(), 1)] {
        let mut limited = builder.build().unwrap().layer(bare);
        let mut call = |request| {
            let response = limited.call(request).now_or_never().unwrap().unwrap();
            response.status() == 200 && response.headers().contains_key("x-rate-limit-remaining")
        };
        allocations(&mut call);
        assert_eq!(allocations(&mut call) - without, expected);
    }
}
