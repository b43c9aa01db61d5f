//! A reply's bytes as the text that an agent gets. Nothing is guessed, and no byte is replaced.

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use serde_json::json;
use surety_protocol::scrub::Scrubber;
use surety_protocol::{Code, Refusal};

/// What a reply's headers say of its bytes.
pub(super) struct Representation {
    media_type: Option<Mime>,
    /// The client removes this header when it decompresses, so one that is left was not undone.
    is_compressed: bool,
}

impl Representation {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self {
            media_type: headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.parse().ok()),
            is_compressed: headers
                .get(CONTENT_ENCODING)
                .is_some_and(|it| !it.is_empty() && it != "identity"),
        }
    }

    /// Text in its stated charset, or else in UTF-8. Bytes that are not text come as base64 in a JSON object.
    pub(super) fn read(&self, bytes: &[u8], scrubber: &Scrubber) -> Result<String, Refusal> {
        let withheld =
            |why| Refusal::new(Code::ReplyWithheld, format!("the reply is withheld, as {why}"));
        if self.is_compressed {
            return Err(withheld("its `Content-Encoding` is neither gzip nor deflate"));
        }
        let charset = self.media_type.as_ref().and_then(|it| it.get_param(mime::CHARSET));
        let encoding = charset.and_then(|it| Encoding::for_label(it.as_str().as_bytes()));
        let (text, _, is_malformed) = encoding.unwrap_or(UTF_8).decode(bytes);
        if !is_malformed {
            Ok(text.into_owned())
        } else if self.is_text() {
            Err(withheld(
                "it is not text in the charset that its `Content-Type` states, which is UTF-8 by default",
            ))
        } else if scrubber.finds_an_echo(bytes) {
            Err(withheld("it holds the credential, which cannot be cut out of a binary file"))
        } else {
            let media_type = self.media_type.as_ref().unwrap_or(&mime::APPLICATION_OCTET_STREAM);
            let content = BASE64_STANDARD.encode(bytes);
            Ok(json!({"content_type": media_type.essence_str(), "encoding": "base64", "content": content}).to_string())
        }
    }

    fn is_text(&self) -> bool {
        self.media_type.as_ref().is_some_and(|it| {
            it.type_() == mime::TEXT
                || [mime::JSON, mime::XML].contains(&it.suffix().unwrap_or(it.subtype()))
        })
    }
}
