//! The OCI images, run by runc, and the Kubernetes manifests.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Folder, Process, Site, eventually, free_port, probe, provided, sibling, text,
};
use crate::tpm_peers::{has_tss, swtpm};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn shell(folder: &Folder, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(folder.path("")).output().unwrap();
    assert!(
        output.status.success(),
        "{script}: {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// As the manifests ask: the image's own user, no capabilities, and a root that cannot be written. It shares this machine's loopback.
struct Container<'a> {
    folder: &'a Folder,
    process: Process,
    name: String,
}

impl<'a> Container<'a> {
    /// Each mount is a path here, a path inside, and `ro` or `rw`. With no `arguments` it runs the image's own command.
    fn start(folder: &'a Folder, image: &str, mounts: &[[&str; 3]], arguments: &str) -> Self {
        let name = surety_base::RunId::generate().to_string();
        if !folder.path(image).exists() {
            shell(
                folder,
                &format!(
                    "skopeo --insecure-policy copy oci-archive:images/{image}.oci.tar oci:layout:{image}; umoci unpack --image layout:{image} {image}"
                ),
            );
        }
        let mut config: Value = folder.read(&format!("{image}/config.json")).parse().unwrap();
        assert_eq!(config["process"]["user"]["uid"], 65532);
        config["root"] = json!({"path": folder.path(&format!("{image}/rootfs")), "readonly": true});
        (config["process"]["terminal"], config["process"]["capabilities"]) =
            (json!(false), json!({}));
        if !arguments.is_empty() {
            let program = text(&config["process"]["args"][0]).to_owned();
            config["process"]["args"] =
                [&*program].into_iter().chain(arguments.split(' ')).collect();
        }
        config["linux"]["namespaces"] =
            json!([{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}]);
        // As `docker run --device` does, for terminals such as the one that stands in for the TPM.
        config["linux"]["resources"]["devices"] =
            json!([{"allow": true, "type": "c", "major": 136, "access": "rw"}]);
        let all = config["mounts"].as_array_mut().unwrap();
        all.retain(|it| it["type"] != "cgroup");
        all.extend(mounts.iter().map(|[from, to, access]| json!({"source": folder.path(from), "destination": to, "options": ["bind", access]})));
        folder.write(&format!("{name}/config.json"), config.to_string());
        let mut runc = runc(folder);
        runc.args(["run", "--bundle", &name, &name]);
        Self { folder, process: folder.spawn(runc), name }
    }

    fn signal(&self, name: &str) {
        runc(self.folder).args(["kill", &self.name, name]).output().unwrap();
    }
}

fn runc(folder: &Folder) -> Command {
    let mut runc = Command::new("runc");
    runc.arg("--root").arg(folder.path("runc")).current_dir(folder.path(""));
    runc.stdin(std::process::Stdio::null());
    runc
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        runc(self.folder).args(["delete", "--force", &self.name]).output().unwrap();
    }
}

#[test]
fn the_broker_and_a_runtime_with_a_tpm_device_refund_from_their_containers() {
    let Some((python, _)) = provided("SURETY_TEST_PYTHON")
        .zip(provided("SURETY_TEST_CONTAINERS"))
        .filter(|_| has_tss())
    else {
        return;
    };
    let ((machine, tcti), mut site) = (swtpm(), Site::empty(""));
    site.broker = None;
    let programs = format!(
        "--broker {} --runtime {}",
        sibling("surety").display(),
        sibling("surety-runtime").display()
    );
    shell(
        &site,
        &format!(
            "{ROOT}/scripts/image oci images {programs}; cd images; sha256sum --check SHA256SUMS"
        ),
    );
    shell(
        &site,
        "mkdir state etc; mv broker.toml master.key surety.db* witness.txt state; cp issuer.pem state; chown -R 65532 state; cp ca.pem etc",
    );
    let mut broker =
        Container::start(&site, "surety-broker", &[["state", "/var/lib/surety", "rw"]], "");
    site.becomes("ready");

    let mut bridge = Command::new(format!("{python}/python"));
    bridge.args([
        "-B",
        &format!("{ROOT}/tests/programs/tpm_device.py"),
        tcti.rsplit('=').next().unwrap(),
    ]);
    let mut bridge = site.spawn(bridge);
    let (device, health) =
        (bridge.first_line()["path"].take(), format!("127.0.0.1:{}", free_port()));
    site.surety("runtime init --config etc/runtime.toml --ca etc/ca.pem").succeeds();
    site.append("etc/runtime.toml", &format!("health_listen = '{health}'"));
    site.write("etc/vendor.pem", machine.roots());
    shell(&site, "chmod -R a+rX etc");
    let mounts = [["etc", "/etc/surety", "ro"], [text(&device), "/dev/tpmrm0", "rw"]];
    let mut without = Container::start(&site, "surety-runtime", &mounts[..1], "");
    assert!(
        without.process.exit_code() != Some(0) && without.process.log().contains("TPM"),
        "{}",
        without.process.log()
    );

    let draft = "runtime profile --config /etc/surety/runtime.toml --root /etc/surety/vendor.pem";
    let mut drafting = Container::start(&site, "surety-broker", &mounts, draft);
    assert_eq!(drafting.process.exit_code(), Some(0), "{}", drafting.process.log());
    site.write("project/profiles/machine.toml", drafting.process.printed());
    site.apply("").succeeds();
    let mut runtime = Container::start(&site, "surety-runtime", &mounts, "");
    eventually("the runtime", || {
        (probe(&format!("http://{health}/readyz"), None).0 == 200).then_some(())
    });
    site.refund("pay_1", 500, "").succeeds();
    assert_eq!(site.tool.refunds("pay_1")[0].claims()["attestation"]["host_trusted"], true);
    for container in [&mut runtime, &mut broker] {
        container.signal("TERM");
        assert_eq!(container.process.exit_code(), Some(0));
    }

    let validate = "import sys; from cyclonedx.schema import SchemaVersion; from cyclonedx.validation.json import JsonStrictValidator as V; \
                    sys.exit(V(SchemaVersion.V1_6).validate_str(sys.stdin.read()))";
    for (image, program, has_cedar) in
        [("surety-broker", "surety", true), ("surety-runtime", "surety-runtime", false)]
    {
        let file = format!("{image}/rootfs/usr/share/surety/sbom.cdx.json");
        shell(
            &site,
            &format!("{python}/python -c '{validate}' <{file}; cmp {file} images/{image}.cdx.json"),
        );
        let bill: Value = site.read(&file).parse().unwrap();
        let has =
            |name: &str| bill["components"].as_array().unwrap().iter().any(|it| it["name"] == name);
        assert_eq!(
            [has("wasmtime"), has("libc6"), has("cedar-policy"), has("wat")],
            [true, true, has_cedar, false]
        );
        let hash = shell(&site, &format!("sha256sum {image}/rootfs/usr/local/bin/{program}"));
        assert!(hash.starts_with(text(&bill["metadata"]["component"]["hashes"][0]["content"])));
    }
}

#[test]
fn the_manifests_fit_kubernetes_schemas() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let folder = Folder::new();
    let validate = format!("{python}/kubernetes-validate --strict --kubernetes-version 1.34");
    let said =
        shell(&folder, &format!("cp {ROOT}/deploy/kubernetes/*.yml .; {validate} *.yml 2>&1"));
    assert_eq!(said.matches(" passed for ").count(), 7, "{said}");
    folder.replace("broker.yml", "readinessProbe", "readynessProbe");
    assert!(shell(&folder, &format!("! {validate} broker.yml 2>&1")).contains("readynessProbe"));
}
