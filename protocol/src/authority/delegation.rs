//! The chain of edges from a user or an organisation down to one run.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use surety_base::{
    AgentName, Assurance, Digest, EntryId, PurposeName, RunId, StandingId, Timestamp,
};

use crate::authority::Authority;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    pub purpose: PurposeName,
    /// From the first edge down to the parent's. Each is a subset of the one before.
    pub ancestors: Vec<Edge>,
    pub own: Edge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub to: Grantee,
    /// Where the ledger records it.
    pub entry: EntryId,
    pub authority: Authority,
    pub trust: Fraction,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grantee {
    Standing {
        id: StandingId,
        confirmed: Timestamp,
    },
    Run {
        id: RunId,
        agent: AgentName,
        digest: Digest,
        /// A gateway makes a run of each call. Those of one caller and window share this, and so their limits.
        #[serde(rename = "session")]
        window: Option<Window>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub id: RunId,
    /// What was spent in the window before counts too, or a limit could be spent twice in a moment.
    pub previous: RunId,
}

impl Window {
    pub fn key(id: &RunId) -> String {
        format!("session:{id}")
    }
}

impl Delegation {
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = &Edge> {
        self.ancestors.iter().chain([&self.own])
    }

    /// The runs of the chain, from the root down to this one.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (&RunId, &AgentName, Digest)> {
        self.edges().filter_map(|edge| match &edge.to {
            Grantee::Run { id, agent, digest, .. } => Some((id, agent, *digest)),
            Grantee::Standing { .. } => None,
        })
    }

    pub fn parent(&self) -> Option<&RunId> {
        self.runs().nth_back(1).map(|(id, ..)| id)
    }

    /// How many runs are above this one.
    pub fn depth(&self) -> usize {
        self.runs().count().saturating_sub(1)
    }

    /// The standing delegation that it starts at, and when that was confirmed.
    pub fn standing(&self) -> Option<(&StandingId, Timestamp)> {
        match &self.edges().next()?.to {
            Grantee::Standing { id, confirmed } => Some((id, *confirmed)),
            Grantee::Run { .. } => None,
        }
    }

    /// The window that its limits count in, if it starts at a gateway.
    pub fn window(&self) -> Option<&Window> {
        match &self.edges().next()?.to {
            Grantee::Run { window, .. } => window.as_ref(),
            Grantee::Standing { .. } => None,
        }
    }

    /// The same chain, with its limits counted in the window `later`.
    pub fn in_window(&self, later: Option<&Window>) -> Cow<'_, Self> {
        let Some(later) = later else { return Cow::Borrowed(self) };
        let mut moved = self.clone();
        if let Grantee::Run { window: Some(window), .. } =
            &mut moved.ancestors.first_mut().unwrap_or(&mut moved.own).to
        {
            window.clone_from(later);
        }
        Cow::Owned(moved)
    }

    /// A sub-agent of an outside agent does that agent's bidding, so it has no more. `contained` says whether this run,
    /// or one above it, has been on a machine that runs processes.
    pub fn assurance(&self, contained: bool) -> Assurance {
        match self.window() {
            Some(_) => Assurance::Gateway,
            None if contained => Assurance::Contained,
            None => Assurance::Sandboxed,
        }
    }

    pub fn expires(&self) -> Timestamp {
        self.own.authority.expires
    }
}

impl Grantee {
    /// Users choose these ids, so the kind keeps a run from sharing a standing delegation's totals.
    pub fn key(&self) -> String {
        match self {
            Self::Standing { id, .. } => format!("standing:{id}"),
            Self::Run { window: Some(window), .. } => Window::key(&window.id),
            Self::Run { id, .. } => format!("run:{id}"),
        }
    }
}

/// A number from 0 to 1, in thousandths, so that every machine computes the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Fraction(u32);

impl Fraction {
    pub const fn of<const THOUSANDTHS: u32>() -> Self {
        const { assert!(THOUSANDTHS <= 1000) };
        Self(THOUSANDTHS)
    }

    /// Rounded down, and at most 1.
    pub fn ratio(part: u64, whole: u64) -> Self {
        Self((u128::from(part.min(whole)) * 1000 / u128::from(whole.max(1))) as u32)
    }

    pub fn thousandths(self) -> u32 {
        self.0
    }

    /// Rounded down.
    #[must_use]
    pub fn times(self, other: Self) -> Self {
        Self(self.0 * other.0 / 1000)
    }
}

impl TryFrom<f64> for Fraction {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let fits = (0.0..=1.0).contains(&value);
        fits.then(|| Self((value * 1000.0).round() as u32))
            .ok_or_else(|| format!("{value} is out of range: use a number from 0 to 1"))
    }
}

impl From<Fraction> for f64 {
    fn from(fraction: Fraction) -> Self {
        Self::from(fraction.0) / 1000.0
    }
}
