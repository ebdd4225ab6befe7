//! A key says whose allowance a charge is taken from. This file also has its form in a shared store.

use compact_str::ToCompactString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::model::Limit;

/// The name of a rule that was given none.
pub(crate) const DEFAULT_RULE: &str = "default";

/// A longer part of a stored key is replaced by its digest.
const MAX_STORED_PART: usize = 64;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

/// What a key's id stands for. A user called `192.0.2.1` is not that address.
///
/// The order is from narrowest to widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KeyKind {
    /// One user.
    User,
    /// One client address, or one IPv6 network.
    Address,
    /// Callers who have something else in common, such as an organisation or a header.
    Group,
    /// Everybody.
    Global,
}

/// Names an allowance: an id, within a rule and perhaps an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    /// Empty for the default rule, which then costs nothing to hash.
    pub(crate) rule: &'a str,
    /// Empty for none.
    pub(crate) action: &'a str,
    pub(crate) kind: KeyKind,
    pub(crate) id: &'a str,
}

impl<'a> Key<'a> {
    /// The user's id, the address, or the group's value.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// What the id stands for.
    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    /// The rule's name, which is `default` if it was given none.
    pub fn rule(&self) -> &'a str {
        if self.rule.is_empty() { DEFAULT_RULE } else { self.rule }
    }

    /// The action, if it has an allowance of its own.
    pub fn action(&self) -> Option<&'a str> {
        Some(self.action).filter(|action| !action.is_empty())
    }

    /// The key in a shared store: `{KIND:ID}:RULE:ACTION:SHAPE`, in at most 220 ASCII bytes.
    ///
    /// The braces are a Redis Cluster hash tag, which keeps all the keys of one id on one node.
    pub(crate) fn stored(&self, limit: &Limit) -> String {
        let mut text = String::with_capacity(64);
        text.push_str(match self.kind {
            KeyKind::User => "{u:",
            KeyKind::Address => "{a:",
            KeyKind::Group => "{g:",
            KeyKind::Global => "{all:",
        });
        for (part, end) in [(self.id, "}:"), (self.rule(), ":"), (self.action, ":")] {
            push_part(&mut text, part);
            text.push_str(end);
        }
        let (kind, length) = limit.shape();
        text.push(kind);
        text.push_str(&length.to_compact_string());
        text
    }
}

fn push_part(text: &mut String, part: &str) {
    let start = text.len();
    text.extend(utf8_percent_encode(part, ESCAPED));
    if text.len() - start > MAX_STORED_PART {
        text.truncate(start);
        text.push('#');
        text.push_str(&digest(part.as_bytes()));
    }
}

/// A replacement for text that is secret or long: the first 128 bits of its SHA-256, in hexadecimal.
pub(crate) fn digest(text: &[u8]) -> String {
    let mut digits = vec![0; 32];
    // Several times faster than `hex::encode`, and this runs for each request with a header key.
    let _ = hex::encode_to_slice(&Sha256::digest(text)[..16], &mut digits);
    String::from_utf8(digits).unwrap_or_default()
}
