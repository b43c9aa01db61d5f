//! `surety attest`.

use std::path::PathBuf;

use serde_json::json;
use surety_attestation::nonce_binding;

use super::verify::HexArgument;
use crate::failure::{Exit, Failure, Result};
use crate::files::write_public;
use crate::hardware::{Hardware, Shape};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The verifier's nonce
    #[arg(long, value_name = "HEX")]
    nonce: HexArgument,
    /// Where to write the evidence, for `surety verify evidence`
    #[arg(long, default_value = "evidence.cbor", value_name = "FILE")]
    out: PathBuf,
    /// What to attest with
    #[arg(long, default_value = "auto", ignore_case = true)]
    platform: Hardware,
    /// How to reach the TPM [default: device:/dev/tpmrm0]
    #[arg(long, env = "SURETY_TCTI")]
    tcti: Option<String>,
    #[command(flatten)]
    shape: Shape,
}

pub(crate) fn execute(args: &Args, output: Output) -> Result<Exit> {
    if args.nonce.0.is_empty() {
        return Err(Failure::usage(
            "an empty nonce proves nothing recent: ask the verifier for one",
        ));
    }
    if args.shape.is_given() && args.platform.simulator().is_none() {
        return Err(Failure::usage(
            "`--seed` and `--fault` are for a simulator: name one with `--platform`",
        ));
    }
    let hardware = args.platform.open(args.tcti.as_deref(), |builder| args.shape.apply(builder))?;
    let evidence =
        hardware.attester().attest(&nonce_binding(&args.nonce.0)).map_err(Failure::unavailable)?;
    write_public(&args.out, evidence.to_cbor()?)?;
    let (platform, out, nonce) =
        (evidence.platform()?, args.out.display(), hex::encode(&args.nonce.0));
    output.result(&json!({"out": out.to_string(), "platform": platform, "nonce": nonce}), || {
        format!("Wrote {platform} evidence to {out}.\nCheck it with `surety verify evidence {out} --nonce {nonce}`.")
    });
    Ok(Exit::Done)
}
