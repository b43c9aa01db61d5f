//! A call that is only imagined, taken through a broker's steps: delegate, read the action, look up, decide.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};
use surety_attestation::Profile;
use surety_base::{
    AgentName, CapabilityName, DataClass, Digest, EntryId, Environment, Fault, Name, PersonId,
    Platform, PurposeName, Refusal, RunId, StandingId, Timestamp, Trust,
};
use surety_cli::failure::{Failure, Result};
use surety_policy::{
    Action, Agent, CallingRun, Decision, DecisionInput, Experience, ExternalDecisions,
    OutsideScore, Readings, Spent, User, Verdict, Workload,
};
use surety_project::project::find;
use surety_protocol::Narrowing;
use surety_protocol::api::bundle::PROFILE_FOLDER;
use surety_protocol::authority::delegation::{Delegation, Edge, Fraction, Grantee, Window};

use super::Checked;

/// The agent and the purpose may be left out where only one has the capability.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scenario {
    pub(super) capability: Option<CapabilityName>,
    pub(super) arguments: Map<String, Value>,
    pub(super) facts: BTreeMap<Name, Value>,
    /// What each total or limit stands at before this call.
    pub(super) spent: BTreeMap<Name, u64>,
    pub(super) agent: Option<AgentName>,
    pub(super) purpose: Option<PurposeName>,
    /// Without any, one of those that the purpose asks for.
    pub(super) roles: Option<BTreeSet<Name>>,
    pub(super) user: Option<String>,
    pub(super) issuer: Option<Name>,
    /// Without resources, all of the purpose's.
    pub(super) delegation: Narrowing,
    pub(super) unattended: bool,
    pub(super) organisation: bool,
    /// The call comes from an outside agent.
    pub(super) gateway: bool,
    pub(super) label: Option<DataClass>,
    pub(super) at: Option<Timestamp>,
    pub(super) environment: Environment,
    pub(super) profile: Option<Name>,
    pub(super) attestation: Attestation,
    /// Without it, the agent is new.
    pub(super) experience: Experience,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Attestation {
    platform: Option<Platform>,
    measurement: String,
    simulated: bool,
    host_trusted: bool,
    memory_encrypted: Option<bool>,
}

/// With no input, the call was refused before it came to a decision.
pub(super) struct Decided {
    pub(super) input: Option<DecisionInput>,
    pub(super) verdict: Verdict,
    pub(super) candidate: Option<Verdict>,
}

impl Scenario {
    /// An error is a mistake in the scenario, which must not pass for a denial.
    pub(super) fn decide(&self, checked: &Checked) -> Result<Decided> {
        let (rules, project) = (&checked.rules, checked.rules.project());
        let name = self.capability.as_ref().ok_or_else(|| Failure::usage("name a `capability`"))?;
        let capability =
            find(&project.capabilities, name.as_str(), "capability").map_err(Failure::usage)?;
        for fact in self.facts.keys() {
            find(&capability.facts, fact.as_str(), "fact").map_err(Failure::usage)?;
        }
        for total in self
            .spent
            .keys()
            .filter(|it| project.check_limit(it.as_str(), &[name.clone()].into()).is_err())
        {
            let totals = capability.totals.keys().map(Name::as_str);
            let counted: BTreeMap<_, _> =
                totals.chain(capability.amount_names()).map(|name| (name, ())).collect();
            find(&counted, total.as_str(), "total or limit").map_err(Failure::usage)?;
        }

        let purposes =
            project.purposes.iter().map(|(key, it)| (key, it.capabilities.contains(name)));
        let purpose = choose(self.purpose.as_ref(), purposes, "purpose")?;
        let agents = agents(checked);
        let is_gateway = |name| is_gateway(checked, name);
        let has_other_kind =
            agents.iter().any(|(key, it)| it.capabilities.contains(name) && !is_gateway(key));
        let wants_gateway = self.gateway || !has_other_kind;
        let agent = choose(
            self.agent.as_ref(),
            agents.iter().map(|(key, it)| {
                (key, it.capabilities.contains(name) && is_gateway(key) == wants_gateway)
            }),
            "agent",
        )?;
        let agent = find(&agents, agent.as_str(), "agent").map_err(Failure::usage)?;
        let now = self.at.unwrap_or_else(Timestamp::now);
        let user = self.user(checked, &purpose, now)?;
        let workload = self.workload(checked)?;

        let delegation = match self.delegate(checked, &user, agent, purpose, now) {
            Err(mistake) if mistake.code.fault() == Fault::Invalid => return Err(mistake.into()),
            decided => decided,
        };
        let action = rules.action(name.as_str(), &Value::from(self.arguments.clone()).to_string());
        let (delegation, action) = match delegation.and_then(|it| Ok((it, action?))) {
            Ok(both) => both,
            Err(reason) => {
                return Ok(Decided {
                    input: None,
                    verdict: Verdict::Deny { reason },
                    candidate: None,
                });
            }
        };
        let input_class = project.input_class(&delegation.purpose);
        let caller = CallingRun {
            now,
            environment: self.environment,
            user,
            agent: agent.clone(),
            workload,
            delegation,
            window: None,
            contained: agent.is_process,
            label: self.label.into_iter().fold(input_class, Ord::max),
            rejections: Vec::new(),
        };
        self.look_up_and_decide(checked, &caller, action)
    }

    /// Reads from the scenario what a broker reads from its store.
    fn input(
        &self,
        checked: &Checked,
        caller: &CallingRun,
        action: Action,
    ) -> Result<DecisionInput> {
        let reads = checked.rules.reads(caller, &action)?;
        let spent = reads.charges.into_iter().map(|charge| Spent {
            before: self.spent.get(charge.counter.name()).copied().unwrap_or(0),
            charge,
        });
        let readings = Readings {
            spent: spent.collect(),
            child: reads.sub_agent.and_then(|name| agents(checked).remove(name)),
            experience: self.experience.clone(),
            // Outside policies can only narrow, so this shows the most that the call could get.
            external: ExternalDecisions {
                owner: Some(Ok(Vec::new())),
                scorer: Some(Ok(OutsideScore::default())),
            },
            ..Readings::default()
        };
        Ok(DecisionInput::new(caller.clone(), action, readings))
    }

    fn look_up_and_decide(
        &self,
        checked: &Checked,
        caller: &CallingRun,
        action: Action,
    ) -> Result<Decided> {
        let (rules, mut input) = (&checked.rules, self.input(checked, caller, action)?);
        let subject = self.user.as_deref().unwrap_or("user");
        loop {
            let decision = rules.decide(&input, subject);
            let Decision::NeedFact(fact) = decision else {
                let candidate = rules.compare(&input, subject).map(|it| it.candidate);
                return Ok(Decided { input: Some(input), verdict: (&decision).into(), candidate });
            };
            let refusal = match rules.lookup(&input.action, &fact) {
                Ok(lookup) => rules
                    .decide(&self.input(checked, caller, lookup)?, subject)
                    .for_a_lookup()
                    .err(),
                Err(why) => Some(why),
            };
            if let Some(why) = refusal {
                let verdict = Verdict::Deny { reason: surety_policy::unavailable(&fact, &why) };
                return Ok(Decided { input: Some(input), verdict, candidate: None });
            }
            let reply = self.facts.get(&fact).ok_or_else(|| {
                Failure::usage(format!(
                    "the decision needs the fact `{fact}`: give the service's reply as that fact"
                ))
            })?;
            input.facts.insert(fact, reply.to_string());
        }
    }

    fn user(&self, checked: &Checked, purpose: &PurposeName, now: Timestamp) -> Result<User> {
        let project = checked.rules.project();
        let known = self.user.as_ref().and_then(|user| project.dev.users.get(user.as_str()));
        let least = || {
            project
                .purposes
                .get(purpose)
                .into_iter()
                .flat_map(|it| it.roles.first())
                .cloned()
                .collect()
        };
        let roles = self.roles.as_ref().or(known).cloned().unwrap_or_else(least);
        Ok(User {
            person: PersonId::from_keyed_hash("0"),
            issuer: self.issuer.clone().map_or_else(unnamed, Ok)?,
            roles: if self.organisation { BTreeSet::new() } else { roles },
            confirmed: now,
            organisation: self.organisation,
        })
    }

    fn delegate(
        &self,
        checked: &Checked,
        user: &User,
        agent: &Agent,
        purpose: PurposeName,
        now: Timestamp,
    ) -> std::result::Result<Delegation, Refusal> {
        let (rules, mut asked) = (&checked.rules, self.delegation.clone());
        if asked.resources.is_empty() {
            let all =
                rules.project().purposes.get(&purpose).into_iter().flat_map(|it| &it.resources);
            asked.resources = all.map(ToString::to_string).collect();
        }
        let edge = |to, authority| Edge {
            to,
            entry: EntryId::generate(),
            authority,
            trust: Fraction::of::<1000>(),
        };
        let mut ancestors = Vec::new();
        let authority = if self.unattended || self.organisation {
            let (standing, _) = rules.delegate_standing(user, agent, &purpose, &asked, now)?;
            let authority = rules.delegate_unattended(user, agent, &purpose, &standing, now)?;
            ancestors.push(edge(
                Grantee::Standing { id: StandingId::generate(), confirmed: now },
                standing,
            ));
            authority
        } else {
            rules.delegate(user, agent, &purpose, &asked, now)?
        };
        let window = (self.gateway || is_gateway(checked, &agent.name))
            .then(|| Window { id: RunId::generate(), previous: RunId::generate() });
        let to = Grantee::Run {
            id: RunId::generate(),
            agent: agent.name.clone(),
            digest: agent.digest,
            window,
        };
        Ok(Delegation { purpose, ancestors, own: edge(to, authority) })
    }

    /// With no profile, the runtime is cleared for everything.
    fn workload(&self, checked: &Checked) -> Result<Workload> {
        let profiles: BTreeMap<_, _> = checked.project.bundle.folder(PROFILE_FOLDER).collect();
        let source = self.profile.as_ref().map(|name| find(&profiles, name.as_str(), "profile"));
        let profile =
            source.transpose().map_err(Failure::usage)?.map(Profile::for_broker).transpose()?;
        let said = &self.attestation;
        let platform =
            said.platform.or(profile.as_ref().map(Profile::platform)).unwrap_or(Platform::SevSnp);
        let mut trust = Trust::least(platform, said.measurement.clone());
        (trust.simulated, trust.host_trusted) = (said.simulated, said.host_trusted);
        trust.memory_encrypted =
            said.memory_encrypted.unwrap_or(platform.is_confidential() && !said.simulated);
        Ok(Workload {
            id: Digest::of(""),
            profile: self.profile.clone().map_or_else(unnamed, Ok)?,
            trust,
            capabilities: profile.as_ref().and_then(Profile::capabilities).cloned(),
            clearance: profile.as_ref().map_or(DataClass::Restricted, Profile::clearance),
        })
    }
}

fn agents(checked: &Checked) -> BTreeMap<AgentName, Agent> {
    let each = checked.project.definitions.iter().map(|it| Agent::of(it.manifest(), it.digest()));
    each.map(|agent| (agent.name.clone(), agent)).collect()
}

fn is_gateway(checked: &Checked, name: &AgentName) -> bool {
    let mut manifests = checked.project.definitions.iter().map(|it| it.manifest());
    manifests.any(|it| it.name == *name && it.gateway.is_some())
}

/// The one that is named, or else the only one that fits.
fn choose<'a, T: Clone + Ord + std::borrow::Borrow<str> + 'a>(
    named: Option<&T>,
    all: impl Iterator<Item = (&'a T, bool)>,
    kind: &str,
) -> Result<T> {
    let all: BTreeMap<T, bool> = all.map(|(name, fits)| (name.clone(), fits)).collect();
    let mut fitting = all.iter().filter(|(_, fits)| **fits).map(|(name, _)| name);
    match (named, fitting.next(), fitting.next()) {
        (Some(name), ..) => {
            find(&all, name.borrow(), kind).map(|_| name.clone()).map_err(Failure::usage)
        }
        (None, Some(only), None) => Ok(only.clone()),
        _ => Err(Failure::usage(format!(
            "the capability does not belong to exactly one {kind}: name the `{kind}`"
        ))),
    }
}

fn unnamed() -> Result<Name> {
    "unnamed".parse().map_err(Failure::usage)
}
