//! The first and only lasting process of the image that `scripts/image` builds.

use std::ffi::CStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::mount::{MountFlags, mount, mount_bind, mount_move};
use rustix::system::{RebootCommand, finit_module, reboot};
use surety_base::settings::file::read_text;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_public, wrong};

/// Each module's path, after those that it needs.
const MODULES: &str = "/etc/surety/modules";
const DHCP_CLIENT: &str = "/usr/lib/klibc/bin/ipconfig";
const FILE_SYSTEMS: [(&str, &str); 4] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("securityfs", "/sys/kernel/security"),
];

pub(super) fn prepare_machine() -> Result<()> {
    if std::process::id() != 1 {
        return Err(Failure::usage(
            "this starts a machine from its image: here, run `surety-runtime serve`",
        ));
    }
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
    join_network()
}

/// A sandbox cannot leave the kernel's first file system, since `pivot_root` refuses that. A second mount of it will do.
fn remount_root() -> std::io::Result<()> {
    mount_bind("/", "/run")?;
    std::env::set_current_dir("/run")?;
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")
}

fn join_network() -> Result<()> {
    let mut dhcp = Command::new(DHCP_CLIENT);
    dhcp.args(["-t", "20", "-c", "dhcp", "all"]).stdin(Stdio::null());
    while !dhcp.status().map_err(wrong(Path::new(DHCP_CLIENT)))?.success() {
        tracing::warn!("waiting for an address by DHCP");
        std::thread::sleep(Duration::from_secs(1));
    }
    let mut resolvers = String::new();
    for lease in fs::read_dir("/run").map_err(wrong(Path::new("/run")))?.flatten() {
        let text = read_text(&lease.path())?;
        let servers = text
            .lines()
            .filter_map(|line| line.strip_prefix("IPV4DNS")?.split('\'').nth(1)?.parse().ok());
        resolvers.extend(
            servers
                .filter(|it: &std::net::Ipv4Addr| !it.is_unspecified())
                .map(|it| format!("nameserver {it}\n")),
        );
    }
    write_public(Path::new("/etc/resolv.conf"), resolvers)
}

/// The first process may not simply end. It returns in any other.
pub(super) fn power_off() {
    if std::process::id() == 1 {
        // For the console to drain.
        std::thread::sleep(Duration::from_secs(1));
        let _ = reboot(RebootCommand::PowerOff);
    }
}
