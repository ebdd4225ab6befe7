//! Signs an event as Standard Webhooks specifies, and posts it.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Host;

use crate::config::WebhookConfig;
use crate::engine::support::record_store::{hash, unique};
use crate::net::tls;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    body: String,
    /// For how many seconds after its delivery it must not be announced again.
    pub(super) remembered_for: u64,
}

impl Event {
    /// Events with the same `name` have the same id.
    pub(super) fn new(name: &str, kind: &str, time: Timestamp, data: &Value) -> Self {
        let body = json!({ "type": kind, "timestamp": format!("{time:.0}"), "data": data });
        Self { id: format!("msg_{}", hash(name)), body: body.to_string(), remembered_for: 0 }
    }

    pub fn test(now: Timestamp) -> Self {
        Self::new(&unique(), "webhook.test", now, &json!({}))
    }
}

pub struct SendError {
    /// It never has the URL, which may hold a secret.
    pub message: String,
    /// The receiver answered 410, and wants no more events.
    pub is_gone: bool,
}

pub struct Sender {
    config: WebhookConfig,
    client: reqwest::Client,
    is_stopped: AtomicBool,
}

impl Sender {
    pub fn new(config: &WebhookConfig) -> Result<Self, String> {
        let tls = match config.url.scheme() {
            "https" => tls::client(None, b"http/1.1"),
            // Plain HTTP must work on a machine that has no certificate authorities.
            _ => tls::trusting(rustls::RootCertStore::empty(), b"http/1.1"),
        };
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(rustls::ClientConfig::clone(&*tls?))
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("stipend/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT);
        // To the proxy of `HTTP_PROXY`, loopback would be its own machine.
        let is_loopback = match config.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        let client = if is_loopback { client.no_proxy() } else { client }.build();
        let client = client.map_err(|error| error.to_string())?;
        Ok(Self { config: config.clone(), client, is_stopped: false.into() })
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// Only a 2xx is a success. The response's body is not read.
    pub async fn send(&self, event: &Event, now: Timestamp) -> Result<StatusCode, SendError> {
        let (Event { id, body, .. }, time) = (event, now.as_second());
        let sign = |key: &Vec<u8>| {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            let signature = mac.chain_update(format!("{id}.{time}.{body}")).finalize();
            format!("v1,{}", STANDARD.encode(signature.into_bytes()))
        };
        let request = (self.client.post(self.config.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header(
                "webhook-signature",
                Vec::from_iter(self.config.keys.iter().map(sign)).join(" "),
            )
            .body(body.clone());
        let status = request.send().await.map(|response| response.status());
        let is_gone = matches!(status, Ok(StatusCode::GONE));
        self.is_stopped.fetch_or(is_gone, Relaxed);
        let message = match status.map_err(reqwest::Error::without_url) {
            Ok(status) if status.is_success() => return Ok(status),
            Ok(status) if status.is_redirection() => {
                format!("the receiver answered {status}, and redirects are not followed")
            }
            Ok(status) => format!("the receiver answered {status}"),
            Err(error) if error.is_timeout() => {
                format!("the receiver did not answer within {TIMEOUT:?}")
            }
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
                format!("the receiver cannot be reached: {}", causes.last().unwrap_or(&error))
            }
        };
        Err(SendError { message, is_gone })
    }
}
