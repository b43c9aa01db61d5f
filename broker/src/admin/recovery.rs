//! Opening a database that has gone back in time, so that nothing it remembers can act again.

use serde::Serialize;
use surety_base::{RevocationId, TenantId};
use surety_credentials::Authority;
use surety_ledger::{Draft, Event};
use surety_protocol::{Revocation, Scope, Target};
use surety_store::{Change, Database, Lifetime, MasterKey, Store, StoredRevocation};

use crate::admin::keys::{replace_log_key, rotate_in};
use crate::audit::sequencer::log_signer;
use crate::error::StartError;
use crate::settings::Settings;

#[derive(Serialize)]
pub struct Recovery {
    pub epoch: u64,
    /// The certificate of the CA that is now in use.
    pub ca: String,
    pub has_a_new_log_key: bool,
    pub tenants: Vec<RecoveredTenant>,
}

#[derive(Serialize)]
pub struct RecoveredTenant {
    pub tenant: TenantId,
    /// How many entries its log has, and how many the witness file says that it had.
    pub entries: u64,
    pub witnessed: Option<u64>,
    pub revocation: RevocationId,
}

/// Each tenant stays revoked until its admin lifts that, since the database has forgotten later revocations and payments.
pub async fn recover(
    settings: &Settings,
    database: &Database,
    master: &MasterKey,
) -> Result<Recovery, StartError> {
    let store = Store::open(database, master).await?;
    let signer = log_signer(&store).await?;
    let witnessed = settings.witness.furthest(&signer)?;
    let last = store.begin_recovery().await?;
    rotate_in(&store, None).await?;
    // The key in this database was replaced later, perhaps because it had leaked.
    let has_a_new_log_key = witnessed.iter().any(|(_, it)| !signer.knows_the_key_of(it));
    if has_a_new_log_key {
        replace_log_key(&store, true).await?;
    }

    let now = store.now().await?;
    let last = witnessed.iter().map(|(_, checkpoint)| checkpoint.epoch).fold(last, u64::max);
    // The new epoch is the current time, so it is also above any epoch that neither the database nor the witness knows of.
    let epoch = now.unix_millis().unsigned_abs().max(last + 1);
    let (mut changes, mut tenants) = (Vec::new(), Vec::new());
    for tenant in store.tenants().await? {
        let entries = store.head(&tenant).await?.tree.size();
        let id = RevocationId::generate();
        let reason = Some("the broker was recovered".to_owned());
        let revocation = Revocation::new(id.clone(), Target::new(Scope::Tenant, ""), reason, now);

        let witnessed = witnessed.iter().find(|(of, _)| *of == tenant).map(|(_, it)| it.size);

        let mut change = Change::new(&tenant);
        change.recover(
            &StoredRevocation {
                revocation: revocation.clone(),
                lifetime: Lifetime::Liftable,
                signalled: None,
            },
            epoch,
        )?;
        change.record(Draft::new(now, false, Event::Recovery { epoch, witnessed }))?;
        change.record(Draft::new(
            now,
            false,
            Event::Revocation { revocation, by: None, asked_by: None },
        ))?;
        changes.push(change);
        tenants.push(RecoveredTenant { entries, tenant, witnessed, revocation: id });
    }
    store.finish_recovery(epoch, changes).await?;
    Ok(Recovery {
        epoch,
        has_a_new_log_key,
        tenants,
        ca: Authority::load(&store).await?.certificate_pem().to_owned(),
    })
}
