use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Genuine;
use crate::snp::{Product, Report, Tcb};

/// What genuine evidence states, as JSON members. Bytes are in hex.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Claims(Map<String, Value>);

impl Claims {
    /// One claim, such as `measurement` or `pcrs`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Every claim, with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn add(&mut self, members: Value) {
        if let Value::Object(members) = members {
            self.0.extend(members.into_iter().filter(|(_, value)| !value.is_null()));
        }
    }

    pub(crate) fn of(genuine: &Genuine) -> Self {
        let mut claims = Self::default();
        claims.add(json!({"platform": genuine.platform, "simulated": genuine.is_simulated()}));
        claims.add(genuine.snp_report().map(of_report).unwrap_or_default());
        if let Some(azure) = &genuine.azure {
            claims.add(json!({"vm_configuration": azure.vm_configuration, "user_data": hex::encode(&azure.user_data)}));
        }
        if let Some(quote) = genuine.quote() {
            claims.add(json!({
                "nonce": hex::encode(quote.nonce()),
                "signature_hash": quote.signature_hash(),
                "attestation_key": quote.key_id,
                "endorsement_key": quote.endorsement_key,
                "pcr_digest": hex::encode(&quote.pcr_digest),
                "pcrs": quote.pcrs(),
            }));
        }
        claims
    }
}

fn of_report(report: &Report) -> Value {
    let levels = |Tcb { fmc, bootloader, tee, snp, microcode }| {
        let mut levels = Claims::default();
        let fmc = (report.product() == Product::Turin).then_some(fmc);
        levels.add(json!({"fmc": fmc, "bootloader": bootloader, "tee": tee, "snp": snp, "microcode": microcode}));
        levels
    };
    json!({
        "product": report.product(),
        "version": report.version(),
        "signing_key": if report.cloud_provider().is_some() { "vlek" } else { "vcek" },
        "measurement": hex::encode(report.measurement()),
        "report_data": hex::encode(report.report_data()),
        "host_data": hex::encode(report.host_data()),
        "policy": format!("{:#x}", report.policy()),
        "vmpl": report.vmpl(),
        "chip_id": report.chip_id().map(hex::encode),
        "cloud_provider": report.cloud_provider(),
        "reported_tcb": levels(report.reported_tcb()),
        "committed_tcb": levels(report.committed_tcb()),
        "launch_tcb": levels(report.launch_tcb()),
    })
}
