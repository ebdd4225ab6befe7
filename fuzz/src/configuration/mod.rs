//! The configuration's text and its rules. The input is a file with nothing but `[[rule]]`s.
//!
//! The other sections open files and need the whole binary.
#![allow(dead_code)]

#[path = "../../../crates/stipend-cli/src/config/conditions.rs"]
mod conditions;
#[path = "../../../crates/stipend-cli/src/config/confusables.rs"]
mod confusables;
#[path = "../../../crates/stipend-cli/src/config/cost.rs"]
mod cost;
#[path = "../../../crates/stipend-cli/src/config/deserializer.rs"]
mod deserializer;
#[path = "../../../crates/stipend-cli/src/config/document.rs"]
mod document;
#[path = "../../../crates/stipend-cli/src/config/error.rs"]
mod error;
#[path = "../../../crates/stipend-cli/src/config/expand.rs"]
mod expand;
#[path = "../../../crates/stipend-cli/src/config/lockout.rs"]
mod lockout;
#[path = "../../../crates/stipend-cli/src/config/notify.rs"]
mod notify;
#[path = "../../../crates/stipend-cli/src/config/refusal_body.rs"]
mod refusal_body;
#[path = "../../../crates/stipend-cli/src/config/response.rs"]
mod response;
#[path = "../../../crates/stipend-cli/src/config/rule.rs"]
mod rule;
#[path = "../../../crates/stipend-cli/src/config/size.rs"]
mod size;
#[path = "../../../crates/stipend-cli/src/config/value.rs"]
mod value;

use serde::Deserialize;
use stipend::internal::{RuleSpec, Selector};

use crate::failure::Failure;
use document::Document;
use value::List;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    rule: List<rule::Section>,
}

/// A file means the same with Windows line ends, and each error's location is within the file.
pub fn check(input: &[u8]) -> Option<()> {
    let [text] = crate::fields(input)?;
    // An input must not read this machine's files.
    (!text.contains("file:")).then_some(())?;
    let rules = match read(text) {
        Ok(rules) => rules,
        Err(failure) => {
            check_location(text, &failure.to_string());
            return None;
        }
    };
    // A string of several lines keeps its line ends.
    if !["\r", "'''", "\"\"\""].iter().any(|mark| text.contains(mark)) {
        let saved = format!("\u{feff}# A comment.\n{}\n", text.trim_start_matches('\u{feff}'));
        assert_eq!(read(&saved.replace('\n', "\r\n")).unwrap(), rules);
    }
    Some(())
}

/// Each rule's settings.
fn read(text: &str) -> Result<Vec<Vec<(&'static str, String)>>, Failure> {
    let parse = || {
        let mut document = Document::parse("file", text)?;
        document.expand_variables().map(|()| document)
    };
    let (File { rule: sections }, document) = (parse()?.deserialize()?, parse()?);
    let rules = rule::to_rules(&sections, &Selector::User);
    let rules = rules.map_err(|error| document.locate(&error))?;
    Ok(rules.iter().map(|rule| RuleSpec::of(rule).settings()).collect())
}

fn check_location(text: &str, message: &str) {
    let place: Vec<usize> =
        message.split(':').skip(1).map_while(|part| part.parse().ok()).collect();
    let [line, column, ..] = place[..] else { panic!("no place in: {message}") };
    let line = text.split('\n').nth(line - 1).expect(message);
    assert!(column <= line.chars().count() + 1, "{message}");
}
