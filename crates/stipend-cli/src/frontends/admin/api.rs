//! The admin API. It takes the token in a header and ignores cookies, so no other site can use it
//! through a browser.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, RawQuery, Request};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::auth::AuthError;
use super::prometheus;
use super::roles::Permission;
use super::status::{Rules, Status};
use super::{Admin, Client, MAX_BODY, State};
use crate::config::AdminAccount;
use crate::engine::accounts::Problem;
use crate::engine::accounts::account::Account;
use crate::engine::accounts::change_request::ChangeRequest;
use crate::engine::support::Support;
use crate::engine::support::audit::{Action, Change};
use crate::engine::support::blocks::Block;
use crate::engine::support::overrides::Override;
use crate::frontends::common::health;

#[derive(OpenApi)]
#[openapi(
    info(title = "Stipend admin API", description = "Limits, history, overrides and blocks of users and other keys."),
    paths(show, change, lookup, overrides, blocks, audit, super::usage::usage, status, rules, metrics, health::healthz, health::readyz),
    components(schemas(Action)),
    security(("token" = [])),
)]
struct Document;

/// Every route but `/metrics` needs at least [`Permission::Read`].
pub(super) fn routes(admin: &Arc<Admin>) -> Router<Arc<Admin>> {
    let requiring = |permission, routes: Router<_>| {
        let guard = middleware::from_fn_with_state((admin.clone(), permission), require);
        routes.method_not_allowed_fallback(wrong_method).layer(guard)
    };
    let scraping = Router::new().route("/metrics", get(metrics));
    requiring(Permission::Read, calls()).merge(requiring(Permission::Scrape, scraping))
}

fn calls() -> Router<Arc<Admin>> {
    Router::new()
        .route("/v1/users/{user}", get(show))
        .route("/v1/users/{user}/{action}", post(change))
        .route("/v1/lookup", post(lookup))
        .route("/v1/overrides", get(overrides))
        .route("/v1/blocks", get(blocks))
        .route("/v1/audit", get(audit))
        .route("/v1/usage", get(super::usage::usage))
        .route("/v1/status", get(status))
        .route("/v1/rules", get(rules))
        .route("/v1/{*rest}", any(async || Problem::NotFound("see /openapi.json".into())))
        .route(
            "/openapi.json",
            get(async || {
                Json(crate::frontends::common::bearer::with_security_scheme(Document::openapi()))
            }),
        )
}

async fn wrong_method() -> impl IntoResponse {
    let error = "this path takes another method; see /openapi.json".to_owned();
    (StatusCode::METHOD_NOT_ALLOWED, Json(ErrorBody { error, field: None }))
}

/// Adds the token's account to the request's extensions.
async fn require(
    axum::extract::State((admin, permission)): axum::extract::State<(Arc<Admin>, Permission)>,
    client: Extension<Client>,
    mut request: Request,
    next: Next,
) -> Response {
    let token = crate::frontends::common::bearer::bearer(request.headers());
    let error = match admin.token_checker.check(&admin.engine.gate(), client.0.0, token).await {
        Ok(account) => {
            if let Err(forbidden) = permission.check(&account) {
                return forbidden.into_response();
            }
            request.extensions_mut().insert(account);
            return next.run(request).await;
        }
        Err(error) => error,
    };
    let body = Json(ErrorBody { error: error.to_string(), field: None });
    match error {
        AuthError::TooManyGuesses(seconds) => {
            (error.status(), [(RETRY_AFTER, seconds)], body).into_response()
        }
        _ => (error.status(), [(WWW_AUTHENTICATE, "Bearer")], body).into_response(),
    }
}

/// Why a call failed.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
    /// The part of the request that is wrong, if one is.
    pub field: Option<String>,
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let field =
            if let Self::Input { field, .. } = self { Some(field.to_owned()) } else { None };
        (self.status(), Json(ErrorBody { error: self.to_string(), field })).into_response()
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::input("path", rejection.body_text())
    }
}

/// An empty body is an empty object, whatever the content type.
fn read<T: DeserializeOwned>(body: Result<Bytes, BytesRejection>) -> Result<T, Problem> {
    let body = body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Problem::TooLarge(MAX_BODY),
        _ => Problem::input("body", rejection.body_text()),
    })?;
    let json = if body.trim_ascii().is_empty() { b"{}" } else { &body[..] };
    serde_json::from_slice(json).map_err(|cause| Problem::input("body", cause))
}

/// A user's limits, what remains of them, their refusals and their audit trail
#[utoipa::path(
    get, path = "/v1/users/{user}",
    params(
        ("user" = String, Path, description = "An id, an address, or a key such as `user.org=acme`"),
        ("until" = Option<String>, Query, description = "Leave out later refusals. RFC 3339"),
    ),
    responses(
        (status = 200, description = "The account, also of a key that was never seen", body = Account),
        (status = "4XX", description = "Invalid input, or a wrong token", body = ErrorBody),
    ),
)]
async fn show(
    admin: State,
    user: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
) -> Result<Json<Account>, Problem> {
    let query = query.unwrap_or_default();
    let until = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "until");
    let until = until.map(|(_, time)| time.parse()).transpose();
    let until =
        until.map_err(|_| Problem::input("until", "write it as in `2026-01-31T14:03:00Z`"))?;
    let gate = admin.engine.gate();
    let subject = admin.accounts(&gate).find(None, &user?).await?.subject;
    Ok(Json(admin.accounts(&gate).account(&subject, until).await))
}

/// Set or remove an override or a block, make the allowance full, grant credit, or look the user up again
#[utoipa::path(
    post, path = "/v1/users/{user}/{action}",
    params(
        ("user" = String, Path, description = "An id, an address, a network, or a key such as `user.org=acme`"),
        ("action" = Action, Path),
    ),
    request_body = ChangeRequest,
    responses(
        (status = 200, description = "The change's audit record", body = Change),
        (status = "4XX", description = "Nothing was changed", body = ErrorBody),
        (status = 503, description = "The store failed", body = ErrorBody),
    ),
)]
async fn change(
    admin: State,
    Extension(Client(client)): Extension<Client>,
    Extension(account): Extension<Arc<AdminAccount>>,
    path: Result<Path<(String, Action)>, PathRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Change>, Problem> {
    let (gate, Path((user, action))) = (admin.engine.gate(), path?);
    let subject = admin.accounts(&gate).find(Some(action), &user).await?.subject;
    admin.change(subject, action, read(body)?, account, client).await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    #[schema(example = "header:X-Api-Key=abc")]
    pub text: String,
    /// What the key is for. For `block` and `unblock`, `token=…` names the token and not its user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Found {
    /// It holds no secret, so it is safe in a URL.
    pub key: String,
}

/// The key that some text names
///
/// Use it for a token and for a header's value, which should stay out of URLs.
#[utoipa::path(post, path = "/v1/lookup", request_body = Lookup, responses(
    (status = 200, description = "The key", body = Found),
    (status = "4XX", description = "The text names no key", body = ErrorBody),
))]
async fn lookup(admin: State, body: Result<Bytes, BytesRejection>) -> Result<Json<Found>, Problem> {
    let Lookup { text, action } = read(body)?;
    let subject = admin.accounts(&admin.engine.gate()).find(action, &text).await?.subject;
    Ok(Json(Found { key: subject.to_string() }))
}

#[derive(Serialize, ToSchema)]
struct Overrides {
    /// The soonest to expire is first.
    overrides: Vec<Override>,
}

/// The overrides in force
#[utoipa::path(get, path = "/v1/overrides", responses(
    (status = 200, description = "All of them", body = Overrides),
    (status = 503, description = "The store has not answered since start-up", body = ErrorBody),
))]
async fn overrides(admin: State) -> Result<Response, Problem> {
    let policy = admin.engine.gate().config.policy.clone();
    long_list(admin, move |support| Overrides {
        overrides: support.overrides.all().iter().map(|one| one.shown(&policy)).collect(),
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct Blocks {
    /// The soonest to end is first.
    blocks: Vec<Block>,
}

/// The blocks in force
#[utoipa::path(get, path = "/v1/blocks", responses(
    (status = 200, description = "All of them", body = Blocks),
    (status = 503, description = "The store has not answered since start-up", body = ErrorBody),
))]
async fn blocks(admin: State) -> Result<Response, Problem> {
    long_list(admin, |support| Blocks { blocks: support.blocks.first(usize::MAX) }).await
}

/// Makes a response of perhaps megabytes away from this thread, which decisions share.
async fn long_list<T: Serialize>(
    admin: State,
    list: impl FnOnce(&Support) -> T + Send + 'static,
) -> Result<Response, Problem> {
    let support = admin.engine.support.clone();
    if !support.overrides.is_known() {
        return Err(Problem::Store("the store has not given this list since start-up".into()));
    }
    let listing = tokio::task::spawn_blocking(move || Json(list(&support)).into_response());
    listing.await.map_err(|error| Problem::Store(error.to_string()))
}

#[derive(Serialize, ToSchema)]
struct Audit {
    /// Newest first.
    audit: Vec<Change>,
}

/// The last 1,000 changes
#[utoipa::path(get, path = "/v1/audit", responses(
    (status = 200, description = "The changes", body = Audit),
    (status = 503, description = "The store failed", body = ErrorBody),
))]
async fn audit(admin: State) -> Result<Json<Audit>, Problem> {
    Ok(Json(Audit { audit: admin.engine.support.audit.read(None).await? }))
}

/// Counts, the store's health, and the most refused keys
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The status", body = Status)))]
async fn status(admin: State) -> Json<Status> {
    Json(admin.status().await)
}

/// The rules in force, and the last reload's result
#[utoipa::path(get, path = "/v1/rules", responses((status = 200, description = "The rules", body = Rules)))]
async fn rules(admin: State) -> Json<Rules> {
    Json(admin.rules())
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text", body = String)))]
async fn metrics(admin: State) -> impl IntoResponse {
    let text = prometheus::exposition(&admin.engine, &admin.manager);
    (StatusCode::OK, [(CONTENT_TYPE, prometheus::CONTENT_TYPE)], text)
}
