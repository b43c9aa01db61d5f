//! A quote's TCB status, by the rules of Intel's quote verification library.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use surety_base::{Code, Refusal};

use super::Pck;
use super::collateral::Document;
use super::quote::{Body, EnclaveReport};

/// Intel's word on a platform's patch levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TcbStatus {
    /// It has every fix.
    UpToDate,
    /// It has every fix, and software must mitigate an advisory.
    SWHardeningNeeded,
    /// It has every fix, and the platform's settings must mitigate an advisory.
    ConfigurationNeeded,
    /// Both of those.
    ConfigurationAndSWHardeningNeeded,
    /// It has every fix now, but lacked one when the guest was launched.
    TDRelaunchAdvised,
    /// The same, and its settings need a change.
    TDRelaunchAdvisedConfigurationNeeded,
    /// It lacks a fix.
    OutOfDate,
    /// The same, and its settings need a change.
    OutOfDateConfigurationNeeded,
    /// Intel no longer vouches for it. Such a quote is never genuine.
    Revoked,
}

/// The status, with the advisories behind it.
#[derive(Clone, Debug)]
pub(crate) struct Tcb {
    pub(crate) status: TcbStatus,
    pub(crate) advisories: BTreeSet<String>,
    pub(crate) evaluation: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TcbInfo {
    tdx_module: Module,
    #[serde(default)]
    tdx_module_identities: Vec<Module>,
    tcb_levels: Vec<Level<PlatformLevels>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Module {
    #[serde(default)]
    id: String,
    #[serde(with = "hex")]
    mrsigner: [u8; 48],
    #[serde(with = "hex")]
    attributes: [u8; 8],
    #[serde(with = "hex")]
    attributes_mask: [u8; 8],
    #[serde(default)]
    tcb_levels: Vec<Level<Version>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Enclave {
    #[serde(with = "hex")]
    mrsigner: [u8; 32],
    isvprodid: u16,
    #[serde(with = "hex")]
    miscselect: [u8; 4],
    #[serde(with = "hex")]
    miscselect_mask: [u8; 4],
    #[serde(with = "hex")]
    attributes: [u8; 16],
    #[serde(with = "hex")]
    attributes_mask: [u8; 16],
    tcb_levels: Vec<Level<Version>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Level<T> {
    tcb: T,
    tcb_status: TcbStatus,
    #[serde(default, rename = "advisoryIDs")]
    advisories: Vec<String>,
}

/// Levels are ranked by these fields, in this order.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct PlatformLevels {
    sgxtcbcomponents: [Component; 16],
    pcesvn: u16,
    tdxtcbcomponents: [Component; 16],
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Component {
    svn: u8,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    isvsvn: u16,
}

impl TcbStatus {
    /// Whether no fix is missing, or was while the guest ran.
    pub(crate) fn has_every_fix(self) -> bool {
        matches!(
            self,
            Self::UpToDate
                | Self::SWHardeningNeeded
                | Self::ConfigurationNeeded
                | Self::ConfigurationAndSWHardeningNeeded
        )
    }

    fn needs_configuration(self) -> bool {
        matches!(
            self,
            Self::ConfigurationNeeded
                | Self::ConfigurationAndSWHardeningNeeded
                | Self::OutOfDateConfigurationNeeded
        )
    }
}

impl fmt::Display for TcbStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Tcb {
    pub(super) fn of(
        body: &Body,
        report: &EnclaveReport,
        pck: &Pck,
        [tcb_info, qe_identity]: &[Document; 2],
    ) -> Result<Self, Refusal> {
        let (info, enclave): (TcbInfo, Enclave) = (tcb_info.read()?, qe_identity.read()?);
        let of_enclave = enclave.level_of(report)?;
        let at = |svn| {
            let (platform, module) = info.levels_of(body, svn, pck)?;
            let tcb = Self {
                status: platform.tcb_status,
                advisories: platform.advisories.iter().cloned().collect(),
                evaluation: tcb_info.evaluation.min(qe_identity.evaluation),
            };
            match module.into_iter().chain([of_enclave]).fold(tcb, Self::with_part) {
                Self { status: TcbStatus::Revoked, .. } => {
                    Err(Refusal::new(Code::Revoked, "Intel has revoked this patch level"))
                }
                tcb => Ok(tcb),
            }
        };
        let mut launched = at(&body.tee_tcb_svn)?;
        if let Some(now) = body.tee_tcb_svn2.as_ref().map(at).transpose()?
            && now.status.has_every_fix()
            && !launched.status.has_every_fix()
        {
            launched.status =
                match launched.status.needs_configuration() || now.status.needs_configuration() {
                    true => TcbStatus::TDRelaunchAdvisedConfigurationNeeded,
                    false => TcbStatus::TDRelaunchAdvised,
                };
        }
        Ok(launched)
    }

    /// The TDX module or the quoting enclave can only make the platform's status worse.
    fn with_part(mut self, part: &Level<Version>) -> Self {
        self.advisories.extend(part.advisories.iter().cloned());
        self.status = match (self.status, part.tcb_status) {
            (TcbStatus::Revoked, _) | (_, TcbStatus::Revoked) => TcbStatus::Revoked,
            (own, part) if part.has_every_fix() => own,
            (own, _) if own.needs_configuration() => TcbStatus::OutOfDateConfigurationNeeded,
            _ => TcbStatus::OutOfDate,
        };
        self
    }
}

impl TcbInfo {
    /// The platform's level, and the TDX module's if it has levels of its own.
    fn levels_of(
        &self,
        body: &Body,
        svn: &[u8; 16],
        pck: &Pck,
    ) -> Result<(&Level<PlatformLevels>, Option<&Level<Version>>), Refusal> {
        let [module_svn, version, ..] = *svn;
        let (id, has_own_levels) = (format!("TDX_{version:02X}"), version > 0);
        let module = match has_own_levels {
            true => self.tdx_module_identities.iter().find(|it| it.id.eq_ignore_ascii_case(&id)),
            false => Some(&self.tdx_module),
        };
        let is_the_one = |it: &&Module| {
            it.mrsigner == body.module_signer
                && masked(body.module_attributes, it.attributes_mask) == it.attributes
        };
        let module =
            module.filter(is_the_one).ok_or_else(|| unknown(&format!("TDX module {id}")))?;
        let meets = |own: &[u8; 16], least: &[Component; 16], first| {
            own.iter().zip(least).skip(first).all(|(own, least)| *own >= least.svn)
        };
        let platform = highest("the platform", &self.tcb_levels, |it| {
            meets(&pck.cpu_svn, &it.sgxtcbcomponents, 0)
                && pck.pce_svn >= it.pcesvn
                && meets(svn, &it.tdxtcbcomponents, if has_own_levels { 2 } else { 0 })
        })?;
        let level =
            || highest("the TDX module", &module.tcb_levels, |it| it.isvsvn <= module_svn.into());
        Ok((platform, has_own_levels.then(level).transpose()?))
    }
}

impl Enclave {
    fn level_of(&self, report: &EnclaveReport) -> Result<&Level<Version>, Refusal> {
        let is_the_one = (self.mrsigner, self.isvprodid) == (report.signer, report.product)
            && masked(report.miscselect, self.miscselect_mask) == self.miscselect
            && masked(report.attributes, self.attributes_mask) == self.attributes;
        if !is_the_one {
            return Err(unknown("quoting enclave"));
        }
        highest("the quoting enclave", &self.tcb_levels, |it| it.isvsvn <= report.svn)
    }
}

fn highest<'a, T: Ord>(
    part: &str,
    levels: &'a [Level<T>],
    is_met: impl Fn(&T) -> bool,
) -> Result<&'a Level<T>, Refusal> {
    levels.iter().filter(|it| is_met(&it.tcb)).max_by_key(|it| &it.tcb).ok_or_else(|| {
        Refusal::new(Code::TcbTooOld, format!("{part} is below every level that Intel lists"))
    })
}

fn masked<const N: usize>(mut value: [u8; N], mask: [u8; N]) -> [u8; N] {
    value.iter_mut().zip(mask).for_each(|(byte, mask)| *byte &= mask);
    value
}

fn unknown(part: &str) -> Refusal {
    Refusal::new(Code::UnprovenKey, format!("the quote's {part} is not one that Intel lists"))
}
