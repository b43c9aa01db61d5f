//! Searching runs, and the page and the forms of one.

use std::collections::BTreeMap;

use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;
use surety_base::{Layer, Refusal, RunId};
use surety_console::{Fields, Found, RunContext, paths};
use surety_protocol::canonical::StrictJson;
use surety_protocol::{CallState, Resolution};

use super::session::{Posted, Session};
use super::{Page, Start, download, forms};
use crate::Broker;
use crate::failure::Result;
use crate::server::audit::receipt_body;
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

pub(super) async fn search(
    broker: Shared,
    it: Session,
    Parameters(typed): Parameters<Fields>,
) -> Page {
    let typed = forms::tidied(typed);
    let found = async {
        broker
            .audit
            .search
            .list_runs(&it.user, &forms::parse_search(&typed, &it.viewer.zone)?)
            .await
    };
    Ok(Html(surety_console::runs(&it.viewer, &typed, found.await.map_err(Refusal::from).as_ref())))
}

pub(super) async fn run(
    broker: Shared,
    it: Session,
    Id(id): Id<RunId>,
    Parameters(page): Parameters<Start<u64>>,
) -> Page {
    draw(&broker, it, &id, page.from).await
}

async fn draw(
    broker: &Broker,
    Session { user, viewer }: Session,
    id: &RunId,
    from: Option<u64>,
) -> Page {
    let (views, search) = (&broker.execution.views, &broker.audit.search);
    let stored = views.visible_run(&user, id).await?;
    let (is_own, is_kept) = (stored.spec.user.person == user.person, !stored.state.forgotten);
    let (entries, next) = search.timeline(&user, id, from).await?;
    let (bundle, mut policies) =
        (broker.state.bundles.installed(&stored.tenant).await?, BTreeMap::new());
    // A policy of that name may have said something else under another bundle.
    for why in entries
        .iter()
        .filter(|it| it.entry.event.bundle() == Some(bundle.version()))
        .filter_map(|it| it.refusal())
    {
        let rule = why.rule.as_deref().filter(|_| why.layer == Some(Layer::Policy));
        policies.extend(rule.and_then(|rule| Some((rule.to_owned(), bundle.rules.quote(rule)?))));
    }
    let reads_transcript = is_kept && from.is_none() && (is_own || user.sees_all());
    let context = RunContext {
        may_settle: views.may_settle(&user, &stored).await?,
        asked: if is_kept && stored.spec.delegation.is_some() {
            Some(super::waits::asked(broker, &stored).await?)
        } else {
            None
        },
        actions: views.lasting_actions(&stored).await?,
        unknown: views.unknown_outcomes(&views.unsettled_below(&stored).await?).await?,
        transcript: if reads_transcript {
            Some(views.transcript(&user, id, 0).await?)
        } else {
            None
        },
        found: Found { names: search.names_in(&stored.tenant, &entries).await?, entries, next },
        is_own,
        policies,
    };
    Ok(Html(surety_console::run(&viewer, &views.describe(&stored).await?, &context)))
}

pub(super) async fn transcript(
    broker: Shared,
    it: Session,
    Id(id): Id<RunId>,
    Parameters(page): Parameters<Start<u32>>,
) -> Page {
    let page = broker.execution.views.transcript(&it.user, &id, page.from.unwrap_or(0)).await?;
    Ok(Html(surety_console::transcript(&it.viewer, &id, &page)))
}

pub(super) async fn receipt(broker: Shared, it: Session, Id(id): Id<RunId>) -> Page<Response> {
    Ok(download(&format!("{id}.receipt.json"), receipt_body(&broker, &it.user, &id).await?))
}

pub(super) async fn cancel(broker: Shared, Id(id): Id<RunId>, posted: Posted) -> Page<Response> {
    let Posted(session, typed) = &posted;
    let done = broker
        .execution
        .runs
        .cancel(&session.user, &id, typed.get("reason").map(String::as_str))
        .await;
    back_to_run(&broker, &id, posted, done.map(drop)).await
}

#[derive(Deserialize)]
struct Finding {
    step: u32,
    outcome: CallState,
    reply: Option<String>,
}

pub(super) async fn settle(broker: Shared, Id(id): Id<RunId>, posted: Posted) -> Page<Response> {
    let Posted(session, typed) = &posted;
    let settling = async {
        let Finding { step, outcome, reply } = forms::parse(typed)?;
        let resolution = match outcome {
            CallState::Unsent => Resolution::Unsent,
            CallState::Done => {
                let reply = StrictJson::canonical(reply.as_deref().unwrap_or("{}"));
                Resolution::done(
                    reply
                        .map_err(|why| {
                            forms::invalid(format!("the reply is not usable JSON: {why}"))
                        })?
                        .value()
                        .clone(),
                )
            }
            _ => return Err(forms::invalid("say whether the call took effect").into()),
        };
        broker
            .execution
            .outcomes
            .resolve(&session.user, &id, Some(step), &resolution)
            .await
            .map(drop)
    };
    let done = settling.await;
    back_to_run(&broker, &id, posted, done).await
}

async fn back_to_run(
    broker: &Broker,
    id: &RunId,
    Posted(session, typed): Posted,
    done: Result<()>,
) -> Page<Response> {
    match done {
        Ok(()) => Ok(Redirect::to(&paths::with(paths::RUN, id)).into_response()),
        Err(why) => forms::again(session, why, typed, |it| draw(broker, it, id, None)).await,
    }
}
