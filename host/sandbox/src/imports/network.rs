//! The addresses that the cluster has given the node's pods.

use super::{Answer, Guest};
use crate::bindings::wit::network::{Host, Ticket};
use crate::convert::Convert;

impl Host for Guest {
    fn pod_ranges(&mut self) -> wasmtime::Result<Option<Vec<String>>> {
        Ok(self.scope.environment.pod_ranges())
    }

    fn tunnel_address(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(self.scope.environment.tunnel_address())
    }

    fn tunnel_ticket(&mut self, uid: String) -> Answer<Option<Ticket>> {
        let ticket = self.scope.environment.tunnel_ticket(&uid).map_err(Convert::convert);
        Ok(ticket.map(|ticket| ticket.map(|(address, secret)| Ticket { address, secret })))
    }
}
