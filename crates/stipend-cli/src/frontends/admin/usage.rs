//! `GET /v1/usage`, as pages of JSON or as one stream of CSV.

use std::fmt::Write;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::RawQuery;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;

use super::{Admin, ErrorBody, State};
use crate::engine::accounts::Problem;
use crate::engine::usage::query::{Query, parse_time, rule_name};
use crate::engine::usage::{Report, Row};

pub const CSV_HEADER: &str = "key,rule,from,to,requests,cost\n";
pub const INCOMPLETE: &str =
    "the store has lost some usage of this time, so the report is incomplete";

/// The requests and the cost that each key was admitted, under the rules with `meter`
#[utoipa::path(
    get, path = "/v1/usage",
    params(
        ("from" = Option<String>, Query, description = "`now`, a month or a day of UTC, or an RFC 3339 time"),
        ("to" = Option<String>, Query, description = "The same. It is not included"),
        ("rule" = Option<String>, Query, description = "Only this rule"),
        ("user" = Option<String>, Query, description = "An id, an address, or a key such as `user.org=acme`"),
        ("per" = Option<String>, Query, description = "`hour`, `day`, `month` or `period`"),
        ("format" = Option<String>, Query, description = "`json`, or `csv` for all pages in one response"),
        ("after" = Option<String>, Query, description = "The last page's `next`"),
        ("limit" = Option<u64>, Query, description = "A page ends with the key that brings it to this many rows. At most 10,000, which is the default"),
    ),
    responses(
        (status = 200, description = "The usage", content((Report = "application/json"), (String = "text/csv"))),
        (status = "4XX", description = "Invalid input, or a wrong token", body = ErrorBody),
        (status = 503, description = "The store failed", body = ErrorBody),
    ),
)]
pub(super) async fn usage(admin: State, RawQuery(text): RawQuery) -> Result<Response, Problem> {
    let (query, is_csv) = read_query(&admin, &text.unwrap_or_default()).await?;
    if query.after.is_none() {
        admin.engine.usage.flush_briefly().await;
    }
    let first = page(&admin, &query).await?;
    // A rule that was removed still has its usage, so a name is wrong only if nothing is found.
    if let Some(rule) =
        query.rule.as_ref().filter(|_| first.usage.is_empty() && query.after.is_none())
        && first.next.is_none()
        && !admin.engine.gate().config.own_rules().any(|it| it.meter && it.stored_name() == rule)
    {
        return Err(Problem::input("rule", format!("no rule named {rule:?} has `meter = true`")));
    }
    if is_csv { stream_csv(admin.0, query, first) } else { Ok(Json(first).into_response()) }
}

/// The query, and whether it asks for CSV.
async fn read_query(admin: &Admin, text: &str) -> Result<(Query, bool), Problem> {
    let (gate, mut query, mut is_csv) = (admin.engine.gate(), Query::default(), false);
    let (pairs, mut seen): (Vec<_>, _) =
        (form_urlencoded::parse(text.as_bytes()).collect(), Vec::new());
    for (name, value) in &pairs {
        let time =
            |field| parse_time(value, gate.now()).map_err(|cause| Problem::input(field, cause));
        match &**name {
            _ if seen.contains(&name) => {
                return Err(Problem::input("query", format!("{name:?} is given twice")));
            }
            "from" => query.from = time("from")?,
            "to" => query.to = time("to")?,
            "per" => query.per = value.parse().map_err(|cause| Problem::input("per", cause))?,
            "user" => {
                query.key = Some(admin.accounts(&gate).find(None, value).await?.subject.to_string())
            }
            "after" => query.after = Some(value.to_string()),
            "rule" => {
                let rule = gate.config.own_rules().find(|rule| rule.name == *value);
                query.rule = Some(rule.map_or(&**value, |rule| rule.stored_name()).to_owned());
            }
            "limit" => {
                let rows = value.parse().ok().filter(|rows| (1..=Query::MAX_ROWS).contains(rows));
                query.rows = rows.ok_or_else(|| Problem::input("limit", "write 1 to 10000"))?;
            }
            "format" if ["json", "csv"].contains(&&**value) => is_csv = value == "csv",
            "format" => return Err(Problem::input("format", "write `json` or `csv`")),
            _ => {
                let known = "from, to, rule, user, per, format, after and limit";
                return Err(Problem::input("query", format!("{name:?} is not one of {known}")));
            }
        }
        seen.push(name);
    }
    if query.to <= query.from {
        return Err(Problem::input("to", "it must be later than `from`"));
    }
    Ok((query, is_csv))
}

async fn page(admin: &Admin, query: &Query) -> Result<Report, Problem> {
    let (mut report, gate) = (admin.engine.usage.report(query).await?, admin.engine.gate());
    if gate.config.own_rules().any(|rule| rule.meter && rule.stored_as.is_some()) {
        for row in &mut report.usage {
            row.rule = rule_name(&gate.config, &row.rule).to_owned();
        }
    }
    Ok(report)
}

/// A later page that fails breaks the response off, so that nobody takes it for the whole.
fn stream_csv(admin: Arc<Admin>, query: Query, first: Report) -> Result<Response, Problem> {
    let whole = |report: Report| match report.incomplete {
        true => Err(Problem::Store(format!("{INCOMPLETE}; the JSON form has the rest"))),
        false => Ok((csv(&report.usage), report.next)),
    };
    let (rows, next) = whole(first)?;
    let later = stream::try_unfold(next, move |after| {
        let (admin, query) = (admin.clone(), Query { after, ..query.clone() });
        async move {
            match query.after {
                None => Ok(None),
                Some(_) => page(&admin, &query).await.and_then(whole).map(Some),
            }
        }
    });
    let body = Body::from_stream(stream::iter([Ok(CSV_HEADER.to_owned() + &rows)]).chain(later));
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], body).into_response())
}

pub fn csv(rows: &[Row]) -> String {
    let mut text = String::new();
    for Row { key, rule, from, to, requests, cost } in rows {
        for field in [key, rule] {
            // A spreadsheet runs a cell that starts with one of these as a formula. It may also
            // split cells at semicolons and tabs.
            let mark = if field.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
            let _ = match field.contains([',', '"', ';', '\t', '\r', '\n']) {
                true => write!(text, "\"{mark}{}\",", field.replace('"', "\"\"")),
                false => write!(text, "{mark}{field},"),
            };
        }
        let _ = writeln!(text, "{from},{to},{requests},{cost}");
    }
    text
}
