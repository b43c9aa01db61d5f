//! The files and values that each kind of evidence is given as.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use surety_attestation::{Evidence, Expected, TdxEvidence, TpmEvidence, from_hex, nonce_binding};
use surety_base::settings::file::read_bytes;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;

use super::bundles::{add_collateral, read_chain};

const COLLATERAL_HELP: &str =
    "A folder with Intel's collateral. What it lacks comes from the cache, or from Intel";

/// Hex in either case, or `@FILE` for a file's bytes.
#[derive(Clone)]
pub(crate) struct HexArgument(pub(crate) Vec<u8>);

impl FromStr for HexArgument {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.strip_prefix('@') {
            Some(path) => read_bytes(Path::new(path)).map(Self).map_err(|error| error.to_string()),
            None => from_hex(text).map(Self),
        }
    }
}

#[derive(clap::Args)]
pub(super) struct ReportOptions {
    /// The VCEK or VLEK and its chain: files, a folder or the host's certificate table. They never add trust
    #[arg(long = "cert", value_name = "FILE")]
    certificates: Vec<PathBuf>,
    /// The launch measurement that the report must have
    #[arg(long, value_name = "HEX")]
    measurement: Option<HexArgument>,
}

#[derive(clap::Args)]
pub(super) struct PcrOptions {
    /// The PCR values: JSON as {bank: {index: hex}}, or the file from `tpm2_quote -o`
    #[arg(long, value_name = "FILE")]
    pcrs: Option<PathBuf>,
    /// The firmware's binary event log
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Snp {
    /// The 1,184-byte attestation report
    #[arg(long, value_name = "FILE")]
    report: PathBuf,
    /// The data that the report must hold, filled out with zeros; or `@FILE`
    #[arg(long, value_name = "HEX")]
    report_data: Option<HexArgument>,
    #[command(flatten)]
    options: ReportOptions,
}

#[derive(clap::Args)]
pub(super) struct Tpm {
    /// The quote, as from `tpm2_quote -m`
    #[arg(long, value_name = "FILE")]
    quote: PathBuf,
    /// Its signature, as from `tpm2_quote -s`
    #[arg(long, value_name = "FILE")]
    signature: PathBuf,
    /// The attestation key: PEM, DER, TPM2B_PUBLIC or TPMT_PUBLIC
    #[arg(long, value_name = "FILE")]
    ak: PathBuf,
    /// The qualifying data that the quote must hold; or `@FILE`
    #[arg(long, value_name = "HEX")]
    nonce: HexArgument,
    /// The key's certificate and its intermediates, which must end at a `--root`
    #[arg(long = "ak-cert", visible_alias = "cert", value_name = "FILE")]
    pub(super) certificates: Vec<PathBuf>,
    #[command(flatten)]
    options: PcrOptions,
}

#[derive(clap::Args)]
pub(super) struct Azure {
    /// The HCL report, from the vTPM's NV index 0x01400001
    #[arg(long, value_name = "FILE")]
    hcl_report: PathBuf,
    /// On Intel TDX, the TD quote for the HCL report
    #[arg(long, value_name = "FILE")]
    td_quote: Option<PathBuf>,
    #[arg(long, value_name = "DIR", help = COLLATERAL_HELP, requires = "td_quote")]
    collateral: Option<PathBuf>,
    /// The vTPM's quote. Without one, only the HCL report is checked
    #[arg(long, value_name = "FILE", requires_all = ["signature", "nonce"])]
    quote: Option<PathBuf>,
    /// The quote's signature
    #[arg(long, value_name = "FILE", requires = "quote")]
    signature: Option<PathBuf>,
    /// The qualifying data that the quote must hold; or `@FILE`
    #[arg(long, value_name = "HEX")]
    nonce: Option<HexArgument>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    pcrs: PcrOptions,
}

#[derive(clap::Args)]
pub(super) struct Tdx {
    /// The TD quote, version 4 or 5
    #[arg(long, value_name = "FILE")]
    quote: PathBuf,
    #[arg(long, value_name = "DIR", help = COLLATERAL_HELP)]
    collateral: Option<PathBuf>,
    /// The firmware's event log (CCEL)
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
    /// The data that the quote must hold, filled out with zeros; or `@FILE`
    #[arg(long, value_name = "HEX")]
    report_data: Option<HexArgument>,
    /// The MRTD that the quote must have
    #[arg(long, value_name = "HEX")]
    measurement: Option<HexArgument>,
}

#[derive(clap::Args)]
pub(super) struct Nitro {
    /// The attestation document, in CBOR
    #[arg(long, value_name = "FILE")]
    document: PathBuf,
    /// The nonce that the document must hold; or `@FILE`
    #[arg(long, value_name = "HEX")]
    nonce: Option<HexArgument>,
}

#[derive(clap::Args)]
pub(super) struct Own {
    /// What `attest` wrote
    file: PathBuf,
    /// The nonce that `attest` was given
    #[arg(long, value_name = "HEX")]
    nonce: Option<HexArgument>,
    /// Your own copy of the TPM's attestation key, which then takes the place of the evidence's
    #[arg(long, value_name = "FILE")]
    ak: Option<PathBuf>,
    #[command(flatten)]
    options: ReportOptions,
}

pub(super) type Input = (Evidence, Expected);

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    read_bytes(path).map_err(wrong(path))
}

impl ReportOptions {
    fn add_to(self, (mut evidence, mut expected): Input) -> Result<Input> {
        evidence.certificates = read_chain(&evidence.certificates, &self.certificates)?;
        expected.measurement = self.measurement.map(|hex| hex.0);
        Ok((evidence, expected))
    }
}

impl PcrOptions {
    fn quote(&self, quote: &Path, signature: &Path) -> Result<TpmEvidence> {
        let mut tpm = TpmEvidence::default();
        (tpm.quote, tpm.signature) = (read(quote)?, read(signature)?);
        tpm.pcrs = self.pcrs.as_deref().map(read).transpose()?;
        tpm.event_log = self.event_log.as_deref().map(read).transpose()?;
        Ok(tpm)
    }
}

impl Snp {
    pub(super) fn read(self) -> Result<Input> {
        let (mut evidence, mut expected) = Input::default();
        evidence.snp_report = Some(read(&self.report)?);
        expected.report_data = self.report_data.map(|hex| hex.0);
        self.options.add_to((evidence, expected))
    }
}

impl Tpm {
    pub(super) fn read(self) -> Result<Input> {
        let (mut evidence, mut expected) = Input::default();
        let tpm = evidence.tpm.insert(self.options.quote(&self.quote, &self.signature)?);
        (tpm.key, tpm.certificates) = (Some(read(&self.ak)?), read_chain(&[], &self.certificates)?);
        (expected.nonce, expected.trusts_attestation_key) = (Some(self.nonce.0), true);
        Ok((evidence, expected))
    }
}

impl Azure {
    pub(super) fn read(self) -> Result<Input> {
        if self.quote.is_none() && (self.pcrs.pcrs.is_some() || self.pcrs.event_log.is_some()) {
            return Err(Failure::usage("only a quote vouches for PCRs and events: add `--quote`"));
        }
        let (mut evidence, mut expected) = Input::default();
        evidence.hcl_report = Some(read(&self.hcl_report)?);
        if let Some(quote) = &self.td_quote {
            evidence.tdx = Some(td_quote(quote, self.collateral.as_deref(), &mut evidence)?);
        }
        evidence.tpm = self
            .quote
            .zip(self.signature)
            .map(|(quote, signature)| self.pcrs.quote(&quote, &signature))
            .transpose()?;
        expected.nonce = self.nonce.map(|hex| hex.0);
        self.report.add_to((evidence, expected))
    }
}

impl Tdx {
    pub(super) fn read(self) -> Result<Input> {
        let (mut evidence, mut expected) = Input::default();
        let mut tdx = td_quote(&self.quote, self.collateral.as_deref(), &mut evidence)?;
        tdx.event_log = self.event_log.as_deref().map(read).transpose()?;
        evidence.tdx = Some(tdx);
        expected.report_data = self.report_data.map(|hex| hex.0);
        expected.measurement = self.measurement.map(|hex| hex.0);
        Ok((evidence, expected))
    }
}

fn td_quote(
    quote: &Path,
    collateral: Option<&Path>,
    evidence: &mut Evidence,
) -> Result<TdxEvidence> {
    let mut tdx = TdxEvidence::default();
    tdx.quote = read(quote)?;
    collateral.into_iter().try_for_each(|folder| add_collateral(folder, &mut tdx, evidence))?;
    Ok(tdx)
}

impl Nitro {
    pub(super) fn read(self) -> Result<Input> {
        let (mut evidence, mut expected) = Input::default();
        evidence.nitro_document = Some(read(&self.document)?);
        expected.nonce = self.nonce.map(|hex| hex.0);
        Ok((evidence, expected))
    }
}

impl Own {
    pub(super) fn read(self) -> Result<Input> {
        let nonce = self.nonce.filter(|nonce| !nonce.0.is_empty());
        let mut expected =
            nonce.map(|nonce| Expected::binding(&nonce_binding(&nonce.0))).unwrap_or_default();
        let mut evidence = Evidence::from_cbor(&read(&self.file)?)?;
        if let Some(path) = &self.ak {
            let tpm = evidence.tpm.as_mut().filter(|_| evidence.hcl_report.is_none());
            let why =
                "this evidence has no TPM quote, or Azure's report names its key: drop `--ak`";
            tpm.ok_or_else(|| Failure::usage(why))?.key = Some(read(path)?);
            expected.trusts_attestation_key = true;
        }
        self.options.add_to((evidence, expected))
    }
}
