//! cluster-autoscaler's externalgrpc service.
