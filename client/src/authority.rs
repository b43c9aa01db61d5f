//! Approvals, standing delegations and revocations.

use std::time::Duration;

use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surety_base::{Name, RevocationId, RunId, StandingId, WaitId};
use surety_protocol::{
    AlertPage, Answer, FeedPage, Response, Revocation, RevocationPage, RevocationRequest, Run,
    Standing, StandingPage, StandingRequest, Wait, WaitPage, WatchEvent, routes,
};

use crate::client::LONGEST_POLL;
use crate::{Client, ClientError};

impl Client {
    /// The pending approvals that the user asked for or has a role for, oldest first, a page at a time.
    pub async fn approvals(&self, after: Option<&WaitId>) -> Result<WaitPage, ClientError> {
        self.page(routes::APPROVALS, "after", after).await
    }

    /// The same for every kind of wait.
    pub async fn waits(&self, after: Option<&WaitId>) -> Result<WaitPage, ClientError> {
        self.page(routes::WAITS, "after", after).await
    }

    /// The approvals that match `query`. A page can be empty and still have a `next`.
    pub async fn search_approvals(
        &self,
        query: &crate::WaitQuery,
    ) -> Result<WaitPage, ClientError> {
        self.transport
            .json(self.transport.request(Method::GET, routes::APPROVALS).query(query))
            .await
    }

    /// An approval, or another wait, as it stands.
    pub async fn approval(&self, id: &WaitId) -> Result<Wait, ClientError> {
        self.transport.get(&routes::with(routes::APPROVAL, id)).await
    }

    /// Approves, rejects, asks or amends. The run then decides its call afresh.
    pub async fn respond(&self, id: &WaitId, response: &Response) -> Result<Wait, ClientError> {
        self.transport.post(&routes::with(routes::APPROVAL, id), response).await
    }

    /// Answers what the run, or its sub-agent, waits for. No answer approves anything.
    pub async fn answer(&self, run: &RunId, answer: &Answer) -> Result<Wait, ClientError> {
        self.transport.post(&routes::with(routes::RUN_ANSWER, run), answer).await
    }

    /// Makes a standing delegation. After an error it is safe to send the same request again.
    pub async fn create_standing(
        &self,
        request: &StandingRequest,
    ) -> Result<Standing, ClientError> {
        self.transport.post(routes::STANDING_DELEGATIONS, request).await
    }

    /// A standing delegation as it stands.
    pub async fn standing(&self, id: &StandingId) -> Result<Standing, ClientError> {
        self.transport.get(&routes::with(routes::STANDING_DELEGATION, id)).await
    }

    /// The standing delegations that the user may see, a page at a time.
    pub async fn standing_delegations(
        &self,
        after: Option<&StandingId>,
    ) -> Result<StandingPage, ClientError> {
        self.page(routes::STANDING_DELEGATIONS, "after", after).await
    }

    /// Starts a standing delegation's time again, if the user could still make it.
    pub async fn confirm_standing(&self, id: &StandingId) -> Result<Standing, ClientError> {
        self.transport.post(&routes::with(routes::STANDING_CONFIRM, id), &()).await
    }

    /// Starts the run for an event. The same event's id starts one run at most.
    pub async fn trigger(&self, watch: &Name, event: &WatchEvent) -> Result<Run, ClientError> {
        self.transport.post(&routes::with(routes::WATCH, watch), event).await
    }

    /// Once this returns, no grant that rests on the target commits.
    pub async fn revoke(&self, request: &RevocationRequest) -> Result<Revocation, ClientError> {
        self.transport.post(routes::REVOCATIONS, request).await
    }

    /// Lets new work start. What the revocation ended stays ended.
    pub async fn lift(&self, id: &RevocationId) -> Result<Revocation, ClientError> {
        self.transport.post(&routes::with(routes::REVOCATION_LIFT, id), &()).await
    }

    /// The revocations that are in force and can be lifted, a page at a time.
    pub async fn revocations(
        &self,
        after: Option<&RevocationId>,
    ) -> Result<RevocationPage, ClientError> {
        self.page(routes::REVOCATIONS, "after", after).await
    }

    /// The feed's events after the sequence number `after`, which is 0 at first.
    /// When there are none, it waits for one up to `timeout`, or 20 seconds if that is less.
    pub async fn feed(&self, after: i64, timeout: Duration) -> Result<FeedPage, ClientError> {
        let request = (self.transport.request(Method::GET, routes::FEED))
            .query(&[("after", after)])
            .query(&[("wait_ms", timeout.min(LONGEST_POLL).as_millis().to_string())]);
        self.transport.json(request).await
    }

    /// The tenant's alerts, newest first, a page at a time.
    pub async fn alerts(&self, before: Option<i64>) -> Result<AlertPage, ClientError> {
        self.page(routes::ALERTS, "before", before).await
    }

    pub(crate) async fn page<T: DeserializeOwned>(
        &self,
        route: &str,
        name: &str,
        cursor: Option<impl Serialize>,
    ) -> Result<T, ClientError> {
        let request = self.transport.request(Method::GET, route).query(&[(name, cursor)]);
        self.transport.json(request).await
    }
}
