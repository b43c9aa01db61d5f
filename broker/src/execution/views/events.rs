//! What has happened in a run since a follower last heard.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use surety_base::{Code, InvalidValueError, RunId, WaitId};
use surety_protocol::{RunEvent, RunStatus};
use surety_store::{Blocker, StoredRun};

use crate::execution::views::Views;
use crate::failure::Result;
use crate::identity::users::SignedIn;

/// How far a follower has got. Its text is an event's id: `7`, or `7_7-120` after 120 bytes of step 7's text.
#[derive(Clone, Default)]
pub(crate) struct Cursor {
    /// In the journal.
    position: u32,
    text_sent: BTreeMap<u32, u32>,
    /// What this connection has been told.
    status: Option<(RunStatus, Option<Code>)>,
    wait: Option<(WaitId, usize)>,
}

/// Each event with its id, and the cursor after them.
pub(crate) struct Events {
    pub(crate) events: Vec<(RunEvent, String)>,
    pub(crate) cursor: Cursor,
}

impl Views {
    /// It has no event only if none came within `timeout`.
    pub(crate) async fn events(
        &self,
        user: &SignedIn,
        id: &RunId,
        cursor: &Cursor,
        timeout: Duration,
    ) -> Result<Events> {
        let read = || async {
            let (run, mut new) = (
                self.visible_run(user, id).await?,
                Events { events: Vec::new(), cursor: cursor.clone() },
            );
            loop {
                self.add_steps(user, &run, &mut new).await?;
                if new.cursor.position >= run.state.journal.steps {
                    break self.add_present(&run, &mut new).await.map(|()| new);
                } else if !new.events.is_empty() {
                    break Ok(new);
                }
            }
        };
        self.wakeups.run_changed.wait(id, timeout, read, |new| !new.events.is_empty()).await
    }

    async fn add_steps(&self, user: &SignedIn, run: &StoredRun, new: &mut Events) -> Result<()> {
        let (steps, end) = self.steps_after(user, run, new.cursor.position).await?;
        for (position, step) in steps {
            let sent = new.cursor.text_sent.get(&step.step).map_or(0, |bytes| *bytes as usize);
            new.add_text(
                step.step,
                step.said.as_deref().and_then(|said| said.get(sent..)).unwrap_or_default(),
            );
            new.cursor.text_sent.remove(&step.step);
            new.cursor.position = position + 1;
            new.add(RunEvent::Step(step.into()));
        }
        new.cursor.position = end;
        Ok(())
    }

    /// Where the run stands, and the text of its calls in flight.
    async fn add_present(&self, run: &StoredRun, new: &mut Events) -> Result<()> {
        if run.state.status().has_ended() {
            new.add(RunEvent::End { run: self.describe(run).await?.into() });
            return Ok(());
        }
        let (shown, active) = self.outline(run).await?;
        let status = Some((shown.status, shown.reason.as_ref().map(|it| it.code.clone())));
        if std::mem::replace(&mut new.cursor.status, status.clone()) != status {
            new.add(RunEvent::Status { status: shown.status, reason: shown.reason });
        }
        if let (Some(Blocker::Person { wait, .. }), RunStatus::Waiting) =
            (&active.state.blocker, shown.status)
        {
            let stored = self.store.wait(&active, wait).await?;
            let told = Some((wait.clone(), stored.notes.len()));
            if std::mem::replace(&mut new.cursor.wait, told.clone()) != told {
                new.add(RunEvent::Wait { wait: self.describe_wait(&active, stored).await?.into() });
            }
        }
        for step in run.state.open_steps().into_iter().filter(|_| run.spec.mode.streams) {
            let sent = new.cursor.text_sent.get(&step).copied().unwrap_or(0);
            new.add_text(step, &self.store.live_text(run, step, sent).await?);
        }
        Ok(())
    }
}

impl Events {
    fn add(&mut self, event: RunEvent) {
        self.events.push((event, self.cursor.to_string()));
    }

    fn add_text(&mut self, step: u32, text: &str) {
        if !text.is_empty() {
            let sent = self.cursor.text_sent.entry(step).or_default();
            *sent = sent.saturating_add(text.len() as u32);
            self.add(RunEvent::Text { step, text: text.to_owned() });
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.position)?;
        self.text_sent.iter().try_for_each(|(step, bytes)| write!(f, "_{step}-{bytes}"))
    }
}

impl FromStr for Cursor {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let read = || {
            let mut parts = text.split('_');
            let position = parts.next()?.parse().ok()?;
            let pair = |part: &str| {
                part.split_once('-')
                    .and_then(|(step, bytes)| Some((step.parse().ok()?, bytes.parse().ok()?)))
            };
            Some(Self {
                position,
                text_sent: parts.map(pair).collect::<Option<_>>()?,
                ..Self::default()
            })
        };
        read().ok_or_else(|| {
            InvalidValueError::new(
                text,
                "an event's id",
                "give the `id` of the last event that you got",
            )
        })
    }
}
