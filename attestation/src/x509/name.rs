//! Comparing and showing the names of subjects and issuers.

use x509_parser::x509::X509Name;

/// A name's parts, sorted: some vendors write them in another order than its owner's certificate does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(Vec<(Vec<u8>, Vec<u8>)>);

impl Name {
    pub(crate) fn of(name: &X509Name) -> Self {
        let mut parts: Vec<_> = name
            .iter_attributes()
            .map(|part| (part.attr_type().as_bytes().to_vec(), folded(part.as_slice())))
            .collect();
        parts.sort_unstable();
        Self(parts)
    }
}

/// RFC 5280 compares without case and without extra spaces.
fn folded(value: &[u8]) -> Vec<u8> {
    let words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(&b' ').to_ascii_lowercase()
}

pub(crate) fn same_name(one: &X509Name, other: &X509Name) -> bool {
    one.as_raw() == other.as_raw() || Name::of(one) == Name::of(other)
}

pub(crate) fn common_name<'a>(name: &'a X509Name) -> &'a str {
    name.iter_common_name().next().and_then(|name| name.as_str().ok()).unwrap_or("(no name)")
}
