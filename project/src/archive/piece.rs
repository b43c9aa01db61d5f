//! A piece is stored and sent compressed. Its digest is of the plain bytes, so no compressor can change an agent's digest.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use surety_base::Digest;

use super::ArchiveError;

/// Only a listing comes near this.
pub const MAX_MIB: usize = 64;

pub fn compress(plain: &[u8]) -> Result<Vec<u8>, ArchiveError> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder
        .write_all(plain)
        .and_then(|()| encoder.finish())
        .map_err(|why| ArchiveError(why.to_string()))
}

/// The plain bytes, if they have `digest`.
pub fn open(digest: Digest, compressed: &[u8]) -> Result<Vec<u8>, ArchiveError> {
    let mut plain = Vec::new();
    let read = GzDecoder::new(compressed).take((MAX_MIB << 20) as u64).read_to_end(&mut plain);
    match read.is_ok() && Digest::of(&plain) == digest {
        true => Ok(plain),
        false => Err(ArchiveError(format!(
            "the piece {digest} of the archive has been changed or damaged"
        ))),
    }
}
