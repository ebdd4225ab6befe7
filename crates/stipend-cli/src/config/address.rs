//! Where Stipend listens, and where its upstream is.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use http::Uri;
use http::uri::Authority;
use rustls::ClientConfig;

use super::value::Parsed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

impl Listen {
    /// No listener is open to the network unless the file says so.
    pub(super) fn or_loopback(written: Option<Parsed<Self>>, port: u16) -> SocketAddr {
        written.map_or((Ipv4Addr::LOCALHOST, port).into(), |Parsed(Self(address))| address)
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse().map(Self).map_err(|_| {
            format!("{text:?} is not an address and a port; write it as in `127.0.0.1:8080`, or `0.0.0.0:8080` for every interface")
        })
    }
}

#[derive(Clone, Debug)]
pub struct UpstreamUrl {
    pub authority: Authority,
    /// `h2://` or, without TLS, `h2c://`, as gRPC servers speak it.
    pub is_http2: bool,
    pub is_tls: bool,
    /// In a finished configuration, every upstream that speaks TLS has one.
    pub verifier: Option<Arc<ClientConfig>>,
}

/// Whether one connection serves both. A reload may have changed the authorities, so it ends the
/// reuse of connections that were verified before it.
impl PartialEq for UpstreamUrl {
    fn eq(&self, other: &Self) -> bool {
        let verifier = |url: &Self| url.verifier.as_ref().map(Arc::as_ptr);
        (&self.authority, self.is_http2, verifier(self))
            == (&other.authority, other.is_http2, verifier(other))
    }
}

impl UpstreamUrl {
    /// The host, without an IPv6 address's brackets, and the port.
    pub fn socket(&self) -> (&str, u16) {
        let port = self.authority.port_u16().unwrap_or(if self.is_tls { 443 } else { 80 });
        (self.authority.host().trim_matches(['[', ']']), port)
    }

    /// Whether this plainly is `listen`, so that requests would go round in a loop.
    pub(super) fn is_at(&self, listen: SocketAddr) -> bool {
        let (host, port) = self.socket();
        let address =
            if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse() };
        let is_ours = |address: std::net::IpAddr| {
            address == listen.ip() || (address.is_loopback() && listen.ip().is_unspecified())
        };
        port == listen.port() && address.is_ok_and(is_ours)
    }
}

impl FromStr for UpstreamUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it as in `http://127.0.0.1:3000`";
        if text.contains('@') {
            return Err(format!("an upstream has no user or password; {FORM}"));
        }
        let wrong = |cause: &str| format!("{text:?} {cause}; {FORM}");
        let uri: Uri =
            text.trim().to_ascii_lowercase().parse().map_err(|_| wrong("is not a URL"))?;
        let (Some(scheme @ ("http" | "https" | "h2c" | "h2")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(wrong("does not start with http://, https://, h2c:// or h2://"));
        };
        if authority.host().is_empty()
            || (authority.port_u16().is_none() && authority.as_str() != authority.host())
        {
            return Err(wrong("has no valid host and port"));
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err(wrong(
                "has a path, but each request's own path is passed on as it was sent",
            ));
        }
        Ok(Self {
            authority: authority.clone(),
            is_http2: matches!(scheme, "h2c" | "h2"),
            is_tls: matches!(scheme, "https" | "h2"),
            verifier: None,
        })
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match (self.is_http2, self.is_tls) {
            (false, false) => "http",
            (false, true) => "https",
            (true, false) => "h2c",
            (true, true) => "h2",
        };
        write!(f, "{scheme}://{}", self.authority)
    }
}
