//! A symmetric key in AWS KMS. The broker finds its credentials as AWS's own tools do.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::body::Bytes;
use axum::http;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqsign_aws_core::{Credential, DefaultCredentialProvider};
use reqsign_core::{Context, HttpSend, OsEnv, ProvideCredential};
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;
use reqwest::{Client, Request, StatusCode};
use serde::Deserialize;
use serde_json::json;
use surety_base::{Secret, causes};
use surety_net::outbound::Route;
use surety_store::{KeyReply, KeyService, StoreError};
use url::Url;
use zeroize::Zeroizing;

use super::{Options, TIMEOUT, ask, failure, server_address};

#[derive(Clone, Debug)]
pub(super) struct Address {
    arn: String,
    region: String,
    pub(super) url: Url,
    pub(super) ca: Option<String>,
}

pub(super) struct Kms {
    address: Address,
    http: Client,
    /// For finding credentials.
    context: Context,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    #[serde(rename = "CiphertextBlob", alias = "Plaintext")]
    blob: Option<Secret>,
    #[serde(rename = "__type")]
    error: String,
    #[serde(alias = "Message")]
    message: String,
}

impl Address {
    pub(super) fn parse(arn: &str, mut options: Options) -> Result<Self, String> {
        let ["arn", partition, "kms", region, _, _] = arn.splitn(6, ':').collect::<Vec<_>>()[..]
        else {
            return Err(
                "give the key's ARN, like `aws-kms:arn:aws:kms:eu-west-1:111122223333:key/ID`"
                    .into(),
            );
        };
        let domain = if partition == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = options.take("endpoint").unwrap_or(format!("https://kms.{region}.{domain}"));
        let address = Self {
            arn: arn.to_owned(),
            region: region.to_owned(),
            url: server_address(&endpoint)?,
            ca: options.take("ca"),
        };
        options.finish("`endpoint` and `ca`").map(|()| address)
    }

    pub(super) fn kms(&self, http: Client, route: Route) -> Kms {
        let context = Context::new().with_env(OsEnv).with_file_read(TokioFileRead);
        Kms { address: self.clone(), http, context: context.with_http_send(CredentialRoute(route)) }
    }
}

#[derive(Debug)]
struct CredentialRoute(Route);

impl HttpSend for CredentialRoute {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let unusable = |why: String| reqsign_core::Error::unexpected(why);
        let url =
            Url::parse(&request.uri().to_string()).map_err(|why| unusable(why.to_string()))?;
        // An instance's metadata service and a pod's agent use plain HTTP, and no proxy can reach them.
        let route = if url.scheme() == "http" { &Route::Direct } else { &self.0 };
        let builder = route.builder(&url, None).map_err(|why| unusable(why.to_string()))?;
        let client = builder.timeout(TIMEOUT).build().map_err(|why| unusable(causes(&why)))?;
        ReqwestHttpSend::new(client).http_send(request).await
    }
}

impl Kms {
    async fn call(
        &self,
        operation: &str,
        member: &str,
        blob: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        let Address { arn, url, .. } = &self.address;
        let found = DefaultCredentialProvider::new().provide_credential(&self.context).await;
        let credential = found.map_err(|why| {
            StoreError::KeyServiceDown(format!("finding AWS credentials: {}", causes(&why)))
        })?;
        let credential = credential.ok_or_else(|| {
            let fix = "give this machine or pod a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            StoreError::KeyServiceRefused(format!("no AWS credentials were found: {fix}"))
        })?;
        let blob = BASE64_STANDARD.encode(blob);
        let sent: Vec<_> =
            credential.session_token.iter().chain([&blob]).map(Secret::new).collect();
        // A key's policy can require the context, and CloudTrail shows it.
        let body = json!({"KeyId": arn, member: blob, "EncryptionContext": {"purpose": "surety-root-key"}});
        let request = self.signed(operation, body.to_string(), credential);
        let unusable =
            || StoreError::KeyServiceRefused("the AWS credentials do not fit in a header".into());
        let (status, reply) = ask(&self.http, request.ok_or_else(unusable)?).await?;

        let Reply { blob, error, message } = serde_json::from_slice(&reply).unwrap_or_default();
        let (blob, said) = (
            blob.and_then(|it| BASE64_STANDARD.decode(it.expose()).ok()),
            format!("{error} {message}"),
        );
        match (blob, error.rsplit('#').next().unwrap_or_default()) {
            (Some(blob), _) if status == StatusCode::OK => Ok(blob.into()),
            (_, "IncorrectKeyException" | "InvalidCiphertextException") => {
                Err(StoreError::WrongMasterKey)
            }
            // KMS gives this one status 400.
            (_, "ThrottlingException") => {
                Err(failure(url, StatusCode::TOO_MANY_REQUESTS, &said, &sent))
            }
            _ => Err(failure(url, status, &said, &sent)),
        }
    }

    fn signed(&self, operation: &str, body: String, credential: Credential) -> Option<Request> {
        let (
            Address { url, region, .. },
            Credential { access_key_id, secret_access_key, session_token, .. },
        ) = (&self.address, credential);
        let identity =
            Credentials::new(access_key_id, secret_access_key, session_token, None, "surety")
                .into();
        let parameters = SigningParams::builder().identity(&identity).region(region).name("kms");
        let parameters =
            parameters.time(SystemTime::now()).settings(SigningSettings::default()).build().ok()?;
        let target = format!("TrentService.{operation}");
        let headers =
            [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", target.as_str())];
        let signable = SignableRequest::new(
            "POST",
            url.as_str(),
            headers.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let signature = sign(signable.ok()?, &parameters.into()).ok()?;
        let headers = headers.into_iter().chain(signature.output().headers());
        headers
            .fold(self.http.post(url.clone()), |it, (name, value)| it.header(name, value))
            .body(body)
            .build()
            .ok()
    }
}

impl KeyService for Kms {
    fn label(&self) -> &'static str {
        "aws-kms"
    }

    fn encrypt<'a>(&'a self, plain: &'a [u8]) -> KeyReply<'a, Vec<u8>> {
        Box::pin(async move { Ok(self.call("Encrypt", "Plaintext", plain).await?.to_vec()) })
    }

    fn decrypt<'a>(&'a self, ciphertext: &'a [u8]) -> KeyReply<'a, Zeroizing<Vec<u8>>> {
        Box::pin(self.call("Decrypt", "CiphertextBlob", ciphertext))
    }
}
