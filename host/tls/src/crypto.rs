//! The cryptography behind every connection.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider that the host links")]
pub fn provider() -> &'static Arc<CryptoProvider> {
    static RING: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        // By default P-384 comes first, and takes milliseconds for each connection.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
    });
    &RING
}

/// Makes it the default of the libraries that set up their own TLS.
pub fn install_provider() {
    // It fails only if one is installed already.
    let _ = provider().as_ref().clone().install_default();
}
