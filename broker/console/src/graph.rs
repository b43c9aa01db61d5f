//! Each step's decision, drawn from the user to the tool.

use std::collections::BTreeMap;

use maud::{Markup, html};
use surety_base::excerpt;
use surety_ledger::{Event, Opened};
use surety_protocol::Run;
use surety_protocol::authority::delegation::Grantee;

use crate::pieces::{badge, prose};
use crate::{Found, RunContext, Viewer, paths};

struct Node {
    kind: &'static str,
    name: String,
    detail: String,
    link: Option<String>,
    /// `stop` where the call was refused, `pending` where it waits, and `unreached` after either.
    class: &'static str,
}

impl Node {
    fn new(
        kind: &'static str,
        name: impl ToString,
        detail: impl ToString,
        link: Option<String>,
    ) -> Self {
        Self { kind, name: name.to_string(), detail: detail.to_string(), link, class: "passed" }
    }
}

pub(crate) fn decisions(
    viewer: &Viewer,
    run: &Run,
    RunContext { found, policies, .. }: &RunContext,
) -> Markup {
    // A refusal has no decision if its call could not be read, or if a lookup for it was what failed.
    let decided = found.entries.iter().filter(|it| match it.entry.event {
        Event::Denial { .. } => true,
        Event::Lease { .. } => false,
        _ => it.decision().is_some(),
    });
    let latest: BTreeMap<_, _> = decided
        .filter_map(|it| Some((it.entry.event.call().filter(|call| call.fact.is_none())?.step, it)))
        .collect();
    html! {
        @if !latest.is_empty() { h2 { "Decisions" } }
        @for (step, opened) in latest {
            section.card {
                h3 {
                    "Step " (step) " "
                    (badge(match opened.entry.event { Event::Denial { .. } => "refused", Event::Wait { .. } => "held", Event::Preflight { .. } => "asked", _ => "allowed" }))
                }
                @if let Some(why) = opened.refusal() {
                    p { (prose(&excerpt(&why.message, 1000))) "." }
                    @if let Some(text) = why.rule.as_deref().and_then(|rule| policies.get(rule)) { details.policy { summary { "Read the policy" } pre { (text) } } }
                }
                ol.graph aria-label={ "How step " (step) " was decided" } {
                    @for (index, node) in nodes(viewer, run, found, opened).iter().enumerate() {
                        li class=(node.class) {
                            @if index > 0 { svg viewBox="0 0 24 12" aria-hidden="true" { path d="M0 6h22m-5-4 5 4-5 4" {} } }
                            a href=[&node.link] { small { (node.kind) } b { bdi { (node.name) } } small { (node.detail) } }
                        }
                    }
                }
            }
        }
    }
}

fn nodes(viewer: &Viewer, run: &Run, found: &Found, opened: &Opened) -> Vec<Node> {
    let Some(input) = opened.decision() else { return refused_early(run, opened) };
    let (event, anchor) = (&opened.entry.event, |opened: &Opened| format!("#{}", opened.entry.id));
    let search = |field, value: &str| {
        viewer.sees_all.then(|| {
            paths::query(paths::LEDGER, &[(field, value), ("issuer", input.user.issuer.as_str())])
        })
    };
    let own = &input.delegation.own;
    let mut nodes = vec![
        Node::new("User", &run.user, joined(&input.user.roles), search("user", &run.user)),
        Node::new(
            "Delegation",
            &input.delegation.purpose,
            joined(&own.authority.resources),
            Some(format!("#{}", own.entry)),
        ),
    ];
    nodes.extend(input.delegation.edges().map(|edge| match &edge.to {
        Grantee::Run { id, agent, digest, .. } => {
            let link = if *id == run.run {
                search("digest", &digest.to_string())
            } else {
                Some(paths::with(paths::RUN, id))
            };
            Node::new("Agent", agent, format!("{:.12}…", digest.to_hex()), link)
        }
        Grantee::Standing { id, .. } => Node::new("Standing delegation", id, "", None),
    }));

    let rule = |name: String, detail: String| Node::new("Rule", name, detail, Some(anchor(opened)));
    let approver = |name: &str, detail: String, wait| {
        Node::new("Approver", name, detail, Some(paths::with(paths::APPROVAL, wait)))
    };
    match event {
        _ if let Some((rules, approval)) = event.allowance() => {
            nodes.push(rule(
                joined(rules),
                if let Event::Grant { risk, .. } = event {
                    format!("risk {risk}")
                } else {
                    String::new()
                },
            ));
            for (wait, given) in approval.into_iter().zip(&input.approval) {
                let name = |person| found.names.get(person).map_or("erased", String::as_str);
                nodes.extend(
                    given
                        .votes
                        .iter()
                        .map(|vote| approver(name(&vote.person), joined(&vote.roles), wait)),
                );
            }
        }
        Event::Wait { wait, waits_for, .. } => {
            let pending = run.wait.as_ref().filter(|it| it.id == *wait);
            let ended = found.entries.iter().rev().find_map(|it| match &it.entry.event {
                Event::WaitChange { wait: changed, status, .. } if changed == wait => {
                    Some(status.to_string())
                }
                _ => None,
            });
            nodes.push(rule(
                pending.map_or(format!("needs {waits_for}"), |it| joined(&it.rules)),
                String::new(),
            ));
            let roles = joined(pending.iter().flat_map(|it| &it.needs).map(|need| &need.role));
            nodes.push(Node {
                class: "pending",
                ..approver(ended.as_deref().unwrap_or("pending"), roles, wait)
            });
        }
        _ => nodes.extend(refusing_rule(opened)),
    }

    let outcome = found.entries.iter().rfind(
        |it| matches!(&it.entry.event, Event::Outcome { grant, .. } if *grant == opened.entry.id),
    );
    let tool = Node::new(
        "Tool",
        &input.action.capability,
        joined(&input.action.resources),
        outcome.map(anchor),
    );
    nodes.push(match event {
        Event::Grant { .. } | Event::Access { .. } => tool,
        Event::Handoff { child, .. } => {
            Node { kind: "Sub-agent", link: Some(paths::with(paths::RUN, child)), ..tool }
        }
        _ => Node { class: "unreached", ..tool },
    });
    nodes
}

fn refused_early(run: &Run, opened: &Opened) -> Vec<Node> {
    let step = opened.entry.event.call().map(|it| it.step);
    let call = run.calls.iter().rfind(|it| Some(it.step) == step);
    let tool = Node::new("Tool", call.map_or("", |it| &it.capability), "", None);
    let start = [
        Node::new("User", &run.user, "", None),
        Node::new("Delegation", &run.purpose, "", None),
        Node::new("Agent", &run.agent, format!("{:.12}…", run.digest.to_hex()), None),
    ];
    start
        .into_iter()
        .chain(refusing_rule(opened))
        .chain([Node { class: "unreached", ..tool }])
        .collect()
}

fn refusing_rule(opened: &Opened) -> Option<Node> {
    let (name, code) = match (opened.refusal(), &opened.entry.event) {
        (Some(why), _) => {
            (why.rule.as_deref().or(why.layer.map(|layer| layer.as_str())), &why.code)
        }
        (None, Event::Denial { reason, .. }) => (None, reason),
        _ => return None,
    };
    Some(Node {
        class: "stop",
        ..Node::new("Rule", name.unwrap_or("refused"), code, Some(format!("#{}", opened.entry.id)))
    })
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    excerpt(&items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "), 120)
}
