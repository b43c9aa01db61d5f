//! Searching approvals and questions, and the page and the form of one.

use axum::response::{Html, IntoResponse, Redirect, Response as Reply};
use serde::Deserialize;
use serde_json::json;
use surety_base::{Code, Refusal, WaitId, excerpt};
use surety_console::{Asked, Fields, Listed, WaitContext, WaitResults, paths};
use surety_protocol::agent::chat::Chat;
use surety_protocol::canonical::{StrictJson, parse_exact};
use surety_protocol::{Answer, Part, Response, WaitKind, WaitQuery, WaitStatus, preview};
use surety_store::{NoteAct, StoredRun};

use super::briefing::{briefing, grounds};
use super::session::{Posted, Session};
use super::{Page, forms};
use crate::Broker;
use crate::audit::search::waits::FoundWait;
use crate::execution::waits::part_of;
use crate::failure::{Result, refuse};
use crate::server::extract::{Id, Parameters};
use crate::server::routes::Shared;

const MOST_INPUT_LINES: usize = 30;

pub(super) async fn search(
    broker: Shared,
    it: Session,
    Parameters(typed): Parameters<Fields>,
) -> Page {
    let typed = forms::tidied(typed);
    let found = find(&broker, &it, &typed).await.map_err(Refusal::from);
    Ok(Html(surety_console::waits(&it.viewer, &typed, found.as_ref())))
}

async fn find(
    broker: &Broker,
    Session { user, viewer }: &Session,
    typed: &Fields,
) -> Result<WaitResults> {
    let query: WaitQuery = forms::parse_search(typed, &viewer.zone)?;
    let mut waits = broker.audit.search.waits(user, WaitKind::ALL, &query).await?;
    waits.parts =
        match typed.get("part").map(|it| it.parse()).transpose().map_err(forms::invalid)? {
            None => &[],
            Some(Part::Decides) => &[Part::Decides],
            Some(Part::Answers) => &[Part::Answers],
            Some(_) => &[Part::Waits, Part::HasVoted],
        };
    let (page, id) = (waits.page(&query).await?, |(_, wait): FoundWait| wait.id().clone());
    let waits = listed(broker, page.rows).await?;
    Ok(WaitResults {
        waits,
        count: page.count,
        previous: page.previous.map(id),
        next: page.next.map(id),
    })
}

pub(super) async fn listed(broker: &Broker, waits: Vec<FoundWait>) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for (run, stored) in waits {
        let bundle = broker.state.bundles.installed(&run.tenant).await?;
        let briefing = briefing(&bundle.rules, &stored.input, &stored.input.action);
        let outcome = match stored.status {
            WaitStatus::Used => broker.execution.views.outcome_after(&run, &stored).await?,
            _ => None,
        };
        listed.push(Listed {
            outcome,
            briefing,
            wait: broker.execution.views.describe_wait(&run, stored).await?,
        });
    }
    Ok(listed)
}

#[derive(Deserialize)]
pub(super) struct Arrival {
    /// Its form was sent after the session had ended.
    #[serde(default)]
    unsent: bool,
}

pub(super) async fn approval(
    broker: Shared,
    mut it: Session,
    Id(id): Id<WaitId>,
    Parameters(arrival): Parameters<Arrival>,
) -> Page {
    let why = "your session had ended, so nothing was approved, rejected or sent: do it again";
    it.viewer.refused =
        arrival.unsent.then(|| (Refusal::new(Code::NotSignedIn, why), Fields::new()));
    draw(&broker, it, &id).await
}

async fn draw(broker: &Broker, Session { user, mut viewer }: Session, id: &WaitId) -> Page {
    let user = &user;
    let views = &broker.execution.views;
    let (run, stored) = views.visible_wait(user, id).await?;
    let (input, bundle) =
        (stored.input.clone(), broker.state.bundles.installed(&run.tenant).await?);
    let part = part_of(user, &run, &stored);
    let is_an_approver = stored.kind == WaitKind::Approval
        && user.has_any_of(&stored.roles)
        && !user.is(&run.spec.user.person);
    let sees_grounds = is_an_approver || user.sees_all();
    let compared = sees_grounds.then_some(&input.action);
    let history =
        broker.audit.search.history(&run.tenant, (run.id.clone(), stored.step), compared).await?;
    if let Some((why, _)) = viewer.refused.as_mut().filter(|_| stored.status != WaitStatus::Pending)
    {
        why.message = "what you sent changed nothing, since this was no longer pending".to_owned();
    }
    let wait = views.describe_wait(&run, stored).await?;
    let rules = wait.rules.iter().filter(|_| bundle.version() == wait.policy_version);
    let sees_run = views.visible_run(user, &wait.run).await.is_ok();
    let changed = history
        .own
        .as_ref()
        .and_then(|it| it.action.as_ref())
        .filter(|it| it.digest != input.action.digest);
    let context = WaitContext {
        rules: rules.filter_map(|rule| bundle.rules.quote(rule)).collect(),
        briefing: briefing(&bundle.rules, &input, &input.action),
        changed: changed.map(|it| briefing(&bundle.rules, &input, it)),
        grounds: sees_grounds.then(|| grounds(&bundle.rules, &input, &history)),
        asked: match (is_an_approver || sees_run) && !run.state.forgotten {
            true => Some(asked(broker, &run).await?),
            false => None,
        },
        delegation: input.delegation,
        call: history.own,
        sees_run,
        part,
    };
    Ok(Html(surety_console::approval(&viewer, &wait, &context)))
}

pub(super) async fn asked(broker: &Broker, run: &StoredRun) -> Result<Asked> {
    if run.spec.gateway_call.is_some() {
        return Ok(Asked::Outside);
    }
    let input = broker.execution.views.input_of(run).await?;
    let lines = match serde_json::from_str::<Chat>(&input).ok().filter(|_| run.spec.mode.continues)
    {
        // The agent's answers are left out, since they are not the user's words. The latest comes first.
        Some(Chat { history, input }) => {
            let earlier = history.into_iter().rev().map(|it| json!({"earlier": it.input}));
            [json!({"input": input})]
                .into_iter()
                .chain(earlier)
                .flat_map(|it| preview(&it))
                .collect()
        }
        None => preview(&json!({"input": parse_exact(&input).unwrap_or(input.into())})),
    };
    let mut shown: Vec<_> =
        lines.iter().take(MOST_INPUT_LINES).map(|line| excerpt(line, 2000)).collect();
    shown.extend(
        (lines.len() > shown.len()).then(|| format!("… and {} more", lines.len() - shown.len())),
    );
    Ok(match &run.spec.delegation {
        Some(it) if it.parent().is_some() => Asked::ByAnAgent(shown),
        Some(it) if it.standing().is_some() => Asked::Unattended(shown),
        _ => Asked::ByTheUser(shown),
    })
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Act {
    Approve,
    Reject,
    Ask,
    Amend,
    Answer,
    Accept,
    Decline,
}

#[derive(Deserialize)]
struct Form {
    act: Act,
    text: Option<String>,
    arguments: Option<String>,
}

pub(super) async fn respond(
    broker: Shared,
    Id(id): Id<WaitId>,
    Posted(session, typed): Posted,
) -> Page<Reply> {
    let form = forms::parse(&typed)?;
    let attempt = match is_done_already(&broker, &session, &id, &form).await? {
        true => Ok(()),
        false => act(&broker, &session, &id, &form).await.map_err(Refusal::from),
    };
    let problem = match attempt {
        // The first tap may have committed meanwhile.
        Err(why) if !is_done_already(&broker, &session, &id, &form).await? => why,
        _ => return Ok(Redirect::to(&paths::with(paths::APPROVAL, &id)).into_response()),
    };
    forms::again(session, problem, typed, |it| draw(&broker, it, &id)).await
}

async fn act(
    broker: &Broker,
    Session { user, .. }: &Session,
    id: &WaitId,
    form: &Form,
) -> Result<()> {
    let (waits, text) = (&broker.execution.waits, form.text.clone());
    let answer = async |value: Option<String>, accept| {
        let (mut answer, run) =
            (Answer::default(), broker.execution.views.show_wait(user, id).await?.run);
        (answer.wait, answer.value, answer.accept) =
            (Some(id.clone()), value.map(Into::into), accept);
        waits.answer(user, &run, &answer).await
    };
    let response = match (form.act, text) {
        (Act::Approve, comment) => Response::approve(comment),
        (Act::Reject, comment) => Response::reject(comment),
        (Act::Ask, Some(question)) => Response::ask(question),
        (Act::Ask, None) => return refuse(Code::InvalidRequest, "write your question in the box"),
        (Act::Answer, None) => return refuse(Code::InvalidRequest, "write your answer in the box"),
        (Act::Amend, _) => {
            let arguments = StrictJson::canonical(form.arguments.as_deref().unwrap_or_default());
            let unreadable = |why| {
                Refusal::new(
                    Code::InvalidArguments,
                    format!("the arguments are not usable JSON: {why}"),
                )
            };
            Response::amend(arguments.map_err(unreadable)?.value().clone())
        }
        (Act::Answer, text) => return answer(text, None).await.map(drop),
        (Act::Accept, text) => return answer(text, Some(true)).await.map(drop),
        (Act::Decline, text) => {
            let takes_a_comment =
                broker.execution.views.show_wait(user, id).await?.kind == WaitKind::Review;
            return answer(text.filter(|_| takes_a_comment), Some(false)).await.map(drop);
        }
    };
    waits.respond(user, id, &response).await.map(drop)
}

/// After a double tap, the first has done what the second asks for.
async fn is_done_already(
    broker: &Broker,
    Session { user, .. }: &Session,
    id: &WaitId,
    form: &Form,
) -> Result<bool> {
    let (run, wait) = broker.execution.views.visible_wait(user, id).await?;
    let own =
        wait.notes.iter().rfind(|note| user.is(&note.by)).map(|note| (note.act, note.accepted));
    let last = wait
        .notes
        .last()
        .filter(|note| user.is(&note.by) && note.text.is_some() && note.text == form.text);
    Ok(match (form.act, own, wait.status) {
        (Act::Ask, Some((NoteAct::Ask, _)), _)
        | (Act::Answer, Some((NoteAct::Answer, _)), WaitStatus::Pending) => last.is_some(),
        (Act::Approve, _, WaitStatus::Pending | WaitStatus::Approved | WaitStatus::Used) => {
            wait.kind == WaitKind::Approval && part_of(user, &run, &wait) == Part::HasVoted
        }
        (Act::Reject, Some((NoteAct::Reject, _)), _)
        | (Act::Amend, Some((NoteAct::Amend, _)), _)
        | (Act::Answer, Some((NoteAct::Answer, None)), WaitStatus::Answered)
        | (Act::Accept, Some((NoteAct::Answer, Some(true))), _)
        | (Act::Decline, Some((NoteAct::Answer, Some(false))), _) => true,
        _ => false,
    })
}
