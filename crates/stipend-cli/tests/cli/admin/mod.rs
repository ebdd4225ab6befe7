//! The admin listener, `stipend user`, and what they show and change.

mod api;
mod blocks;
mod browser;
mod browser_forms;
mod browser_stores;
mod changes;
mod credit;
mod forms;
mod guards;
mod history;
mod instances;
mod lockout;
mod metering;
mod monitoring;
mod overrides;
mod raises;
mod readiness;
mod refresh;
mod roles;
mod rule_names;
mod session;
mod standing;
mod state_file;
mod usage;
mod webhooks;

use std::ops::Deref;

use serde_json::Value;

use crate::support::{Call, Folder, Run, Stipend, binary, port_after, run};

const TOKEN: &str = "correct-horse-battery";

/// Users 7 and 8, whose tokens are `a` and `b`, with two requests each for as long as a test runs.
const TWO_A_DAY: &str = "
    users.list = [{ id = '7', token = 'a' }, { id = '8', token = 'b' }]
    rule = { name = 'api', limit = '2/day' }
";

/// A server with an admin listener.
struct Instance {
    server: Stipend,
    admin_port: u16,
}

impl Deref for Instance {
    type Target = Stipend;

    fn deref(&self) -> &Stipend {
        &self.server
    }
}

fn with_admin(config: &str) -> String {
    format!("admin = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n{config}")
}

impl Instance {
    fn start(config: &str) -> Self {
        Self::start_as_written(&with_admin(config))
    }

    fn start_as_written(config: &str) -> Self {
        let server = Stipend::start_in(Folder::with_config(config), &[]);
        Self { admin_port: port_after("admin API are at", &server.log()).unwrap(), server }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.admin_port)
    }

    /// A call to the admin listener, with no token.
    fn visit(&self, method: &str, target: &str) -> Call {
        Call::new(self.admin_port, method, target)
    }

    fn admin(&self, method: &str, target: &str) -> Call {
        self.visit(method, target).bearer(TOKEN)
    }

    fn try_user(&self, arguments: &[&str]) -> Run {
        self.try_command(&[&["user"], arguments].concat())
    }

    fn try_command(&self, arguments: &[&str]) -> Run {
        self.try_as(TOKEN, arguments)
    }

    fn try_as(&self, token: &str, arguments: &[&str]) -> Run {
        let mut command = binary();
        command.args(arguments).args(["--admin", &self.url()]);
        run(command.env("STIPEND_ADMIN_TOKEN", token).env("USER", "dana").env_remove("TZ"))
    }

    #[track_caller]
    fn user(&self, arguments: &[&str]) -> String {
        self.command(&[&["user"], arguments].concat())
    }

    #[track_caller]
    fn command(&self, arguments: &[&str]) -> String {
        let run = self.try_command(arguments);
        assert_eq!(run.status, Some(0), "{arguments:?}: {}", run.stderr);
        run.stdout
    }

    #[track_caller]
    fn show(&self, id: &str) -> Value {
        serde_json::from_str(&self.user(&["show", id, "--json"])).unwrap()
    }

    /// The value of one line of `/metrics`.
    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let text = self.admin("GET", "/metrics").send().body;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
    }

    fn rewrite(&self, config: &str) {
        std::fs::write(self.folder.config(), config).unwrap();
    }
}

/// One field of each item of a list.
fn column<'v>(list: &'v Value, field: &str) -> Vec<&'v Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

/// An account's refusals that have this value, summed over their minutes.
fn refusals(account: &Value, field: &str, value: impl Into<Value>) -> u64 {
    let (rows, value) = (account["refusals"].as_array().unwrap(), value.into());
    rows.iter().filter(|row| row[field] == value).map(|row| row["count"].as_u64().unwrap()).sum()
}
