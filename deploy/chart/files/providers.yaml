# The bundled providers. tests/e2e/test_chart_config.py compares this with what `davit inspect` prints.

# virtual-kubelet's names for them.
aliases: {azure: aci, azurebatch: azure-batch, mock: sim}

# The names and aliases of their settings.
settings:
  aci:
    [resource-group, ResourceGroup, region, os, OperatingSystem, reads-per-hour, public-ip, subnet, SubnetName,
     size-by, identities, kube-proxy-dir, master-uri, cluster-cidr,
     subnet-cidr, SubnetCIDR, vnet, VNetName, vnet-resource-group, vnet-subscription, log-analytics-id,
     log-analytics-key, log-analytics-file, cluster-resource-id, stream-origins, auth-file, tenant-id, subscription-id,
     client-id, client-secret, federated-token-file, managed-identity, identity-client-id, metadata-url, cloud,
     authority-host, cluster-file]
  azure-batch:
    [account, region, account-url, pool, job, pause-image, container-states, api-version, resource-group, auth-file,
     tenant-id, subscription-id, client-id, client-secret, federated-token-file, managed-identity, identity-client-id,
     metadata-url, cloud, authority-host, cluster-file]
  brightbox:
    [cluster-name, api-url, client, client-secret, client-secret-file, user-name, password, password-file, account]
  kubernetes:
    [kubeconfig, context, namespace, read-nodes, fit-check, node-selector, tolerations, limit-headroom, cpu-headroom,
     memory-headroom, default-memory, default-disk, image, script, script-config-map, shell, files, extra-files,
     program, shared-dir, ship-image, user, dns-servers, storage-class, state-interval, debug, labels, annotations,
     priority-class, scheduler, pass-labels, pass-annotations, pass-tolerations, pass-node-selectors,
     pass-priority-classes, agent-image, agent-proxy, agent-cpu]
  nomad:
    [address, token-file, client-cert, client-key, ca-cert, namespace, region, datacenters, node-pool, driver, network,
     mhz-per-core, memory-mib]
  podman: [socket, network, seccomp-dir, devices, log-size-mib, runtime-classes, prober]
  sfmesh:
    [resource-group, region, auth-file, tenant-id, subscription-id, client-id, client-secret, federated-token-file,
     managed-identity, identity-client-id, metadata-url, cloud, authority-host, cluster-file]
  slurm:
    [login, identity-file, passphrase-file, certificate-file, agent-socket, known-hosts, control-socket, jump,
     max-sessions, work-dir, setup, partition, account, qos, flavours, default-flavour, gpu-flavour, gpu-resource, mpi,
     allow-annotations, allow-flags, ignore, pod-network, user-namespaces, apptainer, pull-on, image-cache,
     unpack-images, image-folders, plain-http-registries, volume-dir, scratch-dir, log-size-mib, start-seconds,
     poll-seconds, runner, agent, agent-proxy, tunnel-relay]
  sim: [groups, boot-seconds, queue, remote, labels, taints]
