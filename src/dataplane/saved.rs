//! The last good model, kept so that a restarted container can serve with both APIs away.
//!
//! The file lives only as long as the pod, and so is read only by the release that wrote it.

use super::DataPlane;
use crate::model::Model;
use crate::telemetry::logs::OnChange;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const FILE: &str = "model.json";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// A live model is better than a saved one, so it gets this long to arrive.
const HEAD_START: Duration = Duration::from_millis(1500);
/// Each save is followed by a rest this many times as long, so a large model cannot hog the CPU.
const REST_FACTOR: u32 = 50;
/// On a busy node even a small save is slow, and the file must not fall far behind for that.
const LONGEST_REST: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub struct Saved {
    boot_id: String,
    pub model: Arc<Model>,
}

pub fn load(file: impl io::Read) -> io::Result<Saved> {
    Ok(serde_json::from_reader(BufReader::new(file))?)
}

/// Restores the saved model, and then saves the models that Envoy accepts. Never returns.
pub(super) async fn keep(plane: &DataPlane, folder: &Path) {
    let boot_id = fs::read_to_string(BOOT_ID).unwrap_or_default();
    let mut accepted = plane.accepted.subscribe();
    if let Some(model) = read_usable(&folder.join(FILE), &boot_id) {
        serve_unless_overtaken(plane, model).await;
    }

    let mut log = OnChange::default();
    while accepted.changed().await.is_ok() {
        let Some(model) = accepted.borrow_and_update().clone() else {
            continue;
        };
        let started = Instant::now();
        let path = folder.join(FILE);
        let saved = Saved {
            boot_id: boot_id.clone(),
            model,
        };
        let outcome = tokio::task::spawn_blocking(move || store(&path, &saved)).await;
        if let Ok(Err(error)) = outcome {
            log.warn(format!(
                "cannot save the configuration in {}: {error}; a restart will need the API server",
                folder.display()
            ));
        } else {
            log.clear();
        }
        sleep(LONGEST_REST.min(started.elapsed() * REST_FACTOR)).await;
    }
}

/// The saved model, if there is one from since the machine booted.
fn read_usable(path: &Path, boot_id: &str) -> Option<Arc<Model>> {
    let saved = match File::open(path).and_then(load) {
        Ok(saved) => saved,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => {
            // The error's text could quote a token, so only its kind is logged.
            tracing::warn!(
                kind = %error.kind(),
                "the saved configuration cannot be read; waiting for the cluster"
            );
            return None;
        }
    };
    // Pod addresses are dealt anew after a reboot, so an old endpoint may be someone else's.
    if boot_id.is_empty() || saved.boot_id != boot_id {
        tracing::info!("the saved configuration is from before a reboot; waiting for the cluster");
        return None;
    }
    Some(saved.model)
}

async fn serve_unless_overtaken(plane: &DataPlane, model: Arc<Model>) {
    plane.saved.send_replace(Some(model.clone()));
    let mut desired = plane.desired.subscribe();
    let live_model = timeout(HEAD_START, desired.wait_for(Option::is_some));
    if live_model.await.is_err() {
        tracing::info!("serving the saved configuration until the cluster answers");
        plane.desired.send_replace(Some(model));
    }
}

fn store(path: &Path, saved: &Saved) -> io::Result<()> {
    let draft = path.with_extension("new");
    let outcome = write(&draft, saved).and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        // It is better to have no saved model than an outdated one.
        fs::remove_file(&draft).ok();
        fs::remove_file(path).ok();
    }
    outcome
}

fn write(path: &Path, saved: &Saved) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    serde_json::to_writer(&mut file, saved)?;
    file.into_inner()?;
    Ok(())
}
