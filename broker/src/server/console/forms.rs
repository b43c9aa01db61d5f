//! Reading what people type, and showing a refused form again.

use axum::response::{Html, IntoResponse, Response};
use serde::de::DeserializeOwned;
use surety_base::{Code, Refusal};
use surety_console::Fields;
use surety_protocol::Zone;

use super::Page;
use super::session::Session;
use crate::failure::Result;
use crate::server::extract::status_of;

/// Without the fields that were left empty. Browsers send each line break as CRLF.
pub(super) fn tidied(fields: Fields) -> Fields {
    let each = fields.into_iter().map(|(name, text)| (name, text.trim().replace("\r\n", "\n")));
    each.filter(|(_, text)| !text.is_empty()).collect()
}

pub(super) fn parse<T: DeserializeOwned>(fields: &Fields) -> Result<T> {
    let text = serde_urlencoded::to_string(fields).map_err(invalid)?;
    Ok(serde_urlencoded::from_str(&text).map_err(invalid)?)
}

/// Its dates and times are read in the viewer's zone.
pub(super) fn parse_search<T: DeserializeOwned>(fields: &Fields, zone: &Zone) -> Result<T> {
    let mut fields = fields.clone();
    for (name, text) in &mut fields {
        match name.as_str() {
            "since" => *text = zone.start_of(text).map_err(invalid)?.to_string(),
            "until" => *text = zone.end_of(text).map_err(invalid)?.to_string(),
            _ => {}
        }
    }
    parse(&fields)
}

pub(super) fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, why)
}

/// Draws the form's page again, with the reason at its top and what was typed in its fields.
pub(super) async fn again<F: Future<Output = Page<Html<String>>>>(
    mut session: Session,
    why: impl Into<Refusal>,
    typed: Fields,
    draw: impl FnOnce(Session) -> F,
) -> Page<Response> {
    let why = why.into();
    let status = status_of(&why);
    session.viewer.refused = Some((why, typed));
    Ok((status, draw(session).await?).into_response())
}
