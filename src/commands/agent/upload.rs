//! Sending a broker the pieces of process agents' archives that it does not have yet.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use surety_cli::failure::{Failure, Result};
use surety_cli::output::notice;
use surety_client::Client;
use surety_project::archive::local::LocalPieces;
use surety_project::definition::Definition;

const CONCURRENT_UPLOADS: usize = 4;
const DIGESTS_PER_QUESTION: usize = 10_000;

pub(crate) async fn upload(
    client: &Client,
    definitions: &[Definition],
    pieces: &LocalPieces,
) -> Result<()> {
    for definition in definitions {
        let mut all = BTreeSet::new();
        for listing in definition.archive().iter().flat_map(|it| it.listings()) {
            all.extend(pieces.listing(listing)?.pieces.into_iter().chain([listing]));
        }
        let (all, mut missing) = (Vec::from_iter(all), Vec::new());
        for some in all.chunks(DIGESTS_PER_QUESTION) {
            missing.extend(client.missing_pieces(some).await?);
        }
        if !missing.is_empty() {
            notice(&format!(
                "Sending {} of the {} pieces of `{}`.",
                missing.len(),
                all.len(),
                definition.manifest().name
            ));
        }
        let send =
            async |digest| Ok::<_, Failure>(client.put_piece(digest, pieces.read(digest)?).await?);
        stream::iter(missing)
            .map(send)
            .buffer_unordered(CONCURRENT_UPLOADS)
            .try_collect::<()>()
            .await?;
    }
    Ok(())
}
