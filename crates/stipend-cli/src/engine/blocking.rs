//! Finds the block that stops a request, before it is decided and while its response is open.

use std::borrow::Cow;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use stipend::KeyKind;
use stipend::internal::{RequestExtras, Subject, Throttle};
use stipend::policy::{Charges, Outcome, Request, User};
use tokio::sync::watch;

use super::gate::Gate;
use super::support::Support;
use super::support::blocks::Blocks;
use super::users::{Caller, StatedUser, sent_tokens};

impl Gate {
    #[inline]
    fn blocks_for(&self, mut request: Request<'_>) -> Option<&Blocks> {
        let is_report = RequestExtras::of(&mut request).is_usage_report;
        Some(&self.support.as_ref().filter(|_| !is_report)?.blocks)
    }

    /// The request's tokens, whether or not users are looked up by them.
    fn sent_tokens<'a: 'r, 'r>(
        &'r self,
        request: &'r Request<'a>,
        stated: &'a StatedUser,
    ) -> impl Iterator<Item = Cow<'a, [u8]>> + 'r {
        sent_tokens(&self.config.policy_spec().token_places, request, stated)
    }

    /// A block on the request's address or on one of its tokens. It needs no lookup of the user.
    #[inline]
    pub fn block_of_sender(&self, request: &Request<'_>, stated: &StatedUser) -> Option<Charges> {
        let entry = self.blocks_for(*request)?.find(|table, found| {
            if let Some(address) = self.config.policy_spec().client_address(request) {
                found.extend(table.of_address(address));
            }
            if table.has_tokens() {
                let tokens = self.sent_tokens(request, stated);
                found.extend(tokens.filter_map(|token| table.of_token(&token)));
            }
        });
        Some(entry?.charges())
    }

    /// The user of a blocked sender, where that needs no lookup, so that their history has the refusal.
    pub(super) fn blocked_caller(&self, request: &Request<'_>, stated: &StatedUser) -> Caller {
        let list = &self.config.users.list;
        let user = match &stated.user {
            Some(id) => Some(Arc::new(User::new(id))),
            None => self.sent_tokens(request, stated).find_map(|it| list.by_token(&it).cloned()),
        };
        user.map_or(Caller::Guest, Caller::User)
    }

    /// A block on the request's user, on a group of theirs, or on a key that one of `charges` has.
    #[inline]
    pub fn block_of_keys(
        &self,
        caller: &Caller,
        request: &Request<'_>,
        charges: Option<&Charges>,
    ) -> Option<Charges> {
        let entry = self.blocks_for(*request)?.find(|table, found| {
            found.extend(table.of_request(&caller.add_to(*request)));
            let matches = charges.into_iter().flat_map(Charges::matches);
            let groups = matches.filter(|one| one.key().kind() == KeyKind::Group);
            found
                .extend(groups.filter_map(|one| table.of_key(Subject::by_of(one), one.key().id())));
        });
        Some(entry?.charges())
    }

    /// For [`watch`](Self::watch). Get it before the request is decided, so that no block falls
    /// between the two. `None` if this instance has no upstream, or can have no blocks.
    pub fn block_additions(&self) -> Option<watch::Receiver<()>> {
        self.config.loaded_upstream.as_ref()?;
        Some(self.support.as_ref()?.blocks.additions())
    }

    /// Watches for a block on the sender of an admitted request.
    pub fn watch(
        &self,
        additions: watch::Receiver<()>,
        request: &Request<'_>,
        caller: &Caller,
        outcome: &Outcome,
    ) -> Option<BlockWatch> {
        let groups = outcome.matches().filter(|found| found.key().kind() == KeyKind::Group);
        let tokens = self.sent_tokens(request, StatedUser::NONE);
        Some(BlockWatch {
            support: self.support.clone()?,
            additions,
            address: self.config.policy_spec().client_address(request),
            tokens: tokens.map(|token| SmallVec::from_slice(&token)).collect(),
            user: caller.user().cloned(),
            groups: groups.map(Subject::of).collect(),
        })
    }
}

/// What a block could name of a request whose headers have gone to the upstream.
pub struct BlockWatch {
    support: Arc<Support>,
    additions: watch::Receiver<()>,
    address: Option<IpAddr>,
    tokens: SmallVec<[SmallVec<[u8; 64]>; 1]>,
    user: Option<Arc<User>>,
    groups: SmallVec<[Subject; 1]>,
}

impl BlockWatch {
    /// Resolves when the sender is blocked.
    pub async fn blocked(&mut self) {
        static LOG: Throttle = Throttle::new(Duration::from_secs(1));
        loop {
            // It cannot fail, since `support` holds the sender.
            let _ = self.additions.changed().await;
            let entry = self.support.blocks.find(|table, found| {
                found.extend(self.address.into_iter().flat_map(|it| table.of_address(it)));
                found.extend(self.tokens.iter().filter_map(|token| table.of_token(token)));
                found.extend(self.groups.iter().filter_map(|it| table.of_key(it.by(), it.id())));
                if let Some(user) = &self.user {
                    found.extend(table.of_request(&Request::new("GET", "/").with_user(&**user)));
                }
            });
            if let Some(entry) = entry {
                if let Some(count) = LOG.due() {
                    tracing::info!(key = ?entry.block.key, count, "a block closed open requests");
                }
                return;
            }
        }
    }
}

/// The result of `work`, or `None` if the sender is blocked first.
pub async fn unless_blocked<F: Future>(
    watch: Option<&mut BlockWatch>,
    work: Pin<&mut F>,
) -> Option<F::Output> {
    let Some(watch) = watch else { return Some(work.await) };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = watch.blocked() => None,
    }
}
