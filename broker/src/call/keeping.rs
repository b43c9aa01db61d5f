//! From an allowed call to a memory or an artifact.
//!
//! A read gives items up to its capability's class, and raises the run's label to that whatever it finds. One that
//! the run may not have is simply absent. So neither an item nor its absence carries anything to a lower class.

use std::time::Duration;

use serde_json::{Map, Value, json};
use surety_ledger::Event;
use surety_policy::{Allowed, User};
use surety_protocol::call::Next;
use surety_protocol::item::{Item, ItemAct, ItemKind, Keeping, MAX_LINEAGE};
use surety_protocol::{CallState, Code, DataClass, EntryId, Layer, Refusal, Scope, Target};
use surety_store::{RunChange, StoredItem};

use super::{Inquiry, Step, reference, reply_room};
use crate::failure::{Failure, Result, internal};
use crate::items::artifact_bytes;

/// For each person and class.
const MAX_ITEMS: u64 = 10_000;

/// What a call asks for, and on what authority.
struct Wanted<'a> {
    kind: ItemKind,
    keeping: &'a Keeping,
    name: &'a str,
    allowed: &'a Allowed,
    grant: &'a EntryId,
}

/// What came of a call.
#[derive(Default)]
struct Accessed {
    reply: Value,
    found: Option<EntryId>,
    withheld: Option<Code>,
}

impl Step<'_> {
    pub(super) async fn access(
        &self,
        (kind, keeping, class): (ItemKind, &Keeping, DataClass),
        allowed: &Allowed,
        inquiry: Inquiry,
    ) -> Result<Next> {
        let (id, mut change) = (EntryId::generate(), self.spend(allowed, &inquiry)?);
        let arguments = allowed.action().arguments.value();
        let name = arguments
            .get(kind.naming_argument(keeping.act))
            .and_then(Value::as_str)
            .unwrap_or_default();
        let wanted = Wanted { kind, keeping, name, allowed, grant: &id };
        let accessed = match keeping.act {
            ItemAct::Write => self.keep(&mut change, wanted).await,
            _ => self.recall(&mut change, wanted, class, &inquiry.input.user).await,
        };
        let Accessed { reply, found, withheld } = match accessed {
            Err(Failure::Refused(why)) if why.layer.is_some() => {
                return self.deny(inquiry, why).await;
            }
            accessed => accessed?,
        };

        let mut call = self.new_call(&inquiry, CallState::Done);
        let too_large = || {
            Refusal::new(Code::ReplyTooLarge, "the item is over the agent's `limits.message_kib`")
        };
        let reply = allowed.terms().reply.apply(reply.to_string());
        let reply = reply.and_then(|text| {
            Some(text).filter(|it| it.len() <= reply_room(&self.run)).ok_or_else(too_large)
        });
        (call.reply, call.reason) = (reply.clone().ok(), reply.err());
        let event = Event::Access {
            call: reference(&call),
            actor: self.actor(),
            delegation: self.run.charter.delegation_entry.clone(),
            bundle: allowed.policy_version(),
            rules: allowed.terms().rules.clone(),
            approval: allowed.approval().cloned(),
            of: kind,
            act: keeping.act,
            found,
            withheld,
        };
        change.record(id, event, Some(self.decision_record(&inquiry, None)))?;
        self.conclude(change, call).await
    }

    async fn keep(
        &self,
        change: &mut RunChange,
        Wanted { kind, keeping, name, allowed, grant: id }: Wanted<'_>,
    ) -> Result<Accessed> {
        let (run, arguments) = (&self.run, &allowed.action().arguments);
        let refuse =
            |code, rule, why: String| Err(Refusal::new(code, why).by(Layer::Data, rule).into());
        let slot = run.slot(
            kind,
            keeping.space.as_ref(),
            if kind == ItemKind::Memory { name } else { id.as_str() },
        );
        let mut lineage = change.run.state.lineage.clone();
        lineage.note(run.targets().iter().chain([&Target::new(Scope::Grant, id)]), []);
        lineage.purposes.insert(run.charter.purpose.clone());
        if lineage.has_overflowed() {
            return refuse(
                Code::LimitExceeded,
                "lineage",
                format!("what this run has read has over {MAX_LINEAGE} sources"),
            );
        } else if kind == ItemKind::Artifact && artifact_bytes(arguments.value()).is_none() {
            return refuse(
                Code::InvalidArguments,
                "encoding",
                "the argument `content` is not base64".to_owned(),
            );
        } else if self.broker.store.count_items(run, &slot, run.state.label).await? >= MAX_ITEMS {
            return refuse(
                Code::LimitExceeded,
                "items",
                format!("this user has {MAX_ITEMS} items of this class"),
            );
        }
        let own_end = run.now + Duration::from_secs(keeping.keep_seconds.get());
        let expires = lineage.expires.map_or(own_end, |end| end.min(own_end));
        lineage.expires = Some(expires);
        let item = Item {
            id: id.clone(),
            kind,
            space: keeping.space.clone(),
            name: name.to_owned(),
            class: run.state.label,
            run: run.id.clone(),
            agent: run.charter.agent.name.clone(),
            purpose: run.charter.purpose.clone(),
            created: run.now,
            expires,
            sources: Vec::new(),
            resources: Vec::new(),
            closed: false,
        };
        change.keep(&slot, &StoredItem { item, lineage }, arguments.text())?;
        let reply = json!({"id": id, "class": run.state.label, "expires": expires, "link": self.broker.settings.link_to_item(id)});
        Ok(Accessed { reply, ..Accessed::default() })
    }

    async fn recall(
        &self,
        change: &mut RunChange,
        Wanted { kind, keeping, name, allowed, grant: id }: Wanted<'_>,
        most: DataClass,
        user: &User,
    ) -> Result<Accessed> {
        let (broker, tenant) = (self.broker, &self.run.tenant);
        let mut accessed = Accessed { reply: json!({"found": false}), ..Accessed::default() };
        let slot = self.run.slot(kind, keeping.space.as_ref(), name);
        let Some(stored) = broker.store.item_in(tenant, &slot, most).await? else {
            return Ok(accessed);
        };
        accessed.found = Some(stored.item.id.clone());
        let lost = stored.lineage.lost_purpose(self.governance.rules.project(), &user.roles);
        accessed.withheld = match broker.closure_of(tenant, &stored).await? {
            None if lost.is_some() && !user.organisation => Some(Code::MissingRole),
            None => (!stored.lineage.is_within(&allowed.terms().authority))
                .then_some(Code::OutsideDelegation),
            closed => closed.map(|why| why.code),
        };
        if accessed.withheld.is_none() {
            let content = broker.store.item_content(tenant, &stored.item).await?;
            let mut reply: Map<_, _> =
                serde_json::from_slice(&content).map_err(|_| internal("an item is not JSON"))?;
            reply.extend([
                ("found".to_owned(), json!(true)),
                ("class".to_owned(), json!(stored.item.class)),
            ]);
            accessed.reply = reply.into();
            change.change.require_open(&stored)?;
            change.run.state.lineage.absorb(&stored.lineage);
            change.run.state.lineage.note([&Target::new(Scope::Grant, id)], []);
        }
        Ok(accessed)
    }
}
