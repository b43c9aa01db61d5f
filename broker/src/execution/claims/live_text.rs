//! A runtime reports a model's text as it comes.

use surety_base::Code;
use surety_credentials::VerifiedWorkload;
use surety_protocol::runtime::claim::LiveText;

use crate::execution::claims::{Claims, held};
use crate::failure::{Result, refuse};

/// The rest reaches followers when the step ends.
const MOST_BYTES: usize = 1 << 20;

impl Claims {
    /// A refusal tells the runtime to report no more of this call.
    pub(crate) async fn take_text(
        &self,
        workload: &VerifiedWorkload,
        piece: &LiveText,
    ) -> Result<()> {
        let run = held(
            workload,
            &piece.claim,
            self.store.run(workload.tenant(), &piece.claim.run).await?,
        )?;
        let calls = self.store.call_outlines(&run, piece.step..=piece.step).await?;
        // The text of a second send would not go on from that of the first.
        let mut grants = calls.iter().flat_map(|it| &it.call.grant);
        let is_first_send = grants.any(|it| {
            it.request.is_model && matches!(it.holders[..], [holder] if !holder.reported)
        });
        // A guardrail must see the whole text.
        let is_guarded =
            self.bundles.installed(&run.tenant).await?.rules.guards_output(&run.spec.purpose);
        if !run.spec.mode.streams
            || !is_first_send
            || is_guarded
            || piece.offset as usize + piece.text.len() > MOST_BYTES
        {
            return refuse(Code::WrongState, "this text is not wanted before its step has ended");
        }
        self.store.add_live_text(&run, piece).await?;
        self.wakeups.run_changed.wake(&run.id);
        Ok(())
    }
}
