//! An OCI or Docker archive, read with no container engine. Nothing of it is unpacked on this machine.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use surety_base::Code;
use surety_cli::failure::{Failure, Result};
use surety_cli::output::notice;
use surety_project::archive::Defaults;
use surety_project::archive::tree::{Content, Node, Tree};
use tar::EntryType;

/// For the layers together, once they are decompressed.
const MAX_BYTES: u64 = 32 << 30;
const MAX_INDEX_DEPTH: usize = 4;
const WHITEOUT: &str = ".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";

/// In the `manifest.json` of `docker save`. Each is a path in the archive.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parts {
    config: String,
    layers: Vec<String>,
}

/// An OCI index or manifest.
#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Start>,
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Start {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    /// The digest of each, once it is decompressed.
    diff_ids: Vec<String>,
}

pub(super) fn read(path: &Path, scratch: &Path) -> Result<(Tree, Defaults)> {
    let wrong = |why| Failure::new(Code::InvalidProject, why).within(path.display());
    read_image(path, scratch).map_err(wrong)
}

fn read_image(path: &Path, scratch: &Path) -> io::Result<(Tree, Defaults)> {
    let (plain, mut archive) = (scratch.join("image.tar"), Tree::default());
    decompress(File::open(path)?, &plain, &mut { MAX_BYTES })?;
    apply_layer(&mut archive, plain).map_err(|_| not_an_image())?;
    let Parts { config, layers } = find_image(&archive)?;
    let Configuration { platform, config, rootfs } = json(&archive, &config)?;
    if platform.os != "linux" || rootfs.diff_ids.len() != layers.len() {
        return Err(io::Error::other(
            "the image is not for Linux, or its configuration does not list its layers",
        ));
    } else if !platform.is_this_machines() {
        notice(&format!(
            "warning: the image is for {:?}, and this machine cannot run it",
            platform.architecture
        ));
    }
    let (mut tree, mut room) = (Tree::default(), MAX_BYTES);
    for (number, (layer, expected)) in (1..).zip(layers.iter().zip(&rootfs.diff_ids)) {
        notice(&format!("Reading layer {number} of {}.", layers.len()));
        let plain = scratch.join(format!("layer-{number}.tar"));
        if decompress(member(&archive, layer)?, &plain, &mut room)? != *expected {
            return Err(io::Error::other(format!(
                "layer {number} does not have the digest that the image names: save the image again"
            )));
        }
        apply_layer(&mut tree, plain)?;
    }
    let Start { entrypoint, cmd, env, working_dir } = config.unwrap_or_default();
    let env: BTreeMap<_, _> = env
        .iter()
        .flatten()
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    let working_folder = working_dir.filter(|it| !it.is_empty());
    Ok((
        tree,
        Defaults {
            command: entrypoint.into_iter().chain(cmd).flatten().collect(),
            env,
            working_folder,
        },
    ))
}

fn find_image(archive: &Tree) -> io::Result<Parts> {
    let several = || {
        io::Error::other(
            "it must hold exactly one image for this kind of machine: save just that one",
        )
    };
    if archive.0.contains_key("manifest.json") {
        let [parts]: [Parts; 1] =
            json::<Vec<_>>(archive, "manifest.json")?.try_into().map_err(|_| several())?;
        return Ok(parts);
    } else if !archive.0.contains_key("index.json") {
        return Err(not_an_image());
    }
    let (blob, mut path) = (
        |it: &Descriptor| format!("blobs/{}", it.digest.replace(':', "/")),
        "index.json".to_owned(),
    );
    for _ in 0..MAX_INDEX_DEPTH {
        let Document { mut manifests, config, layers } = json(archive, &path)?;
        if let Some(config) = config {
            return Ok(Parts { config: blob(&config), layers: layers.iter().map(blob).collect() });
        }
        if manifests.len() > 1 {
            manifests.retain(|it| it.platform.as_ref().is_none_or(Platform::is_this_machines));
        }
        let [next] = manifests.as_slice() else { break };
        path = blob(next);
    }
    Err(several())
}

/// A layer's whiteouts hide only what the layers below it have, wherever they stand in it.
fn apply_layer(tree: &mut Tree, layer: PathBuf) -> io::Result<()> {
    let (mut tar, file, mut added) =
        (tar::Archive::new(BufReader::new(File::open(&layer)?)), Arc::new(layer), Vec::new());
    for entry in tar.entries_with_seek()? {
        let entry = entry?;
        let text = |bytes: &[u8]| {
            String::from_utf8(bytes.to_vec())
                .map_err(|_| io::Error::other("a file's name in it is not UTF-8"))
        };
        let (path, target) =
            (text(&entry.path_bytes())?, text(&entry.link_name_bytes().unwrap_or_default())?);
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            match name == OPAQUE_WHITEOUT {
                true => tree
                    .empty(tree.resolve(&path).rsplit_once('/').map_or("", |(folder, _)| folder)),
                false => tree.remove(&format!("{folder}/{hidden}")),
            }
            continue;
        }
        let node = match entry.header().entry_type() {
            EntryType::Directory => Ok(Node::Folder),
            EntryType::Symlink => Ok(Node::Link(target)),
            EntryType::Link => Err(target),
            EntryType::Regular | EntryType::Continuous => Ok(Node::File {
                content: Content::Stored {
                    file: file.clone(),
                    offset: entry.raw_file_position(),
                    size: entry.size(),
                },
                executable: entry.header().mode()? & 0o111 != 0,
            }),
            EntryType::GNUSparse => {
                return Err(io::Error::other(format!(
                    "{path:?} is stored as a sparse file, which is not read"
                )));
            }
            // Devices and pipes.
            _ => continue,
        };
        added.push((path, node));
    }
    for (path, node) in added {
        // A hard link becomes a copy.
        let node = node.or_else(|target| tree.0.get(&tree.resolve(&target)).cloned().ok_or(target));
        tree.insert(
            &path,
            node.map_err(|target| {
                io::Error::other(format!("{path:?} is a link to {target:?}, which is not there"))
            })?,
        );
    }
    Ok(())
}

/// From gzip, zstd or neither. Returns the digest of what it wrote, and takes its size from `room`.
fn decompress(from: impl Read, to: &Path, room: &mut u64) -> io::Result<String> {
    let (mut from, mut file, mut hash) =
        (BufReader::new(from), File::create(to)?, Context::new(&SHA256));
    let mut keep = |plain: &mut dyn Read| {
        let mut block = Vec::new();
        while let length @ 1.. = plain.take(1 << 20).read_to_end(&mut block)? {
            *room = room
                .checked_sub(length as u64)
                .ok_or_else(|| io::Error::other("it holds over 32 GiB"))?;
            hash.update(&block);
            file.write_all(&block)?;
            block.clear();
        }
        io::Result::Ok(())
    };
    match from.fill_buf()? {
        [0x1f, 0x8b, ..] => keep(&mut MultiGzDecoder::new(from))?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            while !from.fill_buf()?.is_empty() {
                keep(
                    &mut ruzstd::decoding::StreamingDecoder::new(&mut from)
                        .map_err(io::Error::other)?,
                )?;
            }
        }
        _ => keep(&mut from)?,
    }
    Ok(format!("sha256:{}", hex::encode(hash.finish())))
}

/// `docker save` links a layer that it has written before.
fn member(archive: &Tree, path: &str) -> io::Result<impl Read + use<>> {
    let found = match archive.0.get(&archive.resolve(path)) {
        Some(Node::Link(target)) => archive.0.get(
            &archive.resolve(&format!("{}/{target}", path.rsplit_once('/').map_or("", |it| it.0))),
        ),
        other => other,
    };
    let Some(Node::File { content: Content::Stored { file, offset, size }, .. }) = found else {
        return Err(io::Error::other(format!("it lacks {path:?}: save the image again")));
    };
    let mut file = File::open(&**file)?;
    file.seek(SeekFrom::Start(*offset))?;
    Ok(file.take(*size))
}

fn json<T: DeserializeOwned>(archive: &Tree, path: &str) -> io::Result<T> {
    serde_json::from_reader(BufReader::new(member(archive, path)?))
        .map_err(|why| io::Error::other(format!("its {path:?} cannot be read: {why}")))
}

fn not_an_image() -> io::Error {
    io::Error::other(
        "this is no OCI or Docker archive: make one with `docker save`, not `docker export`",
    )
}

impl Platform {
    fn is_this_machines(&self) -> bool {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        self.os == "linux" && self.architecture == architecture
    }
}
