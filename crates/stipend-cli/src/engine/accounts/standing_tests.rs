//! For random rules and traffic, a key's page says "blocked" exactly when its next request would be refused.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use stipend::internal::Subject;
use stipend::policy::{Outcome, Request};
use stipend::{Limiter, ManualClock};

use super::Accounts;
use super::account::Account;
use super::change_request::ChangeRequest;
use super::standing::State;
use crate::config::{ConfigSource, Flags};
use crate::engine::gate::Gate;
use crate::engine::load::LoadedConfig;
use crate::engine::support::Support;
use crate::engine::support::audit::Action;
use crate::engine::users::StatedUser;

/// The id, plan, organisation, own limit and address. Some share an organisation or an address.
const USERS: [(&str, &str, &str, &str, &str); 4] = [
    ("a", "pro", "acme", "", "192.0.2.1"),
    ("b", "free", "acme", "4", "192.0.2.2"),
    ("c", "", "initech", "", "192.0.2.1"),
    ("d", "pro", "", "1", "192.0.2.3"),
];
const PATHS: [&str; 2] = ["/", "/export"];

#[derive(Clone, Debug)]
enum Step {
    Request { user: usize, path: usize },
    Wait(u64),
    Change(Action, &'static str, usize, &'static str),
}

fn rule() -> impl Strategy<Value = String> {
    let by = ["'user'", "'ip'", "'user.org'", "'global'", "'query:k'", "'token'", "['user', 'ip']"];
    let limit =
        ["'2/m'", "'3/h strict'", "'3/h fixed'", "['2/10s', '5/day']", "'0/s'", "'6/month'"];
    let varying =
        ["", "", "plans.pro = '5/h'", "plans.free = 'unlimited'", "user_limit = '{own}/h'"];
    let other = [
        "",
        "",
        "only = '/export'",
        "cost = 2",
        "lockout = '2h'",
        "shadow = true",
        "when.user.plan = 'pro'",
        "exempt = '192.0.2.1'",
    ];
    (select(by.to_vec()), select(limit.to_vec()), select(varying.to_vec()), select(other.to_vec()))
        .prop_map(|(by, limit, varying, other)| {
            format!("by = {by}\nlimit = {limit}\n{varying}\n{other}")
        })
}

fn step() -> impl Strategy<Value = Step> {
    let actions =
        [Action::Set, Action::Set, Action::Unset, Action::Reset, Action::Block, Action::Unblock];
    let keys = ["user=a", "user=b", "user.org=acme", "192.0.2.1", "token=token-c", "global"];
    let limits = ["0/s", "1/h", "9/h", "unlimited"];
    prop_oneof![
        12 => (0..USERS.len(), 0..PATHS.len()).prop_map(|(user, path)| Step::Request { user, path }),
        2 => select(vec![1, 7, 45, 1_500]).prop_map(Step::Wait),
        2 => (select(actions.to_vec()), select(keys.to_vec()), 0..3usize, select(limits.to_vec()))
            .prop_map(|(action, key, rule, limit)| Step::Change(action, key, rule, limit)),
    ]
}

struct Scene {
    clock: ManualClock,
    gate: Gate,
    support: Arc<Support>,
    /// Requests state their user's plan and fields, and no source has them.
    is_stated: bool,
}

impl Scene {
    /// `None` if the rules are not valid together.
    fn new(rules: &[String], is_stated: bool) -> Option<Self> {
        let mut text = "admin.token = 'a token for this test'\ntrusted_proxies = []\n".to_owned();
        text += if is_stated { "api = {}\n" } else { "" };
        for (id, plan, org, own, _) in USERS.into_iter().filter(|_| !is_stated) {
            text += &format!("[[users.list]]\nid = '{id}'\ntoken = 'token-{id}'\n");
            for (name, value) in [("plan", plan), ("org", org), ("own", own)] {
                text +=
                    &if value.is_empty() { String::new() } else { format!("{name} = '{value}'\n") };
            }
        }
        for (index, rule) in rules.iter().enumerate() {
            text += &format!("[[rule]]\nname = 'r{index}'\n{rule}\n");
        }
        let source = ConfigSource::new(Some("stipend.toml".into()), Flags::default()).unwrap();
        let (config, clock) = (source.parse(&text).ok()?, ManualClock::default());
        let limiter = Limiter::builder().clock(clock.clone()).build();
        let support = Support::new(&limiter, config.history);
        let gate = Gate::new(LoadedConfig::offline(config), limiter, Some(support.clone()));
        Some(Self { clock, gate, support, is_stated })
    }

    fn accounts(&self) -> Accounts<'_> {
        Accounts { gate: &self.gate, support: &self.support }
    }

    async fn page(&self, key: &str) -> Account {
        self.accounts().account(&Subject::parse(key, 56).unwrap(), None).await
    }

    /// Sends a request, or with `is_peek` only says what would become of it.
    async fn send(&self, user: usize, path: usize, is_peek: bool) -> Outcome {
        let (id, plan, org, own, address) = USERS[user];
        let target = format!("{}?k={org}&access_token=token-{id}", PATHS[path]);
        let request = Request::new("GET", &target).with_peer(address.parse().unwrap());
        let fields = [("org", org), ("own", own)].into_iter().filter(|it| !it.1.is_empty());
        let stated = StatedUser {
            user: Some(id.into()),
            plan: (!plan.is_empty()).then(|| plan.into()),
            fields: fields.map(|(name, value)| (name.into(), value.into())).collect(),
            token: None,
        };
        let stated = if self.is_stated { &stated } else { StatedUser::NONE };
        let (caller, charges) = self.gate.prepare(&request, stated).await.unwrap();
        match is_peek {
            true => charges.peek(&self.gate.limiter).await.unwrap(),
            false => self.gate.charge(charges, &caller, &request).await.unwrap(),
        }
    }

    async fn change(&self, action: Action, key: &str, rule: usize, limit: &str) {
        let request = ChangeRequest {
            rule: if action.is_about_rules() { format!("r{rule}") } else { String::new() },
            limit: if action == Action::Set { limit.into() } else { String::new() },
            ..ChangeRequest::default()
        };
        let author = &self.gate.config.admin.as_ref().unwrap().accounts[0];
        let (subject, from) = (Subject::parse(key, 56).unwrap(), IpAddr::from([127, 0, 0, 1]));
        // Many of these name a rule that does not count the key, and change nothing.
        let _ = self.accounts().change(&subject, action, &request, author, from).await;
    }

    /// Compares a user's page with what their next request to each path would get.
    async fn compare(&self, user: usize, was_just_refused: bool) -> Result<(), TestCaseError> {
        let page = self.page(&format!("user={}", USERS[user].0)).await;
        let next = [self.send(user, 0, true).await, self.send(user, 1, true).await];
        let refusals: Vec<_> =
            next.iter().filter(|it| !it.is_allowed()).flat_map(Outcome::refusals).collect();
        let state = page.standing.state;
        prop_assert!(state != State::Blocked || !refusals.is_empty(), "{page:#?}");
        prop_assert!(state == State::Blocked || !was_just_refused, "{page:#?}");
        if state != State::Blocked {
            // Only a rule that the page names as unchecked or unknown may refuse, or a block on a
            // key that it has not been told is the user's.
            for (found, _) in &refusals {
                let (name, key) = (found.rule().name(), Subject::of(found));
                let is_named = page.unchecked_rules.iter().any(|rule| rule == name)
                    || page
                        .limits
                        .iter()
                        .any(|limit| limit.rule == name && limit.unknown.is_some());
                let is_unlinked = name == "stipend:block"
                    && (key.is_token()
                        || key.network().is_some()
                        || (self.is_stated && key.id() == "acme"))
                    && page.refusals.iter().all(|row| row.key != key.to_string());
                prop_assert!(is_named || is_unlinked, "{name} refuses {key}: {page:#?}");
            }
        }
        Ok(())
    }

    /// The page of each key that refused says so too, and has the same wait or a longer one.
    async fn compare_keys(&self, refused: &Outcome) -> Result<(), TestCaseError> {
        for (found, allowance) in refused.refusals() {
            let page = self.page(&Subject::of(found).to_string()).await;
            prop_assert_eq!(page.standing.state, State::Blocked, "{:#?}", page);
            let until = page.standing.obstacle.as_ref().and_then(|obstacle| obstacle.until);
            let fits = allowance.retry_after().map(|wait| self.gate.now() + wait);
            prop_assert!(until.is_none() || until >= fits.or(until), "{page:#?}");
        }
        Ok(())
    }
}

async fn run(scene: Scene, steps: Vec<Step>) -> Result<(), TestCaseError> {
    scene.support.overrides.refresh().await;
    for step in steps {
        let mut refused = None;
        match step {
            Step::Wait(seconds) => scene.clock.advance(Duration::from_secs(seconds)),
            Step::Change(action, key, rule, limit) => scene.change(action, key, rule, limit).await,
            Step::Request { user, path } => {
                let outcome = scene.send(user, path, false).await;
                if !outcome.is_allowed() {
                    scene.compare_keys(&outcome).await?;
                    refused = Some(user);
                }
            }
        }
        for user in 0..USERS.len() {
            scene.compare(user, refused == Some(user)).await?;
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 192, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_page_says_blocked_exactly_when_the_next_request_would_be_refused(
        rules in prop::collection::vec(rule(), 1..=3),
        is_stated in any::<bool>(),
        steps in prop::collection::vec(step(), 1..60),
    ) {
        let scene = Scene::new(&rules, is_stated);
        prop_assume!(scene.is_some());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(run(scene.unwrap(), steps))?;
    }
}
