//! Where a PostgreSQL server is, and how it proves that.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use surety_base::Secret;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;

/// How long a host that has vanished can hold a connection.
const SILENCE: Duration = Duration::from_secs(10);
/// Short, so that the next host of a list gets its turn.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Server {
    /// Each names one host.
    pub(super) hosts: Vec<Config>,
    /// If there is TLS, the server's certificate is always verified.
    pub(super) tls: Option<MakeRustlsConnect>,
    pub(super) connections: usize,
}

impl Server {
    /// `read` gives the text of the file that `sslrootcert` names.
    pub fn parse<E: std::fmt::Display>(
        url: &Secret,
        connections: usize,
        read: impl Fn(&Path) -> Result<String, E>,
    ) -> Result<Self, StoreError> {
        let wrong = |why: &dyn std::fmt::Display| StoreError::Address(why.to_string());
        // The driver knows neither `sslrootcert` nor `verify-full`.
        let (address, query) = url.expose().split_once('?').unwrap_or((url.expose(), ""));
        let mut pairs: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |key| {
            let last = pairs.extract_if(.., |pair| pair.starts_with(key)).last()?;
            Some(percent_decode_str(last.strip_prefix(key)?).decode_utf8_lossy().into_owned())
        };
        let (mode, roots) = (take("sslmode="), take("sslrootcert="));
        if !address.starts_with("postgres://") && !address.starts_with("postgresql://") {
            return Err(wrong(&"write it as a `postgres://` URL"));
        }
        let rest = Secret::new(format!("{address}?{}", pairs.join("&")));
        let config: Config =
            rest.expose().parse().map_err(|why| wrong(&surety_base::causes(&why)))?;
        let has_tls = match mode.as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None => roots.is_some() || !is_local(&config),
            Some(_) => {
                return Err(wrong(
                    &"TLS is never left to the server: set `sslmode` to `verify-full` or `disable`",
                ));
            }
        };
        let roots =
            roots.filter(|file| has_tls && file != "system").map(|file| read(file.as_ref()));
        let roots = roots.transpose().map_err(|why| wrong(&why))?;
        let tls = has_tls
            .then(|| surety_net::postgres::connector(roots.as_deref(), mode.as_deref()))
            .transpose();
        let hosts = each_host(&config, if has_tls { SslMode::Require } else { SslMode::Disable });
        Ok(Self { hosts, tls: tls.map_err(|why| wrong(&why))?, connections })
    }
}

/// The driver would try them in turn by itself, but would wait for ever on one that accepts and never answers.
fn each_host(all: &Config, ssl_mode: SslMode) -> Vec<Config> {
    let one = |index: usize| {
        let mut one = Config::new();
        match all.get_hosts().get(index) {
            Some(Host::Tcp(name)) => _ = one.host(name),
            Some(Host::Unix(folder)) => _ = one.host_path(folder),
            None => {}
        }
        all.get_hostaddrs().get(index).map(|it| one.hostaddr(*it));
        all.get_ports().get(index).or(all.get_ports().first()).map(|it| one.port(*it));
        all.get_user().map(|it| one.user(it));
        all.get_password().map(|it| one.password(it));
        all.get_dbname().map(|it| one.dbname(it));
        all.get_options().map(|it| one.options(it));
        one.application_name(all.get_application_name().unwrap_or("surety broker"))
            .ssl_mode(ssl_mode)
            .ssl_negotiation(all.get_ssl_negotiation())
            .channel_binding(all.get_channel_binding())
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(all.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT))
            .tcp_user_timeout(SILENCE)
            .keepalives_idle(SILENCE / 2)
            .keepalives_interval(SILENCE / 10);
        one
    };
    (0..all.get_hosts().len().max(all.get_hostaddrs().len())).map(one).collect()
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}
