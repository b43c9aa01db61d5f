//! Making and rotating the broker's own keys. Whoever has the master key does this, and every tenant's ledger records it.

use std::collections::BTreeMap;
use std::time::Duration;

use surety_base::{TenantId, Timestamp};
use surety_credentials::{Authority, Rotation, Signer, Succession};
use surety_ledger::{Draft, Event, KeyChange, LogSigner};
use surety_store::{Change, Database, Generation, Laggard, MasterKey, Store};

use crate::audit::sequencer::{DAMAGED_LOG_KEY, LOG_KEY};
use crate::error::StartError;

/// Brokers look for a change of keys twice a second.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
const MOST_PASSES: usize = 10;

/// Sets up the database and the broker's keys, keeping any that exist.
/// Returns the certificate that clients and runtimes pin.
pub async fn initialise(database: &Database, master: &MasterKey) -> Result<String, StartError> {
    let store = Store::create(database, master).await?;
    Authority::create(&store).await?;
    Signer::create(&store).await?;
    store.put_key_once(LOG_KEY, &surety_base::random::bytes::<32>()).await?;
    Ok(Authority::load(&store).await?.certificate_pem().to_owned())
}

/// Publishes new keys, which sign after `delay`. Without one they sign at once, and all earlier keys are withdrawn.
/// Returns their ids, and when they begin.
pub async fn rotate_signing_keys(
    database: &Database,
    master: &MasterKey,
    delay: Option<Duration>,
) -> Result<(Vec<String>, Timestamp), StartError> {
    rotate_in(&open(database, master).await?, delay).await
}

/// Returns the certificate of the next CA, which it makes unless there is one.
pub async fn add_ca(database: &Database, master: &MasterKey) -> Result<String, StartError> {
    let store = open(database, master).await?;
    let Some(step) = Succession::add(&store).await? else {
        return Ok(Authority::load(&store)
            .await?
            .next_certificate_pem()
            .ok_or(StartError::NoNextCa)?
            .to_owned());
    };
    let entries = entries(&store, KeyChange::CaAdded { certificate: step.fingerprint }).await?;
    Ok(step.commit(&store, entries).await?)
}

/// Returns the certificate of the CA that takes over.
pub async fn retire_ca(database: &Database, master: &MasterKey) -> Result<String, StartError> {
    let store = open(database, master).await?;
    let step = Succession::retire(&store).await?.ok_or(StartError::NoNextCa)?;
    let entries = entries(&store, KeyChange::CaRetired { certificate: step.fingerprint }).await?;
    Ok(step.commit(&store, entries).await?)
}

pub async fn add_master_key(
    database: &Database,
    master: &MasterKey,
    new: &MasterKey,
) -> Result<(), StartError> {
    let store = open(database, master).await?;
    Ok(store.add_master(master, new, entries(&store, KeyChange::MasterAdded).await?).await?)
}

pub async fn retire_master_keys(database: &Database, kept: &MasterKey) -> Result<(), StartError> {
    let store = open(database, kept).await?;
    Ok(store.retire_masters(kept, entries(&store, KeyChange::MastersRetired).await?).await?)
}

/// Returns the new generation, and how many values were sealed again under it.
pub async fn rotate_root_key(
    database: &Database,
    master: &MasterKey,
) -> Result<(Generation, u64), StartError> {
    let store = open(database, master).await?;
    let generation = store.publish_root_key(master).await?;
    wait_for_brokers(&store).await?;
    store
        .activate_root_key(generation, entries(&store, KeyChange::Root { generation }).await?)
        .await?;
    let mut resealed = 0;
    for _ in 0..MOST_PASSES {
        // What a broker sealed before it noticed may still be on its way.
        tokio::time::sleep(TIME_TO_NOTICE).await;
        match store.reseal().await? {
            0 => {
                return Ok(store.empty_write_ahead_log().await.map(|()| (generation, resealed))?);
            }
            found => resealed += found,
        }
    }
    Err(StartError::StillSealing)
}

/// Until no broker is trying to read the key that has just been published.
async fn wait_for_brokers(store: &Store) -> Result<(), StartError> {
    let published = store.now().await?;
    loop {
        tokio::time::sleep(TIME_TO_NOTICE).await;
        let laggards = store.laggards().await?;
        if laggards.is_empty() {
            return Ok(());
        }
        // An earlier failure may have been mended since.
        let failed = laggards.into_iter().find(|it| !it.problem.is_empty() && it.noted > published);
        if let Some(Laggard { broker, problem, .. }) = failed {
            return Err(StartError::Laggard { broker, problem });
        }
    }
}

/// Returns the key that signs each tenant's log from now on.
pub async fn rotate_log_key(
    database: &Database,
    master: &MasterKey,
    earlier_leaked: bool,
) -> Result<BTreeMap<TenantId, String>, StartError> {
    let keys = replace_log_key(&open(database, master).await?, earlier_leaked).await?;
    // So that what is fetched after this command has the new key.
    tokio::time::sleep(TIME_TO_NOTICE).await;
    Ok(keys)
}

/// A change to a database that is behind would be lost when the newest one comes back, and could lock that one.
async fn open(database: &Database, master: &MasterKey) -> Result<Store, StartError> {
    let store = Store::open_without_upgrading(database, master).await?;
    Ok(store.refuse_if_closed().await.map(|()| store)?)
}

pub(super) async fn replace_log_key(
    store: &Store,
    earlier_leaked: bool,
) -> Result<BTreeMap<TenantId, String>, StartError> {
    let read = store.key(LOG_KEY).await?;
    let next = LogSigner::from_stored(&read.material).and_then(|it| it.successor(earlier_leaked));
    let next = next.map_err(|_| DAMAGED_LOG_KEY)?;
    let signer = LogSigner::from_stored(&next).map_err(|_| DAMAGED_LOG_KEY)?;
    let (mut keys, mut changes) = (BTreeMap::new(), Vec::new());
    for tenant in store.tenants().await? {
        let key = signer.current_key(&tenant, store.head(&tenant).await?.epoch);
        changes.push(
            entry(store, &tenant, KeyChange::Log { key: key.clone(), earlier_leaked }).await?,
        );
        keys.insert(tenant, key);
    }
    store.replace_key(read, &next, changes).await?;
    Ok(keys)
}

pub(super) async fn rotate_in(
    store: &Store,
    delay: Option<Duration>,
) -> Result<(Vec<String>, Timestamp), StartError> {
    let rotation = Rotation::prepare(store, delay).await?;
    let (keys, signs_from) = (rotation.key_ids.clone(), rotation.signs_from);
    let change =
        KeyChange::Signing { keys: keys.clone(), signs_from, earlier_withdrawn: delay.is_none() };
    rotation.commit(store, entries(store, change).await?).await?;
    Ok((keys, signs_from))
}

async fn entries(store: &Store, change: KeyChange) -> Result<Vec<Change>, StartError> {
    let mut entries = Vec::new();
    for tenant in store.tenants().await? {
        entries.push(entry(store, &tenant, change.clone()).await?);
    }
    Ok(entries)
}

async fn entry(store: &Store, tenant: &TenantId, change: KeyChange) -> Result<Change, StartError> {
    let mut entry = Change::new(tenant);
    entry.record(Draft::new(store.now().await?, false, Event::KeyRotation { change }))?;
    Ok(entry)
}
