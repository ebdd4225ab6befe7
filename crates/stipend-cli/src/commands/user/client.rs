//! Calls the admin API.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use http::StatusCode;
use reqwest::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::socket_path;
use crate::engine::accounts::words;
use crate::failure::Failure;
use crate::frontends::admin::ErrorBody;

const TOKEN_VARIABLE: &str = "STIPEND_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(35);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    /// The listener, for messages.
    origin: String,
    token: String,
}

/// An error in one of the API's fields, reported under the name of its flag.
pub fn flag_error(field: &str, cause: &str) -> Failure {
    let flag = match field {
        "user" => "ID".to_owned(),
        "amount" => "AMOUNT".to_owned(),
        _ => format!("--{field}"),
    };
    Failure::Usage(words::printable(&format!("{flag}: {cause}")))
}

impl Client {
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self, Failure> {
        let is_plain =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@');
        let socket = socket_path(url).map_err(|cause| flag_error("admin", &cause))?;
        let (name, url) = (url.trim(), if socket.is_some() { "http://localhost" } else { url });
        let base = Url::parse(url.trim()).ok().filter(is_plain).ok_or_else(|| {
            flag_error("admin", "write the admin listener's URL, as in `http://127.0.0.1:9090`")
        })?;
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default().trim().to_owned();
        if token.is_empty() {
            return Err(Failure::Usage(format!(
                "set {TOKEN_VARIABLE} to your token under [admin]"
            )));
        }
        let tls = match base.scheme() {
            "https" => crate::net::tls::client(ca, b"http/1.1"),
            // Plain HTTP must work on a machine that has no certificate authorities.
            _ => crate::net::tls::trusting(rustls::RootCertStore::empty(), b"http/1.1"),
        };
        let tls = tls.map_err(|cause| flag_error("admin-ca", &cause))?;
        // The token goes to the address that was named, and to no proxy or redirect's target.
        let (builder, origin) = match socket {
            Some(path) => (reqwest::Client::builder().unix_socket(path), name.to_owned()),
            None => (reqwest::Client::builder(), base.origin().ascii_serialization()),
        };
        let http = builder
            .tls_backend_preconfigured(rustls::ClientConfig::clone(&tls))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(TIMEOUT)
            .build();
        Ok(Self {
            http: http.map_err(|error| Failure::Running(error.to_string()))?,
            base,
            origin,
            token,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.send(self.http.get(self.url(path))).await
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T, Failure> {
        self.send(self.http.get(self.url(path)).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        self.send(self.http.post(self.url(path)).json(body)).await
    }

    fn url(&self, path: &[&str]) -> Url {
        use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

        let mut whole = format!("{}/v1", self.base.path().trim_end_matches('/'));
        for segment in path {
            whole += &format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC));
        }
        let mut url = self.base.clone();
        url.set_path(&whole);
        url
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        let origin = &self.origin;
        let unreachable = |error: reqwest::Error| {
            let root =
                std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            let cause = root.map(ToString::to_string).unwrap_or_default();
            Failure::Running(format!(
                "cannot reach {origin}: {cause}; --admin names the admin listener"
            ))
        };
        let response = request.bearer_auth(&self.token).send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if status.is_success()
            && let Ok(answer) = serde_json::from_slice(&body)
        {
            return Ok(answer);
        }
        Err(match (status, serde_json::from_slice(&body)) {
            (_, Ok(ErrorBody { error, field: Some(field) })) => flag_error(&field, &error),
            (StatusCode::UNAUTHORIZED, Ok(_)) => Failure::Running(format!(
                "{TOKEN_VARIABLE} is not the admin token or an account's token at {origin}"
            )),
            (_, Ok(ErrorBody { error, .. })) => Failure::Running(words::printable(&error)),
            (_, Err(_)) => Failure::Running(format!(
                "{origin} answered {status}, and not as Stipend's admin API does; --admin names \
                 the admin listener"
            )),
        })
    }
}
