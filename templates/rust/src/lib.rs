pub mod surety;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Refund {
    payment_id: String,
    amount: u64,
    currency: String,
}

struct Agent;

impl surety::Guest for Agent {
    fn run(input: String) -> Result<String, String> {
        surety::run(&input, |refund: Refund| {
            println!("refunding {} of {}", refund.amount, refund.payment_id);
            surety::call::<serde_json::Value>("payments.refund", &refund)
        })
    }
}

surety::export!(Agent with_types_in surety);
