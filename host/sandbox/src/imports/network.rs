//! The addresses that the cluster has given the node's pods.

use super::Guest;
use crate::bindings::wit::network::Host;

impl Host for Guest {
    fn pod_ranges(&mut self) -> wasmtime::Result<Option<Vec<String>>> {
        Ok(self.scope.environment.pod_ranges())
    }
}
