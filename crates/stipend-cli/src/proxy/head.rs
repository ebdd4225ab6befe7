//! What changes in a message's head on its way through, and which heads do not get through.

use std::net::IpAddr;

use compact_str::ToCompactString;
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use hyper::body::{Body, Incoming};

use super::Problem;
use crate::config::UpstreamUrl;
use crate::serve::listener::MAX_HEAD_BYTES;
use crate::serve::listener::OverTls;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The connection that a request came on.
pub(super) struct Hop {
    pub(super) peer: IpAddr,
    pub(super) is_trusted: bool,
    pub(super) is_websocket: bool,
}

/// Why a request that hyper accepted cannot be passed on. It is asked before anything is charged.
pub fn objection(request: &Request<Incoming>) -> Option<Problem> {
    let malformed = |message| Some((StatusCode::BAD_REQUEST, message));
    let (headers, uri) = (request.headers(), request.uri());
    // hyper checks the size only between reads, so a head that arrives at once can be larger.
    if headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
        > MAX_HEAD_BYTES
    {
        return Some((
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "The request's headers are too large.",
        ));
    }
    if request.method() == Method::CONNECT {
        return Some((StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not supported."));
    }
    if !uri.path().starts_with('/') && (uri.path() != "*" || request.method() != Method::OPTIONS) {
        return malformed("The path must start with a slash.");
    }
    let is_valid = |host: &[u8]| !host.contains(&b'@') && Authority::try_from(host).is_ok();
    let mut hosts = headers.get_all(HOST).iter();
    let host_is_sound = match (hosts.next(), hosts.next(), uri.authority()) {
        (_, Some(_), _) => false,
        (_, None, Some(authority)) => is_valid(authority.as_str().as_bytes()),
        (Some(host), None, None) => is_valid(host.as_bytes()),
        (None, None, None) => request.version() == Version::HTTP_10,
    };
    if !host_is_sound {
        return malformed("The request must name one valid host.");
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        let mut codings = items(headers, &TRANSFER_ENCODING);
        if !codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked"))
            || codings.next().is_some()
        {
            return malformed("The only transfer coding is chunked.");
        }
    }
    None
}

/// Only WebSocket: a tunnel to HTTP/2 would carry any number of requests for the price of one.
pub(super) fn wants_websocket(request: &Request<Incoming>) -> bool {
    request.version() == Version::HTTP_11
        && lists(request.headers(), &UPGRADE, "websocket")
        && lists(request.headers(), &CONNECTION, "upgrade")
}

pub(super) fn rewrite_request(request: &mut Request<Incoming>, hop: &Hop, upstream: &UpstreamUrl) {
    let host = match request.uri().authority() {
        Some(authority) => authority.as_str().parse().ok(),
        None => request
            .headers()
            .get(HOST)
            .cloned()
            .or_else(|| upstream.authority.as_str().parse().ok()),
    };
    let has_unknown_length =
        !request.body().is_end_stream() && request.body().size_hint().exact().is_none();
    let came_as_http2 = request.version() == Version::HTTP_2;
    let scheme = if request.extensions().get::<OverTls>().is_some() { "https" } else { "http" };
    let headers = request.headers_mut();
    let accepts_trailers = lists(headers, &TE, "trailers");

    // hyper answers `Expect` itself, when the body is first read.
    remove_hop_by_hop(headers, |name| {
        name == EXPECT || (!hop.is_trusted && describes_origin(name))
    });
    add_forwarding(headers, hop.peer, scheme, host.as_ref());
    if hop.is_websocket {
        add_websocket(headers);
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }

    let target = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    if upstream.is_http2 {
        let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let uri = Uri::builder()
            .scheme(if upstream.is_tls { Scheme::HTTPS } else { Scheme::HTTP })
            .authority(authority.unwrap_or(upstream.authority.clone()));
        *request.uri_mut() = uri.path_and_query(target).build().unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(HOST);
        return;
    }
    *request.uri_mut() = target.into();
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    host.and_then(|host| headers.insert(HOST, host));
    if has_unknown_length {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may send each cookie as a field of its own, and HTTP/1.1 may not.
    if came_as_http2 && let Some(cookies) = joined(headers, &COOKIE, "; ", None) {
        headers.insert(COOKIE, cookies);
    }
}

pub(super) fn rewrite_response(response: &mut Response<Incoming>, is_websocket: bool) {
    // hyper answers in the client's version, and would otherwise copy an upstream's HTTP/1.0.
    *response.version_mut() = Version::HTTP_11;
    let is_chunked = response.headers().contains_key(TRANSFER_ENCODING);
    remove_hop_by_hop(response.headers_mut(), |name| is_chunked && name == CONTENT_LENGTH);
    if is_websocket {
        add_websocket(response.headers_mut());
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let is_standard = |name: &HeaderName| {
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
    };
    let mut unwanted: Vec<HeaderName> =
        headers.keys().filter(|name| is_standard(name) || also(name)).cloned().collect();
    // A peer must not be able to strip what an earlier proxy said about it.
    let named =
        items(headers, &CONNECTION).filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"));
    unwanted.extend(
        named
            .filter_map(|name| HeaderName::from_bytes(name).ok())
            .filter(|name| !describes_origin(name)),
    );
    for name in unwanted {
        headers.remove(name);
    }
}

/// Headers by which a proxy tells an application about the request that it received. An
/// application that trusts Stipend would believe them, and some route by them.
fn describes_origin(name: &HeaderName) -> bool {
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

fn add_forwarding(
    headers: &mut HeaderMap,
    peer: IpAddr,
    scheme: &'static str,
    host: Option<&HeaderValue>,
) {
    if let Some(chain) =
        joined(headers, &FORWARDED_FOR, ", ", Some(peer.to_compact_string().as_bytes()))
    {
        headers.insert(FORWARDED_FOR, chain);
    }
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Some(host) = host {
        headers.entry(FORWARDED_HOST).or_insert_with(|| host.clone());
    }
}

fn add_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// All of a header's lines as one, with `last` after them. `None` if there is nothing to join.
fn joined(
    headers: &HeaderMap,
    name: &HeaderName,
    separator: &str,
    last: Option<&[u8]>,
) -> Option<HeaderValue> {
    if !headers.contains_key(name) {
        return HeaderValue::from_bytes(last?).ok();
    }
    let lines: Vec<&[u8]> =
        headers.get_all(name).iter().map(HeaderValue::as_bytes).chain(last).collect();
    HeaderValue::from_bytes(&lines.join(separator.as_bytes())).ok()
}

fn items<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}
