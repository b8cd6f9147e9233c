//! How far the node's pod network has got.

use std::sync::Arc;

use davit_network::Bridge;
use davit_network::tunnel::Tunnel;

#[derive(Debug, Default, Clone)]
pub(crate) enum NetworkState {
    /// This replica has not yet looked.
    #[default]
    Starting,
    /// The backend provides it.
    Backend,
    Bridge(Arc<Bridge>),
    Tunnel(Arc<Tunnel>),
    /// With the cause and the fix.
    Unavailable(String),
}

impl NetworkState {
    pub fn bridge(&self) -> Option<Arc<Bridge>> {
        match self {
            Self::Bridge(bridge) => Some(bridge.clone()),
            _ => None,
        }
    }

    pub fn tunnel(&self) -> Option<Arc<Tunnel>> {
        match self {
            Self::Tunnel(tunnel) => Some(tunnel.clone()),
            _ => None,
        }
    }

    /// Why a pod cannot be given an address now.
    pub fn fault(&self) -> Option<&str> {
        match self {
            Self::Starting => Some("the pod network is being set up"),
            Self::Backend | Self::Bridge(_) | Self::Tunnel(_) => None,
            Self::Unavailable(why) => Some(why),
        }
    }
}

impl PartialEq for NetworkState {
    fn eq(&self, other: &Self) -> bool {
        let ranges = |state: &Self| state.bridge().map(|bridge| bridge.ranges().clone());
        let tunnel = |state: &Self| state.tunnel().as_ref().map(Arc::as_ptr);
        (self.fault(), ranges(self), tunnel(self)) == (other.fault(), ranges(other), tunnel(other))
    }
}
