//! The folder of manifests, with the last good version of each file.

use super::writers::Writers;
use crate::check::read::{self, Manifest};
use crate::check::{ApiServer, Id};
use anyhow::{Context, bail, ensure};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// In the state folder, so that last good versions outlive a restart.
const SAVED: &str = "manifests.json";

pub struct Folder {
    path: PathBuf,
    saved: PathBuf,
    /// Where the system has no watches to spare, a file counts as whole once it stops changing.
    writers: Option<Writers>,
    /// The objects of each file's last good version.
    good: BTreeMap<PathBuf, Vec<Value>>,
    /// Why the present version of a file, or a part of the folder, cannot be used.
    pub broken: BTreeMap<PathBuf, String>,
    /// Broken files that have no good version, and may hold a policy for other files' objects.
    pub lost_guards: BTreeSet<PathBuf>,
    /// A guard has been lost since the start, so no set of objects is known to be safe to serve.
    pub lacks_safe_set: bool,
    last_seen: Option<Listing>,
    last_read: Option<Listing>,
}

#[derive(Clone, Default, PartialEq)]
struct Listing {
    files: BTreeMap<PathBuf, Stamp>,
    /// The paths that could not be listed, and why.
    failures: BTreeMap<PathBuf, String>,
}

/// It differs after any change of a file.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
    is_unclosed: bool,
}

impl Folder {
    pub fn open(path: &Path, state_dir: &Path) -> anyhow::Result<Self> {
        fs::read_dir(path).with_context(|| {
            format!(
                "cannot read --manifests {} as user {}",
                path.display(),
                nix::unistd::geteuid()
            )
        })?;
        let saved = state_dir.join(SAVED);
        let text = fs::read(&saved).unwrap_or_default();
        Ok(Self {
            path: path.into(),
            saved,
            writers: Writers::new().ok(),
            good: serde_json::from_slice(&text).unwrap_or_default(),
            broken: BTreeMap::new(),
            lost_guards: BTreeSet::new(),
            lacks_safe_set: false,
            last_seen: None,
            last_read: None,
        })
    }

    pub fn manifests(&self) -> impl Iterator<Item = Manifest> {
        self.good.iter().flat_map(|(path, objects)| {
            objects.iter().map(|object| Manifest {
                file: path.display().to_string(),
                object: object.clone(),
            })
        })
    }

    /// Returns whether the files were read again. After the first time, that happens once two scans
    /// in a row have found the same, so that files which are copied together count together.
    pub fn scan(&mut self) -> bool {
        let listing = self.list();
        let is_first = self.last_seen.is_none();
        let has_settled = self.last_seen.as_ref() == Some(&listing);
        let is_read_already = self.last_read.as_ref() == Some(&listing);
        self.last_seen = Some(listing.clone());
        if !is_first && (!has_settled || is_read_already) {
            return false;
        }

        let good = self.read_all(&listing);
        self.last_read = Some(listing);
        let broken = self.broken.keys();
        self.lost_guards = broken
            .filter(|path| !has_version(&good, path) && may_hold_policy(path))
            .cloned()
            .collect();

        let is_whole = self.lost_guards.is_empty();
        if is_first || is_whole {
            self.lacks_safe_set = !is_whole;
        }
        // The objects that are served stay as they are, since an edit might need the lost guard.
        if is_whole || self.lacks_safe_set {
            self.good = good;
            self.save();
        }
        true
    }

    fn list(&mut self) -> Listing {
        let mut listing = Listing::default();
        for entry in read::walk(&self.path) {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) if metadata.is_dir() => {
                    if let Some(writers) = &mut self.writers {
                        writers.watch(entry.path()).ok();
                    }
                }
                Ok((metadata, entry)) if read::is_manifest(&entry) => {
                    let writers = self.writers.as_mut();
                    let stamp = Stamp {
                        inode: metadata.ino(),
                        length: metadata.len(),
                        changed: (metadata.ctime(), metadata.ctime_nsec()),
                        is_unclosed: writers
                            .is_some_and(|writers| writers.is_unclosed(entry.path())),
                    };
                    listing.files.insert(entry.into_path(), stamp);
                }
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(&self.path);
                    listing.failures.insert(path.into(), error.to_string());
                }
            }
        }
        listing
    }

    /// Notes the broken files, and returns the newest good version of each file.
    fn read_all(&mut self, listing: &Listing) -> BTreeMap<PathBuf, Vec<Value>> {
        let mut good = self.good.clone();
        // A file that could not be listed has not been deleted.
        good.retain(|path, _| {
            let mut failures = listing.failures.keys();
            listing.files.contains_key(path) || failures.any(|failed| path.starts_with(failed))
        });
        self.broken.clone_from(&listing.failures);
        for (path, stamp) in &listing.files {
            match read_file(path, *stamp) {
                Ok(objects) => {
                    good.insert(path.clone(), objects);
                }
                Err(why) => {
                    self.broken.insert(path.clone(), format!("{why:#}"));
                }
            }
        }
        good
    }

    pub fn has_good_version(&self, path: &Path) -> bool {
        has_version(&self.good, path)
    }

    fn save(&self) {
        let text = serde_json::to_vec(&self.good).unwrap_or_default();
        if let Err(error) = fs::write(&self.saved, text) {
            tracing::warn!("cannot save {}: {error}", self.saved.display());
        }
    }
}

/// Whether `files` has this file or, if the path is a folder, any file below it.
fn has_version(files: &BTreeMap<PathBuf, Vec<Value>>, path: &Path) -> bool {
    files.keys().any(|file| file.starts_with(path))
}

fn read_file(path: &Path, stamp: Stamp) -> anyhow::Result<Vec<Value>> {
    ensure!(!stamp.is_unclosed, "it is still being written");
    let objects = read::objects_in(fs::File::open(path)?)?;
    let now = path.metadata()?;
    let is_unchanged = (now.ctime(), now.ctime_nsec()) == stamp.changed;
    ensure!(is_unchanged, "it is still being written");
    ensure!(
        !objects.is_empty(),
        "it is empty; to remove its objects, delete it"
    );

    let mut trial = ApiServer::default();
    for object in &objects {
        let is_whole = object["kind"].is_string() && object["metadata"]["name"].is_string();
        ensure!(
            is_whole,
            "an object in it has no kind or no name; is it cut short?"
        );
        trial.apply(Manifest {
            file: String::new(),
            object: object.clone(),
        });
    }
    if let Some((Id { kind, key }, fault)) = trial.invalid.first() {
        bail!("{kind} {}: {fault}", key.name);
    }
    Ok(objects)
}

/// Every kind that guards another object has `Policy` in its name. An empty file counts too, since
/// a power cut can empty any file.
fn may_hold_policy(path: &Path) -> bool {
    match fs::read(path) {
        Ok(bytes) => bytes.is_empty() || crate::model::text::decode(&bytes).contains("Policy"),
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    fn service(name: &str) -> String {
        format!("kind: Service\nmetadata: {{name: {name}}}\n")
    }

    /// The names of the objects, once any change has been taken up.
    fn names(folder: &mut Folder) -> Vec<Value> {
        folder.scan();
        folder.scan();
        let manifests = folder.manifests();
        manifests
            .map(|manifest| manifest.object["metadata"]["name"].clone())
            .collect()
    }

    #[test]
    fn a_spoilt_file_leaves_its_last_good_version_and_is_named() {
        let [files, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let path = files.path().join("a.yaml");
        fs::write(&path, service("good")).unwrap();
        let mut folder = Folder::open(files.path(), state.path()).unwrap();
        assert_eq!(names(&mut folder), ["good"]);

        let cases = [
            (String::new(), "it is empty"),
            ("kind: [".into(), "line 1"),
            (service("new") + "---\nkind: CloudflareAcc", "cut short"),
            (service("new") + "spec: {ports: 80}", "Service new"),
        ];
        for (text, why) in cases {
            fs::write(&path, &text).unwrap();
            assert_eq!(names(&mut folder), ["good"], "{text}");
            assert!(folder.broken[&path].contains(why), "{:?}", folder.broken);
        }

        let mut restarted = Folder::open(files.path(), state.path()).unwrap();
        assert_eq!(names(&mut restarted), ["good"]);
        fs::remove_file(&path).unwrap();
        assert!(names(&mut restarted).is_empty());
    }

    #[test]
    fn a_file_counts_only_once_its_writer_has_closed_it() {
        let [files, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let path = files.path().join("a.yaml");
        fs::write(&path, service("old")).unwrap();
        let mut folder = Folder::open(files.path(), state.path()).unwrap();
        assert_eq!(names(&mut folder), ["old"]);

        let mut file = fs::File::create(&path).unwrap();
        file.write_all(service("new").as_bytes()).unwrap();
        assert_eq!(names(&mut folder), ["old"]);
        drop(file);
        assert_eq!(names(&mut folder), ["new"]);
    }

    #[test]
    fn only_a_policy_that_was_never_read_counts_as_a_lost_guard() {
        let [files, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let policy = files.path().join("policy.yaml");
        fs::write(&policy, "kind: RoutePolicy\nspec: [").unwrap();
        fs::write(files.path().join("other.yaml"), "kind: Service\nspec: [").unwrap();
        let mut folder = Folder::open(files.path(), state.path()).unwrap();
        folder.scan();
        assert_eq!(Vec::from_iter(&folder.lost_guards), [&policy]);

        assert!(folder.lacks_safe_set);

        fs::remove_file(&policy).unwrap();
        names(&mut folder);
        assert!(folder.lost_guards.is_empty() && !folder.lacks_safe_set);
    }

    #[test]
    fn no_edit_is_served_beside_a_new_policy_that_is_broken() {
        let [files, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let write = |name, text: &str| fs::write(files.path().join(name), text).unwrap();
        write("a.yaml", &service("old"));
        let mut folder = Folder::open(files.path(), state.path()).unwrap();
        assert_eq!(names(&mut folder), ["old"]);

        write("b.yaml", &service("new"));
        write("c.yaml", "kind: RoutePolicy\nspec: [");
        assert_eq!(names(&mut folder), ["old"]);
        assert!(!folder.lacks_safe_set);
        write("c.yaml", &service("mended"));
        assert_eq!(names(&mut folder), ["old", "new", "mended"]);
    }
}
