//! From a connection's certificate to a workload that may act now.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use surety_base::sync::IgnorePoison;
use surety_base::{Code, Digest, TenantId};
use surety_credentials::{PeerCertificate, VerifiedWorkload};
use surety_store::{Reader, Source, Store};

use crate::failure::{Result, refuse};
use crate::state::bundles::{Bundles, CompiledBundle};

/// A write for each request would slow every call.
const CONTACTS_STORED_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Workloads {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    /// Those heard from since contacts were last stored.
    pub(super) contacts: Mutex<BTreeSet<(TenantId, Digest)>>,
}

impl Workloads {
    /// It is checked again for each request, since its identity may have ended meanwhile. Also returns the bundle in force.
    pub(crate) async fn authenticate(
        &self,
        certificate: &PeerCertificate,
        reader: &Reader<'_>,
    ) -> Result<(VerifiedWorkload, Arc<CompiledBundle>)> {
        let checking = async {
            let Some(workload) = certificate.verify(reader).await? else {
                let message =
                    format!("this identity was valid until {}: attest again", certificate.expires);
                return refuse(Code::IdentityExpired, message);
            };
            let contact = (certificate.tenant.clone(), workload.id());
            self.contacts.locked().insert(contact);
            let bundle = self.bundles.read_for_workload(&workload, reader).await?;
            match reader.revocations_of(&workload.targets()).await?.pop() {
                Some(stored) => Err(stored.revocation.refusal().into()),
                None => Ok((workload, bundle)),
            }
        };
        checking.await.inspect_err(|_| reader.forget_identity(certificate.fingerprint()))
    }

    pub(crate) async fn store_contacts(&self) -> Result<()> {
        tokio::time::sleep(CONTACTS_STORED_EVERY).await;
        let contacts = std::mem::take(&mut *self.contacts.locked());
        if !contacts.is_empty() {
            self.store.note_contacts(&contacts).await?;
        }
        Ok(())
    }

    pub(crate) async fn authenticate_now(
        &self,
        certificate: &PeerCertificate,
    ) -> Result<VerifiedWorkload> {
        let reader = self.store.reader(&certificate.tenant, Source::Database);
        Ok(self.authenticate(certificate, &reader).await?.0)
    }

    /// Enough to read a request's body: its identity held when it was last checked. The request must check it again.
    pub(crate) async fn recognise(&self, certificate: &PeerCertificate) -> Result<()> {
        match self.store.remembers_identity(&certificate.tenant, certificate.fingerprint()) {
            true => Ok(()),
            false => self.authenticate_now(certificate).await.map(drop),
        }
    }
}
