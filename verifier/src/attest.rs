//! `surety attest`.

use std::path::PathBuf;

use serde_json::json;
use surety_attestation::nonce_binding;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::write_public;
use surety_cli::hardware::Hardware;
use surety_cli::output::Output;

use super::verify::HexArgument;
use crate::machine::{Access, Opened, Shape};

#[derive(clap::Args)]
pub struct Args {
    /// The verifier's nonce
    #[arg(long, value_name = "HEX")]
    nonce: HexArgument,
    /// Where to write the evidence, for `verify evidence`
    #[arg(long, default_value = "evidence.cbor", value_name = "FILE")]
    out: PathBuf,
    /// What to attest with
    #[arg(long, default_value = "auto", ignore_case = true)]
    platform: Hardware,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    shape: Shape,
}

pub(crate) fn execute(args: &Args, output: Output) -> Result<Exit> {
    if args.nonce.0.is_empty() {
        return Err(Failure::usage(
            "an empty nonce proves nothing recent: ask the verifier for one",
        ));
    }
    if args.shape.is_given() && !args.platform.is_simulated() {
        return Err(Failure::usage(
            "`--seed` and `--fault` are for a simulator: name one with `--platform`",
        ));
    }
    let hardware = Opened::open(args.platform, &args.access, |builder| args.shape.apply(builder))?;
    let evidence =
        hardware.attester().attest(&nonce_binding(&args.nonce.0)).map_err(Failure::unavailable)?;
    write_public(&args.out, evidence.to_cbor()?)?;
    let (platform, out, nonce) =
        (evidence.platform()?, args.out.display(), hex::encode(&args.nonce.0));
    let program = surety_cli::program::name();
    output.result(&json!({"out": out.to_string(), "platform": platform, "nonce": nonce}), || {
        format!("Wrote {platform} evidence to {out}.\nCheck it with `{program} verify evidence {out} --nonce {nonce}`.")
    });
    Ok(Exit::Done)
}
