//! From a TLS peer's certificate to an identity that is valid right now.

use std::sync::Arc;

use surety_base::{Digest, TenantId, Timestamp};
use surety_ledger::Actor;
use surety_protocol::Target;
use surety_store::{IdentityRecord, Reader, StoreError, StoredRun};
use x509_parser::extensions::GeneralName;

/// A workload certificate that a TLS peer has proved it holds the key of.
#[derive(Clone, Debug)]
pub struct PeerCertificate {
    pub tenant: TenantId,
    fingerprint: Digest,
    pub expires: Timestamp,
}

impl PeerCertificate {
    /// `None` if the peer sent no certificate, or one that is not an SVID.
    pub fn of(connection: &rustls::ServerConnection) -> Option<Self> {
        let der = connection.peer_certificates()?.first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let names = certificate.subject_alternative_name().ok()??;
        // A runtime's gateway names come before it.
        let GeneralName::URI(uri) = names.value.general_names.last()? else { return None };
        let (_, path) = uri.split_once("/tenant/")?;
        Some(Self {
            tenant: path.split('/').next()?.parse().ok()?,
            fingerprint: Digest::of(der),
            expires: Timestamp::from_unix_seconds(certificate.validity().not_after.timestamp()),
        })
    }

    /// Looks the identity up, for one request. `None` once it has expired. `reader` is for its tenant.
    pub async fn verify(
        &self,
        reader: &Reader<'_>,
    ) -> Result<Option<VerifiedWorkload>, StoreError> {
        let identity = reader.identity(self.fingerprint).await?;
        Ok(identity.map(|identity| VerifiedWorkload {
            tenant: self.tenant.clone(),
            certificate: self.fingerprint,
            identity,
        }))
    }

    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }
}

/// The sender of a request, attested and unexpired. Only [`PeerCertificate::verify`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedWorkload {
    tenant: TenantId,
    pub(crate) certificate: Digest,
    identity: Arc<IdentityRecord>,
}

impl VerifiedWorkload {
    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    pub fn identity(&self) -> &IdentityRecord {
        &self.identity
    }

    pub fn id(&self) -> Digest {
        self.identity.key.id()
    }

    /// The keys whose revocation ends it.
    pub fn targets(&self) -> Vec<Target> {
        self.identity.targets()
    }

    /// Whether it was attested for this run's tenant and exact definition.
    pub fn speaks_for(&self, run: &StoredRun) -> bool {
        self.tenant == run.tenant && self.identity.digest == Some(run.spec.agent.digest)
    }

    pub fn acting_under(&self, claim: u32) -> Actor {
        Actor { workload: self.id(), attestation: self.identity.attestation.clone(), claim }
    }
}
