//! The ledger, the overview, the report and the registry.

use std::time::Duration;

use axum::response::{Html, Response};
use surety_base::{AgentName, Digest, Refusal};
use surety_console::{Fields, LedgerResults};
use surety_ledger::Opened;
use surety_protocol::api::audit::LedgerQuery;

use super::session::Session;
use super::{Page, download, forms};
use crate::Broker;
use crate::failure::Result;
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE};
use crate::paging::end_page;
use crate::server::audit::artifact;
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

const PAGE: u32 = 50;

pub(super) async fn ledger(
    broker: Shared,
    it: Session,
    Parameters(typed): Parameters<Fields>,
) -> Page {
    it.user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "reading the ledger")?;
    let typed = forms::tidied(typed);
    let found = search(&broker, &it, &typed).await.map_err(Refusal::from);
    Ok(Html(surety_console::ledger(&it.viewer, &typed, found.as_ref())))
}

async fn search(
    broker: &Broker,
    Session { user, viewer }: &Session,
    typed: &Fields,
) -> Result<LedgerResults> {
    let mut query: LedgerQuery = forms::parse_search(typed, &viewer.zone)?;
    let (goes_to_newer, came_from) = (query.after.is_some(), query.after.or(query.before));
    (query.before, query.limit) =
        ((!goes_to_newer).then(|| came_from.unwrap_or(u64::MAX)), Some(PAGE + 1));
    let mut page = broker.audit.search.search(user, &query, Duration::ZERO).await?;
    let beyond = end_page(&mut page.entries, PAGE)
        .map(|last| last.position + u64::from(goes_to_newer))
        .or(page.next);
    let mut entries = Vec::new();
    for row in &page.entries {
        entries.push((Opened::of(row)?, page.parties(row).cloned()));
    }
    entries.sort_by_key(|(it, _)| std::cmp::Reverse(it.position));
    let (newer, older) = if goes_to_newer { (beyond, came_from) } else { (came_from, beyond) };
    Ok(LedgerResults { entries, names: page.names, newer, older })
}

pub(super) async fn overview(broker: Shared, it: Session) -> Page {
    Ok(Html(surety_console::overview(
        &it.viewer,
        &broker.audit.search.overview(&it.user, &it.viewer.zone).await?,
    )))
}

pub(super) async fn report(broker: Shared, it: Session) -> Page {
    Ok(Html(surety_console::report(
        &it.viewer,
        &broker.audit.receipts.report_on_decisions(&it.user, None).await?,
    )))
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

pub(super) async fn agents(
    broker: Shared,
    it: Session,
    Parameters(typed): Parameters<Fields>,
) -> Page {
    let typed = forms::tidied(typed);
    let found = async { broker.admin.registry.registry(&it.user, &forms::parse(&typed)?).await };
    Ok(Html(surety_console::agents(
        &it.viewer,
        &typed,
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
