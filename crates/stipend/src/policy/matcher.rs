//! Works out whether a rule applies to a request, and with which key, limits and cost.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use compact_str::{CompactString, format_compact};

use super::address::{self, Client, NetworkSet};
use super::normalize::Readings;
use super::readings::BodyFields;
use super::{
    Charges, LimitSource, Match, Policy, Request, Rule, RuleSpec, Selector, UserLimit, user,
};
use crate::model::{Calendar, Error, ErrorKind, KeyKind, LimitKind, Limits, digest, invalid};
use crate::system::Throttle;

/// The key of a client whose address is not known.
pub(super) const UNKNOWN_ADDRESS: &str = "unknown";

/// A longer id is replaced by its digest.
const MAX_ID: usize = 256;

const NO_ADDRESS: &str = "The client's address is not known. With axum, serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`; elsewhere, put a `SocketAddr` into \
    the request's extensions, or call `Request::with_peer`.";
const UNNAMED_PROXY: &str = "This request came through a proxy, whose clients would all share one \
    rate limit. List the proxy in trusted_proxies or, if there is none, set trusted_proxies = []. \
    In the library, call `trusted_proxy` or `no_proxy`.";
const NO_USER_LIMIT: &str = "The user's rate limit is not valid, and there is no `default_limit`.";

/// A request, with the values that all rules share, so that they are computed once.
pub(super) struct Matcher<'a> {
    pub(super) policy: &'a Policy,
    pub(super) request: &'a Request<'a>,
    client: OnceCell<Option<Client>>,
    readings: OnceCell<Readings<'a>>,
    pub(super) body_fields: RefCell<BodyFields>,
    /// The method that keys have in place of the request's own.
    pub(super) other_method: Cell<Option<&'static str>>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(policy: &'a Policy, request: &'a Request<'a>) -> Self {
        Self {
            policy,
            request,
            client: OnceCell::new(),
            readings: OnceCell::new(),
            body_fields: RefCell::default(),
            other_method: Cell::new(None),
        }
    }

    /// A matcher for a request that may stand for any method.
    pub(super) fn of_any_method(policy: &'a Policy, request: &'a Request<'a>) -> Self {
        let readings = Readings { has_any_method: true, ..Readings::of(request) };
        Self { readings: readings.into(), ..Self::new(policy, request) }
    }

    pub(super) fn readings(&self) -> &Readings<'a> {
        self.readings.get_or_init(|| Readings::of(self.request))
    }

    /// `route_cost` is the request's cost under the rule's routes, which it is known to match.
    #[inline]
    pub(super) fn match_rule(
        &self,
        rule: &Arc<Rule>,
        route_cost: u64,
    ) -> Result<Option<Match>, Error> {
        let RuleSpec { exempt, when, unless, .. } = &rule.spec;
        let has_conditions = !when.is_empty() || !unless.is_empty();
        if (!exempt.is_empty() && self.comes_from(&rule.exempt))
            || (has_conditions && !self.meets_conditions(rule, |_| false)?)
        {
            return Ok(None);
        }
        let (key, limits) = match self.key(rule)? {
            Some(key) => (key, self.limits(rule)?),
            None => ((KeyKind::Address, self.address()), self.guest_limits(rule)),
        };
        let found = self.new_match(rule, key, limits, route_cost);
        let is_by_address =
            found.kind == KeyKind::Address || rule.spec.by.contains(&Selector::Address);
        if is_by_address && !found.limits.is_empty() {
            self.require_address()?;
        }
        Ok(Some(found))
    }

    /// Adds `own`, and a match for each other method that the application might read. A request is
    /// charged under them all, since an override is no error.
    pub(super) fn add_methods(&self, own: Match, charges: &mut Charges) {
        let mut matches = vec![own];
        for method in self.other_methods() {
            self.other_method.set(Some(method));
            let other = self.match_rule(&matches[0].rule, matches[0].cost).ok().flatten();
            matches.extend(other.filter(|other| matches.iter().all(|found| found.id != other.id)));
        }
        self.other_method.set(None);
        matches.into_iter().for_each(|found| charges.add(found));
    }

    #[inline]
    pub(super) fn new_match(
        &self,
        rule: &Arc<Rule>,
        (kind, id): (KeyKind, CompactString),
        (limits, source): (Limits, LimitSource),
        route_cost: u64,
    ) -> Match {
        let stating_user =
            self.request.user.filter(|_| matches!(rule.spec.user_limit, Some(UserLimit::Stated)));
        let mut found = Match {
            rule: rule.clone(),
            kind,
            id: shorten_id(id),
            action: stating_user
                .and_then(|user| user.action(self.request))
                .unwrap_or_default()
                .into(),
            without_action: 0,
            limits,
            source,
            ends: None,
            cost: route_cost,
            is_estimate: rule.spec.settle.is_some() || !rule.spec.refund.is_empty(),
            descriptors: 0,
            calendar: self.calendar(rule),
        };
        let apart = self.request.extras.limit.and_then(|it| it.apply(&mut found, self.request));
        if let Some((limits, ends)) =
            self.request.extras.overrides.and_then(|all| all.limits(&found))
            && self.can_enforce(rule, &found.id, &limits)
        {
            (found.limits, found.source, found.ends) = (limits, LimitSource::Override, ends);
        }
        if let Some(stated) = apart {
            found.count_apart(stated);
        }
        found
    }

    /// An untrusted proxy's address says nothing of its client.
    pub(super) fn comes_from(&self, networks: &NetworkSet) -> bool {
        self.client().is_some_and(|client| !client.is_proxy && networks.contains(client.address))
    }

    pub(super) fn client(&self) -> Option<Client> {
        *self.client.get_or_init(|| self.policy.spec.proxies.client(self.request))
    }

    fn address(&self) -> CompactString {
        let id = |client: Client| address::key_id(client.address, self.policy.spec.ipv6_prefix);
        self.client().map_or_else(|| UNKNOWN_ADDRESS.into(), id)
    }

    /// Fails if counting by this request's address would put all clients under one key.
    #[inline]
    pub(super) fn require_address(&self) -> Result<(), Error> {
        let spec = &self.policy.spec;
        let cause = match self.client() {
            None if spec.requires_address => NO_ADDRESS,
            Some(Client { address, is_proxy: true })
                if spec.trusted_proxies.is_none() && address::is_private(address) =>
            {
                UNNAMED_PROXY
            }
            _ => return Ok(()),
        };
        static LOG: Throttle = Throttle::new(Duration::from_secs(10));
        if let Some(requests) = LOG.due() {
            tracing::error!(
                peer = self.request.peer.map(tracing::field::display),
                requests,
                "{cause}"
            );
        }
        Err(Error::new(ErrorKind::Policy, cause))
    }

    /// A user who lacks a field of the key has a key of their own. `None` if the request lacks
    /// another part of it.
    #[inline]
    pub(super) fn key(&self, rule: &Rule) -> Result<Option<(KeyKind, CompactString)>, Error> {
        let own_key = || self.request.user.map(|user| (KeyKind::User, user.id().into()));
        if let [by] = &rule.spec.by[..] {
            return Ok(match self.key_part(rule, by)? {
                Some(id) => Some((Selector::kind(&rule.spec.by), id)),
                None => own_key().filter(|_| by.needs_user()),
            });
        }
        let mut parts = Vec::with_capacity(rule.spec.by.len());
        for by in &rule.spec.by {
            match self.key_part(rule, by)? {
                None if !by.needs_user() => return Ok(None),
                part => parts.extend(part),
            }
        }
        let is_whole = parts.len() == rule.spec.by.len();
        Ok(if is_whole { Some((KeyKind::Group, join_parts(&parts))) } else { own_key() })
    }

    #[inline]
    fn key_part(&self, rule: &Rule, by: &Selector) -> Result<Option<CompactString>, Error> {
        let values = match by {
            Selector::User => return Ok(self.request.user.map(|user| user.id().into())),
            Selector::Address => return Ok(Some(self.address())),
            Selector::Global => return Ok(Some(CompactString::default())),
            _ => self.readings_of(rule, by)?,
        };
        let mut values =
            values.into_iter().map(|it| by.usual_value(it)).filter(|it| !it.is_empty());
        let Some(first) = &values.next() else { return Ok(None) };
        // With two values, the application might read one while the other is counted.
        if values.any(|other| other != *first) {
            let message = format!("The request has two different values for {by}.");
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(Some(match by {
            Selector::Token => user::token_id(first),
            _ if by.may_be_secret() => by.digest(first).into(),
            _ => CompactString::from_utf8_lossy(first),
        }))
    }

    #[inline]
    pub(super) fn limits(&self, rule: &Rule) -> Result<(Limits, LimitSource), Error> {
        let Some(user) = self.request.user else {
            return Ok((rule.spec.own_limits().clone(), LimitSource::Default));
        };
        let of_plan = user.plan().and_then(|plan| rule.plan(plan));
        let base = of_plan.unwrap_or(rule.spec.own_limits());
        let report = |cause: &_| rule.log_invalid(&user.id(), cause, "a user's limit is not valid");
        let own = rule.spec.user_limit.as_ref().and_then(|limit| match limit {
            UserLimit::Stated => user.rate_limit(self.request).inspect_err(report).ok(),
            UserLimit::Template(template) => {
                (template.fill_limits(base, |name| user::field(user, name), report))
                    .filter(|limits| self.can_enforce(rule, &user.id(), limits))
            }
        });
        match (own, of_plan, &rule.spec.limit) {
            (Some(limits), ..) => Ok((limits, LimitSource::User)),
            (None, Some(limits), _) => Ok((limits.clone(), LimitSource::Plan)),
            (None, None, Some(limits)) => Ok((limits.clone(), LimitSource::Default)),
            (None, None, None) => Err(Error::new(ErrorKind::Policy, NO_USER_LIMIT)),
        }
    }

    /// Limits that cannot be enforced must not replace those that can.
    fn can_enforce(&self, rule: &Rule, id: &str, limits: &Limits) -> bool {
        let cannot = self.request.extras.never_sees_response
            && limits.iter().any(|limit| limit.kind() == LimitKind::Concurrent);
        if cannot {
            let cause = invalid!("forward auth and Envoy cannot enforce a concurrent limit");
            rule.log_invalid(id, &cause, "a user's limit is not valid");
        }
        !cannot
    }

    pub(super) fn guest_limits(&self, rule: &Rule) -> (Limits, LimitSource) {
        let may_be_user =
            self.request.extras.has_unknown_token && rule.spec.by.iter().any(Selector::needs_user);
        match &rule.spec.anonymous {
            Some(limits) if !(limits.is_empty() && may_be_user) => {
                (limits.clone(), LimitSource::Anonymous)
            }
            _ => (rule.spec.own_limits().clone(), LimitSource::Default),
        }
    }

    #[inline]
    fn calendar(&self, rule: &Rule) -> Option<Calendar> {
        let user = self.request.user;
        let start = rule.spec.period_start.as_ref()?.fill(|name| user::field(user?, name))?;
        let calendar = rule.spec.timezone.as_ref().unwrap_or(&Calendar::UTC).starting(&start);
        let report = |cause: &_| {
            let id = user.map(|user| user.id()).unwrap_or_default();
            rule.log_invalid(
                &id,
                cause,
                "a user's period start is not valid, so the calendar's applies",
            );
        };
        calendar.inspect_err(report).ok()
    }
}

#[inline]
pub(super) fn shorten_id(id: CompactString) -> CompactString {
    if id.len() > MAX_ID { format_compact!("#{}", digest(id.as_bytes())) } else { id }
}

/// The id of a key with several parts.
pub(super) fn join_parts(parts: &[CompactString]) -> CompactString {
    let escaped = parts.iter().map(|part| part.replace('\\', r"\\").replace(',', r"\,"));
    escaped.collect::<Vec<_>>().join(",").into()
}
