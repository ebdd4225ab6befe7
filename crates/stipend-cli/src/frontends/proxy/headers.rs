//! Rewrites the headers of proxied requests and responses.

use std::net::IpAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, Entry, HOST, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri, Version};
use hyper::body::Body;
use smallvec::SmallVec;
use stipend::internal::address_text;

use crate::config::Config;
use crate::frontends::common::upstream_headers;
use crate::net::upstream::Upstream;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const HTTP: HeaderValue = HeaderValue::from_static("http");
const HTTPS: HeaderValue = HeaderValue::from_static("https");

/// The connection that a request came on, and the host that it goes to.
pub(super) struct Hop<'a> {
    pub(super) peer: IpAddr,
    pub(super) is_trusted: bool,
    pub(super) is_tls: bool,
    pub(super) is_websocket: bool,
    pub(super) upstream_host: Option<&'a HeaderValue>,
}

/// Only WebSocket: a tunnel to HTTP/2 would carry any number of requests and be charged once.
pub(super) fn wants_websocket<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_11
        && has_item(request.headers(), &UPGRADE, "websocket")
        && has_item(request.headers(), &CONNECTION, "upgrade")
}

pub(super) fn rewrite_request(request: &mut Request<impl Body>, hop: &Hop, upstream: &Upstream) {
    let sent_host = request.headers().get(HOST).filter(|_| request.uri().authority().is_none());
    let host = sent_host
        .cloned()
        .or_else(|| request.uri().authority().unwrap_or(&upstream.authority).as_str().parse().ok());
    let length = request.body().size_hint().exact();
    let came_as_http2 = request.version() == Version::HTTP_2;
    let headers = request.headers_mut();
    let accepts_trailers = has_item(headers, &TE, "trailers");

    // hyper answers `Expect` itself, when the body is first read.
    remove_hop_by_hop(headers, |name| {
        name == EXPECT
            || imitates_framing_header(name)
            || (!hop.is_trusted && is_forwarding_header(name))
    });
    // HTTP/2 lets a length be repeated or empty. The upstream gets the one that is enforced.
    if came_as_http2 && headers.remove(CONTENT_LENGTH).is_some() {
        length.and_then(|length| headers.insert(CONTENT_LENGTH, length.into()));
    }
    add_forwarding(headers, hop, host.as_ref());
    let host = hop.upstream_host.cloned().or(host);
    if hop.is_websocket {
        add_websocket(headers);
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }

    let target =
        |uri: &Uri| uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    if upstream.is_http2 {
        let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let uri = Uri::builder()
            .scheme(if upstream.is_tls { Scheme::HTTPS } else { Scheme::HTTP })
            .authority(authority.unwrap_or(upstream.authority.clone()));
        *request.uri_mut() = uri.path_and_query(target(request.uri())).build().unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(HOST);
        return;
    }
    if request.uri().authority().is_some() {
        *request.uri_mut() = target(request.uri()).into();
    }
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    host.and_then(|host| headers.insert(HOST, host));
    if length.is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may send each cookie as a field of its own, and HTTP/1.1 may not.
    if came_as_http2 && let Some(cookies) = joined(headers.get_all(COOKIE), "; ", None) {
        headers.insert(COOKIE, cookies);
    }
}

/// Whether the body keeps a transfer coding, such as gzip, which hyper has not removed. The client
/// would get it with nothing to say so.
pub(super) fn has_unknown_coding(response: &Response<impl Body>) -> bool {
    let is_only = |name: &[u8]| {
        items(response.headers(), &TRANSFER_ENCODING).all(|sent| sent.eq_ignore_ascii_case(name))
    };
    !is_only(b"chunked") && !is_only(b"identity") && !response.body().is_end_stream()
}

pub(super) fn rewrite_response<B>(response: &mut Response<B>, is_websocket: bool) {
    // hyper answers in the client's version, and would otherwise copy an upstream's HTTP/1.0.
    *response.version_mut() = Version::HTTP_11;
    if response.headers().contains_key(TRANSFER_ENCODING) {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    remove_connection_options(response.headers_mut(), None);
    remove_hop_by_hop(response.headers_mut(), |_| false);
    if is_websocket {
        add_websocket(response.headers_mut());
    }
}

/// Removes what a client may not say, before the request is counted.
pub(super) fn remove_untrusted(headers: &mut HeaderMap, config: &Config, peer: IpAddr) {
    let policy = config.policy_spec();
    remove_connection_options(headers, policy.client_ip_header.as_ref());
    if config.upstream_headers {
        remove_spellings(headers, &upstream_headers::NAMES);
    }
    // The upstream may read it too.
    if let Some(name) = policy.client_ip_header.as_ref().filter(|_| !policy.trusts(peer)) {
        remove_spellings(headers, &[name.as_str()]);
    }
}

/// Removes the headers that `Connection` names. A request loses them before it is counted, so that
/// no key or token is counted that the upstream does not get.
fn remove_connection_options(headers: &mut HeaderMap, address_header: Option<&HeaderName>) {
    // A client must not be able to remove an earlier proxy's forwarding headers. The rest are
    // still to be read here.
    let is_kept = |name: &HeaderName| {
        is_forwarding_header(name)
            || Some(name) == address_header
            || is_hop_by_hop(name)
            || name == HOST
            || name == CONTENT_LENGTH
    };
    let lines = headers.get_all(CONNECTION).iter().filter(|line| *line != "keep-alive");
    let named = lines.flat_map(split).filter_map(|name| HeaderName::from_bytes(name).ok());
    for name in named.filter(|name| !is_kept(name)).collect::<SmallVec<[_; 4]>>() {
        headers.remove(name);
    }
}

/// Removes the headers that an application could take for one of `names`. CGI-style servers read
/// `_` as `-`, and PHP reads `.` so too.
pub(super) fn remove_spellings(headers: &mut HeaderMap, names: &[&str]) {
    let fold = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    let is_like = |sent: &str, name: &str| {
        sent.len() == name.len() && sent.bytes().map(fold).eq(name.bytes().map(fold))
    };
    let found = headers.keys().filter(|sent| names.iter().any(|name| is_like(sent.as_str(), name)));
    for name in found.cloned().collect::<SmallVec<[_; 1]>>() {
        headers.remove(name);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let names = headers.keys().filter(|name| is_hop_by_hop(name) || also(name));
    for name in names.cloned().collect::<SmallVec<[_; 4]>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// CGI-style servers read `_` as `-`, and would then disagree about where the body ends.
fn imitates_framing_header(name: &HeaderName) -> bool {
    matches!(name.as_str(), "content_length" | "transfer_encoding")
}

/// Headers by which a proxy tells an application about the request that it received. An
/// application that trusts Stipend would trust them, and some route by them.
fn is_forwarding_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    if !name.starts_with("x-") && !name.starts_with("x_") {
        return name == "forwarded";
    }
    let is_like = |known: &str| {
        name.bytes().zip(known.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    ["x-forwarded-", "x-real-ip", "x-original-url", "x-rewrite-url"]
        .into_iter()
        .any(|known| name.len() >= known.len() && is_like(known))
}

fn add_forwarding(headers: &mut HeaderMap, hop: &Hop, host: Option<&HeaderValue>) {
    let peer = address_text(hop.peer);
    match headers.entry(FORWARDED_FOR) {
        Entry::Vacant(entry) => drop(peer.parse().map(|peer| entry.insert(peer))),
        Entry::Occupied(mut entry) => {
            joined(entry.iter(), ", ", Some(peer.as_bytes())).map(|chain| entry.insert(chain));
        }
    }
    headers.entry(FORWARDED_PROTO).or_insert(if hop.is_tls { HTTPS } else { HTTP });
    if let Some(host) = host {
        headers.entry(FORWARDED_HOST).or_insert_with(|| host.clone());
    }
}

fn add_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// All of a header's lines as one, with `last` after them. `None` if there is nothing to join.
fn joined<'h>(
    lines: impl IntoIterator<Item = &'h HeaderValue>,
    separator: &str,
    last: Option<&'h [u8]>,
) -> Option<HeaderValue> {
    let lines: SmallVec<[&[u8]; 4]> =
        lines.into_iter().map(HeaderValue::as_bytes).chain(last).collect();
    HeaderValue::from_bytes(&lines.join(separator.as_bytes())).ok().filter(|_| !lines.is_empty())
}

pub(super) fn items<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    headers.get_all(name).into_iter().flat_map(split)
}

fn split(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn has_item(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    headers.contains_key(name)
        && items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}
