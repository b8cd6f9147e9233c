//! What one node's bridge needs of the machine.

use anyhow::{Result, bail, ensure};
use tokio::sync::Mutex;

use crate::links;
use crate::ranges::PodRanges;
use crate::rules::Rules;

/// Dropping it undoes nothing, so pods keep their network while Davit is down.
#[derive(Debug)]
pub struct Bridge {
    ranges: PodRanges,
    /// Also makes the pods that start together take turns, so that they do not each set all of the new ports.
    rules: Mutex<Rules>,
}

impl Bridge {
    pub async fn set_up(ranges: PodRanges) -> Result<Self> {
        for link in links::all().await?.iter().filter(|link| !link.is_bridge()) {
            if let Some(address) = link.address_in(&ranges.node) {
                bail!(
                    "interface {} has the address {address}, which is in the Node's podCIDR; remove that address, or \
                     give the cluster's pods another range",
                    link.name
                );
            }
        }
        let rules = Mutex::new(Rules::write(&ranges).await?);
        links::enable_hairpin(&ranges.node).await?;
        Ok(Self { ranges, rules })
    }

    pub fn ranges(&self) -> &PodRanges {
        &self.ranges
    }

    /// Puts back whatever has been undone.
    pub async fn repair(&self) -> Result<()> {
        let mut rules = self.rules.lock().await;
        if rules.restore().await? {
            tracing::warn!("the pod network's firewall rules had been changed or flushed, and were written again");
        }
        links::enable_hairpin(&self.ranges.node).await.map(drop)
    }

    /// Call it when a pod has joined the bridge, and before its containers start.
    pub async fn welcome_pod(&self) -> Result<()> {
        let _turn = self.rules.lock().await;
        ensure!(
            links::enable_hairpin(&self.ranges.node).await?,
            "no bridge here has an address in the Node's podCIDR; run Davit on the backend's machine, in the same \
             network namespace"
        );
        Ok(())
    }
}
