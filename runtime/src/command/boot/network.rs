//! The machine's address and name servers, by DHCP.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use surety_base::settings::file::read_text;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_public, wrong};

/// It takes one lease, writes that to a file in `LEASES`, and ends.
const DHCP_CLIENT: &str = "/usr/lib/klibc/bin/ipconfig";
const LEASES: &str = "/run";
/// Holds the longest time between renewals, in seconds.
const RENEWAL_SETTING: &str = "/etc/surety/dhcp-renewal";
const RETRY_SECONDS: u64 = 5;

/// Returns once the machine has an address. A thread then renews that at half of each lease.
pub(super) fn join() -> Result<()> {
    let setting = Path::new(RENEWAL_SETTING);
    let longest: u64 = read_text(setting)?.trim().parse().map_err(wrong(setting))?;
    let mut seconds = take_lease()?;
    let renew = move || {
        loop {
            sleep(Duration::from_secs((seconds / 2).min(longest).max(RETRY_SECONDS)));
            seconds = take_lease().unwrap_or_else(|why| {
                tracing::warn!("the DHCP lease was not renewed: {why}");
                0
            });
        }
    };
    std::thread::Builder::new().spawn(renew).map(drop).map_err(Failure::unavailable)
}

/// Returns its length in seconds.
fn take_lease() -> Result<u64> {
    let mut dhcp = Command::new(DHCP_CLIENT);
    dhcp.args(["-t", "20", "-c", "dhcp", "all"]).stdin(Stdio::null());
    while !dhcp.status().map_err(wrong(Path::new(DHCP_CLIENT)))?.success() {
        tracing::warn!("waiting for an address by DHCP");
        sleep(Duration::from_secs(1));
    }
    let files = fs::read_dir(LEASES).map_err(wrong(Path::new(LEASES)))?.flatten();
    let leases: String = files.filter_map(|it| fs::read_to_string(it.path()).ok()).collect();
    let values = |name: &'static str| {
        leases.lines().filter_map(move |line| line.strip_prefix(name)?.split('\'').nth(1))
    };
    let servers = values("IPV4DNS").filter_map(|it| it.parse::<Ipv4Addr>().ok());
    let resolvers =
        servers.filter(|it| !it.is_unspecified()).map(|it| format!("nameserver {it}\n"));
    write_public(Path::new("/etc/resolv.conf"), resolvers.collect::<String>())?;
    let lengths = values("DHCPLEASETIME").filter_map(|it| it.parse().ok());
    Ok(lengths.filter(|it| *it > 0).min().unwrap_or(u64::MAX))
}
