//! Waiting for a file to change. One thread polls each distinct path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::stamp::Stamp;

const INTERVAL: Duration = Duration::from_millis(250);
/// A file is announced once it has kept still this long, so that an ordinary copy or save is not read half done.
const SETTLE: Duration = Duration::from_millis(50);

static WATCHED: LazyLock<Mutex<HashMap<Arc<Path>, watch::Sender<Stamp>>>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(INTERVAL);
            poll();
        }
    });
    Mutex::default()
});

fn poll() {
    let files: Vec<_> = {
        let mut watched = WATCHED.lock();
        watched.retain(|_, sender| !sender.is_closed());
        watched.iter().map(|(path, sender)| (path.clone(), sender.clone())).collect()
    };
    let changed: Vec<_> = files
        .into_iter()
        .map(|(path, sender)| (Stamp::of(&path), path, sender))
        .filter(|(stamp, _, sender)| *stamp != *sender.borrow())
        .collect();
    if !changed.is_empty() {
        std::thread::sleep(SETTLE);
    }
    for (stamp, path, sender) in changed {
        if Stamp::of(&path) == stamp {
            sender.send_replace(stamp);
        }
    }
}

/// Some files, watched from the moment this is made: make it before reading them.
#[derive(Default)]
pub struct Watch(Vec<watch::Receiver<Stamp>>);

impl Watch {
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let subscribe = |path: PathBuf| {
            let stamp = Stamp::of(&path);
            WATCHED.lock().entry(path.into()).or_insert_with(|| watch::Sender::new(stamp)).subscribe()
        };
        Self(paths.into_iter().map(subscribe).collect())
    }

    /// Never resolves if there are no files.
    pub async fn changed(&mut self) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        // A sender is dropped only after its last receiver, so this cannot fail.
        let _ = futures::future::select_all(self.0.iter_mut().map(|file| Box::pin(file.changed()))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    async fn sees_change(watch: &mut Watch) -> bool {
        tokio::time::timeout(Duration::from_secs(30), watch.changed()).await.is_ok()
    }

    #[tokio::test]
    async fn a_file_is_followed_through_creation_a_swapped_link_and_removal() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for version in ["one", "two"] {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("file"), version).unwrap();
        }
        let mut watch = Watch::new([at("data/file")]);

        symlink("one", at("data")).unwrap();
        assert!(sees_change(&mut watch).await);
        symlink("two", at("next")).unwrap();
        fs::rename(at("next"), at("data")).unwrap();
        assert!(sees_change(&mut watch).await);
        fs::remove_file(at("two/file")).unwrap();
        assert!(sees_change(&mut watch).await);
    }
}
