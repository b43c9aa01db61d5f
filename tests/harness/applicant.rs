//! A runtime played by hand, for the messages that an honest one never sends.

use std::sync::LazyLock;

use surety_attestation::{Attester, Platform};
use surety_base::binding::{Binding, Subject};
use surety_base::key::SigningKey;
use surety_base::{Bytes, Digest, TenantId};
use surety_client::{BrokerAddress, ClientError};
use surety_hw_sim::Simulator;
use surety_protocol::runtime::call::CallRequest;
use surety_protocol::runtime::claim::{Claim, ClaimId, ClaimRequest, REPLAY_VERSION};
use surety_protocol::runtime::handshake::{IssuedIdentity, Submission, Verdict};
use surety_runtime::broker::{AttestationChannel, WorkloadClient};

use super::{Site, block_on, text};

static MEASUREMENT: LazyLock<[u8; 48]> = LazyLock::new(|| {
    let binary = std::fs::read(env!("CARGO_BIN_EXE_surety")).unwrap();
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA384, &binary).as_ref().try_into().unwrap()
});

/// It has the site's enrolled machine, and the real binary's measurement.
pub(crate) struct Applicant {
    pub(crate) broker: BrokerAddress,
    pub(crate) tenant: TenantId,
    pub(crate) digest: Option<Digest>,
    pub(crate) key: SigningKey,
    pub(crate) machine: Simulator,
}

impl Applicant {
    /// For the digest of the site's refund agent.
    pub(crate) fn new(site: &Site) -> Self {
        Self::on(site, Platform::SevSnp)
    }

    pub(crate) fn on(site: &Site, platform: Platform) -> Self {
        Self {
            broker: BrokerAddress::new(&site.url, &site.read("ca.pem")).unwrap(),
            tenant: "default".parse().unwrap(),
            digest: text(&site.surety("agent digest project/agents/refund").succeeds()["digest"])
                .parse()
                .ok(),
            key: SigningKey::generate().unwrap(),
            machine: Simulator::builder(platform)
                .state(site.path("simulator"))
                .measurement(*MEASUREMENT)
                .start()
                .unwrap(),
        }
    }

    /// A new connection, and an honest binding for it.
    pub(crate) fn connect(&self) -> (AttestationChannel, Binding) {
        let mut channel = block_on(AttestationChannel::open(&self.broker)).unwrap();
        let binding = Binding {
            processes: false,
            nonce: block_on(channel.challenge()).unwrap().nonce,
            exporter: channel.exporter(),
            configuration: surety_runtime::configuration_digest(&self.broker),
            subjects: vec![Subject { digest: self.digest, key: self.key.public() }],
        };
        (channel, binding)
    }

    pub(crate) fn submission(&self, binding: Binding) -> Submission {
        let encoded = binding.encode();
        Submission {
            tenant: self.tenant.clone(),
            binding,
            signatures: vec![self.key.sign(&encoded).unwrap()],
            evidence: Bytes(self.machine.attest(&encoded).unwrap().to_cbor().unwrap()),
            activation: None,
            enrolment_secret: None,
        }
    }

    pub(crate) fn attest(&self) -> Result<IssuedIdentity, ClientError> {
        let (mut channel, binding) = self.connect();
        match block_on(channel.submit(&self.submission(binding)))?.subjects.remove(0) {
            Verdict::Issued(identity) => Ok(identity),
            Verdict::Refused(reason) => Err(ClientError::Refused(reason)),
        }
    }

    pub(crate) fn client(&self) -> WorkloadClient {
        WorkloadClient::new(&self.broker, &self.key, &self.attest().unwrap().certificate).unwrap()
    }

    pub(crate) fn claim(client: &WorkloadClient) -> Result<Option<Claim>, ClientError> {
        block_on(client.claim(&ClaimRequest {
            gateways: Vec::new(),
            replay_version: REPLAY_VERSION,
            holding: Vec::new(),
            users_at_limit: Vec::new(),
        }))
    }

    /// A first step that reads a payment.
    pub(crate) fn read(claim: &ClaimId, payment: &str) -> CallRequest {
        let arguments = format!(r#"{{"id":"{payment}"}}"#);
        CallRequest {
            claim: claim.clone(),
            step: 0,
            capability: "payments.get".into(),
            arguments,
            twins: 0,
        }
    }
}
