//! Blocks a key, lifts a block, and has a user looked up again.

use stipend::KeyKind;
use stipend::internal::{Selector, Subject, may_count};
use stipend::policy::{Request, User};

use super::change_request::ChangeRequest;
use super::{Accounts, Problem};
use crate::engine::support::audit::Change;
use crate::engine::support::blocks::{Block, MAX_BLOCKS};

fn is_user_or_field(subject: &Subject) -> bool {
    matches!(subject.by(), [Selector::User | Selector::UserField(_)])
}

impl Accounts<'_> {
    /// The blocks that stop this key: its own, and those of a network or group that holds it.
    pub(super) fn blocks_of(&self, subject: &Subject, user: Option<&User>) -> Vec<Block> {
        let entries = self.support.blocks.list(|table, found| match (subject.network(), user) {
            (Some(network), _) => found.extend(table.of_network(network)),
            (_, Some(user)) => {
                found.extend(table.of_request(&Request::new("GET", "/").with_user(user)))
            }
            _ => found.extend(table.of_key(subject.by(), subject.id())),
        });
        entries.iter().map(|entry| entry.block.clone()).collect()
    }

    /// Why this key cannot be blocked, if it cannot.
    pub fn why_not_block(&self, subject: &Subject) -> Option<String> {
        match subject.kind() {
            KeyKind::Global => Some("a block is for one user, token, group or network".into()),
            _ if subject.network().is_some() || is_user_or_field(subject) => None,
            // Other proxies and applications send only the parts of a request that rules read.
            KeyKind::Group if self.gate.config.policy.rules().any(|it| may_count(it, subject)) => {
                None
            }
            _ => Some(format!("no rule counts {subject}, so a block might never meet it")),
        }
    }

    pub(super) async fn block(
        &self,
        subject: &Subject,
        wanted: &ChangeRequest,
        change: &mut Change,
    ) -> Result<(), Problem> {
        let blocks = &self.support.blocks;
        if let Some(cause) = self.why_not_block(subject) {
            return Err(Problem::input("user", cause));
        }
        if blocks.count() >= MAX_BLOCKS && !blocks.has(&change.key).await? {
            let cause = format!("{MAX_BLOCKS} blocks are in force; lift some, or block networks");
            return Err(Problem::input("user", cause));
        }
        let lifetime = wanted.lifetime()?;
        let until = lifetime.map(|lifetime| change.time.checked_add(lifetime)).transpose();
        let until = until.map_err(|cause| Problem::input("for", cause))?;
        change.seconds = lifetime.map(|lifetime| lifetime.as_secs());
        let Change { key, note, author, .. } = change.clone();
        let block = Block { key, until, note, author };
        Ok(self.support.set_block(Some(block), change).await?)
    }

    pub(super) async fn unblock(&self, subject: &Subject, change: &Change) -> Result<(), Problem> {
        if self.support.blocks.has(&change.key).await? {
            return Ok(self.support.set_block(None, change).await?);
        }
        let user = self.user(subject).await.ok().flatten();
        Err(Problem::NotFound(match self.blocks_of(subject, user.as_deref()).last() {
            Some(wider) => format!("{subject} has no block of its own; unblock {}", wider.key),
            None => format!("{subject} is not blocked"),
        }))
    }

    pub(super) async fn refresh(&self, subject: &Subject, change: &Change) -> Result<(), Problem> {
        if !is_user_or_field(subject) {
            let cause = "only users are looked up; name one, or a group as in `user.org=acme`";
            return Err(Problem::input("user", cause));
        }
        self.gate.users.refresh(Some(subject));
        Ok(self.support.announce_refresh(change).await?)
    }
}
