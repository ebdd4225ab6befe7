//! The `[store.user_table]` section, which keeps one rule's token bucket in two columns of the
//! application's own table. It also checks that the rule's state fits in those two columns.

use schemars::JsonSchema;
use serde::Deserialize;
use stipend::internal::{RuleSpec, Selector, fits_two_columns};
use stipend::policy::{Policy, Rule};
use stipend::store::UserTable;
use stipend::{Limit, LimitKind};

use super::error::ConfigError;
use super::value::Text;

const MAX_RULES_IN_MESSAGE: usize = 20;

pub struct UserTableConfig {
    pub rule: String,
    pub table_name: String,
    pub table: UserTable,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    /// The name of the rule that is stored in the table. The default is the only rule, or the
    /// one that is stored as `default`.
    rule: Option<Text>,
    /// The table, as `table` or `schema.table`. The default is `user`.
    table: Option<Text>,
    /// The column with the user's id. The default is `id`.
    id: Option<Text>,
    /// The column with the remaining allowance, as a whole number. The default is `allowance`.
    allowance: Option<Text>,
    /// The column with the time of the last update, in Unix seconds. The default is
    /// `allowance_updated_at`.
    allowance_updated_at: Option<Text>,
}

impl Section {
    pub(super) fn into_config(
        self,
        policy: &Policy,
        has_users: bool,
    ) -> Result<UserTableConfig, ConfigError> {
        let (index, rule) = self.find_rule(policy)?;
        if !has_users {
            let cause = "the table's rows belong to verified users, and nothing verifies tokens; \
                         add a source of users under [users]";
            return Err(ConfigError::at("store.user_table", cause));
        }
        check_rule(RuleSpec::of(rule)).map_err(|error| {
            let cause = format!("this rule is stored in the user table, where {}", error.cause);
            ConfigError { cause, ..error }.within(&format!("rule.{index}"))
        })?;

        let table_name = self.table.as_deref().map_or("user", str::trim).to_owned();
        let mut table = UserTable::new(&table_name).rule(RuleSpec::of(rule).stored_name());
        if let Some(column) = &self.id {
            table = table.id(column.trim());
        }
        if let Some(column) = &self.allowance {
            table = table.allowance(column.trim());
        }
        if let Some(column) = &self.allowance_updated_at {
            table = table.allowance_updated_at(column.trim());
        }
        Ok(UserTableConfig { rule: rule.name().to_owned(), table_name, table })
    }

    fn find_rule<'p>(&self, policy: &'p Policy) -> Result<(usize, &'p Rule), ConfigError> {
        let is_selected = |(_, rule): &(usize, &Rule)| match &self.rule {
            Some(name) => rule.name() == name.trim(),
            None => policy.rules().len() == 1 || RuleSpec::of(rule).stored_name() == "default",
        };
        policy.rules().enumerate().find(is_selected).ok_or_else(|| {
            let names: Vec<_> = policy.rules().map(Rule::name).take(MAX_RULES_IN_MESSAGE).collect();
            let cause = format!("name the rule that the table holds: one of {}", names.join(", "));
            ConfigError::at("store.user_table.rule", cause)
        })
    }
}

fn check_rule(rule: &RuleSpec) -> Result<(), ConfigError> {
    if rule.by != [Selector::User] {
        return Err(ConfigError::at("by", "each row is one user's, so it must be by `user` alone"));
    }
    // Anonymous callers have no row, so their limits are stored elsewhere.
    for (key, limits) in rule.limits_by_setting().filter(|(key, _)| key != "anonymous") {
        check_limits(limits).map_err(|cause| ConfigError::at(key, cause))?;
    }
    // The users' fields are not known yet, so a template passes if it fits with a typical number.
    let Some(template) = rule.limit_template() else { return Ok(()) };
    let samples = [1, 1000].map(|count| template.sample_limits(count));
    match samples.map(|limits| limits.map_or(Ok(()), |limits| check_limits(&limits))) {
        [Err(cause), Err(_)] => Err(ConfigError::at("user_limit", cause)),
        _ => Ok(()),
    }
}

fn check_limits(limits: &[Limit]) -> Result<(), String> {
    let has_state = |limit: &&Limit| match limit.kind() {
        LimitKind::Total => true,
        kind => kind != LimitKind::Unlimited && limit.count() > 0,
    };
    let mut stored = limits.iter().filter(has_state);
    let reason = match (stored.next(), stored.next()) {
        (None, _) => return Ok(()),
        (Some(_), Some(_)) => "a second limit would need two more",
        (Some(limit), None) if fits_two_columns(limit) => return Ok(()),
        (Some(limit), None) => match limit.kind() {
            LimitKind::Strict => "a strict limit needs the times of all recent requests",
            LimitKind::Fixed => "a fixed or monthly limit needs the end of its period",
            LimitKind::Total => "a total limit needs what was granted",
            LimitKind::Concurrent => "a concurrent limit needs a lease for each request",
            _ => "whole seconds are too coarse for a bucket that refills in under a second",
        },
    };
    Err(format!(
        "two columns hold one bucket, as a count and a time; {reason}. Move it to a rule of its \
         own, which is kept in Stipend's tables"
    ))
}
