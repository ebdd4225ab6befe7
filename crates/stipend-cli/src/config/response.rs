//! `[response]`

use serde::Deserialize;
use stipend::http::{BodyFormat, Headers, Responder};

use super::value::{List, Parsed, Text};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    headers: Option<List<Parsed<Headers>>>,
    body: Option<Parsed<BodyFormat>>,
    message: Option<Text>,
}

impl Section {
    pub(super) fn responder(self) -> Responder {
        let responder = Responder::default()
            .with_headers(self.headers.as_ref().map_or(Headers::YII, dialects))
            .with_body(self.body.map(|body| body.0).unwrap_or_default());
        self.message
            .into_iter()
            .fold(responder, |responder, message| responder.with_message(message.0))
    }
}

pub(super) fn dialects(list: &List<Parsed<Headers>>) -> Headers {
    list.iter().fold(Headers::NONE, |all, dialect| all | dialect.0)
}
