//! Resizes, which leave nothing to change where nothing runs.

use davit_sdk::*;

use crate::Sim;

impl Resize for Sim {
    fn apply(_: WorkloadId, _: Vec<ContainerSize>) -> Result<ResizeOutcome> {
        Ok(ResizeOutcome::Done)
    }
}
