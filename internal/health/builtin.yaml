# The built-in health rules. They have the keys of a user's rule, and two more:
#   kinds           several kinds of the group; without it the rule is for all of them
#   statusOptional  an object may work and never get a status, so it is not waited for until it has one
# metadata, spec and status are empty where they are missing, and there are four more variables:
#   phase           status.phase, or ''
#   holds, fails    the types of the conditions that are True, and that are False
#   troubled        the conventions find fault with a condition, of the object or for one of its parents
# failed ends a wait at once. So it is only for what the controller has given up on, and says of the present spec.

# Argo Rollouts writes observedGeneration as text. A pause without an end waits for a person.
# With a workloadRef the fix is in another object, and the abort stays until the controller notices that.
- apiVersion: argoproj.io/v1alpha1
  kinds: [Rollout]
  suspended: >-
    spec.?paused.orValue(false) || (
      string(status.?observedGeneration.orValue('')) == string(metadata.?generation.orValue(0)) && !status.?abort.orValue(false) &&
      status.?pauseConditions.orValue([]).exists(p,
        (p.reason == 'BlueGreenPause' && spec.?strategy.?blueGreen.?autoPromotionSeconds.orValue(0) == 0) ||
        (p.reason == 'CanaryPauseStep' && !spec.strategy.canary.steps[?status.?currentStepIndex.orValue(0)].?pause.?duration.hasValue())))
  inProgress: >-
    (string(status.?observedGeneration.orValue('')).matches('^[0-9]{1,7}$') && int(status.observedGeneration) < metadata.?generation.orValue(0)) ||
    (has(spec.workloadRef) &&
      status.?workloadObservedGeneration.orValue('') != metadata.?annotations[?'rollout.argoproj.io/workload-generation'].orValue(''))
  failed: >-
    !has(spec.workloadRef) && (status.?abort.orValue(false) ||
      status.?conditions.orValue([]).exists(c, c.?reason.orValue('') in ['RolloutAborted', 'ProgressDeadlineExceeded']))
  current: >-
    phase == 'Healthy' || (phase == '' && 'Available' in holds && !('InvalidSpec' in holds) &&
      status.?updatedReplicas.orValue(0) == status.?replicas.orValue(0) && status.?availableReplicas.orValue(0) == status.?replicas.orValue(0))
  message: status.message
- apiVersion: argoproj.io/v1alpha1
  kinds: [AnalysisRun, Experiment]
  failed: phase in ['Failed', 'Error']
  current: phase == 'Successful'
- apiVersion: argoproj.io/v1alpha1
  kinds: [Application]
  suspended: >-
    status.?health.?status.orValue('') == 'Suspended' ||
    (status.?health.?status.orValue('') == 'Missing' && !spec.?syncPolicy.?automated.hasValue())
  current: status.?health.?status.orValue('') == 'Healthy' && !status.?conditions.orValue([]).exists(c, c.type.endsWith('Error'))
  message: >-
    status.?conditions.orValue([]).filter(c, c.type.endsWith('Error')).map(c, c.type + ': ' + c.message)[?0]
      .orValue('its health is ' + status.health.status)
- apiVersion: argoproj.io/v1alpha1
  kinds: [ApplicationSet]
  current: "'ResourcesUpToDate' in holds && !('ErrorOccurred' in holds)"
- apiVersion: argoproj.io/v1alpha1
  kinds: [EventBus, EventSource, Sensor]
  current: "'Deployed' in holds && size(fails) == 0"
- apiVersion: argoproj.io/v1alpha1
  kinds: [CronWorkflow]
  current: "!troubled"

# Gateway API. A route or a policy gets a status only from the controllers of its parents.
- apiVersion: gateway.networking.k8s.io/v1
  kinds: [GatewayClass]
  current: "'Accepted' in holds"
- apiVersion: gateway.networking.k8s.io/v1
  kinds: [Gateway, ListenerSet]
  current: >-
    !troubled && ('Programmed' in holds || 'Ready' in holds) && !status.?listeners.orValue([]).exists(l, l.?conditions.orValue([]).exists(c,
      c.type == 'Conflicted' ? c.status == 'True' : c.type in ['Accepted', 'Programmed', 'ResolvedRefs'] && c.status != 'True'))
  message: >-
    troubled ? '' : status.listeners.map(l, l.conditions.filter(c,
        c.type == 'Conflicted' ? c.status == 'True' : c.type in ['Accepted', 'Programmed', 'ResolvedRefs'] && c.status != 'True'
      ).map(c, 'for the listener ' + l.name + ', ' + c.type + ' is ' + c.status + ': ' + c.reason + ': ' + c.message)).filter(m, size(m) > 0)[0][0]
- apiVersion: gateway.networking.k8s.io/v1
  kinds: [HTTPRoute, GRPCRoute, TLSRoute, TCPRoute, UDPRoute, BackendTLSPolicy]
  statusOptional: true
  current: size(status.?parents.orValue([])) + size(status.?ancestors.orValue([])) > 0 && !troubled

# cert-manager
- apiVersion: cert-manager.io/v1
  kinds: [Certificate, Issuer, ClusterIssuer]
  current: "'Ready' in holds"
- apiVersion: cert-manager.io/v1
  kinds: [CertificateRequest]
  failed: "'Denied' in holds || 'InvalidRequest' in holds || has(status.failureTime)"
  current: "'Ready' in holds"

# External Secrets. Earlier versions kept a ClusterExternalSecret's conditions as a log.
- apiVersion: external-secrets.io/v1
  kinds: [ExternalSecret, PushSecret, SecretStore, ClusterSecretStore]
  current: "'Ready' in holds"
- apiVersion: external-secrets.io/v1
  kinds: [ClusterExternalSecret, ClusterPushSecret]
  current: >-
    size(status.?conditions.orValue([])) > 0 && size(status.?failedNamespaces.orValue([])) == 0 &&
    status.conditions[size(status.conditions) - 1].type == 'Ready' && status.conditions[size(status.conditions) - 1].status == 'True'
  message: "'it has failed in the namespace ' + status.failedNamespaces[0].namespace + ': ' + status.failedNamespaces[0].reason"

# Sealed Secrets writes no status under --update-status=false.
- apiVersion: bitnami.com/v1alpha1
  kinds: [SealedSecret]
  statusOptional: true
  current: "'Synced' in holds"

# KEDA. Fallback means that the metrics cannot be had.
- apiVersion: keda.sh/v1alpha1
  kinds: [ScaledObject, ScaledJob]
  suspended: "'Paused' in holds"
  current: "'Ready' in holds && !('Fallback' in holds)"
  message: status.conditions.filter(c, c.type == 'Fallback' && c.status == 'True')[0].message

# CloudNativePG
- apiVersion: postgresql.cnpg.io/v1
  kinds: [Cluster]
  suspended: >-
    metadata.?annotations[?'cnpg.io/hibernation'].orValue('') == 'on' || phase == 'Waiting for user action' ||
    metadata.?annotations[?'cnpg.io/reconciliationLoop'].orValue('') == 'disabled'
  current: phase == 'Cluster in healthy state' && !('Ready' in fails)
  message: "phase + (has(status.phaseReason) ? ': ' + status.phaseReason : '')"
- apiVersion: postgresql.cnpg.io/v1
  kinds: [Backup]
  failed: phase == 'failed'
  current: phase == 'completed'
- apiVersion: postgresql.cnpg.io/v1
  kinds: [Database, Publication, Subscription]
  suspended: status.?message.orValue('').contains('waiting for the cluster to become primary')
  current: status.?applied.orValue(false)

# Strimzi
- apiVersion: kafka.strimzi.io/v1
  kinds: [Kafka, KafkaBridge, KafkaConnect, KafkaConnector, KafkaMirrorMaker2, KafkaTopic, KafkaUser]
  suspended: "'ReconciliationPaused' in holds || 'Unmanaged' in holds"
  current: >-
    'Ready' in holds && !('NotReady' in holds) && status.?connectorStatus.?connector.?state.orValue('') != 'FAILED' &&
    !status.?connectorStatus.?tasks.orValue([]).exists(t, t.state == 'FAILED')
  message: "!troubled && has(status.connectorStatus) ? 'the connector or one of its tasks has failed' : ''"

# Elastic Cloud on Kubernetes. An Elasticsearch with one node stays yellow for ever.
- apiVersion: elasticsearch.k8s.elastic.co/v1
  kinds: [Elasticsearch]
  current: phase == 'Ready' && status.?health.orValue('') in ['green', 'yellow']
  message: "'its phase is ' + phase + ', and its health is ' + status.health"
- apiVersion: "*.k8s.elastic.co/v1"
  kinds: [Agent, ApmServer, Beat, ElasticMapsServer, EnterpriseSearch, Kibana, Logstash]
  current: >-
    has(status.health) ? status.health == 'green' : status.?availableNodes.orValue(0) >= status.?expectedNodes.orValue(1)

# Rook. Clusters that work are often in HEALTH_WARN.
- apiVersion: ceph.rook.io/v1
  kinds: [CephCluster]
  current: phase in ['Ready', 'Connected'] && status.?ceph.?health.orValue('') != 'HEALTH_ERR' && status.?state.orValue('') != 'Error'
  message: >-
    status.?ceph.?health.orValue('') != 'HEALTH_ERR' ? '' :
      (['Ceph reports HEALTH_ERR'] + status.ceph.?details.orValue({}).map(check, status.ceph.details[check].message)).join('; ')
- apiVersion: ceph.rook.io/v1
  kinds: [CephBlockPool, CephClient, CephFilesystem, CephFilesystemSubVolumeGroup, CephNFS, CephObjectStore, CephObjectStoreUser]
  current: phase in ['Ready', 'Connected']

# Crossplane. Composites and claims are in their authors' groups, and follow the conventions.
- apiVersion: pkg.crossplane.io/v1
  kinds: [Configuration, Function, Provider]
  current: "'Installed' in holds && 'Healthy' in holds"
- apiVersion: apiextensions.crossplane.io/v1
  kinds: [CompositeResourceDefinition]
  current: "'Established' in holds"
- apiVersion: "*.crossplane.io/v1"
  suspended: &paused metadata.?annotations[?'crossplane.io/paused'].orValue('') == 'true'
  current: &provisioned "!troubled && !('LastAsyncOperation' in fails) && ('Ready' in holds || !has(spec.forProvider))"
- apiVersion: "*.upbound.io/v1"
  suspended: *paused
  current: *provisioned

# The Prometheus operator. Its configuration kinds have a status only behind a feature gate.
- apiVersion: monitoring.coreos.com/v1
  kinds: [Alertmanager, Prometheus, PrometheusAgent, ThanosRuler]
  suspended: spec.?paused.orValue(false) || spec.?replicas.orValue(1) == 0
  current: "'Available' in holds && !troubled"
- apiVersion: monitoring.coreos.com/v1
  kinds: [AlertmanagerConfig, PodMonitor, Probe, PrometheusRule, ScrapeConfig, ServiceMonitor]
  current: "!status.?bindings.orValue([]).exists(b, b.?conditions.orValue([]).exists(c, c.type == 'Accepted' && c.status == 'False'))"
  message: >-
    status.bindings.map(b, b.?conditions.orValue([]).filter(c, c.status == 'False').map(c, b.name + ' rejects it: ' + c.message))
      .filter(m, size(m) > 0)[0][0]

# Knative
- apiVersion: "*.knative.dev/v1"
  kinds: [ApiServerSource, Broker, Channel, Configuration, ContainerSource, DomainMapping, KnativeEventing, KnativeServing, Parallel, PingSource,
    Route, Sequence, Service, SinkBinding, Subscription, Trigger]
  current: "'Ready' in holds"

# Flagger. Failed stays until Flagger notices a fix in the Deployment, so it must not end the wait for that fix.
- apiVersion: flagger.app/v1beta1
  kinds: [Canary]
  suspended: spec.?suspend.orValue(false) || phase in ['Waiting', 'WaitingPromotion']
  current: phase in ['Initialized', 'Succeeded']
  message: "'its phase is ' + phase + ': ' + status.conditions[0].message"

# Cluster API. v1beta1 has the condition Ready, and v1beta2 Available. A Machine that is Provisioned has no Node yet.
- apiVersion: cluster.x-k8s.io/v1beta2
  kinds: [Cluster, Machine, MachineDeployment, MachinePool]
  suspended: spec.?paused.orValue(false) || 'Paused' in holds || metadata.?annotations[?'cluster.x-k8s.io/paused'].hasValue()
  failed: has(status.failureReason)
  current: "!troubled && (phase in ['Running', 'Scaling'] || (phase == 'Provisioned' && !has(spec.bootstrap)))"
  message: status.failureMessage
- apiVersion: cluster.x-k8s.io/v1beta2
  kinds: [MachineHealthCheck]
  current: status.?currentHealthy.orValue(0) >= status.?expectedMachines.orValue(0)
  message: "'healthy machines: %d/%d'.format([status.?currentHealthy.orValue(0), status.expectedMachines])"
- apiVersion: controlplane.cluster.x-k8s.io/v1beta2
  suspended: "'Paused' in holds || metadata.?annotations[?'cluster.x-k8s.io/paused'].hasValue()"
  failed: has(status.failureReason)
  current: >-
    has(spec.template) || (!troubled && !('RollingOut' in holds) && ('Ready' in holds || 'Available' in holds || status.?ready.orValue(false)))
  message: status.failureMessage
- apiVersion: addons.cluster.x-k8s.io/v1beta2
  kinds: [ClusterResourceSet]
  current: "!('ResourcesApplied' in fails)"

# MariaDB. What has a schedule is never complete, and a Job that has failed is Complete too.
- apiVersion: k8s.mariadb.com/v1alpha1
  kinds: [Connection, Database, Grant, MariaDB, MaxScale, User]
  suspended: spec.?suspend.orValue(false)
  current: "'Ready' in holds"
- apiVersion: k8s.mariadb.com/v1alpha1
  kinds: [Backup, PhysicalBackup, Restore, SqlJob]
  current: >-
    ('Complete' in holds || has(spec.schedule)) && !status.?conditions.orValue([]).exists(c, c.?message.orValue('') == 'Failed')
  message: "status.conditions.exists(c, c.message == 'Failed') ? 'its Job has failed' : ''"

# RabbitMQ: the cluster operator, and the messaging topology operator.
- apiVersion: rabbitmq.com/v1beta1
  kinds: [RabbitmqCluster]
  suspended: metadata.?labels[?'rabbitmq.com/pauseReconciliation'].orValue('') == 'true' || spec.?replicas.orValue(1) == 0
  current: "'AllReplicasReady' in holds && 'ClusterAvailable' in holds && !('ReconcileSuccess' in fails)"
- apiVersion: rabbitmq.com/v1beta1
  kinds: [Binding, Exchange, Federation, OperatorPolicy, Permission, Policy, Queue, SchemaReplication, Shovel, SuperStream, TopicPermission, User, Vhost]
  current: "'Ready' in holds"

# Kyverno. A policy that lacks only the rights for its reports is in force all the same.
- apiVersion: kyverno.io/v1
  kinds: [ClusterPolicy, Policy]
  current: "'Ready' in holds || (!troubled && status.?ready.orValue(false))"
- apiVersion: policies.kyverno.io/v1
  kinds: [GeneratingPolicy, ImageValidatingPolicy, MutatingPolicy, ValidatingPolicy]
  statusOptional: true
  current: >-
    status.?conditionStatus.?ready.orValue(size(status) > 0) ||
    status.?conditionStatus.?conditions.orValue([]).exists(c, c.type == 'WebhookConfigured' && c.status == 'True')
  message: status.conditionStatus.conditions.filter(c, c.status != 'True')[0].message
