//! The admin listener: the console, the admin API, metrics and health checks.

mod api;
mod auth;
mod console;
mod prometheus;
mod roles;
mod status;
pub mod usage;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Request, StatusCode};
use hyper::body::{Body, Incoming};
use jiff::Timestamp;
use stipend::internal::Subject;
use tower::ServiceExt;

pub use api::{ErrorBody, Found, Lookup};

use crate::config::AdminAccount;
use crate::engine::Engine;
use crate::engine::accounts::change_request::ChangeRequest;
use crate::engine::accounts::{Accounts, Problem};
use crate::engine::gate::Gate;
use crate::engine::support::audit::{Action, Change};
use crate::frontends::common::health;
use crate::net::discard::discard_body;
use crate::net::listener::Listener;
use crate::net::manager::ConnectionManager;
use auth::TokenChecker;
use console::Sessions;
use roles::Permission;

const MAX_BODY: usize = 16 << 10;

/// A form of the console has room for all that its fields take, so that no input is lost.
const MAX_FORM: usize = 128 << 10;

/// For a request's body to arrive, and the store to answer.
const TIMEOUT: Duration = Duration::from_secs(30);

const RESPONSE_HEADERS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

struct Admin {
    engine: Arc<Engine>,
    manager: Arc<ConnectionManager>,
    started: Timestamp,
    token_checker: TokenChecker,
    sessions: Sessions,
}

impl Admin {
    fn accounts<'a>(&'a self, gate: &'a Gate) -> Accounts<'a> {
        Accounts { gate, support: &self.engine.support }
    }

    /// Makes a change, if the account may. Once it has begun it is finished, even if the client disconnects.
    async fn change(
        self: &Arc<Self>,
        subject: Subject,
        action: Action,
        request: ChangeRequest,
        account: Arc<AdminAccount>,
        client: IpAddr,
    ) -> Result<Change, Problem> {
        Permission::Change(action).check(&account)?;
        let (admin, gate) = (self.clone(), self.engine.gate());
        let changing = async move {
            admin.accounts(&gate).change(&subject, action, &request, &account, client).await
        };
        self.manager.shutdown.finish(changing).await
    }
}

type State = axum::extract::State<Arc<Admin>>;

/// A request extension with the client's address, after trusted proxies are skipped.
#[derive(Clone, Copy)]
struct Client(IpAddr);

pub fn serve(listener: Listener, engine: Arc<Engine>, manager: &Arc<ConnectionManager>) {
    let gate = engine.gate();
    tokio::spawn(engine.metrics.clone().take_samples());
    let admin = Arc::new(Admin {
        engine: engine.clone(),
        manager: manager.clone(),
        started: gate.now(),
        token_checker: TokenChecker::default(),
        sessions: Sessions::default(),
    });
    let router = Router::new()
        .merge(health::routes(&engine, manager))
        .merge(api::routes(&admin).layer(DefaultBodyLimit::max(MAX_BODY)))
        .merge(console::routes().layer(DefaultBodyLimit::max(MAX_FORM)))
        .with_state(admin);
    listener
        .serve(manager, move |request, peer| answer(router.clone(), engine.gate(), request, peer));
}

async fn answer(
    router: Router,
    gate: Arc<Gate>,
    mut request: Request<Incoming>,
    peer: IpAddr,
) -> Response {
    let details = stipend::policy::Request::from_http(&request).with_peer(peer);
    let client = gate.config.policy_spec().forwarded_for(&details).unwrap_or(peer);
    request.extensions_mut().insert(Client(client));
    let is_in_session = console::strip_base(&mut request);
    let most = if is_in_session { MAX_FORM } else { MAX_BODY };
    let mut response = if request.body().size_hint().lower() > most as u64 {
        discard_body(&mut request.map(axum::body::Body::new));
        Problem::TooLarge(most).into_response()
    } else {
        match tokio::time::timeout(TIMEOUT, router.oneshot(request)).await {
            Ok(Ok::<_, Infallible>(response)) => response,
            Err(_) => StatusCode::REQUEST_TIMEOUT.into_response(),
        }
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl crate::engine::accounts::Problem {
    fn status(&self) -> StatusCode {
        match self {
            Self::Input { .. } | Self::Unconfirmed(_) => StatusCode::BAD_REQUEST,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
