//! Output that is recorded in files, so that any change to it shows in a diff. `make golden` rewrites them.
//!
//! Each `NAME.yaml` is a cluster, on top of `install.yml`. `NAME.txt` is what one translation makes of it: in this
//! folder with the LAN path off, and in `lan/` with it on. In `check/`, it is what `edgepod check` prints,
//! and in `check/lan/` what it prints with `--lan`.

mod annotations;
mod check;
mod follower;
mod following;
mod migrate;
mod policy;
mod reference;
mod snapshot;
mod translation;

use edgepod::translate::{Snapshot, translate};
use edgepod_lab::{cluster::documents, items, text};
use serde_json::{Value, json};
use snapshot::LanPath;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The objects that every case starts from.
const INSTALL: &str = include_str!("install.yml");

const TRANSLATED: &str = "tests/golden";
const TRANSLATED_WITH_LAN: &str = "tests/golden/lan";
const CHECKED: &str = "tests/golden/check";
const CHECKED_WITH_LAN: &str = "tests/golden/check/lan";

#[test]
fn every_case_translates_as_recorded() {
    for (folder, lan_path) in [
        (TRANSLATED, LanPath::Off),
        (TRANSLATED_WITH_LAN, LanPath::On),
    ] {
        for case in cases_in(folder) {
            let cluster = cluster_of(&objects_of(&case), lan_path);
            let translation = translate(&cluster, &snapshot::settings(lan_path));
            let rendered = translation::render(&translation);
            assert_recorded(&case.with_extension("txt"), &rendered);
        }
    }
}

#[test]
fn the_reference_is_current() {
    let page = in_repository("docs/reference.md");
    assert_recorded(&page, &reference::render());
}

#[test]
fn the_table_of_annotations_is_current() {
    let page = in_repository("docs/annotations.md");
    assert_recorded(&page, &annotations::render());
}

#[test]
fn check_prints_what_is_recorded() {
    for (folder, arguments) in [(CHECKED, &[][..]), (CHECKED_WITH_LAN, &["--lan"])] {
        for case in cases_in(folder) {
            let printed = check::run(&case, arguments);
            let both = format!("{}\n{}", printed.report, printed.refusals);
            assert_recorded(&case.with_extension("txt"), &both);
        }
    }
}

#[test]
fn json_names_the_lans_ports_beside_the_entrances() {
    let case = in_repository(CHECKED_WITH_LAN).join("client-certificate.yaml");
    let printed = check::run(&case, &["--lan", "-o", "json"]);
    let report: Value = serde_json::from_str(&printed.report).unwrap();
    let objects = items(&report["objects"]).iter();
    let rules = objects.flat_map(|object| items(&object["rules"]));
    let strict: Vec<_> = rules
        .filter(|rule| rule["host"] == "strict.example.com")
        .map(|rule| json!([rule["entrances"], rule["lanSchemes"], rule["closed"]]))
        .collect();
    let expected = [
        json!([["lan"], ["http"], 403]),
        json!([["lan"], ["https"], null]),
    ];
    assert_eq!(strict, expected);
}

#[test]
fn envoy_takes_every_case() {
    for folder in [TRANSLATED, TRANSLATED_WITH_LAN, CHECKED] {
        let mut arguments = vec!["-o", "json", "--envoy"];
        if folder == TRANSLATED_WITH_LAN {
            arguments.push("--lan");
        }
        for case in cases_in(folder) {
            let printed = check::run(&case, &arguments);
            assert!(!printed.report.contains("PRIVATE KEY"));
            let report: Value = serde_json::from_str(&printed.report).unwrap();
            assert!(!items(&report["envoy"]["edge"]["listeners"]).is_empty());
            edgepod_lab::envoy::validate(&report["envoy"]);
        }
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn cases_in(folder: &str) -> Vec<PathBuf> {
    let mut cases = Vec::new();
    for entry in fs::read_dir(in_repository(folder)).unwrap() {
        let path = entry.unwrap().path();
        if path.extension() == Some("yaml".as_ref()) {
            cases.push(path);
        }
    }
    assert!(!cases.is_empty(), "{folder} has no cases");
    cases
}

fn objects_of(case: &Path) -> Vec<Value> {
    let mut objects = documents(INSTALL);
    objects.extend(documents(&fs::read_to_string(case).unwrap()));
    objects
}

/// It has read those of the case's Secrets that a first translation asks for.
fn cluster_of(objects: &[Value], lan_path: LanPath) -> Snapshot {
    let mut cluster = Snapshot::default();
    for object in objects {
        let key = snapshot::key_of(object);
        snapshot::set(&mut cluster, text(&object["kind"]), &key, Some(object));
    }

    let settings = snapshot::settings(lan_path);
    for reference in translate(&cluster, &settings).references {
        let is_named = |object: &&Value| {
            object["kind"] == reference.kind() && snapshot::key_of(object) == *reference.key()
        };
        if let Some(object) = objects.iter().find(is_named) {
            let reading = reference.read(Some(object), None);
            Arc::make_mut(&mut cluster.readings).insert(reference, reading);
        }
    }
    cluster
}

fn assert_recorded(file: &Path, actual: &str) {
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(file, actual).unwrap();
    }
    let recorded = fs::read_to_string(file).unwrap_or_default();
    assert!(
        actual == recorded,
        "{} differs; `make golden` rewrites it. It is now:\n{actual}",
        file.display()
    );
}
