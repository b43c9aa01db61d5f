//! Taking in a process agent's archive, piece by piece, ahead of its release.

use surety_base::{Code, Digest, TenantId};
use surety_project::archive::{Listing, piece};
use surety_project::definition::Definition;

use super::{Installer, invalid};
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, DEPLOYER_ROLE, SignedIn};

impl Installer {
    pub(crate) async fn missing_pieces(
        &self,
        user: &SignedIn,
        digests: &[Digest],
    ) -> Result<Vec<Digest>> {
        user.require_role(&[DEPLOYER_ROLE, ADMIN_ROLE], "releasing")?;
        Ok(self.store.missing_pieces(&user.account.tenant, digests).await?)
    }

    /// `compressed` is read only for a deployer or an admin.
    pub(crate) async fn put_piece(
        &self,
        user: &SignedIn,
        digest: Digest,
        compressed: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<()> {
        user.require_role(&[DEPLOYER_ROLE, ADMIN_ROLE], "releasing")?;
        let compressed = compressed.await?;
        let checking = tokio::task::spawn_blocking(move || {
            piece::open(digest, &compressed).map(|_| compressed)
        });
        let compressed = checking.await?.map_err(invalid)?;
        Ok(self.store.put_piece(&user.account.tenant, digest, compressed).await?)
    }

    /// So that no release names what a runtime could not fetch.
    pub(super) async fn check_pieces(
        &self,
        tenant: &TenantId,
        definition: &Definition,
    ) -> Result<()> {
        let incomplete = || {
            let name = &definition.manifest().name;
            refuse(
                Code::InvalidProject,
                format!(
                    "the broker lacks part of the archive of `{name}`: release it with `surety agent release`"
                ),
            )
        };
        if self.store.release(tenant, definition.digest()).await?.is_some() {
            return Ok(());
        }
        for digest in definition.archive().iter().flat_map(|it| it.listings()) {
            let Some(compressed) = self.store.piece(tenant, digest).await? else {
                return incomplete();
            };
            let reading = tokio::task::spawn_blocking(move || Listing::open(digest, &compressed));
            let listing = reading.await?.map_err(invalid)?;
            if !self.store.missing_pieces(tenant, &listing.pieces).await?.is_empty() {
                return incomplete();
            }
        }
        Ok(())
    }
}
