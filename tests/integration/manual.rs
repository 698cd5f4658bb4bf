//! Follows every page of the manual in the lab. `PAGE=ingress` picks one.

use edgepod_lab::manual::{follow, page::Page};
use edgepod_lab::repository;
use std::path::{Path, PathBuf};

/// The pages are shared out among so many tests, which run side by side.
const SHARES: usize = 6;

fn pages() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository().join("docs")).unwrap();
    let mut pages: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(repository().join("README.md"));
    pages.sort();
    pages
}

fn follow_share(share: usize) {
    let wanted = std::env::var("PAGE").ok();
    let mut failures = Vec::new();
    for page in pages().into_iter().skip(share).step_by(SHARES) {
        if wanted
            .iter()
            .any(|name| page.file_stem() != Some(name.as_ref()))
        {
            continue;
        }
        // Each page gets a thread, and so a sandbox, of its own.
        let path = page.clone();
        match std::thread::spawn(move || follow(env!("CARGO_BIN_EXE_edgepod"), &path)).join() {
            Ok(Ok(())) => {}
            Ok(Err(error)) => failures.push(format!("{error:#}")),
            Err(_) => failures.push(format!("{}: the lab has failed", page.display())),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn the_first_share_of_the_pages_can_be_followed() {
    follow_share(0);
}

#[test]
fn the_second_share_of_the_pages_can_be_followed() {
    follow_share(1);
}

#[test]
fn the_third_share_of_the_pages_can_be_followed() {
    follow_share(2);
}

#[test]
fn the_fourth_share_of_the_pages_can_be_followed() {
    follow_share(3);
}

#[test]
fn the_fifth_share_of_the_pages_can_be_followed() {
    follow_share(4);
}

#[test]
fn the_sixth_share_of_the_pages_can_be_followed() {
    follow_share(5);
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.into(),
        _ => page.with_file_name(file),
    };
    let has_anchor = |target: Page| target.anchors().iter().any(|found| found == anchor);
    target.exists() && (anchor.is_empty() || Page::read(&target).is_ok_and(has_anchor))
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in Page::read(&path).unwrap().links {
            if !link.contains("://") && !leads_somewhere(&path, &link) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_index_has_every_page_and_each_guide_ends_with_how_to_check_and_undo() {
    let docs = repository().join("docs");
    let index = Page::read(&docs.join("README.md")).unwrap();
    for path in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || index.links.iter().any(|link| link == name),
            "{name}"
        );
    }

    let (_, guides) = index.text.split_once("\n## Guides\n").unwrap();
    let (guides, _) = guides.split_once("\n## ").unwrap();
    let is_guide = |link: &&String| guides.contains(&format!("]({link})"));
    for link in index.links.iter().filter(is_guide) {
        let headings = Page::read(&docs.join(link)).unwrap().headings;
        assert!(
            headings.ends_with(&["Check".into(), "Undo".into()]),
            "{link}"
        );
    }
}
