//! What each of the console's pages reads.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use surety_base::{AgentName, Code, Digest, EntryId, Refusal, RunId, StandingId};
use surety_console::Found;
use surety_ledger::Opened;
use surety_protocol::Until;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::api::secrets::{SecretKind, SecretState};

use super::Page;
use super::session::Session;
use crate::Broker;
use crate::failure::Result;
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};
use crate::server::audit::artifact;
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

const RECENT_RUNS: u32 = 25;

#[derive(Deserialize)]
pub(super) struct From<T> {
    from: Option<T>,
}

pub(super) async fn runs(
    broker: Shared,
    it: Session,
    Parameters(page): Parameters<From<RunId>>,
) -> Page {
    Ok(Html(surety_console::runs(
        &it.viewer,
        &broker.execution.views.list_runs(&it.user, page.from.as_ref()).await?,
    )))
}

pub(super) async fn run(
    broker: Shared,
    it: Session,
    Id(id): Id<RunId>,
    Parameters(page): Parameters<From<u64>>,
) -> Page {
    let run =
        broker.execution.views.show_run(&it.user, &id, Until::Settled, Duration::ZERO).await?;
    let is_own =
        broker.execution.views.visible_run(&it.user, &id).await?.spec.user.person == it.user.person;
    let (entries, next) = broker.audit.search.timeline(&it.user, &id, page.from).await?;
    let names = broker.audit.search.names_in(&it.user.account.tenant, &entries).await?;
    Ok(Html(surety_console::run(&it.viewer, &run, is_own, &Found { entries, names, next })))
}

pub(super) async fn receipt(broker: Shared, it: Session, Id(id): Id<RunId>) -> Page<Response> {
    Ok(download(
        &format!("{id}.receipt.json"),
        crate::server::audit::receipt_body(&broker, &it.user, &id).await?,
    ))
}

pub(super) async fn evidence(
    broker: Shared,
    it: Session,
    Id(digest): Id<Digest>,
) -> Page<Response> {
    Ok(download(
        &format!("evidence-{:.16}.cbor", digest.to_hex()),
        artifact(broker, it.user, Id(digest)).await?,
    ))
}

pub(super) async fn authority(
    broker: Shared,
    it: Session,
    Parameters(page): Parameters<From<StandingId>>,
) -> Page {
    let user = &it.user;
    let mut connections = match broker.state.bundles.in_force(&user.account.tenant).await? {
        Some(_) => broker.admin.secrets.list_secrets(user).await?.secrets,
        None => Vec::new(),
    };
    connections.retain(|it| {
        matches!(it.kind, SecretKind::Connection | SecretKind::Session)
            && it.state != SecretState::Missing
    });
    let standing = broker
        .execution
        .standing
        .standing_of(&user.account.tenant, Some(&user.person), page.from.as_ref())
        .await?;
    let runs = broker.execution.views.own_runs(user, RECENT_RUNS).await?;
    Ok(Html(surety_console::authority(&it.viewer, &connections, &standing, &runs)))
}

pub(super) async fn workloads(broker: Shared, it: Session) -> Page {
    let shown = broker.audit.search.workloads(&it.user).await?;
    Ok(Html(surety_console::workloads(
        &it.viewer,
        &shown,
        &broker.admin.revoker.list_revocations(&it.user, None).await?.revocations,
    )))
}

pub(super) async fn ledger(
    broker: Shared,
    it: Session,
    Parameters(mut fields): Parameters<BTreeMap<String, String>>,
) -> Page {
    it.user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "reading the ledger")?;
    fields.retain(|_, value| !value.trim().is_empty());
    let found = search(&broker, &it.user, &fields).await.map_err(Refusal::from);
    Ok(Html(surety_console::ledger(&it.viewer, &fields, found.as_ref())))
}

pub(super) async fn agents(
    broker: Shared,
    it: Session,
    Parameters(mut fields): Parameters<BTreeMap<String, String>>,
) -> Page {
    fields.retain(|_, value| !value.trim().is_empty());
    let found = async {
        broker
            .admin
            .registry
            .registry(
                &it.user,
                &typed_query(fields.iter().map(|(name, value)| (name, value.trim().to_owned())))?,
            )
            .await
    };
    Ok(Html(surety_console::agents(
        &it.viewer,
        &fields,
        found.await.map_err(Refusal::from).as_ref(),
    )))
}

pub(super) async fn identity(
    broker: Shared,
    it: Session,
    Id(name): Id<AgentName>,
) -> Page<Response> {
    Ok(download(
        &format!("{name}.vc.jwt"),
        broker.admin.registry.identity_of(&it.user, &name).await?.credential,
    ))
}

pub(super) async fn items(
    broker: Shared,
    it: Session,
    Parameters(page): Parameters<From<EntryId>>,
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

pub(super) async fn report(broker: Shared, it: Session) -> Page {
    Ok(Html(surety_console::report(
        &it.viewer,
        &broker.audit.receipts.report_on_decisions(&it.user, None).await?,
    )))
}

fn typed_query<'a, T: DeserializeOwned>(
    typed: impl Iterator<Item = (&'a String, String)>,
) -> Result<T> {
    let text = serde_urlencoded::to_string(typed.collect::<Vec<_>>()).unwrap_or_default();
    Ok(serde_urlencoded::from_str(&text).map_err(|why| Refusal::new(Code::InvalidRequest, why))?)
}

async fn search(
    broker: &Broker,
    user: &SignedIn,
    fields: &BTreeMap<String, String>,
) -> Result<Found> {
    // A browser's field for a time gives minutes, and no zone.
    let typed = fields.iter().map(|(name, value)| match name.as_str() {
        "since" | "until" if value.len() == "2026-01-31T09:00".len() => {
            (name, format!("{value}:00Z"))
        }
        _ => (name, value.trim().to_owned()),
    });
    let mut query: LedgerQuery = typed_query(typed)?;
    (query.before, query.limit) = (query.before.or(Some(u64::MAX)), Some(50));
    let page = broker.audit.search.search(user, &query, Duration::ZERO).await?;
    let entries =
        page.entries.iter().map(Opened::of).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok(Found {
        names: broker.audit.search.names_in(&user.account.tenant, &entries).await?,
        entries,
        next: page.next,
    })
}

/// An agent may have chosen `name`, so only its plainest characters are kept.
fn download(name: &str, body: impl IntoResponse) -> Response {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-'), "_");
    (
        [
            (CONTENT_TYPE, "application/octet-stream"),
            (CONTENT_DISPOSITION, &format!("attachment; filename=\"{name}\"")),
        ],
        body,
    )
        .into_response()
}
