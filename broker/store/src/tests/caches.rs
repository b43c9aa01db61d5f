//! What one broker remembers, after another has changed it.

use super::*;

on_both![nothing_commits_on_what_another_broker_has_changed];

/// Reads as a call does, and commits.
async fn call(it: &Fixture, id: &RunId, source: Source) -> Result<Committed, StoreError> {
    let reader = it.store.reader(&it.tenant, source);
    let run = reader.run(id).await?.unwrap();
    reader.entitlements(&run.spec.user.person).await?;
    reader.revocations_of(&[Target::new(Scope::Capability, "refund")]).await?;
    reader.recent_rejection(&run, &["payment/1".to_owned()]).await?;
    reader.idempotency_key(&run, digest()).await?;
    reader.totals(&run, &charge(1)).await?;
    let mut change = RunChange::new(run);
    change.change.require_all_read_by(&reader);
    it.store.commit_run(change).await
}

async fn nothing_commits_on_what_another_broker_has_changed(it: Fixture) {
    it.install("# ours").await;
    let other = it.replica().await;
    for what in ["run", "total", "successes", "first roles", "roles", "rejection", "revocation"] {
        let mut claim = RunChange::new(it.new_run("requester", "refunds").await);
        let id = claim.claim(digest(), MINUTE).run;
        it.store.commit_run(claim).await.unwrap();
        call(&it, &id, Source::Database).await.unwrap();
        // What an earlier round has rejected would stop it.
        if what != "revocation" {
            call(&it, &id, Source::Cache).await.unwrap();
        }

        let mut run = it.read(&id).await;
        let (person, now) = (run.spec.user.person.clone(), run.now);
        if what != "run" {
            let spec = run.spec.clone();
            run = it.new_run("requester", "refunds").await;
            run.spec = spec;
        }
        let mut change = RunChange::new(run);
        match what {
            "total" => change.add_to_totals(&charge(1), |amount| amount),
            "successes" => change.count_success(digest()),
            "first roles" | "roles" => {
                let roles = other.entitlements(&it.tenant, &person).await.unwrap();
                change.change.put_entitlements(&person, &roles).unwrap();
            }
            "rejection" => {
                change.remember_rejection(&["payment/1".to_owned()], &[], now + MINUTE).unwrap()
            }
            "revocation" => {
                other.driver.commit(vec![sql!("DELETE FROM rejections")]).await.unwrap();
                call(&it, &id, Source::Cache).await.unwrap();
                change
                    .change
                    .revoke(&revocation(Target::new(Scope::Capability, "refund"), now))
                    .unwrap();
            }
            _ => {}
        }
        other.commit_run(change).await.unwrap();
        assert!(conflicts(call(&it, &id, Source::Cache).await), "{what}");
        call(&it, &id, Source::Database).await.unwrap();
    }
}
