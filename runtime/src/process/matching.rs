//! Answering a process from what has happened already: from its journal after a restart, and from a step whose reply
//! it never got when it tries again. Neither may ever make an action happen twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use surety_protocol::runtime::journal::{CallResult, JournalEntry};
use surety_protocol::runtime::process::{CallClass, CallKey, UnfinishedStep};
use tokio::time::Instant;

use super::Request;
use super::door::Delivery;

/// How long a new call waits for a recorded one that the program may be asking for in parallel.
pub(crate) const MATCH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Matcher {
    /// The entries that the program has not asked for since it was started.
    recorded: VecDeque<JournalEntry>,
    unfinished: Vec<UnfinishedStep>,
    /// The replies that a retry could still be given.
    replies: Vec<Reply>,
    /// The model calls that were answered although they differed.
    pub(crate) inexact_steps: Vec<u32>,
}

struct Reply {
    entry: JournalEntry,
    /// One for each request that was given it.
    deliveries: Vec<Arc<Delivery>>,
    idempotency_keys: Vec<String>,
    /// How many of the requests that once shared it have not come again.
    twins_left: u32,
    last_given: Option<Instant>,
}

pub(crate) enum Match {
    /// The request has been given its reply.
    Answered,
    /// It goes on with this step of an earlier claim.
    Unfinished(u32, Request),
    New(Request),
    /// It is a new action, and the program has yet to ask again for the one at this step.
    Early(u32, Request),
}

impl Matcher {
    pub(crate) fn new(journal: Vec<JournalEntry>) -> Self {
        Self { recorded: journal.into(), ..Self::default() }
    }

    pub(crate) fn set_unfinished(&mut self, steps: Vec<UnfinishedStep>) {
        self.unfinished = steps;
    }

    /// Whether [`Self::take`] would find `request` new, whatever its key.
    pub(crate) fn has_nothing_for(&self, request: &Request) -> bool {
        self.recorded.is_empty()
            && self.unfinished.is_empty()
            && !self.replies.iter().any(|it| it.is_shared_with(request) || it.is_owed_to(request))
    }

    pub(crate) fn take(&mut self, key: CallKey, request: Request) -> Match {
        let is_identical = |it: &&mut Reply| it.entry.request == key.digest;
        if let Some(reply) =
            self.replies.iter_mut().filter(is_identical).find(|it| it.is_owed_to(&request))
        {
            reply.give(request);
        } else if let Some(entry) = self.take_recorded(|it| it.request == key.digest) {
            self.deliver(entry, vec![request]);
        } else if let Some(index) = self.unfinished.iter().position(|it| it.key == key) {
            return Match::Unfinished(self.unfinished.remove(index).step, request);
        } else if let Some(reply) = self
            .replies
            .iter_mut()
            .filter(is_identical)
            .find(|it| it.is_shared_with(&request) || it.was_lost())
        {
            reply.give(request);
        } else if let Some(entry) = self.take_stand_in(key.class) {
            self.deliver(entry, vec![request]);
        } else if let Some(step) =
            self.unmatched_action().filter(|_| key.class == CallClass::Action)
        {
            // The first start reached `step` without sending this action twice, so an identical request shares the reply.
            match self.replies.iter_mut().rfind(is_identical) {
                Some(reply) => reply.give(request),
                None => return Match::Early(step, request),
            }
        } else {
            return Match::New(request);
        }
        Match::Answered
    }

    /// Gives `entry` to the requests that wait for it, and keeps it if a retry could need it.
    pub(crate) fn deliver(&mut self, entry: JournalEntry, requests: Vec<Request>) {
        let (class, has_succeeded) =
            (entry.parallel.map(|it| it.class), matches!(entry.result, CallResult::Reply(_)));
        let twins_left = entry.parallel.map_or(0, |it| it.twins).saturating_add(1);
        let mut reply = Reply {
            entry,
            deliveries: Vec::new(),
            idempotency_keys: Vec::new(),
            twins_left,
            last_given: None,
        };
        requests.into_iter().for_each(|request| reply.give(request));
        match class {
            Some(CallClass::Read | CallClass::Model { is_streamed: true, .. }) => {}
            Some(CallClass::Model { .. }) if !has_succeeded || !reply.was_lost() => {}
            _ => self.replies.push(reply),
        }
    }

    /// The step of an action that was done, or is waiting to be, and that the program has not asked for again.
    pub(crate) fn unmatched_action(&self) -> Option<u32> {
        let done = self.recorded.iter().filter_map(|it| it.parallel).find(|it| it.may_have_acted);
        done.map(|it| it.step).or(self.unfinished.iter().find(|it| it.may_act).map(|it| it.step))
    }

    pub(crate) fn last_actions_reply(&self) -> Option<Instant> {
        let is_an_action =
            |it: &&Reply| it.entry.parallel.is_some_and(|it| it.class == CallClass::Action);
        self.replies.iter().filter(is_an_action).filter_map(|it| it.last_given).max()
    }

    pub(crate) fn has_unfinished_steps(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub(crate) fn unmatched_steps(&self) -> impl Iterator<Item = u32> {
        self.recorded.iter().filter_map(|it| Some(it.parallel?.step))
    }

    fn take_recorded(&mut self, fits: impl Fn(&JournalEntry) -> bool) -> Option<JournalEntry> {
        self.recorded.remove(self.recorded.iter().position(fits)?)
    }

    /// A prompt may hold the time, so a model call that differs gets the earliest reply that is left. Of calls that were
    /// in flight together nobody can tell which is which, so the model is asked afresh in place of each.
    fn take_stand_in(&mut self, class: CallClass) -> Option<JournalEntry> {
        let is_alike = |it: &JournalEntry| {
            matches!(class, CallClass::Model { .. })
                && it.parallel.is_some_and(|it| it.class == class)
        };
        let entry = self.take_recorded(is_alike)?;
        self.inexact_steps.push(entry.parallel.filter(|it| !it.overlapped)?.step);
        Some(entry)
    }
}

impl Reply {
    fn was_lost(&self) -> bool {
        self.deliveries.iter().all(|it| it.is_lost())
    }

    fn is_owed_to(&self, request: &Request) -> bool {
        let has_its_key =
            request.idempotency_key.as_ref().is_some_and(|key| self.idempotency_keys.contains(key));
        self.was_lost() || (has_its_key && matches!(self.entry.result, CallResult::Reply(_)))
    }

    /// Until it is written, a reply is as good as in flight.
    fn is_shared_with(&self, request: &Request) -> bool {
        let is_told_apart = request.idempotency_key.is_some() && !self.idempotency_keys.is_empty();
        self.twins_left > 0
            || (!is_told_apart && self.deliveries.iter().all(|it| it.awaits_a_write()))
    }

    fn give(&mut self, request: Request) {
        self.twins_left = self.twins_left.saturating_sub(1);
        self.last_given = Some(Instant::now());
        request.delivery.begin();
        if request.reply.send(self.entry.clone()).is_ok() {
            self.deliveries.push(request.delivery);
        }
        self.idempotency_keys
            .extend(request.idempotency_key.filter(|key| !self.idempotency_keys.contains(key)));
    }
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{Rng, SeedableRng};
    use surety_base::{Digest, Timestamp};
    use surety_protocol::runtime::process::{ParallelStep, SpelledCall};
    use tokio::sync::oneshot;

    use super::*;

    /// So few that most journals hold one of them twice.
    fn any_key(random: &mut ChaCha8Rng, kinds: u32) -> CallKey {
        let kind = random.next_u32() % kinds;
        let model = CallClass::Model { api: Digest::of("chat"), is_streamed: false };
        let class = [CallClass::Action, CallClass::Read, model][kind as usize % 3];
        CallKey { digest: Digest::of(kind.to_be_bytes()), class }
    }

    fn journal_of(keys: &[CallKey]) -> Vec<JournalEntry> {
        let entry = |(key, step): (&CallKey, u32)| JournalEntry {
            request: key.digest,
            result: CallResult::Reply(String::new()),
            head: Default::default(),
            at: Timestamp::now(),
            parallel: Some(ParallelStep {
                step,
                position: step,
                class: key.class,
                may_have_acted: key.class == CallClass::Action,
                overlapped: false,
                twins: 0,
            }),
        };
        keys.iter().zip(0..).map(entry).collect()
    }

    fn ask(matcher: &mut Matcher, key: CallKey) -> (Match, Option<JournalEntry>) {
        let (reply, mut answer) = oneshot::channel();
        let call = SpelledCall { capability: String::new(), arguments: String::new() };
        let request =
            Request { call, idempotency_key: None, reply, tap: None, delivery: Arc::default() };
        let delivery = request.delivery.clone();
        let matched = matcher.take(key, request);
        delivery.note_a_write();
        (matched, answer.try_recv().ok())
    }

    #[test]
    fn the_same_calls_in_any_order_get_each_recorded_reply_once() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..500 {
            let mut keys: Vec<_> = (0..8).map(|_| any_key(&mut random, 6)).collect();
            let mut matcher = Matcher::new(journal_of(&keys));
            keys.sort_by_cached_key(|_| random.next_u32());
            for key in keys {
                assert_eq!(ask(&mut matcher, key).1.unwrap().request, key.digest);
            }
            assert_eq!((matcher.unmatched_steps().count(), matcher.inexact_steps.len()), (0, 0));
        }
    }

    #[test]
    fn no_action_is_new_before_every_recorded_one_was_asked_for_and_none_gets_anothers_reply() {
        let (mut random, mut new, mut early) = (ChaCha8Rng::seed_from_u64(2), 0, 0);
        for _ in 0..500 {
            let mut unasked: Vec<_> = (0..6).map(|_| any_key(&mut random, 6)).collect();
            let mut matcher = Matcher::new(journal_of(&unasked));
            unasked.retain(|it| it.class == CallClass::Action);
            for key in (0..20).map(|_| any_key(&mut random, 9)) {
                let (matched, reply) = ask(&mut matcher, key);
                if key.class == CallClass::Action {
                    assert!(reply.is_none_or(|it| it.request == key.digest));
                    assert!(!matches!(matched, Match::New(_)) || unasked.is_empty());
                    new += u32::from(matches!(matched, Match::New(_)));
                    early += u32::from(matches!(matched, Match::Early(..)));
                }
                unasked.iter().position(|it| *it == key).map(|it| unasked.remove(it));
            }
        }
        assert!(new > 100 && early > 100, "{new} were new, and {early} early");
    }
}
