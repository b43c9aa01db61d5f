//! Structures whose fields lie at fixed offsets.

/// `fields` are in the order of their offsets. The rest is zeros.
pub(crate) fn at_offsets(fields: &[(usize, &[u8])], length: usize) -> Vec<u8> {
    let mut structure = Vec::with_capacity(length);
    for (offset, bytes) in fields {
        structure.resize(*offset, 0);
        structure.extend(*bytes);
    }
    structure.resize(length, 0);
    structure
}
