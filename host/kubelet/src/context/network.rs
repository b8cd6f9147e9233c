//! How far the node's pod network has got.

use std::sync::Arc;

use davit_network::Bridge;

#[derive(Debug, Default, Clone)]
pub(crate) enum NetworkState {
    /// This replica has not yet looked.
    #[default]
    Starting,
    /// The backend provides it.
    Backend,
    Ready(Arc<Bridge>),
    /// With the cause and the fix.
    Unavailable(String),
}

impl NetworkState {
    pub fn bridge(&self) -> Option<Arc<Bridge>> {
        match self {
            Self::Ready(bridge) => Some(bridge.clone()),
            _ => None,
        }
    }

    /// Why a pod cannot be given an address now.
    pub fn fault(&self) -> Option<&str> {
        match self {
            Self::Starting => Some("the pod network is being set up"),
            Self::Backend | Self::Ready(_) => None,
            Self::Unavailable(why) => Some(why),
        }
    }
}

impl PartialEq for NetworkState {
    fn eq(&self, other: &Self) -> bool {
        let ranges = |state: &Self| state.bridge().map(|bridge| bridge.ranges().clone());
        (self.fault(), ranges(self)) == (other.fault(), ranges(other))
    }
}
