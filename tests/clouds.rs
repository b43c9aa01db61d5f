//! Collecting evidence as on Azure, GCP and AWS, and `doctor --report`. Each service is on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use coset::cbor::Value as Cbor;
use serde_json::{Value, json};
use surety_attestation::device::Device;
use surety_attestation::{Attester, Digest, Evidence, Platform, der_items, nonce_binding, to_pem};
use surety_hw_sim::Simulator;

use crate::harness::{Folder, Site, serve, text};
use crate::tpm_peers::{has_tss, swtpm, tool};

/// A VM, its vTPM's TCTI, and a metadata service for it.
fn on_azure(platform: Platform) -> (Simulator, String, String) {
    let machine = Simulator::builder(platform).seed(1).swtpm().start().unwrap();
    let own = machine.attest(b"").unwrap();
    let pems: Vec<_> =
        der_items(&own.certificates).unwrap().iter().map(|it| to_pem("CERTIFICATE", it)).collect();
    let td_report = BASE64_URL_SAFE_NO_PAD.encode(&own.hcl_report.unwrap()[32..32 + 1024]);
    let quote = BASE64_URL_SAFE_NO_PAD.encode(own.tdx.unwrap_or_default().quote);
    let answer =
        |is_right: bool, body: Value| is_right.then_some(Json(body)).ok_or(StatusCode::BAD_REQUEST);
    let certificates = async move |headers: HeaderMap| {
        answer(
            headers.contains_key("metadata"),
            json!({"vcekCert": pems[0], "tcbm": "DB18000000000004", "certificateChain": pems[1..].concat()}),
        )
    };
    let quoting = async move |Json(body): Json<Value>| {
        answer(body["report"] == td_report, json!({"quote": quote}))
    };
    let service = serve(|_| {
        Router::new()
            .route("/metadata/THIM/amd/certification", get(certificates))
            .route("/acc/tdquote", post(quoting))
    });
    let tcti = machine.tcti().unwrap();
    (machine, tcti, service)
}

#[test]
fn azures_report_is_read_as_the_owner_each_time_and_its_vcek_comes_along() {
    if !has_tss() {
        return;
    }
    let ((machine, tcti, service), folder) = (on_azure(Platform::Azure), Folder::new());
    tool(&tcti, "! tpm2_nvread -C 0x01400001 0x01400001");
    folder.write("roots.pem", machine.roots());
    let verdict = |service: &str| {
        folder
            .surety(&format!("attest --nonce 01 --tcti {tcti} --metadata-url {service}"))
            .succeeds();
        folder.surety("verify evidence evidence.cbor --nonce 01 --root roots.pem --offline")
    };
    verdict(&service).finds("accepted", &[]);
    verdict(&format!("{service}/absent")).finds("unavailable", &[]);
    let wrong = folder.surety(&format!("attest --nonce 01 --tcti {tcti} --platform azure-tdx"));
    assert!(wrong.is_refused(4, "unavailable").contains("for the platform `azure`"));

    let device = Device::open(None, Some(&tcti)).unwrap();
    let report = || device.attest(b"").unwrap().hcl_report.unwrap();
    assert_ne!(&report()[100..107], b"renewed");
    tool(&tcti, "printf renewed | tpm2_nvwrite -C o -i - --offset 100 0x01400001");
    assert_eq!(&report()[100..107], b"renewed");
}

#[test]
fn a_runtime_on_azures_tdx_gets_its_quote_from_the_metadata_service() {
    if !has_tss() {
        return;
    }
    let (machine, tcti, service) = on_azure(Platform::AzureTdx);
    let collateral = surety_hw_sim::FakeKds::start().unwrap();
    collateral.enrol(&machine);
    let mut site = Site::empty(&format!("--set kds.url={}", collateral.url()));
    site.surety("runtime init").succeeds();
    site.append("runtime.toml", &format!("tcti = '{tcti}'\nenrolment_secret = 'file:secret'"));
    site.write("secret", "the fleet's secret");
    site.write("roots.pem", machine.roots());
    let draft = format!(
        "runtime profile --root roots.pem --kds-url {} --out project/profiles/machine.toml",
        collateral.url()
    );
    assert!(site.surety(&draft).is_refused(4, "unavailable").contains("`metadata_url`"));
    site.append("runtime.toml", &format!("metadata_url = '{service}'"));
    let profile = site.surety(&draft).succeeds();
    assert!(
        text(&profile["profile"])
            .contains(&format!("secrets = [\"{}\"]", Digest::of("the fleet's secret")))
    );
    site.apply("").succeeds();
    site.restart_runtime();
    site.refund("pay_1", 5, "").succeeds();
}

#[test]
fn one_profile_fits_gcp_vms_whose_keys_are_certified_by_different_intermediates() {
    if !has_tss() {
        return;
    }
    let folder = Folder::new();
    let place = folder.path("");
    let issuers = serve(|_| {
        Router::new().fallback(async move |uri: axum::http::Uri| {
            std::fs::read(place.join(uri.path().trim_start_matches('/')))
                .map_err(|_| StatusCode::NOT_FOUND)
        })
    });
    // An ECC P-256 signing template.
    folder.write(
        "template",
        hex::decode("0023000b00050072000000100018000b0003001000000000").unwrap(),
    );
    let vms = ["east", "west"].map(|region| {
        let (machine, tcti) = swtpm();
        let script = format!(
            r#"cd {}
            test -e root.pem || openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -subj /CN=Root -out root.pem
            openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN={region} -CA root.pem -CAkey root.key -outform der -out {region}.crt
            tpm2_createprimary -C e -G ecc256:ecdsa-sha256:null -a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign' -f pem -o ak.pem -c ak.ctx
            tpm2_flushcontext -t
            echo 'authorityInfoAccess=caIssuers;URI:{issuers}/{region}.crt' > extensions
            openssl x509 -new -force_pubkey ak.pem -subj /CN=AK -CA {region}.crt -CAkey ca.key -extfile extensions -outform der -out ak.der
            store() {{ tpm2_nvdefine -C o -s "$(wc -c <"$2")" -a 'ownerwrite|ownerread' "$1"; tpm2_nvwrite -C o -i "$2" "$1"; }}
            store 0x01c10002 ak.der; store 0x01c10003 template
            for pcr in 1 5 6; do tpm2_pcrextend $pcr:sha256={}; done"#,
            folder.path("").display(),
            Digest::of(region).to_hex()
        );
        tool(&tcti, &script);
        folder.surety(&format!("attest --nonce 01 --tcti {tcti} --out {region}")).succeeds();
        (machine, tcti)
    });
    let draft = folder.surety("verify evidence east --root root.pem --emit-profile").succeeds();
    folder.write(
        "profile.toml",
        text(&draft["profile"]).replace("enrolment.", "enrolment = 'any' #"),
    );
    folder.surety("verify evidence west --nonce 01 --profile profile.toml").finds("accepted", &[]);
    let narrow = folder.surety("verify evidence east --root east.crt --emit-profile").succeeds();
    assert!(text(&narrow["profile"]).contains("This is an intermediate"));

    std::fs::remove_file(folder.path("west.crt")).unwrap();
    folder.surety(&format!("attest --nonce 01 --tcti {} --out west", vms[1].1)).succeeds();
    let alone = folder.surety("verify evidence west --profile profile.toml");
    assert_eq!(alone.finds("rejected", &["tpm.chain"]), "untrusted_root");
}

/// The NV indices of a NitroTPM, as AWS's own client uses them: each has a handle, a password and its data.
type Indices = Arc<Mutex<Vec<(u32, Vec<u8>, Vec<u8>)>>>;

/// It answers a request for the nonce `01` with `document`, and any other with an error.
fn nitro_tpm(document: Vec<u8>) -> (String, Indices) {
    let (listener, indices) = (TcpListener::bind("127.0.0.1:0").unwrap(), Indices::default());
    let (port, shared) = (listener.local_addr().unwrap().port(), indices.clone());
    let serve = move |mut socket: TcpStream| -> std::io::Result<()> {
        loop {
            let mut header = [0; 10];
            socket.read_exact(&mut header)?;
            let mut body = vec![0; number(&header[2..6]) - 10];
            socket.read_exact(&mut body)?;
            let (result, parameters) =
                match execute(number(&header[6..]), &body, &shared, &document) {
                    Ok(parameters) => (
                        0,
                        [&(parameters.len() as u32).to_be_bytes(), &*parameters, &[0, 0, 1, 0, 0]]
                            .concat(),
                    ),
                    Err(result) => (result, Vec::new()),
                };
            let words = [10 + parameters.len() as u32, result].map(u32::to_be_bytes).concat();
            socket.write_all(&[&[0x80, 0x02], &*words, &parameters].concat())?;
        }
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(serve(it))));
    (format!("swtpm:host=127.0.0.1,port={port}"), indices)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn split_sized(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes[2..].split_at(number(&bytes[..2]))
}

fn execute(
    command: usize,
    body: &[u8],
    indices: &Indices,
    document: &[u8],
) -> Result<Vec<u8>, u32> {
    let (handles, rest) = body.split_at(if command == 0x12A { 4 } else { 8 });
    let (session, parameters) = rest[4..].split_at(number(&rest[..4]));
    let mut indices = indices.lock().unwrap();
    if command == 0x12A {
        let (password, public) = split_sized(parameters);
        let (handle, size) = (number(&public[2..6]) as u32, number(&public[14..]));
        let is_free = indices.iter().all(|it| it.0 != handle);
        return is_free
            .then(|| indices.push((handle, password.to_vec(), vec![0xFF; size])))
            .map(|()| Vec::new())
            .ok_or(0x14C);
    }
    let found =
        indices.iter().position(|it| it.0 as usize == number(&handles[4..])).ok_or(0x28B_u32)?;
    let (_, password, data) = &mut indices[found];
    match command {
        0x122 => drop(indices.remove(found)),
        _ if split_sized(&session[7..]).0 != password => return Err(0x98E),
        0x137 => {
            let (written, offset) = split_sized(parameters);
            data[number(offset)..][..written.len()].copy_from_slice(written);
        }
        0x14E => {
            return Ok([
                &parameters[..2],
                &data[number(&parameters[2..])..][..number(&parameters[..2])],
            ]
            .concat());
        }
        0x2000_0001 => {
            let map = |key: &str, value| Cbor::Map(vec![(key.into(), value)]);
            let nonce = Cbor::from(Digest::of(nonce_binding(&[1])).as_bytes().as_slice());
            let members = [("user_data", Cbor::Null), ("nonce", nonce), ("public_key", Cbor::Null)];
            let expected = map(
                "Attestation",
                Cbor::Map(members.map(|(key, value)| (key.into(), value)).into()),
            );
            let response = match coset::cbor::from_reader::<Cbor, _>(&data[..]).unwrap() == expected
            {
                true => map("Attestation", map("document", document.into())),
                false => map("Error", "InvalidArgument".into()),
            };
            coset::cbor::into_writer(&response, &mut data[..]).unwrap();
        }
        _ => return Err(0x143),
    }
    Ok(Vec::new())
}

#[test]
fn a_nitro_tpm_gives_its_document_through_an_index_that_is_removed_again() {
    let (folder, machine) =
        (Folder::new(), Simulator::builder(Platform::NitroTpm).seed(1).start().unwrap());
    let (tcti, indices) =
        nitro_tpm(machine.attest(&nonce_binding(&[1])).unwrap().nitro_document.unwrap());
    let attest = |nonce: &str| {
        folder.surety(&format!("attest --platform nitro-tpm --nonce {nonce} --tcti {tcti}"))
    };
    // As a crash leaves it.
    indices.lock().unwrap().push((0x0153_7572, b"unknown".to_vec(), Vec::new()));
    attest("01").succeeds();
    folder.write("profile.toml", machine.profile());
    folder
        .surety("verify evidence evidence.cbor --nonce 01 --profile profile.toml")
        .finds("accepted", &[]);
    assert!(attest("02").is_refused(4, "unavailable").contains("InvalidArgument"));
    assert!(indices.lock().unwrap().is_empty());

    if has_tss() {
        let (_machine, tcti) = swtpm();
        let refused =
            folder.surety(&format!("attest --platform nitro-tpm --nonce 01 --tcti {tcti}"));
        assert!(refused.is_refused(4, "unavailable").contains("it is no NitroTPM"));
    }
}

#[test]
fn a_doctors_report_holds_evidence_that_verifies_and_each_devices_error() {
    if !has_tss() {
        return;
    }
    let ((machine, tcti, service), folder) = (on_azure(Platform::Azure), Folder::new());
    let said = folder
        .surety(&format!("doctor --report --tcti {tcti} --metadata-url {service}"))
        .succeeds();
    let report: Value = serde_json::from_str(&folder.read(text(&said["report"]))).unwrap();
    assert!(report["platform"] == "azure" && report["machine"]["kernel"].is_string(), "{report}");
    assert!(text(&report["attempts"]["tdx"]["error"]["message"]).contains("/dev/tdx_guest"));
    let attempt = &report["attempts"]["azure"];
    assert_eq!(attempt["verdict"]["reason"]["code"], "untrusted_root");
    let evidence = BASE64_STANDARD.decode(text(&attempt["evidence"])).unwrap();
    assert!(Evidence::from_cbor(&evidence).unwrap().hcl_report.is_some());
    folder.write("evidence", evidence);
    folder.write("roots.pem", machine.roots());
    let line = format!(
        "verify evidence evidence --offline --root roots.pem --nonce {}",
        text(&report["nonce"])
    );
    assert_eq!(folder.surety(&line).succeeds()["fresh"], true);
}
