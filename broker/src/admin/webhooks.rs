//! Sending the queued messages to webhooks, each at least once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use surety_base::{Name, causes};
use surety_credentials::Signer;
use surety_store::{Delivery, Store};

use crate::error::StartError;
use crate::failure::Result;
use crate::identity::keys::Keys;
use crate::settings::Settings;
use crate::settings::webhook::WebhookSettings;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// About three days.
const MAX_ATTEMPTS: u32 = 80;

pub(crate) struct Webhook {
    name: Name,
    settings: WebhookSettings,
    http: reqwest::Client,
}

impl Webhook {
    pub(super) fn open_all(settings: &Settings) -> std::result::Result<Vec<Self>, StartError> {
        let route = &settings.route;
        let each = settings.webhooks.iter().map(|(name, settings)| {
            let http = route
                .client(&settings.url, settings.ca_pem.as_deref())
                .map_err(|error| StartError::Webhook(name.clone(), error))?;
            Ok(Self { name: name.clone(), settings: settings.clone(), http })
        });
        each.collect()
    }
}

pub(crate) struct Webhooks {
    pub(super) store: Store,
    pub(super) signer: Arc<Signer>,
    pub(super) keys: Arc<Keys>,
    pub(super) webhooks: Vec<Webhook>,
}

impl Webhooks {
    /// Sends until nothing is due.
    pub(crate) async fn deliver(&self, webhook: &Webhook) -> Result<()> {
        loop {
            let due = self.store.due_deliveries(&webhook.name).await?;
            if due.is_empty() {
                return Ok(());
            }
            join_all(due.into_iter().map(|delivery| self.attempt(webhook, delivery)))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
        }
    }

    async fn attempt(
        &self,
        Webhook { name, settings, http }: &Webhook,
        mut delivery: Delivery,
    ) -> Result<()> {
        // Postpone it before sending, so that no other broker sends it meanwhile and a crash only delays it.
        self.store.postpone_delivery(name, &mut delivery, TIMEOUT * 2).await?;
        let claims = json!({
            "iss": self.keys.issuer_of(&delivery.tenant).await?,
            "aud": name,
            "iat": self.store.now().await?.unix_seconds(),
            "jti": delivery.entry,
            "events": delivery.events,
        });
        let request = http
            .post(settings.url.clone())
            .timeout(TIMEOUT)
            .header("content-type", "application/secevent+jwt");
        let why = match request.body(self.signer.sign_webhook(&claims)?).send().await {
            Ok(response) if response.status().is_success() => {
                return Ok(self.store.end_delivery(name, &delivery).await?);
            }
            Ok(response) => format!("it answered {}", response.status()),
            Err(error) => causes(&error.without_url()),
        };
        // Each try postpones the delivery twice: once to claim it, and once after it has failed.
        let tries = delivery.attempts.div_ceil(2);
        tracing::warn!(webhook = %name, entry = %delivery.entry, "try {tries} of {MAX_ATTEMPTS} failed: {why}");
        if tries >= MAX_ATTEMPTS {
            return Ok(self.store.end_delivery(name, &delivery).await?);
        }
        let pause = Duration::from_secs(2u64.saturating_pow(tries - 1)).min(LONGEST_PAUSE);
        Ok(self.store.postpone_delivery(name, &mut delivery, pause).await?)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Webhook> {
        self.webhooks.iter()
    }
}
