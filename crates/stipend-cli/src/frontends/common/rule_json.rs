//! A rule as JSON, for `/v1/rules` and `stipend check --json`.

use std::collections::BTreeMap;

use serde::Serialize;
use stipend::internal::RuleSpec;
use stipend::{Limit, LimitKind, Limits};
use utoipa::ToSchema;

/// A list of limits is empty for `unlimited`.
#[derive(Serialize, ToSchema)]
#[schema(as = Rule)]
pub struct RuleJson {
    pub name: String,
    pub shadow: bool,
    by: Vec<String>,
    /// For a user whose plan is not in `plans`.
    limits: Vec<LimitJson>,
    plans: BTreeMap<String, Vec<LimitJson>>,
    /// For callers who lack the key. Null if they get `limits`.
    anonymous: Option<Vec<LimitJson>>,
    #[schema(example = "{rate_limit}/s")]
    user_limit: Option<String>,
    only: Vec<String>,
    except: Vec<String>,
    cost: u64,
    /// The first route that matches applies.
    costs: Vec<RouteCost>,
    /// As text: `by`, `limit`, and the others that are not at their default.
    pub settings: Vec<Setting>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Limit)]
pub struct LimitJson {
    #[schema(example = "100/10m")]
    text: String,
    /// `bucket`, `strict`, `fixed`, `total` or `concurrent`.
    kind: &'static str,
    /// What each window earns.
    count: u64,
    /// The most that can be spent at once.
    capacity: u64,
    /// Null for a concurrent or total limit, and for calendar months.
    #[schema(value_type = Option<f64>)]
    window_seconds: Option<serde_json::Number>,
    /// The length of a period of calendar months.
    months: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct RouteCost {
    route: String,
    cost: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
}

impl From<&RuleSpec> for RuleJson {
    fn from(rule: &RuleSpec) -> Self {
        fn texts(items: &[impl ToString]) -> Vec<String> {
            items.iter().map(ToString::to_string).collect()
        }
        let costs = rule.costs.iter();
        let settings = rule.settings().into_iter();
        Self {
            name: rule.name.clone(),
            shadow: rule.shadow,
            by: texts(&rule.by),
            limits: rule.limit.as_ref().map(LimitJson::list).unwrap_or_default(),
            plans: rule.plans.iter().map(|it| (it.0.clone(), LimitJson::list(&it.1))).collect(),
            anonymous: rule.anonymous.as_ref().map(LimitJson::list),
            user_limit: rule.limit_template().map(ToString::to_string),
            only: texts(&rule.only),
            except: texts(&rule.except),
            cost: rule.cost,
            costs: costs.map(|it| RouteCost { route: it.0.to_string(), cost: it.1 }).collect(),
            settings: settings.map(|(name, value)| Setting { name, value }).collect(),
        }
    }
}

impl LimitJson {
    pub fn list(limits: &Limits) -> Vec<Self> {
        limits.iter().map(Self::new).collect()
    }

    fn new(limit: &Limit) -> Self {
        let window = limit.window().filter(|_| limit.months().is_none());
        Self {
            text: limit.to_string(),
            kind: match limit.kind() {
                LimitKind::Strict => "strict",
                LimitKind::Fixed => "fixed",
                LimitKind::Total => "total",
                LimitKind::Concurrent => "concurrent",
                _ => "bucket",
            },
            count: limit.count(),
            capacity: limit.capacity(),
            window_seconds: window.and_then(|window| match window.subsec_nanos() {
                0 => Some(window.as_secs().into()),
                _ => serde_json::Number::from_f64(window.as_secs_f64()),
            }),
            months: limit.months(),
        }
    }
}
