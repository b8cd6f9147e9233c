//! The only way in which the host dials a pod.

use std::net::SocketAddr;

use davit_model::{DialError, PodNetwork};
use tokio::net::TcpStream;

pub trait DialPod {
    /// Refuses a host that is not a literal address inside the network.
    fn dial(&self, host: &str, port: u16) -> impl Future<Output = Result<TcpStream, DialError>> + Send;
}

impl DialPod for PodNetwork {
    async fn dial(&self, host: &str, port: u16) -> Result<TcpStream, DialError> {
        let address = SocketAddr::new(self.admit(host)?, port);
        let failed = |source| DialError::Failed { address: address.to_string(), source };
        let stream = TcpStream::connect(address).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        Ok(stream)
    }
}
