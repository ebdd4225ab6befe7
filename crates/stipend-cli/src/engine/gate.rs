//! The one path from a request to its outcome, which every front end and replay share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use stipend::internal::{
    LimiterParts, Meter, RequestExtras, RuleSpec, Selector, report_undecided, start_metering,
};
use stipend::policy::{Charges, Match, Outcome, Request};
use stipend::{Error, ErrorKind, Limiter};

use super::load::LoadedConfig;
use super::support::Support;
use super::unknown_plans::UnknownPlans;
use super::usage::Usage;
use super::users::{Caller, StatedUser, Users};
use crate::failure::Failure;

/// The running configuration: its policy, user sources and limiter. A reload makes a new one.
pub struct Gate {
    pub config: LoadedConfig,
    pub users: Users,
    pub limiter: Limiter,
    pub limiter_parts: LimiterParts,
    pub unknown_plans: UnknownPlans,
    /// Both are set in a server that has had a metered rule. `meter` is the part that requests add to.
    pub usage: Option<Arc<Usage>>,
    pub meter: Option<Arc<dyn Meter>>,
    /// The overrides, the blocks and the history of refusals.
    pub(super) support: Option<Arc<Support>>,
}

impl Gate {
    pub fn new(config: LoadedConfig, limiter: Limiter, support: Option<Arc<Support>>) -> Self {
        let (users, limiter_parts) = (Users::new(&config, None), LimiterParts::of(&limiter));
        let unknown_plans = UnknownPlans::new(&config, None);
        Self {
            config,
            users,
            limiter,
            limiter_parts,
            unknown_plans,
            usage: None,
            meter: None,
            support,
        }
    }

    /// A gate with the same limiter. It keeps the caches of user sources that have not changed.
    pub fn reloaded(&self, mut config: LoadedConfig) -> Self {
        config.keep_accounts_of(&self.config);
        Self {
            users: Users::new(&config, Some(&self.users)),
            unknown_plans: UnknownPlans::new(&config, Some(&self.unknown_plans)),
            config,
            limiter: self.limiter.clone(),
            limiter_parts: self.limiter_parts.clone(),
            usage: self.usage.clone(),
            meter: self.meter.clone(),
            support: self.support.clone(),
        }
    }

    /// Passes this gate's settings to `usage` and, if it has a metered rule, its requests too.
    pub(super) fn meter_with(&mut self, usage: &Arc<Usage>) -> Result<(), Failure> {
        if self.config.usage.is_on {
            (self.usage, self.meter) = (Some(usage.clone()), Some(usage.meter()));
        }
        usage.configure(self.config.usage)
    }

    pub fn now(&self) -> Timestamp {
        self.limiter_parts.clock.now().try_into().unwrap_or_default()
    }

    /// Decides a request: finds its user, finds the rules that apply, and charges them.
    pub async fn take(
        &self,
        request: &Request<'_>,
        stated: &StatedUser,
        on_admission: impl FnOnce(&Caller, &Outcome),
    ) -> Result<Outcome, Error> {
        let (caller, charges) = self.prepare(request, stated).await?;
        let outcome = self.charge(charges, &caller, request).await?;
        if outcome.is_allowed() {
            on_admission(&caller, &outcome);
        }
        Ok(outcome)
    }

    /// Finds a request's user, and the block or else the rules that apply to it.
    pub async fn prepare(
        &self,
        request: &Request<'_>,
        stated: &StatedUser,
    ) -> Result<(Caller, Charges), Error> {
        self.wait_for_overrides().await;
        // First, so that a blocked sender cannot cause lookups.
        if let Some(block) = self.block_of_sender(request, stated) {
            return Ok((self.blocked_caller(request, stated), block));
        }
        let caller = self.users.identify(request, stated).await?;
        match &caller {
            Caller::User(user) => self.unknown_plans.check(user),
            Caller::Rejected(rejection) => self.users.rejections.count(rejection),
            _ => {}
        }
        let charges = self.assess(&caller, *request);
        match self.block_of_keys(&caller, request, charges.as_ref().ok()) {
            Some(block) => Ok((caller, block)),
            None => Ok((caller, charges?)),
        }
    }

    /// Whether the request's body must be read first. The user is looked up only if that depends on
    /// who they are.
    pub async fn needs_body(&self, request: Request<'_>) -> bool {
        let (policy, is_user_asked) = (&self.config.policy, AtomicBool::new(false));
        let is_unknown = |key: &Selector| {
            is_user_asked.fetch_or(key.needs_user(), Relaxed);
            key.needs_user()
        };
        let mut of_any_user = request;
        RequestExtras::of(&mut of_any_user).is_unknown = Some(&is_unknown);
        let may_need_it = policy.needs_body(&of_any_user);
        if !may_need_it || !is_user_asked.load(Relaxed) {
            return may_need_it;
        }
        let caller = self.users.identify(&request, StatedUser::NONE).await;
        caller.ok().is_none_or(|caller| policy.needs_body(&caller.add_to(request)))
    }

    /// After a start while the store was down, keeps decisions from reaching the store before
    /// the overrides have been read from it.
    #[inline]
    async fn wait_for_overrides(&self) {
        if let Some(support) = self.support.as_ref().filter(|it| !it.overrides.is_loaded()) {
            Box::pin(support.overrides.wait_until_loaded()).await;
        }
    }

    /// The rules that apply to a request. A failed lookup matters only if one of them needs the user.
    pub fn assess(&self, caller: &Caller, request: Request<'_>) -> Result<Charges, Error> {
        let assess = |request: &Request<'_>| self.config.policy.assess(request);
        let charges = self.with_overrides(caller.add_to(request), assess);
        let Caller::Failed(error) = caller else { return charges };
        let needs_user =
            |found: &Match| RuleSpec::of(found.rule()).reads_user() && !found.rule().is_shadow();
        if charges.as_ref().is_ok_and(|charges| !charges.matches().any(needs_user)) {
            return charges;
        }
        if error.kind() == ErrorKind::Busy {
            report_undecided(&self.limiter, error);
        }
        Err(error.clone())
    }

    /// Takes the charges, meters an admission, and adds a refusal to the history.
    pub async fn charge(
        &self,
        charges: Charges,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<Outcome, Error> {
        let outcome = charges.take(&self.limiter).await?;
        if let Some(meter) = &self.meter {
            start_metering(&outcome, meter, &self.limiter_parts.clock);
        }
        if let Some(support) = &self.support {
            support.history.record(&outcome, &self.config.policy, &caller.add_to(*request));
        }
        Ok(outcome)
    }

    /// Calls `read` with the request, to which the active overrides have been added.
    pub fn with_overrides<T>(
        &self,
        request: Request<'_>,
        read: impl FnOnce(&Request<'_>) -> T,
    ) -> T {
        let active = self.support.as_ref().map(|support| support.overrides.table());
        // The new binding lets the request borrow from `active`.
        let mut with_overrides = request;
        RequestExtras::of(&mut with_overrides).overrides = active.as_deref().map(|table| &**table);
        read(&with_overrides)
    }
}
