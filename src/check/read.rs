//! Manifests from files, folders and standard input.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 64;
const MAX_ALIASES: usize = 10_000;
/// What aliases may add up to, in nodes.
const MAX_EXPANSION: usize = 500_000;

#[derive(Clone)]
pub struct Manifest {
    pub file: String,
    pub object: Value,
}

/// Each path is a file, a folder, or `-` for standard input.
pub fn all(paths: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            manifests.extend(from_stream("standard input", std::io::stdin())?);
        } else {
            manifests.extend(from_path(path)?);
        }
    }
    ensure!(
        manifests
            .iter()
            .any(|manifest| manifest.object["kind"].is_string()),
        "there is nothing to check: the input holds no object with a kind"
    );
    Ok(manifests)
}

fn from_path(path: &Path) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for entry in walk(path) {
        // The error's text has its cause already, which a chain of causes would repeat.
        let entry = entry.map_err(|error| anyhow!("{error}"))?;
        if is_manifest(&entry) {
            let name = entry.path().display().to_string();
            let file = File::open(entry.path()).with_context(|| name.clone())?;
            manifests.extend(from_stream(&name, file)?);
        }
    }
    if path.is_dir() && manifests.is_empty() {
        bail!(
            "{}: it has no manifest in a .yaml, .yml or .json file",
            path.display()
        );
    }
    Ok(manifests)
}

/// All below the path that is not hidden.
pub fn walk(path: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    walk.into_iter().filter_entry(|entry| !is_hidden(entry))
}

fn is_named_by_user(entry: &DirEntry) -> bool {
    entry.depth() == 0
}

fn is_hidden(entry: &DirEntry) -> bool {
    !is_named_by_user(entry) && entry.file_name().to_string_lossy().starts_with('.')
}

/// What the user names is read whatever it is called, and may be a pipe.
pub fn is_manifest(entry: &DirEntry) -> bool {
    if is_named_by_user(entry) {
        return !entry.file_type().is_dir();
    }
    let extension = entry.path().extension().unwrap_or_default();
    let is_known = |known: &&str| extension.eq_ignore_ascii_case(known);
    entry.file_type().is_file() && EXTENSIONS.iter().any(is_known)
}

fn from_stream(file: &str, content: impl Read) -> anyhow::Result<Vec<Manifest>> {
    let objects = objects_in(content).with_context(|| file.to_owned())?;
    let manifests = objects.into_iter().map(|object| Manifest {
        file: file.into(),
        object,
    });
    Ok(manifests.collect())
}

pub fn objects_in(content: impl Read) -> anyhow::Result<Vec<Value>> {
    let text = decode(content)?;
    let mut objects = Vec::new();
    for document in parse(&text)? {
        unpack(document, &mut objects)?;
    }
    Ok(objects)
}

fn decode(content: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    content.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_BYTES,
        "it is larger than {} MiB; split it",
        MAX_BYTES >> 20
    );
    // PowerShell writes UTF-16, with a byte order mark.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed,
        "it is not {} text; save it as UTF-8",
        encoding.name()
    );
    // Files that were joined together each bring their own mark.
    Ok(text.replace("\n\u{feff}", "\n"))
}

/// The documents of a text, as kubectl finds them: JSON values in a row, or else YAML.
fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    if let Ok(values) = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect()
    {
        return Ok(values);
    }
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // An excerpt could be a Secret's.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
            max_documents: MAX_BYTES,
            max_events: MAX_BYTES / 4,
            max_nodes: MAX_BYTES / 8,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANSION },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))
}

/// Adds a document's objects: the document itself, or the items of an array or of a `List`.
fn unpack(mut document: Value, objects: &mut Vec<Value>) -> anyhow::Result<()> {
    let kind = document["kind"].as_str().unwrap_or_default();
    if kind.ends_with("List")
        && let Some(items) = document.get_mut("items")
    {
        document = items.take();
    }
    match document {
        Value::Null => {}
        Value::Object(_) => {
            refuse_misspelt_list(&document)?;
            fill_empty_values(&mut document);
            objects.push(document);
        }
        Value::Array(items) => {
            for item in items {
                unpack(item, objects)?;
            }
        }
        _ => bail!("it holds plain text where an object should be; is it a manifest?"),
    }
    Ok(())
}

/// A list whose kind is misspelt would be skipped as an unknown object, with all of its items.
fn refuse_misspelt_list(object: &Value) -> anyhow::Result<()> {
    let is_list = object["items"][0]["kind"].is_string() && object["metadata"]["name"].is_null();
    ensure!(
        !is_list,
        "nothing in its items is checked, since their kind is {}; write `kind: List`",
        object["kind"]
    );
    Ok(())
}

/// To the API server, a label or an annotation with no value has the empty text.
fn fill_empty_values(object: &mut Value) {
    for field in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(entries)) = object.pointer_mut(field) {
            for value in entries.values_mut().filter(|value| value.is_null()) {
                *value = "".into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_unpacked_in_order() {
        let cases = [
            ("kind: A\n---\n---\nkind: B", "A B"),
            ("[{kind: A}, [{kind: B}], {kind: C}]", "A B C"),
            (
                "{kind: List, items: [{kind: AList, items: [{kind: A}]}]}",
                "A",
            ),
            ("{kind: List, items: null}", ""),
            ("{kind: AllowList}", "AllowList"),
            ("{kind: A, metadata: {name: a}, items: [{kind: B}]}", "A"),
            (r#"{"kind": "A"}{"kind": "B"} {"kind": "C"}"#, "A B C"),
            ("kind: A\nkind: B", "B"),
        ];
        for (text, expected) in cases {
            let objects = objects_in(text.as_bytes()).unwrap();
            let kinds: Vec<_> = objects
                .iter()
                .map(|object| object["kind"].as_str().unwrap())
                .collect();
            assert_eq!(kinds.join(" "), expected, "{text}");
        }
    }
}
