//! The refund agent. It has no network and no credential: it can only ask.
//!
//! It calls no model, so it never reads its prompt. The prompt is part of its
//! digest all the same.

wit_bindgen::generate!({ path: "../../../../runtime/wit", world: "agent" });

struct Refund;

impl Guest for Refund {
    /// The input is `{"payment_id", "amount", "currency"}`, which the broker validates.
    fn run(input: String) -> Result<String, String> {
        surety::agent::host::call("payments.refund", &input)
            .map_err(|failure| format!("{}: {}", failure.code, failure.message))
    }
}

export!(Refund);
