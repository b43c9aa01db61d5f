//! Workloads, and revoking.

use axum::response::{Html, IntoResponse, Redirect, Response};
use surety_base::{Code, Digest, Refusal, RevocationId};
use surety_console::{Fields, paths};
use surety_protocol::RevocationRequest;

use super::session::{Posted, Session};
use super::{Page, forms};
use crate::Broker;
use crate::admin::revocation::proposal_to_lift;
use crate::failure::Result;
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

pub(super) async fn workloads(broker: Shared, it: Session) -> Page {
    Ok(Html(surety_console::workloads(&it.viewer, &broker.audit.search.workloads(&it.user).await?)))
}

pub(super) async fn workload(broker: Shared, it: Session, Id(id): Id<Digest>) -> Page {
    Ok(Html(surety_console::workload(
        &it.viewer,
        &broker.audit.search.workload(&it.user, id).await?,
    )))
}

pub(super) async fn incidents(broker: Shared, it: Session) -> Page {
    let revoker = &broker.admin.revoker;
    let in_force = revoker.list_revocations(&it.user, None).await?.revocations;
    Ok(Html(surety_console::incidents(
        &it.viewer,
        &in_force,
        &revoker.past_revocations(&it.user).await?,
    )))
}

pub(super) async fn preview(
    broker: Shared,
    it: Session,
    Parameters(typed): Parameters<Fields>,
) -> Page<Response> {
    let typed = forms::tidied(typed);
    match draw_preview(&broker, &it, &typed).await {
        Err(why) if it.viewer.responds => {
            forms::again(it, why, typed, |it| incidents(broker, it)).await
        }
        page => Ok(page?.into_response()),
    }
}

async fn draw_preview(broker: &Broker, it: &Session, typed: &Fields) -> Result<Html<String>> {
    let request: RevocationRequest = forms::parse(typed)?;
    Ok(Html(surety_console::preview(
        &it.viewer,
        &request,
        &broker.admin.revoker.preview(&it.user, &request).await?,
    )))
}

pub(super) async fn revoke(broker: Shared, Posted(session, typed): Posted) -> Page<Response> {
    let next = match broker.admin.revoker.revoke(&session.user, &forms::parse(&typed)?).await {
        Ok(made) if session.viewer.responds => paths::with(paths::REVOCATION, &made.id),
        Ok(_) => paths::AUTHORITY.to_owned(),
        Err(why) => {
            return forms::again(session, why, typed.clone(), |it| async move {
                Ok(draw_preview(&broker, &it, &typed).await?)
            })
            .await;
        }
    };
    Ok(Redirect::to(&next).into_response())
}

pub(super) async fn revocation(broker: Shared, it: Session, Id(id): Id<RevocationId>) -> Page {
    Ok(Html(surety_console::revocation(
        &it.viewer,
        &broker.admin.revoker.aftermath(&it.user, &id).await?,
    )))
}

pub(super) async fn lift(
    broker: Shared,
    Id(id): Id<RevocationId>,
    Posted(session, typed): Posted,
) -> Page<Response> {
    let next = match broker.admin.revoker.lift(&session.user, &id).await.map_err(Refusal::from) {
        Ok(_) => paths::with(paths::REVOCATION, &id),
        Err(why) if why.code == Code::SecondPersonRequired => {
            paths::with(paths::CHANGE, &proposal_to_lift(&id))
        }
        Err(why) => {
            return forms::again(session, why, typed, |it| revocation(broker, it, Id(id))).await;
        }
    };
    Ok(Redirect::to(&next).into_response())
}
