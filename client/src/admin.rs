//! The requests behind `surety login`, `broker apply` and `entitlements`.

use reqwest::Method;
use surety_base::{AgentName, Digest};
use surety_protocol::api::admin::{Account, Installation, Installed, LoginOption, Renewal};
use surety_protocol::api::bundle::Bundle;
use surety_protocol::api::definition::DefinitionFiles;
use surety_protocol::api::review::{ChangeUnderReview, ProposedChange};
use surety_protocol::routes;

use crate::{BrokerAddress, Client, ClientError};

#[doc(hidden)]
impl Client {
    pub async fn login_options(broker: &BrokerAddress) -> Result<Vec<LoginOption>, ClientError> {
        Self::with(broker, None)?.transport.get(routes::LOGIN_OPTIONS).await
    }

    pub async fn account(&self) -> Result<Account, ClientError> {
        self.transport.get(routes::ACCOUNT).await
    }

    pub async fn install(&self, installation: &Installation) -> Result<Installed, ClientError> {
        self.transport.post(routes::INSTALLATIONS, installation).await
    }

    pub async fn changes(&self) -> Result<Vec<ProposedChange>, ClientError> {
        self.transport.get(routes::CHANGES).await
    }

    pub async fn change(&self, id: Digest) -> Result<ChangeUnderReview, ClientError> {
        self.transport.get(&routes::with(routes::CHANGE, &id)).await
    }

    pub async fn approve_change(&self, id: Digest) -> Result<ProposedChange, ClientError> {
        self.transport.post(&routes::with(routes::CHANGE_APPROVAL, &id), &()).await
    }

    pub async fn reject_change(&self, id: Digest) -> Result<ProposedChange, ClientError> {
        self.transport.post(&routes::with(routes::CHANGE_REJECTION, &id), &()).await
    }

    pub async fn missing_pieces(&self, digests: &[Digest]) -> Result<Vec<Digest>, ClientError> {
        self.transport.post(routes::MISSING_PIECES, &digests).await
    }

    pub async fn put_piece(&self, digest: Digest, compressed: Vec<u8>) -> Result<(), ClientError> {
        let request = self.transport.request(Method::PUT, &routes::with(routes::PIECE, &digest));
        self.transport.json(request.body(compressed)).await
    }

    pub async fn piece(&self, digest: Digest) -> Result<Vec<u8>, ClientError> {
        self.transport
            .bytes(self.transport.request(Method::GET, &routes::with(routes::PIECE, &digest)))
            .await
    }

    pub async fn released(&self, agent: &AgentName) -> Result<DefinitionFiles, ClientError> {
        self.transport.get(&routes::with(routes::AGENT, agent)).await
    }

    pub async fn bundle(&self, digest: Digest) -> Result<Bundle, ClientError> {
        self.transport.get(&routes::with(routes::ARTIFACT, &digest)).await
    }

    pub async fn renew_entitlements(&self, renewal: &Renewal) -> Result<Account, ClientError> {
        self.transport.post(routes::ENTITLEMENTS, renewal).await
    }
}
