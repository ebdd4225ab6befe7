//! A change as it is asked for, by the admin API or a form of the console.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use stipend::Limits;
use utoipa::ToSchema;

use crate::config::MAX_AUTHOR;
use crate::engine::accounts::{Problem, words};
use crate::engine::support::audit::Action;

const DEFAULT_DURATION: Duration = Duration::from_hours(24);
const MAX_DURATION: Duration = Duration::from_hours(366 * 24);
const MAX_NOTE: usize = 500;
const MAX_ONCE: usize = 200;
const MAX_AMOUNT: u64 = 1_000_000_000_000;

/// A change, as it was asked for. Null counts as absent, and so does empty text except in `once`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeRequest {
    /// The rule. `set` and `grant` need it where several count this key; `unset` and `reset` take them all.
    #[serde(deserialize_with = "or_empty")]
    pub rule: String,
    /// For `set`: the limit, or several with commas between them.
    #[schema(example = "1000/10m")]
    #[serde(deserialize_with = "or_empty")]
    pub limit: String,
    /// For `set` and `block`: how long it lasts, from `1s` to `366d`, or `forever`. The default is `24h`.
    #[serde(rename = "for", deserialize_with = "or_empty")]
    #[schema(example = "48h")]
    pub duration: String,
    /// For `grant`: how much to add. A negative number takes that much back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = 5000)]
    pub amount: Option<i64>,
    /// For `grant`: a name such as an order's number. For 366 days, another grant with this name, key
    /// and rule changes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "order-1")]
    pub once: Option<String>,
    /// For the audit trail, in at most 500 characters.
    #[serde(deserialize_with = "or_empty")]
    pub note: String,
    /// Your name, for the audit trail. With an account's token, it is kept as `on_behalf_of`.
    #[serde(deserialize_with = "or_empty")]
    pub author: String,
    /// A limit below the one in force is not set, so that a form can ask first.
    #[serde(skip)]
    pub only_raises: bool,
}

fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl ChangeRequest {
    /// Every mistake that shows without the rules or the store.
    pub fn problems(&self, action: Action) -> Vec<Problem> {
        let mut problems = Vec::new();
        if action == Action::Set {
            problems.extend(self.limits().err());
        }
        let (lasts, grants) =
            (matches!(action, Action::Set | Action::Block), action == Action::Grant);
        if lasts {
            problems.extend(self.lifetime().err());
        }
        if grants {
            problems.extend(self.amount().err());
            problems.extend(self.once().err());
        }
        for (field, is_given, is_taken, cause) in [
            ("limit", !self.limit.is_empty(), action == Action::Set, "only `set` takes this"),
            ("for", !self.duration.is_empty(), lasts, "only `set` and `block` take this"),
            (
                "rule",
                !self.rule.is_empty(),
                action.is_about_rules(),
                "this applies under every rule",
            ),
            ("amount", self.amount.is_some(), grants, "only `grant` takes this"),
            ("once", self.once.is_some(), grants, "only `grant` takes this"),
        ] {
            if is_given && !is_taken {
                problems.push(Problem::input(field, cause));
            }
        }
        for (field, text, most) in
            [("note", &self.note, MAX_NOTE), ("author", &self.author, MAX_AUTHOR)]
        {
            if text.chars().count() > most {
                problems.push(Problem::input(field, format!("write at most {most} characters")));
            }
        }
        problems
    }

    pub(super) fn limits(&self) -> Result<Limits, Problem> {
        words::limits_as_written(&self.limit)
            .parse()
            .map_err(|cause| Problem::input("limit", cause))
    }

    /// `None` is for ever.
    pub(super) fn lifetime(&self) -> Result<Option<Duration>, Problem> {
        if self.duration.trim().is_empty() {
            return Ok(Some(DEFAULT_DURATION));
        }
        if self.duration.trim().eq_ignore_ascii_case("forever") {
            return Ok(None);
        }
        match stipend::internal::parse_duration(&self.duration) {
            Ok(span) if (Duration::from_secs(1)..=MAX_DURATION).contains(&span) => Ok(Some(span)),
            Ok(_) => Err(Problem::input("for", "it lasts from 1 second to 366 days, or `forever`")),
            Err(cause) => Err(Problem::input("for", cause)),
        }
    }

    pub(super) fn amount(&self) -> Result<i64, Problem> {
        let cause =
            "write a whole number from 1 to 1000000000000, or a negative one to take it back";
        let amount = self.amount.filter(|it| (1..=MAX_AMOUNT).contains(&it.unsigned_abs()));
        amount.ok_or_else(|| Problem::input("amount", cause))
    }

    /// Empty text is an error here, because a script whose variable is not set would grant twice.
    pub(super) fn once(&self) -> Result<Option<&str>, Problem> {
        match self.once.as_deref().map(str::trim) {
            Some(once) if !(1..=MAX_ONCE).contains(&once.chars().count()) => {
                Err(Problem::input("once", format!("write 1 to {MAX_ONCE} characters")))
            }
            once => Ok(once),
        }
    }

    pub(super) fn names(&self, rule: &str) -> bool {
        ["", rule].contains(&self.rule.trim())
    }
}
