//! What a machine's host tells it at boot. None of it is measured, so it names only what cannot widen anything.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::RequestBuilder;
use serde::Deserialize;
use surety_base::settings::file::read_text;
use surety_base::settings::{Source, normalise};
use surety_base::{Carried, Secret, TenantId, causes};
use surety_cli::failure::{Failure, Result};
use surety_net::outbound;
use url::Url;

const FW_CFG: &str = "/sys/firmware/qemu_fw_cfg/by_name/opt/surety/settings/raw";
const METADATA_SERVICE: &str = "http://169.254.169.254";
const MAX_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Host {
    Qemu,
    Azure,
    Gcp,
    Aws,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HostSettings {
    pub(super) broker: Option<String>,
    pub(super) tenant: Option<TenantId>,
    pub(super) enrolment_secret: Option<Carried>,
    /// Makes it a trusted boot: the image prints its evidence, and serves nothing.
    #[serde(default)]
    pub(super) print_evidence: bool,
    #[serde(skip)]
    pub(super) is_a_cloud: bool,
}

impl Host {
    pub(super) async fn settings(self, service: Option<&Url>) -> Result<HostSettings> {
        let text = self.text(service).await.map_err(|why| why.within("the host's settings"))?;
        // The parser's message could quote the secret, and the console is in the host's logs.
        Source::new("", &normalise(text.expose())).parse().map_err(|_| {
            Failure::usage("the host's settings cannot be read: give TOML with `broker`, `tenant` and `enrolment_secret` as quoted text, and nothing else")
        })
    }

    async fn text(self, service: Option<&Url>) -> Result<Secret> {
        let base = service.cloned().map_or(METADATA_SERVICE.parse(), Ok).map_err(Failure::usage)?;
        let http = outbound::Route::Direct.client(&base, None)?;
        let at = |path: &str| base.join(path).map_err(Failure::usage);
        let bytes = match self {
            Self::Qemu => return Ok(Secret::new(read_text(Path::new(FW_CFG))?)),
            Self::Azure => {
                let url =
                    at("/metadata/instance/compute/userData?api-version=2021-01-01&format=text")?;
                let encoded = fetch(http.get(url).header("Metadata", "true")).await?;
                BASE64_STANDARD.decode(encoded.trim_ascii()).map_err(Failure::usage)?
            }
            Self::Gcp => {
                let url = at("/computeMetadata/v1/instance/attributes/surety")?;
                fetch(http.get(url).header("Metadata-Flavor", "Google")).await?
            }
            Self::Aws => {
                let session = http
                    .put(at("/latest/api/token")?)
                    .header("X-aws-ec2-metadata-token-ttl-seconds", "60");
                let token = fetch(session.header("Content-Length", "0")).await?;
                fetch(http.get(at("/latest/user-data")?).header("X-aws-ec2-metadata-token", token))
                    .await?
            }
        };
        String::from_utf8(bytes)
            .map(Secret::new)
            .map_err(|_| Failure::usage("they are not UTF-8 text"))
    }
}

async fn fetch(request: RequestBuilder) -> Result<Vec<u8>> {
    let failed = |error: reqwest::Error| Failure::unavailable(causes(&error));
    let response = request
        .timeout(TIMEOUT)
        .send()
        .await
        .and_then(|it| it.error_for_status())
        .map_err(failed)?;
    outbound::read_body(response, MAX_BYTES)
        .await
        .map_err(failed)?
        .ok_or_else(|| Failure::usage("they are over 64 KiB"))
}
