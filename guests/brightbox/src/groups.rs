//! The `node-groups` interface.

use davit_sdk::*;

use crate::api::Api;
use crate::instances::{SCHEME, instance};
use crate::recipe::{self, Recipe};
use crate::{Brightbox, discovery, template};

impl NodeGroups for Brightbox {
    fn list() -> Result<GroupListing> {
        discovery::list()
    }

    /// Brightbox has no idempotency key, so the first failure ends it.
    fn grow(group: NodeGroup, count: u32) -> Result<Growth> {
        let (api, recipe) = (Api::new(&Settings::load()), Recipe::of(&group)?);
        let mut made = Vec::new();
        let stopped_by = (0..count)
            .try_for_each(|_| api.create(&recipe.new_server(&group)).map(|server| made.push(instance(&server))))
            .err();
        Ok(Growth { made, stopped_by })
    }

    fn remove(_: NodeGroup, instance: String) -> Result<()> {
        let id = instance.strip_prefix(SCHEME).unwrap_or(&instance);
        if !recipe::is_id(id, "srv-") {
            return Err(Error::invalid(format!("`{instance}` is not a Brightbox server")));
        }
        Api::new(&Settings::load()).destroy(id)
    }

    fn template(group: NodeGroup) -> Result<NodeTemplate> {
        Recipe::of(&group).map(template::of)
    }
}
