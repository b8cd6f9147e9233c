//! Names for the plain values that many types hold.

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Timestamp = u64;
/// Names and values, in order.
pub type Pairs = Vec<(String, String)>;
/// Amounts by Kubernetes resource name: `cpu` in millicores, memory and storage in bytes, the rest as counts.
pub type Amounts = Vec<(String, u64)>;
