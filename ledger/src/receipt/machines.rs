//! From each actor of a run back to hardware that vouched for the run's digest.

use std::collections::BTreeSet;

use surety_attestation::{Evidence, Profile, Roots};
use surety_base::settings::Source;
use surety_base::{Assurance, Platform, Refusal};
use surety_protocol::api::admin::Difference;
use surety_protocol::runtime::claim::Ending;

use super::{Audit, require, unsound};
use crate::{Actor, Event, IdentityRef, Opened, Private};

impl Audit<'_> {
    pub(super) fn check_release(&mut self) -> Result<(), Refusal> {
        for opened in self.own.clone() {
            let Event::Delegation { agent, digest, release, assurance, .. } = &opened.entry.event
            else {
                continue;
            };
            let released = Difference::Released { agent: agent.clone(), digest: *digest };
            let holds = matches!(&self.entry(release)?.entry.event, Event::Installation { changes, .. } if changes.contains(&released));
            require(holds, opened, "names a digest that was not released")?;
            self.proves(1, format!("{digest} had been released as `{agent}`."));
            self.asserts(
                *assurance == Assurance::Gateway,
                "Nothing about the outside agent that called: only the gateway was attested.",
            );
        }
        Ok(())
    }

    pub(super) fn check_machines(&mut self) -> Result<(), Refusal> {
        let mut verified = BTreeSet::new();
        for opened in self.own.clone() {
            let Some(actor) = opened.entry.event.actor() else { continue };
            let attestation = self.entry(&actor.attestation)?;
            if verified.insert(&actor.attestation) {
                self.check_evidence(attestation)?;
            }
            self.check_actor(opened, actor, attestation)?;
        }
        self.proves(
            verified.len(),
            "Each call came from a key that this evidence binds to that digest.".to_owned(),
        );
        let signed = self
            .found
            .handback
            .as_ref()
            .map(|it| (it.journal.steps, it.ending != Ending::Suspended));
        self.found.proved.extend(signed.map(|(steps, is_final)| match is_final {
            true => "An attested key signed the run's journal and how the agent ended.".to_owned(),
            false => {
                format!("An attested key signed the first {steps} steps of the run's journal.")
            }
        }));
        self.asserts(
            signed.is_none_or(|(_, is_final)| !is_final),
            "Whether the run has ended, and how.",
        );
        self.asserts(
            !verified.is_empty(),
            "That the evidence was fresh: the nonce and the connection were the broker's.",
        );
        Ok(())
    }

    fn check_evidence(&mut self, opened: &Opened) -> Result<(), Refusal> {
        let Event::Attestation {
            evidence,
            binding,
            signatures,
            activated,
            bundle,
            profile: name,
            trust,
            ..
        } = &opened.entry.event
        else {
            return require(false, opened, "is not an attestation");
        };
        let fails = |why: &dyn std::fmt::Display| {
            unsound(format!("the evidence at position {} does not hold: {why}", opened.position))
        };
        let source = match &self.receipt.redaction {
            Some(redaction) => {
                redaction.profiles.get(&opened.entry.id).map(|text| Source::new(name, text))
            }
            None => self.bundle(*bundle)?.profile(name),
        };
        let source = source.ok_or_else(|| fails(&"its profile is missing"))?;
        let profile = Profile::for_broker(&source).map_err(|why| fails(&why))?;
        let bytes = self.receipt.evidence.get(evidence).ok_or_else(|| fails(&"it is missing"))?;
        let roots = Roots::built_in().with_profile(&profile);
        let genuine = Evidence::from_cbor(bytes)
            .and_then(|it| surety_attestation::verify(&it, &roots, opened.entry.at))
            .map_err(|why| fails(&why))?;
        genuine.check_binding(binding, signatures).map_err(|why| fails(&why))?;
        let appraised = profile
            .reappraise(genuine, &self.receipt.tenant, binding.configuration, *activated)
            .map_err(|why| fails(&why))?;
        require(
            appraised.is_consistent_with(trust),
            opened,
            "claims more than its evidence proves",
        )?;
        for weakness in appraised.weaknesses().iter().filter(|_| !trust.host_trusted) {
            self.asserts(
                true,
                &format!("That the host was ruled out. The evidence does not show {weakness}."),
            );
        }
        let trust = appraised.trust();

        let root = match trust.platform {
            _ if trust.simulated => "a SIMULATOR's root, which proves nothing about a machine",
            Platform::Tpm => "a root or key that the profile names",
            Platform::Tdx | Platform::AzureTdx => "Intel's root",
            Platform::NitroTpm => "AWS's root",
            _ => "AMD's root",
        };
        let proved = format!(
            "The {} evidence goes back to {root}, and met the profile `{name}`.",
            trust.platform
        );
        self.proves(usize::from(!self.found.proved.contains(&proved)), proved);
        self.asserts(*activated, "That the TPM answered a credential activation.");
        self.asserts(
            profile.enrols_by_secret(),
            "That a machine which is not listed knew the enrolment secret.",
        );
        self.found.simulated |= trust.simulated;
        if !self.found.machines.contains(trust) {
            self.found.machines.push(trust.clone());
        }
        Ok(())
    }

    fn check_actor(
        &mut self,
        opened: &Opened,
        actor: &Actor,
        attestation: &Opened,
    ) -> Result<(), Refusal> {
        let Event::Attestation { binding, verdicts, trust, profile, .. } = &attestation.entry.event
        else {
            return Ok(());
        };
        let identity = binding.subjects.iter().zip(verdicts).find(|(subject, _)| {
            subject.key.id() == actor.workload && subject.digest == Some(self.found.digest)
        });
        let Some((subject, IdentityRef::Issued { expires, .. })) = identity else {
            return require(
                false,
                opened,
                "comes from a key that was not attested for the run's digest",
            );
        };
        require(
            !opened.entry.event.grants() || opened.entry.at < *expires,
            opened,
            "was granted to an identity that had expired",
        )?;
        let as_attested = opened.decision().is_none_or(|input| {
            (input.workload.id, &input.workload.trust, &input.workload.profile)
                == (actor.workload, trust, profile)
        });
        require(as_attested, opened, "was decided for another machine than the one that attested")?;
        let claims_a_sandbox =
            matches!(opened.entry.event, Event::Grant { assurance: Assurance::Sandboxed, .. })
                || opened.decision().is_some_and(|it| it.assurance() == Assurance::Sandboxed);
        require(
            !(binding.processes && claims_a_sandbox),
            opened,
            "is `sandboxed` on a machine that runs processes",
        )?;
        self.asserts(binding.processes, "That no process escaped its sandbox: the run is `contained`, so that rests on the machine's kernel.");
        let Some(Private::Handback(signed)) = &opened.private else { return Ok(()) };
        let holds = signed.handback.claim.run == self.receipt.run
            && subject.key.verifies(&signed.handback.encode(), &signed.signature);
        require(holds, opened, "was not signed by the attested key")?;
        self.found.handback = Some(signed.handback.clone());
        Ok(())
    }
}
