//! A runtime's requests, made over mutual TLS as one attested workload.

use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use surety_protocol::call::{CallRequest, Next, OutcomeReport};
use surety_protocol::claim::{Claim, ClaimId, ClaimRequest, SignedHandback, Work, WorkQuery};
use surety_protocol::definition::DefinitionFiles;
use surety_protocol::key::SigningKey;
use surety_protocol::{AgentName, Digest, routes};

use crate::transport::{Caller, Transport};
use crate::{BrokerAddress, ClientError};

#[derive(Clone, Debug)]
pub struct WorkloadClient(Transport);

impl WorkloadClient {
    pub fn new(
        broker: &BrokerAddress,
        key: &SigningKey,
        certificate: &[u8],
    ) -> Result<Self, ClientError> {
        let key = PrivatePkcs8KeyDer::from(key.to_pkcs8().map_err(ClientError::unusable)?.to_vec());
        let chain = vec![CertificateDer::from(certificate.to_vec())];
        let tls = broker.tls()?.with_client_auth_cert(chain, key.into());
        Transport::new(&broker.url, tls.map_err(ClientError::unusable)?, Caller::Workload).map(Self)
    }

    pub async fn work(&self, query: &WorkQuery) -> Result<Work, ClientError> {
        self.0.post(routes::WORK, query).await
    }

    pub async fn definition(&self, digest: Digest) -> Result<DefinitionFiles, ClientError> {
        self.0.get(&routes::with(routes::DEFINITION, &digest)).await
    }

    pub async fn latest_release(&self, agent: &AgentName) -> Result<Digest, ClientError> {
        self.0.get(&routes::with(routes::LATEST_RELEASE, agent)).await
    }

    pub async fn claim(&self, request: &ClaimRequest) -> Result<Option<Claim>, ClientError> {
        self.0.post(routes::CLAIMS, request).await
    }

    pub async fn renew(&self, claim: &ClaimId) -> Result<(), ClientError> {
        self.0.post(routes::RENEWALS, claim).await
    }

    pub async fn call(&self, request: &CallRequest) -> Result<Next, ClientError> {
        self.0.post(routes::CALLS, request).await
    }

    pub async fn report(&self, report: &OutcomeReport) -> Result<Next, ClientError> {
        self.0.post(routes::OUTCOMES, report).await
    }

    pub async fn hand_back(&self, handback: &SignedHandback) -> Result<(), ClientError> {
        self.0.post(routes::HANDBACKS, handback).await
    }
}
