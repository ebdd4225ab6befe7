//! JSON logs whose fields the user names.

use std::str::FromStr;

use serde_json::Value;

use super::draft::{Draft, Part};
use super::json::{self, Object};
use super::{Cause, Entry, KeptHeaders};

const NAMES: &str = "time, end, duration, duration_ms, duration_us, duration_ns, ip, user, token, \
                     plan, cost, true_cost, request, method, path, query, host, status, \
                     header:NAME or response-header:NAME";

/// `NAME=KEY`: the line's `KEY` holds what Stipend calls `NAME`.
#[derive(Clone, Debug)]
pub struct Field {
    part: Part,
    key: String,
}

impl Field {
    pub fn is_time(&self) -> bool {
        matches!(self.part, Part::Start | Part::End)
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, key) = (text.split_once('='))
            .filter(|(_, key)| !key.trim().is_empty())
            .ok_or("write NAME=KEY, as in `ip=client.address`")?;
        let name = name.trim().to_ascii_lowercase();
        let part = meaning(&name).ok_or_else(|| format!("before the `=`, write {NAMES}"))?;
        Ok(Self { part, key: key.trim().to_owned() })
    }
}

fn meaning(name: &str) -> Option<Part> {
    Some(match name {
        "time" => Part::Start,
        "end" => Part::End,
        "duration" => Part::Duration(1e6),
        "duration_ms" => Part::Duration(1e3),
        "duration_us" => Part::Duration(1.0),
        "duration_ns" => Part::Duration(1e-3),
        "ip" => Part::Peer,
        "user" => Part::User,
        "token" => Part::Token,
        "plan" => Part::Plan,
        "cost" => Part::Cost,
        "true_cost" => Part::TrueCost,
        "request" => Part::RequestLine,
        "method" => Part::Method,
        "path" => Part::Target,
        "query" => Part::Query,
        "host" => Part::Host,
        "status" => Part::Status,
        _ => match name.split_once(':')? {
            ("header", header) => Part::Header(header.trim().parse().ok()?),
            ("response-header", header) => Part::ResponseHeader(header.trim().parse().ok()?),
            _ => return None,
        },
    })
}

pub(super) fn parse(fields: &[Field], line: &[u8], kept: &KeptHeaders) -> Result<Entry, Cause> {
    let object = json::object(line)?;
    let mut draft = Draft::new(kept);
    for Field { part, key } in fields {
        // Many loggers leave out a key that has no value, and a header that was not sent.
        let value = find(&object, key).or(matches!(part, Part::Header(_)).then_some(&Value::Null));
        if let Some(value) = value {
            json::set(&mut draft, part, key, value)?;
        }
    }
    draft.finish()
}

/// A dot leads into an object, unless it is part of a key's own name.
fn find<'v>(object: &'v Object, key: &str) -> Option<&'v Value> {
    object.get(key).or_else(|| {
        let mut dots = key.match_indices('.');
        dots.find_map(|(at, _)| find(object.get(&key[..at])?.as_object()?, &key[at + 1..]))
    })
}
