//! The `node-groups` interface.

use davit_sdk::*;

use crate::api::Api;
use crate::instances::{SCHEME, instance};
use crate::server_spec::{self, ServerSpec};
use crate::{Brightbox, discovery, template};

impl NodeGroups for Brightbox {
    fn list() -> Result<GroupListing> {
        discovery::list()
    }

    /// Brightbox has no idempotency key, so the first failure ends it.
    fn grow(group: NodeGroup, count: u32) -> Result<Growth> {
        let (api, spec) = (Api::new(&Settings::load()), ServerSpec::of(&group)?);
        let mut made = Vec::new();
        for _ in 0..count {
            match api.create(&spec.new_server(&group)) {
                Ok(server) => made.push(instance(&server)),
                Err(error) => return Ok(Growth { made, stopped_by: Some(error) }),
            }
        }
        Ok(Growth { made, stopped_by: None })
    }

    fn remove(_: NodeGroup, instance: String) -> Result<()> {
        let id = instance.strip_prefix(SCHEME).unwrap_or(&instance);
        if !server_spec::is_id(id, "srv-") {
            return Err(Error::invalid(format!("`{instance}` is not a Brightbox server")));
        }
        Api::new(&Settings::load()).destroy(id)
    }

    fn template(group: NodeGroup) -> Result<NodeTemplate> {
        ServerSpec::of(&group).map(template::of)
    }
}
