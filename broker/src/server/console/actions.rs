//! What the console's forms do.

use axum::response::Redirect;
use serde::Deserialize;
use surety_base::{EntryId, Name, RevocationId};
use surety_console::paths;
use surety_protocol::api::secrets::SecretKind;
use surety_protocol::{RevocationRequest, Scope};

use super::Page;
use super::session::{Nothing, Posted, own_page};
use crate::server::extract::Id;
use crate::server::routes::Shared;

#[derive(Deserialize)]
pub(super) struct Revoke {
    scope: Scope,
    target: String,
    #[serde(default)]
    reason: String,
    then: String,
}

pub(super) async fn revoke(
    broker: Shared,
    Posted(session, form): Posted<Revoke>,
) -> Page<Redirect> {
    let mut request = RevocationRequest::new(form.scope, Some(form.target));
    request.reason = typed(&form.reason);
    broker.admin.revoker.revoke(&session.user, &request).await?;
    Ok(Redirect::to(own_page(&form.then)))
}

pub(super) async fn forget(
    broker: Shared,
    Id(id): Id<EntryId>,
    Posted(session, Nothing {}): Posted<Nothing>,
) -> Page<Redirect> {
    broker.admin.erasure.forget(&session.user, &id).await?;
    Ok(Redirect::to(paths::ITEMS))
}

#[derive(Deserialize)]
pub(super) struct Lift {
    id: RevocationId,
}

pub(super) async fn lift(broker: Shared, Posted(session, form): Posted<Lift>) -> Page<Redirect> {
    broker.admin.revoker.lift(&session.user, &form.id).await?;
    Ok(Redirect::to(paths::WORKLOADS))
}

#[derive(Deserialize)]
pub(super) struct Disconnect {
    service: Name,
    kind: SecretKind,
}

pub(super) async fn disconnect(
    broker: Shared,
    Posted(session, form): Posted<Disconnect>,
) -> Page<Redirect> {
    broker
        .admin
        .secrets
        .remove_secret(
            &session.user,
            &form.service,
            Some(form.kind),
            Some(session.user.person.clone()),
        )
        .await?;
    Ok(Redirect::to(paths::AUTHORITY))
}

/// Browsers send each line break as CRLF.
pub(super) fn typed(text: &str) -> Option<String> {
    Some(text.trim().replace("\r\n", "\n")).filter(|text| !text.is_empty())
}
