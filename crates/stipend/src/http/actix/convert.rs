//! actix-web has types of its own for headers and responses.

use actix_web::HttpResponse;
use actix_web::http::header as theirs;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

pub(super) fn headers(headers: &theirs::HeaderMap) -> HeaderMap {
    let mut ours = HeaderMap::new();
    for (name, value) in headers {
        if let (Ok(name), Ok(mut copy)) =
            (name.as_str().parse::<HeaderName>(), HeaderValue::from_bytes(value.as_bytes()))
        {
            copy.set_sensitive(value.is_sensitive());
            let _ = ours.try_append(name, copy);
        }
    }
    ours
}

pub(super) fn actix_headers(headers: &HeaderMap) -> theirs::HeaderMap {
    let pairs = headers.iter().filter_map(|(name, value)| {
        let mut copy = theirs::HeaderValue::from_bytes(value.as_bytes()).ok()?;
        copy.set_sensitive(value.is_sensitive());
        Some((name.as_str().parse().ok()?, copy))
    });
    pairs.collect()
}

pub(super) fn response(response: Response<Bytes>) -> HttpResponse {
    let (head, body) = response.into_parts();
    let mut response =
        HttpResponse::with_body(head.status.as_u16().try_into().unwrap_or_default(), body);
    *response.headers_mut() = actix_headers(&head.headers);
    response.map_into_boxed_body()
}
