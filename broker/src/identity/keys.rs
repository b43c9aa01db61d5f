//! The broker's own keys, which a rotation replaces while it serves, and what it publishes about them.

use std::sync::{Arc, PoisonError, RwLock};

use serde_json::{Value, json};
use surety_base::TenantId;
use surety_credentials::Signer;
use surety_protocol::routes;
use surety_store::Store;

use crate::failure::{Result, internal};
use crate::identity::certifier::{Certifier, LoadedCertificate};
use crate::metrics::Metrics;
use crate::settings::Settings;

pub(crate) const EXCHANGE_GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

pub(crate) struct Keys {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) metrics: Arc<Metrics>,
    pub(super) signer: Arc<Signer>,
    pub(super) certifier: RwLock<Arc<Certifier>>,
}

impl Keys {
    pub(crate) fn certifier(&self) -> Arc<Certifier> {
        self.certifier.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) async fn reload_keys(&self) -> Result<()> {
        self.signer.reload(&self.store).await?;
        let serving = self.certifier();
        // Two files are seldom replaced at the same moment, so a pair that does not fit leaves the last one in use.
        let operators = LoadedCertificate::read(&self.settings, serving.operators.as_ref())
            .unwrap_or_else(|why| {
                tracing::warn!("the earlier certificate stays in use, since {why}");
                serving.operators.clone()
            });
        operators.iter().for_each(|it| self.metrics.note_certificate(it.certificate.valid.end));
        let files = |loaded: &Option<Arc<LoadedCertificate>>| loaded.as_ref().map(|it| it.files);
        if files(&operators) != files(&serving.operators)
            || !serving.authority.is_current(&self.store).await?
        {
            let certifier =
                Certifier::load(&self.store, &self.settings, operators).await.map_err(internal)?;
            *self.certifier.write().unwrap_or_else(PoisonError::into_inner) = certifier;
        }
        Ok(())
    }

    /// RFC 8414's document, with the members that OpenID Connect's adds.
    pub(crate) async fn metadata(&self, tenant: Option<&TenantId>) -> Result<Value> {
        let (own, origin) = (&self.settings.issuer(), self.settings.origin());
        let issuer = match tenant {
            Some(tenant) => &self.issuer_of(tenant).await?,
            None => own,
        };
        Ok(json!({
            "issuer": issuer,
            "jwks_uri": format!("{own}{}", routes::JWKS),
            "token_endpoint": format!("{origin}{}", routes::TOKEN),
            "token_endpoint_auth_methods_supported": ["tls_client_auth"],
            "grant_types_supported": [EXCHANGE_GRANT],
            "introspection_endpoint": format!("{origin}{}", routes::INTROSPECTION),
            "introspection_endpoint_auth_methods_supported": ["client_secret_basic", "Bearer"],
            "revocation_endpoint": format!("{origin}{}", routes::TOKEN_REVOCATION),
            "revocation_endpoint_auth_methods_supported": ["client_secret_basic", "tls_client_auth"],
            "tls_client_certificate_bound_access_tokens": true,
            "authorization_details_types_supported": ["surety_call"],
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256", "ES256"],
            "claims_supported": ["iss", "sub", "aud", "iat", "exp", "jti", "tenant", "environment", "agent_digest"],
            "surety_revocation_feed_endpoint": format!("{origin}{}", routes::FEED),
        }))
    }

    pub(crate) fn jwks(&self) -> Value {
        self.signer.jwks()
    }

    /// The `iss` of the tenant's tokens.
    pub(crate) async fn issuer_of(&self, tenant: &TenantId) -> Result<String> {
        Ok(self.settings.token_terms().issuer_of(tenant, self.store.is_first_tenant(tenant).await?))
    }
}
