//! The upstream's URL together with the TLS settings that verify its certificate.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;

use crate::config::UpstreamUrl;

#[derive(Clone)]
pub struct Upstream {
    /// Shared, so that comparing two is usually comparing two pointers.
    url: Arc<UpstreamUrl>,
    /// Set if the URL uses TLS.
    pub verifier: Option<Arc<ClientConfig>>,
}

impl Upstream {
    /// Trusts the certificate authorities in the file `ca`, or else the system's.
    pub fn load(url: &UpstreamUrl, ca: Option<&Path>) -> Result<Self, String> {
        let protocol: &[u8] = if url.is_http2 { b"h2" } else { b"http/1.1" };
        let verifier = url.is_tls.then(|| super::tls::client(ca, protocol)).transpose()?;
        Ok(Self { url: url.clone().into(), verifier })
    }
}

impl Deref for Upstream {
    type Target = UpstreamUrl;

    fn deref(&self) -> &UpstreamUrl {
        &self.url
    }
}

/// Equal upstreams can share a connection. A reload may change the trusted authorities, so TLS
/// connections from before it are not reused.
impl PartialEq for Upstream {
    fn eq(&self, other: &Self) -> bool {
        let verifier = |upstream: &Self| upstream.verifier.as_ref().map(Arc::as_ptr);
        self.url == other.url && verifier(self) == verifier(other)
    }
}
