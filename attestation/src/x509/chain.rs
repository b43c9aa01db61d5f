//! From a leaf to a trusted root. Signatures are checked over the bytes as received,
//! since neither AMD nor TPM vendors always write DER.

use surety_base::{Code, Refusal, Timestamp};
use x509_parser::asn1_rs::{Any, BitString, FromDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::revocation_list::CertificateRevocationList;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::time::ASN1Time;
use x509_parser::x509::AlgorithmIdentifier;

use super::{Name, common_name, der_items, parse, same_name, signature_cache};
use crate::check::{Checks, malformed, unsupported};
use crate::key::{PublicKey, Scheme};
use crate::roots::{Root, is_built_in_pair};
use crate::tpm::Hash;

const MAX_INTERMEDIATES: usize = 5;
/// AMD has revoked Genoa's first signing key, and that is known without a list.
const REVOKED_BY_AMD: (&str, &[u8]) = ("ARK-Genoa", &[2, 0, 1]);
/// Directory attributes, key usage, other names, basic constraints, policies (any is accepted) and extended key usage.
const UNDERSTOOD_EXTENSIONS: [&str; 6] =
    ["2.5.29.9", "2.5.29.15", "2.5.29.17", "2.5.29.19", "2.5.29.32", "2.5.29.37"];
/// RSA under both of its identifiers, and ECDSA.
const WITH_SHA1: [&str; 3] = ["1.2.840.113549.1.1.5", "1.3.14.3.2.29", "1.2.840.10045.4.1"];

pub(crate) struct Chain<'a> {
    /// The leaf first, and the root last.
    pub(crate) certificates: Vec<X509Certificate<'a>>,
    pub(crate) root: &'a Root,
}

impl<'a> Chain<'a> {
    pub(crate) fn build(
        leaf: &X509Certificate<'a>,
        offered: &[X509Certificate<'a>],
        roots: impl Iterator<Item = &'a Root>,
        at: Timestamp,
    ) -> Result<Self, Refusal> {
        let roots: Vec<_> = roots.collect();
        let mut unused: Vec<_> = offered.iter().collect();
        // A bundle may hold a renewed certificate beside the old one.
        unused.sort_by_key(|certificate| !is_current(certificate, at));
        let (mut certificates, mut last) = (Vec::new(), leaf);
        for below in 0..=MAX_INTERMEDIATES {
            certificates.push(last.clone());
            let issues =
                |issuer: &X509Certificate| may_issue(issuer, below) && is_signed_by(last, issuer);
            let wanted = Name::of(last.issuer());
            let named = roots.iter().filter(|root| root.subject == wanted);
            let mut anchors = named.filter_map(|root| Some((*root, parse(&root.der).ok()?)));
            if let Some((root, anchor)) = anchors.find(|(_, anchor)| issues(anchor)) {
                certificates.iter().try_for_each(refuse_unknown_demands)?;
                certificates.push(anchor);
                return Ok(Self { certificates, root });
            }
            unused.retain(|other| other.as_raw() != last.as_raw());
            match unused.iter().find(|issuer| issues(issuer)) {
                Some(issuer) => last = issuer,
                None => break,
            }
        }
        refuse_unknown_algorithm(last)?;
        let issuer = common_name(last.issuer());
        Err(
            if certificates.len() == 1
                && unused.iter().any(|other| same_name(other.subject(), last.issuer()))
            {
                Refusal::new(
                    Code::BadSignature,
                    format!("`{issuer}` did not sign the certificate, or may not issue any"),
                )
            } else {
                Refusal::new(
                    Code::UntrustedRoot,
                    format!("no trusted root signed the chain, which names `{issuer}`"),
                )
            },
        )
    }

    /// Records the chain, its dates and its revocation under the three `names`. The last
    /// passes only if a current list covers every certificate from `first_listed` up.
    pub(crate) fn check(
        built: Result<Self, Refusal>,
        names: [&'static str; 3],
        lists: &[u8],
        first_listed: usize,
        at: Timestamp,
        checks: &mut Checks,
    ) -> Option<Self> {
        let [rooted, dated, unrevoked] = names;
        let described = built.map(|chain| {
            let names: Vec<_> = chain
                .certificates
                .iter()
                .map(|certificate| common_name(certificate.subject()))
                .collect();
            let description = names.join(" <- ");
            (chain, description)
        });
        let chain = checks.attempt(rooted, "a chain to a trusted root", described)?;

        let outdated = chain.certificates.iter().find(|certificate| !is_current(certificate, at));
        let shown = outdated.or(chain.certificates.first())?;
        let (subject, validity) = (common_name(shown.subject()), shown.validity());
        let actual = format!(
            "`{subject}` is valid from {} until {}",
            time(validity.not_before),
            time(validity.not_after)
        );
        checks.require(
            dated,
            outdated.is_none(),
            Code::InvalidCertificate,
            format!("every certificate valid at {at}"),
            actual,
        );

        match chain.uncovered(lists, first_listed, at) {
            Ok(Some(why)) => checks.skip(unrevoked, why),
            found => drop(checks.attempt(
                unrevoked,
                "no revoked certificate",
                found.map(|_| ((), "none is listed".to_owned())),
            )),
        }
        Some(chain)
    }

    /// Why the lists leave the question open, if they do.
    pub(crate) fn uncovered(
        &self,
        lists: &[u8],
        first_listed: usize,
        at: Timestamp,
    ) -> Result<Option<String>, Refusal> {
        let items = der_items(lists)?;
        let lists =
            items.iter().map(|der| CertificateRevocationList::from_der(der).map(|(_, list)| list));
        let lists: Vec<_> = lists
            .collect::<Result<_, _>>()
            .map_err(|error| malformed(format!("a revocation list cannot be read: {error}")))?;
        let mut open = None;
        for (certificate, issuer) in
            self.certificates.iter().zip(self.certificates.iter().skip(1)).skip(first_listed)
        {
            let (subject, authority) =
                (common_name(certificate.subject()), common_name(issuer.subject()));
            let mut revoked =
                self.root.is_built_in && (authority, certificate.raw_serial()) == REVOKED_BY_AMD;
            let mut latest = None;
            for list in lists.iter().filter(|list| same_name(list.issuer(), issuer.subject())) {
                if !signed(
                    list.tbs_cert_list.as_ref(),
                    &list.signature_algorithm,
                    &list.signature_value,
                    issuer,
                ) {
                    return Err(Refusal::new(
                        Code::BadSignature,
                        format!("`{authority}` did not sign its revocation list"),
                    ));
                }
                // Even a list that is out of date proves a revocation.
                revoked |= list
                    .iter_revoked_certificates()
                    .any(|entry| *entry.serial() == certificate.serial);
                latest = latest.max(list.next_update().map(time));
            }
            if revoked {
                let message = format!(
                    "`{authority}` has revoked `{subject}`, serial {:#x}",
                    certificate.serial
                );
                return Err(Refusal::new(Code::Revoked, message));
            }
            open = open.or(match latest {
                None => Some(format!("there is no revocation list from `{authority}`")),
                Some(due) if due < at => Some(format!(
                    "the revocation list from `{authority}` was due for renewal at {due}"
                )),
                Some(_) => None,
            });
        }
        Ok(open)
    }

    /// Whether these lists answer the question, by clearing the chain or by revoking it.
    #[cfg(feature = "kds")]
    pub(crate) fn is_settled_by(&self, lists: &[u8], first_listed: usize, at: Timestamp) -> bool {
        let found = self.uncovered(lists, first_listed, at);
        found.map_or_else(|why| why.code == Code::Revoked, |open| open.is_none())
    }

    /// A certificate that only claims to be from the root adds no trust, but its owner should learn that it is forged.
    pub(crate) fn refuse_unused(&self, offered: &[X509Certificate]) -> Result<(), Refusal> {
        let Some(root) = self.certificates.last() else { return Ok(()) };
        let mut unused = offered
            .iter()
            .filter(|other| self.certificates.iter().all(|used| used.as_raw() != other.as_raw()));
        let claims_the_root = |other: &X509Certificate| {
            [other.issuer(), other.subject()].iter().any(|name| same_name(name, root.subject()))
        };
        unused.find(|it| claims_the_root(it) && !is_signed_by(it, root)).map_or(Ok(()), |forged| {
            let subject = common_name(forged.subject());
            let message = format!("the given `{subject}` is not signed by the trusted root");
            Err(Refusal::new(Code::BadSignature, message))
        })
    }

    pub(crate) fn is_current(&self, at: Timestamp) -> bool {
        self.certificates.iter().all(|certificate| is_current(certificate, at))
    }
}

/// Such a signature cannot be checked, which does not make it forged.
fn refuse_unknown_algorithm(certificate: &X509Certificate) -> Result<(), Refusal> {
    let (subject, algorithm) = (common_name(certificate.subject()), &certificate.signature);
    // Nothing rests on the signature of a root that is merely not trusted.
    if scheme(algorithm).is_some() || same_name(certificate.subject(), certificate.issuer()) {
        return Ok(());
    }
    Err(match algorithm.algorithm.to_id_string() {
        id if WITH_SHA1.contains(&id.as_str()) => Refusal::new(
            Code::WeakAlgorithm,
            format!(
                "`{subject}` is signed with SHA-1, which proves nothing: enrol its key in a profile instead"
            ),
        ),
        id => unsupported(format!("`{subject}` is signed with the algorithm {id}")),
    })
}

/// A critical extension may narrow what a certificate is good for, so none is passed over.
fn refuse_unknown_demands(certificate: &X509Certificate) -> Result<(), Refusal> {
    let critical = certificate.extensions().iter().filter(|extension| extension.critical);
    let mut ids = critical.map(|extension| extension.oid.to_id_string());
    ids.find(|id| !UNDERSTOOD_EXTENSIONS.contains(&id.as_str())).map_or(Ok(()), |id| {
        let subject = common_name(certificate.subject());
        let message =
            format!("`{subject}` has the critical extension {id}, which is not supported");
        Err(Refusal::new(Code::InvalidCertificate, message))
    })
}

fn may_issue(issuer: &X509Certificate, intermediates_below: usize) -> bool {
    let Ok(Some(constraints)) = issuer.basic_constraints() else { return false };
    let depth_allowed = constraints
        .value
        .path_len_constraint
        .is_none_or(|most| intermediates_below <= most as usize);
    let usage_allowed =
        issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
    constraints.value.ca && depth_allowed && usage_allowed
}

fn is_signed_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    if is_built_in_pair(certificate.as_raw(), issuer.as_raw()) {
        return true;
    }
    same_name(certificate.issuer(), issuer.subject())
        && is_plainly_framed(certificate)
        && signed(
            certificate.tbs_certificate.as_ref(),
            &certificate.signature_algorithm,
            &certificate.signature_value,
            issuer,
        )
}

/// No signature covers what surrounds the signed part, and the parser is lenient there.
/// So its tags must be the usual ones, and its algorithm a copy of the signed one.
fn is_plainly_framed(certificate: &X509Certificate) -> bool {
    let (whole, signed) = (certificate.as_raw(), certificate.tbs_certificate.as_ref());
    let framed = || {
        let after_signed = Any::from_der(whole).ok()?.1.data.strip_prefix(signed)?;
        let (signature, _) = Any::from_der(after_signed).ok()?;
        let algorithm = after_signed.strip_suffix(signature)?;
        let fields = Any::from_der(signed).ok()?.1.data;
        let has_version = fields.starts_with(&[0xA0]);
        let from_serial = if has_version { Any::from_der(fields).ok()?.0 } else { fields };
        let is_copy = Any::from_der(from_serial).ok()?.0.starts_with(algorithm);
        Some(
            is_copy
                && whole.starts_with(&[0x30])
                && signature.starts_with(&[0x03])
                && Any::from_der(signature).ok()?.0.is_empty(),
        )
    };
    framed() == Some(true)
}

fn signed(
    message: &[u8],
    algorithm: &AlgorithmIdentifier,
    signature: &BitString,
    issuer: &X509Certificate,
) -> bool {
    let Some((scheme, hash)) = scheme(algorithm).filter(|_| signature.unused_bits == 0) else {
        return false;
    };
    let (key, method) = (issuer.public_key(), [scheme as u8, hash as u8]);
    signature_cache::holds(&[key.raw, &method, message, &signature.data], || {
        PublicKey::from_spki(key)
            .is_ok_and(|key| key.verifies(scheme, hash, message, &signature.data))
    })
}

/// SHA-1 is not among them.
fn scheme(algorithm: &AlgorithmIdentifier) -> Option<(Scheme, Hash)> {
    Some(match algorithm.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.11" => (Scheme::Rsassa, Hash::Sha256),
        "1.2.840.113549.1.1.12" => (Scheme::Rsassa, Hash::Sha384),
        "1.2.840.113549.1.1.13" => (Scheme::Rsassa, Hash::Sha512),
        "1.2.840.10045.4.3.2" => (Scheme::Ecdsa, Hash::Sha256),
        "1.2.840.10045.4.3.3" => (Scheme::Ecdsa, Hash::Sha384),
        "1.2.840.10045.4.3.4" => (Scheme::Ecdsa, Hash::Sha512),
        "1.2.840.113549.1.1.10" => {
            let parameters = RsaSsaPssParams::try_from(algorithm.parameters.as_ref()?).ok()?;
            match parameters.hash_algorithm_oid().to_id_string().as_str() {
                "2.16.840.1.101.3.4.2.1" => (Scheme::RsaPss, Hash::Sha256),
                "2.16.840.1.101.3.4.2.2" => (Scheme::RsaPss, Hash::Sha384),
                "2.16.840.1.101.3.4.2.3" => (Scheme::RsaPss, Hash::Sha512),
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn is_current(certificate: &X509Certificate, at: Timestamp) -> bool {
    (time(certificate.validity().not_before)..=time(certificate.validity().not_after)).contains(&at)
}

fn time(time: ASN1Time) -> Timestamp {
    Timestamp::from_unix_seconds(time.timestamp())
}
