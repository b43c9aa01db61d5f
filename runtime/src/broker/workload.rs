//! A runtime's requests, made over mutual TLS as one attested workload.

use std::sync::Arc;

use reqwest::Method;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use surety_base::key::SigningKey;
use surety_base::{AgentName, Digest};
use surety_net::broker::{Caller, Transport};
use surety_net::tls::outside_tls;
use surety_net::{BrokerAddress, ClientError};
use surety_protocol::api::definition::DefinitionFiles;
use surety_protocol::routes;
use surety_protocol::runtime::call::{CallRequest, Next, OutcomeReport};
use surety_protocol::runtime::claim::{
    Claim, ClaimId, ClaimRequest, Prerequisite, SignedHandback, Work, WorkQuery,
};
use surety_protocol::runtime::gateway::{CallStatus, CommandRequest, GatewayIssuers};
use surety_protocol::runtime::gateway::{GatewayNext, GatewayRequest, GatewayUser, Offer};
use surety_protocol::runtime::process::{CallKey, SpelledCall, Watch, Watched};

#[derive(Clone, Debug)]
pub struct WorkloadClient {
    transport: Transport,
    identity: Arc<SingleCertAndKey>,
    certificate: Digest,
}

impl WorkloadClient {
    pub fn new(
        broker: &BrokerAddress,
        key: &SigningKey,
        certificate: &[u8],
    ) -> Result<Self, ClientError> {
        let key = PrivatePkcs8KeyDer::from(key.to_pkcs8().map_err(ClientError::unusable)?.to_vec());
        let chain = vec![CertificateDer::from(certificate.to_vec())];
        let identity = CertifiedKey::from_der(
            chain,
            key.into(),
            &rustls::crypto::aws_lc_rs::default_provider(),
        );
        let identity = Arc::new(SingleCertAndKey::from(identity.map_err(ClientError::unusable)?));
        let transport = Transport::new(
            broker.url(),
            broker.tls()?.with_client_cert_resolver(identity.clone()),
            Caller::Workload,
        )?;
        Ok(Self { transport, identity, certificate: Digest::of(certificate) })
    }

    /// The hash of this client's certificate.
    pub fn certificate(&self) -> Digest {
        self.certificate
    }

    pub(crate) fn identity(&self) -> &SingleCertAndKey {
        &self.identity
    }

    /// TLS to a service, showing the certificate that this client's tokens are bound to.
    pub fn tls_to_service(&self, ca: Option<&str>) -> Result<rustls::ClientConfig, ClientError> {
        Ok(outside_tls(ca)?.with_client_cert_resolver(self.identity.clone()))
    }

    pub async fn work(&self, query: &WorkQuery) -> Result<Work, ClientError> {
        self.transport.post(routes::WORK, query).await
    }

    pub async fn definition(&self, digest: Digest) -> Result<DefinitionFiles, ClientError> {
        self.transport.get(&routes::with(routes::DEFINITION, &digest)).await
    }

    pub async fn piece(&self, digest: Digest) -> Result<Vec<u8>, ClientError> {
        let route = routes::with(routes::RUNTIME_PIECE, &digest);
        self.transport.bytes(self.transport.request(Method::GET, &route)).await
    }

    pub async fn latest_release(&self, agent: &AgentName) -> Result<Digest, ClientError> {
        self.transport.get(&routes::with(routes::LATEST_RELEASE, agent)).await
    }

    pub async fn claim(&self, request: &ClaimRequest) -> Result<Option<Claim>, ClientError> {
        self.transport.post(routes::CLAIMS, request).await
    }

    pub async fn renew(&self, claim: &ClaimId) -> Result<(), ClientError> {
        self.transport.post(routes::RENEWALS, claim).await
    }

    pub async fn report_text(
        &self,
        piece: &surety_protocol::runtime::claim::LiveText,
    ) -> Result<(), ClientError> {
        self.transport.post(routes::LIVE_TEXT, piece).await
    }

    /// The claims among `all` that are no longer held, and the targets that are revoked.
    pub async fn losses(&self, all: &[Prerequisite]) -> Result<Vec<Prerequisite>, ClientError> {
        self.transport.post(routes::LOSSES, &all).await
    }

    pub async fn watch(&self, watch: &Watch) -> Result<Watched, ClientError> {
        self.transport.post(routes::WATCHES, watch).await
    }

    pub async fn call_key(&self, call: &SpelledCall) -> Result<CallKey, ClientError> {
        self.transport.post(routes::CALL_KEYS, call).await
    }

    pub async fn call(&self, request: &CallRequest) -> Result<Next, ClientError> {
        self.transport.post(routes::CALLS, request).await
    }

    pub async fn report(&self, report: &OutcomeReport) -> Result<Next, ClientError> {
        self.transport.post(routes::OUTCOMES, report).await
    }

    pub async fn offer(&self, gateway_user: &GatewayUser) -> Result<Offer, ClientError> {
        self.transport.post(routes::GATEWAY_TOOLS, gateway_user).await
    }

    pub async fn relay(&self, call: &GatewayRequest) -> Result<GatewayNext, ClientError> {
        self.transport.post(routes::GATEWAY_CALLS, call).await
    }

    pub async fn command(&self, request: &CommandRequest) -> Result<CallStatus, ClientError> {
        self.transport.post(routes::GATEWAY_COMMANDS, request).await
    }

    /// With no gateway there are none, but the answer shows that the broker takes this identity.
    pub async fn issuers(
        &self,
        gateway: Option<&AgentName>,
    ) -> Result<GatewayIssuers, ClientError> {
        self.transport.post(routes::ISSUERS, &gateway).await
    }

    pub async fn hand_back(&self, handback: &SignedHandback) -> Result<(), ClientError> {
        self.transport.post(routes::HANDBACKS, handback).await
    }
}
