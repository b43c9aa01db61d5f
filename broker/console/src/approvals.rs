//! One approval or question.

use maud::{Markup, html};
use surety_base::{WaitId, excerpt};
use surety_ledger::{CallOutcome, CallRecord};
use surety_protocol::authority::delegation::{Delegation, Grantee};
use surety_protocol::{CallState, Need, Part, Wait, WaitKind, WaitStatus};

use crate::briefing::marks;
use crate::pieces::{allowance, badge, digest, facts, lines, prose, run_link, trust};
use crate::{Briefing, Grounds, Viewer, paths};

pub struct WaitContext {
    /// The text of each policy that asks for it.
    pub rules: Vec<String>,
    pub delegation: Delegation,
    pub briefing: Briefing,
    /// The call that an amendment made of it, once that has been decided.
    pub changed: Option<Briefing>,
    pub grounds: Option<Grounds>,
    pub asked: Option<Asked>,
    /// What has come of the call so far.
    pub call: Option<CallRecord>,
    pub part: Part,
    pub sees_run: bool,
}

/// The run's input, by who wrote it.
pub enum Asked {
    ByTheUser(Vec<String>),
    ByAnAgent(Vec<String>),
    Unattended(Vec<String>),
    /// The agent is behind a gateway.
    Outside,
}

pub fn approval(viewer: &Viewer, wait: &Wait, context: &WaitContext) -> String {
    let WaitContext { briefing, grounds, .. } = context;
    let (title, is_pending) =
        (excerpt(briefing.title(wait), 100), wait.status == WaitStatus::Pending);
    let waits = context.call.as_ref().map_or(&[][..], |it| &it.waits);
    let place = waits.iter().position(|it| *it == wait.id);
    let (earlier, later) = place.map_or((None, None), |at| {
        (at.checked_sub(1).and_then(|it| waits.get(it)), waits.get(at + 1))
    });
    viewer.page(paths::INBOX, &title, &html! {
        h1 { (title) " " (state(wait, context.call.as_ref())) " " (marks(wait)) }
        p.sentence { (briefing.sentence(wait)) }
        @if !is_pending { (ending(wait, context, later)) }
        @if let Some(grounds) = grounds.as_ref().filter(|_| is_pending) { (grounds.warning()) }
        div.columns {
            section.card {
                h2 { "Exactly these arguments" }
                (lines(&wait.preview))
                small {
                    @if let Some(earlier) = earlier { "This follows " a href=(paths::with(paths::APPROVAL, earlier)) { "an earlier approval" } ", where an approver may have changed them. Otherwise the" }
                    @else { "The" }
                    " agent wrote them, so any text in them may be a model's."
                }
                @if let Some(asked) = &context.asked { (request(asked)) }
                @if let Some(grounds) = grounds { (grounds.sections(viewer, !briefing.resources.is_empty())) }
                @if let Some(score) = &wait.score {
                    h2 { "Why it scores " (score.value) }
                    dl { @for (name, value) in &score.factors { dt { (name) } dd { meter value=(value) optimum="0" low="0.3" high="0.7" aria-label=(name) {} " " (value) } } }
                }
                @for note in &wait.notes {
                    p.note.void[note.void] { bdi { b { (note.by) } } " " (note.act_in_words()) " · " (viewer.time(note.at)) @if let Some(text) = &note.text { q { (text) } } }
                }
                @if is_pending { (answers(viewer, wait, context)) }
            }
            section.card { h2 { "Why, and on whose authority" } (authority(viewer, wait, context)) }
        }
    })
}

/// A used approval shows what came of its call.
fn state(wait: &Wait, call: Option<&CallRecord>) -> Markup {
    match call.filter(|_| wait.status == WaitStatus::Used) {
        Some(call) => badge(call.outcome),
        None => badge(wait.status),
    }
}

fn ending(
    wait: &Wait,
    WaitContext { call, changed, .. }: &WaitContext,
    later: Option<&WaitId>,
) -> Markup {
    let deciders = wait.notes.iter().filter(|it| {
        !it.void && it.act != "ask" && (it.act != "answer" || wait.kind != WaitKind::Approval)
    });
    let goes_on = matches!(
        wait.status,
        WaitStatus::Approved | WaitStatus::Used | WaitStatus::Amended | WaitStatus::Withdrawn
    );
    html! {
        p.card role="status" {
            @for note in deciders { bdi { b { (note.by) } } " " (note.act_in_words()) ". " }
            @match wait.status {
                WaitStatus::Expired => "Its time ran out. ",
                WaitStatus::Withdrawn => "It was withdrawn, since its run ended or what it rested on changed. ",
                _ => {},
            }
            @if let Some(changed) = changed { b { "The call below was not made." } " In its place came a call" (changed.object()) ". " }
            @if let Some(later) = later { "That needed " a href=(paths::with(paths::APPROVAL, later)) { "a new approval" } "." }
            @else if let Some(call) = call.as_ref().filter(|_| goes_on && wait.kind == WaitKind::Approval) { (outcome(call)) }
        }
    }
}

fn outcome(call: &CallRecord) -> String {
    let status = call.status.map(|it| format!(", with status {it}")).unwrap_or_default();
    match call.outcome {
        CallOutcome::Call(CallState::Done) => "The call succeeded.".to_owned(),
        CallOutcome::Refused => format!("The service refused the call{status}, and did nothing."),
        CallOutcome::Failed => format!("The service answered with an error{status}."),
        CallOutcome::Call(CallState::Granted) => "The call is under way.".to_owned(),
        CallOutcome::Call(CallState::Unknown) => format!(
            "The call may or may not have taken effect{status}. Somebody must check at the service."
        ),
        CallOutcome::Call(CallState::Unsent) => "The call took no effect.".to_owned(),
        CallOutcome::Denied => {
            "The call was denied when it was decided again, and was not made.".to_owned()
        }
        CallOutcome::Delegated => "The sub-agent was started.".to_owned(),
        _ => "The call has not been made so far.".to_owned(),
    }
}

pub(crate) fn request(asked: &Asked) -> Markup {
    match asked {
        Asked::ByTheUser(input) => html! { h2 { "What the user asked for" } (lines(input)) },
        Asked::ByAnAgent(input) => {
            html! { h2 { "What another agent asked for" } (lines(input)) small { "That agent wrote this, so it may be a model's." } }
        }
        Asked::Unattended(input) => {
            html! { h2 { "What a schedule or an event asked for" } (lines(input)) }
        }
        Asked::Outside => {
            html! { small { "The agent runs outside Surety, so what the user asked of it is not known." } }
        }
    }
}

fn authority(viewer: &Viewer, wait: &Wait, context: &WaitContext) -> Markup {
    let needs = html! {
        @if wait.needs.is_empty() { "A person's " (wait.kind) } @else { (prose(&Need::describe(&wait.needs))) }
        @if wait.missing > 0 && wait.status == WaitStatus::Pending { small { (wait.missing) " still missing" } }
    };
    facts(&[
        (
            "Purpose",
            html! { (context.briefing.purpose.as_deref().unwrap_or_default()) small { code { (wait.purpose) } } },
        ),
        ("Capability", html! { code { (wait.capability) } }),
        ("Needs", needs),
        (
            "Rules",
            html! { (wait.rules.join(", ")) @for rule in &context.rules { details { summary { "Read the policy" } pre { (rule) } } } },
        ),
        ("Chain", chain(viewer, wait, &context.delegation)),
        ("Definition", digest(wait.digest)),
        ("Machine", trust(&wait.attestation, wait.assurance)),
        (
            "Run",
            html! { @if context.sees_run { (run_link(&wait.run)) } @else { (wait.run) } ", step " (wait.step) },
        ),
        ("Until", viewer.time(wait.expires)),
    ])
}

fn chain(viewer: &Viewer, wait: &Wait, delegation: &Delegation) -> Markup {
    html! {
        ol.chain {
            li { bdi { (wait.user) } }
            @for edge in delegation.edges() {
                li {
                    @match &edge.to {
                        Grantee::Run { agent, .. } => { "The agent " code { (agent) } },
                        Grantee::Standing { id, .. } => { "The standing delegation " code { (id) } },
                    }
                    div.allowance { (allowance(viewer, &edge.authority)) }
                }
            }
        }
    }
}

fn answers(viewer: &Viewer, wait: &Wait, WaitContext { part, .. }: &WaitContext) -> Markup {
    let (here, notice) =
        (paths::with(paths::APPROVAL, &wait.id), |text: &str| html! { p.empty { (text) } });
    let (label, buttons): (_, &[_]) = match (wait.kind, part) {
        (WaitKind::Entitlements, _) => {
            return notice("The run goes on once its user signs in again.");
        }
        (_, Part::HasVoted) => return notice("You have approved. It needs another person too."),
        (_, Part::Waits) => {
            return notice("You brought this call about, so somebody else decides.");
        }
        (_, Part::Watches) => return notice("This is for somebody else to decide or answer."),
        (WaitKind::Approval, Part::Decides) => (
            Some("Comment or question"),
            &[("approve", "Approve"), ("reject", "Reject"), ("ask", "Ask the user")],
        ),
        (WaitKind::Approval, _) => (Some("Your answer"), &[("answer", "Answer")]),
        (WaitKind::Review, _) => {
            (Some("Comment, which the agent gets"), &[("accept", "Accept"), ("decline", "Decline")])
        }
        (WaitKind::Takeover, _) => (None, &[("accept", "I have done it"), ("decline", "Decline")]),
        _ => (
            Some("Your answer, which the agent gets"),
            &[("answer", "Answer"), ("decline", "Decline")],
        ),
    };
    let approves = wait.kind == WaitKind::Approval && *part == Part::Decides;
    let needs_sign_in = approves
        && wait.needs.iter().any(|need| !need.sign_in.is_empty() || need.sign_in_seconds.is_some());
    let afresh = paths::query(
        &paths::with(paths::SIGN_IN, &viewer.account.issuer),
        &[("afresh", "true"), ("then", &here)],
    );
    let (text, amended) = (viewer.typed("text"), viewer.typed("arguments"));
    html! {
        (viewer.form(&here, &html! {
            @if let Some(label) = label { label { (label) textarea name="text" rows="2" { (text.unwrap_or_default()) } } }
            div.buttons {
                @for (index, (act, name)) in buttons.iter().enumerate() {
                    button.primary[index == 0].danger[matches!(*act, "reject" | "decline")] name="act" value=(act) { (name) }
                }
            }
            @if needs_sign_in { small { "This asks for a strong or recent sign-in. " a href=(afresh) { "Sign in again" } } }
        }))
        @if approves {
            details.amend open[amended.is_some()] {
                summary { "Change the arguments" }
                (viewer.form(&here, &html! {
                    label { "Arguments, as JSON" textarea.code name="arguments" rows="6" spellcheck="false" { (amended.map_or_else(|| format!("{:#}", wait.arguments), str::to_owned)) } }
                    small { "The changed call is decided afresh. It is made at once if no rule asks for an approval, and otherwise somebody else must approve it." }
                    div.buttons { button name="act" value="amend" { "Send the changed call" } }
                }))
            }
        }
    }
}
