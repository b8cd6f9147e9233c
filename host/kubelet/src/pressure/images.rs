//! Removes the images that the provider pulled and that nothing uses.

use std::collections::BTreeSet;

use davit_backend::Backend;
use davit_lifecycle::{Event, PodExt};
use davit_model::{FileSystem, UnusedImage};
use jiff::Timestamp;

use crate::context::NodeContext;

/// Frees the disk down to the low threshold, if it has reached the high one.
pub(super) async fn collect(node: &NodeContext, backend: &dyn Backend, disk: &FileSystem) {
    // Listing also lets the provider note which images are in use.
    let Some(images) = removable(node, backend).await else { return };
    let Some(excess) = node.config().image_gc.excess(disk) else { return };
    let freed = remove(node, backend, images, excess).await;
    if freed < excess {
        let message = format!(
            "Failed to garbage collect required amount of images. \
             Attempted to free {excess} bytes, but only found {freed} bytes eligible to free."
        );
        node.record_node_event(Event::warning("FreeDiskSpaceFailed", message));
    }
}

/// Removes all that may go, as a kubelet does before it evicts.
pub(super) async fn remove_unused(node: &NodeContext, backend: &dyn Backend) {
    remove(node, backend, removable(node, backend).await.unwrap_or_default(), u64::MAX).await;
}

/// In the order of removal.
async fn removable(node: &NodeContext, backend: &dyn Backend) -> Option<Vec<UnusedImage>> {
    let policy = node.config().image_gc;
    if !policy.is_on() || !backend.info().borrow().capabilities.images {
        return None;
    }
    let mut wanted = BTreeSet::new();
    for handle in node.pods.all().into_iter().filter(|handle| handle.state.lock().reservation.is_some()) {
        wanted.extend(handle.entry().pod.all_containers().filter_map(|(_, container)| container.image.clone()));
    }
    let listed = backend.unused_images(&Vec::from_iter(wanted)).await;
    let images = listed.inspect_err(|error| node.errors.note(format!("cannot list images: {}", error.message))).ok()?;
    Some(policy.removal_order(images, Timestamp::now().as_nanosecond().try_into().unwrap_or(0)))
}

/// Returns how many bytes were freed, going by the images' sizes.
async fn remove(node: &NodeContext, backend: &dyn Backend, images: Vec<UnusedImage>, enough: u64) -> u64 {
    let mut freed = 0_u64;
    for image in images {
        if freed >= enough {
            break;
        }
        match backend.remove_image(&image.id).await {
            Ok(()) => {
                tracing::info!("removed image {} to free {} bytes", image.id, image.bytes);
                freed = freed.saturating_add(image.bytes);
            }
            Err(error) => node.errors.note(format!("cannot remove image {}: {}", image.id, error.message)),
        }
    }
    freed
}
