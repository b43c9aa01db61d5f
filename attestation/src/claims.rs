use serde::Serialize;
use serde_json::{Map, Value, json};
use surety_base::Platform;

use crate::profile::Protection;
use crate::snp::{Product, Report, Tcb};
use crate::{Genuine, nitro, tdx};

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
        claims.add(genuine.td_report().map(of_td_report).unwrap_or_default());
        claims.add(genuine.nitro_document().map(of_document).unwrap_or_default());
        claims.add(json!({"vm_id": genuine.vm_id()}));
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
        "page_swap_disabled": Protection::PageSwapDisabled.is_in(report.policy()),
        "platform_info": format!("{:#x}", report.platform_info),
        "alias_check": report.has_alias_check(),
        "launch_mit_vector": report.mitigation_vectors.map(|[launch, _]| format!("{launch:#x}")),
        "current_mit_vector": report.mitigation_vectors.map(|[_, current]| format!("{current:#x}")),
        "id_key_digest": report.id_block.map(|it| hex::encode(it.key_digest)),
        "guest_svn": report.id_block.map(|it| it.guest_svn),
        "vmpl": report.vmpl(),
        "chip_id": report.chip_id().map(hex::encode),
        "cloud_provider": report.cloud_provider(),
        "reported_tcb": levels(report.reported_tcb()),
        "committed_tcb": levels(report.committed_tcb()),
        "launch_tcb": levels(report.launch_tcb()),
    })
}

fn of_td_report(report: &tdx::Report) -> Value {
    let (body, pck, tcb) = (&report.body, &report.pck, report.tcb.as_ref().ok());
    json!({
        "version": report.version,
        "mrtd": hex::encode(body.mrtd),
        "rtmrs": body.rtmrs.map(hex::encode),
        "report_data": hex::encode(body.report_data),
        "mrconfigid": hex::encode(body.mrconfigid),
        "mrowner": hex::encode(body.mrowner),
        "mrownerconfig": hex::encode(body.mrownerconfig),
        "mrseam": hex::encode(body.mrseam),
        "mrservicetd": body.mrservicetd.map(hex::encode),
        "td_attributes": format!("{:#x}", body.attributes),
        "debug": report.allows_debug(),
        "xfam": format!("{:#x}", body.xfam),
        "tee_tcb_svn": hex::encode(body.tee_tcb_svn),
        "tee_tcb_svn2": body.tee_tcb_svn2.map(hex::encode),
        "chip_id": hex::encode(pck.ppid),
        "fmspc": hex::encode(pck.fmspc),
        "pck_cpu_svn": hex::encode(pck.cpu_svn),
        "pck_pce_svn": pck.pce_svn,
        "tcb_status": tcb.map(|it| it.status),
        "advisory_ids": tcb.map(|it| &it.advisories),
        "tcb_evaluation_data_number": tcb.map(|it| it.evaluation),
    })
}

fn of_document(document: &nitro::Document) -> Value {
    json!({
        "module_id": document.module_id(),
        "timestamp": document.timestamp,
        "debug": (document.platform() == Platform::NitroEnclave).then(|| document.allows_debug()),
        "nonce": document.nonce().map(hex::encode),
        "user_data": document.user_data.as_ref().map(hex::encode),
        "public_key": document.public_key.as_ref().map(hex::encode),
        "pcrs": document.pcrs(),
    })
}
