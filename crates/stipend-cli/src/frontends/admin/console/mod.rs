//! The console: server-rendered pages, which also work without JavaScript.

mod changes;
mod chart;
mod context;
mod forms;
mod pages;
mod search;
mod session;
mod sign_in;
mod submissions;
mod usage;
mod user;

use std::sync::Arc;

use axum::Router;
use axum::routing::{MethodRouter, get, post};
use http::header::CONTENT_TYPE;

pub(super) use session::{Sessions, strip_base};

use super::Admin;

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/", get(pages::overview))
        .route("/live", get(pages::live))
        .route("/rules", get(pages::rules))
        .route("/changes", get(changes::show).post(changes::filter))
        .route("/block", get(pages::to_overview).post(forms::block))
        .route("/find", get(search::show).post(search::find))
        .route("/users/{user}", get(user::show).post(forms::change))
        .route("/sign-in", get(sign_in::show).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/console.css", asset("text/css", include_str!("../../../../assets/console.css")))
        .route(
            "/console.js",
            asset("text/javascript", include_str!("../../../../assets/console.js")),
        )
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../../../assets/icon.svg")))
        .fallback(pages::not_found)
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Admin>> {
    get(move || async move { ([(CONTENT_TYPE, content_type)], text) })
}
