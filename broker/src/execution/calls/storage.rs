//! From an allowed call to a memory or an artifact.
//!
//! A read gives items up to its capability's class, and raises the run's label to that whatever it finds. One that
//! the run may not have is simply absent. So neither an item nor its absence carries anything to a lower class.

use serde_json::{Map, Value, json};
use surety_base::{Code, DataClass, EntryId, Layer, Refusal};
use surety_ledger::Event;
use surety_policy::{Allowed, User};
use surety_project::capability::StorageOp;
use surety_protocol::api::item::{Item, ItemAct, ItemKind};
use surety_protocol::authority::Authority;
use surety_protocol::authority::lineage::MAX_LINEAGE;
use surety_protocol::{CallState, Scope, Target};
use surety_store::{RunChange, StoredItem};

use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::execution::items::artifact_bytes;
use crate::execution::lifecycle::notes;
use crate::failure::{Failure, Result, internal};

/// Limit on items for each person and data class.
const MAX_ITEMS: u64 = 10_000;
/// Limit on notes under one key and class. Runs that may not read each other's notes each add one, and a read goes
/// through them all.
const MAX_VERSIONS: usize = 1000;

/// What a call asks for, and on what authority.
struct Wanted<'a> {
    kind: ItemKind,
    op: &'a StorageOp,
    name: &'a str,
    allowed: &'a Allowed,
    grant: &'a EntryId,
    /// What the run may read: its authority, and what other gateways have given its caller.
    readable: &'a Authority,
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
        op: &StorageOp,
        class: DataClass,
        allowed: &Allowed,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let kind = op.kind;
        let (id, mut change) = (EntryId::generate(), self.spend(allowed, &context)?);
        let arguments = allowed.action().arguments.value();
        let name =
            arguments.get(kind.naming_argument(op.act)).and_then(Value::as_str).unwrap_or_default();
        let held = self.path.store.caller_lineage(&self.run).await?;
        change.run.state.lineage.absorb(&held);
        let readable = &held.widen(&allowed.terms().authority);
        let wanted = Wanted { kind, op, name, allowed, grant: &id, readable };
        let accessed = match op.act {
            ItemAct::Write => self.keep(&mut change, wanted, &context.input.user).await,
            _ => self.recall(&mut change, wanted, class, &context.input.user).await,
        };
        let Accessed { reply, found, withheld } = match accessed {
            Err(Failure::Refused(why)) if why.layer.is_some() => {
                return self.deny(context, why);
            }
            accessed => accessed?,
        };

        let mut call = self.new_call(&context, CallState::Done);
        let too_large = || {
            Refusal::new(Code::ReplyTooLarge, "the item is over the agent's `limits.message_kib`")
        };
        let reply = allowed.terms().reply.apply(reply.to_string());
        let reply = reply.and_then(|text| {
            Some(text).filter(|it| it.len() <= self.run.reply_room()).ok_or_else(too_large)
        });
        let reply = reply.or_else(|why| {
            if op.act == ItemAct::Write { Ok(notes::withheld(&why)) } else { Err(why) }
        });
        (call.reply, call.reason) = (reply.clone().ok(), reply.err());
        let event = Event::Access {
            call: call.reference(),
            actor: self.actor(),
            delegation: self.run.spec.delegation_entry.clone(),
            bundle: allowed.policy_version(),
            rules: allowed.terms().rules.clone(),
            approval: allowed.approval().cloned(),
            of: kind,
            act: op.act,
            found,
            withheld,
        };
        change.record(id, event, Some(self.decision_record(&context, None)))?;
        self.conclude(change, call)
    }

    async fn keep(
        &self,
        change: &mut RunChange,
        Wanted { kind, op, name, allowed, grant: id, readable }: Wanted<'_>,
        user: &User,
    ) -> Result<Accessed> {
        let (run, arguments) = (&self.run, &allowed.action().arguments);
        let refuse =
            |code, rule, why: String| Err(Refusal::new(code, why).by(Layer::Data, rule).into());
        let slot = run.slot(
            kind,
            op.space.as_ref(),
            if kind == ItemKind::Memory { name } else { id.as_str() },
        );
        let mut lineage = change.run.state.lineage.clone();
        lineage.note(run.targets().iter().chain([&Target::new(Scope::Grant, id)]), []);
        lineage.purposes.insert(run.spec.purpose.clone());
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
        } else if self.path.store.count_items(run, &slot, run.state.label).await? >= MAX_ITEMS {
            return refuse(
                Code::LimitExceeded,
                "items",
                format!("this user has {MAX_ITEMS} items of this class"),
            );
        }
        let mut versions = 1;
        let earlier = self.path.store.items_in(&run.tenant, &slot, run.state.label).await?;
        for stored in earlier.iter().filter(|it| it.item.class == run.state.label) {
            match self.obstacle_to_reading(stored, readable, user).await? {
                None => change.change.replace_item(&stored.item, id),
                Some(_) => versions += 1,
            }
        }
        if versions > MAX_VERSIONS {
            let why = format!(
                "this key has {MAX_VERSIONS} notes that this run may not read: put the resource in the key"
            );
            return refuse(Code::LimitExceeded, "items", why);
        }
        let expires = run.now + op.lifetime;
        let item = Item {
            id: id.clone(),
            kind,
            space: op.space.clone(),
            name: name.to_owned(),
            class: run.state.label,
            run: run.id.clone(),
            agent: run.spec.agent.name.clone(),
            purpose: run.spec.purpose.clone(),
            created: run.now,
            expires,
            sources: Vec::new(),
            resources: Vec::new(),
            closed: false,
            blocked: false,
            forgotten: false,
        };
        change.keep(&slot, &StoredItem { item, lineage }, arguments.text())?;
        let reply = json!({"id": id, "class": run.state.label, "expires": expires, "link": self.path.settings.link_to_item(id)});
        Ok(Accessed { reply, ..Accessed::default() })
    }

    async fn recall(
        &self,
        change: &mut RunChange,
        Wanted { kind, op, name, grant: id, readable, .. }: Wanted<'_>,
        most: DataClass,
        user: &User,
    ) -> Result<Accessed> {
        let (path, tenant) = (self.path, &self.run.tenant);
        let mut accessed = Accessed { reply: json!({"found": false}), ..Accessed::default() };
        let slot = self.run.slot(kind, op.space.as_ref(), name);
        for stored in path.store.items_in(tenant, &slot, most).await? {
            accessed.found = Some(stored.item.id.clone());
            accessed.withheld = self.obstacle_to_reading(&stored, readable, user).await?;
            if accessed.withheld.is_some() {
                continue;
            }
            let content = path.store.item_content(tenant, &stored.item).await?;
            let mut reply: Map<_, _> =
                serde_json::from_slice(&content).map_err(|_| internal("an item is not JSON"))?;
            reply.extend([
                ("found".to_owned(), json!(true)),
                ("class".to_owned(), json!(stored.item.class)),
            ]);
            accessed.reply = reply.into();
            change.change.require_open(&stored);
            change.run.state.lineage.absorb(&stored.lineage);
            change.run.state.lineage.note([&Target::new(Scope::Grant, id)], []);
            break;
        }
        Ok(accessed)
    }

    async fn obstacle_to_reading(
        &self,
        stored: &StoredItem,
        readable: &Authority,
        user: &User,
    ) -> Result<Option<Code>> {
        if !user.organisation
            && self.bundle.rules.project().lost_purpose(&stored.lineage, &user.roles).is_some()
        {
            Ok(Some(Code::MissingRole))
        } else if !stored.lineage.is_within(readable) {
            Ok(Some(Code::OutsideDelegation))
        } else {
            Ok(self.path.items.why_closed(&self.run.tenant, stored).await?.map(|why| why.code))
        }
    }
}
