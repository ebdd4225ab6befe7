//! The one path from a request's facts to its outcome, which every way in shares.

use std::sync::Arc;

use stipend::http::Responder;
use stipend::policy::{Bill, Outcome, Policy, Request};
use stipend::{Error, Limiter};

use crate::config::Config;
use crate::users::{Caller, Users};

/// One configuration at work. A reload makes a new one around the same limiter.
pub struct Gate {
    pub config: Config,
    pub users: Users,
    pub limiter: Limiter,
}

impl Gate {
    /// What `previous` has learned about users is kept where their settings are unchanged.
    pub fn new(config: Config, limiter: Limiter, previous: Option<&Self>) -> Arc<Self> {
        let users = Users::new(&config, previous.map(|gate| &gate.users));
        Arc::new(Self { config, users, limiter })
    }

    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    pub fn responder(&self) -> &Responder {
        &self.config.responder
    }

    /// Finds the request's user by its tokens, and charges it.
    pub async fn take(&self, request: Request<'_>) -> Result<Outcome, Error> {
        let caller = self.users.identify(&request).await?;
        self.charge(self.assess(&caller, request)?).await
    }

    /// The rules that a known caller's request meets.
    pub fn assess(&self, caller: &Caller, request: Request<'_>) -> Result<Bill, Error> {
        self.policy().assess(&caller.add_to(request))
    }

    pub async fn charge(&self, bill: Bill) -> Result<Outcome, Error> {
        bill.take(&self.limiter).await
    }
}
