//! The pages that show the overview and the rules.

use askama::Template;
use axum::response::{Redirect, Response};
use http::StatusCode;

use super::chart::{Bar, Chart};
use super::context::{PageContext, render};
use super::usage::NearQuotas;
use crate::engine::accounts::words;
use crate::engine::metrics::{Counts, STEP, STEPS};
use crate::frontends::admin::status::{Rules, Status};

/// `/metrics` has the other rules.
const MAX_ROWS: usize = 200;

/// The part of the overview that the script fetches again.
#[derive(Template)]
#[template(path = "console/live.html")]
struct Live<'a> {
    context: &'a PageContext,
    status: Status,
    recent: Counts,
    chart: Chart,
    near_quotas: NearQuotas<'a>,
}

#[derive(Template)]
#[template(path = "console/overview.html")]
struct Overview<'a> {
    context: &'a PageContext,
    live: Live<'a>,
}

#[derive(Template)]
#[template(path = "console/rules.html")]
struct RulesPage<'a> {
    context: &'a PageContext,
    rules: Rules,
}

impl<'a> Live<'a> {
    async fn new(context: &'a PageContext) -> Self {
        let (steps, mut recent) = (context.admin.engine.metrics.recent(), Counts::default());
        let mut bars = vec![Bar::default(); STEPS - steps.len()];
        for step in steps {
            recent += step;
            bars.push(Bar {
                allowed: step.allowed,
                refused: step.refused,
                title: describe_counts(step),
            });
        }
        let summary =
            format!("Requests in each {STEP:?} of the last 5 minutes: {}", describe_counts(recent));
        let chart = Chart::new(summary, bars, ["5 min ago", "2½ min ago", "now"]);
        let (status, near_quotas) = tokio::join!(context.admin.status(), NearQuotas::read(context));
        Self { context, status, recent, chart, near_quotas }
    }
}

fn describe_counts(counts: Counts) -> String {
    format!("{} allowed, {} refused", words::number(counts.allowed), words::number(counts.refused))
}

fn share(refused: &u64, allowed: &u64) -> String {
    words::percent(*refused, refused + allowed)
}

pub async fn overview(context: PageContext) -> Response {
    render(StatusCode::OK, &Overview { context: &context, live: Live::new(&context).await })
}

pub async fn live(context: PageContext) -> Response {
    render(StatusCode::OK, &Live::new(&context).await)
}

pub async fn rules(context: PageContext) -> Response {
    render(StatusCode::OK, &RulesPage { context: &context, rules: context.admin.rules() })
}

/// Answers a GET of a form's URL.
pub async fn to_overview() -> Redirect {
    Redirect::to("./")
}

pub async fn not_found(context: PageContext) -> Response {
    let cause = "To find a user, type their id or address into the search box.";
    context.error(StatusCode::NOT_FOUND, "There is no such page", cause)
}
