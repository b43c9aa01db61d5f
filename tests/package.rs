//! The tarball of `scripts/package`, and the links of the manual in it.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use surety_base::Digest;

use crate::harness::{Folder, sibling};

const PROGRAMS: [&str; 3] = ["surety", "surety-runtime", "surety-verify"];

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// As GitHub names a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let headings = text
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| line.trim_start_matches('#').trim().to_lowercase());
    headings
        .map(|it| {
            it.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
        .collect()
}

fn broken_links(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let links = text
        .split("](")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .filter(|it| !it.contains("://"));
    let is_broken = |link: &&str| {
        let (file, anchor) =
            link.split_once('#').map_or((*link, None), |(file, anchor)| (file, Some(anchor)));
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        !target.exists() || anchor.is_some_and(|it| !anchors(&target).contains(it))
    };
    links.filter(is_broken).map(|link| format!("{}: {link}", page.display())).collect()
}

#[test]
fn the_tarball_has_checksums_bills_of_materials_and_a_manual_whose_links_all_hold() {
    let folder = Folder::new();
    // Unoptimised programs would take minutes to compress.
    for program in PROGRAMS {
        folder.write(
            &format!("bin/{program}"),
            format!("#!/bin/sh\nexec {} \"$@\"\n", sibling(program).display()),
        );
        std::fs::set_permissions(
            folder.path(&format!("bin/{program}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    let mut package = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
    let tarball =
        output_of(package.arg(folder.path("bin")).env("CARGO_TARGET_DIR", folder.path("bin")));
    let (tarball, root) =
        (tarball.trim(), PathBuf::from(tarball.trim().trim_end_matches(".tar.gz")));
    output_of(
        Command::new("sha256sum")
            .args(["--check", &format!("{tarball}.sha256")])
            .current_dir(folder.path("bin")),
    );
    output_of(Command::new("tar").args(["xf", tarball]).current_dir(folder.path("bin")));
    let checked =
        output_of(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&root));
    let files: Vec<_> =
        checked.lines().map(|line| root.join(line.trim_end_matches(": OK"))).collect();
    assert_eq!(
        output_of(Command::new("find").arg(&root).args(["-type", "f"])).lines().count(),
        files.len() + 1
    );

    for program in PROGRAMS {
        let bill: Value = std::fs::read_to_string(root.join(format!("sbom/{program}.cdx.json")))
            .unwrap()
            .parse()
            .unwrap();
        assert_eq!(
            bill["metadata"]["component"]["hashes"][0]["content"],
            Digest::of(std::fs::read(root.join(program)).unwrap()).to_hex()
        );
        let has_wasmtime =
            bill["components"].as_array().unwrap().iter().any(|it| it["name"] == "wasmtime");
        assert_eq!(has_wasmtime, program != "surety-verify");
    }
    let pages: Vec<_> =
        files.iter().filter(|it| it.extension().is_some_and(|it| it == "md")).collect();
    let broken: Vec<_> = pages.iter().flat_map(|page| broken_links(page)).collect();
    assert!(pages.len() > 30 && broken.is_empty(), "{broken:#?}");
}
