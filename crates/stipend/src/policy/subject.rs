//! A subject is a key's name, as people read and type it: `user=7`, `ip=192.0.2.1`, `user.org=acme`, `global`.

use std::fmt;
use std::net::IpAddr;

use compact_str::{CompactString, ToCompactString};
use ipnet::IpNet;

use super::matcher::{UNKNOWN_ADDRESS, join_parts, shorten_id};
use super::{Match, Network, Request, Selector, address, user};
use crate::model::{InvalidValue, KeyKind, invalid};

const MAX_TEXT: usize = 4096;

/// The user, address or group that a key stands for, in every rule that has the same `by`.
///
/// Its text never holds a value that may be a secret, such as a header's, only `#` and the digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub(super) by: Vec<Selector>,
    /// As in [`Key::id`](crate::Key::id).
    pub(super) id: CompactString,
}

impl Subject {
    /// The user with this id.
    pub fn user(id: &str) -> Self {
        Self { by: vec![Selector::User], id: shorten_id(id.into()) }
    }

    /// What the id stands for.
    pub fn kind(&self) -> KeyKind {
        Selector::kind(&self.by)
    }

    /// The user's id, the address, or the group's value.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The parts of a request that the id comes from.
    pub fn by(&self) -> &[Selector] {
        &self.by
    }

    /// The id's part for each of `by`. There are none if the id is the digest of them all.
    pub fn parts(&self) -> Vec<CompactString> {
        match self.by.len() {
            _ if is_digest(&self.id) => Vec::new(),
            1 => vec![self.id.clone()],
            _ => split(&self.id),
        }
    }

    /// Whether it is a token, which is stored as a user whose id is made from its digest.
    pub fn is_token(&self) -> bool {
        self.kind() == KeyKind::User && self.id.starts_with(user::TOKEN_PREFIX)
    }

    /// The addresses that it stands for, if it is an address or a network.
    pub fn network(&self) -> Option<IpNet> {
        Some(self.id.parse::<Network>().ok().filter(|_| self.kind() == KeyKind::Address)?.0)
    }

    /// Whether it is a network that is wider or narrower than those which rules count as a client.
    pub fn is_uncounted_network(&self, ipv6_prefix: u8) -> bool {
        self.network().is_some_and(|it| address::key_id(it.addr(), ipv6_prefix) != self.id)
    }

    /// The ids of the subjects with the one part `by` that this request names.
    pub fn ids_in(by: &Selector, request: &Request<'_>) -> impl Iterator<Item = CompactString> {
        by.values(request).into_iter().map(move |value| match by.may_be_secret() {
            true => by.digest(&value).into(),
            false => shorten_id(CompactString::from_utf8_lossy(&value)),
        })
    }

    /// The [`by`](Self::by) of [`of`](Self::of), without a copy.
    pub fn by_of(found: &Match) -> &[Selector] {
        found.counted_by()
    }

    /// The subject whose allowance this match charges.
    pub fn of(found: &Match) -> Self {
        Self { by: found.counted_by().to_vec(), id: found.key().id().into() }
    }

    /// The subject of a key that was charged under `rule`.
    pub fn of_key(rule: &super::Rule, key: crate::model::Key<'_>) -> Self {
        Self { by: rule.counted_by(key.kind).to_vec(), id: key.id.into() }
    }

    /// Parses `KEY=VALUE`, where `KEY` is a rule's `by`. A list is written `user,host=7,a.example`.
    /// Other text is `global`, an address, a network or else a user's id. An IPv6 address stands for
    /// its network of `ipv6_prefix` bits.
    ///
    /// # Errors
    ///
    /// If the text is empty or too long, or its values do not suit its keys.
    pub fn parse(text: &str, ipv6_prefix: u8) -> Result<Self, InvalidValue> {
        if text.trim().is_empty() || text.len() > MAX_TEXT {
            return Err(invalid!(
                "name a user or another key in 1 to {MAX_TEXT} bytes, as in `7` or `ip=192.0.2.1`"
            ));
        }
        let named = text.split_once('=').and_then(|(names, values)| {
            let by: Result<Vec<Selector>, _> = names.split(',').map(Selector::key).collect();
            Some((by.ok()?, values))
        });
        let (by, values) = match named {
            Some(named) => named,
            None if text.eq_ignore_ascii_case("global") => (vec![Selector::Global], ""),
            None if starts_with_address(text) => (vec![Selector::Address], text),
            None => return Ok(Subject::user(text)),
        };
        let id = match &by[..] {
            [only] => parse_part(only, values, ipv6_prefix)?,
            _ if is_digest(values) => values.into(),
            _ => {
                let values = split(values);
                if values.len() != by.len() {
                    return Err(invalid!(
                        "this key has {} parts, so give as many values, with commas between them",
                        by.len()
                    ));
                }
                let parts =
                    by.iter().zip(&values).map(|(by, value)| parse_part(by, value, ipv6_prefix));
                join_parts(&parts.collect::<Result<Vec<_>, _>>()?)
            }
        };
        Ok(Subject { by: by.iter().map(Selector::in_subject).collect(), id: shorten_id(id) })
    }
}

/// One part of a key's id, from the value that a person typed.
fn parse_part(by: &Selector, value: &str, ipv6_prefix: u8) -> Result<CompactString, InvalidValue> {
    Ok(match by {
        Selector::Global => CompactString::default(),
        _ if value.is_empty() => return Err(invalid!("the value of `{by}` is missing")),
        Selector::Address if value == UNKNOWN_ADDRESS => value.into(),
        Selector::Address => address_id(value, ipv6_prefix).ok_or_else(|| {
            invalid!("{value:?} is not an address or a network; write it as in `192.0.2.1` or `10.0.0.0/8`")
        })?,
        Selector::Token => user::token_id(value.trim_ascii().as_bytes()),
        Selector::Host => CompactString::new(value).to_ascii_lowercase(),
        _ if !by.may_be_secret() => {
            CompactString::from_utf8_lossy(&by.usual_value(value.as_bytes().into()))
        }
        _ if is_digest(value) => value[1..].into(),
        _ => by.digest(&by.usual_value(value.trim_ascii().as_bytes().into())).into(),
    })
}

fn address_id(text: &str, ipv6_prefix: u8) -> Option<CompactString> {
    if let Ok(address) = text.trim().parse::<IpAddr>() {
        return Some(address::key_id(address.to_canonical(), ipv6_prefix));
    }
    Some(match text.parse::<Network>().ok()?.0 {
        IpNet::V4(network) if network.prefix_len() == 32 => network.addr().to_compact_string(),
        network => network.trunc().to_compact_string(),
    })
}

/// A network with a wrong prefix is then an error, and not a user's id.
fn starts_with_address(text: &str) -> bool {
    text.split('/').next().is_some_and(|address| address.trim().parse::<IpAddr>().is_ok())
}

fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix('#').is_some_and(|hex| hex.len() == 32 && is_hex(hex))
}

/// Undoes [`join_parts`].
fn split(text: &str) -> Vec<CompactString> {
    let (mut parts, mut part) = (Vec::new(), CompactString::default());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ',' => parts.push(std::mem::take(&mut part)),
            '\\' => part.extend(characters.next()),
            _ => part.push(character),
        }
    }
    parts.push(part);
    parts
}

/// Text that [`Subject::parse`] reads back.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let marked = |by: &Selector, part: &str| match by.may_be_secret() {
            true => CompactString::new("#") + part,
            false => part.into(),
        };
        let values = match &self.by[..] {
            [Selector::Global] => return f.write_str("global"),
            [only] => marked(only, &self.id),
            _ if is_digest(&self.id) => self.id.clone(),
            all => {
                let parts = all.iter().zip(split(&self.id)).map(|(by, part)| marked(by, &part));
                join_parts(&parts.collect::<Vec<_>>())
            }
        };
        let names: Vec<_> = self.by.iter().map(Selector::to_string).collect();
        write!(f, "{}={values}", names.join(","))
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::Subject;
    use crate::policy::{Policy, Request, Rule, User};

    #[test]
    fn what_is_typed_names_the_key_that_a_request_has() {
        let long = "x".repeat(300);
        let cases: [(&[&str], &str, String); 10] = [
            (&["user"], "7", "7".into()),
            (&["user"], "YQ==", "YQ==".into()),
            (&["user"], "192.0.2.1", "user=192.0.2.1".into()),
            (&["user"], &long, long.clone()),
            (&["ip"], "7", "2001:DB8::ff".into()),
            (&["global"], "7", "Global".into()),
            (&["user.org"], "7", "user.org=a,b".into()),
            (&["header:X-Key"], "7", "header:X-KEY=secret".into()),
            (
                &["user.org", "query:key", "host"],
                "7",
                r"user.org,query:key,host=a\,b,secret,A.example".into(),
            ),
            (&["user", "header:X-Key"], &long, format!("user,header:x-key={long},secret")),
        ];
        let headers: HeaderMap = [("x-key", "secret"), ("host", "a.example")]
            .into_iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        for (by, id, typed) in cases {
            let rule = by.iter().fold(Rule::builder().limit("1/s"), |rule, by| rule.by(by));
            let policy = Policy::builder().rule(rule.build().unwrap()).build().unwrap();
            let user = User::new(id).with_field("org", "a,b");
            let request = Request::new("GET", "/?key=secret")
                .with_headers(&headers)
                .with_user(&user)
                .with_client("2001:db8::1".parse().unwrap());
            let subject = Subject::of(policy.assess(&request).unwrap().matches().next().unwrap());

            assert_eq!(Subject::parse(&typed, 56).unwrap(), subject, "{typed}");
            assert_eq!(Subject::parse(&subject.to_string(), 56).unwrap(), subject, "{subject}");
            assert!(!subject.to_string().contains("secret"), "{subject}");
        }
    }

    #[test]
    fn a_network_has_one_name() {
        for (typed, name, is_uncounted) in [
            ("203.0.113.9/24", "ip=203.0.113.0/24", true),
            ("ip=::ffff:203.0.113.0/120", "ip=203.0.113.0/24", true),
            (" 203.0.113.9/32 ", "ip=203.0.113.9", false),
            ("2001:DB8::1", "ip=2001:db8::/56", false),
            ("2001:db8::1/32", "ip=2001:db8::/32", true),
        ] {
            let subject = Subject::parse(typed, 56).unwrap();
            assert_eq!(
                (&*subject.to_string(), subject.is_uncounted_network(56)),
                (name, is_uncounted)
            );
        }
    }

    #[test]
    fn a_name_that_cannot_be_a_key_is_explained() {
        for (typed, cause) in [
            (" ", "name a user"),
            ("ip=10.0.0", "not an address"),
            ("10.0.0.0/33", "not an address or a network"),
            ("user=", "is missing"),
            ("user,host=7", "2 parts"),
        ] {
            let error = Subject::parse(typed, 56).unwrap_err().to_string();
            assert!(error.contains(cause), "{typed}: {error}");
        }
    }
}
