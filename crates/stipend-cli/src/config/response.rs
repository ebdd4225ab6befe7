//! `[response]`

use schemars::JsonSchema;
use serde::Deserialize;
use stipend::http::{BodyFormat, Headers, Responder};

use super::value::{Choice, List, Text, Words};

impl Words for Headers {
    const WORDS: &[&str] = &["yii", "ietf-10", "github"];
}

impl Words for BodyFormat {
    const WORDS: &[&str] = &["yii", "problem"];
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    /// The dialects of the limit headers. The default is `yii`, and an empty list sends none.
    headers: Option<List<Choice<Headers>>>,
    /// The form of a refusal's body: `yii`, the default, or `problem` for RFC 9457.
    body: Option<Choice<BodyFormat>>,
    /// The text in a refusal's body.
    message: Option<Text>,
}

impl Section {
    pub(super) fn responder(self) -> Responder {
        let responder = Responder::default()
            .with_headers(self.headers.as_ref().map_or(Headers::YII, dialects))
            .with_body_format(self.body.map(|body| body.0).unwrap_or_default());
        self.message
            .into_iter()
            .fold(responder, |responder, message| responder.with_message(message.0))
    }
}

pub(super) fn dialects(list: &List<Choice<Headers>>) -> Headers {
    list.iter().fold(Headers::NONE, |all, dialect| all | dialect.0)
}
