//! A definition that this runtime has hashed, attested and compiled, in that order.

use std::sync::Arc;

use surety_base::{Code, Digest, Refusal};
use surety_project::archive::local::LocalPieces;
use surety_project::definition::Definition;
use surety_protocol::runtime::handshake::IssuedIdentity;

use crate::identity::Workload;
use crate::process::Image;
use crate::program::Program;
use crate::{RuntimeError, Services};

pub(crate) struct Agent {
    pub(crate) digest: Digest,
    pub(crate) workload: Arc<Workload>,
    pub(crate) code: AgentCode,
}

pub(crate) enum AgentCode {
    /// A released definition that does not compile still claims its runs, to fail them with the reason.
    Sequential(Result<Program, Refusal>),
    Process(Box<Image>),
}

impl Services {
    pub(crate) async fn fetch(&self, digest: Digest) -> Result<Definition, RuntimeError> {
        let files = self
            .identities
            .ask(&self.own, |broker| async move { broker.definition(digest).await })
            .await?;
        let checked = tokio::task::spawn_blocking(|| Definition::from_files(files)).await;
        let definition = checked.map_err(RuntimeError::unavailable)?.ok();
        definition.filter(|definition| definition.digest() == digest).ok_or_else(|| {
            let message =
                format!("the definition that the broker holds as {digest} has another digest");
            RuntimeError::Refused(Refusal::new(Code::NotReleased, message))
        })
    }

    /// The digest that is attested comes from the very bytes that are then compiled or mounted. Without `local`, the pieces
    /// of an archive come from the broker.
    pub(crate) async fn admit(
        &self,
        definition: Definition,
        local: Option<&LocalPieces>,
    ) -> Result<(Agent, IssuedIdentity), RuntimeError> {
        let digest = definition.digest();
        let image = match &self.images {
            Some(images) if definition.archive().is_some() => {
                Some(images.load(definition.clone(), |it| self.piece(it, local)).await?)
            }
            _ => None,
        };
        let (workload, identity) = match self.identities.add(Some(digest)).await {
            Err(error) if error.is(&Code::NotReleased) => {
                return Err(self.explain(&definition).await.unwrap_or(error));
            }
            attested => attested?,
        };
        tracing::info!(identity = %identity.spiffe_id, "attested");
        let code = match image {
            Some(image) => AgentCode::Process(image.into()),
            None => AgentCode::Sequential(Program::of(Arc::new(definition), &self.sandbox).await),
        };
        Ok((Agent { digest, workload, code }, identity))
    }

    async fn piece(
        &self,
        digest: Digest,
        local: Option<&LocalPieces>,
    ) -> Result<Vec<u8>, RuntimeError> {
        match local {
            Some(local) => local.read(digest).map_err(|why| RuntimeError::Refused(why.into())),
            None => {
                self.identities
                    .ask(&self.own, |broker| async move { broker.piece(digest).await })
                    .await
            }
        }
    }

    /// The broker sees only a digest. Naming the file that differs is the runtime's to do.
    async fn explain(&self, refused: &Definition) -> Option<RuntimeError> {
        let name = &refused.manifest().name;
        let latest = self
            .identities
            .ask(&self.own, |broker| async move { broker.latest_release(name).await });
        let released = self.fetch(latest.await.ok()?).await.ok()?;
        let message = format!(
            "{} has not been released: it differs from the latest release of `{name}` in `{}`",
            refused.digest(),
            refused.differences(&released).join("`, `"),
        );
        Some(RuntimeError::Refused(Refusal::new(Code::NotReleased, message)))
    }
}
