//! Reading a provider's stream to its end.

use tokio::sync::mpsc;

pub async fn gather<T>(mut receiver: mpsc::Receiver<T>) -> Vec<T> {
    let mut all = Vec::new();
    while let Some(item) = receiver.recv().await {
        all.push(item);
    }
    all
}
