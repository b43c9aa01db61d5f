use std::time::Duration;

use reqwest::Method;
use surety_base::{RunId, Secret};
use surety_net::broker::{Caller, Transport};
use surety_protocol::runtime::trace::{TRACEPARENT, Trace};
use surety_protocol::{
    Cancellation, Resolution, Run, RunPage, RunQuery, RunRequest, Transcript, Until, routes,
};
use tokio::time::{Instant, sleep};

use crate::{BrokerAddress, ClientError};

pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(20);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// One user's connection to a broker. Clones share their sockets.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) transport: Transport,
}

impl Client {
    /// A client that signs in with `token`, from the user's OIDC issuer.
    pub fn new(broker: &BrokerAddress, token: Secret) -> Result<Self, ClientError> {
        Self::with(broker, Some(token))
    }

    pub(crate) fn with(broker: &BrokerAddress, token: Option<Secret>) -> Result<Self, ClientError> {
        let transport = Transport::new(broker.url(), broker.anonymous_tls()?, Caller::User(token))?;
        Ok(Self { transport })
    }

    /// Signs in with `token` from now on, as do its clones. Call it when the issuer has given a fresh one.
    pub fn set_token(&self, token: Secret) {
        self.transport.set_token(token);
    }

    /// Asks for a run. Once this returns, the run survives any crash.
    ///
    /// After an error it is safe to send the same request again: its id starts one run at most.
    pub async fn start_run(&self, request: &RunRequest) -> Result<Run, ClientError> {
        self.transport.post(routes::RUNS, request).await
    }

    /// The same, as a part of the trace in this W3C `traceparent`, which the run's tools then get.
    pub async fn start_run_in_trace(
        &self,
        request: &RunRequest,
        traceparent: &str,
    ) -> Result<Run, ClientError> {
        let sending = self.transport.request(Method::POST, routes::RUNS).json(request);
        let valid = Trace::parse(traceparent).map(|_| traceparent.trim());
        self.transport
            .json(
                valid
                    .into_iter()
                    .fold(sending, |sending, value| sending.header(TRACEPARENT, value)),
            )
            .await
    }

    /// The run as it stands.
    pub async fn run(&self, id: &RunId) -> Result<Run, ClientError> {
        self.transport.get(&routes::with(routes::RUN, id)).await
    }

    /// The run once it reaches `until`, or as it stands after `timeout`.
    /// The wait carries on through a broker's restart.
    pub async fn wait(
        &self,
        id: &RunId,
        until: Until,
        timeout: Duration,
    ) -> Result<Run, ClientError> {
        let started = Instant::now();
        let left = || timeout.saturating_sub(started.elapsed());
        loop {
            let request = (self.transport.request(Method::GET, &routes::with(routes::RUN, id)))
                .query(&[("until", until)])
                .query(&[("wait_ms", left().min(LONGEST_POLL).as_millis().to_string())]);
            match self.transport.json::<Run>(request).await {
                Ok(run) if until.reached(run.status) || left().is_zero() => return Ok(run),
                Ok(_) => {}
                Err(error) if error.is_temporary() && !left().is_zero() => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// The runs that the user may see, newest first, a page at a time.
    pub async fn runs(&self, before: Option<&RunId>) -> Result<RunPage, ClientError> {
        self.page(routes::RUNS, "before", before).await
    }

    /// Those of them that match `query`. A page can be empty and still have a `next`.
    pub async fn search_runs(&self, query: &RunQuery) -> Result<RunPage, ClientError> {
        self.transport.json(self.transport.request(Method::GET, routes::RUNS).query(query)).await
    }

    /// What the run's model said and its calls returned, a page at a time.
    pub async fn transcript(
        &self,
        id: &RunId,
        after: Option<u32>,
    ) -> Result<Transcript, ClientError> {
        self.page(&routes::with(routes::RUN_TRANSCRIPT, id), "after", after).await
    }

    /// Earlier calls than a [`Run`] has, or one step's with their arguments in full.
    pub async fn calls(
        &self,
        id: &RunId,
        query: &crate::CallQuery,
    ) -> Result<crate::CallPage, ClientError> {
        let request =
            self.transport.request(reqwest::Method::GET, &routes::with(routes::RUN_CALLS, id));
        self.transport.json(request.query(query)).await
    }

    /// Ends a run. It gets no further credential.
    pub async fn cancel(&self, id: &RunId) -> Result<Run, ClientError> {
        self.cancel_with(id, &Cancellation::default()).await
    }

    /// The same, with a reason.
    pub async fn cancel_with(
        &self,
        id: &RunId,
        cancellation: &Cancellation,
    ) -> Result<Run, ClientError> {
        self.transport.post(&routes::with(routes::RUN_CANCEL, id), cancellation).await
    }

    /// Settles the call at `step`. Without one, it is the run's first call with an unknown outcome.
    pub async fn resolve(
        &self,
        id: &RunId,
        step: Option<u32>,
        resolution: &Resolution,
    ) -> Result<Run, ClientError> {
        let request = self.transport.request(Method::POST, &routes::with(routes::RUN_RESOLVE, id));
        self.transport.json(request.query(&[("step", step)]).json(resolution)).await
    }
}
