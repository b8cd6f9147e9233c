//! The node's own certificates.

mod bootstrap;
mod issuer;
mod serving;

pub use bootstrap::bootstrap_client;
pub(crate) use serving::CertificateSource;
pub use serving::ServingCertificate;
