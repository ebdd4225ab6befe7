//! A rule's settings as plain data. The builder and the binary's configuration both produce this.

use std::fmt::Display;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};

use super::descriptors::DescriptorLimit;
use super::refusal_body::RefusalBody;
use super::{
    Condition, Headers, Lockout, Network, RateLimited, Route, Selector, Statuses, Template,
};
use crate::model::{Calendar, DEFAULT_RULE, InvalidValue, Limit, Limits, MAX_COUNT, OnError};
use crate::system::Throttle;

/// The settings of one rule. [`RuleBuilder`](super::RuleBuilder) describes each of them.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is described on the builder's method")]
pub struct RuleSpec {
    pub name: String,
    pub stored_as: Option<String>,
    pub by: Vec<Selector>,
    pub limit: Option<Limits>,
    pub plans: Vec<(String, Limits)>,
    pub user_limit: Option<UserLimit>,
    pub anonymous: Option<Limits>,
    pub only: Vec<Route>,
    pub except: Vec<Route>,
    pub exempt: Vec<Network>,
    pub when: Vec<Condition>,
    pub unless: Vec<Condition>,
    pub cost: u64,
    pub cost_from: Option<Selector>,
    pub costs: Vec<(Route, u64)>,
    pub stated_cost: bool,
    pub settle: Option<Selector>,
    pub refund: Vec<Statuses>,
    pub wait: Duration,
    pub lockout: Option<Lockout>,
    /// The percentages of a fixed or total limit at which the binary calls its webhook, in order.
    pub notify: Vec<u8>,
    pub shadow: bool,
    /// Whether the binary keeps what each key was admitted.
    pub meter: bool,
    pub timezone: Option<Calendar>,
    pub period_start: Option<Template>,
    pub on_error: Option<OnError>,
    pub headers: Option<Headers>,
    pub status: Option<StatusCode>,
    pub message: Option<String>,
    pub body: Option<RefusalBody>,
    /// Set for a rule from the files of Envoy's rate limit service.
    pub descriptor: Option<Box<DescriptorLimit>>,
}

/// Where a rule finds a user's own limit.
#[derive(Clone, Debug)]
pub enum UserLimit {
    /// In the user's `rate_limit` method.
    Stated,
    /// In the user's fields.
    Template(Template),
}

impl Default for RuleSpec {
    fn default() -> Self {
        Self {
            name: DEFAULT_RULE.into(),
            stored_as: None,
            by: Vec::new(),
            limit: None,
            plans: Vec::new(),
            user_limit: None,
            anonymous: None,
            only: Vec::new(),
            except: Vec::new(),
            exempt: Vec::new(),
            when: Vec::new(),
            unless: Vec::new(),
            cost: 1,
            cost_from: None,
            costs: Vec::new(),
            stated_cost: true,
            settle: None,
            refund: Vec::new(),
            wait: Duration::ZERO,
            lockout: None,
            notify: Vec::new(),
            shadow: false,
            meter: false,
            timezone: None,
            period_start: None,
            on_error: None,
            headers: None,
            status: None,
            message: None,
            body: None,
            descriptor: None,
        }
    }
}

impl RuleSpec {
    /// The name that the rule's counts and overrides are stored under.
    pub fn stored_name(&self) -> &str {
        self.stored_as.as_ref().unwrap_or(&self.name)
    }

    /// Each list of limits that is written in the rule, with its key in a configuration file.
    pub fn limits_by_setting(&self) -> impl Iterator<Item = (String, &Limits)> {
        let own = self.limit.iter().map(|limits| ("limit".to_owned(), limits));
        let plans = self.plans.iter().map(|(plan, limits)| (format!("plans.{plan}"), limits));
        own.chain(plans).chain(self.anonymous.iter().map(|limits| ("anonymous".to_owned(), limits)))
    }

    /// The template of `user_limit`, if there is one.
    pub fn limit_template(&self) -> Option<&Template> {
        match self.user_limit.as_ref()? {
            UserLimit::Template(template) => Some(template),
            UserLimit::Stated => None,
        }
    }

    /// Whether the rule is metered or notifies, or any limit of it may count over a day or longer.
    pub fn may_have_quota(&self) -> bool {
        self.limits_by_setting().any(|(_, limits)| limits.iter().any(|limit| limit.is_quota()))
            || self.limit_template().is_some_and(Template::may_have_quota)
            || self.lockout.as_ref().is_some_and(Lockout::is_quota)
            || self.meter
            || !self.notify.is_empty()
    }

    /// The parts of a request that `by`, `when`, `unless` and `cost` read, each with its setting.
    pub fn selectors(&self) -> impl Iterator<Item = (&'static str, &Selector)> {
        (self.by.iter().map(|key| ("by", key)))
            .chain(self.when.iter().map(|condition| ("when", &condition.key)))
            .chain(self.unless.iter().map(|condition| ("unless", &condition.key)))
            .chain(self.cost_from.iter().map(|source| ("cost", source)))
    }

    /// The first setting that has a selector of this kind.
    pub fn setting_with(&self, is_kind: impl Fn(&Selector) -> bool) -> Option<&'static str> {
        Some(self.selectors().find(|(_, selector)| is_kind(selector))?.0)
    }

    /// The first setting that needs the request's body.
    pub fn setting_with_body(&self) -> Option<&'static str> {
        self.setting_with(Selector::reads_body)
    }

    /// Whether a route, a key or a condition needs the request's method and path.
    pub fn reads_path(&self) -> bool {
        self.routes().any(|(_, route)| !route.is_of_action())
            || self.setting_with(|it| matches!(it, Selector::Path | Selector::Method)).is_some()
    }

    /// Whether the rule needs to know who the user is.
    pub fn reads_user(&self) -> bool {
        self.setting_with(Selector::needs_user).is_some()
            || !self.plans.is_empty()
            || self.user_limit.is_some()
            || self.user_fields().next().is_some()
    }

    /// Whether the rule needs the method, and the path or the action.
    pub fn reads_route(&self) -> bool {
        !(self.only.is_empty() && self.except.is_empty() && self.costs.is_empty())
    }

    /// The routes of `only`, `except` and `costs`, each with the name of its setting.
    pub fn routes(&self) -> impl Iterator<Item = (&'static str, &Route)> {
        let only = self.only.iter().map(|route| ("only", route));
        let except = self.except.iter().map(|route| ("except", route));
        only.chain(except).chain(self.costs.iter().map(|(route, _)| ("costs", route)))
    }

    /// The first setting that needs the request's action.
    pub fn setting_with_action(&self) -> Option<&'static str> {
        let of_route = || Some(self.routes().find(|(_, route)| route.is_of_action())?.0);
        self.setting_with(|it| *it == Selector::Action).or_else(of_route)
    }

    /// Whether two users may have different limits or periods.
    pub fn varies_by_user(&self) -> bool {
        !self.plans.is_empty() || self.user_limit.is_some() || self.period_start.is_some()
    }

    /// Checks that the user's fields make valid limits and a valid date.
    ///
    /// # Errors
    ///
    /// If they do not. The error has the first field of the part that is not valid.
    pub fn check_fields(&self, user: &dyn RateLimited) -> Result<(), (&str, InvalidValue)> {
        if let Some(template) = self.limit_template() {
            template.check(user, |text| text.parse::<Limits>().map(drop))?;
        }
        let check_date = |text: &str| Calendar::UTC.starting(text).map(drop);
        self.period_start.iter().try_for_each(|template| template.check(user, check_date))
    }

    /// The fields of a user that the rule reads.
    pub fn user_fields(&self) -> impl Iterator<Item = &str> {
        let in_key = self.selectors().filter_map(|(_, selector)| match selector {
            Selector::UserField(name) => Some(name.as_str()),
            _ => None,
        });
        let templates = self.limit_template().into_iter().chain(&self.period_start);
        in_key.chain(templates.flat_map(Template::fields))
    }

    /// Whether a response with this status costs nothing. A model uses no tokens for an error.
    pub fn refunds(&self, status: StatusCode) -> bool {
        let is_error = status.is_client_error() || status.is_server_error();
        (is_error && matches!(self.settle, Some(Selector::Llm(_))))
            || self.refund.iter().any(|statuses| statuses.contains(status))
    }

    /// The true cost of a request, as `refund` and `settle` read it from the response. With `None`,
    /// the estimate stands.
    pub fn true_cost(&self, status: StatusCode, headers: &HeaderMap) -> Option<u64> {
        if self.refunds(status) {
            return Some(0);
        }
        let mut values = headers.get_all(self.settle.as_ref()?.header_name()?).iter();
        let first = read_cost(values.next()?);
        let cost = first.filter(|_| values.all(|other| read_cost(other) == first));
        static LOG: Throttle = Throttle::new(Duration::from_secs(60));
        if cost.is_none()
            && let Some(count) = LOG.due()
        {
            let rule = &self.name;
            tracing::warn!(
                rule,
                count,
                "the header in `settle` is not one cost, so the estimate stands"
            );
        }
        cost
    }

    /// The settings that are not at their default, each as its key in a configuration file and
    /// its value as text. `by` and `limit` always come first.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        fn list(items: impl IntoIterator<Item = impl Display>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
        }
        let plans: Vec<_> =
            self.plans.iter().map(|(plan, limits)| format!("{plan}: {limits}")).collect();
        let cost = self.cost_from.iter().map(Selector::to_string);
        let timezone = self.timezone.as_ref().filter(|_| self.descriptor.is_none());
        let mut settings = vec![
            ("by", list(&self.by)),
            ("limit", self.own_limits().to_string()),
            ("descriptor", list(&self.descriptor)),
            ("stored_as", list(&self.stored_as)),
            ("plans", plans.join("; ")),
            ("user_limit", list(self.limit_template())),
            ("anonymous", list(&self.anonymous)),
            ("only", list(&self.only)),
            ("except", list(&self.except)),
            ("exempt", list(&self.exempt)),
            ("when", list(&self.when)),
            ("unless", list(&self.unless)),
            ("cost", list(cost.chain((self.cost != 1).then(|| self.cost.to_string())))),
            ("costs", list(self.costs.iter().map(|(route, cost)| format!("{route}: {cost}")))),
            ("stated_cost", list((!self.stated_cost).then_some(false))),
            ("settle", list(&self.settle)),
            ("refund", list(&self.refund)),
            ("wait", list((!self.wait.is_zero()).then(|| format!("{:?}", self.wait)))),
            ("lockout", list(self.lockout)),
            ("notify", list(self.notify.iter().map(|percent| format!("{percent}%")))),
            ("shadow", list(self.shadow.then_some(true))),
            ("meter", list(self.meter.then_some(true))),
            ("timezone", list(timezone.map(|calendar| calendar.parts().0))),
            ("period_start", list(&self.period_start)),
            ("on_error", list(self.on_error)),
            ("headers", list(self.headers)),
            ("status", list(self.status.map(|status| status.as_u16()))),
            ("message", list(&self.message)),
            ("body", list(&self.body)),
        ];
        settings.retain(|(_, value)| !value.is_empty());
        settings
    }

    pub(super) fn own_limits(&self) -> &Limits {
        static UNLIMITED: Limits = Limits::UNLIMITED;
        self.limit.as_ref().unwrap_or(&UNLIMITED)
    }

    pub(super) fn limits(&self) -> impl Iterator<Item = Limit> {
        let plans = self.plans.iter().map(|(_, limits)| limits);
        self.limit.iter().chain(plans).chain(&self.anonymous).flatten().copied()
    }
}

/// Many languages print a count as `50000.0` or `5e4`. A fraction rounds up.
fn read_cost(value: &HeaderValue) -> Option<u64> {
    let cost: f64 = value.to_str().ok()?.trim().parse().ok()?;
    (0.0..=MAX_COUNT as f64).contains(&cost).then(|| cost.ceil() as u64)
}
