//! Builds statements from the templates in the `.sql` files.
//!
//! Several statements are sent in one round trip, which bound parameters do not allow. To prevent
//! SQL injection, every value must be a number or go through [`Dialect::text`], and every name must
//! go through [`Dialect::identifier`].

use std::collections::HashMap;
use std::fmt::{Display, Write};

use super::error::Cause;

/// Values for the `{placeholders}` of a statement.
pub(super) type Values<'a> = [(&'a str, &'a dyn Display)];

/// The syntax and behaviour that differ between databases.
pub(super) struct Dialect {
    pub(super) name: &'static str,
    /// Without row locks, a writer locks the whole database.
    pub(super) has_row_locks: bool,
    pub(super) identifier_quote: char,
    /// Appends a string literal. The text must not contain NUL.
    pub(super) push_text: fn(&mut String, &str),
    pub(super) cause: fn(&dyn sqlx::error::DatabaseError) -> Cause,
    pub(super) statements: HashMap<&'static str, String>,
}

/// Reads `common.sql`, then the database's own file, which overrides statements of the same name.
pub(super) fn read_statements(own: &'static str) -> HashMap<&'static str, String> {
    let sections = [include_str!("databases/common.sql"), own]
        .into_iter()
        .flat_map(|file| file.split("-- name: ").skip(1));
    sections
        .map(|section| {
            let mut lines = section.lines().map(str::trim);
            let name = lines.next().unwrap_or_default();
            let code: Vec<_> =
                lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
            (name, code.join(" "))
        })
        .collect()
}

impl Dialect {
    pub(super) fn has(&self, statement: &str) -> bool {
        self.statements.contains_key(statement)
    }

    /// Builds the named statement. Each placeholder names one of `values` or another statement.
    pub(super) fn sql(&self, name: &str, values: &Values<'_>) -> String {
        let mut script = String::new();
        self.push_sql(&mut script, name, values);
        script
    }

    pub(super) fn push_sql(&self, script: &mut String, name: &str, values: &Values<'_>) {
        let mut rest = self.statements[name].as_str();
        while let Some((before, after)) = rest.split_once('{')
            && let Some((placeholder, after)) = after.split_once('}')
        {
            script.push_str(before);
            match values.iter().find(|(name, _)| *name == placeholder) {
                Some((_, value)) => drop(write!(script, "{value}")),
                None => self.push_sql(script, placeholder, values),
            }
            rest = after;
        }
        script.push_str(rest);
    }

    pub(super) fn text(&self, text: &str) -> String {
        let mut literal = String::with_capacity(text.len() + 4);
        (self.push_text)(&mut literal, text);
        literal
    }

    pub(super) fn bytes(&self, bytes: impl AsRef<[u8]>) -> String {
        self.sql("bytes", &[("hex", &hex::encode(bytes))])
    }

    pub(super) fn identifier(&self, name: &str) -> String {
        let quote = self.identifier_quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }
}

/// Appends a comma, unless the list is empty.
pub(super) fn next_item(list: &mut String) -> &mut String {
    if !list.is_empty() {
        list.push(',');
    }
    list
}
