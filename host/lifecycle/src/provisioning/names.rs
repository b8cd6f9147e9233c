//! The names that tie StorageClasses, claims and PersistentVolumes to Davit.

pub const PROVISIONER: &str = "davit.dev/volumes";
/// The label on each PersistentVolume, which lets the API server leave all others out of the watch.
pub const SELECTOR: &str = "davit.dev/provisioned";

/// The volume attribute that names the node. Unlike a label, it can hold any name, and cannot be changed.
pub(super) const NODE: &str = "davit.dev/node";
/// Keeps a PersistentVolume that is deleted before its claim until its reclaim policy has been applied.
pub(super) const FINALIZER: &str = "davit.dev/reclaim";
/// Tells Kubernetes' own controller to leave the deletion to someone else.
pub(super) const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub(super) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Kubernetes still prefers this to `storageClassName`, in quotas too.
pub(super) const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
