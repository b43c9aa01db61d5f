//! Intel's provisioning certification service (PCS), version 4, or a caching service (PCCS) in its place.

use reqwest::header::HeaderMap;
use surety_base::Refusal;

use super::{Lookup, Resource, Service};
use crate::tdx::collateral::{Kind, Scope};
use crate::tdx::{Pck, RawQuote, pck};
use crate::x509::{self, der_items};
use crate::{Evidence, Roots, Timestamp};

const PCS_URL: &str = "https://api.trustedservices.intel.com";
/// Intel's own service does not have the root's list where a caching service does.
const ROOT_LIST_URL: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";
const CHAIN_HEADERS: [&str; 3] =
    ["tcb-info-issuer-chain", "sgx-tcb-info-issuer-chain", "sgx-enclave-identity-issuer-chain"];

/// Adds what it can, and returns why it could not add the rest.
pub(super) async fn complete(
    lookup: &Lookup<'_>,
    evidence: &mut Evidence,
    roots: &Roots,
    at: Timestamp,
) -> Result<(), Refusal> {
    let Evidence { tdx: Some(tdx), certificates, revocation_lists, .. } = evidence else {
        return Ok(());
    };
    let Ok(items) = RawQuote::parse(&tdx.quote).map(|quote| quote.certificates) else {
        return Ok(());
    };
    let offered = x509::parse_all(&items).unwrap_or_default();
    // Only a real platform's certificate causes a request.
    let (Some(Ok(pck)), Ok(chain), Ok(mut signers), Ok(mut lists)) = (
        offered.first().map(Pck::read),
        pck::chain(&offered, roots, at),
        der_items(certificates),
        der_items(revocation_lists),
    ) else {
        return Ok(());
    };
    let add = |all: &mut Vec<Vec<u8>>, der| all.extend((!all.contains(&der)).then_some(der));
    let mut result = Ok(());

    // The machine chose what it sent, so a cached list or a later document is used even where that is current.
    for (resource, first_listed) in [(root_list(), 1), (pck_list(&pck), 0)] {
        let given = lists.concat();
        let answers = |list: &[u8]| chain.is_settled_by(&[list, &given].concat(), first_listed, at);
        let is_needed = matches!(chain.uncovered(&given, first_listed, at), Ok(Some(_)));
        match lookup.get(&resource, is_needed, answers).await {
            Ok(list) => add(&mut lists, list),
            Err(why) if is_needed => result = result.and(Err(why)),
            Err(_) => {}
        }
    }
    *revocation_lists = lists.concat();

    let scope = Scope { pck: &pck, root: chain.root, revocation_lists, at };
    for (kind, file) in
        [(Kind::TcbInfo, &mut tdx.tcb_info), (Kind::QeIdentity, &mut tdx.qe_identity)]
    {
        let given = match scope.open(kind, file.as_deref(), &signers.concat()) {
            Ok(document) => Some(document.evaluation),
            Err(why) if why.code == surety_base::Code::Unavailable => None,
            Err(_) => continue,
        };
        let is_later = |kept: &[u8]| {
            let (chain, json) = parts(kept);
            scope.open(kind, Some(json), chain).is_ok_and(|it| Some(it.evaluation) > given)
        };
        match lookup.get(&document(kind, &pck), given.is_none(), is_later).await {
            Ok(kept) => {
                let (chain, json) = parts(&kept);
                der_items(chain)?.into_iter().for_each(|der| add(&mut signers, der));
                *file = Some(json.to_vec());
            }
            Err(why) if given.is_none() => result = result.and(Err(why)),
            Err(_) => {}
        }
    }
    *certificates = signers.concat();
    result
}

fn resource(
    path: String,
    read: fn(&HeaderMap, &[u8]) -> Vec<u8>,
    extension: &'static str,
) -> Resource {
    Resource { service: Service::Intel, url: format!("{PCS_URL}/{path}"), path, read, extension }
}

fn root_list() -> Resource {
    let at_a_mirror = resource("sgx/certification/v4/rootcacrl".to_owned(), read_list, "der");
    Resource { url: ROOT_LIST_URL.to_owned(), ..at_a_mirror }
}

fn pck_list(pck: &Pck) -> Resource {
    resource(
        format!("sgx/certification/v4/pckcrl?ca={}&encoding=der", pck.authority),
        read_list,
        "der",
    )
}

fn document(kind: Kind, pck: &Pck) -> Resource {
    let name = match kind {
        Kind::TcbInfo => format!("tcb?fmspc={}", hex::encode_upper(pck.fmspc)),
        Kind::QeIdentity => "qe/identity".to_owned(),
    };
    resource(format!("tdx/certification/v4/{name}"), read_document, "txt")
}

/// A caching service sends the root's list in hex.
fn read_list(headers: &HeaderMap, body: &[u8]) -> Vec<u8> {
    hex::decode(body.trim_ascii()).unwrap_or_else(|_| super::read_der(headers, body))
}

/// The signer's chain comes in a header, and is kept in front of the JSON.
fn read_document(headers: &HeaderMap, body: &[u8]) -> Vec<u8> {
    let chain = CHAIN_HEADERS.iter().find_map(|name| headers.get(*name));
    let chain = percent_encoding::percent_decode(chain.map_or(&[], |it| it.as_bytes()));
    chain.chain([b'\n']).chain(body.iter().copied()).collect()
}

fn parts(kept: &[u8]) -> (&[u8], &[u8]) {
    kept.split_at(kept.iter().position(|byte| *byte == b'{').unwrap_or(0))
}
