//! The cards that show metered usage: a key's charts, and the keys that are near their quota.

use askama::Template;
use jiff::Timestamp;
use stipend::Error;

use super::chart::{Bar, Chart};
use super::context::PageContext;
use crate::engine::accounts::account::Account;
use crate::engine::accounts::words;
use crate::engine::usage::query::{Per, Query, rule_name};
use crate::engine::usage::{NearQuota, Row};

const DAY: i64 = 86_400;
const DAYS: i64 = 30;
const MAX_KEYS: usize = 4;
const MAX_CHARTS: usize = 10;

#[derive(Template)]
#[template(path = "console/near_quotas.html")]
pub struct NearQuotas<'a> {
    context: &'a PageContext,
    /// `None` if the store did not answer.
    keys: Option<Vec<NearQuota>>,
}

#[derive(Template)]
#[template(path = "console/usage.html")]
pub struct UsageCharts<'a> {
    context: &'a PageContext,
    /// `None` if the store did not answer.
    charts: Option<Vec<RuleChart>>,
}

struct RuleChart {
    rule: String,
    /// Set if it is not the page's own.
    shared_key: Option<String>,
    total: String,
    chart: Chart,
}

impl<'a> NearQuotas<'a> {
    pub async fn read(context: &'a PageContext) -> Self {
        let keys = match context.gate.config.usage.is_on {
            true => context.admin.engine.usage.near_quota().await.ok(),
            false => None,
        };
        Self { context, keys }
    }

    fn rule<'r>(&'r self, near: &'r NearQuota) -> &'r str {
        rule_name(&self.context.gate.config, &near.rule)
    }

    fn renewal(&self, near: &NearQuota) -> String {
        self.context.local(&Timestamp::from_second(near.until).unwrap_or_default(), "%-d %b %H:%M")
    }
}

impl<'a> UsageCharts<'a> {
    pub async fn read(context: &'a PageContext, account: &Account) -> Self {
        let charts = match context.gate.config.usage.is_on {
            true => charts(context, account).await.ok(),
            false => None,
        };
        Self { context, charts }
    }
}

/// Those of the account's key, and of the keys that it shares under metered rules.
async fn charts(context: &PageContext, account: &Account) -> Result<Vec<RuleChart>, Error> {
    let (config, mut keys) = (&context.gate.config, vec![&account.key]);
    for limit in &account.limits {
        let is_metered = config.own_rules().any(|rule| rule.meter && rule.name == limit.rule);
        if is_metered && !keys.contains(&&limit.key) && keys.len() < MAX_KEYS {
            keys.push(&limit.key);
        }
    }
    let from = (context.gate.now().as_second() / DAY + 1 - DAYS) * DAY;
    let mut charts = Vec::new();
    for key in keys {
        let query = Query { from, key: Some(key.clone()), per: Per::Day, ..Query::default() };
        let report = context.admin.engine.usage.report(&query).await?;
        for days in report.usage.chunk_by(|one, other| one.rule == other.rule) {
            let sum =
                |figure: fn(&Row) -> u64| days.iter().map(figure).fold(0, u64::saturating_add);
            let total = describe(sum(|day| day.requests), sum(|day| day.cost));
            let summary = format!("The cost of each of the last {DAYS} days: {total}");
            charts.push(RuleChart {
                rule: rule_name(config, &days[0].rule).to_owned(),
                shared_key: (*key != account.key).then(|| key.clone()),
                chart: Chart::new(
                    summary,
                    bars(days, from),
                    ["30 days ago", "15 days ago", "today"],
                ),
                total,
            });
        }
    }
    charts.truncate(MAX_CHARTS);
    Ok(charts)
}

fn bars(days: &[Row], from: i64) -> Vec<Bar> {
    let mut bars = vec![Bar::default(); DAYS as usize];
    for day in days {
        if let Some(bar) = bars.get_mut(((day.from.as_second() - from) / DAY) as usize) {
            let title =
                format!("{}: {}", day.from.strftime("%-d %b"), describe(day.requests, day.cost));
            *bar = Bar { allowed: day.cost, refused: 0, title };
        }
    }
    bars
}

fn describe(requests: u64, cost: u64) -> String {
    format!("{}, cost {}", words::counted(requests, "request"), words::number(cost))
}
