//! The API's `Quantity` as a whole amount. `davit_quantity` does the parsing.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write it like 2, 500m, 1.5Gi or 100M")]
pub struct BadQuantity(String);

/// `cpu` in millicores and anything else in whole units, rounded up as Kubernetes does. Huge values saturate.
pub fn parse_amount(resource: &str, quantity: &str) -> Result<u64, BadQuantity> {
    davit_quantity::parse_amount(resource, quantity).ok_or_else(|| BadQuantity(quantity.to_owned()))
}

/// For quantities that the API server has already validated.
pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> BTreeMap<String, u64> {
    let amount = |(name, quantity): (&String, &Quantity)| Some((name.clone(), parse_amount(name, &quantity.0).ok()?));
    quantities.into_iter().flatten().filter_map(amount).collect()
}

pub fn to_quantity(resource: &str, amount: u64) -> Quantity {
    Quantity(davit_quantity::format_amount(resource, amount))
}
