//! Replaying a process. Its clock, its random numbers and its threads are its own, so it need not do exactly the same.

use surety_base::{Code, Digest, Refusal};
use surety_project::definition::Definition;
use surety_protocol::api::audit::Recording;
use surety_protocol::runtime::process::{Addresses, CallClass, CallKey, SpelledCall};
use tokio::time::{Instant, sleep_until};

use super::Replayed;
use crate::RuntimeError;
use crate::process::matching::{MATCH_TIMEOUT, Match, Matcher};
use crate::process::{Images, Process, SharedSeat};

pub struct ProcessReplay<'a> {
    pub definition: Definition,
    pub recording: Recording,
    pub addresses: Addresses,
    /// Gives a call's key under each version of the project that the run met.
    pub keys: &'a (dyn Fn(&SpelledCall) -> Vec<CallKey> + Sync),
    /// Otherwise it stops at the journal's end.
    pub to_the_end: bool,
}

impl ProcessReplay<'_> {
    /// Fails if the program asks for an action that the journal lacks, or leaves out one that it has.
    pub async fn run<F: Future<Output = Result<Vec<u8>, RuntimeError>>>(
        self,
        fetch_piece: impl Fn(Digest) -> F,
    ) -> Result<Replayed, RuntimeError> {
        let Recording { start, journal } = self.recording;
        let images = Images::start().await?;
        let image = images.load(self.definition, fetch_piece).await?;
        let mut process =
            Process::start(&image, &start, self.addresses, SharedSeat::default(), None).await?;
        let recorded: Vec<_> = journal.iter().map(|it| it.request).collect();
        let (mut matcher, mut replayed, mut held) =
            (Matcher::new(journal), Replayed::default(), Vec::new());
        let mut end = Instant::now() + start.limits.wall_time();
        while self.to_the_end || matcher.unmatched_steps().next().is_some() {
            let request = tokio::select! {
                biased;
                Some(request) = process.requests.recv() => request,
                ended = process.life.end() => {
                    replayed.ending = Some(ended.map_err(Refusal::from)).filter(|_| self.to_the_end);
                    break;
                }
                () = sleep_until(end) => break,
            };
            let (call, keys) = (request.call.clone(), (self.keys)(&request.call));
            let key = keys.iter().find(|it| recorded.contains(&it.digest)).or(keys.last());
            let key = *key.ok_or_else(|| {
                RuntimeError::unavailable("the receipt has no version of the project")
            })?;
            match matcher.take(key, request) {
                Match::Answered => replayed.calls.push(call),
                Match::New(_) if key.class != CallClass::Action && self.to_the_end => {
                    replayed.differences.push(format!(
                        "it made a call that the journal lacks, and was refused: {}",
                        call.describe()
                    ));
                }
                // Beyond the journal of a run that has not ended, or another action than it did.
                Match::New(request) | Match::Early(_, request) | Match::Unfinished(_, request) => {
                    end = end.min(Instant::now() + MATCH_TIMEOUT);
                    held.push(request);
                }
            }
        }
        let unexpected = held.first().filter(|_| self.to_the_end).map(|it| {
            format!("asked for an action that the journal lacks: {}", it.call.describe())
        });
        if let Some(why) = unexpected.or(matcher
            .unmatched_action()
            .map(|step| format!("did not ask for its action of step {step}")))
        {
            return Err(RuntimeError::Refused(Refusal::new(
                Code::ReplayDiverged,
                format!("the program {why}"),
            )));
        }
        replayed.differences.extend(matcher.inexact_steps.iter().map(|step| {
            format!("at step {step} it asked its model something else, and got the recorded reply")
        }));
        replayed.differences.extend(
            matcher.unmatched_steps().map(|step| {
                format!("it did not make the call of step {step}, which had no effect")
            }),
        );
        Ok(replayed)
    }
}
