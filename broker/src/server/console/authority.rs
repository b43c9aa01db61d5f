//! A user's own connections, delegations and memory.

use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;
use surety_base::{EntryId, Name, StandingId};
use surety_console::{Delegations, paths};
use surety_protocol::api::secrets::{SecretKind, SecretState};

use super::session::{Posted, Session};
use super::{Page, Start, download, forms};
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

const RECENT_RUNS: u32 = 25;

pub(super) async fn authority(
    broker: Shared,
    it: Session,
    Parameters(page): Parameters<Start<StandingId>>,
) -> Page {
    let (user, tenant) = (&it.user, &it.user.account.tenant);
    let mut connections = match broker.state.bundles.in_force(tenant).await? {
        Some(_) => broker.admin.secrets.list_secrets(user).await?.secrets,
        None => Vec::new(),
    };
    connections.retain(|it| {
        matches!(it.kind, SecretKind::Connection | SecretKind::Session)
            && it.state != SecretState::Missing
    });
    let (standing, next_standing) = broker
        .execution
        .standing
        .standing_of(tenant, Some(&user.person), page.from.as_ref())
        .await?;
    let mut runs = Vec::new();
    for run in broker.audit.search.own_runs(user, RECENT_RUNS).await? {
        let authority = run.spec.delegation.as_ref().map(|it| it.own.authority.clone());
        runs.push((broker.execution.views.summarise(&run, None).await?, authority));
    }
    Ok(Html(surety_console::authority(
        &it.viewer,
        &connections,
        &Delegations { standing, next_standing, runs },
    )))
}

#[derive(Deserialize)]
struct Connection {
    service: Name,
    kind: SecretKind,
}

pub(super) async fn disconnect(broker: Shared, Posted(session, typed): Posted) -> Page<Response> {
    let (Connection { service, kind }, user) = (forms::parse(&typed)?, &session.user);
    match broker
        .admin
        .secrets
        .remove_secret(user, &service, Some(kind), Some(user.person.clone()))
        .await
    {
        Ok(_) => Ok(Redirect::to(paths::AUTHORITY).into_response()),
        Err(why) => {
            forms::again(session, why, typed, |it| {
                authority(broker, it, Parameters(Start { from: None }))
            })
            .await
        }
    }
}

pub(super) async fn items(
    broker: Shared,
    it: Session,
    Parameters(page): Parameters<Start<EntryId>>,
) -> Page {
    Ok(Html(surety_console::items(
        &it.viewer,
        &broker.execution.items.list_items(&it.user, page.from.as_ref()).await?,
    )))
}

pub(super) async fn item(broker: Shared, it: Session, Id(id): Id<EntryId>) -> Page<Response> {
    let (item, bytes) = broker.execution.items.download(&it.user, &id).await?;
    Ok(download(&item.name, bytes))
}

pub(super) async fn forget(
    broker: Shared,
    Id(id): Id<EntryId>,
    Posted(session, typed): Posted,
) -> Page<Response> {
    match broker.admin.erasure.forget(&session.user, &id).await {
        Ok(_) => Ok(Redirect::to(paths::ITEMS).into_response()),
        Err(why) => {
            forms::again(session, why, typed, |it| {
                items(broker, it, Parameters(Start { from: None }))
            })
            .await
        }
    }
}
