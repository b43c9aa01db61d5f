//! The first and only lasting process of the image that `scripts/image` builds.

mod clock;
mod network;
pub(super) mod power;

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::mount::{MountFlags, mount, mount_bind, mount_move};
use rustix::system::finit_module;
use surety_attestation::{Attester, nonce_binding};
use surety_base::settings::file::{folder_of, read_source, read_text};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::{write_public, wrong};
use surety_cli::output::Output;
use surety_cli::serving::stop_signal;

use super::settings::ask_host;
use super::{Attested, DeviceSettings, OpenDevice, Settings, SettingsFile, Start, retry};

/// Each module's path, after those that it needs.
const MODULES: &str = "/etc/surety/modules";
const FILE_SYSTEMS: [(&str, &str); 4] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("securityfs", "/sys/kernel/security"),
];

pub(super) async fn run(file: &SettingsFile, open: OpenDevice, output: Output) -> Result<Exit> {
    if std::process::id() != 1 {
        return Err(Failure::usage(
            "this starts a machine from its image: here, run `surety-runtime serve`",
        ));
    }
    // Until it serves, there is nothing to finish.
    let attested = tokio::select! {
        biased;
        () = stop_signal()? => None,
        attested = start(file, open, output) => attested?,
    };
    match attested {
        Some(attested) => attested.serve(output).await,
        None => Ok(Exit::Done),
    }
}

/// `None` after a trusted boot.
async fn start(file: &SettingsFile, open: OpenDevice, output: Output) -> Result<Option<Attested>> {
    tokio::task::spawn_blocking(prepare_machine).await.map_err(Failure::unavailable)??;
    let (source, folder) = (read_source(&file.config)?, folder_of(&file.config));
    let host = retry(Duration::from_secs(120), || ask_host(&source)).await?;
    if host.print_evidence {
        let text = printed_evidence(&*open(&DeviceSettings::read(&source, folder)?)?)?;
        output.result(&(), || text);
        if host.is_a_cloud {
            // GCP serves a console's log only while its machine runs.
            std::future::pending::<()>().await;
        }
        return Ok(None);
    }
    let settings = Settings::with_host(&source, folder, host)?;
    retry(Duration::MAX, || clock::set_by(&settings.config.broker)).await?;
    tokio::spawn(clock::follow(settings.config.broker.clone()));
    Start { settings, open, agents: Vec::new(), timeout: Duration::MAX }.attest().await.map(Some)
}

/// `scripts/image profile` verifies it with the nonce `00`. The event log, which may be long, comes apart and first,
/// since AWS keeps only the last 64 KB of a console.
fn printed_evidence(device: &dyn Attester) -> Result<String> {
    let mut evidence = device.attest(&nonce_binding(&[0])).map_err(Failure::unavailable)?;
    let of_tpm = evidence.tpm.as_mut().and_then(|it| it.event_log.take());
    let log = of_tpm.or_else(|| evidence.tdx.as_mut()?.event_log.take()).unwrap_or_default();
    let lines = |label: &str, bytes: &[u8]| -> String {
        bytes.chunks(32).map(|line| format!("{label}: {}\n", hex::encode(line))).collect()
    };
    Ok(lines("event-log", &log)
        + &lines("evidence", &evidence.to_cbor()?)
        + "That is all the evidence.")
}

fn prepare_machine() -> Result<()> {
    remount_root().map_err(wrong(Path::new("/")))?;
    let attach = |(kind, place): (&str, &str)| {
        mount(kind, place, kind, MountFlags::NOSUID | MountFlags::NOEXEC, None::<&CStr>)
            .map_err(wrong(Path::new(place)))
    };
    FILE_SYSTEMS.into_iter().try_for_each(attach)?;
    for module in read_text(Path::new(MODULES))?.lines() {
        // A driver for a device that this machine lacks may refuse to load.
        if let Err(why) = File::open(module).and_then(|file| Ok(finit_module(file, c"", 0)?)) {
            tracing::debug!("{module} is not loaded: {why}");
        }
    }
    attach(("configfs", "/sys/kernel/config"))?;
    // From here on, the kernel runs nothing that was not measured.
    for switch in ["modules_disabled", "kexec_load_disabled"] {
        write_public(&Path::new("/proc/sys/kernel").join(switch), "1")?;
    }
    power::watch_the_button()?;
    network::join()
}

/// A sandbox cannot leave the kernel's first file system, since `pivot_root` refuses that. A second mount of it will do.
fn remount_root() -> std::io::Result<()> {
    mount_bind("/", "/run")?;
    std::env::set_current_dir("/run")?;
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")
}
