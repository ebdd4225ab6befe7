//! What each role may do.

use crate::config::{AdminAccount, Role};
use crate::engine::accounts::Problem;
use crate::engine::support::audit::Action;

#[derive(Clone, Copy)]
pub enum Permission {
    Scrape,
    Read,
    Change(Action),
}

impl Permission {
    /// The lowest role that has it.
    fn role(self) -> Role {
        match self {
            Self::Scrape => Role::Metrics,
            Self::Read => Role::Viewer,
            Self::Change(Action::Set | Action::Unset | Action::Reset) => Role::Support,
            Self::Change(Action::Block | Action::Unblock) => Role::Support,
            Self::Change(Action::Refresh | Action::Grant) => Role::Admin,
        }
    }

    pub fn check(self, account: &AdminAccount) -> Result<(), Problem> {
        if account.role >= self.role() {
            return Ok(());
        }
        let what = match self {
            Self::Scrape => "reading metrics".to_owned(),
            Self::Read => "reading more than metrics".to_owned(),
            Self::Change(action) => format!("`{}`", action.name()),
        };
        let (name, role, needed) = (&account.name, account.role.name(), self.role().name());
        Err(Problem::Forbidden(format!(
            "the account {name} has the role `{role}`, and {what} needs `{needed}`"
        )))
    }
}
