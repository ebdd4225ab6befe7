//! `stipend usage`. It prints each page as it arrives, so a long report takes little memory.

use super::Admin;
use super::client::Client;
use crate::engine::connect::block_on;
use crate::engine::usage::{Report, Row};
use crate::failure::{Failure, print};
use crate::frontends::admin::usage::{CSV_HEADER, INCOMPLETE, csv};
use crate::text;

const HELP: &str = "TIME is now, 2026-01, 2026-01-31 or 2026-01-31T14:00:00Z. Days and months are those of UTC. \
    With --per period, the report has the whole periods that end after --from, and by --to. \
    The token comes from STIPEND_ADMIN_TOKEN.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Usage {
    /// Start at this time, and not with the oldest figures
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// End just before this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    /// Only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,

    /// Only this user's id, address, token=TOKEN, or key, as in user.org=acme
    #[arg(long, value_name = "ID")]
    user: Option<String>,

    /// A row for each of these, in place of one for each key and rule
    #[arg(long, value_parser = ["hour", "day", "month", "period"])]
    per: Option<String>,

    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    admin: Admin,
}

impl Usage {
    pub fn run(self) -> Result<(), Failure> {
        block_on(self.print_pages())
    }

    async fn print_pages(&self) -> Result<(), Failure> {
        let (client, key) = match &self.user {
            Some(id) => self.admin.find(id, None).await.map(|(client, key)| (client, Some(key)))?,
            None => (Client::new(&self.admin.admin, self.admin.admin_ca.as_deref())?, None),
        };
        let (mut after, mut has_rows, mut is_incomplete) = (None, false, false);
        loop {
            let Self { from, to, rule, per, .. } = self;
            let all = [
                ("from", from),
                ("to", to),
                ("rule", rule),
                ("per", per),
                ("user", &key),
                ("after", &after),
            ];
            let query: Vec<_> =
                all.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))).collect();
            let page: Report = client.query(&["usage"], &query).await?;
            if after.is_none() {
                print(self.choose("{\"usage\": [", CSV_HEADER, ""))?;
            }
            print(&self.text(&page.usage, has_rows))?;
            has_rows |= !page.usage.is_empty();
            is_incomplete |= page.incomplete;
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let none = "No usage was found. Only rules with `meter = true` keep it.\n";
        print(self.choose("\n]}\n", "", if has_rows { "" } else { none }))?;
        if is_incomplete { Err(Failure::Running(INCOMPLETE.into())) } else { Ok(()) }
    }

    fn choose<T>(&self, json: T, csv: T, table: T) -> T {
        match (self.admin.json, self.csv) {
            (true, _) => json,
            (_, true) => csv,
            _ => table,
        }
    }

    fn text(&self, rows: &[Row], follows_rows: bool) -> String {
        match (self.admin.json, self.csv) {
            (true, _) => json(rows, follows_rows),
            (_, true) => csv(rows),
            _ => table(rows),
        }
    }
}

fn json(rows: &[Row], mut follows_rows: bool) -> String {
    let mut text = String::new();
    for row in rows {
        text += if std::mem::replace(&mut follows_rows, true) { ",\n  " } else { "\n  " };
        text += &serde_json::to_string(row).unwrap_or_default();
    }
    text
}

/// Each page has its own widths, and so its own heading.
fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut cells = vec![["KEY", "RULE", "FROM", "TO", "REQUESTS", "COST"].map(String::from)];
    cells.extend(rows.iter().map(|row| {
        let [key, rule] = [&row.key, &row.rule].map(|name| text::printable(name));
        let [from, to] = [row.from, row.to].map(|time| time.to_string());
        [key, rule, from, to, text::number(row.requests), text::number(row.cost)]
    }));
    text::table(cells.iter().map(|row| &row[..]), |column| column >= 4).join("\n") + "\n"
}
