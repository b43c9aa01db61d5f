//! AMD's key distribution service, which is slow, strictly rate-limited and sometimes down for a day.

use surety_base::{Code, Refusal, Timestamp};
use x509_parser::certificate::X509Certificate;

use super::{Lookup, Resource, Service, read_der, unavailable};
use crate::roots::Vendor;
use crate::snp::{Endorsement, Offered, Product, RawReport, Signer};
use crate::x509::{Chain, der_items};
use crate::{Evidence, Roots};

pub(super) const KDS_URL: &str = "https://kdsintf.amd.com";

pub(super) async fn complete(
    lookup: &Lookup<'_>,
    evidence: &mut Evidence,
    roots: &Roots,
    at: Timestamp,
    needs_list: bool,
) -> Result<(), Refusal> {
    let snapshot = evidence.clone();
    let Some(report) = snapshot
        .raw_report()
        .filter(|report| crate::snp::is_known_version(report.version(), &roots.extra_versions))
    else {
        return Ok(());
    };
    let (Ok(signer), Ok(given), Ok(lists)) =
        (report.signer(), der_items(&evidence.certificates), der_items(&evidence.revocation_lists))
    else {
        return Ok(());
    };
    let search = Search { lookup, report, roots, at };
    let kind = signer.to_string().to_lowercase();
    let mut certificates = given.concat();
    let lists = lists.concat();
    let inspect = |certificates: &[u8]| {
        search.with_chain(certificates, |chain, it| Inspected {
            product: it.product,
            is_current: chain.is_current(at),
            is_same_level: it.tcb == search.report.reported_tcb(it.product),
            uncovered: chain.uncovered(&lists, 1, at),
        })
    };
    let mut inspected = inspect(&certificates);
    let replacement = match &inspected {
        Err(why) if why.code == Code::Unavailable => {
            Some(search.certificates(certificates.clone(), signer).await?)
        }
        Ok(it) if lookup.kds.replaces_stale && !(it.is_current && it.is_same_level) => {
            match search.certificates(Vec::new(), signer).await {
                Ok(found) => Some(found),
                // The report's own certificate is at hand, and verifying will say that it has expired.
                Err(_) if it.is_same_level => None,
                Err(why) => return Err(why),
            }
        }
        _ => None,
    };
    if let Some(found) = replacement {
        inspected = inspect(&found);
        (evidence.certificates, certificates) = (found.clone(), found);
    }
    let Ok(Inspected { product, uncovered: Ok(open), .. }) = inspected else {
        return Ok(());
    };
    // The machine chose its own list, so a cached one is added even where that is current.
    let needs_list = needs_list && open.is_some();
    let answers = |list: &[u8]| {
        search.with_chain(&certificates, |chain, _| chain.is_settled_by(list, 1, at)) == Ok(true)
    };
    match search.get(&format!("{kind}/v1/{product}/crl"), needs_list, answers).await {
        Ok(list) if lists != list => evidence.revocation_lists = [lists, list].concat(),
        Err(why) if needs_list => return Err(why),
        _ => {}
    }
    Ok(())
}

/// What a report's chain says of whether anything must be fetched.
struct Inspected {
    product: Product,
    is_current: bool,
    /// Whether the certificate is for the report's patch level.
    is_same_level: bool,
    /// Why the evidence's lists leave revocation open, if they do.
    uncovered: Result<Option<String>, Refusal>,
}

/// One completion.
struct Search<'a> {
    lookup: &'a Lookup<'a>,
    report: RawReport<'a>,
    roots: &'a Roots,
    at: Timestamp,
}

impl Search<'_> {
    fn with_chain<T>(
        &self,
        certificates: &[u8],
        read: impl FnOnce(&Chain, &Endorsement) -> T,
    ) -> Result<T, Refusal> {
        let items = der_items(certificates)?;
        let offered = Offered::parse(&items)?;
        let endorsement = offered.candidate(&self.report)?;
        Ok(read(&offered.chain(&endorsement, self.roots, self.at)?, &endorsement))
    }

    fn is_sound(&self, certificates: &[u8]) -> bool {
        self.with_chain(certificates, |chain, _| chain.is_current(self.at)) == Ok(true)
    }

    async fn certificates(&self, given: Vec<u8>, signer: Signer) -> Result<Vec<u8>, Refusal> {
        let items = der_items(&given)?;
        let offered = Offered::parse(&items)?;
        if let Ok(endorsement) = offered.candidate(&self.report) {
            let chain = self.signers(endorsement.signer, endorsement.product).await?;
            return Ok([given, chain].concat());
        }
        if signer == Signer::Vlek {
            return Err(unavailable(
                "a VLEK's certificate comes only from the cloud provider, with the report",
            ));
        }
        // A version 2 report does not say which product it is from.
        let stated =
            self.report.cpuid().and_then(|(family, model)| Product::from_cpuid(family, model));
        let mut failure = None;
        for product in Product::ALL
            .into_iter()
            .filter(|product| stated.is_none_or(|stated| stated == *product))
        {
            match self.vcek(product).await {
                Ok(found) => return Ok(found),
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        Err(failure.unwrap_or_else(|| unavailable("the report is from no known product")))
    }

    async fn vcek(&self, product: Product) -> Result<Vec<u8>, Refusal> {
        let chip = self.report.chip_id(product).ok_or_else(|| {
            unavailable("the host masks the chip's id, so its VCEK must come with the report")
        })?;
        let tcb = self.report.reported_tcb(product);
        let fmc = if product == Product::Turin {
            format!("fmcSPL={:02}&", tcb.fmc)
        } else {
            String::new()
        };
        let levels = format!(
            "{fmc}blSPL={:02}&teeSPL={:02}&snpSPL={:02}&ucodeSPL={:02}",
            tcb.bootloader, tcb.tee, tcb.snp, tcb.microcode
        );
        // Without them, AMD's built-in signing keys may still do.
        let signers = self.signers(Signer::Vcek, product).await.unwrap_or_default();
        let is_the_one = |leaf: &[u8]| {
            let items = der_items(leaf).unwrap_or_default();
            let names_it = Offered::parse(&items).is_ok_and(|offered| {
                offered
                    .endorsement(&self.report)
                    .is_ok_and(|(it, _)| it.tcb == tcb && it.chip_id.as_ref() == Some(&chip))
            });
            names_it && self.is_sound(&[leaf, &signers].concat())
        };
        let leaf = self
            .get(&format!("vcek/v1/{product}/{}?{levels}", hex::encode(&chip)), true, is_the_one)
            .await?;
        Ok([leaf, signers].concat())
    }

    async fn signers(&self, signer: Signer, product: Product) -> Result<Vec<u8>, Refusal> {
        let is_rooted = |bundle: &[u8]| {
            let items = der_items(bundle).unwrap_or_default();
            let rooted = |certificate: &X509Certificate| {
                Chain::build(certificate, &[], self.roots.of(Vendor::Amd), self.at)
                    .is_ok_and(|chain| chain.is_current(self.at))
            };
            crate::x509::parse_all(&items)
                .is_ok_and(|all| !all.is_empty() && all.iter().all(rooted))
        };
        self.get(
            &format!("{}/v1/{product}/cert_chain", signer.to_string().to_lowercase()),
            true,
            is_rooted,
        )
        .await
    }

    /// As concatenated DER.
    async fn get(
        &self,
        path: &str,
        may_fetch: bool,
        is_usable: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>, Refusal> {
        let (url, path) = (format!("{KDS_URL}/{path}"), path.to_owned());
        let resource =
            Resource { service: Service::Amd, path, url, read: read_der, extension: "der" };
        self.lookup.get(&resource, may_fetch, is_usable).await
    }
}
