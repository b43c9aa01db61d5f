//! An entry in plain words. They hold no reply, and so no fact that was looked up.

use std::collections::BTreeSet;

use surety_base::{Assurance, PersonId, Refusal, excerpt};
use surety_protocol::api::admin::Difference;
use surety_protocol::api::item::ItemAct;
use surety_protocol::authority::Authority;
use surety_protocol::runtime::call::Outcome;
use surety_protocol::runtime::claim::Ending;
use surety_protocol::{Response, preview};

use crate::{CallRef, Event, Exemption, ForgottenCall, Names, Opened, Private};

const MAX_QUOTED_CHARS: usize = 300;
const MAX_PREVIEWED_BYTES: usize = 16 << 10;

impl Opened {
    pub fn tell(&self, names: &Names) -> String {
        let who = |person: &PersonId| {
            names.get(person).map_or(person.to_string(), |subject| format!("{subject:?}"))
        };
        let by = |person: &Option<PersonId>| person.as_ref().map_or("The broker".to_owned(), who);
        let action = |call| self.action(call);
        match &self.entry.event {
            Event::Installation { by, changes, asked_by, exempt, .. } => {
                let released = changes.iter().filter_map(|change| match change {
                    Difference::Released { agent, digest } => {
                        Some(format!(", and released `{agent}` as {digest}"))
                    }
                    _ => None,
                });
                let proposers: BTreeSet<_> = asked_by.values().map(who).collect();
                let review = match exempt {
                    None if !proposers.is_empty() => {
                        format!(
                            " They reviewed what {} had proposed.",
                            Vec::from_iter(proposers).join(" and ")
                        )
                    }
                    None | Some(Exemption::First) => String::new(),
                    Some(Exemption::Narrows) => {
                        " It widened no authority, so nobody reviewed it.".to_owned()
                    }
                    Some(Exemption::NotHighRisk) => {
                        " NOBODY REVIEWED IT: the broker asked that only for high-risk changes."
                            .to_owned()
                    }
                    Some(Exemption::ReviewOff) => {
                        " NOBODY REVIEWED IT: change review was turned off.".to_owned()
                    }
                };
                format!(
                    "{} installed the project{}.{review}",
                    who(by),
                    released.collect::<String>()
                )
            }
            Event::LiftRequest { by, revocation, .. } => {
                format!("{} asked a second person to lift the revocation {revocation}.", who(by))
            }
            Event::ChangeRejection { by, proposal } => {
                format!("{} rejected the change {proposal}.", who(by))
            }
            Event::ReleaseRequest { by, .. } => {
                format!("{} asked for a change that needs a second person.", who(by))
            }
            Event::Attestation { trust, profile, .. } => format!(
                "A {}{} machine with the measurement {:.16}… met the profile `{profile}`.{}",
                if trust.simulated { "SIMULATED " } else { "" },
                trust.platform,
                trust.measurement,
                if trust.host_trusted { " This does not rule out its host." } else { "" },
            ),
            Event::AttestationRefused { reason, .. } => {
                format!("A machine was refused: {}.", said(reason))
            }
            Event::Delegation { by, agent, assurance, refused, .. } => {
                let to = if *assurance == Assurance::Gateway {
                    format!("`{agent}`, for an outside agent")
                } else {
                    format!("`{agent}`")
                };
                match (refused, &self.private) {
                    (Some(code), _) => format!("{} could not delegate to {to}: {code}.", who(by)),
                    (_, Some(Private::Delegation { delegation: Some(it), request, .. })) => {
                        let within = request
                            .conversation
                            .as_ref()
                            .map(|id| format!(" in the conversation `{id}`"))
                            .unwrap_or_default();
                        let giver = it
                            .parent()
                            .map_or(who(by), |parent| format!("For {}, the run {parent}", who(by)));
                        format!(
                            "{giver} delegated to {to}{within}, for the purpose `{}`: {}.",
                            it.purpose,
                            describe(&it.own.authority)
                        )
                    }
                    _ => format!("{} delegated to {to}.", who(by)),
                }
            }
            Event::Grant { call, rules, risk, approval, credential, .. } => format!(
                "{} was allowed by {}{}, at risk {risk}, with a credential of the kind `{}`.",
                action(call),
                quoted(rules),
                self.approvers(approval.is_some(), &who),
                credential.provider,
            ),
            Event::Handoff { call, rules, approval, child, .. } => {
                format!(
                    "{} was allowed by {}{}, and started the run {child}.",
                    action(call),
                    quoted(rules),
                    self.approvers(approval.is_some(), &who)
                )
            }
            Event::Access { call, rules, approval, of, act, found, withheld, .. } => {
                let result = match (act, found, withheld) {
                    (ItemAct::Write, ..) => format!("kept the {of} {}", self.entry.id),
                    (_, Some(item), Some(why)) => format!("the {of} {item} was withheld: {why}"),
                    (_, Some(item), None) => format!("read the {of} {item}"),
                    _ => format!("found no {of}"),
                };
                format!(
                    "{} was allowed by {}{}, and {result}.",
                    action(call),
                    quoted(rules),
                    self.approvers(approval.is_some(), &who)
                )
            }
            Event::Download { by, item } => format!("{} downloaded {item}.", who(by)),
            Event::Preflight { call, answer, .. } => {
                format!("{} was only asked about, and the answer was `{answer}`.", action(call))
            }
            Event::Lease { call, provider, .. } => {
                format!("{}: the provider `{provider}` was asked for a credential.", step(call))
            }
            Event::NoCredential { call, reason, .. } => {
                format!("{} got no credential: {reason}.", step(call))
            }
            Event::Regrant { call, .. } => format!("{} got a further credential.", step(call)),
            Event::LeaseEnd { service, forgotten_by: None, .. } => {
                format!("A credential for `{service}` was taken back.")
            }
            Event::LeaseEnd { service, forgotten_by, .. } => {
                format!("{} gave up on taking back a credential for `{service}`.", by(forgotten_by))
            }
            Event::Wait { call, waits_for, .. } => {
                format!("{} began to wait for a person: {waits_for}.", action(call))
            }
            Event::WaitChange { by: Some(person), status, .. } => {
                format!("{} The request is {status}.", self.response(&who(person)))
            }
            Event::WaitChange { status, .. } => {
                format!("The approval or question is now {status}.")
            }
            Event::Denial { call, reason, .. } => match self.refusal() {
                Some(why) => format!("{} was refused: {}.", action(call), said(why)),
                _ => format!("{} was refused: {reason}.", action(call)),
            },
            Event::Outcome { call, state, late, error, .. } => {
                let answer = match &self.private {
                    Some(Private::Outcome(Outcome::ErrorReply { status, .. })) => {
                        format!("the service answered {status}, with an error")
                    }
                    Some(Private::Outcome(outcome)) if let Some(status) = outcome.status() => {
                        format!("the service answered {status}")
                    }
                    _ if let Some(code) = error => format!("it ended with `{code}`"),
                    _ => format!("its outcome is `{state}`"),
                };
                format!(
                    "{}: {answer}{}.",
                    step(call),
                    if *late { ", which was reported late" } else { "" }
                )
            }
            Event::Resolution { call, by, state, .. } => {
                format!("{}: {} settled its outcome as `{state}`.", step(call), who(by))
            }
            Event::Handback { status, .. } => {
                let handback = match &self.private {
                    Some(Private::Handback(signed)) => Some(&signed.handback),
                    _ => None,
                };
                let inexact = handback.iter().flat_map(|it| &it.inexact_steps).map(|step| {
                    format!(" At step {step} the resumed program asked its model something else, and got the recorded reply.")
                });
                let given = match handback.is_some_and(|it| it.ending == Ending::Suspended) {
                    true => "set the run aside".to_owned(),
                    false => format!("gave the run back as `{status}`"),
                };
                format!(
                    "The runtime {given}, and signed its journal.{}",
                    inexact.collect::<String>()
                )
            }
            Event::Stop { by: person, reason } => match &self.private {
                Some(Private::Reason(words)) => format!(
                    "{} stopped the run: {reason}, {:?}.",
                    by(person),
                    excerpt(words, MAX_QUOTED_CHARS)
                ),
                _ => format!("{} stopped the run: {reason}.", by(person)),
            },
            Event::Alert { alert } => format!(
                "An alert was raised: {}.",
                alert.code.as_ref().map_or("a policy asks for one", |code| code.as_str())
            ),
            Event::Standing { standing, by, agent, expires, .. } => format!(
                "{} gave `{agent}` the standing delegation {standing}, until {expires}.",
                who(by)
            ),
            Event::Entitlements { person, roles, .. } => {
                format!("The roles of {} are now {}.", who(person), quoted(roles))
            }
            Event::Revocation { revocation, by: person, asked_by } => {
                let act = if revocation.lifted.is_some() {
                    "lifted the revocation of"
                } else {
                    "revoked"
                };
                format!(
                    "{} {act} {}{}.",
                    by(person),
                    format!("{} {}", revocation.scope, revocation.target).trim_end(),
                    asked_by
                        .as_ref()
                        .map(|it| format!(", as {} had proposed", who(it)))
                        .unwrap_or_default()
                )
            }
            Event::Secret { service, secret, by: person, state, .. } => {
                format!("{} changed the {secret} of `{service}`, which is now {state}.", by(person))
            }
            Event::Recovery { .. } => {
                "The broker was recovered, which ended all authority.".to_owned()
            }
            Event::KeyRotation { .. } => "The broker's keys were changed.".to_owned(),
            Event::Hold { by, person, lifted, .. } => {
                format!(
                    "{} {} a legal hold on {}.",
                    who(by),
                    if *lifted { "lifted" } else { "placed" },
                    person.as_ref().map_or("everyone".to_owned(), who)
                )
            }
            Event::Erasure { by: person, .. } => format!("{} erased the run's data.", by(person)),
            Event::Forgetting { item, .. } => {
                format!(
                    "The user forgot {item}, which erased the run's data but for its actions.{}",
                    self.forgotten_calls()
                )
            }
            Event::ReasonErasure { parts } => format!("{parts} reasons were erased."),
            Event::LabelReset { by } => format!("{} reset their label at the gateways.", who(by)),
            Event::PersonErasure { by, person } => {
                format!("{} erased the name of {person}.", who(by))
            }
        }
    }

    fn forgotten_calls(&self) -> String {
        let Some(Private::Forgotten(calls)) = &self.private else { return String::new() };
        let describe = |it: &ForgottenCall| {
            let resources: String =
                it.resources.iter().map(|id| format!(" {:?}", id.as_str())).collect();
            format!(" Step {} asked for `{}`{resources}.", it.step, it.capability)
        };
        calls.iter().map(describe).collect()
    }

    fn action(&self, call: &CallRef) -> String {
        match (self.decision().map(|input| &input.action).or(self.stated.as_ref()), &self.private) {
            (Some(action), _) => {
                // Only its start is quoted, so a whole conversation is not worth spelling out.
                let arguments = match action.arguments.text() {
                    long if long.len() > MAX_PREVIEWED_BYTES => {
                        surety_base::visible(&excerpt(long, MAX_QUOTED_CHARS)).replace('\n', " ")
                    }
                    _ => preview(action.arguments.value()).join(", "),
                };
                let arguments = match arguments.is_empty() {
                    true => arguments,
                    false => format!(" ({})", excerpt(&arguments, MAX_QUOTED_CHARS)),
                };
                format!("{}, `{}`{arguments},", step(call), action.capability)
            }
            (_, Some(Private::Unreadable { capability, .. })) => {
                format!("{}, {:?},", step(call), excerpt(capability, 100))
            }
            _ => step(call),
        }
    }

    fn approvers(&self, was_used: bool, who: &impl Fn(&PersonId) -> String) -> String {
        let votes = self
            .decision()
            .filter(|_| was_used)
            .and_then(|input| input.approval.as_ref())
            .into_iter()
            .flat_map(|it| &it.votes);
        votes
            .map(|vote| {
                format!(" and approved by {} as {}", who(&vote.person), quoted(&vote.roles))
            })
            .collect()
    }

    fn response(&self, who: &str) -> String {
        let (act, words) = match &self.private {
            Some(Private::Response { response, .. }) => match response {
                Response::Approve { comment, .. } => ("approved", comment.as_ref()),
                Response::Reject { comment, .. } => ("rejected it", comment.as_ref()),
                Response::Ask { question, .. } => ("asked", Some(question)),
                _ => ("amended the arguments", None),
            },
            Some(_) => ("answered", None),
            None => ("responded", None),
        };
        format!(
            "{who} {act}{}.",
            words
                .map(|words| format!(": {:?}", excerpt(words, MAX_QUOTED_CHARS)))
                .unwrap_or_default()
        )
    }
}

/// What it may call and touch, and its limits.
fn describe(authority: &Authority) -> String {
    let limits = authority.limits.iter().map(|(name, most)| format!(", `{name}` up to {most}"));
    format!(
        "{} on {}{}, until {}",
        quoted(&authority.capabilities),
        quoted(&authority.resources),
        limits.collect::<String>(),
        authority.expires
    )
}

fn step(call: &CallRef) -> String {
    match &call.fact {
        Some(fact) => format!("The lookup of `{fact}` for step {}", call.step),
        None => format!("Step {}", call.step),
    }
}

fn said(reason: &Refusal) -> String {
    excerpt(&reason.to_string(), MAX_QUOTED_CHARS).replace('\n', "\\n")
}

fn quoted(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| format!("`{item}`")).collect();
    if items.is_empty() { "nothing".to_owned() } else { items.join(", ") }
}
