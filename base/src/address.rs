//! Telling addresses on this machine from others.

use std::net::IpAddr;

use url::{Host, Url};

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        // For a scheme such as `postgres`, the URL parser leaves an IPv4 address as a domain name.
        Some(Host::Domain(name)) => {
            name == "localhost" || name.parse().is_ok_and(|it: std::net::Ipv4Addr| it.is_loopback())
        }
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether the network cannot read a request to `url`: it is HTTPS, or HTTP to this machine.
pub fn is_https_or_loopback(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// Whether the address is this machine's own or its link's, where clouds keep their metadata services.
pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(it) => it.is_loopback() || it.is_link_local() || it.octets().starts_with(&[0]),
        // AWS has its metadata service at this one.
        IpAddr::V6(it) => {
            it.is_loopback()
                || it.is_unicast_link_local()
                || it.is_unspecified()
                || it.segments().starts_with(&[0xfd00, 0xec2])
        }
    }
}

/// Whether `url` is local by its text alone.
pub fn names_a_local_host(url: &Url) -> bool {
    let host =
        url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']).to_ascii_lowercase();
    host.rsplit('.').next() == Some("localhost") || host.parse().is_ok_and(is_local)
}

/// Whether `url` names an HTTP proxy, and nothing more.
pub fn is_proxy_address(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.path() == "/"
        && url.query().or(url.fragment()).is_none()
}
