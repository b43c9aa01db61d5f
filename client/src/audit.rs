//! The requests behind `surety audit`.

use reqwest::Method;
use surety_base::{Digest, RunId};
use surety_protocol::api::audit::{
    Erased, ErasureRequest, HoldRequest, LedgerPage, LedgerQuery, LegalHolds, LogHead,
    LogHeadQuery, Recording,
};
use surety_protocol::api::definition::DefinitionFiles;
use surety_protocol::routes;

use crate::{Client, ClientError};

#[doc(hidden)]
impl Client {
    pub async fn ledger(&self, query: &LedgerQuery) -> Result<LedgerPage, ClientError> {
        self.transport.json(self.transport.request(Method::GET, routes::LEDGER).query(query)).await
    }

    pub async fn log_head(&self) -> Result<LogHead, ClientError> {
        self.transport.get(routes::CHECKPOINT).await
    }

    pub async fn cosigned_log_head(&self) -> Result<LogHead, ClientError> {
        let request = self.transport.request(Method::GET, routes::CHECKPOINT);
        self.transport.json(request.query(&LogHeadQuery { cosigned: true })).await
    }

    pub async fn receipt(&self, run: &RunId) -> Result<String, ClientError> {
        let bytes = self
            .transport
            .bytes(self.transport.request(Method::GET, &routes::with(routes::RUN_RECEIPT, run)))
            .await?;
        String::from_utf8(bytes).map_err(ClientError::unusable)
    }

    pub async fn recording(&self, run: &RunId) -> Result<Recording, ClientError> {
        self.transport.get(&routes::with(routes::RUN_RECORDING, run)).await
    }

    pub async fn definition(&self, digest: Digest) -> Result<DefinitionFiles, ClientError> {
        self.transport.get(&routes::with(routes::ARTIFACT, &digest)).await
    }

    pub async fn holds(&self) -> Result<LegalHolds, ClientError> {
        self.transport.get(routes::HOLDS).await
    }

    pub async fn hold(&self, request: &HoldRequest) -> Result<LegalHolds, ClientError> {
        self.transport.post(routes::HOLDS, request).await
    }

    pub async fn erase(&self, request: &ErasureRequest) -> Result<Erased, ClientError> {
        self.transport.post(routes::ERASURES, request).await
    }
}
