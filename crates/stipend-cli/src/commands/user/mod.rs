//! `stipend user`, `block`, `unblock` and `usage`, which are clients of the admin API.

mod block;
mod client;
mod table;
mod usage;

use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::Serialize;

use crate::engine::accounts::Problem;
use crate::engine::accounts::account::Account;
use crate::engine::accounts::change_request::ChangeRequest;
use crate::engine::accounts::words;
use crate::engine::connect::block_on;
use crate::engine::support::audit::{Action, Change};
use crate::failure::{Failure, print};
use crate::frontends::admin::{Found, Lookup};
pub use block::{Block, Unblock};
use client::Client;
pub use usage::Usage;

const ENVIRONMENT: &str = "The token of your account, or the admin token, comes from STIPEND_ADMIN_TOKEN. Times are in the zone that TZ names, or UTC.";

#[derive(clap::Args)]
#[command(after_help = ENVIRONMENT)]
pub struct User {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    admin: Admin,
}

/// Where the admin API is, and how its answer is printed.
#[derive(clap::Args)]
struct Admin {
    /// The admin listener, as a URL or unix:PATH
    #[arg(long, global = true, value_name = "URL", default_value = "http://127.0.0.1:9090")]
    #[arg(env = "STIPEND_ADMIN_URL", hide_env_values = true)]
    admin: String,

    /// Trust this PEM file's authorities for an https:// listener, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    admin_ca: Option<PathBuf>,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print each limit, its source, what remains, recent refusals and changes
    Show(Target),
    /// Override their limit for a set time, on every instance
    Set {
        #[command(flatten)]
        args: ChangeArgs,

        /// The limit, as in 1000/10m or unlimited. May be repeated
        #[arg(long, required = true)]
        limit: Vec<String>,

        /// How long it lasts, from 1s to 366d, or forever
        #[arg(long = "for", value_name = "DURATION", default_value = "24h")]
        duration: String,
    },
    /// Add to their credit, or to their quota until its period ends
    Grant {
        #[command(flatten)]
        args: ChangeArgs,

        /// How much to add. A negative number takes that much back
        #[arg(allow_negative_numbers = true)]
        amount: i64,

        /// A name such as an order's number. Another grant with this name changes nothing
        #[arg(long, value_name = "KEY")]
        once: Option<String>,
    },
    /// End an override early
    Unset(ChangeArgs),
    /// Refill their allowance, and end a lockout
    Reset(ChangeArgs),
    /// Make every instance look them up again, as after a change of plan
    Refresh {
        /// A user's id, token=TOKEN, or a field that users share, as in user.org=acme
        id: String,

        #[command(flatten)]
        audit: AuditArgs,
    },
}

#[derive(clap::Args)]
struct Target {
    /// A user's id, an address, global, token=TOKEN, or a rule's key and its value, as in user.org=acme
    id: String,

    /// Only this rule. `set` and `grant` need it if several rules count the user
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
}

#[derive(clap::Args)]
struct ChangeArgs {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    audit: AuditArgs,
}

#[derive(clap::Args)]
struct AuditArgs {
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,

    /// Your name, for the audit trail
    #[arg(long, value_name = "NAME", env = "USER")]
    author: Option<String>,
}

impl AuditArgs {
    fn request(&self) -> ChangeRequest {
        ChangeRequest {
            note: self.note.clone().unwrap_or_default(),
            author: self.author.clone().unwrap_or_default(),
            ..ChangeRequest::default()
        }
    }
}

impl ChangeArgs {
    fn request(&self) -> ChangeRequest {
        ChangeRequest { rule: self.target.rule.clone().unwrap_or_default(), ..self.audit.request() }
    }
}

impl User {
    pub fn run(self) -> Result<(), Failure> {
        let (id, action, request) = match &self.command {
            Command::Show(target) => return print(&block_on(self.admin.show(target))?),
            Command::Set { args, limit, duration } => {
                let (limit, duration) = (limit.join(", "), duration.clone());
                (&args.target.id, Action::Set, ChangeRequest { limit, duration, ..args.request() })
            }
            Command::Grant { args, amount, once } => {
                let (amount, once) = (Some(*amount), once.clone());
                (&args.target.id, Action::Grant, ChangeRequest { amount, once, ..args.request() })
            }
            Command::Unset(args) => (&args.target.id, Action::Unset, args.request()),
            Command::Reset(args) => (&args.target.id, Action::Reset, args.request()),
            Command::Refresh { id, audit } => (id, Action::Refresh, audit.request()),
        };
        self.admin.run(id, action, &request)
    }
}

impl Admin {
    fn run(&self, id: &str, action: Action, request: &ChangeRequest) -> Result<(), Failure> {
        print(&block_on(self.change(id, action, request))?)
    }

    /// Resolves the id to a key. It may hold a token, so it is sent in a body, never in a URL.
    async fn find(&self, id: &str, action: Option<Action>) -> Result<(Client, String), Failure> {
        let client = Client::new(&self.admin, self.admin_ca.as_deref())?;
        let Found { key } = client.post(&["lookup"], &Lookup { text: id.into(), action }).await?;
        Ok((client, key))
    }

    async fn show(&self, target: &Target) -> Result<String, Failure> {
        let (client, key) = self.find(&target.id, None).await?;
        let mut account: Account = client.get(&["users", &key]).await?;
        if let Some(rule) = &target.rule {
            account.limits.retain(|limit| limit.rule == *rule);
            account.overrides.retain(|one| one.rule == *rule);
            account.refusals.retain(|row| row.rule == *rule);
            account.audit.retain(|change| change.rules.contains(rule));
            if account.limits.is_empty() && account.refusals.is_empty() {
                let cause = format!("--rule: no rule named {rule:?} counts {key}");
                return Err(Failure::Usage(words::printable(&cause)));
            }
        }
        Ok(if self.json { json(&account) } else { table::account(&account, &zone()) })
    }

    async fn change(
        &self,
        id: &str,
        action: Action,
        request: &ChangeRequest,
    ) -> Result<String, Failure> {
        if let Some(Problem::Input { field, cause }) = request.problems(action).first() {
            return Err(client::flag_error(field, cause));
        }
        // An earlier version does not know the field, so it is sent only where it matters.
        let (client, key) = self.find(id, Some(action).filter(|it| !it.is_about_rules())).await?;
        let change: Change = client.post(&["users", &key, action.name()], request).await?;
        let done = format!("{}: {}.", words::title(&key), words::change(&change));
        if let Some(warning) = &change.warning {
            eprintln!("warning: {}", words::printable(warning));
        }
        Ok(if self.json { json(&change) } else { words::printable(&done) + "\n" })
    }
}

/// Also escapes the control characters that JSON allows, because a terminal acts on them.
fn json(value: &impl Serialize) -> String {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value).unwrap_or_default().chars() {
        match character != '\n' && crate::text::is_unsafe_to_print(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text + "\n"
}

fn zone() -> TimeZone {
    let name = std::env::var("TZ").unwrap_or_default();
    TimeZone::get(name.trim_start_matches(':')).unwrap_or(TimeZone::UTC)
}
