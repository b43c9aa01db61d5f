//! Telling the broker a model's text as it comes, for whoever follows the run. Nothing depends on it arriving.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::OptionFuture;
use surety_protocol::agent::model_text::text_of;
use surety_protocol::runtime::call::Grant;
use surety_protocol::runtime::claim::LiveText;
use tokio::sync::{Mutex, mpsc};

use super::Worker;
use crate::executor::{Asked, Piece, Sent, Tap};

/// Each report is a commit at the broker.
const REPORT_EVERY: Duration = Duration::from_millis(100);

impl Worker<'_> {
    /// Sends a call whose reply is a model's stream. `tap` still gets all of it.
    pub(super) async fn send_with_live_text(
        &self,
        step: u32,
        (grant, asked): (&Grant, &Asked),
        tap: Option<&Tap>,
        authority_ended: impl Future<Output = ()>,
    ) -> Sent {
        let ((own_tap, mut pieces), unreported) =
            (mpsc::unbounded_channel(), Mutex::new(String::new()));
        let sending = async move {
            self.services.executor.send(grant, asked, Some(&own_tap), authority_ended).await
        };
        let reading = async {
            let (scrubber, mut lines, mut text) =
                (grant.credential.scrubber(), Vec::new(), Vec::new());
            loop {
                let piece = tokio::select! {
                    piece = pieces.recv() => piece,
                    Some(()) = OptionFuture::from(tap.map(Tap::closed)) => None,
                };
                // Closing it tells the executor that the caller has left.
                let Some(piece) = piece else { return pieces.close() };
                if let Piece::Bytes(bytes) = &piece {
                    lines.extend_from_slice(bytes);
                    let unfinished =
                        bytes.iter().rev().position(|byte| *byte == b'\n').unwrap_or(lines.len());
                    let whole: Vec<_> = lines.drain(..lines.len() - unfinished).collect();
                    text.extend(text_of(&String::from_utf8_lossy(&whole)).bytes());
                    // Pieces of a credential could make it whole, so it is scrubbed again.
                    *unreported.lock().await +=
                        &String::from_utf8_lossy(&scrubber.clean_so_far(&mut text));
                }
                let _ = tap.map(|tap| tap.send(piece));
            }
        };
        tokio::select! {
            (sent, ()) = async { tokio::join!(sending, reading) } => sent,
            never = self.report_text(step, asked, &unreported) => match never {},
        }
    }

    async fn report_text(
        &self,
        step: u32,
        asked: &Asked,
        unreported: &Mutex<String>,
    ) -> Infallible {
        let mut piece =
            LiveText { claim: self.claim.clone(), step, offset: 0, text: String::new() };
        while piece.text.is_empty() || asked.by.report_text(&piece).await.is_ok() {
            tokio::time::sleep(REPORT_EVERY).await;
            piece.offset = piece.offset.saturating_add(piece.text.len() as u32);
            piece.text = std::mem::take(&mut *unreported.lock().await);
        }
        std::future::pending().await
    }
}
