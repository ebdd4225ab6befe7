//! The binary's flags and HTTP APIs are as `api/` records them, so that a change shows in review.
//!
//! `scripts/public-api --write` records them anew.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Call, Stipend, binary, port_after, run};

#[track_caller]
fn assert_recorded(name: &str, listing: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../api").join(name);
    if env::var_os("STIPEND_RECORD_API").is_some() {
        fs::write(&path, listing).unwrap();
    }
    let record = fs::read_to_string(path).unwrap();
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let is_missing = |line: &&str| other.lines().all(|known| known != *line);
        one.lines().filter(is_missing).map(String::from).collect()
    };
    let (lost, added) = (only_in(&record, listing), only_in(listing, &record));
    assert!(
        lost.is_empty() && added.is_empty(),
        "api/{name} lost {lost:#?} and gained {added:#?}\n\
         If nothing that was promised is lost, run scripts/public-api --write."
    );
}

/// A line for each command and for each of its arguments, without their descriptions.
fn list_command(words: &[&str], listing: &mut String) {
    let help = run(binary().args(words).arg("-h")).stdout;
    let command = [&["stipend"], words].concat().join(" ");
    writeln!(listing, "{command}").unwrap();
    let mut section = "";
    for line in help.lines() {
        let entry = line.trim_start();
        let name = entry.split("  ").next().unwrap();
        match (line.len() - entry.len(), section) {
            (0, _) => section = line,
            (2, "Commands:") if name != "help" => list_command(&[words, &[name]].concat(), listing),
            (2 | 6, _) if name.starts_with(['-', '<', '[']) && name != "-h, --help" => {
                writeln!(listing, "{command} {name}").unwrap();
            }
            _ => {}
        }
    }
}

/// Leaves out what only people read. A field may have any name, so `properties` keeps them all.
fn strip_prose(value: &mut Value, holds_fields: bool) {
    const PROSE: [&str; 5] = ["description", "example", "info", "summary", "tags"];
    match value {
        Value::Object(object) => object.retain(|key, value| {
            strip_prose(value, !holds_fields && key == "properties");
            holds_fields || !PROSE.contains(&key.as_str())
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| strip_prose(item, false)),
        _ => {}
    }
}

/// A line for each value of the document, with the way to it.
fn list_values(way: &str, value: &Value, listing: &mut Vec<String>) {
    let mut descend = |step: &str, value| list_values(&format!("{way}{step} "), value, listing);
    match value {
        Value::Object(object) if !object.is_empty() && !way.contains(" properties ") => {
            object.iter().for_each(|(key, value)| descend(key, value));
        }
        Value::Array(items) if way.ends_with("Of ") || way.ends_with("parameters ") => {
            items.iter().enumerate().for_each(|(at, item)| descend(&at.to_string(), item));
        }
        Value::Object(fields) if way.ends_with(" properties ") => {
            fields.iter().for_each(|(name, field)| descend(name, field));
        }
        _ => listing.push(format!("{way}= {value}\n").replace("#/components/schemas/", "")),
    }
}

#[test]
fn the_commands_and_flags_are_as_recorded() {
    let mut listing = String::new();
    list_command(&[], &mut listing);
    assert_recorded("commands.txt", &listing);
}

#[test]
fn the_http_apis_are_as_recorded() {
    let server = Stipend::start(
        "api.listen = '127.0.0.1:0'
         admin = { listen = '127.0.0.1:0', token = 'correct-horse-battery' }
         rule.limit = '1/s'",
    );
    for (name, listener) in [("decision", "API listens on"), ("admin", "admin API are at")] {
        let call = Call::new(port_after(listener, &server.log()).unwrap(), "GET", "/openapi.json");
        let mut document = call.bearer("correct-horse-battery").send().json();
        strip_prose(&mut document, false);
        document.sort_all_objects();
        let mut listing = Vec::new();
        list_values("", &document, &mut listing);
        assert_recorded(&format!("{name}-api.txt"), &listing.concat());
    }
}
